#include "engine/send.h"
#include "engine/backlog.h"
#include "engine/credit.h"
#include "engine/directory.h"
#include "engine/grant.h"
#include "engine/inbox.h"
#include "engine/record.h"
#include "engine/stall.h"

enum {
    IN_PLACE_ABOVE = 4096, /* a node mate reads a larger pool buffer where it is, ring or not */
    MESSAGE_TURN = 256,    /* buffers that a port may send before the others have their turn */
    BULK_TURN = 2,
};

static size_t pool_share(const struct vbuf_buffer *buffer)
{
    return buffer->slab ? buffer->capacity : 0;
}

static bool within_share(const struct vbuf_peer *peer)
{
    return peer->pool_bytes <= vbuf_medium_of(peer)->pool.limit / 4;
}

struct vbuf_buffer *vbuf_buffer_get(struct vbuf_peer *peer, size_t size)
{
    struct vbuf_context *context = peer->context;
    struct vbuf_buffer *buffer = NULL;
    if (size > VBUF_MAX_MESSAGE)
        return NULL;
    vbuf_loans_check(peer);
    if (size <= context->config.max_send_size && within_share(peer))
        buffer = vbuf_class_take(vbuf_pool_class(&vbuf_medium_of(peer)->pool, size));
    if (!buffer) {
        context->counters->heap_buffers++;
        buffer = vbuf_buffer_from_heap(size, context->callbacks.buffer_extra);
    }
    if (buffer)
        buffer->size = size;
    return buffer;
}

/* ob1 asks again for each send that it holds. That can take long, so the link is kept busy. */
static void refuse(struct vbuf_peer *peer)
{
    struct vbuf_port *port = &peer->ports[VBUF_PORT_MESSAGE];
    peer->context->counters->refused_sends++;
    peer->context->has_refused = true;
    vbuf_fast_path_close(&peer->conn);
    if (vbuf_peer_is_up(peer) && !vbuf_list_empty(&port->outbox)) {
        vbuf_credit_read_mailbox(peer);
        vbuf_outbox_drain(peer, port);
    }
}

struct vbuf_buffer *vbuf_buffer_take(struct vbuf_peer *peer, size_t size, enum vbuf_refusal refusal)
{
    struct vbuf_buffer *buffer = NULL;
    vbuf_lock(&peer->context->lock);
    if (VBUF_UNLIKELY(peer->backlog.send_bytes) && vbuf_backlog_refuses(peer, refusal))
        refuse(peer);
    else
        buffer = vbuf_buffer_get(peer, size);
    vbuf_unlock(&peer->context->lock);
    return buffer;
}

void vbuf_buffer_put(struct vbuf_context *context, struct vbuf_buffer *buffer)
{
    if (!vbuf_buffer_drop(buffer))
        vbuf_fail(context, "something in this process wrote past the end of a send buffer. The "
                           "job ends. Run the program under a memory checker.");
}

void vbuf_buffer_release(struct vbuf_context *context, struct vbuf_buffer *buffer)
{
    vbuf_lock(&context->lock);
    vbuf_buffer_put(context, buffer);
    vbuf_unlock(&context->lock);
}

static void count(struct vbuf_peer *peer, enum vbuf_port_id port, enum vbuf_route route,
                  size_t size)
{
    if (port <= VBUF_PORT_TAGGED)
        vbuf_count(peer, route, size);
}

static bool send_whole(struct vbuf_peer *peer, enum vbuf_port_id port, struct vbuf_buffer *buffer)
{
    char *payload = vbuf_record_place(peer, port, buffer->size);
    if (!payload)
        return false;
    vbuf_copy_bulk(payload, buffer->data, buffer->size);
    vbuf_record_seal(peer, port, VBUF_WHOLE, buffer->tag, buffer->size);
    count(peer, port, peer->conn.out.ring ? VBUF_ROUTE_RING : VBUF_ROUTE_SLOT, buffer->size);
    return true;
}

