/*
 * The part of the API that a front end compiles into its own functions: sending without a buffer,
 * posting a receive, and vbuf_progress_with. Front ends use no field of what this header shows
 * them.
 */
#ifndef VBUF_FAST_PATH_H
#define VBUF_FAST_PATH_H

#include "engine/progress.h"
#include "engine/send.h"
#include "engine/stall.h"
#include "engine/tagged_arrival.h"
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
VBUF_INLINE uint64_t vbuf_fast_word(struct vbuf_peer *peer, enum vbuf_port_id port, uint8_t tag,
                                    size_t size)
{
    VBUF_ASSERT(vbuf_list_empty(&peer->ports[port].outbox)); /* nothing overtakes */
    VBUF_ASSERT(peer->conn.out.position + vbuf_ring_span(&peer->conn, size) <=
                peer->conn.out.acknowledged + peer->conn.out.mask);
    vbuf_count(peer, VBUF_ROUTE_RING, size);
    return vbuf_word(VBUF_WHOLE, port, peer->ports[port].sent++, tag, size);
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
                        vbuf_fast_word(peer, VBUF_PORT_MESSAGE, tag, size), size);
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
VBUF_INLINE int vbuf_line_send(struct vbuf_peer *peer, enum vbuf_port_id port, char *payload,
                               uint8_t tag, size_t size)
{
    struct vbuf_header *record = (struct vbuf_header *)payload - 1;
    struct vbuf_lock *lock = &peer->context->lock;
    uint64_t word = vbuf_fast_word(peer, port, tag, size);
    if (!vbuf_ring_store_line(&peer->conn, record, word))
        return vbuf_line_post(peer, record, word);
    vbuf_unlock_quickly(lock);
    return 0;
}

/* ---- Tagged messages ---- */

enum { VBUF_TAGGED_LINE = VBUF_LINE_PAYLOAD - sizeof(struct vbuf_envelope) };

/* After vbuf_line_begin, for 1 to VBUF_TAGGED_LINE bytes. Returns 0. */
VBUF_INLINE int vbuf_tagged_line_send(struct vbuf_peer *peer, struct vbuf_envelope envelope,
                                      const char *bytes, size_t size)
{
    char *payload = vbuf_line_payload(peer);
    peer->context->counters->tagged_sends++;
    vbuf_envelope_store((struct vbuf_envelope *)payload, envelope);
    vbuf_copy_small(payload + sizeof envelope, bytes, size);
    return vbuf_line_send(peer, VBUF_PORT_TAGGED, payload, VBUF_TAGGED_WHOLE,
                          sizeof envelope + size);
}

/* Sends without a request, if the message fits one record and the ring has room, or stays here. */
VBUF_INLINE bool vbuf_tagged_try_send(struct vbuf_peer *peer, struct vbuf_envelope envelope,
                                      const char *bytes, size_t size)
{
    struct vbuf_context *context = peer->context;
    size_t record = sizeof envelope + size;
    if (VBUF_UNLIKELY(peer->self))
        return vbuf_tagged_try_own(peer, envelope, bytes, size);
    if (record > peer->fragment)
        return false;
    vbuf_lock(&context->lock);
    bool fits = vbuf_ring_fits(&peer->conn, record);
    if (fits) {
        char *payload = vbuf_line_payload(peer);
        context->counters->tagged_sends++;
        vbuf_ring_fill(&peer->conn, payload, sizeof envelope, bytes, size);
        vbuf_envelope_store((struct vbuf_envelope *)payload, envelope);
        vbuf_ring_write(&peer->conn, (struct vbuf_header *)payload - 1,
                        vbuf_fast_word(peer, VBUF_PORT_TAGGED, VBUF_TAGGED_WHOLE, record), record);
    }
    vbuf_unlock(&context->lock);
    return fits;
}

/* vbuf_progress for a front end whose usual message is a tagged one. */
VBUF_INLINE int vbuf_tagged_progress(struct vbuf_context *context)
{
    int events = vbuf_progress_with(context, VBUF_PORT_TAGGED, vbuf_tagged_take, context);
    if (atomic_load_explicit(&context->has_finished_requests, memory_order_relaxed))
        events += vbuf_requests_call_back(context);
    return events;
}

/* If true, a probe would find nothing. */
VBUF_INLINE bool vbuf_tagged_none_waits(struct vbuf_context *context)
{
    bool none = vbuf_lock_quickly(&context->lock) && vbuf_list_empty(&context->unexpected.order);
    vbuf_unlock_quickly(&context->lock);
    return none;
}

/* Whether no message waits and the lock is had quickly. After true comes vbuf_tagged_post. */
VBUF_INLINE bool vbuf_tagged_post_begin(struct vbuf_context *context)
{
    if (vbuf_lock_quickly(&context->lock) && vbuf_list_empty(&context->unexpected.order))
        return true;
    vbuf_unlock_quickly(&context->lock);
    return false;
}

VBUF_INLINE void vbuf_tagged_post(struct vbuf_context *context, struct vbuf_request *receive)
{
    receive->failed = false;
    vbuf_request_enter(receive, VBUF_POSTED);
    vbuf_match_append(&context->posted, &receive->match);
    vbuf_stalls_note_posted(context, receive);
    vbuf_unlock_quickly(&context->lock);
}

/* Returns true if the receive is over, and `done` is then not called. It may make progress. */
VBUF_INLINE bool vbuf_tagged_receive(struct vbuf_context *context, struct vbuf_request *receive)
{
    receive->failed = false;
    vbuf_lock(&context->lock);
    vbuf_request_enter(receive, VBUF_POSTED);
    struct vbuf_match_entry *message =
        vbuf_match_message(&context->unexpected, &receive->match.envelope);
    if (!message) {
        vbuf_match_append(&context->posted, &receive->match);
        vbuf_stalls_note_posted(context, receive);
        vbuf_unlock(&context->lock);
        return false;
    }
    bool is_over = vbuf_tagged_claim(context, receive, message);
    bool copies_now = receive->state == VBUF_MOVING && !receive->is_awaited &&
                      receive->to_move >= VBUF_OVERLAP_FROM;
    vbuf_unlock(&context->lock);
    if (copies_now)
        vbuf_progress(context);
    return is_over;
}

#endif
