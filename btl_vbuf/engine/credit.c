/*
 * Credit is also the acknowledgement. It rides in record headers, and otherwise is written into
 * the peer's mailbox, which takes no receive buffer and so can never be blocked by data.
 */
#include "engine/progress.h"

static uint64_t mailbox_check(uint64_t data, uint64_t control)
{
    return vbuf_mix(vbuf_mix(0, ~data), control);
}

void vbuf_credit_owe(struct vbuf_peer *peer)
{
    peer->in.owed = true;
    vbuf_schedule(peer, VBUF_PORT_CONTROL);
}

void vbuf_credit_pay(struct vbuf_peer *peer)
{
    struct vbuf_incoming *in = &peer->in;
    if (!in->owed || !peer->conn.send_credits)
        return;
    VBUF_ASSERT(in->told <= in->credit && in->credit <= in->position);
    in->owed = false;
    if (in->told == in->credit && in->control_told == in->control)
        return; /* a record has taken it along meanwhile */
    in->told = in->credit;
    in->control_told = in->control;
    peer->conn.link->ops->post_credit(&peer->conn, in->credit, in->control,
                                      mailbox_check(in->credit, in->control));
    if (peer->conn.send_credits < 2)
        peer->out.limit = 0;
}

void vbuf_credit_read_mailbox(struct vbuf_peer *peer)
{
    struct vbuf_outgoing *out = &peer->out;
    const struct vbuf_mailbox *mailbox = peer->conn.mailbox;
    /* Acquire: the peer has finished reading what these let us overwrite. */
    uint64_t data = atomic_load_explicit(&mailbox->data, memory_order_acquire);
    uint64_t control = atomic_load_explicit(&mailbox->control, memory_order_acquire);
    if (atomic_load_explicit(&mailbox->check, memory_order_relaxed) != mailbox_check(data, control))
        return;
    if (data > out->position || control > out->control) {
        vbuf_peer_garbled(peer);
        return;
    }
    out->acknowledged = vbuf_max(out->acknowledged, data);
    out->control_acknowledged = vbuf_max(out->control_acknowledged, control);
}

void vbuf_credit_notified(struct vbuf_conn *conn, uint32_t position)
{
    struct vbuf_peer *peer = VBUF_OWNER(conn, struct vbuf_peer, conn);
    struct vbuf_incoming *in = &peer->in;
    int32_t ahead = vbuf_ahead(position, in->position);
    if (!in->ring || ahead > (int32_t)in->mask) {
        vbuf_peer_garbled(peer);
        return;
    }
    if (in->told >= in->announced)
        in->untold_notifications = 0;
    if (ahead > 0)
        in->announced = in->position + ahead;
    if (++in->untold_notifications >= in->notification_window / 2) {
        in->untold_notifications = 0;
        vbuf_credit_promptly(peer, in->announced);
    }
    vbuf_ring_poll(peer);
}
