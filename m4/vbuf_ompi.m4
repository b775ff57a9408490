# VBUF_OMPI: finds the Open MPI to build for, and the headers that a component needs.
# Sets OMPI_INFO, OMPI_VERSION, MPICC, MPI_CFLAGS, MPI_LIBS, OPAL_CFLAGS, OPAL_LIBS, ompi_components.
AC_DEFUN([VBUF_OMPI], [
AC_ARG_WITH([ompi],
  [AS_HELP_STRING([--with-ompi=DIR], [the Open MPI installation to build for (the one on PATH)])])
AC_ARG_WITH([ompi-source],
  [AS_HELP_STRING([--with-ompi-source=DIR],
    [a configured source tree of that release, if it has no development headers])])

AS_CASE([$with_ompi], [''|yes], [ompi_search=$PATH], [ompi_search=$with_ompi/bin])
AC_PATH_PROG([OMPI_INFO], [ompi_info], [], [$ompi_search])
AS_IF([test -z "$OMPI_INFO"],
  [AC_MSG_ERROR([no ompi_info in $ompi_search. Install Open MPI (Debian: openmpi-bin and
libopenmpi-dev), or give its prefix with --with-ompi=DIR.])])
AC_PATH_PROGS([MPICC], [mpicc.openmpi mpicc], [], [`dirname "$OMPI_INFO"`])
AS_IF([test -z "$MPICC"],
  [AC_MSG_ERROR([no mpicc beside $OMPI_INFO. Install Open MPI's development package.])])

ompi_path() { "$OMPI_INFO" --parsable --path "$[1]" | sed -n "s/^path:$[1]://p"; }
ompi_components=`ompi_path pkglibdir`
AC_MSG_CHECKING([the version of Open MPI])
OMPI_VERSION=`"$OMPI_INFO" --version | sed -n '1s/^Open MPI v//p'`
AC_MSG_RESULT([$OMPI_VERSION])
AS_CASE([$OMPI_VERSION], [4.1.*|5.*|6.*], [],
  [AC_MSG_ERROR([vbuf needs Open MPI 4.1, 5 or 6.])])

# System headers, so that our warnings are about our code.
MPI_CFLAGS= MPI_LIBS= OPAL_CFLAGS=
for dir in `"$MPICC" --showme:incdirs`; do
  test "$dir" = /usr/include || MPI_CFLAGS="$MPI_CFLAGS -isystem $dir"
  test -d "$dir/openmpi" && OPAL_CFLAGS="$OPAL_CFLAGS -isystem $dir/openmpi"
done
for dir in `"$MPICC" --showme:libdirs`; do
  MPI_LIBS="$MPI_LIBS -L$dir"
  AS_CASE([$dir], [/usr/lib*], [], [MPI_LIBS="$MPI_LIBS -Wl,-rpath,$dir"])
done
OPAL_LIBS="$MPI_LIBS -lopen-pal"
for library in `"$MPICC" --showme:libs`; do
  MPI_LIBS="$MPI_LIBS -l$library"
done
AS_IF([test -n "$with_ompi_source"],
  [OPAL_CFLAGS="-isystem $with_ompi_source -isystem $with_ompi_source/opal/include"])
OPAL_CFLAGS="$OPAL_CFLAGS $MPI_CFLAGS"
# Open MPI's inline free lists swap 16 bytes at once.
AS_CASE([$host_cpu], [x86_64], [OPAL_CFLAGS="$OPAL_CFLAGS -mcx16"])

AS_CASE([$OMPI_VERSION], [4.*], [], [
  PKG_CHECK_MODULES([PMIX], [pmix], [],
    [AC_MSG_ERROR([Open MPI $OMPI_VERSION needs PMIx's headers (Debian: libpmix-dev). Add the folder
with its pmix.pc to PKG_CONFIG_PATH, or set PMIX_CFLAGS and PMIX_LIBS.])])
  OPAL_CFLAGS="$OPAL_CFLAGS `echo " $PMIX_CFLAGS" | sed 's| -I/usr/include | |g; s/ -I/ -isystem /g'`"
  OPAL_CFLAGS="$OPAL_CFLAGS -idirafter `cd "$srcdir" && pwd`/btl_vbuf/ompi/fallback"
  OPAL_LIBS="$OPAL_LIBS $PMIX_LIBS"])

saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS -D_GNU_SOURCE $OPAL_CFLAGS $HWLOC_CFLAGS"
AC_CHECK_HEADER([opal/mca/btl/btl.h], [],
  [AC_MSG_ERROR([Open MPI $OMPI_VERSION has no usable development headers. Either install them
(Debian: libopenmpi-dev; from source: --with-devel-headers), or unpack the source of the same
release, run only its ./configure, with the options that "ompi_info --all" shows under "Configure
command line", and name that tree with --with-ompi-source=DIR.])],
  [#include <opal_config.h>])
CPPFLAGS=$saved_CPPFLAGS

AC_SUBST([OMPI_VERSION])
AC_SUBST([MPI_CFLAGS])
AC_SUBST([MPI_LIBS])
AC_SUBST([OPAL_CFLAGS])
AC_SUBST([OPAL_LIBS])
])
