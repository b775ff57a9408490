#include "util/lock.h"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SPINS_BEFORE_SLEEP = 100, SLEEP_US = 20, LONGEST_DOZE_US = 4000 };
/* Ending the favour costs about as much as so many exchanges. */
enum { STREAK_FOR_FAVOUR = 512 };

void vbuf_lock_init(struct vbuf_lock *lock, bool threads)
{
    bool has_barrier =
        syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
    *lock = (struct vbuf_lock){.biased = has_barrier && !threads,
                               .diverted = !has_barrier || threads,
                               .may_favour = has_barrier};
    pthread_mutex_init(&lock->queue, NULL);
}

void vbuf_lock_destroy(struct vbuf_lock *lock)
{
    pthread_mutex_destroy(&lock->queue);
}

void vbuf_lock_unbias(struct vbuf_lock *lock)
{
    pthread_mutex_lock(&lock->queue);
    lock->biased = false;
    lock->diverted = true;
    pthread_mutex_unlock(&lock->queue);
}

/* The holder may need our core to get out. */
static void pause_briefly(int *spins)
{
    if (*spins < SPINS_BEFORE_SLEEP) {
        ++*spins;
        vbuf_spin_pause();
    } else {
        usleep(SLEEP_US);
    }
}

/* A seccomp filter that was added later may refuse this. A store drains while we sleep. */
static bool order_all_threads(struct vbuf_lock *lock)
{
    bool works = syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
    if (!works) {
        lock->may_favour = false;
        usleep(1000 * SLEEP_US);
    }
    return works;
}

/*
 * For who has `taken`. The holder leaves by a plain store and wakes us only if it comes back, so we
 * look by ourselves too: ever less often, since each look takes the core from it.
 */
static void wait_until_clear(struct vbuf_lock *lock, const _Atomic bool *inside)
{
    for (int spins = 0; spins < SPINS_BEFORE_SLEEP && *inside; spins++)
        vbuf_spin_pause();
    for (long us = SLEEP_US; *inside; us = vbuf_min(2 * us, LONGEST_DOZE_US)) {
        lock->dozing = 1;
        if (*inside)
            syscall(SYS_futex, &lock->dozing, FUTEX_WAIT_PRIVATE, 1,
                    &(struct timespec){.tv_nsec = 1000 * us});
        lock->dozing = 0;
    }
}

static void wake_dozer(struct vbuf_lock *lock)
{
    if (atomic_exchange(&lock->dozing, 0))
        syscall(SYS_futex, &lock->dozing, FUTEX_WAKE_PRIVATE, 1);
}

static void queue_and_take(struct vbuf_lock *lock)
{
    pthread_mutex_lock(&lock->queue);
    for (int spins = 0; atomic_load_explicit(&lock->taken, memory_order_relaxed) ||
                        atomic_exchange_explicit(&lock->taken, true, memory_order_acquire);)
        pause_briefly(&spins);
}

/* For who has `taken`. Returns whether a favourite held the lock. */
static bool end_favour(struct vbuf_lock *lock)
{
    struct vbuf_favourite *favourite = atomic_load_explicit(&lock->favourite, memory_order_relaxed);
    if (!favourite)
        return false;
    lock->streak = 0;
    atomic_store(&lock->favourite, NULL);
    order_all_threads(lock);
    bool was_held = atomic_load_explicit(&favourite->inside, memory_order_relaxed);
    wait_until_clear(lock, &favourite->inside);
    return was_held;
}

static void favour(struct vbuf_lock *lock, pthread_t thread)
{
    struct vbuf_favourite *entry = lock->favourites, *end = entry + lock->known_threads;
    while (entry < end && !pthread_equal(entry->thread, thread))
        entry++;
    if (entry == lock->favourites + VBUF_LOCK_FAVOURITES)
        return;
    if (entry == end)
        lock->favourites[lock->known_threads++].thread = thread;
    atomic_store_explicit(&lock->favourite, entry, memory_order_release);
}

static __attribute__((noinline)) void exchange(struct vbuf_lock *lock, pthread_t self)
{
    if (atomic_exchange_explicit(&lock->taken, true, memory_order_acquire)) {
        wake_dozer(lock);
        queue_and_take(lock);
        pthread_mutex_unlock(&lock->queue);
    }
    end_favour(lock);
    lock->held_by = &lock->taken;
    lock->by_exchange = true;
    lock->streak = pthread_equal(lock->last_thread, self) ? lock->streak + 1 : 0;
    lock->last_thread = self;
    if (lock->streak == STREAK_FOR_FAVOUR && lock->may_favour && !lock->biased)
        favour(lock, self);
}

void vbuf_lock_by_exchange(struct vbuf_lock *lock)
{
    pthread_t self = pthread_self();
    struct vbuf_favourite *favourite = atomic_load_explicit(&lock->favourite, memory_order_acquire);
    atomic_store_explicit(&lock->inside, false, memory_order_release);
    if (favourite && pthread_equal(favourite->thread, self)) {
        atomic_store_explicit(&favourite->inside, true, memory_order_relaxed);
        /* The membarrier of whoever ends the favour orders this store before the load. */
        atomic_signal_fence(memory_order_seq_cst);
        if (atomic_load_explicit(&lock->favourite, memory_order_relaxed) == favourite) {
            lock->held_by = &favourite->inside;
            lock->by_exchange = true;
            return;
        }
        atomic_store_explicit(&favourite->inside, false, memory_order_release);
    }
    exchange(lock, self);
}

/* Keeps the head of the queue, so that the program sleeps meanwhile and is woken at once. */
bool vbuf_lock_seize(struct vbuf_lock *lock)
{
    bool was_held = atomic_load_explicit(&lock->taken, memory_order_relaxed) ||
                    atomic_load_explicit(&lock->inside, memory_order_relaxed);
    queue_and_take(lock);
    if (!lock->biased)
        return end_favour(lock) || was_held;
    lock->diverted = true;
    lock->biased = order_all_threads(lock);
    wait_until_clear(lock, &lock->inside);
    return was_held;
}

void vbuf_lock_return(struct vbuf_lock *lock)
{
    if (lock->biased)
        atomic_store_explicit(&lock->diverted, false, memory_order_release);
    atomic_store_explicit(&lock->taken, false, memory_order_release);
    pthread_mutex_unlock(&lock->queue);
}
