#include "transport/shm/fill.h"

#include <string.h>

#ifdef __x86_64__
#include <x86intrin.h>

enum {
    TIMED_EVERY = 128, /* fragments: two of them go each way, and are timed */
    LEAST_GAIN = 3,    /* since the reader then has to fetch from memory */
};

static void copy_past_caches(char *to, const char *from, size_t size)
{
    size_t done = -(uintptr_t)to % VBUF_LINE;
    size_t end = done + (size - done) / VBUF_LINE * VBUF_LINE;
    memcpy(to, from, done);
    for (; done < end; done += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + done), _mm_loadu_si128((const __m128i *)(from + done)));
    memcpy(to + done, from + done, size - done);
    _mm_sfence(); /* these stores are not ordered before the record's word by themselves */
}

static void copy(bool past_caches, char *to, const char *from, size_t size)
{
    if (past_caches)
        copy_past_caches(to, from, size);
    else
        memcpy(to, from, size);
}

void shm_fill_ring(struct vbuf_conn *conn, char *to, const char *from, size_t size)
{
    struct shm_fill *fill = &((struct shm_peer *)conn->state)->fill;
    unsigned turn = fill->fragments++ % TIMED_EVERY;
    conn->out.avoids_caches =
        fill->past_caches || fill->fragments % TIMED_EVERY < VBUF_COUNT(fill->cycles);
    if (turn >= VBUF_COUNT(fill->cycles)) {
        copy(fill->past_caches, to, from, size);
        return;
    }
    uint64_t start = __rdtsc();
    copy(turn % 2, to, from, size);
    fill->cycles[turn] = __rdtsc() - start;
    /* The lesser of two, since either may have met an interrupt or a page fault. */
    if (turn == VBUF_COUNT(fill->cycles) - 1)
        fill->past_caches = vbuf_min(fill->cycles[0], fill->cycles[2]) >
                            LEAST_GAIN * vbuf_min(fill->cycles[1], fill->cycles[3]);
}
#else
void shm_fill_ring(struct vbuf_conn *conn, char *to, const char *from, size_t size)
{
    (void)conn;
    memcpy(to, from, size);
}
#endif
