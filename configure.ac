AC_INIT([btl_vbuf], [0.1.0], [], [btl_vbuf])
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
VBUF_OMPI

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
