/* One round of work: the links, the rings, the ports that are ready, and the callbacks. */
#include "engine/progress.h"
#include "engine/backlog.h"
#include "engine/control.h"
#include "engine/emulated.h"
#include "engine/inbox.h"
#include "engine/request.h"
#include "engine/send.h"
#include "engine/stall.h"
#include "engine/tagged_send.h"
#include "engine/transfer.h"

enum {
    MOST_ROUNDS = 4096, /* in one call, so that it returns while other threads keep adding work */
};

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

/* While the connection is down only deliveries count: `up` schedules all ports again. */
static bool has_work(const struct vbuf_peer *peer, const struct vbuf_port *port)
{
    if (vbuf_inbox_has_whole(port))
        return true;
    if (!vbuf_peer_is_up(peer) && !peer->self)
        return false;
    return vbuf_port_has_output(peer, port) ||
           (port->id == VBUF_PORT_COPY && !vbuf_list_empty(&peer->polled.unanswered)) ||
           (port->id == VBUF_PORT_CONTROL &&
            (peer->conn.in.owed || vbuf_loans_are_watched(peer) || vbuf_peer_may_be_stalled(peer) ||
             vbuf_peer_has_not_read(peer)));
}

static int serve_port(struct vbuf_peer *peer, struct vbuf_port *port)
{
    int events = vbuf_inbox_deliver(peer, port);
    if (peer->self)
        events += vbuf_outbox_drain(peer, port);
    if ((peer->self || peer->relayed) && port->id == VBUF_PORT_TAGGED)
        events += vbuf_tagged_advance(peer);
    if (!vbuf_peer_is_up(peer))
        return events;
    vbuf_credit_read_mailbox(peer);
    if (port->id == VBUF_PORT_CONTROL)
        events += vbuf_loans_collect(peer);
    /* Credit comes first, so that data which fills the send queue cannot starve it. */
    vbuf_stream_pay(&peer->conn);
    uint64_t position = peer->conn.out.position;
    if (!vbuf_list_empty(&port->outbox))
        events += vbuf_outbox_drain(peer, port);
    if (port->id == VBUF_PORT_TAGGED)
        events += vbuf_tagged_advance(peer);
    if (port->id == VBUF_PORT_COPY)
        events += vbuf_streams_advance(peer) + vbuf_transfers_advance(peer);
    peer->context->output_moved |= position != peer->conn.out.position;
    vbuf_send_fin_when_drained(peer);
    return events;
}

/* A port that got nothing done stays ahead of those that did, and so gets the next credit. */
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
    context->has_pending_work = context->has_pending_work || !vbuf_list_empty(&context->ready);
    return events;
}

static void report_failures(struct vbuf_context *context)
{
    const struct vbuf_callbacks *callbacks = &context->callbacks;
    struct vbuf_list failures, requests, *node;
    const char *own_failure = context->own_failure_reported ? NULL : context->own_failure;
    context->own_failure_reported = context->own_failure != NULL;
    const char *notice = context->notice_is_due ? context->notice : NULL;
    context->notice_is_due = false;
    vbuf_list_move(&failures, &context->failures);
    vbuf_list_move(&requests, &context->failed_requests);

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
    while ((node = vbuf_list_pop(&requests)))
        vbuf_request_finish(context, vbuf_request_at(node));
}

/* Callbacks may add to these lists. That waits for the next round, so that progress returns. */
static int run_callbacks(struct vbuf_context *context)
{
    struct vbuf_list sent, finished, *node;
    int events = 0;
    if (VBUF_UNLIKELY(context->own_failure || context->notice_is_due ||
                      !vbuf_list_empty(&context->failures) ||
                      !vbuf_list_empty(&context->failed_requests)))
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
        context->has_pending_work = context->output_moved = context->awaits_pieces = false;
        if (!vbuf_list_empty(&context->ready))
            events += serve_ready_ports(context);
        events += run_callbacks(context);
        bool goes_on = can_go_on(context);
        if (!(goes_on || context->awaits_pieces) || !rounds)
            break;
        int arrivals = poll_arrivals(context);
        events += arrivals;
        rounds -= goes_on || arrivals; /* a silent target soon ends the wait by itself */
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

int vbuf_progress_slowly(struct vbuf_context *context)
{
    int events = 0;
    vbuf_lock_by_exchange(&context->lock);
    if (context->host.is_leaving) {
        context->was_polled = true;
        events = vbuf_progress_quietly(context);
    } else if (!context->progressing) {
        atomic_store_explicit(&context->progressing, true, memory_order_relaxed);
        context->progress_thread = pthread_self();
        context->was_polled = true;
        events = poll_arrivals(context);
        if (vbuf_work_is_due(context))
            events += vbuf_do_pending_work(context);
        atomic_store_explicit(&context->progressing, false, memory_order_relaxed);
    }
    vbuf_unlock_exchanged(&context->lock);
    return events;
}

int vbuf_progress(struct vbuf_context *context)
{
    int events = vbuf_progress_with(context, VBUF_PORT_MESSAGE, context->callbacks.receive,
                                    context->callbacks.user);
    return events + (context->has_finished_requests ? vbuf_requests_call_back(context) : 0);
}
