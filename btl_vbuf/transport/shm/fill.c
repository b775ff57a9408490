#include "transport/shm/fill.h"
#include "util/copy.h"

#include <string.h>

#ifdef __x86_64__
#include <x86intrin.h>

enum {
    TIMED_EVERY = 256, /* copies: two of them go each way, and are timed */
    LEAST_GAIN = 500,  /* cycles for a KiB, which is what the reader then loses to memory */
    VERDICT_LASTS = 3, /* timings, since a ring that has been idle seems near */
    RETRY_EVERY = 128, /* large messages to a near peer */
    WARM_UP = 36,      /* copies before those are timed: a lap of the usual ring */
    RETRIES = 2,       /* in a row, since one may be shorter than that */
    FIRST_RETRY = 16,  /* a program with fewer such messages would not earn it back */
};

/* Two copies beat the kernel's one, up to where that would lead if it had huge pages to pin. */
static size_t near_ring_leads_below(void)
{
    if (vbuf_is_zen5_or_later)
        return 2 * VBUF_MIB;
    return vbuf_is_zen3_or_later ? 320 * VBUF_KIB : 0;
}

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

typedef void copy_fn(char *to, const char *from, size_t size);

/*
 * Zen 5's string move overwrites whole lines without waiting for them. Only a short record is
 * faster by plain stores, if there was a wait for an answer in which to take its lines.
 */
static copy_fn *copy_through_caches(struct vbuf_conn *conn, struct shm_fill *fill, size_t size)
{
    if (!vbuf_is_zen5_or_later)
        return vbuf_copy_bulk;
    bool is_answered = vbuf_conn_is_answered(conn, &fill->heard);
    return is_answered && size < VBUF_LONG_STRING ? vbuf_copy_bulk : vbuf_copy_by_string;
}

/* The fences keep earlier stores out of the time, and our own in it. */
static uint64_t cycles_a_kib(copy_fn *copy, char *to, const char *from, size_t size)
{
    _mm_mfence();
    uint64_t start = __rdtsc();
    copy(to, from, size);
    _mm_mfence();
    return (__rdtsc() - start) * 1024 / size;
}

/* AMD's prefetchw does not take a line from a cache that shares it. */
bool shm_prefetch_takes_lines(void)
{
    return !__builtin_cpu_is("amd");
}

size_t shm_ring_fragment(void)
{
    return vbuf_is_zen5_or_later ? 2 * VBUF_RING_FRAGMENT : VBUF_RING_FRAGMENT;
}

/* The lesser of two, since either may have met an interrupt or a page fault. */
static void judge(struct shm_fill *fill)
{
    uint64_t cached = vbuf_min(fill->cycles[0], fill->cycles[2]);
    uint64_t past_caches = vbuf_min(fill->cycles[1], fill->cycles[3]);
    if (cached > past_caches + LEAST_GAIN)
        fill->distant = VERDICT_LASTS;
    else if (fill->distant)
        fill->distant--;
}

void shm_fill_ring(struct vbuf_conn *conn, char *to, const char *from, size_t size)
{
    struct shm_fill *fill = &((struct shm_peer *)conn->state)->fill;
    unsigned turn = fill->copies++ % TIMED_EVERY;
    copy_fn *cached = copy_through_caches(conn, fill, size);
    conn->out.overwrites_lines = cached == vbuf_copy_by_string || fill->distant ||
                                 fill->copies % TIMED_EVERY < VBUF_COUNT(fill->cycles);
    if (turn >= VBUF_COUNT(fill->cycles)) {
        (fill->distant ? copy_past_caches : cached)(to, from, size);
        return;
    }
    fill->cycles[turn] = cycles_a_kib(turn % 2 ? copy_past_caches : cached, to, from, size);
    if (turn == VBUF_COUNT(fill->cycles) - 1)
        judge(fill);
}

bool shm_ring_leads(struct vbuf_conn *conn, size_t size)
{
    struct shm_fill *fill = &((struct shm_peer *)conn->state)->fill;
    if (fill->distant || size < near_ring_leads_below())
        return true;
    unsigned turn = (fill->questions++ - FIRST_RETRY) % RETRY_EVERY;
    if (turn == 0)
        fill->copies = TIMED_EVERY - WARM_UP;
    return turn < RETRIES;
}
#else
bool shm_prefetch_takes_lines(void)
{
    return true;
}

size_t shm_ring_fragment(void)
{
    return VBUF_RING_FRAGMENT;
}

void shm_fill_ring(struct vbuf_conn *conn, char *to, const char *from, size_t size)
{
    (void)conn;
    memcpy(to, from, size);
}

bool shm_ring_leads(struct vbuf_conn *conn, size_t size)
{
    (void)conn, (void)size;
    return false;
}
#endif
