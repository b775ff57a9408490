/* One round of work: the links, the rings, the ports that are ready, and the callbacks. */
#include "engine/progress.h"

enum {
    RING_BATCH = 32,
    MOST_ROUNDS = 4096, /* in one call, so that it returns while other threads keep adding work */
};

static bool take_record(struct vbuf_peer *peer, struct vbuf_header *header, uint64_t word)
{
    struct vbuf_context *context = peer->context;
    if (!peer->mapped &&
        !vbuf_credit_accept(&peer->out.acknowledged, peer->out.position, header->credit))
        return false;
    if (context->serving || !vbuf_ring_is_usual(peer, word)) {
        if (word & VBUF_MAY_STALL)
            vbuf_stall_expect(peer, vbuf_ring_span(peer, vbuf_word_size(word)));
        return vbuf_word_size(word) <= peer->in.largest &&
               vbuf_word_port(word) != VBUF_PORT_CONTROL &&
               vbuf_record_arrived(peer, word, (char *)(header + 1));
    }
    peer->ports[VBUF_PORT_MESSAGE].arrived++;
    vbuf_deliver(peer, vbuf_word_tag(word), (char *)(header + 1), vbuf_word_size(word));
    return true;
}

/*
 * Lets go of the lock once for a run of messages, and not once for each. Only the thread that is
 * `progressing` touches what this does, since a mapped ring's records carry no credit.
 */
static int deliver_run(struct vbuf_peer *peer)
{
    struct vbuf_context *context = peer->context;
    struct vbuf_incoming *in = &peer->in;
    int taken = 0;
    for (; taken < RING_BATCH; taken++) {
        struct vbuf_header *header = vbuf_ring_next(in);
        uint64_t word = atomic_load_explicit(&header->word, memory_order_acquire);
        if (!vbuf_ring_is_usual(peer, word))
            break;
        if (!taken)
            vbuf_unlock_exchanged(&context->lock);
        peer->ports[VBUF_PORT_MESSAGE].arrived++;
        context->callbacks.receive(context->callbacks.user, peer, vbuf_word_tag(word), header + 1,
                                   vbuf_word_size(word));
        in->position += vbuf_ring_span(peer, vbuf_word_size(word));
    }
    vbuf_lock_resume(&context->lock, taken > 0);
    return taken;
}

int vbuf_ring_poll(struct vbuf_peer *peer)
{
    const struct vbuf_context *context = peer->context;
    struct vbuf_incoming *in = &peer->in;
    int taken =
        peer->mapped && context->lock.by_exchange && !context->serving ? deliver_run(peer) : 0;
    for (; taken < RING_BATCH; taken++) {
        struct vbuf_header *header = vbuf_ring_next(in);
        uint64_t word = atomic_load_explicit(&header->word, memory_order_acquire);
        if (!word || (!peer->mapped && !vbuf_ring_landed(in, header, word)))
            break;
        if (VBUF_UNLIKELY(!take_record(peer, header, word))) {
            vbuf_peer_garbled(peer);
            break;
        }
        vbuf_ring_pass(in, peer->mapped, header,
                       in->position + vbuf_ring_span(peer, vbuf_word_size(word)));
    }
    in->is_busy = taken > 0;
    if (taken)
        vbuf_credit_earn(peer, in->mask / 4);
    return taken;
}

static int poll_rings(struct vbuf_context *context)
{
    int events = 0;
    for (struct vbuf_peer **peer = context->rings; *peer; peer++)
        events += vbuf_ring_poll(*peer);
    return events;
}

static int poll_links(struct vbuf_context *context)
{
    return vbuf_link_poll(context, VBUF_SHM) + vbuf_link_poll(context, VBUF_VERBS);
}

/* Rings first, so that a link sees all the transfers that their messages start. */
static int poll_arrivals(struct vbuf_context *context)
{
    int events = poll_rings(context);
    return events + poll_links(context);
}

bool vbuf_port_has_output(const struct vbuf_peer *peer, const struct vbuf_port *port)
{
    return !vbuf_list_empty(&port->outbox) ||
           (port->id == VBUF_PORT_COPY &&
            (!vbuf_list_empty(&peer->pulls) || !vbuf_list_empty(&peer->transfers) ||
             !vbuf_list_empty(&peer->atomics) || !vbuf_list_empty(&peer->streams)));
}

/* While the connection is down only deliveries count: `up` schedules all ports again. */
static bool has_work(const struct vbuf_peer *peer, const struct vbuf_port *port)
{
    if (vbuf_inbox_has_whole(port))
        return true;
    if (!vbuf_peer_is_up(peer) && !peer->self)
        return false;
    return vbuf_port_has_output(peer, port) ||
           (port->id == VBUF_PORT_CONTROL &&
            (peer->in.owed || !vbuf_list_empty(&peer->loans) || vbuf_peer_may_be_stalled(peer)));
}

static int serve_port(struct vbuf_peer *peer, struct vbuf_port *port)
{
    int events = vbuf_inbox_deliver(peer, port);
    if (!vbuf_peer_is_up(peer))
        return events + (peer->self ? vbuf_outbox_drain(peer, port) : 0);
    vbuf_credit_read_mailbox(peer);
    if (port->id == VBUF_PORT_CONTROL)
        events += vbuf_loans_collect(peer);
    /* Credit comes first, so that data which fills the send queue cannot starve it. */
    vbuf_credit_pay(peer);
    uint64_t position = peer->out.position;
    if (!vbuf_list_empty(&port->outbox))
        events += vbuf_outbox_drain(peer, port);
    if (port->id == VBUF_PORT_COPY)
        events += vbuf_streams_advance(peer) + vbuf_transfers_advance(peer);
    peer->context->output_moved |= position != peer->out.position;
    vbuf_send_fin_when_drained(peer);
    return events;
}

