/* What the host can do with no transport at all. */
#include "mpibench.h"

#include <string.h>

void open_bare_latency(struct trial *t)
{
    MPI_Aint bytes;
    int unit;
    uint8_t *shared;
    open_ping_pong(t);
    MPI_Win_allocate_shared(2 * CACHE_LINE, 1, MPI_INFO_NULL, t->comm, &shared, &t->flag_window);
    MPI_Win_shared_query(t->flag_window, 0, &bytes, &unit, &shared);
    t->flag = (_Atomic uint64_t *)(shared + -(uintptr_t)shared % CACHE_LINE);
    atomic_store(t->flag, 0);
}

void run_bare_latency(struct trial *t, long steps)
{
    for (; steps--; t->step++) {
        uint64_t turn = 2 * t->step + t->rank;
        while (atomic_load_explicit(t->flag, memory_order_acquire) != turn)
            continue;
        memcpy(t->in, t->out, t->size);
        atomic_store_explicit(t->flag, turn + 1, memory_order_release);
    }
}

void run_bare_bandwidth(struct trial *t, long steps)
{
    while (t->rank == 0 && steps--)
        for (int i = 0; i < t->buffers; i++)
            memcpy(t->in + i * t->stride, t->out + i * t->stride, t->size);
}