static bool send_pieces(struct vbuf_peer *peer, enum vbuf_port_id port, struct vbuf_buffer *buffer)
{
    while (buffer->offset < buffer->size) {
        struct vbuf_piece piece = {buffer->size, buffer->offset};
        size_t size = vbuf_min(piece.total - piece.offset, VBUF_SLOT_PAYLOAD - sizeof piece);
        char *payload = vbuf_record_place(peer, port, sizeof piece + size);
        if (!payload)
            return false;
        memcpy(payload, &piece, sizeof piece);
        memcpy(payload + sizeof piece, buffer->data + piece.offset, size);
        vbuf_record_seal(peer, port, VBUF_PIECE, buffer->tag, sizeof piece + size);
        buffer->offset += size;
    }
    count(peer, port, VBUF_ROUTE_PIECES, buffer->size);
    return true;
}

static bool lendable(const struct vbuf_buffer *buffer)
{
    return buffer->slab && !buffer->reused;
}

/* The buffer itself or a copy, with a holder for the loan. NULL if the pool has none. */
static struct vbuf_buffer *lend(struct vbuf_peer *peer, struct vbuf_buffer *buffer)
{
    if (lendable(buffer)) {
        buffer->holders++;
        return buffer;
    }
    vbuf_loans_check(peer);
    if (buffer->size > peer->context->config.max_send_size)
        return NULL;
    struct vbuf_class *class = vbuf_pool_class(&vbuf_medium_of(peer)->pool, buffer->size);
    if (!vbuf_class_replenish(class, VBUF_OPTIONAL))
        return NULL;
    struct vbuf_buffer *copy = vbuf_class_take(class);
    memcpy(copy->data, buffer->data, buffer->size);
    return copy;
}

static bool send_pull(struct vbuf_peer *peer, enum vbuf_port_id port, struct vbuf_buffer *buffer)
{
    char *payload = vbuf_record_place(peer, port, sizeof(struct vbuf_pull));
    if (!payload)
        return false;
    struct vbuf_buffer *lent = lend(peer, buffer);
    if (!lent) /* waiting for one of our own loans to return beats pieces */
        return vbuf_list_empty(&peer->loans) && send_pieces(peer, port, buffer);

    struct vbuf_header *header = (struct vbuf_header *)(lent->data - VBUF_HEADER);
    const struct vbuf_block *block = &lent->slab->block;
    struct vbuf_pull pull = {block->address + ((char *)header - block->base), buffer->size,
                             block->key};
    uint64_t word = vbuf_word(VBUF_WHOLE, port, peer->ports[port].sent, buffer->tag, pull.size);
    atomic_store_explicit(&header->word, word, memory_order_relaxed);
    memcpy(payload, &pull, sizeof pull);
    vbuf_record_seal(peer, port, VBUF_PULL, buffer->tag, sizeof pull);
    count(peer, port, VBUF_ROUTE_PULL, pull.size);

    lent->mark = peer->conn.out.position;
    vbuf_list_append(&peer->loans, &lent->loan);
    peer->pool_bytes += lent->capacity;
    if (vbuf_loans_are_watched(peer))
        vbuf_schedule(peer, VBUF_PORT_CONTROL);
    return true;
}

int vbuf_loans_collect(struct vbuf_peer *peer)
{
    int returned = 0;
    VBUF_LIST_EACH (node, &peer->loans) {
        struct vbuf_buffer *buffer = VBUF_OWNER(node, struct vbuf_buffer, loan);
        if (buffer->mark > peer->conn.out.acknowledged && !vbuf_peer_is_closed(peer))
            break;
        vbuf_list_remove(node);
        peer->pool_bytes -= buffer->capacity;
        vbuf_buffer_put(peer->context, buffer);
        returned++;
    }
    return returned;
}

