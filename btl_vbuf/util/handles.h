/*
 * Turns small integers into objects. Work requests and the wire carry these instead of pointers,
 * so a late completion or a wrong id finds nothing. A handle is an index and a generation; 0 is
 * never valid. Pages never move, so a lookup needs no lock. A zeroed table is empty.
 */
#ifndef VBUF_HANDLES_H
#define VBUF_HANDLES_H

#include "util/common.h"

enum {
    VBUF_HANDLE_PAGE = 1024,
    VBUF_HANDLE_LIMIT = VBUF_HANDLE_PAGE * VBUF_HANDLE_PAGE,
};

struct vbuf_handle_entry {
    _Atomic(void *) object;
    _Atomic uint32_t handle;
    uint32_t next_free;
};

struct vbuf_handles {
    uint32_t used;  /* the highest index given out; index 0 is not used */
    uint32_t count; /* in use now */
    uint32_t first_free, last_free;
    _Atomic(struct vbuf_handle_entry *) pages[VBUF_HANDLE_PAGE];
};

/* Returns 0 when the table or memory is exhausted. Adding and removing need the owner's lock. */
uint32_t vbuf_handles_add(struct vbuf_handles *table, void *object);
void vbuf_handles_remove(struct vbuf_handles *table, uint32_t handle);
/* Gives each remaining object to `release`, unless that is NULL, and empties the table. */
void vbuf_handles_destroy(struct vbuf_handles *table, void (*release)(void *object));

static inline void *vbuf_handles_find(const struct vbuf_handles *table, uint32_t handle)
{
    uint32_t index = handle % VBUF_HANDLE_LIMIT;
    struct vbuf_handle_entry *page =
        atomic_load_explicit(&table->pages[index / VBUF_HANDLE_PAGE], memory_order_acquire);
    if (!page)
        return NULL;
    /* The object first: if it already belongs to a later generation, so does the handle. */
    struct vbuf_handle_entry *entry = &page[index % VBUF_HANDLE_PAGE];
    void *object = atomic_load_explicit(&entry->object, memory_order_acquire);
    return atomic_load_explicit(&entry->handle, memory_order_relaxed) == handle ? object : NULL;
}

#endif
