#include "engine/receive.h"
#include "engine/control.h"
#include "engine/grant.h"
#include "engine/inbox.h"
#include "engine/polled.h"
#include "engine/stall.h"
#include "engine/tagged_arrival.h"
#include "engine/transfer.h"
#include "util/shortage.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { DELIVERY_TURN = 64, RING_BATCH = 32, LOAN_PREFETCH = 1024 };

static bool may_deliver(const struct vbuf_peer *peer, const struct vbuf_port *port)
{
    return port->id >= VBUF_PORT_TAGGED || !peer->context->serving ||
           peer->context->host.is_leaving;
}

static bool deliver(struct vbuf_peer *peer, const struct vbuf_port *port, uint8_t tag, char *bytes,
                    size_t size)
{
    struct vbuf_context *context = peer->context;
    if (port->id >= VBUF_PORT_COPY)
        return vbuf_control_arrived(peer, tag, bytes, size);
    if (port->id == VBUF_PORT_POLLED)
        return vbuf_polled_arrived(peer, tag, bytes, size);
    if (context->host.is_leaving)
        return true;
    if (port->id == VBUF_PORT_TAGGED)
        return vbuf_tagged_arrived(peer, tag, bytes, size);
    VBUF_ASSERT(context->progressing && !context->serving);
    bool suspended = vbuf_lock_suspend(&context->lock);
    context->callbacks.receive(context->callbacks.user, peer, tag, bytes, size);
    vbuf_lock_resume(&context->lock, suspended);
    return true;
}

static bool whole_arrived(struct vbuf_peer *peer, struct vbuf_port *port, uint64_t word,
                          char *bytes)
{
    size_t size = vbuf_word_size(word);
    if (vbuf_list_empty(&port->inbox) && may_deliver(peer, port))
        return deliver(peer, port, vbuf_word_tag(word), bytes, size);
    return vbuf_inbox_append(peer, port, vbuf_inbox_park(peer, port, word, size), bytes, size);
}

static void pull_landed(struct vbuf_transfer *transfer)
{
    struct vbuf_arrival *arrival = VBUF_OWNER(transfer, struct vbuf_arrival, transfer);
    struct vbuf_peer *peer = transfer->peer;
    if (arrival->header.word != arrival->word) {
        vbuf_peer_garbled(peer);
        return;
    }
    arrival->filled = arrival->size;
    vbuf_list_remove(&arrival->pull);
    vbuf_credit_recount(peer);
    vbuf_schedule(peer, vbuf_word_port(arrival->word));
}

static bool pull_arrived(struct vbuf_peer *peer, struct vbuf_port *port, uint64_t word,
                         const char *payload)
{
    struct vbuf_pull pull;
    if (vbuf_word_size(word) != sizeof pull)
        return false;
    memcpy(&pull, payload, sizeof pull);
    if (!pull.size || pull.size > VBUF_MAX_MESSAGE)
        return false;
    word =
        vbuf_word(VBUF_WHOLE, port->id, vbuf_word_sequence(word), vbuf_word_tag(word), pull.size);

    if (peer->conn.link->ops->map_buffer) {
        char *lent =
            peer->conn.link->ops->map_buffer(&peer->conn, pull.address, VBUF_HEADER + pull.size);
        if (!lent && errno == ENOMEM)
            vbuf_peer_fail(peer, vbuf_shortage_text(errno));
        vbuf_credit_promptly(&peer->conn.in, peer->conn.in.position + VBUF_LINE);
        for (size_t at = VBUF_HEADER; lent && at < vbuf_min(pull.size, LOAN_PREFETCH);
             at += VBUF_LINE)
            __builtin_prefetch(lent + at);
        return lent && ((struct vbuf_header *)lent)->word == word &&
               whole_arrived(peer, port, word, lent + VBUF_HEADER);
    }
    struct vbuf_arrival *arrival = vbuf_inbox_park(peer, port, word, pull.size);
    if (!arrival)
        return false;
    arrival->position = peer->conn.in.position;
    vbuf_list_append(&peer->unlanded, &arrival->pull);
    peer->conn.in.withheld = true;
    arrival->transfer = (struct vbuf_transfer){.opcode = VBUF_GET,
                                               .local = &arrival->header,
                                               .remote = pull.address,
                                               .remote_key.key = pull.key,
                                               .size = VBUF_HEADER + pull.size,
                                               .done = pull_landed,
                                               .is_pull = true};
    vbuf_transfer_queue(peer, &arrival->transfer);
    return true;
}