void vbuf_loans_check(struct vbuf_peer *peer)
{
    if (vbuf_list_empty(&peer->loans) || !peer->conn.link->crowding || !vbuf_peer_is_up(peer))
        return;
    /* A record may be half written, so impossible credit is left for a progress call to find. */
    if (vbuf_stream_read_mailbox(&peer->conn))
        vbuf_loans_collect(peer);
}

static bool try_send(struct vbuf_peer *peer, enum vbuf_port_id port, struct vbuf_buffer *buffer)
{
    if (peer->self)
        return vbuf_loop_back(peer, &peer->ports[port], buffer->tag, buffer->data, buffer->size);
    if (vbuf_peer_is_closed(peer))
        return true; /* it has finished without wanting this, or its loss has been reported */
    if (peer->relayed)
        return false;
    if (buffer->offset)
        return send_pieces(peer, port, buffer);
    bool fits = buffer->size <= peer->conn.out.largest;
    bool in_place = peer->conn.link->ops->map_buffer && buffer->size > IN_PLACE_ABOVE &&
                    lendable(buffer) && within_share(peer);
    return fits && !in_place ? send_whole(peer, port, buffer) : send_pull(peer, port, buffer);
}

static void enqueue(struct vbuf_peer *peer, struct vbuf_port *port, struct vbuf_buffer *buffer)
{
    peer->context->counters->credit_stalls +=
        vbuf_peer_is_up(peer) && vbuf_list_empty(&port->outbox);
    buffer->mark = peer->context->host.now;
    vbuf_list_append(&port->outbox, &buffer->node);
    peer->pool_bytes += pool_share(buffer);
    peer->queued_sends++;
    if (!buffer->internal)
        vbuf_backlog_add_send(peer, buffer);
    if (port->id == VBUF_PORT_MESSAGE || port->id == VBUF_PORT_TAGGED)
        vbuf_fast_path_close(&peer->conn);
    vbuf_schedule(peer, port->id);
    vbuf_stall_begin(peer);
    vbuf_peer_contact(peer);
}

static bool send_or_queue(struct vbuf_peer *peer, enum vbuf_port_id id, uint8_t tag,
                          struct vbuf_buffer *buffer)
{
    struct vbuf_port *port = &peer->ports[id];
    buffer->tag = tag;
    buffer->offset = 0;
    bool gone = vbuf_list_empty(&port->outbox) && try_send(peer, id, buffer);
    vbuf_ring_flush(&peer->conn);
    if (!gone)
        enqueue(peer, port, buffer);
    /* With the message on its way, there is time to get the next buffer ready. */
    if (buffer->capacity <= peer->context->config.max_send_size || buffer->slab)
        if (within_share(peer) && !peer->self)
            vbuf_class_replenish(vbuf_pool_class(&vbuf_medium_of(peer)->pool, buffer->capacity),
                                 VBUF_OPTIONAL);
    vbuf_ring_ask(peer);
    return gone;
}

bool vbuf_send(struct vbuf_peer *peer, enum vbuf_port_id port, uint8_t tag,
               struct vbuf_buffer *buffer)
{
    vbuf_lock(&peer->context->lock);
    /* In another job it may have opened a new MPI session, and be waiting for this in vain. */
    if (vbuf_peer_is_closed(peer) && (vbuf_peer_is_of_another_job(peer) || peer->quiet_loss))
        vbuf_peer_left_early(peer);
    bool gone = send_or_queue(peer, port, tag, buffer);
    /* When a send ends at once, ob1 starts the next one that it holds, a level deeper each time. */
    if (VBUF_UNLIKELY(peer->context->has_refused) && gone) {
        vbuf_backlog_add_send(peer, buffer);
        vbuf_list_append(&peer->context->sent, &buffer->node);
        peer->context->has_pending_work = true;
        gone = false;
    }
    vbuf_unlock(&peer->context->lock);
    return gone;
}

