#include "engine/region.h"
#include "engine/backlog.h"
#include "engine/directory.h"
#include "engine/failure.h"
#include "util/memcheck.h"

#include <stdlib.h>

struct region {
    struct vbuf_remote_key remote_key;
    struct vbuf_context *context;
    struct vbuf_range range;
    enum vbuf_access access;
    struct vbuf_peer *peer; /* NULL for a window, which is open to all */
    struct vbuf_registration *registrations[VBUF_MAX_RAILS];
};

static unsigned rails_for(struct vbuf_context *context, struct vbuf_peer *peer, size_t size)
{
    struct vbuf_link *link = context->media[VBUF_VERBS].link;
    if (!link || !size)
        return 0;
    if (!peer)
        return (1U << link->rails) - 1;
    /* If the message that names the memory will be refused, ob1 gives it back and asks again. */
    if (peer->conn.link != link || peer->self || vbuf_backlog_refuses(peer, VBUF_REFUSE_WHEN_FULL))
        return 0;
    vbuf_peer_contact(peer);
    return peer->conn.state ? link->ops->rails_to(&peer->conn, size >= VBUF_STRIPE_FROM) : 0;
}

/* The lock may be suspended, since nobody has the remote key yet. */
static void pin(struct region *region, unsigned rails, struct vbuf_lock *lock)
{
    for (unsigned rail = 0; rails >> rail; rail++) {
        if (!(rails >> rail & 1))
            continue;
        struct vbuf_registration *registration = vbuf_cache_acquire(
            &region->context->caches, rail, (void *)region->range.start,
            region->range.end - region->range.start, region->access, false, lock);
        if (!registration)
            continue;
        region->registrations[rail] = registration;
        region->remote_key.key.rails |= 1U << rail;
        region->remote_key.key.rkey[rail] = registration->mr.rkey;
    }
}

static struct region *region_create(struct vbuf_context *context, struct vbuf_peer *peer,
                                    void *base, size_t size, enum vbuf_access access)
{
    struct region *region = malloc(sizeof *region);
    uint32_t handle = region ? vbuf_handles_add(&context->regions, region) : 0;
    if (!handle) {
        free(region);
        return NULL;
    }
    *region = (struct region){.remote_key.region = handle,
                              .context = context,
                              .range = {.start = (uintptr_t)base, .end = (uintptr_t)base + size},
                              .access = access,
                              .peer = peer};
    /* We never learn which bytes a put has written. */
    if (context->host.under_valgrind && access & VBUF_ACCESS_WRITE)
        VBUF_MARK_DEFINED(base, size);
    if (peer)
        peer->registered_buffers++;
    else
        vbuf_ranges_insert(&context->windows, &region->range);
    return region;
}

struct vbuf_remote_key *vbuf_region_open(struct vbuf_peer *peer, void *base, size_t size,
                                         enum vbuf_access access)
{
    struct vbuf_context *context = peer->context;
    struct region *region = region_create(context, peer, base, size, access);
    if (!region)
        return NULL;
    pin(region, rails_for(context, peer, size),
        context->lock.by_exchange && !context->serving ? &context->lock : NULL);
    return &region->remote_key;
}

struct vbuf_remote_key *vbuf_register(struct vbuf_context *context, struct vbuf_peer *peer,
                                      void *base, size_t size, enum vbuf_access access)
{
    vbuf_lock(&context->lock);
    struct region *region = region_create(context, peer, base, size, access);
    unsigned rails = region ? rails_for(context, peer, size) : 0;
    vbuf_unlock(&context->lock);
    if (rails) {
        vbuf_lock_by_exchange(&context->lock); /* only such a hold can be suspended */
        pin(region, rails, &context->lock);
        vbuf_unlock_exchanged(&context->lock);
    }
    return region ? &region->remote_key : NULL;
}

static void region_free(void *object)
{
    struct region *region = object;
    for (unsigned rail = 0; region->remote_key.key.rails >> rail; rail++)
        if (region->registrations[rail])
            vbuf_cache_release(&region->context->caches, region->registrations[rail]);
    free(region);
}

void vbuf_region_close(struct vbuf_remote_key *remote_key)
{
    struct region *region = VBUF_OWNER(remote_key, struct region, remote_key);
    vbuf_handles_remove(&region->context->regions, remote_key->region);
    if (region->peer)
        region->peer->registered_buffers--;
    else
        vbuf_ranges_remove(&region->context->windows, &region->range);
    region_free(region);
}

struct iovec vbuf_deregister(struct vbuf_context *context, struct vbuf_remote_key *remote_key)
{
    const struct region *region = VBUF_OWNER(remote_key, struct region, remote_key);
    struct iovec window = {(void *)region->range.start,
                           region->peer ? 0 : region->range.end - region->range.start};
    vbuf_lock(&context->lock);
    vbuf_region_close(remote_key);
    vbuf_unlock(&context->lock);
    return window;
}

void vbuf_regions_destroy(struct vbuf_context *context)
{
    vbuf_handles_destroy(&context->regions, region_free);
}

static bool allows(const struct region *region, uint64_t address, uint64_t size,
                   enum vbuf_access access)
{
    return region && (region->access & access) == access &&
           vbuf_within(address, size, region->range.start, region->range.end - region->range.start);
}

void *vbuf_region_reach(struct vbuf_peer *peer, uint32_t handle, uint64_t address, uint64_t size,
                        enum vbuf_access access)
{
    struct vbuf_context *context = peer->context;
    if (allows(vbuf_handles_find(&context->regions, handle), address, size, access))
        return (void *)(uintptr_t)address;
    /*
     * osc/rdma reads a dynamic window's handles from a table that attach and detach move under it,
     * so the handle may be another region's. For a window the address alone decides.
     */
    struct vbuf_range *window = vbuf_ranges_furthest(context->windows, address);
    if (window && allows(VBUF_OWNER(window, struct region, range), address, size, access))
        return (void *)(uintptr_t)address;
    vbuf_peer_fail(peer, "it asked for memory that is not exposed to it. Look for a one-sided "
                         "access outside a window, or after the window was freed");
    return NULL;
}

void vbuf_memory_released(struct vbuf_context *context, void *base, size_t size)
{
    if (context->hook_monitor)
        vbuf_monitor_report(context->hook_monitor, (uintptr_t)base, (uintptr_t)base + size);
}

bool vbuf_needs_hooks(const struct vbuf_context *context)
{
    return context->hook_monitor != NULL;
}

void vbuf_trust_hooks(struct vbuf_context *context)
{
    vbuf_lock(&context->lock);
    if (context->hook_monitor)
        context->caches.monitor = context->hook_monitor;
    vbuf_unlock(&context->lock);
}