static bool piece_arrived(struct vbuf_peer *peer, struct vbuf_port *port, uint64_t word,
                          const char *payload)
{
    struct vbuf_piece piece;
    if (vbuf_word_size(word) <= sizeof piece)
        return false;
    size_t size = vbuf_word_size(word) - sizeof piece;
    memcpy(&piece, payload, sizeof piece);
    if (piece.total > VBUF_MAX_MESSAGE || !vbuf_within(piece.offset, size, 0, piece.total))
        return false;
    if (!piece.offset)
        return vbuf_inbox_append(peer, port, vbuf_inbox_park(peer, port, word, piece.total),
                                 payload + sizeof piece, size);
    if (vbuf_list_empty(&port->inbox))
        return false;
    struct vbuf_arrival *arrival = VBUF_OWNER(port->inbox.prev, struct vbuf_arrival, node);
    return arrival->size == piece.total && arrival->filled == piece.offset &&
           vbuf_inbox_append(peer, port, arrival, payload + sizeof piece, size);
}

/* Takes any record at the present position. False if it is garbled. */
static bool record_arrived(struct vbuf_peer *peer, uint64_t word, char *payload)
{
    if (peer->state == VBUF_CONN_FAILED || vbuf_word_port(word) >= VBUF_PORTS)
        return false;
    struct vbuf_port *port = &peer->ports[vbuf_word_port(word)];
    if (vbuf_word_sequence(word) != port->arrived)
        return false;
    port->arrived++;
    unsigned kind = vbuf_word_kind(word);
    if (kind == VBUF_WHOLE)
        return whole_arrived(peer, port, word, payload);
    if (port->id == VBUF_PORT_CONTROL)
        return false;
    if (kind == VBUF_PULL)
        return pull_arrived(peer, port, word, payload);
    return kind == VBUF_PIECE && piece_arrived(peer, port, word, payload);
}

static bool take_slot(struct vbuf_peer *peer, struct vbuf_header *header, size_t size)
{
    struct vbuf_incoming *in = &peer->conn.in;
    uint64_t word = atomic_load_explicit(&header->word, memory_order_relaxed);
    if (size < VBUF_HEADER || vbuf_word_size(word) > size - VBUF_HEADER ||
        !vbuf_stream_read_slot(&peer->conn, header))
        return false;

    /* Counted first, so that the answer to a control record acknowledges it. */
    bool control = vbuf_word_port(word) == VBUF_PORT_CONTROL;
    in->control += control;
    if (word & VBUF_MAY_STALL)
        vbuf_stall_expect(peer, VBUF_LINE);
    if (!record_arrived(peer, word, (char *)(header + 1)))
        return false;
    if (!control) {
        in->position += VBUF_LINE;
        vbuf_ring_count_slot(peer);
        vbuf_credit_earn(peer, VBUF_DATA_SLOTS / 2 * VBUF_LINE);
    } else if (in->control - in->control_told >= VBUF_CONTROL_SLOTS / 2 || peer->conn.parting) {
        vbuf_credit_owe(peer);
    }
    return true;
}

void vbuf_slot_arrived(struct vbuf_conn *conn, char *bytes, size_t size)
{
    struct vbuf_peer *peer = vbuf_peer_of(conn);
    if (!take_slot(peer, (struct vbuf_header *)bytes, size))
        vbuf_peer_garbled(peer);
}

