#include "util/lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SPINS_BEFORE_SLEEP = 100, SLEEP_US = 20 };

void vbuf_lock_init(struct vbuf_lock *lock, bool threads)
{
    lock->biased =
        !threads && syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
    lock->inside = lock->taken = lock->by_exchange = false;
    lock->diverted = !lock->biased;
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

static void queue_and_take(struct vbuf_lock *lock)
{
    pthread_mutex_lock(&lock->queue);
    for (int spins = 0; atomic_load_explicit(&lock->taken, memory_order_relaxed) ||
                        atomic_exchange_explicit(&lock->taken, true, memory_order_acquire);)
        pause_briefly(&spins);
}

void vbuf_lock_wait(struct vbuf_lock *lock)
{
    queue_and_take(lock);
    pthread_mutex_unlock(&lock->queue);
}

/* Keeps the head of the queue, so that the program sleeps meanwhile and is woken at once. */
bool vbuf_lock_seize(struct vbuf_lock *lock)
{
    bool was_held = atomic_load_explicit(&lock->taken, memory_order_relaxed) ||
                    atomic_load_explicit(&lock->inside, memory_order_relaxed);
    queue_and_take(lock);
    if (!lock->biased)
        return was_held;
    lock->diverted = true;
    /* A seccomp filter that was added later may refuse this. A store drains while we sleep. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
        lock->biased = false;
        usleep(1000 * SLEEP_US);
    }
    for (int spins = 0; atomic_load_explicit(&lock->inside, memory_order_acquire);)
        pause_briefly(&spins);
    return was_held;
}

void vbuf_lock_return(struct vbuf_lock *lock)
{
    if (lock->biased)
        atomic_store_explicit(&lock->diverted, false, memory_order_release);
    atomic_store_explicit(&lock->taken, false, memory_order_release);
    pthread_mutex_unlock(&lock->queue);
}
