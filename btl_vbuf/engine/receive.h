/* Records on their way in: checked, and delivered in place if they can be, or else parked. */
#ifndef VBUF_RECEIVE_H
#define VBUF_RECEIVE_H

#include "engine/credit.h"

/* The link's `slot`, `slot_is_next` and `notified` events. */
void vbuf_slot_arrived(struct vbuf_conn *conn, char *bytes, size_t size);
void vbuf_slot_prefetch(struct vbuf_conn *conn, const char *bytes);
void vbuf_ring_notified(struct vbuf_conn *conn, uint32_t position);
/* Takes a batch of records of any kind. */
int vbuf_ring_poll(struct vbuf_peer *peer);
/* The same, and quicker for a lone one-sided operation, when the next record has been peeked. */
int vbuf_ring_poll_other(struct vbuf_peer *peer, struct vbuf_header *header, uint64_t word);
/* Parks what is left in the ring of a peer that is about to be closed. */
void vbuf_ring_drain(struct vbuf_peer *peer);
int vbuf_inbox_deliver(struct vbuf_peer *peer, struct vbuf_port *port);

/* Whether it is the next whole message of that port, with nothing parked ahead of it. */
VBUF_INLINE bool vbuf_ring_is_usual(const struct vbuf_peer *peer, enum vbuf_port_id id,
                                    uint64_t word)
{
    const struct vbuf_port *port = &peer->ports[id];
    return word >> 40 == (uint32_t)(port->arrived << 8 | id << 4 | VBUF_WHOLE) &&
           vbuf_word_size(word) <= peer->conn.in.largest && vbuf_list_empty(&port->inbox);
}

/* The common case of vbuf_ring_poll, for a caller that holds the lock by its bias. */
VBUF_INLINE int vbuf_ring_poll_once(struct vbuf_peer *peer, enum vbuf_port_id port,
                                    vbuf_receive_fn *receive, void *user)
{
    struct vbuf_incoming *in = &peer->conn.in;
    struct vbuf_header *header = vbuf_ring_next(in);
    uint64_t word = vbuf_ring_peek(&peer->conn, header);
    if (!word) {
        in->is_busy = false;
        return 0;
    }
    if (VBUF_UNLIKELY(!vbuf_ring_is_usual(peer, port, word)))
        return vbuf_ring_poll_other(peer, header, word);
    peer->ports[port].arrived++;
    receive(user, peer, vbuf_word_tag(word), header + 1, vbuf_word_size(word));
    vbuf_ring_pass(&peer->conn, header, vbuf_word_size(word));
    vbuf_credit_earn(peer, in->mask / 4);
    if (port == VBUF_PORT_TAGGED && vbuf_list_empty(&peer->context->posted.order))
        return 1; /* the next message is better left in the ring than stored */
    /*
     * Looking past a record means fetching a line from the sender's cache, which would delay the
     * program's answer. So we do that only when the last call found a record too.
     */
    if (in->is_busy && atomic_load_explicit(&vbuf_ring_next(in)->word, memory_order_relaxed))
        return 1 + vbuf_ring_poll(peer);
    in->is_busy = true;
    return 1;
}

#endif
