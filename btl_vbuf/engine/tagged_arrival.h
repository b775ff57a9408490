/*
 * The records of the tagged port: checks each, and matches the messages that they begin. Nothing
 * here needs a callback, so the service thread does it too.
 */
#ifndef VBUF_TAGGED_ARRIVAL_H
#define VBUF_TAGGED_ARRIVAL_H

#include "engine/tagged_receive.h"

/* Takes any record of the tagged port. False if it is garbled. */
bool vbuf_tagged_arrived(struct vbuf_peer *peer, uint8_t kind, const char *bytes, size_t size);
/* The same for VBUF_TAGGED_WHOLE, once the envelope has been copied. */
bool vbuf_tagged_whole_arrived(struct vbuf_peer *peer, struct vbuf_envelope envelope,
                               const char *bytes, size_t size);
/* vbuf_tagged_try_send to this rank itself, where an eager message needs no record. */
bool vbuf_tagged_try_own(struct vbuf_peer *self, struct vbuf_envelope envelope, const char *bytes,
                         size_t size);
/*
 * For a thread of the program: takes up to so many one-line messages from a node mate's ring, while
 * a receive is posted. Returns how many.
 */
int vbuf_tagged_take_lines(struct vbuf_peer *peer, int most);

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
