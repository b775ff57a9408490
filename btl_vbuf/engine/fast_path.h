/*
 * The part of the API that a front end compiles into its own functions: sending on the message port
 * without a buffer, and vbuf_progress_with. Front ends use no field of what this header shows them.
 */
#ifndef VBUF_FAST_PATH_H
#define VBUF_FAST_PATH_H

#include "engine/progress.h"
#include "engine/send.h"
#include "util/copy.h"

/* From now on several threads may call in. */
VBUF_INLINE void vbuf_allow_threads(struct vbuf_context *context)
{
    if (context->lock.biased)
        vbuf_lock_unbias(&context->lock);
}

VBUF_INLINE char *vbuf_line_payload(const struct vbuf_peer *peer)
{
    return (char *)(vbuf_ring_header(&peer->conn.out, peer->conn.out.position) + 1);
}

/* Counts a message that takes the fast path, and returns its word. */
VBUF_INLINE uint64_t vbuf_fast_word(struct vbuf_peer *peer, uint8_t tag, size_t size)
{
    VBUF_ASSERT(vbuf_list_empty(&peer->ports[VBUF_PORT_MESSAGE].outbox)); /* nothing overtakes */
    VBUF_ASSERT(peer->conn.out.position + vbuf_ring_span(&peer->conn, size) <=
                peer->conn.out.acknowledged + peer->conn.out.mask);
    vbuf_count(peer, VBUF_ROUTE_RING, size);
    return vbuf_word(VBUF_WHOLE, VBUF_PORT_MESSAGE, peer->ports[VBUF_PORT_MESSAGE].sent++, tag,
                     size);
}

/* ---- Any size ---- */

/* Where the payload goes, with the lock held for vbuf_direct_send. NULL if it has to take a buffer.
 */
VBUF_INLINE char *vbuf_direct_begin(struct vbuf_peer *peer, size_t size)
{
    vbuf_lock(&peer->context->lock);
    if (VBUF_LIKELY(vbuf_ring_fits(&peer->conn, size)))
        return vbuf_line_payload(peer);
    char *payload = vbuf_claim(peer, size);
    if (!payload)
        vbuf_unlock(&peer->context->lock);
    return payload;
}

/* The size may be less than was asked for. */
VBUF_INLINE void vbuf_direct_send(struct vbuf_peer *peer, char *payload, uint8_t tag, size_t size)
{
    if (VBUF_LIKELY(vbuf_ring_fits(&peer->conn, size)))
        vbuf_ring_write(&peer->conn, (struct vbuf_header *)payload - 1,
                        vbuf_fast_word(peer, tag, size), size);
    else
        vbuf_commit(peer, tag, size);
    vbuf_unlock(&peer->context->lock);
}

/* ---- Its common case: a record of one cache line, with no call on the way to a node mate ---- */

enum { VBUF_LINE_PAYLOAD = VBUF_LINE - VBUF_HEADER - VBUF_CHECKSUM };

/* After false comes vbuf_direct_begin; after true, vbuf_line_payload and vbuf_line_send. */
VBUF_INLINE bool vbuf_line_begin(struct vbuf_peer *peer)
{
    return vbuf_lock_quickly(&peer->context->lock) &&
           peer->conn.out.position < peer->conn.out.limit;
}

/* Apart, so that the way to a node mate saves no registers. */
static __attribute__((noinline, unused)) int
vbuf_line_post(struct vbuf_peer *peer, struct vbuf_header *record, uint64_t word)
{
    vbuf_ring_post_line(&peer->conn, record, word);
    vbuf_unlock_quickly(&peer->context->lock);
    return 0;
}

/* Returns 0, so that a caller can end with it. */
VBUF_INLINE int vbuf_line_send(struct vbuf_peer *peer, char *payload, uint8_t tag, size_t size)
{
    struct vbuf_header *record = (struct vbuf_header *)payload - 1;
    struct vbuf_lock *lock = &peer->context->lock;
    uint64_t word = vbuf_fast_word(peer, tag, size);
    if (!vbuf_ring_store_line(&peer->conn, record, word))
        return vbuf_line_post(peer, record, word);
    vbuf_unlock_quickly(lock);
    return 0;
}

#endif
