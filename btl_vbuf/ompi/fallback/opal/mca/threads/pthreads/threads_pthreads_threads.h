/* Open MPI 5 and 6 include this header from btl.h, but do not install it. */
#ifndef VBUF_FALLBACK_THREADS_THREADS_H
#define VBUF_FALLBACK_THREADS_THREADS_H

#include "opal/mca/threads/pthreads/threads_pthreads.h"

#include <sched.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}

#endif
