/* Writes records into slots and rings, as far as credit allows, and hands them to the link. */
#include "engine/ring.h"

static unsigned urgency(enum vbuf_port_id port)
{
    return port >= VBUF_PORT_COPY ? VBUF_POST_URGENT : 0;
}

static unsigned data_slot(uint64_t position)
{
    return position / VBUF_LINE % VBUF_DATA_SLOTS;
}

static unsigned control_slot(uint64_t count)
{
    return VBUF_DATA_SLOTS + count % VBUF_CONTROL_SLOTS;
}

static struct vbuf_header *slot_header(const struct vbuf_peer *peer, unsigned slot)
{
    return (struct vbuf_header *)(peer->conn.slots + slot * VBUF_SLOT_SIZE);
}

static uint64_t ring_limit(const struct vbuf_outgoing *out)
{
    return out->acknowledged + out->mask + 1 - VBUF_RING_MARGIN;
}

/* Whether there is room, and in a ring credit for notifications, for that many frames. */
static bool may_start_frames(const struct vbuf_peer *peer, uint32_t count)
{
    const struct vbuf_outgoing *out = &peer->out;
    return peer->conn.send_credits >= count &&
           (peer->mapped ||
            out->notification_ends[(out->notifications + count - 1 - out->notification_window) %
                                   VBUF_MAX_NOTIFICATIONS] <= out->acknowledged);
}

/* Up to here a ring record leaves room for one of any size. */
static uint64_t easy_limit(const struct vbuf_peer *peer)
{
    return ring_limit(&peer->out) - vbuf_ring_span(peer, peer->out.largest);
}

static bool leaves_room(const struct vbuf_peer *peer, size_t size)
{
    const struct vbuf_outgoing *out = &peer->out;
    if (!out->ring)
        return peer->conn.send_credits > 1 &&
               out->position - out->acknowledged < (VBUF_DATA_SLOTS - 1) * VBUF_LINE;
    return out->position + vbuf_ring_span(peer, size) <= easy_limit(peer) &&
           may_start_frames(peer, 2);
}

/* Whether we may have to stop after a data record of this size. */
static bool may_stall_after(struct vbuf_peer *peer, size_t size)
{
    /* Over verbs, looking for credit this early would keep a stream from being packed. */
    if (peer->mapped && !leaves_room(peer, size))
        vbuf_credit_read_mailbox(peer);
    return !leaves_room(peer, size);
}

static bool same_lap(const struct vbuf_outgoing *out, uint64_t a, uint64_t b)
{
    return (a ^ b) <= out->mask;
}

static void post_with_notification(struct vbuf_peer *peer, uint64_t from, uint64_t to,
                                   unsigned flags)
{
    struct vbuf_outgoing *out = &peer->out;
    out->notification_ends[out->notifications++ % VBUF_MAX_NOTIFICATIONS] = to;
    peer->conn.link->ops->post_ring(&peer->conn, from & out->mask, to - from, (uint32_t)to, flags);
    if (!may_start_frames(peer, 2))
        out->limit = 0;
}

void vbuf_ring_post(struct vbuf_peer *peer, struct vbuf_header *header, uint64_t word)
{
    uint64_t start = peer->out.position;
    vbuf_shadow_append(peer, header, word, vbuf_ring_span(peer, vbuf_word_size(word)));
    peer->out.posted = peer->out.position;
    if (vbuf_word_size(word) <= VBUF_TINY_PAYLOAD)
        vbuf_shadow_post_checksummed(peer, header, word, start);
    else
        post_with_notification(peer, start, peer->out.position, 0);
}

void vbuf_records_flush(struct vbuf_peer *peer)
{
    struct vbuf_outgoing *out = &peer->out;
    uint64_t start = out->posted;
    if (peer->mapped || !out->ring || start == out->position)
        return;
    struct vbuf_header *first = vbuf_ring_header(out, start);
    uint64_t word = atomic_load_explicit(&first->word, memory_order_relaxed);
    bool alone = start + vbuf_ring_span(peer, vbuf_word_size(word)) == out->position;
    if (alone && vbuf_word_size(word) <= VBUF_TINY_PAYLOAD && !out->unposted_flags)
        vbuf_shadow_post_checksummed(peer, first, word, start);
    else
        post_with_notification(peer, start, out->position, out->unposted_flags);
    out->posted = out->position;
    out->unposted_flags = 0;
}

static struct vbuf_header *place_in_ring(struct vbuf_peer *peer, size_t size)
{
    struct vbuf_outgoing *out = &peer->out;
    if (out->position + vbuf_ring_span(peer, size) > ring_limit(out))
        return NULL;
    /* A frame is one range of the shadow ring. */
    if (!same_lap(out, out->posted, out->position))
        vbuf_records_flush(peer);
    return may_start_frames(peer, 1) ? vbuf_ring_header(out, out->position) : NULL;
}

char *vbuf_record_place(struct vbuf_peer *peer, enum vbuf_port_id port, size_t size)
{
    const struct vbuf_outgoing *out = &peer->out;
    struct vbuf_header *header = NULL;
    if (!peer->conn.send_credits || size > out->largest)
        return NULL;
    if (port == VBUF_PORT_CONTROL) {
        if (out->control - out->control_acknowledged < VBUF_CONTROL_SLOTS)
            header = slot_header(peer, control_slot(out->control));
    } else if (out->ring) {
        header = place_in_ring(peer, size);
    } else if (out->position - out->acknowledged < VBUF_DATA_SLOTS * VBUF_LINE) {
        header = slot_header(peer, data_slot(out->position));
    }
    return header ? (char *)(header + 1) : NULL;
}

