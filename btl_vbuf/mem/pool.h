/*
 * Size-class pools of buffers that peers can reach, cut from slabs of a link's memory. In a slab a
 * buffer is a header reserve, the payload and a guard word, rounded to a cache line.
 */
#ifndef VBUF_POOL_H
#define VBUF_POOL_H

#include "transport/transport.h"

enum { VBUF_HEADER_RESERVE = 16, VBUF_CLASSES = 5 };

struct vbuf_slab {
    struct vbuf_list node;
    struct vbuf_class *class;
    struct vbuf_block block;
    uint32_t count, in_use;
    bool used; /* since the pool was last trimmed */
};

struct vbuf_buffer {
    struct vbuf_list node;  /* in its class while ready, on the engine's lists while in use */
    char *data;             /* VBUF_HEADER_RESERVE bytes before it are the engine's */
    struct vbuf_slab *slab; /* NULL on the heap */
    uint32_t capacity;      /* of the payload alone */
    uint32_t size;
    bool reused; /* the caller will write to it again, so the peer must not be left to pull it */

    bool internal; /* the engine's own send, with no callback */
    uint8_t tag;
    uint8_t holders;
    struct vbuf_peer *peer; /* while queued */
    uint32_t offset;        /* sent so far, in pieces */
    uint64_t mark;          /* while queued, since when; while lent, the position that frees it */
    struct vbuf_list loan;  /* while the peer may pull it */
    _Alignas(16) char extra[]; /* the caller's; zeroed when the buffer is made, then left alone */
};

struct vbuf_class {
    struct vbuf_list ready; /* the last one freed comes first */
    struct vbuf_list slabs;
    struct vbuf_pool *pool;
    uint32_t capacity, stride, per_slab;
};

struct vbuf_pool {
    struct vbuf_class classes[VBUF_CLASSES];
    struct vbuf_link *link;
    size_t buffer_size; /* of a struct vbuf_buffer with its extra */
    size_t bytes, limit, page;
    size_t floor; /* a pool of up to so many bytes is not trimmed */
};

void vbuf_pool_init(struct vbuf_pool *pool, struct vbuf_link *link, size_t largest, size_t extra,
                    size_t limit);
void vbuf_pool_destroy(struct vbuf_pool *pool);
/* The class for a size up to the largest. */
struct vbuf_class *vbuf_pool_class(struct vbuf_pool *pool, size_t size);
/* A ready buffer with one holder, or NULL. It never allocates. */
struct vbuf_buffer *vbuf_class_take(struct vbuf_class *class);
/* Adds a slab unless a buffer is ready. Returns whether one is ready now. */
bool vbuf_class_replenish(struct vbuf_class *class, enum vbuf_need need);
/* Frees the slabs that nobody has used since the last call, except for one in each class. */
void vbuf_pool_trim(struct vbuf_pool *pool);

struct vbuf_buffer *vbuf_buffer_from_heap(size_t size, size_t extra);
/* Drops one holder. False if somebody wrote past the end of the buffer. */
bool vbuf_buffer_drop(struct vbuf_buffer *buffer);

#endif
