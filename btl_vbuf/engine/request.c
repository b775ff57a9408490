#include "engine/request.h"
#include "engine/failure.h"
#include "engine/region.h"
#include "engine/send.h"
#include "engine/stall.h"
#include "engine/transfer.h"

#include <stdlib.h>

/* Not a part of the request, since a long queue of small requests misses the cache less. */
struct request_transfer {
    struct vbuf_transfer transfer;
    struct vbuf_request *request;
};

bool vbuf_request_name(struct vbuf_request *request)
{
    struct vbuf_context *context = request->peer->context;
    if (!request->handle && !(request->handle = vbuf_handles_add(&context->requests, request)))
        vbuf_fail(context, "this rank is out of memory, or has over a million sends that wait "
                           "for their receives. The job ends.");
    return request->handle != 0;
}

struct vbuf_request *vbuf_request_named(const struct vbuf_peer *peer, uint32_t handle)
{
    struct vbuf_request *request = vbuf_handles_find(&peer->context->requests, handle);
    return request && request->peer == peer ? request : NULL;
}

void vbuf_request_end(struct vbuf_request *request, bool failed)
{
    struct vbuf_context *context = request->peer->context;
    if (request->handle)
        vbuf_handles_remove(&context->requests, request->handle);
    if (request->registered)
        vbuf_region_close(request->registered);
    request->failed = failed;
    if (failed) { /* a program that sees this may abort, so the cause has to come first */
        vbuf_request_move(request, &context->failed_requests, VBUF_FAILING);
        context->has_pending_work = true;
        return;
    }
    vbuf_list_remove(&request->match.order);
    vbuf_request_finish(context, request);
}

void vbuf_request_end_both(struct vbuf_request *request)
{
    if (request->peer_handle)
        vbuf_emit(request->peer, VBUF_PORT_TAGGED, VBUF_TAGGED_FINISHED, &request->peer_handle,
                  sizeof request->peer_handle, NULL, 0);
    vbuf_request_end(request, false);
}

static void transferred(struct vbuf_transfer *transfer)
{
    struct request_transfer *own = VBUF_OWNER(transfer, struct request_transfer, transfer);
    const struct vbuf_context *context = transfer->peer->context;
    if (context->serving && context->last_poll_at < context->last_service_at) /* it was left */
        transfer->peer->tagged.receives_to_trust = 0;
    if (transfer->failed)
        vbuf_request_end(own->request, true);
    else
        vbuf_request_end_both(own->request);
    free(own);
}

void vbuf_request_transfer(struct vbuf_request *request, enum vbuf_opcode opcode,
                           const struct vbuf_remote_buffer *remote)
{
    struct vbuf_peer *peer = request->peer;
    if (opcode == VBUF_GET &&
        vbuf_copy_at_once(peer, opcode, request->buffer, remote->address, request->to_move)) {
        vbuf_count(peer, VBUF_ROUTE_GET, request->to_move);
        vbuf_request_end_both(request);
        return;
    }
    struct request_transfer *own = malloc(sizeof *own);
    if (!own) {
        vbuf_out_of_memory(peer->context);
        vbuf_request_end(request, true);
        return;
    }
    own->request = request;
    struct vbuf_transfer *transfer = &own->transfer;
    bool may_be_left = !request->is_awaited && request->to_move >= VBUF_OVERLAP_FROM && !peer->self;
    vbuf_list_remove(&request->match.order);
    vbuf_request_enter(request, VBUF_MOVING);
    transfer->opcode = opcode;
    transfer->local = request->buffer;
    transfer->remote = remote->address;
    transfer->remote_key = remote->remote_key;
    transfer->size = request->to_move;
    transfer->done = transferred;
    transfer->internal = true;
    transfer->is_update = false;
    vbuf_transfer_begin(peer, transfer);
    /* A link that does the copying itself has finished before this progress call returns. */
    if (may_be_left && !peer->conn.link->has_more)
        vbuf_service_remind(peer->context);
}

void vbuf_requests_abort(struct vbuf_peer *peer)
{
    struct vbuf_list *lists[] = {&peer->tagged.sends, &peer->tagged.answers, &peer->tagged.waiting};
    peer->tagged.filling = NULL;
    peer->tagged.storing = NULL;
    for (size_t i = 0; i < VBUF_COUNT(lists); i++)
        VBUF_LIST_EACH (node, lists[i])
            vbuf_request_end(vbuf_request_at(node), true);
}

/* One at a time, so that a callback that waits for another request can have that one's run. */
int vbuf_requests_call_back(struct vbuf_context *context)
{
    for (int count = 0;; count++) {
        vbuf_lock(&context->lock);
        struct vbuf_list *node =
            context->host.is_leaving ? NULL : vbuf_list_pop(&context->finished_requests);
        bool is_last = vbuf_list_empty(&context->finished_requests);
        atomic_store_explicit(&context->has_finished_requests, !is_last, memory_order_relaxed);
        vbuf_unlock(&context->lock);
        if (!node)
            return count;
        vbuf_request_at(node)->done(vbuf_request_at(node));
        if (is_last)
            return count + 1;
    }
}
