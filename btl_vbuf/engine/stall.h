/*
 * Keeps queues moving when one end is outside MPI. Credit wakes nobody, since a rank inside MPI
 * finds it sooner by polling. Instead, the rank that waits wakes the other's service thread once
 * the other has been quiet for longer than a polling rank would be:
 *
 *   - a sender that gets no credit;
 *   - a receiver that has given credit, and gets nothing after a record that said VBUF_MAY_STALL.
 *
 * On a slow link or a crowded node even a polling rank is quiet for long. It then says that it was
 * awake, and the other waits twice as long the next time. A wake-up that was needed halves that.
 *
 * A node mate that has posted no receive for it is not woken for an offer. It is only late, and
 * then holds up the job by as much as we disturb it.
 */
#ifndef VBUF_STALL_H
#define VBUF_STALL_H

#include "engine/peer.h"

/* Output has been queued for the peer. */
void vbuf_stall_begin(struct vbuf_peer *peer);
/* The record at the present position, of that span, says VBUF_MAY_STALL. */
void vbuf_stall_expect(struct vbuf_peer *peer, uint64_t span);
bool vbuf_peer_may_be_stalled(const struct vbuf_peer *peer);
/* The peer acknowledges our last record once it reads it, and is to be woken if it does not. */
void vbuf_stall_unless_read(struct vbuf_peer *peer, bool is_offer);
bool vbuf_peer_has_not_read(const struct vbuf_peer *peer);
/* The program may leave work behind, so our own service thread is to look soon. */
void vbuf_service_remind(struct vbuf_context *context);
void vbuf_wake_arrived(struct vbuf_peer *peer);
void vbuf_wake_was_needless(struct vbuf_peer *peer);
/* Before the ready ports have their turn in a progress call, and after any turn. */
void vbuf_stalls_note_return(struct vbuf_context *context);
void vbuf_stalls_watch(struct vbuf_context *context);

VBUF_INLINE bool vbuf_receive_may_be_left(const struct vbuf_request *receive)
{
    return VBUF_UNLIKELY(receive->size >= VBUF_OVERLAP_FROM) && !receive->is_awaited;
}

VBUF_INLINE void vbuf_stalls_count_receives(struct vbuf_context *context, size_t large_receives)
{
    const struct vbuf_link *link = context->media[VBUF_SHM].link;
    if (link && !large_receives != !context->large_receives)
        atomic_store_explicit(link->lacks_receives, !large_receives, memory_order_relaxed);
    context->large_receives = large_receives;
}

VBUF_INLINE void vbuf_stalls_note_posted(struct vbuf_context *context,
                                         const struct vbuf_request *receive)
{
    if (vbuf_receive_may_be_left(receive))
        vbuf_stalls_count_receives(context, context->large_receives + 1);
}

/* A receive has left the queue, or with NULL an offer has found none. Fast paths skip this. */
void vbuf_stalls_note_unposted(struct vbuf_context *context, const struct vbuf_request *receive);

#endif
