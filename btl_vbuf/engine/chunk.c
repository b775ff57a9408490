#include "engine/chunk.h"
#include "engine/send.h"

#include <string.h>

enum {
    BOUNCE_UP_TO = 2048, /* copying this much costs less than a cache lookup */
    PIN_UNIT = 1024 * 1024,
};

static struct vbuf_buffer *take_bounce(struct vbuf_medium_state *medium, size_t size)
{
    struct vbuf_class *largest = &medium->pool.classes[VBUF_CLASSES - 1];
    size_t payload = vbuf_min(size - vbuf_min(size, VBUF_HEADER), largest->capacity);
    struct vbuf_class *class = vbuf_pool_class(&medium->pool, payload);
    if (vbuf_class_replenish(class, VBUF_OPTIONAL))
        return vbuf_class_take(class);
    if (medium->landing_busy)
        return NULL;
    medium->landing_busy = true;
    return medium->landing;
}

static bool back_with_bounce(struct vbuf_chunk *chunk)
{
    struct vbuf_rdma *rdma = &chunk->rdma;
    struct vbuf_buffer *bounce = take_bounce(vbuf_medium_of(chunk->transfer->peer), rdma->size);
    if (!bounce)
        return false;
    chunk->bounce = bounce;
    rdma->size = vbuf_min(rdma->size, VBUF_HEADER + bounce->capacity);
    if (rdma->write)
        memcpy(bounce->data - VBUF_HEADER, rdma->local, rdma->size);
    rdma->local = bounce->data - VBUF_HEADER;
    rdma->lkey = bounce->slab->block.mr[chunk->rail].lkey;
    return true;
}

/* Other threads may run meanwhile. False if that has closed the lane or moved the transfer. */
static bool register_chunk(struct vbuf_chunk *chunk, struct vbuf_lane *lane)
{
    struct vbuf_transfer *transfer = chunk->transfer;
    struct vbuf_context *context = transfer->peer->context;
    struct vbuf_rdma *rdma = &chunk->rdma;
    bool may_suspend = context->lock.by_exchange && !context->serving;
    /* Beyond the chunk, since next time another stripe may fall to this rail. */
    size_t ahead =
        vbuf_min(vbuf_round_up(chunk->offset + 1, PIN_UNIT), transfer->size) - chunk->offset;
    transfer->registering = true;
    chunk->registration = vbuf_cache_acquire(&context->caches, chunk->rail, rdma->local, ahead,
                                             rdma->write ? VBUF_ACCESS_READ : VBUF_ACCESS_WRITE,
                                             true, may_suspend ? &context->lock : NULL);
    transfer->registering = false;
    if (!may_suspend || (vbuf_peer_is_up(transfer->peer) && transfer->issued == chunk->offset &&
                         !transfer->emulated && vbuf_find_lane(transfer, lane) == VBUF_LANE_OPEN &&
                         lane->rail == chunk->rail && lane->most >= rdma->size))
        return true;
    if (chunk->registration)
        vbuf_cache_release(&context->caches, chunk->registration);
    return false;
}

bool vbuf_chunk_back(struct vbuf_chunk *chunk, struct vbuf_lane *lane)
{
    struct vbuf_transfer *transfer = chunk->transfer;
    struct vbuf_rdma *rdma = &chunk->rdma;
    if (transfer->is_pull || transfer->size <= BOUNCE_UP_TO || transfer->bounced)
        return back_with_bounce(chunk);
    if (!register_chunk(chunk, lane))
        return false;
    if (chunk->registration) {
        rdma->size = vbuf_min(rdma->size, chunk->registration->range.end - (uintptr_t)rdma->local);
        rdma->lkey = chunk->registration->mr.lkey;
        return true;
    }
    /* Chunks under way will give their share of the budget back. */
    if (transfer->peer->pinned_chunks) {
        transfer->peer->awaits_chunk = true;
        return false;
    }
    transfer->bounced = true;
    return back_with_bounce(chunk);
}

void vbuf_chunk_free(struct vbuf_chunk *chunk)
{
    struct vbuf_peer *peer = chunk->transfer->peer;
    struct vbuf_medium_state *medium = vbuf_medium_of(peer);
    if (chunk->registration) {
        vbuf_cache_release(&peer->context->caches, chunk->registration);
        peer->pinned_chunks--;
        peer->awaits_chunk = false;
    } else if (chunk->bounce == medium->landing) {
        medium->landing_busy = false;
    } else if (chunk->bounce) {
        vbuf_buffer_put(peer->context, chunk->bounce);
    }
    vbuf_chunk_forget(chunk);
}