/* A port that got nothing done stays ahead of those that did, and so gets the next credit. */
static int serve_ready_ports(struct vbuf_context *context)
{
    int events = 0;
    struct vbuf_list turn, emulated, *node;
    vbuf_list_init(&emulated);
    vbuf_list_move(&turn, &context->ready);
    while ((node = vbuf_list_pop(&turn))) {
        struct vbuf_port *port = VBUF_OWNER(node, struct vbuf_port, ready);
        struct vbuf_peer *peer = vbuf_port_peer(port);
        int done = serve_port(peer, port);
        events += done;
        if (!vbuf_list_linked(node) && has_work(peer, port))
            vbuf_list_append(done ? &emulated : &context->ready, node);
    }
    while ((node = vbuf_list_pop(&emulated)))
        vbuf_list_append(&context->ready, node);
    context->has_pending_work = context->has_pending_work || !vbuf_list_empty(&context->ready);
    return events;
}

static void report_failures(struct vbuf_context *context)
{
    const struct vbuf_callbacks *callbacks = &context->callbacks;
    struct vbuf_list failures, *node;
    const char *own_failure = context->own_failure_reported ? NULL : context->own_failure;
    context->own_failure_reported = context->own_failure != NULL;
    const char *notice = context->notice_is_due ? context->notice : NULL;
    context->notice_is_due = false;
    vbuf_list_move(&failures, &context->failures);

    bool suspended = vbuf_lock_suspend(&context->lock);
    if (notice)
        callbacks->notice(callbacks->user, notice);
    if (own_failure)
        callbacks->failed(callbacks->user, NULL, own_failure);
    while ((node = vbuf_list_pop(&failures))) {
        struct vbuf_peer *peer = VBUF_OWNER(node, struct vbuf_peer, report);
        callbacks->failed(callbacks->user, peer, peer->failure);
        peer->reported = true;
    }
    vbuf_lock_resume(&context->lock, suspended);
}

/* Callbacks may add to these lists. That waits for the next round, so that progress returns. */
static int run_callbacks(struct vbuf_context *context)
{
    struct vbuf_list sent, finished, *node;
    int events = 0;
    if (VBUF_UNLIKELY(context->own_failure || context->notice_is_due ||
                      !vbuf_list_empty(&context->failures)))
        report_failures(context);
    vbuf_list_move(&sent, &context->sent);
    vbuf_list_move(&finished, &context->finished);
    for (; (node = vbuf_list_pop(&sent)); events++) {
        struct vbuf_buffer *buffer = VBUF_OWNER(node, struct vbuf_buffer, node);
        vbuf_backlog_remove_send(buffer);
        bool suspended = vbuf_lock_suspend(&context->lock);
        context->callbacks.sent(context->callbacks.user, buffer);
        vbuf_lock_resume(&context->lock, suspended);
        context->has_refused = context->has_refused && context->backlog.send_bytes;
    }
    for (; (node = vbuf_list_pop(&finished)); events++) {
        struct vbuf_transfer *transfer = VBUF_OWNER(node, struct vbuf_transfer, node);
        vbuf_backlog_remove_transfer(transfer);
        bool suspended = vbuf_lock_suspend(&context->lock);
        transfer->done(transfer);
        vbuf_lock_resume(&context->lock, suspended);
    }
    return events;
}

/* Whether another round would get further without waiting for anybody. */
static bool can_go_on(const struct vbuf_context *context)
{
    for (struct vbuf_link *const *link = context->links; *link; link++)
        if ((*link)->has_more)
            return true;
    return context->output_moved && !vbuf_list_empty(&context->ready);
}

/* A round gives each port and each peer one turn, so a large transfer holds up no other. */
int vbuf_do_pending_work(struct vbuf_context *context)
{
    int events = 0;
    vbuf_stalls_note_return(context);
    for (int rounds = MOST_ROUNDS;;) {
        context->has_pending_work = context->output_moved = false;
        events += serve_ready_ports(context);
        events += run_callbacks(context);
        if (!can_go_on(context) || !--rounds)
            break;
        events += poll_arrivals(context);
    }
    vbuf_stalls_watch(context);
    return events;
}

int vbuf_progress_quietly(struct vbuf_context *context)
{
    context->serving = true;
    int events = poll_arrivals(context);
    events += serve_ready_ports(context);
    vbuf_stalls_watch(context);
    context->serving = false;
    return events;
}

void vbuf_ring_drain(struct vbuf_peer *peer)
{
    uint64_t end = peer->in.position + peer->in.mask;
    peer->context->serving = true;
    while (peer->in.ring && peer->in.position <= end && vbuf_ring_poll(peer))
        continue;
    peer->context->serving = false;
}

int vbuf_progress_slowly(struct vbuf_context *context)
{
    int events = 0;
    vbuf_lock_by_exchange(&context->lock);
    if (context->leaving) {
        events = vbuf_progress_quietly(context);
    } else if (!context->progressing) {
        atomic_store_explicit(&context->progressing, true, memory_order_relaxed);
        context->progress_thread = pthread_self();
        context->polled = true;
        events = poll_arrivals(context);
        if (context->has_pending_work)
            events += vbuf_do_pending_work(context);
        atomic_store_explicit(&context->progressing, false, memory_order_relaxed);
    }
    vbuf_unlock_exchanged(&context->lock);
    return events;
}

int vbuf_progress(struct vbuf_context *context)
{
    return vbuf_progress_with(context, context->callbacks.receive, context->callbacks.user);
}
