#include "util/copy.h"

#ifdef __x86_64__
enum { STRING_MOVE_FROM = 2048 /* glibc has a loop of its own up to here */ };

typedef char vector __attribute__((vector_size(32), aligned(1), may_alias));

/* Volatile, since the compiler would reorder the accesses, and they are fastest ascending. */
VBUF_INLINE __attribute__((target("avx2"))) void copy_step(char *to, const char *from)
{
    const volatile vector *in = (const vector *)from;
    volatile vector *out = (vector *)to;
    vector first = in[0], second = in[1], third = in[2], fourth = in[3];
    out[0] = first;
    out[1] = second;
    out[2] = third;
    out[3] = fourth;
}

/* The first and last steps overlap those between, whose stores are aligned. */
__attribute__((target("avx2"))) void vbuf_copy_by_vectors(char *to, const char *from, size_t size)
{
    char *last_to = to + size - VBUF_COPY_STEP;
    const char *last_from = from + size - VBUF_COPY_STEP;
    __builtin_prefetch(last_from);
    __builtin_prefetch(last_from + VBUF_LINE);
    copy_step(to, from);
    size_t done = VBUF_COPY_STEP - (uintptr_t)to % VBUF_LINE;
    for (to += done, from += done; to < last_to; to += VBUF_COPY_STEP, from += VBUF_COPY_STEP)
        copy_step(to, from);
    copy_step(last_to, last_from);
}
#endif

void vbuf_copy_bulk(char *to, const char *from, size_t size)
{
#ifdef __x86_64__
    if (size > STRING_MOVE_FROM && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2")) {
        vbuf_copy_by_vectors(to, from, size);
        return;
    }
#endif
    memcpy(to, from, size);
}
