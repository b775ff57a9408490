/* Small things that every layer uses. */
#ifndef VBUF_COMMON_H
#define VBUF_COMMON_H

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VBUF_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define VBUF_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define VBUF_INLINE static inline __attribute__((always_inline))
#define VBUF_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))
#define VBUF_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define VBUF_OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* For what must hold whatever a peer or the program does. Checked with --enable-debug. */
#ifdef VBUF_DEBUG
#define VBUF_ASSERT(condition) assert(condition)
#else
#define VBUF_ASSERT(condition) ((void)sizeof(condition))
#endif

#define VBUF_KIB ((size_t)1024)
#define VBUF_MIB (1024 * VBUF_KIB)

enum {
    VBUF_LINE = 64,       /* a cache line, as far as the wire format is concerned */
    VBUF_MAX_RAILS = 4,   /* RDMA ports that one process uses */
    VBUF_TEXT_SIZE = 768, /* room for a message to the user */
};

/* Processes with different versions do not talk. A test builds with another one. */
#ifndef VBUF_WIRE_VERSION
#define VBUF_WIRE_VERSION 5
#endif

static inline uint64_t vbuf_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t vbuf_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* The unit is a power of two. */
static inline uint64_t vbuf_round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}

/* Whether [start, start + size) lies inside [base, base + extent), whatever the values. */
static inline bool vbuf_within(uint64_t start, uint64_t size, uint64_t base, uint64_t extent)
{
    return start >= base && size <= extent && start - base <= extent - size;
}

/* Starts to take a cache line from another core, so that a coming store need not wait. */
static inline void vbuf_prefetch_for_write(const char *address)
{
#if defined(__x86_64__) /* the builtin needs -mprfchw, and otherwise only reads */
    __asm__ volatile("prefetchw %0" : : "m"(*address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* In a loop that waits for another thread, which may share this core. */
static inline void vbuf_spin_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* One step of a 64-bit hash: each input bit reaches all of the result. */
static inline uint64_t vbuf_mix(uint64_t hash, uint64_t word)
{
    __extension__ unsigned __int128 product =
        (unsigned __int128)(hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t vbuf_hash_text(const char *text)
{
    uint64_t hash = 0;
    for (; *text; text++)
        hash = vbuf_mix(hash, (unsigned char)*text);
    return hash;
}

#endif
