/* The buffers of a trial. */
#include "mpibench.h"

#include <string.h>
#include <sys/mman.h>

size_t mapped_bytes(const struct trial *t)
{
    return t->stride * t->buffers;
}

static uint8_t *map_touched(size_t bytes)
{
    uint8_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        fail("no memory for %zu bytes of buffers", bytes);
    return memset(memory, 0xff, bytes);
}

void map_buffers(struct trial *t, int buffers, long messages)
{
    t->stride = t->size ? ((size_t)t->size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE : CACHE_LINE;
    t->buffers = buffers;
    t->messages = messages;
    t->out = map_touched(mapped_bytes(t));
    t->in = map_touched(mapped_bytes(t));
}

void unmap_buffers(struct trial *t)
{
    munmap(t->out, mapped_bytes(t));
    munmap(t->in, mapped_bytes(t));
}

int buffers_in_span(const struct trial *t, int most)
{
    size_t fit = t->span / (t->size > CACHE_LINE ? t->size : CACHE_LINE);
    return fit < 1 ? 1 : fit > (size_t)most ? most : (int)fit;
}

void trial_close(struct trial *t)
{
    unmap_buffers(t);
    for (int i = 0; i < t->threads; i++)
        MPI_Comm_free(&t->thread_comms[i]);
    if (t->flag)
        MPI_Win_free(&t->flag_window);
}