static void post_slot(struct vbuf_peer *peer, unsigned slot)
{
    struct vbuf_header *header = slot_header(peer, slot);
    uint64_t word = atomic_load_explicit(&header->word, memory_order_relaxed);
    /* A mapped link has the mailbox alone: a header could lie unread while its credit wraps. */
    if (!peer->mapped) {
        header->credit = (uint32_t)(peer->in.told = peer->in.credit);
        header->control_credit = (uint32_t)(peer->in.control_told = peer->in.control);
    }
    peer->conn.link->ops->post_slot(&peer->conn, slot, VBUF_HEADER + vbuf_word_size(word),
                                    urgency(vbuf_word_port(word)));
    if (peer->conn.send_credits < 2)
        peer->out.limit = 0;
}

void vbuf_record_seal(struct vbuf_peer *peer, enum vbuf_port_id port, enum vbuf_kind kind,
                      uint8_t tag, size_t size)
{
    struct vbuf_outgoing *out = &peer->out;
    uint64_t word = vbuf_word(kind, port, peer->ports[port].sent++, tag, size);
    VBUF_ASSERT(size <= out->largest && peer->conn.send_credits &&
                out->acknowledged <= out->position);
    if (port != VBUF_PORT_CONTROL && may_stall_after(peer, size)) {
        word |= VBUF_MAY_STALL;
        out->stall_told_at = out->position + (out->ring ? vbuf_ring_span(peer, size) : VBUF_LINE);
    }
    if (port == VBUF_PORT_CONTROL || !out->ring) {
        unsigned slot =
            port == VBUF_PORT_CONTROL ? control_slot(out->control++) : data_slot(out->position);
        out->position += port == VBUF_PORT_CONTROL ? 0 : VBUF_LINE;
        atomic_store_explicit(&slot_header(peer, slot)->word, word, memory_order_relaxed);
        VBUF_ASSERT(out->control - out->control_acknowledged <= VBUF_CONTROL_SLOTS);
        VBUF_ASSERT(out->ring || out->position - out->acknowledged <= VBUF_DATA_SLOTS * VBUF_LINE);
        post_slot(peer, slot);
    } else if (peer->mapped) {
        vbuf_ring_publish(out, vbuf_ring_header(out, out->position), word,
                          vbuf_ring_span(peer, size));
        if (urgency(port))
            peer->conn.link->ops->post_ring(&peer->conn, 0, 0, 0, urgency(port));
    } else {
        peer->context->counters->packed_messages += out->posted != out->position;
        out->unposted_flags |= urgency(port);
        vbuf_shadow_append(peer, vbuf_ring_header(out, out->position), word,
                           vbuf_ring_span(peer, size));
    }
}

char *vbuf_claim(struct vbuf_peer *peer, size_t size)
{
    if (!peer->conn.send_credits || !vbuf_list_empty(&peer->ports[VBUF_PORT_MESSAGE].outbox) ||
        (peer->backlog.send_bytes && vbuf_backlog_refuses(peer, VBUF_REFUSE_WHEN_FULL)))
        return NULL;
    char *payload = vbuf_record_place(peer, VBUF_PORT_MESSAGE, size);
    if (!payload && peer->mapped) {
        vbuf_credit_read_mailbox(peer);
        payload = vbuf_record_place(peer, VBUF_PORT_MESSAGE, size);
    }
    /* The quick way never says VBUF_MAY_STALL, so it ends before that is called for. */
    if (payload && peer->out.ring && may_start_frames(peer, 2))
        peer->out.limit = easy_limit(peer);
    return payload;
}

void vbuf_commit(struct vbuf_peer *peer, uint8_t tag, size_t size)
{
    vbuf_count(peer, peer->out.ring ? VBUF_ROUTE_RING : VBUF_ROUTE_SLOT, size);
    vbuf_record_seal(peer, VBUF_PORT_MESSAGE, VBUF_WHOLE, tag, size);
    vbuf_records_flush(peer);
    vbuf_ring_ask(peer);
}

/* One frame for each lap. A resume state that names no record's start makes the peer fail, not us.
 */
static void replay_ring(struct vbuf_peer *peer, uint64_t from)
{
    struct vbuf_outgoing *out = &peer->out;
    memset(out->notification_ends, 0, sizeof out->notification_ends);
    peer->conn.link->ops->aim_at_ring(&peer->conn);
    while (from < out->position) {
        uint64_t to = from;
        while (to < out->position && same_lap(out, from, to))
            to += vbuf_ring_span(peer, vbuf_word_size(vbuf_ring_header(out, to)->word));
        if (to > out->position || (from & out->mask) + (to - from) > peer->conn.shadow.size) {
            vbuf_peer_garbled(peer);
            return;
        }
        post_with_notification(peer, from, to, VBUF_POST_URGENT);
        from = to;
    }
}

bool vbuf_records_replay(struct vbuf_peer *peer, struct vbuf_resume_state theirs)
{
    struct vbuf_outgoing *out = &peer->out;
    uint64_t data = out->acknowledged, control = out->control_acknowledged;
    if (!vbuf_credit_accept(&data, out->position, theirs.data) || data % VBUF_LINE ||
        !vbuf_credit_accept(&control, out->control, theirs.control))
        return false;
    for (; control < out->control; control++)
        post_slot(peer, control_slot(control));
    for (; data < (out->ring ? out->ring_origin : out->position); data += VBUF_LINE)
        post_slot(peer, data_slot(data));
    if (out->ring)
        replay_ring(peer, data);
    return true;
}
