#include "engine/tagged_receive.h"
#include "engine/region.h"
#include "engine/stall.h"
#include "engine/tagged_send.h"
#include "engine/unexpected.h"

/* ---- A receive that has its message ---- */

void vbuf_receive_bind(struct vbuf_request *receive, struct vbuf_peer *peer,
                       const struct vbuf_announcement *announcement)
{
    vbuf_list_init(&receive->match.order);
    receive->match.envelope = announcement->envelope;
    receive->length = receive->to_move = announcement->length;
    receive->peer = peer;
    receive->peer_handle = announcement->send;
    receive->moved = receive->handle = 0;
    receive->registered = NULL;
}

bool vbuf_receive_store(struct vbuf_request *receive, const char *bytes, size_t size)
{
    size_t kept = vbuf_min(size, receive->size - vbuf_min(receive->moved, receive->size));
    if (kept && receive->convert)
        receive->convert(receive, (void *)bytes, kept);
    else if (kept)
        vbuf_copy(receive->buffer + receive->moved, bytes, kept);
    receive->moved += size;
    if (receive->moved < receive->to_move)
        return false;
    vbuf_request_end_both(receive);
    return true;
}

void vbuf_receive_eager(struct vbuf_request *receive, const char *bytes, size_t size)
{
    struct vbuf_peer *peer = receive->peer;
    if (vbuf_receive_store(receive, bytes, size))
        return;
    vbuf_request_move(receive, &peer->tagged.waiting, VBUF_FILLING);
    peer->tagged.filling = receive;
    if (vbuf_peer_is_closed(peer)) {
        vbuf_peer_left_early(peer);
        vbuf_requests_abort(peer);
    }
}

/* Who copies the bytes of an offer, if both buffers are plain. */
enum copier { WE_GET, SENDER_PUTS, SENDER_STREAMS };

/* If our program is not known to be waiting, the sender does the copying. */
static enum copier copier_for(enum vbuf_tagged_kind offer, bool program_waits)
{
    if (!program_waits)
        return SENDER_PUTS;
    return offer == VBUF_TAGGED_STREAM_OFFER ? SENDER_STREAMS : WE_GET;
}

void vbuf_receive_offer(struct vbuf_request *receive, const struct vbuf_remote_buffer *source,
                        enum vbuf_tagged_kind kind, bool program_waits)
{
    enum copier copier = copier_for(kind, program_waits);
    struct vbuf_peer *peer = receive->peer;
    receive->to_move = vbuf_min(receive->length, receive->size);
    vbuf_request_enter(receive, VBUF_ACCEPTING); /* too late to cancel, should the lock be let go */
    if (!receive->to_move) {
        vbuf_request_end_both(receive);
        return;
    }
    if (!source->address) /* packing cannot stop inside an element, so we do the cutting off */
        receive->to_move = receive->length;
    bool is_direct =
        source->address && !receive->convert && !peer->relayed && copier != SENDER_STREAMS;
    if (is_direct && (copier == WE_GET || receive->to_move < VBUF_OVERLAP_FROM || peer->self)) {
        vbuf_request_transfer(receive, VBUF_GET, source);
        return;
    }
    if (is_direct)
        receive->registered =
            vbuf_region_open(peer, receive->buffer, receive->to_move, VBUF_ACCESS_WRITE);
    vbuf_tagged_accept(receive);
}

/* ---- A receive whose message has waited ---- */

/*
 * A node mate's bytes are copied before the call returns. A get over verbs ends later, and the
 * sender would be left waiting if the program did not stay for that.
 */
static bool is_worth_getting(const struct vbuf_unexpected *message)
{
    struct vbuf_peer *peer = message->peer;
    if (!peer->tagged.receives_to_trust || message->length < VBUF_OVERLAP_FROM)
        return peer->conn.mapped;
    peer->tagged.receives_to_trust--;
    return true;
}

static __attribute__((noinline)) bool
hand_over_any(struct vbuf_request *receive, struct vbuf_unexpected *message, bool may_get_at_once)
{
    struct vbuf_peer *peer = message->peer;
    /* No other thread may run the callback while the lock is suspended, and before we return. */
    void (*done)(struct vbuf_request *) = receive->done;
    receive->done = NULL;
    vbuf_receive_bind(
        receive, peer,
        &(struct vbuf_announcement){message->match.envelope, message->send, message->length});
    if (peer->tagged.storing == message)
        peer->tagged.storing = NULL;
    bool gets_at_once = may_get_at_once && !receive->is_awaited && is_worth_getting(message);
    if (vbuf_is_offer(message->kind))
        vbuf_receive_offer(receive, (struct vbuf_remote_buffer *)message->bytes,
                           gets_at_once ? VBUF_TAGGED_OFFER : message->kind,
                           gets_at_once || receive->is_awaited);
    else
        vbuf_receive_eager(receive, message->bytes, message->filled);
    vbuf_unexpected_discard(peer->context, message);
    receive->done = done;
    return vbuf_request_is_finished(receive);
}

VBUF_INLINE bool hand_over(struct vbuf_context *context, struct vbuf_request *receive,
                           struct vbuf_unexpected *message, bool will_progress)
{
    if (message->send || message->filled != message->length ||
        !vbuf_tagged_fits(receive, message->length))
        return hand_over_any(receive, message, will_progress);
    vbuf_tagged_fill(receive, message->match.envelope, message->bytes, message->length);
    vbuf_request_enter(receive, VBUF_FINISHED);
    vbuf_unexpected_discard(context, message);
    return true;
}

bool vbuf_tagged_claim(struct vbuf_context *context, struct vbuf_request *receive,
                       struct vbuf_match_entry *message)
{
    vbuf_match_remove(&context->unexpected, message);
    return hand_over(context, receive, vbuf_unexpected_of(message), true);
}

bool vbuf_tagged_receive_probed(struct vbuf_request *receive, struct vbuf_unexpected *message)
{
    struct vbuf_context *context = message->peer->context;
    receive->failed = false;
    vbuf_request_enter(receive, VBUF_POSTED);
    vbuf_lock(&context->lock);
    bool is_over = hand_over(context, receive, message, false);
    vbuf_unlock(&context->lock);
    return is_over;
}

void vbuf_tagged_call_back_in_turn(struct vbuf_context *context, struct vbuf_request *receive)
{
    vbuf_lock(&context->lock);
    vbuf_request_finish(context, receive);
    vbuf_unlock(&context->lock);
}

bool vbuf_tagged_cancel(struct vbuf_context *context, struct vbuf_request *receive)
{
    vbuf_lock(&context->lock);
    bool is_posted = receive->state == VBUF_POSTED;
    if (is_posted) {
        vbuf_match_remove(&context->posted, &receive->match);
        vbuf_stalls_note_unposted(context, receive);
        vbuf_request_enter(receive, VBUF_FINISHED);
    }
    vbuf_unlock(&context->lock);
    return is_posted;
}
