ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/btl_vbuf $(VERBS_CFLAGS) $(HWLOC_CFLAGS)
# Adding to two counters as one vector takes more instructions than adding to each.
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -fno-tree-slp-vectorize \
    $(STRICT_FLAGS) $(SANITIZER_FLAGS)
AM_CXXFLAGS = -std=c++17 -pthread $(STRICT_FLAGS) $(SANITIZER_FLAGS)
AM_LDFLAGS = -pthread $(SANITIZER_FLAGS)

include btl_vbuf/Makefile.inc

component_LTLIBRARIES = mca_btl_vbuf.la
mca_btl_vbuf_la_CPPFLAGS = $(AM_CPPFLAGS) $(OPAL_CFLAGS)
mca_btl_vbuf_la_LIBADD = libvbuf.la $(VERBS_LIBS) $(HWLOC_LIBS) $(OPAL_LIBS) $(MPI_LIBS)
# It stays loaded between MPI sessions, since it has to count them.
mca_btl_vbuf_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -Wl,-z,nodelete,-z,defs \
    -export-symbols-regex '^mca_(btl|pml)_vbuf_component$$'
mca_btl_vbuf_la_SOURCES = \
    btl_vbuf/ompi/btl/accumulates.c \
    btl_vbuf/ompi/btl/btl.h \
    btl_vbuf/ompi/btl/component.c \
    btl_vbuf/ompi/btl/gpu.h \
    btl_vbuf/ompi/btl/rdma.c \
    btl_vbuf/ompi/btl/receive.c \
    btl_vbuf/ompi/btl/regions_lock.c \
    btl_vbuf/ompi/btl/send.c \
    btl_vbuf/ompi/btl/windows.c \
    btl_vbuf/ompi/btl/windows.h \
    btl_vbuf/ompi/common/common.h \
    btl_vbuf/ompi/common/engine.c \
    btl_vbuf/ompi/common/hooks.c \
    btl_vbuf/ompi/common/messages.c \
    btl_vbuf/ompi/common/osc.c \
    btl_vbuf/ompi/common/osc.h \
    btl_vbuf/ompi/common/params.c \
    btl_vbuf/ompi/common/procs.c \
    btl_vbuf/ompi/common/selection.c \
    btl_vbuf/ompi/common/selection.h \
    btl_vbuf/ompi/common/stats.c \
    btl_vbuf/ompi/common/user.c \
    btl_vbuf/ompi/enabling.h \
    btl_vbuf/ompi/pml/communicator.c \
    btl_vbuf/ompi/pml/component.c \
    btl_vbuf/ompi/pml/osc_rdma.c \
    btl_vbuf/ompi/pml/osc_sm.c \
    btl_vbuf/ompi/pml/peers.c \
    btl_vbuf/ompi/pml/pml.h \
    btl_vbuf/ompi/pml/receive.c \
    btl_vbuf/ompi/pml/request.c \
    btl_vbuf/ompi/pml/request.h \
    btl_vbuf/ompi/pml/send.c \
    btl_vbuf/ompi/pml/strided.c \
    btl_vbuf/ompi/pml/strided.h \
    btl_vbuf/ompi/pml/wait.c \
    btl_vbuf/ompi/pml/wait.h

# One library holds both components, so that they share one engine. Open MPI finds each by its name.
all-local: mca_btl_vbuf.la
	@ln -sf mca_btl_vbuf.so .libs/mca_pml_vbuf.so

# "vbufctl enable --user" copies it into a home that older systems may share. Linked against no
# library, it asks for no version of glibc's symbols.
loaderdir = $(libexecdir)/vbuf
loader_LTLIBRARIES = mca_allocator_vbuf.la
mca_allocator_vbuf_la_SOURCES = btl_vbuf/ompi/enabling.h btl_vbuf/ompi/loader.c
mca_allocator_vbuf_la_CPPFLAGS = $(mca_btl_vbuf_la_CPPFLAGS)
mca_allocator_vbuf_la_LDFLAGS = -module -avoid-version -Wc,-nodefaultlibs

# The component of a later release, for tests/mpi/stage.
EXTRA_LTLIBRARIES = newer/mca_btl_vbuf.la
newer_mca_btl_vbuf_la_SOURCES = $(libvbuf_la_SOURCES) $(mca_btl_vbuf_la_SOURCES)
newer_mca_btl_vbuf_la_CPPFLAGS = $(mca_btl_vbuf_la_CPPFLAGS) -DVBUF_WIRE_VERSION=999
newer_mca_btl_vbuf_la_LIBADD = $(VERBS_LIBS) $(HWLOC_LIBS) $(OPAL_LIBS) $(MPI_LIBS)
newer_mca_btl_vbuf_la_LDFLAGS = $(mca_btl_vbuf_la_LDFLAGS) -rpath $(componentdir)
CLEANFILES = $(EXTRA_LTLIBRARIES)

EXTRA_DIST = .clang-format .clang-tidy NEWS.md README.md btl_vbuf/ompi/fallback bench docs packaging \
    scripts tests
AM_DISTCHECK_CONFIGURE_FLAGS = $(OMPI_OPTIONS)

distclean-local:
	rm -rf ompi-config

# The tests' objects lie among their sources after a build in the source tree.
dist-hook:
	find $(distdir) \( -name __pycache__ -o -name .deps -o -name .libs -o -name .dirstamp \
	    -o -name '*.o' \) -prune -exec rm -rf {} +
	@for file in NEWS.md packaging/conda/recipe.yaml packaging/easybuild/*.eb \
	    packaging/spack/spack_repo/vbuf/packages/vbuf/package.py; do \
	    (cd $(distdir) && grep -qE "(^## |version[^0-9]+)$(VERSION)\b" $$file) || \
	    { echo "$$file does not have the version $(VERSION)" >&2; exit 1; }; \
	done

install-data-hook:
	ln -sf mca_btl_vbuf.so "$(DESTDIR)$(componentdir)/mca_pml_vbuf.so"
	rm -f "$(DESTDIR)$(componentdir)/mca_btl_vbuf.la" "$(DESTDIR)$(loaderdir)/mca_allocator_vbuf.la"
	@test "$(componentdir)" = "$(ompi_components)" || printf '%s\n' '' \
	    'For mpirun to find vbuf, run "$(bindir)/vbufctl enable --user", or:' \
	    '  export OMPI_MCA_opal_mca_base_component_path="$(componentdir):$(ompi_components)"' ''

uninstall-local:
	rm -f "$(DESTDIR)$(componentdir)/mca_pml_vbuf.so"
	rm -f "$(DESTDIR)$(componentdir)/mca_btl_vbuf.so" "$(DESTDIR)$(loaderdir)/mca_allocator_vbuf.so"

check_PROGRAMS =
TESTS =
include btl_vbuf/tools/Makefile.inc
include tests/unit/Makefile.inc
include tests/sim/Makefile.inc