void vbuf_slot_prefetch(struct vbuf_conn *conn, const char *bytes)
{
    enum { HEAD = 4 * VBUF_LINE };
    const struct vbuf_header *header = (const struct vbuf_header *)bytes;
    struct vbuf_pull pull;
    vbuf_peer_prefetch(vbuf_peer_of(conn));
    if (vbuf_word_kind(atomic_load_explicit(&header->word, memory_order_relaxed)) != VBUF_PULL)
        return;
    memcpy(&pull, header + 1, sizeof pull);
    const char *lent = conn->link->ops->map_buffer(conn, pull.address, HEAD);
    for (size_t at = 0; lent && at < HEAD; at += VBUF_LINE)
        __builtin_prefetch(lent + at);
}

int vbuf_inbox_deliver(struct vbuf_peer *peer, struct vbuf_port *port)
{
    int delivered = 0;
    for (; delivered < DELIVERY_TURN && vbuf_inbox_has_whole(port) && may_deliver(peer, port);
         delivered++) {
        /* Nothing arrives during a delivery, so nothing can overtake it. */
        struct vbuf_arrival *arrival =
            VBUF_OWNER(vbuf_list_pop(&port->inbox), struct vbuf_arrival, node);
        if (!deliver(peer, port, vbuf_word_tag(arrival->word), arrival->bytes, arrival->size))
            vbuf_peer_garbled(peer);
        vbuf_inbox_unpark(peer, arrival);
    }
    if (delivered && peer->conn.in.withheld)
        vbuf_credit_recount(peer);
    return delivered;
}

/* The word of the record that is next, if that is a usual one of the port, or else 0. */
VBUF_INLINE uint64_t peek_usual(struct vbuf_peer *peer, enum vbuf_port_id port,
                                struct vbuf_header **header)
{
    *header = vbuf_ring_next(&peer->conn.in);
    uint64_t word = vbuf_ring_peek(&peer->conn, *header);
    if (!vbuf_ring_is_usual(peer, port, word))
        return 0;
    if (peer->conn.in.is_busy) /* in a stream the sender is well ahead */
        __builtin_prefetch((char *)*header + VBUF_READ_AHEAD);
    return word;
}

/* Where it can, it lets go of the lock once for the whole run, and not once for each callback. */
static int take_messages(struct vbuf_peer *peer, int most)
{
    struct vbuf_context *context = peer->context;
    bool reads_alone = vbuf_ring_reads_alone(&peer->conn), suspended = false;
    struct vbuf_header *header;
    int taken = 0;
    for (uint64_t word; taken < most && (word = peek_usual(peer, VBUF_PORT_MESSAGE, &header));
         taken++) {
        peer->ports[VBUF_PORT_MESSAGE].arrived++;
        suspended = suspended || vbuf_lock_suspend(&context->lock);
        context->callbacks.receive(context->callbacks.user, peer, vbuf_word_tag(word), header + 1,
                                   vbuf_word_size(word));
        vbuf_lock_resume(&context->lock, suspended && !reads_alone);
        suspended = suspended && reads_alone;
        vbuf_ring_pass(&peer->conn, header, vbuf_word_size(word));
    }
    vbuf_lock_resume(&context->lock, suspended);
    return taken;
}

/* Once the last receive is met the program comes first, and may post one for the next message. */
static int take_tagged(struct vbuf_peer *peer, int most, bool had_receives)
{
    struct vbuf_context *context = peer->context;
    struct vbuf_header *header;
    int taken = peer->conn.mapped && peer->conn.in.is_busy ? vbuf_tagged_take_lines(peer, most) : 0;
    for (uint64_t word;
         taken < most && !(vbuf_list_empty(&context->posted.order) && had_receives) &&
         (word = peek_usual(peer, VBUF_PORT_TAGGED, &header));
         taken++) {
        peer->ports[VBUF_PORT_TAGGED].arrived++;
        vbuf_tagged_take(context, peer, vbuf_word_tag(word), header + 1, vbuf_word_size(word));
        vbuf_ring_pass(&peer->conn, header, vbuf_word_size(word));
    }
    return taken;
}

