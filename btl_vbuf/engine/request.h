/* What tagged sends and receives share: their handles, their transfers, and how they finish. */
#ifndef VBUF_REQUEST_H
#define VBUF_REQUEST_H

#include "engine/peer.h"

/* Lets the peer name the request. False, with the failure reported, if too many are open. */
bool vbuf_request_name(struct vbuf_request *request);
/* The request that the peer names, or NULL. */
struct vbuf_request *vbuf_request_named(const struct vbuf_peer *peer, uint32_t handle);
/* Gets or puts `to_move` bytes, tells the peer, and finishes. It may suspend the lock. */
void vbuf_request_transfer(struct vbuf_request *request, enum vbuf_opcode opcode,
                           const struct vbuf_remote_buffer *remote);
/* For one that has a peer, and may be on a list or hold something. */
void vbuf_request_end(struct vbuf_request *request, bool failed);
/* The same, and the peer is told that its own request is over, if that waits. */
void vbuf_request_end_both(struct vbuf_request *request);
/* Fails all that need the peer. */
void vbuf_requests_abort(struct vbuf_peer *peer);
/* Runs the callbacks of finished requests. The caller does not hold the lock. */
int vbuf_requests_call_back(struct vbuf_context *context);

static inline struct vbuf_request *vbuf_request_at(struct vbuf_list *node)
{
    return VBUF_OWNER(node, struct vbuf_request, match.order);
}

static inline void vbuf_request_enter(struct vbuf_request *request, enum vbuf_request_state state)
{
    atomic_store_explicit(&request->state, state, memory_order_relaxed);
}

static inline void vbuf_request_move(struct vbuf_request *request, struct vbuf_list *list,
                                     enum vbuf_request_state state)
{
    vbuf_list_remove(&request->match.order);
    vbuf_list_append(list, &request->match.order);
    vbuf_request_enter(request, state);
}

/* The caller of a request without a callback may free it as soon as it sees the state. */
VBUF_INLINE void vbuf_request_finish(struct vbuf_context *context, struct vbuf_request *request)
{
    if (request->done) {
        vbuf_list_append(&context->finished_requests, &request->match.order);
        atomic_store_explicit(&context->has_finished_requests, true, memory_order_relaxed);
    }
    atomic_store_explicit(&request->state, VBUF_FINISHED, memory_order_release);
}

#endif
