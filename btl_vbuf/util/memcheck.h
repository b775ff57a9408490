/*
 * Valgrind cannot see what a device or another process writes into our memory, so we tell it.
 * Outside Valgrind these are a few instructions that do nothing.
 */
#ifndef VBUF_MEMCHECK_H
#define VBUF_MEMCHECK_H

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#define VBUF_MARK_DEFINED(base, size) ((void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(base, size))
#define VBUF_UNDER_VALGRIND (RUNNING_ON_VALGRIND != 0)
#else
#define VBUF_MARK_DEFINED(base, size) ((void)(base), (void)(size))
#define VBUF_UNDER_VALGRIND 0
#endif

#endif
