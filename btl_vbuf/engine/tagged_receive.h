/* A receive from when it has its message, which has just arrived or has waited, until its end. */
#ifndef VBUF_TAGGED_RECEIVE_H
#define VBUF_TAGGED_RECEIVE_H

#include "engine/failure.h"
#include "engine/request.h"
#include "util/copy.h"

/* For a receive that is in no queue. Then comes vbuf_receive_eager or vbuf_receive_offer. */
void vbuf_receive_bind(struct vbuf_request *receive, struct vbuf_peer *peer,
                       const struct vbuf_announcement *announcement);
/* The first bytes of a message whose rest follows unasked. */
void vbuf_receive_eager(struct vbuf_request *receive, const char *bytes, size_t size);
/* Gets the bytes, or asks for them. It may suspend the lock. */
void vbuf_receive_offer(struct vbuf_request *receive, const struct vbuf_remote_buffer *source,
                        enum vbuf_tagged_kind kind, bool program_waits);
/* Further bytes. What does not fit is dropped. Returns whether that was the last. */
bool vbuf_receive_store(struct vbuf_request *receive, const char *bytes, size_t size);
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

#endif
