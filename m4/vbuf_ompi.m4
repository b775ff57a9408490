# VBUF_OMPI: finds the Open MPI to build for, and the headers that a component needs.
# Sets OMPI_INFO, OMPI_VERSION, MPICC, MPI_CFLAGS, MPI_LIBS, OPAL_CFLAGS, OPAL_LIBS, ompi_components,
# and OMPI_OPTIONS, with which another configure finds the same.
AC_DEFUN([VBUF_OMPI], [
AC_ARG_WITH([ompi],
  [AS_HELP_STRING([--with-ompi=DIR], [the Open MPI installation to build for (the one on PATH)])])
AC_ARG_WITH([ompi-source],
  [AS_HELP_STRING([--with-ompi-source=DIR],
    [unpacked source of that release series, if it has no internal headers])])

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
  [AC_MSG_ERROR([vbuf needs Open MPI 4.1, 5 or 6, but $OMPI_INFO belongs to $OMPI_VERSION.])])
ompi_facts=`"$OMPI_INFO" --all --parsable`
ompi_has() { printf '%s\n' "$ompi_facts" | grep -cEm1 -- "$[1]"; }
AS_IF([test "`ompi_has '^option:dlopen:no'`" = 1],
  [AC_MSG_ERROR([this Open MPI was built with --disable-dlopen, so it loads no component.])])

# System headers, so that our warnings are about our code.
MPI_CFLAGS= MPI_LIBS= OPAL_CFLAGS=
for dir in `"$MPICC" --showme:incdirs`; do
  test "$dir" = /usr/include || MPI_CFLAGS="$MPI_CFLAGS -isystem $dir"
  test -f "$dir/mpi.h" && mpi_h=$dir/mpi.h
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
AS_IF([test -n "$with_ompi_source"], [VBUF_OMPI_SOURCE])
OPAL_CFLAGS="$OPAL_CFLAGS $MPI_CFLAGS"
ompi_headers=`ompi_path pkgincludedir`
AS_IF([test -z "$with_ompi_source" && test ! -f "$ompi_headers/opal_config.h"],
  [AC_MSG_ERROR([Open MPI $OMPI_VERSION has no internal headers. Run scripts/install, which fetches
them. Or unpack the source of that release series, and name it with --with-ompi-source=DIR.])])
# Open MPI's inline free lists swap 16 bytes at once.
AS_CASE([$host_cpu], [x86_64], [OPAL_CFLAGS="$OPAL_CFLAGS -mcx16"])

AS_CASE([$OMPI_VERSION], [4.*], [], [
  # Open MPI's own copy of PMIx lies beside it.
  saved_PKG_CONFIG_PATH=$PKG_CONFIG_PATH
  export PKG_CONFIG_PATH="${PKG_CONFIG_PATH:+$PKG_CONFIG_PATH:}`ompi_path libdir`/pkgconfig"
  PKG_CHECK_MODULES([PMIX], [pmix], [],
    [AC_MSG_ERROR([Open MPI $OMPI_VERSION needs PMIx's headers (Debian: libpmix-dev). Add the folder
with its pmix.pc to PKG_CONFIG_PATH, or set PMIX_CFLAGS and PMIX_LIBS.])])
  PKG_CONFIG_PATH=$saved_PKG_CONFIG_PATH
  OPAL_CFLAGS="$OPAL_CFLAGS `echo " $PMIX_CFLAGS" | sed 's| -I/usr/include | |g; s/ -I/ -isystem /g'`"
  OPAL_CFLAGS="$OPAL_CFLAGS -idirafter `cd "$srcdir" && pwd`/btl_vbuf/ompi/fallback"
  OPAL_LIBS="$OPAL_LIBS $PMIX_LIBS"])

saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS -D_GNU_SOURCE $OPAL_CFLAGS $HWLOC_CFLAGS"
AC_CHECK_HEADER([opal/mca/btl/btl.h], [],
  [AC_MSG_ERROR([the internal headers of Open MPI $OMPI_VERSION do not compile. See config.log.])],
  [#include <opal_config.h>])
VBUF_OMPI_LAYOUT
CPPFLAGS=$saved_CPPFLAGS

AC_SUBST([OMPI_OPTIONS], ["--with-ompi=`ompi_path prefix`${ompi_source:+ --with-ompi-source=$ompi_source}"])
AC_SUBST([OMPI_VERSION])
AC_SUBST([MPI_CFLAGS])
AC_SUBST([MPI_LIBS])
AC_SUBST([OPAL_CFLAGS])
AC_SUBST([OPAL_LIBS])
])

# VBUF_OMPI_SOURCE: takes the internal headers from a source tree. Unless that has been configured,
# the generated ones are derived from the installed library.
AC_DEFUN([VBUF_OMPI_SOURCE], [
AS_IF([test ! -f "$with_ompi_source/opal/mca/btl/btl.h"],
  [AC_MSG_ERROR([$with_ompi_source is not Open MPI's source: it has no opal/mca/btl/btl.h.])])
ompi_source=`cd "$with_ompi_source" && pwd`
unsafe=`echo "$ompi_source" | tr -d 'A-Za-z0-9/._+@=~,:%\200-\377-'`
AS_IF([test -n "$unsafe"],
  [AC_MSG_ERROR([make cannot use the path '$ompi_source', because of '$unsafe'. Move the source.])])
source_series=`sed -n 's/^major=//p' "$ompi_source/VERSION"`.`sed -n 's/^minor=//p' "$ompi_source/VERSION"`
AS_CASE([$OMPI_VERSION], [$source_series.*], [],
  [AC_MSG_ERROR([$ompi_source is the source of Open MPI $source_series, but the installed one is
$OMPI_VERSION. Give the source of that release series.])])
OPAL_CFLAGS="-isystem $ompi_source"
for project in opal orte ompi; do
  OPAL_CFLAGS="$OPAL_CFLAGS -isystem $ompi_source/$project/include"
done
AS_IF([test ! -f "$ompi_source/opal/include/opal_config.h"], [
  AC_MSG_NOTICE([deriving the configuration of Open MPI from the installed library])
  "$srcdir/scripts/derive-ompi-config" "$OMPI_INFO" "$mpi_h" "$ompi_source" ompi-config ||
    AC_MSG_ERROR([$ompi_source is incomplete. Give the source of a release, not a git checkout.])
  OPAL_CFLAGS="-isystem `pwd`/ompi-config $OPAL_CFLAGS"
  ompi_libdir=`ompi_path libdir`
  AS_CASE([$OMPI_VERSION], [4.*], [], [
    : "${PMIX_CFLAGS:=-I`pwd`/ompi-config}"
    : "${PMIX_LIBS:=`ldd "$ompi_libdir/libopen-pal.so" | awk '/libpmix\.so/ { print "-Wl," $[3] }'`}"])])
])

# VBUF_OMPI_LAYOUT: compares the sizes of Open MPI's objects in the headers and in the library.
AC_DEFUN([VBUF_OMPI_LAYOUT], [
saved_LIBS=$LIBS
LIBS="$MPI_LIBS $OPAL_LIBS $LIBS"
# This option moves fields of a BTL's module, whose size the library does not tell.
gpu_direct=`ompi_has ':btl_self_(cuda|accelerator)_rdma_limit:'`
AC_MSG_CHECKING([whether those headers fit the library])
AC_RUN_IFELSE([AC_LANG_PROGRAM([[
#include <ompi_config.h>
#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/request/request.h>
#include <stdio.h>
#define DIFFERS(type) (type##_class.cls_sizeof != sizeof(type) && \
    fprintf(report, "%s has %zu bytes in the headers and %zu in the library", #type, \
            sizeof(type), type##_class.cls_sizeof))
]], [[
FILE *report = fopen("conftest.layout", "w");
if (OPAL_CUDA_GDR_SUPPORT != $gpu_direct)
    return !!fprintf(report, "only the %s GPUDirect support", $gpu_direct ? "library has" : "headers have");
return DIFFERS(opal_convertor_t) || DIFFERS(opal_proc_t) || DIFFERS(opal_free_list_t) ||
       DIFFERS(ompi_communicator_t) || DIFFERS(ompi_group_t) || DIFFERS(ompi_request_t) ||
       DIFFERS(ompi_datatype_t);
]])],
  [AC_MSG_RESULT([yes])],
  [AC_MSG_RESULT([no])
   misfit="a program does not build or run with them (see config.log)"
   test -s conftest.layout && misfit=`cat conftest.layout`
   AC_MSG_ERROR([the headers do not fit Open MPI $OMPI_VERSION: $misfit.
Give --with-ompi-source the unconfigured source of exactly that release.])],
  [AC_MSG_RESULT([unknown, when cross-compiling])])
LIBS=$saved_LIBS
])
