/*
 * The registration caches, one for each rail's protection domain. They share a budget, an order of
 * eviction and the monitor that tells them of released pages. Unwatched memory is never cached.
 */
#ifndef VBUF_CACHE_H
#define VBUF_CACHE_H

#include "mem/monitor.h"
#include "mem/ranges.h"
#include "transport/transport.h"
#include "util/lock.h"

struct vbuf_registration {
    struct vbuf_range range;
    struct vbuf_range **tree; /* NULL if not cached: the last user deregisters it */
    struct vbuf_list idle;
    uint32_t users;
    bool is_pending; /* in the tree only to hear of released pages */
    bool had_hit;
    struct vbuf_mr mr;
};

struct vbuf_caches {
    struct vbuf_link *link;
    struct vbuf_monitor *monitor;                              /* NULL: nothing is cached */
    bool wants_monitor;                                        /* open one at the first lookup */
    struct vbuf_range *trees[VBUF_MAX_RAILS][VBUF_ACCESS_ALL]; /* by rail, and access less one */
    struct vbuf_list idle;                                     /* least recently used first */
    size_t idle_bytes;
    size_t registrations; /* cached or in use */
    size_t page;
    uint64_t wasted;       /* cached ranges in a row that were released before they had a hit */
    uint64_t new_mappings; /* lookups of memory that was not watched */
};

/* Also makes the link's budget evict from these caches. */
void vbuf_caches_init(struct vbuf_caches *caches, struct vbuf_link *link, bool wants_monitor);
/* Deregisters everything, and closes the monitor. Nothing may be in use. */
void vbuf_caches_destroy(struct vbuf_caches *caches);
/* Drops the registrations of pages that have been released. Lookups do so too. */
void vbuf_caches_refresh(struct vbuf_caches *caches);

/*
 * A registration for the memory, or NULL if the budget or the device refuses. If `partly`, it may
 * cover only the start of it. A miss suspends the lock around its slow steps, unless that is NULL.
 */
struct vbuf_registration *vbuf_cache_acquire(struct vbuf_caches *caches, unsigned rail,
                                             const void *base, size_t size, enum vbuf_access access,
                                             bool partly, struct vbuf_lock *lock);
/* Whether the memory would not be cached, since the program keeps using its mappings only once. */
bool vbuf_cache_declines(struct vbuf_caches *caches, const void *base, size_t size);
void vbuf_cache_release(struct vbuf_caches *caches, struct vbuf_registration *registration);

#endif