static int take_unusual(struct vbuf_peer *peer, struct vbuf_header *header, uint64_t word)
{
    if (word & VBUF_MAY_STALL)
        vbuf_stall_expect(peer, vbuf_ring_span(&peer->conn, vbuf_word_size(word)));
    if (vbuf_word_size(word) > peer->conn.in.largest || vbuf_word_port(word) == VBUF_PORT_CONTROL ||
        !record_arrived(peer, word, (char *)(header + 1))) {
        vbuf_peer_garbled(peer);
        return 0;
    }
    vbuf_ring_pass(&peer->conn, header, vbuf_word_size(word));
    return 1;
}

int vbuf_ring_poll(struct vbuf_peer *peer)
{
    struct vbuf_context *context = peer->context;
    struct vbuf_conn *conn = &peer->conn;
    bool had_receives = !vbuf_list_empty(&context->posted.order);
    int taken = 0;
    for (int run = 1; run && taken < RING_BATCH; taken += run) {
        struct vbuf_header *header = vbuf_ring_next(&conn->in);
        uint64_t word = vbuf_ring_peek(conn, header);
        if (!word)
            break;
        if (!context->serving && vbuf_ring_is_usual(peer, VBUF_PORT_MESSAGE, word))
            run = take_messages(peer, RING_BATCH - taken);
        else if (!context->serving && vbuf_ring_is_usual(peer, VBUF_PORT_TAGGED, word))
            run = take_tagged(peer, RING_BATCH - taken, had_receives);
        else
            run = take_unusual(peer, header, word);
        /* As in vbuf_ring_poll_once, looking past a lone record would delay the program. */
        if (vbuf_word_port(word) == VBUF_PORT_POLLED && !conn->in.is_busy) {
            taken += run;
            break;
        }
    }
    conn->in.is_busy = taken > 0;
    if (taken)
        vbuf_credit_earn(peer, conn->in.mask / 4);
    return taken;
}

int vbuf_ring_poll_other(struct vbuf_peer *peer, struct vbuf_header *header, uint64_t word)
{
    struct vbuf_conn *conn = &peer->conn;
    if (!vbuf_ring_is_usual(peer, VBUF_PORT_POLLED, word) || conn->in.is_busy ||
        peer->state == VBUF_CONN_FAILED)
        return vbuf_ring_poll(peer);
    peer->ports[VBUF_PORT_POLLED].arrived++;
    if (!vbuf_polled_arrived(peer, vbuf_word_tag(word), (char *)(header + 1),
                             vbuf_word_size(word))) {
        vbuf_peer_garbled(peer);
        return 0;
    }
    vbuf_ring_pass(conn, header, vbuf_word_size(word));
    vbuf_credit_earn(peer, conn->in.mask / 4);
    conn->in.is_busy = true;
    return 1;
}

void vbuf_ring_notified(struct vbuf_conn *conn, uint32_t position)
{
    if (vbuf_ring_announce(conn, position))
        vbuf_ring_poll(vbuf_peer_of(conn));
    else
        vbuf_peer_garbled(vbuf_peer_of(conn));
}

void vbuf_ring_drain(struct vbuf_peer *peer)
{
    uint64_t end = peer->conn.in.position + peer->conn.in.mask;
    peer->context->serving = true;
    while (peer->conn.in.ring && peer->conn.in.position <= end && vbuf_ring_poll(peer))
        continue;
    /* Requests that these would finish must not fail with the peer. */
    while (vbuf_inbox_deliver(peer, &peer->ports[VBUF_PORT_TAGGED]))
        continue;
    peer->context->serving = false;
}
