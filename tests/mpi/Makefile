# Builds the MPI test programs into the current folder: make -f PATH/tests/mpi/Makefile
VPATH := $(dir $(lastword $(MAKEFILE_LIST)))
CC = mpicc
CFLAGS = -std=c11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -pthread
LDFLAGS = -pthread -Wl,--as-needed
CHECKED = dynamic edges faults gpu limits memory messages onesided peers queues remap sessions threads
CHECKED += $(if $(wildcard /usr/include/valgrind/memcheck.h),defined)

all: $(CHECKED) forbid
$(CHECKED): %: %.o check.o
$(CHECKED:=.o) check.o: check.h
gpu.o: CPPFLAGS += $(shell pkg-config --cflags pmix) -idirafter $(VPATH)../../btl_vbuf/ompi/fallback
gpu: LDLIBS += -lopen-pal
limits: LDFLAGS += -rdynamic
.PHONY: all
