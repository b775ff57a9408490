#include "engine/stall.h"
#include "engine/record.h"
#include "util/clock.h"

enum { RARE_POLL_US = 500, FORGET_MS = 1000, OVERLAP_HASTE = 8 };

/* Has it look soon at `summoned` and `reminded`. */
static void call_service_thread(struct vbuf_context *context)
{
    if (!context->service_is_near)
        vbuf_link_wake(&context->host);
    context->service_is_near = true;
}

void vbuf_service_remind(struct vbuf_context *context)
{
    context->reminded = true;
    call_service_thread(context);
}

/* If our last record did not foresee this stall, the peer will not wake us. */
void vbuf_stall_begin(struct vbuf_peer *peer)
{
    if (vbuf_peer_is_up(peer) && peer->conn.out.stall_told_at != peer->conn.out.position)
        vbuf_service_remind(peer->context);
}

void vbuf_stall_expect(struct vbuf_peer *peer, uint64_t span)
{
    peer->stalls_at = peer->conn.in.position + span;
    vbuf_schedule(peer, VBUF_PORT_CONTROL);
}

static uint64_t incoming_mark(const struct vbuf_incoming *in)
{
    return in->position + in->told;
}

bool vbuf_peer_may_be_stalled(const struct vbuf_peer *peer)
{
    const struct vbuf_incoming *in = &peer->conn.in;
    return peer->stalls_at && peer->stalls_at == in->position && !in->withheld &&
           !(peer->data_wait.has_woken && peer->data_wait.mark == incoming_mark(in));
}

static uint64_t outgoing_mark(const struct vbuf_outgoing *out)
{
    return out->position + out->acknowledged;
}

void vbuf_stall_unless_read(struct vbuf_peer *peer, bool is_offer)
{
    peer->tagged.needs_reading = peer->conn.out.position;
    if (!is_offer)
        peer->tagged.acceptance_end = peer->conn.out.position;
    vbuf_schedule(peer, VBUF_PORT_CONTROL);
}

bool vbuf_peer_has_not_read(const struct vbuf_peer *peer)
{
    const struct vbuf_outgoing *out = &peer->conn.out;
    return out->acknowledged < peer->tagged.needs_reading &&
           !(peer->credit_wait.has_woken && peer->credit_wait.mark == outgoing_mark(out));
}

void vbuf_stalls_note_unposted(struct vbuf_context *context, const struct vbuf_request *receive)
{
    if (vbuf_list_empty(&context->posted.order))
        vbuf_stalls_count_receives(context, 0);
    else if (receive && vbuf_receive_may_be_left(receive))
        vbuf_stalls_count_receives(context, context->large_receives - 1);
}

static bool is_late_for_offers(const struct vbuf_peer *peer)
{
    const struct vbuf_conn *conn = &peer->conn;
    return conn->mapped && conn->out.acknowledged >= peer->tagged.acceptance_end &&
           conn->link->ops->peer_lacks_receives(conn);
}

static bool emit_if_room(struct vbuf_peer *peer, enum vbuf_tag tag)
{
    return !peer->conn.parting && vbuf_record_try(peer, VBUF_PORT_CONTROL, tag, NULL, 0, NULL, 0);
}

void vbuf_wake_arrived(struct vbuf_peer *peer)
{
    struct vbuf_context *context = peer->context;
    if (context->serving && !context->met_program) {
        context->summoned = true;
        return;
    }
    emit_if_room(peer, VBUF_TAG_AWAKE);
    vbuf_service_remind(
        context); /* the program may leave before it has done what the peer waits for */
}

static uint32_t doublings(const struct vbuf_peer *peer)
{
    return peer->context->host.now - peer->needless_wake_at < FORGET_MS ? peer->needless_wakes : 0;
}

/* A program that polls between tasks relies on the two service threads to be prompt. */
static uint64_t patience_us(const struct vbuf_peer *peer)
{
    if (peer->tagged.overlaps && vbuf_peer_has_not_read(peer))
        return peer->conn.link->patience_us / OVERLAP_HASTE;
    return (uint64_t)peer->conn.link->patience_us
           << (peer->context->is_alone ? 0 : doublings(peer));
}

/* A wake-up that was needed gets no answer, so each counts as such until we hear otherwise. */
static void count_wake(struct vbuf_peer *peer)
{
    peer->context->counters->wakeups_sent++;
    peer->wake_has_halved = doublings(peer) > 0;
    peer->needless_wakes = doublings(peer) - peer->wake_has_halved;
}

void vbuf_wake_was_needless(struct vbuf_peer *peer)
{
    peer->needless_wakes =
        vbuf_min(doublings(peer) + peer->wake_has_halved + 1, peer->conn.link->most_doublings);
    peer->needless_wake_at = peer->context->host.now;
    peer->tagged.overlaps = false;
}

static void wait_on(struct vbuf_peer *peer, struct vbuf_wait *wait, uint64_t mark, uint64_t now_us)
{
    if (wait->mark != mark)
        *wait = (struct vbuf_wait){.mark = mark, .since_us = now_us};
    if (wait->has_woken || now_us - wait->since_us <= patience_us(peer))
        return;
    wait->has_woken = emit_if_room(peer, VBUF_TAG_WAKE);
    if (wait->has_woken)
        count_wake(peer);
}

/* Other output waits for our own device. */
static bool needs_credit(const struct vbuf_peer *peer, const struct vbuf_port *port)
{
    const struct vbuf_transfer *first =
        VBUF_OWNER(peer->transfers.next, struct vbuf_transfer, node);
    return !vbuf_list_empty(&port->outbox) || port->id == VBUF_PORT_TAGGED ||
           !vbuf_list_empty(&peer->streams) ||
           (!vbuf_list_empty(&peer->transfers) && first->emulated);
}

void vbuf_stalls_watch(struct vbuf_context *context)
{
    uint64_t now_us = 0;
    bool blocked = false;
    VBUF_LIST_EACH (node, &context->ready) {
        struct vbuf_port *port = VBUF_OWNER(node, struct vbuf_port, ready);
        struct vbuf_peer *peer = vbuf_port_peer(port);
        bool sends = vbuf_port_has_output(peer, port);
        bool receives = port->id == VBUF_PORT_CONTROL && vbuf_peer_may_be_stalled(peer);
        bool is_unread = port->id == VBUF_PORT_CONTROL && vbuf_peer_has_not_read(peer);
        if (!vbuf_peer_is_up(peer) || !(sends || receives || is_unread))
            continue;
        now_us = now_us ? now_us : vbuf_clock_us();
        blocked |= sends;
        if (receives && !peer->conn.in.owed)
            wait_on(peer, &peer->data_wait, incoming_mark(&peer->conn.in), now_us);
        if (sends && needs_credit(peer, port))
            vbuf_stall_begin(peer);
        if ((is_unread && !is_late_for_offers(peer)) || (sends && needs_credit(peer, port)))
            wait_on(peer, &peer->credit_wait, outgoing_mark(&peer->conn.out), now_us);
    }
    if (!context->serving)
        context->away_from_us = blocked ? now_us + RARE_POLL_US : 0;
}

/* A program that polls between tasks would move only one window of data with each call. */
void vbuf_stalls_note_return(struct vbuf_context *context)
{
    if (!context->away_from_us || vbuf_clock_us() <= context->away_from_us)
        return;
    context->summoned = true;
    call_service_thread(context);
}
