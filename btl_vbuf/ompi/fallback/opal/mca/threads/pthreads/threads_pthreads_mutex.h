/*
 * Open MPI 5 and 6 include this header from btl.h, but do not install it. What matters to vbuf is
 * that the two types have the size that the library gives them.
 */
#ifndef VBUF_FALLBACK_THREADS_MUTEX_H
#define VBUF_FALLBACK_THREADS_MUTEX_H

#include <pthread.h>
#include <stdbool.h>

#include "opal/class/opal_object.h"
#include "opal/constants.h"
#include "opal/util/output.h"

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

#define OPAL_THREAD_INTERNAL_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define OPAL_THREAD_INTERNAL_RECURSIVE_MUTEX_INITIALIZER PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP
#define OPAL_THREAD_INTERNAL_COND_INITIALIZER PTHREAD_COND_INITIALIZER

/* Only for inline functions that vbuf does not call, and so never defined. */
int opal_thread_internal_mutex_init(opal_thread_internal_mutex_t *mutex, bool recursive);
void opal_thread_internal_mutex_destroy(opal_thread_internal_mutex_t *mutex);
int opal_thread_internal_cond_init(opal_thread_internal_cond_t *cond);
void opal_thread_internal_cond_destroy(opal_thread_internal_cond_t *cond);

#define opal_thread_internal_mutex_lock(mutex) ((void)pthread_mutex_lock(mutex))
#define opal_thread_internal_mutex_trylock(mutex) (pthread_mutex_trylock(mutex) != 0)
#define opal_thread_internal_mutex_unlock(mutex) ((void)pthread_mutex_unlock(mutex))
#define opal_thread_internal_cond_wait(cond, mutex) ((void)pthread_cond_wait(cond, mutex))
#define opal_thread_internal_cond_signal(cond) ((void)pthread_cond_signal(cond))
#define opal_thread_internal_cond_broadcast(cond) ((void)pthread_cond_broadcast(cond))

#endif
