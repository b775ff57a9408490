/* Open MPI 5 and 6 include this header from btl.h, but do not install it. */
#ifndef VBUF_FALLBACK_THREADS_H
#define VBUF_FALLBACK_THREADS_H

#include <pthread.h>
#include <stdbool.h>

#define OPAL_THREAD_YIELD_WHEN_IDLE_DEFAULT false

#endif
