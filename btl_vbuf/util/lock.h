/*
 * The engine's one lock. While only one thread of the program calls in, it is biased: that thread
 * uses plain loads and stores, and the service thread pays for both with membarrier(2).
 * Otherwise an exchange takes it and a plain store frees it. A mutex's atomic unlock would wait for
 * each message just written to reach the cache. So would the exchange, and among several threads
 * the lock therefore favours one that keeps taking it, in the manner of the bias.
 */
#ifndef VBUF_LOCK_H
#define VBUF_LOCK_H

#include "util/common.h"

#include <pthread.h>

enum { VBUF_LOCK_FAVOURITES = 16 };

/* It stays with its thread, which may still store to it long after it has lost the favour. */
struct vbuf_favourite {
    pthread_t thread;
    _Atomic bool inside;
};

struct vbuf_lock {
    _Atomic bool inside;   /* the program holds the lock by its bias */
    _Atomic bool diverted; /* the program has to take it by exchange */
    bool by_exchange;      /* how the present holder got in */
    bool biased;
    _Atomic bool taken;
    _Atomic bool *held_by;                      /* `taken`, or the favourite's flag */
    _Atomic(struct vbuf_favourite *) favourite; /* set and cleared by who has `taken` */
    pthread_t last_thread;
    uint32_t streak; /* of that thread */
    bool may_favour;
    pthread_mutex_t queue;   /* its holder alone polls `taken`; other waiters sleep here */
    _Atomic uint32_t dozing; /* a futex: who has `taken` waits for the bias or the favourite */
    uint32_t known_threads;
    struct vbuf_favourite favourites[VBUF_LOCK_FAVOURITES];
};

void vbuf_lock_init(struct vbuf_lock *lock, bool threads);
void vbuf_lock_destroy(struct vbuf_lock *lock);
/* From now on several threads may call in. Call it without the lock. */
void vbuf_lock_unbias(struct vbuf_lock *lock);
/* The way in for a thread that the bias does not serve. */
void vbuf_lock_by_exchange(struct vbuf_lock *lock);
/* For the service thread. Returns whether the program held it. */
bool vbuf_lock_seize(struct vbuf_lock *lock);
void vbuf_lock_return(struct vbuf_lock *lock);

/* The biased way in. On false the caller goes on with vbuf_lock_by_exchange. */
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

VBUF_INLINE void vbuf_unlock_exchanged(struct vbuf_lock *lock)
{
    lock->by_exchange = false;
    atomic_store_explicit(lock->held_by, false, memory_order_release);
}

VBUF_INLINE void vbuf_lock(struct vbuf_lock *lock)
{
    if (!vbuf_lock_quickly(lock))
        vbuf_lock_by_exchange(lock);
}

VBUF_INLINE void vbuf_unlock(struct vbuf_lock *lock)
{
    if (VBUF_UNLIKELY(lock->by_exchange))
        vbuf_unlock_exchanged(lock);
    else
        vbuf_unlock_quickly(lock);
}

/* Around a callback or a slow call. A biased hold need not be let go of: see vbuf_progress_with. */
VBUF_INLINE bool vbuf_lock_suspend(struct vbuf_lock *lock)
{
    bool suspended = lock->by_exchange;
    if (suspended)
        vbuf_unlock_exchanged(lock);
    return suspended;
}

VBUF_INLINE void vbuf_lock_resume(struct vbuf_lock *lock, bool suspended)
{
    if (suspended)
        vbuf_lock_by_exchange(lock);
}

#endif
