AC_INIT([btl_vbuf], [0.2.0], [], [btl_vbuf])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
# Only the unit tests are C++, and optimising them takes far longer than running them.
: "${CXXFLAGS=-g}"
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

AC_CHECK_TYPE([unsigned __int128], [], [AC_MSG_ERROR([vbuf needs a 64-bit Linux.])])
PKG_CHECK_MODULES([VERBS], [libibverbs librdmacm], [],
  [AC_MSG_ERROR([vbuf needs rdma-core (Debian: libibverbs-dev and librdmacm-dev).])])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2], [],
  [AC_MSG_ERROR([vbuf needs hwloc 2 (Debian: libhwloc-dev).])])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.10], [],
  [AC_MSG_ERROR([vbufctl needs Jansson 2.10 (Debian: libjansson-dev; RHEL: jansson-devel).])])
AC_SEARCH_LIBS([dladdr], [dl])
AC_CHECK_DECL([memfd_create], [], [AC_MSG_ERROR([vbuf needs glibc 2.27 or later.])],
  [[#define _GNU_SOURCE
    #include <sys/mman.h>]])
AC_CHECK_DECL([MEMBARRIER_CMD_PRIVATE_EXPEDITED], [],
  [AC_MSG_ERROR([vbuf needs the headers of Linux 4.14 or later.])],
  [[#include <linux/membarrier.h>]])
AC_CHECK_HEADER([stdatomic.h], [], [AC_MSG_ERROR([vbuf needs a C11 compiler, such as gcc 8.])])
saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $VERBS_CFLAGS"
AC_CHECK_DECL([RDMA_OPTION_ID_ACK_TIMEOUT], [], [AC_MSG_ERROR([vbuf needs rdma-core 28 or later.])],
  [[#include <rdma/rdma_cma.h>]])
AC_CHECK_DECL([ibv_is_fork_initialized], [], [AC_DEFINE([VBUF_RDMA_CORE_BEFORE_35])],
  [[#include <infiniband/verbs.h>]])
CPPFLAGS=$saved_CPPFLAGS
VBUF_OMPI

# As ompi_info shows it.
AC_DEFINE_UNQUOTED([VBUF_MAJOR], [`echo $PACKAGE_VERSION | cut -d. -f1`])
AC_DEFINE_UNQUOTED([VBUF_MINOR], [`echo $PACKAGE_VERSION | cut -d. -f2`])
AC_DEFINE_UNQUOTED([VBUF_RELEASE], [`echo $PACKAGE_VERSION | cut -d. -f3`])

AC_ARG_WITH([component-dir],
  [AS_HELP_STRING([--with-component-dir=DIR],
    [where mca_btl_vbuf.so goes (LIBDIR/openmpi with --prefix, or else Open MPI's own folder)])],
  [componentdir=$withval],
  [AS_IF([test "$prefix" = NONE], [componentdir=$ompi_components], [componentdir='${libdir}/openmpi'])])
AC_SUBST([componentdir])
AC_SUBST([ompi_components])

STRICT_FLAGS="-Wall -Wextra"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [STRICT_FLAGS="$STRICT_FLAGS -Werror"])
AC_SUBST([STRICT_FLAGS])

AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [assert the engine's invariants])])
AS_IF([test "$enable_debug" = yes], [STRICT_FLAGS="$STRICT_FLAGS -DVBUF_DEBUG"])

AC_ARG_ENABLE([sanitizers],
  [AS_HELP_STRING([--enable-sanitizers=LIST], [build with -fsanitize=LIST, for the tests])],
  [SANITIZER_FLAGS="-fsanitize=$enableval -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AS_CASE([$enable_sanitizers], [*thread*], [SANITIZER_FLAGS="$SANITIZER_FLAGS -Wno-tsan"])
AC_SUBST([SANITIZER_FLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
