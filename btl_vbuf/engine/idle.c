#include "engine/idle.h"
#include "engine/grant.h"
#include "engine/record.h"

enum { IDLE_AFTER_MS = 20 };

/* Changes with every record in either direction. */
static uint64_t mark_of(const struct vbuf_conn *conn)
{
    return conn->out.position + conn->out.control + conn->in.position + conn->in.control;
}

/* A request that waits for the peer does not count, since its receive may come much later. */
static bool has_nothing_to_do(const struct vbuf_peer *peer)
{
    return !peer->queued_sends && !vbuf_has_tagged_output(peer) && vbuf_list_empty(&peer->open) &&
           vbuf_list_empty(&peer->streams) && vbuf_list_empty(&peer->unlanded) &&
           vbuf_list_empty(&peer->ports[VBUF_PORT_COPY].inbox) && peer->conn.address;
}

/* Our own records about closing may be lost without harm. */
static bool is_finished(const struct vbuf_peer *peer)
{
    const struct vbuf_outgoing *out = &peer->conn.out;
    uint64_t needed = out->control == peer->idle.talk_ends ? peer->idle.talk_starts : out->control;
    return has_nothing_to_do(peer) && out->acknowledged == out->position &&
           out->control_acknowledged >= needed;
}

static bool say(struct vbuf_peer *peer, enum vbuf_tag tag)
{
    uint64_t before = peer->conn.out.control;
    if (!vbuf_record_try(peer, VBUF_PORT_CONTROL, tag, NULL, 0, NULL, 0))
        return false;
    if (before != peer->idle.talk_ends)
        peer->idle.talk_starts = before;
    peer->idle.talk_ends = peer->conn.out.control;
    return true;
}

/* They would be of no use to anybody while it is closed. False if there are none to give up. */
static bool give_up_rings(struct vbuf_peer *peer)
{
    const struct vbuf_conn *conn = &peer->conn;
    vbuf_ring_recall(peer);
    vbuf_ring_give_up(peer);
    return !conn->parting && (conn->in.ring || conn->shadow.base);
}

bool vbuf_idle_ask(struct vbuf_conn *conn)
{
    struct vbuf_peer *peer = vbuf_peer_of(conn);
    struct vbuf_idle *idle = &peer->idle;
    uint64_t now = peer->context->host.now;
    if (idle->seen != mark_of(conn)) {
        idle->seen = mark_of(conn);
        idle->since = now;
    }
    /* A peer that is stopped is not to fill our control slots. */
    if (now - idle->since < IDLE_AFTER_MS || !vbuf_peer_is_up(peer) || !has_nothing_to_do(peer) ||
        !vbuf_stream_read_mailbox(conn) ||
        conn->out.control - conn->out.control_acknowledged >= VBUF_CONTROL_SLOTS / 2)
        return false;
    return give_up_rings(peer) || (idle->has_asked = say(peer, VBUF_TAG_CLOSE_ASK));
}

static void agree(struct vbuf_peer *peer)
{
    peer->idle.is_agreed = true;
    peer->idle.agreed_at = mark_of(&peer->conn);
}

void vbuf_idle_asked(struct vbuf_peer *peer)
{
    if (is_finished(peer) && say(peer, VBUF_TAG_CLOSE_AGREE))
        agree(peer);
}

void vbuf_idle_agreed(struct vbuf_peer *peer)
{
    if (!peer->idle.has_asked || !is_finished(peer))
        return;
    agree(peer);
    peer->conn.link->ops->hang_up(&peer->conn);
}

bool vbuf_idle_stays_closed(const struct vbuf_peer *peer)
{
    return peer->idle.is_agreed && peer->idle.agreed_at == mark_of(&peer->conn) &&
           has_nothing_to_do(peer);
}

bool vbuf_idle_may_have_left(const struct vbuf_peer *peer)
{
    return vbuf_idle_has_talked(peer) && peer->conn.process_ended &&
           peer->queued_sends == vbuf_list_length(&peer->ports[VBUF_PORT_CONTROL].outbox);
}
