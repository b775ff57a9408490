/*
 * The part of the API that a front end compiles into its own functions: sending on the message port
 * without a buffer, and vbuf_progress_with. Front ends use no field of what this header shows them.
 */
#ifndef VBUF_FAST_PATH_H
#define VBUF_FAST_PATH_H

#include "engine/progress.h"

/* From now on several threads may call in. */
VBUF_INLINE void vbuf_allow_threads(struct vbuf_context *context)
{
    if (context->lock.biased)
        vbuf_lock_unbias(&context->lock);
}

/* ---- Any size: begin, reserve, write the payload, commit if there was a place, and end ---- */

VBUF_INLINE void vbuf_direct_begin(struct vbuf_peer *peer)
{
    vbuf_lock(&peer->context->lock);
}

VBUF_INLINE void vbuf_direct_end(struct vbuf_peer *peer)
{
    vbuf_unlock(&peer->context->lock);
}

/* The common case of vbuf_claim and vbuf_commit. After NULL those may still find a place. */
VBUF_INLINE char *vbuf_ring_reserve(struct vbuf_peer *peer, size_t size)
{
    return VBUF_LIKELY(vbuf_ring_fits(peer, size))
               ? (char *)(vbuf_ring_header(&peer->out, peer->out.position) + 1)
               : NULL;
}

VBUF_INLINE void vbuf_ring_send(struct vbuf_peer *peer, char *payload, uint8_t tag, size_t size)
{
    vbuf_ring_commit(peer, (struct vbuf_header *)payload - 1, tag, size);
}

/* ---- A record of one cache line, with no call on the way to a node mate ---- */

enum { VBUF_LINE_PAYLOAD = VBUF_LINE - VBUF_HEADER - VBUF_CHECKSUM };

/* After false the caller has to go on with vbuf_direct_begin, and after true with vbuf_line_send.
 */
VBUF_INLINE bool vbuf_line_begin(struct vbuf_peer *peer)
{
    return vbuf_lock_quickly(&peer->context->lock) && peer->out.position < peer->out.limit;
}

VBUF_INLINE char *vbuf_line_payload(const struct vbuf_peer *peer)
{
    return (char *)(vbuf_ring_header(&peer->out, peer->out.position) + 1);
}

/* Apart, so that the way to a node mate saves no registers. */
static __attribute__((noinline, unused)) int
vbuf_line_post(struct vbuf_peer *peer, struct vbuf_header *record, uint64_t word)
{
    uint64_t position = peer->out.position;
    vbuf_shadow_append(peer, record, word, VBUF_LINE);
    vbuf_shadow_post_checksummed(peer, record, word, position);
    vbuf_unlock_quickly(&peer->context->lock);
    return 0;
}

/* Returns 0, so that a caller can end with it. */
VBUF_INLINE int vbuf_line_send(struct vbuf_peer *peer, char *payload, uint8_t tag, size_t size)
{
    struct vbuf_header *record = (struct vbuf_header *)payload - 1;
    struct vbuf_lock *lock = &peer->context->lock;
    uint64_t word = vbuf_ring_count(peer, tag, size);
    if (!peer->mapped)
        return vbuf_line_post(peer, record, word);
    vbuf_ring_publish(&peer->out, record, word, VBUF_LINE);
    vbuf_unlock_quickly(lock);
    return 0;
}

#endif
