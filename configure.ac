AC_INIT([btl_vbuf], [0.3.0], [], [btl_vbuf])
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

VBUF_SYSTEM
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
