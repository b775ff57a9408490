# VBUF_SYSTEM: checks the compiler and the libraries, and names all that is missing or too old.
# Sets the CFLAGS and LIBS of VERBS, HWLOC and JANSSON.
AC_DEFUN([VBUF_SYSTEM], [
unmet=
vbuf_needs() { unmet="$unmet
  $[1]"; }
# The value of a macro, after the given header has been included.
vbuf_macro() { echo "$[2]" | $CC $CPPFLAGS -E -P -include "$[1]" - 2>/dev/null | tail -n 1; }

AC_CHECK_TYPE([unsigned __int128], [], [vbuf_needs "a 64-bit Linux"])
AC_MSG_CHECKING([whether $CC has C11's atomics and gcc's builtins])
AC_LINK_IFELSE([AC_LANG_PROGRAM([[
#if defined(__STDC_NO_ATOMICS__) || !__has_include(<stdatomic.h>)
#error
#endif
#include <stdatomic.h>
static _Thread_local _Atomic int count;
]], [[int product; return __builtin_mul_overflow(atomic_load(&count), 2, &product);]])],
  [AC_MSG_RESULT([yes])],
  [AC_MSG_RESULT([no])
   vbuf_needs "a C11 compiler with atomics, such as gcc 8; found `$CC --version | sed 1q`"])
AC_CHECK_DECL([memfd_create], [],
  [vbuf_needs "glibc 2.27 or later; found `vbuf_macro features.h '__GLIBC__ __GLIBC_MINOR__' | tr ' ' .`"],
  [[#define _GNU_SOURCE
    #include <sys/mman.h>]])
AC_MSG_CHECKING([the version of Linux's headers])
linux=`vbuf_macro linux/version.h LINUX_VERSION_CODE`
linux=${linux:+$((linux >> 16)).$((linux >> 8 & 255))}
AC_MSG_RESULT([${linux:-none}])
AS_VERSION_COMPARE([${linux:-0}], [4.14],
  [vbuf_needs "the headers of Linux 4.14 or later; found ${linux:-none}"])
AC_SEARCH_LIBS([dladdr], [dl])

# The third number of libibverbs's version is the release of rdma-core.
VBUF_LIBRARY([VERBS], [libibverbs], [>= 1.8.28 librdmacm], [rdma-core 28 (libibverbs 1.8.28)],
  [libibverbs-dev and librdmacm-dev], [rdma-core-devel])
VBUF_LIBRARY([HWLOC], [hwloc], [>= 2], [hwloc 2], [libhwloc-dev], [hwloc-devel])
VBUF_LIBRARY([JANSSON], [jansson], [>= 2.10], [Jansson 2.10], [libjansson-dev], [jansson-devel])
AS_IF([test -n "$unmet"], [AC_MSG_ERROR([vbuf needs:$unmet
For a library outside the system's folders, add the folder of its .pc file to PKG_CONFIG_PATH.])])

saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $VERBS_CFLAGS"
AC_CHECK_DECL([ibv_is_fork_initialized], [], [AC_DEFINE([VBUF_RDMA_CORE_BEFORE_35])],
  [[#include <infiniband/verbs.h>]])
CPPFLAGS=$saved_CPPFLAGS
])

# VBUF_LIBRARY(VARIABLE, MODULE, CONDITION, NAME, DEBIAN'S PACKAGE, RHEL'S PACKAGE)
AC_DEFUN([VBUF_LIBRARY], [
PKG_CHECK_MODULES([$1], [$2 $3], [],
  [found=`${PKG_CONFIG:-false} --modversion $2 2>/dev/null` || found=none
   test -n "$PKG_CONFIG" || found="no pkg-config to look for it"
   vbuf_needs "$4 or later (Debian: $5; RHEL: $6); found $found"])
])
