/* One round of work: the links, the rings, the ports that are ready, and the callbacks. */
#include "core/ring.h"

enum { RING_BATCH = 32 };

/* For a ring that the link writes to: whether all of the record is there. */
VBUF_INLINE bool has_landed(const struct vbuf_incoming *in, struct vbuf_header *header,
                            uint64_t word)
{
    if (in->position < in->announced)
        return true;
    if (vbuf_word_size(word) > VBUF_TINY_PAYLOAD)
        return false;
    uint64_t proof;
    _Atomic uint64_t *stated = vbuf_ring_proof(header, word, in->position, &proof);
    if (atomic_load_explicit(stated, memory_order_relaxed) != proof)
        return false;
    vbuf_device_read_barrier();
    return true;
}

VBUF_INLINE bool take_record(struct vbuf_context *context, struct vbuf_peer *peer,
                             struct vbuf_header *header, uint64_t word, bool quietly)
{
    struct vbuf_port *port = &peer->ports[VBUF_PORT_MESSAGE];
    uint64_t usual = vbuf_word(VBUF_WHOLE, VBUF_PORT_MESSAGE, port->arrived, 0, 0);
    if (VBUF_UNLIKELY(vbuf_word_size(word) > peer->in.largest))
        return false;
    if (quietly || VBUF_UNLIKELY(word >> 40 != usual >> 40 || !vbuf_list_empty(&port->inbox)))
        return vbuf_word_port(word) != VBUF_PORT_CONTROL &&
               vbuf_record_arrived(peer, word, (char *)(header + 1));
    port->arrived++;
    vbuf_unlock(&context->lock);
    context->callbacks.receive(context->callbacks.user, peer, vbuf_word_tag(word), header + 1,
                               vbuf_word_size(word));
    vbuf_lock(&context->lock);
    return true;
}

/*
 * The next header is in the sender's cache, and looking at it would delay the program's answer to
 * this message. So a ring that was empty last time gives up only one record.
 */
VBUF_INLINE int poll_ring(struct vbuf_context *context, struct vbuf_peer *peer, bool quietly)
{
    struct vbuf_incoming *in = &peer->in;
    int taken = 0;
    do {
        struct vbuf_header *header = (struct vbuf_header *)(in->ring + (in->position & in->mask));
        uint64_t word = atomic_load_explicit(&header->word, memory_order_acquire);
        if (!word || (!peer->mapped && !has_landed(in, header, word)))
            break;
        if (VBUF_UNLIKELY(
                (!peer->mapped && !vbuf_credit_accept(&peer->out.acknowledged, peer->out.position,
                                                      header->credit)) ||
                !take_record(context, peer, header, word, quietly))) {
            vbuf_peer_garbled(peer);
            break;
        }
        if (!peer->mapped) /* spares the next lap from hashing it while the ring is idle */
            atomic_store_explicit(&header->word, 0, memory_order_relaxed);
        in->position += vbuf_ring_span(peer, vbuf_word_size(word));
    } while (++taken < RING_BATCH && (in->streaming || in->position < in->announced));
    in->streaming = taken;
    if (taken)
        vbuf_credit_earn(peer, in->mask / 4);
    return taken;
}

VBUF_INLINE int poll_arrivals(struct vbuf_context *context, bool quietly)
{
    int events = 0;
    for (struct vbuf_link **link = context->links; *link; link++)
        if (atomic_load_explicit((*link)->bell, memory_order_relaxed))
            events += (*link)->ops->poll(*link, quietly);
    for (struct vbuf_peer **peer = context->rings; *peer; peer++)
        events += poll_ring(context, *peer, quietly);
    return events;
}

/* While the connection is down only deliveries count: `up` schedules all ports again. */
static bool has_work(const struct vbuf_peer *peer, const struct vbuf_port *port)
{
    if (vbuf_inbox_has_whole(port))
        return true;
    if (!peer->up)
        return false;
    if (!vbuf_list_empty(&port->outbox))
        return true;
    if (port->id == VBUF_PORT_COPY)
        return !vbuf_list_empty(&peer->transfers) || !vbuf_list_empty(&peer->streams);
    return port->id == VBUF_PORT_CONTROL && (peer->in.owed || !vbuf_list_empty(&peer->loans));
}

