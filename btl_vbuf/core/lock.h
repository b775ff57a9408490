/*
 * The engine's one lock. While only one thread of the program calls in, it is biased: that thread
 * uses plain loads and stores, and the service thread pays for both with membarrier(2).
 */
#ifndef VBUF_LOCK_H
#define VBUF_LOCK_H

#include "base/common.h"

#include <pthread.h>

struct vbuf_lock {
    _Atomic bool inside;   /* the program holds the lock without the mutex */
    _Atomic bool diverted; /* the program has to take the mutex */
    bool by_mutex;         /* how the present holder got in */
    bool biased;
    pthread_mutex_t mutex;
};

void vbuf_lock_init(struct vbuf_lock *lock, bool threads);
void vbuf_lock_destroy(struct vbuf_lock *lock);
/* From now on several threads may call in. Call it without the lock. */
void vbuf_lock_unbias(struct vbuf_lock *lock);
void vbuf_lock_by_mutex(struct vbuf_lock *lock);
void vbuf_unlock_mutex(struct vbuf_lock *lock);
/* For the service thread. */
void vbuf_lock_seize(struct vbuf_lock *lock);
void vbuf_lock_return(struct vbuf_lock *lock);

/* The biased way in. On false the caller goes on with vbuf_lock_by_mutex. */
VBUF_INLINE bool vbuf_lock_quickly(struct vbuf_lock *lock)
{
    atomic_store_explicit(&lock->inside, true, memory_order_relaxed);
    /* The service thread's membarrier orders this store before the load. */
    atomic_signal_fence(memory_order_seq_cst);
    return VBUF_LIKELY(!atomic_load_explicit(&lock->diverted, memory_order_acquire));
}

VBUF_INLINE void vbuf_unlock_quickly(struct vbuf_lock *lock)
{
    atomic_store_explicit(&lock->inside, false, memory_order_release);
}

VBUF_INLINE void vbuf_lock(struct vbuf_lock *lock)
{
    if (!vbuf_lock_quickly(lock))
        vbuf_lock_by_mutex(lock);
}

VBUF_INLINE void vbuf_unlock(struct vbuf_lock *lock)
{
    if (VBUF_UNLIKELY(lock->by_mutex))
        vbuf_unlock_mutex(lock);
    else
        vbuf_unlock_quickly(lock);
}

/* Around a callback. Only the mutex has to be let go of: see vbuf_progress_with. */
VBUF_INLINE bool vbuf_lock_suspend(struct vbuf_lock *lock)
{
    bool by_mutex = lock->by_mutex;
    if (by_mutex)
        vbuf_unlock_mutex(lock);
    return by_mutex;
}

VBUF_INLINE void vbuf_lock_resume(struct vbuf_lock *lock, bool by_mutex)
{
    if (by_mutex)
        vbuf_lock_by_mutex(lock);
}

#endif
