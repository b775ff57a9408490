/* Copies of a message's bytes, where memcpy would be slower. */
#ifndef VBUF_COPY_H
#define VBUF_COPY_H

#include "util/common.h"

#include <string.h>

/* As memcpy, in the way that is fastest on this processor for lines that another core has. */
void vbuf_copy_bulk(char *to, const char *from, size_t size);
/* From now on, for the whole process: other processes keep pushing our data out of the caches. */
void vbuf_copies_expect_cold(void);

#ifdef __x86_64__
enum {
    VBUF_COPY_STEP = 2 * VBUF_LINE,
    VBUF_LONG_STRING = 6 * 1024, /* from here a string move earns back its slow start */
};
extern bool vbuf_is_zen3_or_later;
/* There a string move leads a loop of vectors on such lines. On earlier Zen it is far behind. */
extern bool vbuf_is_zen5_or_later;
void vbuf_copy_by_string(char *to, const char *from, size_t size);
/* For vbuf_copy_bulk: at least a step, on a processor with AVX2. */
void vbuf_copy_by_vectors(char *to, const char *from, size_t size);
#endif

/* Copies from `width` to twice as many bytes, without a call or a branch. */
VBUF_INLINE void vbuf_copy_ends(char *to, const char *from, size_t size, size_t width)
{
    memcpy(to, from, width);
    memcpy(to + size - width, from + size - width, width);
}

/* From 1 to 32 bytes, for which a call would cost more than the copy. */
VBUF_INLINE void vbuf_copy_small(char *to, const char *from, size_t size)
{
    if (VBUF_LIKELY(size - 8 <= 8))
        vbuf_copy_ends(to, from, size, 8);
    else if (size > 16)
        vbuf_copy_ends(to, from, size, 16);
    else if (size >= 4)
        vbuf_copy_ends(to, from, size, 4);
    else if (size >= 2)
        vbuf_copy_ends(to, from, size, 2);
    else
        *to = *from;
}

VBUF_INLINE void vbuf_copy(char *to, const char *from, size_t size)
{
    if (VBUF_LIKELY(size - 1 < 32))
        vbuf_copy_small(to, from, size);
    else if (size)
        vbuf_copy_bulk(to, from, size);
}

#endif