static int serve_port(struct vbuf_peer *peer, struct vbuf_port *port)
{
    int events = vbuf_inbox_deliver(peer, port);
    if (!peer->up)
        return events;
    vbuf_credit_read_mailbox(peer);
    if (port->id == VBUF_PORT_CONTROL)
        events += vbuf_loans_collect(peer);
    /* Credit comes first, so that data which fills the send queue cannot starve it. */
    vbuf_credit_pay(peer);
    if (!vbuf_list_empty(&port->outbox))
        events += vbuf_outbox_drain(peer, port);
    if (port->id == VBUF_PORT_COPY)
        events += vbuf_streams_advance(peer) + vbuf_transfers_advance(peer);
    vbuf_goodbye_when_drained(peer);
    return events;
}

/* A port that got nothing done keeps its place ahead of those that did, and so gets the next
 * credit. */
static int serve_ready_ports(struct vbuf_context *context)
{
    int events = 0;
    struct vbuf_list turn, served, *node;
    vbuf_list_init(&served);
    vbuf_list_move(&turn, &context->ready);
    while ((node = vbuf_list_pop(&turn))) {
        struct vbuf_port *port = VBUF_OWNER(node, struct vbuf_port, ready);
        struct vbuf_peer *peer = vbuf_port_peer(port);
        int done = serve_port(peer, port);
        events += done;
        if (!vbuf_list_linked(node) && has_work(peer, port))
            vbuf_list_append(done ? &served : &context->ready, node);
    }
    while ((node = vbuf_list_pop(&served)))
        vbuf_list_append(&context->ready, node);
    context->chores = context->chores || !vbuf_list_empty(&context->ready);
    return events;
}

/* Callbacks may add to these lists. That waits for the next round, so that progress returns. */
static int run_callbacks(struct vbuf_context *context)
{
    const struct vbuf_callbacks *callbacks = &context->callbacks;
    struct vbuf_list sent, finished, failures, *node;
    const char *own_failure = context->own_failure_reported ? NULL : context->own_failure;
    int events = 0;
    context->own_failure_reported = context->own_failure != NULL;
    vbuf_list_move(&sent, &context->sent);
    vbuf_list_move(&finished, &context->finished);
    vbuf_list_move(&failures, &context->failures);

    vbuf_unlock(&context->lock);
    if (own_failure)
        callbacks->failed(callbacks->user, NULL, own_failure);
    while ((node = vbuf_list_pop(&failures))) {
        struct vbuf_peer *peer = VBUF_OWNER(node, struct vbuf_peer, report);
        callbacks->failed(callbacks->user, peer, peer->failure);
        peer->reported = true;
    }
    for (; (node = vbuf_list_pop(&sent)); events++)
        callbacks->sent(callbacks->user, VBUF_OWNER(node, struct vbuf_buffer, link));
    for (; (node = vbuf_list_pop(&finished)); events++) {
        struct vbuf_transfer *transfer = VBUF_OWNER(node, struct vbuf_transfer, link);
        transfer->done(transfer);
    }
    vbuf_lock(&context->lock);
    return events;
}

static __attribute__((noinline)) int do_chores(struct vbuf_context *context)
{
    context->chores = false;
    int events = serve_ready_ports(context);
    return events + run_callbacks(context);
}

int vbuf_progress_quietly(struct vbuf_context *context)
{
    context->serving = true;
    int events = poll_arrivals(context, true);
    events += serve_ready_ports(context);
    context->serving = false;
    return events;
}

void vbuf_ring_drain(struct vbuf_peer *peer)
{
    uint64_t end = peer->in.position + peer->in.mask;
    peer->context->serving = true;
    while (peer->in.ring && peer->in.position <= end && poll_ring(peer->context, peer, true))
        continue;
    peer->context->serving = false;
}

int vbuf_progress(struct vbuf_context *context)
{
    int events = 0;
    vbuf_lock(&context->lock);
    if (VBUF_LIKELY(!context->progressing && !context->leaving)) {
        context->progressing = context->polled = true;
        events = poll_arrivals(context, false);
        if (VBUF_UNLIKELY(context->chores))
            events += do_chores(context);
        context->progressing = false;
    } else if (!context->progressing) {
        events = vbuf_progress_quietly(context);
    }
    vbuf_unlock(&context->lock);
    return events;
}
