bin_PROGRAMS = vbufctl
vbufctl_libexecdir = $(libexecdir)/vbuf
vbufctl_libexec_PROGRAMS = vbuf-check
dist_man1_MANS = btl_vbuf/tools/vbufctl.1
noinst_LTLIBRARIES += libvbufctl.la
EXTRA_PROGRAMS = made-up-fabric regions-lock

CTL_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS) -DVBUFCTL_VERSION='"$(PACKAGE_VERSION)"' \
    -DOMPI_INFO='"$(OMPI_INFO)"' -DBUILT_FOR='"$(OMPI_VERSION)"' -DBIN_DIR='"$(bindir)"' \
    -DCOMPONENT_DIR='"$(componentdir)"' -DLIBEXEC_DIR='"$(vbufctl_libexecdir)"'
CTL_LIBS = libvbufctl.la libvbuf.la $(VERBS_LIBS) $(HWLOC_LIBS)

libvbufctl_la_CPPFLAGS = $(CTL_CPPFLAGS)
libvbufctl_la_LIBADD = $(JANSSON_LIBS)
libvbufctl_la_SOURCES = \
    btl_vbuf/tools/files.c btl_vbuf/tools/files.h \
    btl_vbuf/tools/findings.c btl_vbuf/tools/findings.h \
    btl_vbuf/tools/json.c btl_vbuf/tools/json.h \
    btl_vbuf/tools/node.c btl_vbuf/tools/node.h \
    btl_vbuf/tools/ompi.c btl_vbuf/tools/ompi.h \
    btl_vbuf/tools/param_file.c btl_vbuf/tools/param_file.h \
    btl_vbuf/tools/text.c btl_vbuf/tools/text.h \
    btl_vbuf/tools/check/diagnosis.c btl_vbuf/tools/check/diagnosis.h \
    btl_vbuf/tools/check/fabric.c btl_vbuf/tools/check/fabric.h \
    btl_vbuf/tools/check/report.c btl_vbuf/tools/check/report.h

vbufctl_CPPFLAGS = $(CTL_CPPFLAGS)
vbufctl_LDADD = $(CTL_LIBS)
vbufctl_SOURCES = btl_vbuf/tools/main.c btl_vbuf/tools/commands.h btl_vbuf/tools/enable.c \
    btl_vbuf/tools/info.c btl_vbuf/tools/top.c btl_vbuf/tools/user_block.c btl_vbuf/tools/user_block.h \
    btl_vbuf/tools/vendor_fabric.c btl_vbuf/tools/vendor_fabric.h

vbuf_check_CPPFLAGS = $(CTL_CPPFLAGS) $(MPI_CFLAGS)
vbuf_check_LDADD = $(CTL_LIBS) $(MPI_LIBS)
vbuf_check_SOURCES = btl_vbuf/tools/check/main.c \
    btl_vbuf/tools/check/traffic.c btl_vbuf/tools/check/traffic.h

made_up_fabric_CPPFLAGS = $(CTL_CPPFLAGS)
made_up_fabric_LDADD = libvbufctl.la
made_up_fabric_SOURCES = tests/ctl/made_up_fabric.c
regions_lock_CPPFLAGS = $(mca_btl_vbuf_la_CPPFLAGS)
regions_lock_SOURCES = tests/ctl/regions_lock.c btl_vbuf/ompi/btl/regions_lock.c
MOSTLYCLEANFILES = $(EXTRA_PROGRAMS)

# The installation's paths are compiled in.
$(libvbufctl_la_OBJECTS) $(vbufctl_OBJECTS): Makefile

# A site's parameter file that names a missing component would stop every job.
uninstall-hook: vbufctl$(EXEEXT)
	-test -n "$(DESTDIR)" || ./vbufctl disable --uninstalling
	-rmdir "$(DESTDIR)$(vbufctl_libexecdir)"
