#include "core/lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SPINS_BEFORE_SLEEP = 1000, SLEEP_US = 20 };

void vbuf_lock_init(struct vbuf_lock *lock, bool threads)
{
    lock->biased =
        !threads && syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
    lock->inside = lock->by_mutex = false;
    lock->diverted = !lock->biased;
    pthread_mutex_init(&lock->mutex, NULL);
}

void vbuf_lock_destroy(struct vbuf_lock *lock)
{
    pthread_mutex_destroy(&lock->mutex);
}

void vbuf_lock_unbias(struct vbuf_lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    lock->biased = false;
    lock->diverted = true;
    pthread_mutex_unlock(&lock->mutex);
}

void vbuf_lock_by_mutex(struct vbuf_lock *lock)
{
    atomic_store_explicit(&lock->inside, false, memory_order_release);
    pthread_mutex_lock(&lock->mutex);
    lock->by_mutex = true;
}

void vbuf_unlock_mutex(struct vbuf_lock *lock)
{
    lock->by_mutex = false;
    pthread_mutex_unlock(&lock->mutex);
}

void vbuf_lock_seize(struct vbuf_lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    if (!lock->biased)
        return;
    lock->diverted = true;
    /* A seccomp filter that was added later may refuse this. A store drains while we sleep. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
        lock->biased = false;
        usleep(1000 * SLEEP_US);
    }
    /* The program may need our core to get out. */
    for (int spins = 0; atomic_load_explicit(&lock->inside, memory_order_acquire);)
        if (spins < SPINS_BEFORE_SLEEP)
            spins++;
        else
            usleep(SLEEP_US);
}

void vbuf_lock_return(struct vbuf_lock *lock)
{
    if (lock->biased)
        atomic_store_explicit(&lock->diverted, false, memory_order_release);
    pthread_mutex_unlock(&lock->mutex);
}
