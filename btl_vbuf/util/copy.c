#include "util/copy.h"

#ifdef __x86_64__
#include <cpuid.h>

enum {
    STRING_MOVE_FROM = 2048, /* glibc has a loop of its own up to here */
    COLD_STRING = 1024,      /* lines that are in no cache make up for its slow start sooner */
};

bool vbuf_is_zen3_or_later, vbuf_is_zen5_or_later;
static _Atomic size_t string_from = VBUF_LONG_STRING;

/* Once, since in a virtual machine the instruction traps. */
static __attribute__((constructor)) void read_family(void)
{
    enum { BASE_FAMILY = 0xf, ZEN3_FAMILY = 0x19, ZEN5_FAMILY = 0x1a };
    unsigned signature, unused[3];
    __builtin_cpu_init();
    __cpuid(1, signature, unused[0], unused[1], unused[2]);
    unsigned amd_family = __builtin_cpu_is("amd") ? BASE_FAMILY + (signature >> 20 & 0xff) : 0;
    vbuf_is_zen3_or_later = amd_family >= ZEN3_FAMILY;
    vbuf_is_zen5_or_later = amd_family >= ZEN5_FAMILY;
}

/* Not memcpy, which avoids this instruction on AMD in some versions of glibc. */
void vbuf_copy_by_string(char *to, const char *from, size_t size)
{
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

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

void vbuf_copies_expect_cold(void)
{
#ifdef __x86_64__
    atomic_store_explicit(&string_from, COLD_STRING, memory_order_relaxed);
#endif
}

void vbuf_copy_bulk(char *to, const char *from, size_t size)
{
#ifdef __x86_64__
    if (vbuf_is_zen5_or_later && size >= atomic_load_explicit(&string_from, memory_order_relaxed)) {
        vbuf_copy_by_string(to, from, size);
        return;
    }
    if (size > STRING_MOVE_FROM && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2")) {
        vbuf_copy_by_vectors(to, from, size);
        return;
    }
#endif
    memcpy(to, from, size);
}
