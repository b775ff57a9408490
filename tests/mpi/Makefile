# Builds the MPI test programs into the current folder: make -f PATH/tests/mpi/Makefile
VPATH := $(dir $(lastword $(MAKEFILE_LIST)))
CC = mpicc
WERROR ?= -Werror
CFLAGS = -std=c11 -D_GNU_SOURCE -O2 -g -Wall -Wextra $(WERROR) -pthread
LDFLAGS = -pthread -Wl,--as-needed
CHECKED = accumulates dynamic edges faults limits memory messages onesided peers queues remap
CHECKED += sessions threads
# The mock accelerator and the callbacks need Open MPI's internal headers.
CHECKED += $(if $(wildcard $(addsuffix /opal_config.h,$(shell mpicc --showme:incdirs))),gpu callbacks)
CHECKED += $(if $(wildcard /usr/include/valgrind/memcheck.h),defined)

HELPERS = check.o check_counters.o check_data.o check_process.o
TAGGED = $(patsubst $(VPATH)tagged/%.c,tagged_%.o,$(wildcard $(VPATH)tagged/*.c))
# mpifort may be there without its compiler. The case that needs the program says what to install.
FORTRAN := $(shell mpifort --version >/dev/null 2>&1 && echo fortran)

all: $(CHECKED) $(FORTRAN) forbid tagged_messages coherent.so
$(CHECKED): %: %.o $(HELPERS)
$(CHECKED:=.o) $(HELPERS): check.h
tagged_messages: $(TAGGED) $(HELPERS)
	$(LINK.o) $^ -o $@
tagged_%.o: tagged/%.c tagged/tagged.h check.h
	$(COMPILE.c) $< -o $@
coherent.so: coherent.c
	$(LINK.c) -shared -fPIC $< -ldl -o $@
fortran: fortran.f90
	mpifort -O2 -g -Wall $(WERROR) $< -o $@
gpu.o callbacks.o: CPPFLAGS += $(shell pkg-config --cflags pmix) \
    -idirafter $(VPATH)../../btl_vbuf/ompi/fallback
gpu: LDLIBS += -lopen-pal
gpu limits: LDFLAGS += -rdynamic
.PHONY: all
