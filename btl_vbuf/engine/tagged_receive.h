/*
 * The receiving side of tagged messages: gives each record, and each message that has waited, to
 * its receive. Nothing here needs a callback, so the service thread does it too.
 */
#ifndef VBUF_TAGGED_RECEIVE_H
#define VBUF_TAGGED_RECEIVE_H

#include "engine/failure.h"
#include "engine/request.h"
#include "util/copy.h"

/* Takes any record of the tagged port. False if it is garbled. */
bool vbuf_tagged_arrived(struct vbuf_peer *peer, uint8_t kind, const char *bytes, size_t size);
/* The same for VBUF_TAGGED_WHOLE, once the envelope has been copied. */
bool vbuf_tagged_whole_arrived(struct vbuf_peer *peer, struct vbuf_envelope envelope,
                               const char *bytes, size_t size);
/* Takes records of one line from a node mate's ring, until no receive is left. Returns how many. It
 * is not for the service thread. */
int vbuf_tagged_take_lines(struct vbuf_peer *peer, int most);
/*
 * Gives a receive its message, which is in the queue. Returns whether the receive is over. If it
 * is left VBUF_MOVING, a progress call is to follow: a node mate's bytes are then copied at once,
 * which costs less than waking a sender that computes.
 */
bool vbuf_tagged_claim(struct vbuf_context *context, struct vbuf_request *receive,
                       struct vbuf_match_entry *message);

VBUF_INLINE bool vbuf_tagged_fits(const struct vbuf_request *receive, size_t length)
{
    return length <= receive->size && !receive->convert;
}

VBUF_INLINE void vbuf_tagged_fill(struct vbuf_request *receive, struct vbuf_envelope envelope,
                                  const char *bytes, size_t length)
{
    receive->match.envelope = envelope;
    receive->length = length;
    vbuf_copy(receive->buffer, bytes, length);
}

VBUF_INLINE void vbuf_tagged_finish(struct vbuf_context *context, struct vbuf_request *receive,
                                    bool is_serving)
{
    if (receive->done && receive->try_done && !is_serving) {
        vbuf_request_enter(receive, VBUF_FINISHED);
        if (VBUF_LIKELY(receive->try_done(receive)))
            return;
    }
    vbuf_request_finish(context, receive);
}

/* Ends a posted receive with a whole message that fits. */
VBUF_INLINE void vbuf_tagged_deliver(struct vbuf_context *context, struct vbuf_request *receive,
                                     struct vbuf_envelope envelope, const char *bytes,
                                     size_t length)
{
    vbuf_match_remove(&context->posted, &receive->match);
    vbuf_tagged_fill(receive, envelope, bytes, length);
    vbuf_tagged_finish(context, receive, context->serving);
}

/* The common case of vbuf_tagged_arrived: a whole message for the oldest receive. */
VBUF_INLINE void vbuf_tagged_take(void *engine, struct vbuf_peer *peer, uint8_t kind, void *bytes,
                                  size_t size)
{
    struct vbuf_context *context = engine;
    struct vbuf_request *receive = vbuf_request_at(context->posted.order.next);
    struct vbuf_envelope envelope;
    if (VBUF_UNLIKELY(kind != VBUF_TAGGED_WHOLE || size < sizeof envelope)) {
        if (!vbuf_tagged_arrived(peer, kind, bytes, size))
            vbuf_peer_garbled(peer);
        return;
    }
    const char *payload = (char *)bytes + sizeof envelope;
    size_t length = size - sizeof envelope;
    memcpy(&envelope, bytes, sizeof envelope);
    if (VBUF_LIKELY(!vbuf_list_empty(&context->posted.order) &&
                    vbuf_matches(&receive->match.envelope, &envelope) &&
                    vbuf_tagged_fits(receive, length)))
        vbuf_tagged_deliver(context, receive, envelope, payload, length);
    else if (!vbuf_tagged_whole_arrived(peer, envelope, payload, length))
        vbuf_peer_garbled(peer);
}

#endif
