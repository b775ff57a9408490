bin_PROGRAMS = vbufctl
vbufctl_libexecdir = $(libexecdir)/vbuf
vbufctl_libexec_PROGRAMS = vbuf-check
dist_man1_MANS = btl_vbuf/ctl/vbufctl.1
noinst_LTLIBRARIES += libvbufctl.la
EXTRA_PROGRAMS = made-up-fabric regions-lock

CTL_CPPFLAGS = $(AM_CPPFLAGS) -DVBUFCTL_VERSION='"$(PACKAGE_VERSION)"' \
    -DOMPI_INFO='"$(OMPI_INFO)"' -DBUILT_FOR='"$(OMPI_VERSION)"' -DBIN_DIR='"$(bindir)"' \
    -DCOMPONENT_DIR='"$(componentdir)"' -DLIBEXEC_DIR='"$(vbufctl_libexecdir)"'
CTL_LIBS = libvbufctl.la libvbuf.la $(VERBS_LIBS) $(HWLOC_LIBS)

libvbufctl_la_CPPFLAGS = $(CTL_CPPFLAGS)
libvbufctl_la_SOURCES = \
    btl_vbuf/ctl/files.c btl_vbuf/ctl/files.h \
    btl_vbuf/ctl/findings.c btl_vbuf/ctl/findings.h \
    btl_vbuf/ctl/json.c btl_vbuf/ctl/json.h \
    btl_vbuf/ctl/node.c btl_vbuf/ctl/node.h \
    btl_vbuf/ctl/ompi.c btl_vbuf/ctl/ompi.h \
    btl_vbuf/ctl/param_file.c btl_vbuf/ctl/param_file.h \
    btl_vbuf/ctl/text.c btl_vbuf/ctl/text.h \
    btl_vbuf/ctl/check/diagnosis.c btl_vbuf/ctl/check/diagnosis.h \
    btl_vbuf/ctl/check/fabric.c btl_vbuf/ctl/check/fabric.h \
    btl_vbuf/ctl/check/report.c btl_vbuf/ctl/check/report.h

vbufctl_CPPFLAGS = $(CTL_CPPFLAGS)
vbufctl_LDADD = $(CTL_LIBS)
vbufctl_SOURCES = btl_vbuf/ctl/main.c btl_vbuf/ctl/commands.h btl_vbuf/ctl/enable.c \
    btl_vbuf/ctl/info.c btl_vbuf/ctl/top.c btl_vbuf/ctl/user_block.c btl_vbuf/ctl/user_block.h

vbuf_check_CPPFLAGS = $(CTL_CPPFLAGS) $(MPI_CFLAGS)
vbuf_check_LDADD = $(CTL_LIBS) $(MPI_LIBS)
vbuf_check_SOURCES = btl_vbuf/ctl/check/main.c \
    btl_vbuf/ctl/check/traffic.c btl_vbuf/ctl/check/traffic.h

made_up_fabric_LDADD = libvbufctl.la
made_up_fabric_SOURCES = tests/ctl/made_up_fabric.c
regions_lock_CPPFLAGS = $(mca_btl_vbuf_la_CPPFLAGS)
regions_lock_SOURCES = tests/ctl/regions_lock.c btl_vbuf/mca/regions_lock.c
MOSTLYCLEANFILES = $(EXTRA_PROGRAMS)

# The installation's paths are compiled in.
$(libvbufctl_la_OBJECTS) $(vbufctl_OBJECTS): Makefile

# A site's parameter file that names a missing component would stop every job.
uninstall-hook: vbufctl$(EXEEXT)
	-test -n "$(DESTDIR)" || ./vbufctl disable --uninstalling
	-rmdir "$(DESTDIR)$(vbufctl_libexecdir)"
