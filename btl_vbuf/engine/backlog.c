#include "engine/backlog.h"
#include "engine/polled_route.h"

enum {
    PEER_SEND_BYTES = 16 * 1024 * 1024,
    ALL_SEND_BYTES = 2 * PEER_SEND_BYTES,
    BUFFER_OVERHEAD = 256, /* a buffer's descriptor, and what the heap adds */
    PEER_TRANSFERS = 256,
    ALL_TRANSFERS = 16384,
    ALL_RENDEZVOUS_GETS = 65536,
};

bool vbuf_is_in_callback(const struct vbuf_context *context)
{
    return atomic_load_explicit(&context->progressing, memory_order_relaxed) &&
           (context->lock.biased || pthread_equal(context->progress_thread, pthread_self()));
}

static size_t weight(const struct vbuf_buffer *buffer)
{
    return buffer->capacity + BUFFER_OVERHEAD;
}

void vbuf_backlog_add_send(struct vbuf_peer *peer, struct vbuf_buffer *buffer)
{
    buffer->peer = peer;
    peer->backlog.send_bytes += weight(buffer);
    peer->context->backlog.send_bytes += weight(buffer);
}

void vbuf_backlog_remove_send(const struct vbuf_buffer *buffer)
{
    VBUF_ASSERT(buffer->peer->backlog.send_bytes >= weight(buffer));
    buffer->peer->backlog.send_bytes -= weight(buffer);
    buffer->peer->context->backlog.send_bytes -= weight(buffer);
}

/*
 * The answer does not depend on a message's size, so small ones do not overtake refused ones. A
 * peer with nothing queued is never refused, so no other peer can hold it up.
 */
bool vbuf_backlog_refuses(const struct vbuf_peer *peer, enum vbuf_refusal refusal)
{
    const struct vbuf_context *context = peer->context;
    size_t own = peer->backlog.send_bytes;
    bool full = own > PEER_SEND_BYTES || (own && context->backlog.send_bytes > ALL_SEND_BYTES);
    return full && (refusal == VBUF_REFUSE_WHEN_FULL ||
                    (refusal == VBUF_REFUSE_OUTSIDE_CALLBACKS && !vbuf_is_in_callback(context)));
}

static size_t *count_of(struct vbuf_backlog *backlog, enum vbuf_opcode opcode)
{
    return opcode > VBUF_PUT ? &backlog->atomics : &backlog->transfers;
}

void vbuf_backlog_add_transfer(const struct vbuf_transfer *transfer)
{
    ++*count_of(&transfer->peer->backlog, transfer->opcode);
    ++*count_of(&transfer->peer->context->backlog, transfer->opcode);
}

void vbuf_backlog_remove_transfer(const struct vbuf_transfer *transfer)
{
    --*count_of(&transfer->peer->backlog, transfer->opcode);
    --*count_of(&transfer->peer->context->backlog, transfer->opcode);
}

bool vbuf_one_sided_must_wait(struct vbuf_peer *peer, enum vbuf_opcode opcode, bool holds_too_much)
{
    struct vbuf_context *context = peer->context;
    vbuf_lock(&context->lock);
    size_t open = *count_of(&peer->backlog, opcode);
    bool full = holds_too_much || open >= PEER_TRANSFERS ||
                (open && *count_of(&context->backlog, opcode) >= ALL_TRANSFERS);
    bool waits = full && !vbuf_is_in_callback(context);
    vbuf_unlock(&context->lock);
    return waits;
}

bool vbuf_has_too_many_gets(struct vbuf_context *context)
{
    vbuf_lock(&context->lock);
    bool full = context->backlog.transfers >= ALL_RENDEZVOUS_GETS;
    vbuf_unlock(&context->lock);
    return full;
}

void vbuf_transfer_finish(struct vbuf_transfer *transfer)
{
    struct vbuf_peer *peer = transfer->peer;
    if (transfer->is_pull) {
        transfer->done(transfer);
        return;
    }
    if (transfer->opcode <= VBUF_PUT && !peer->self && !transfer->failed) {
        enum vbuf_route direct = transfer->opcode == VBUF_GET ? VBUF_ROUTE_GET : VBUF_ROUTE_PUT;
        vbuf_count(peer, transfer->emulated || transfer->bounced ? VBUF_ROUTE_COPY : direct,
                   transfer->size);
    }
    if (transfer->race)
        vbuf_route_record_time(transfer);
    vbuf_list_remove(&transfer->open);
    if (transfer->internal) {
        transfer->done(transfer);
        return;
    }
    vbuf_list_append(&peer->context->finished, &transfer->node);
    peer->context->has_pending_work = true;
}