void vbuf_emit_buffer(struct vbuf_peer *peer, enum vbuf_port_id port, uint8_t tag,
                      struct vbuf_buffer *buffer)
{
    buffer->internal = true;
    if (send_or_queue(peer, port, tag, buffer))
        vbuf_buffer_put(peer->context, buffer);
}

void vbuf_emit(struct vbuf_peer *peer, enum vbuf_port_id port, uint8_t tag, const void *head,
               size_t head_size, const void *body, size_t body_size)
{
    if (vbuf_record_try(peer, port, tag, head, head_size, body, body_size))
        return;
    struct vbuf_buffer *buffer = vbuf_buffer_get(peer, head_size + body_size);
    if (!buffer) {
        vbuf_out_of_memory(peer->context);
        return;
    }
    vbuf_record_fill(buffer->data, head, head_size, body, body_size);
    vbuf_emit_buffer(peer, port, tag, buffer);
}

void vbuf_outbox_remove(struct vbuf_peer *peer, struct vbuf_buffer *buffer)
{
    struct vbuf_context *context = peer->context;
    vbuf_list_remove(&buffer->node);
    peer->pool_bytes -= pool_share(buffer);
    peer->queued_sends--;
    if (buffer->internal) {
        vbuf_buffer_put(context, buffer);
    } else {
        vbuf_list_append(&context->sent, &buffer->node);
        context->has_pending_work = true;
    }
}

/* Small messages that have queued up share one frame. */
int vbuf_outbox_drain(struct vbuf_peer *peer, struct vbuf_port *port)
{
    int sent = 0, turn = port->id == VBUF_PORT_BULK ? BULK_TURN : MESSAGE_TURN;
    VBUF_LIST_EACH (node, &port->outbox) {
        struct vbuf_buffer *buffer = VBUF_OWNER(node, struct vbuf_buffer, node);
        if ((sent == turn && !vbuf_peer_is_closed(peer)) || !try_send(peer, port->id, buffer))
            break;
        vbuf_outbox_remove(peer, buffer);
        sent++;
    }
    vbuf_ring_flush(&peer->conn);
    vbuf_ring_ask(peer);
    return sent;
}

/* The fast path never says VBUF_MAY_STALL, so it ends before that is called for. */
void vbuf_fast_path_open(struct vbuf_peer *peer)
{
    if (peer->conn.out.ring && vbuf_peer_is_up(peer) &&
        vbuf_list_empty(&peer->ports[VBUF_PORT_MESSAGE].outbox) &&
        vbuf_list_empty(&peer->ports[VBUF_PORT_TAGGED].outbox) &&
        vbuf_list_empty(&peer->tagged.sends) && !peer->tagged.throttles_us &&
        !(peer->backlog.send_bytes && vbuf_backlog_refuses(peer, VBUF_REFUSE_WHEN_FULL)))
        peer->conn.out.limit = vbuf_ring_easy_limit(&peer->conn);
}

char *vbuf_claim(struct vbuf_peer *peer, size_t size)
{
    if (!vbuf_list_empty(&peer->ports[VBUF_PORT_MESSAGE].outbox) ||
        (peer->backlog.send_bytes && vbuf_backlog_refuses(peer, VBUF_REFUSE_WHEN_FULL)))
        return NULL;
    char *payload = vbuf_record_place(peer, VBUF_PORT_MESSAGE, size);
    if (payload)
        vbuf_fast_path_open(peer);
    return payload;
}

void vbuf_commit(struct vbuf_peer *peer, uint8_t tag, size_t size)
{
    vbuf_count(peer, peer->conn.out.ring ? VBUF_ROUTE_RING : VBUF_ROUTE_SLOT, size);
    vbuf_record_seal(peer, VBUF_PORT_MESSAGE, VBUF_WHOLE, tag, size);
    vbuf_ring_flush(&peer->conn);
    vbuf_ring_ask(peer);
}
