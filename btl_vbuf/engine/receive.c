/*
 * Records on their way in. A message is delivered in place if it can be. Otherwise it is parked in
 * its port's inbox: behind a pull or pieces, or while the service thread stands in for the program.
 */
#include "engine/engine.h"
#include "util/shortage.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_PARKED = 4 * 1024 * 1024, /* bytes of one peer's, beyond which it gets no credit */
    MOST_PARKED_IN_ALL = 4 * MOST_PARKED,
    DELIVERY_TURN = 64,
};

struct arrival {
    struct vbuf_list node;
    uint32_t size, filled;
    uint64_t word;
    struct vbuf_list pull;
    uint64_t position; /* of a pull's record */
    struct vbuf_transfer transfer;
    struct vbuf_header header; /* a pull reads this and the bytes in one go */
    char bytes[];
};

_Static_assert(offsetof(struct arrival, bytes) == offsetof(struct arrival, header) + VBUF_HEADER,
               "a pull lands in one piece");

/* Over the common bound only a peer with a whole message counts: its delivery frees the credit. */
static bool has_parked_too_much(const struct vbuf_peer *peer)
{
    if (peer->conn.parting)
        return false;
    return peer->in.parked_bytes > MOST_PARKED ||
           (peer->context->parked_bytes > MOST_PARKED_IN_ALL &&
            (vbuf_inbox_has_whole(&peer->ports[VBUF_PORT_MESSAGE]) ||
             vbuf_inbox_has_whole(&peer->ports[VBUF_PORT_BULK])));
}

void vbuf_credit_recount(struct vbuf_peer *peer)
{
    struct vbuf_incoming *in = &peer->in;
    bool full = has_parked_too_much(peer);
    bool pulling = !vbuf_list_empty(&in->pulls);
    uint64_t credit =
        pulling ? VBUF_OWNER(in->pulls.next, struct arrival, pull)->position : in->position;
    in->withheld = full || pulling;
    if (!full && credit > in->credit) {
        in->credit = credit;
        vbuf_credit_owe(peer);
    }
}

static struct arrival *park(struct vbuf_peer *peer, struct vbuf_port *port, uint64_t word,
                            size_t size)
{
    struct arrival *arrival = malloc(sizeof *arrival + size);
    if (!arrival) {
        vbuf_out_of_memory(peer->context);
        return NULL;
    }
    arrival->size = size;
    arrival->filled = 0;
    arrival->word = word;
    vbuf_list_init(&arrival->pull);
    vbuf_list_append(&port->inbox, &arrival->node);
    peer->in.parked_bytes += sizeof *arrival + size;
    peer->context->parked_bytes += sizeof *arrival + size;
    if (has_parked_too_much(peer))
        peer->in.withheld = true;
    return arrival;
}

static void unpark(struct vbuf_peer *peer, struct arrival *arrival)
{
    peer->in.parked_bytes -= sizeof *arrival + arrival->size;
    peer->context->parked_bytes -= sizeof *arrival + arrival->size;
    vbuf_list_remove(&arrival->pull);
    vbuf_list_remove(&arrival->node);
    free(arrival);
}

static bool append(struct vbuf_peer *peer, struct vbuf_port *port, struct arrival *arrival,
                   const char *bytes, size_t size)
{
    if (!arrival)
        return false;
    memcpy(arrival->bytes + arrival->filled, bytes, size);
    arrival->filled += size;
    if (arrival->filled == arrival->size)
        vbuf_schedule(peer, port->id);
    return true;
}

bool vbuf_loop_back(struct vbuf_peer *peer, struct vbuf_port *port, uint8_t tag, const char *bytes,
                    size_t size)
{
    uint64_t word = vbuf_word(VBUF_WHOLE, port->id, 0, tag, size);
    return peer->in.parked_bytes <= MOST_PARKED &&
           append(peer, port, park(peer, port, word, size), bytes, size);
}

static bool may_deliver(const struct vbuf_peer *peer, const struct vbuf_port *port)
{
    return port->id >= VBUF_PORT_COPY || !peer->context->serving || peer->context->leaving;
}

static bool deliver(struct vbuf_peer *peer, const struct vbuf_port *port, uint8_t tag, char *bytes,
                    size_t size)
{
    struct vbuf_context *context = peer->context;
    if (port->id >= VBUF_PORT_COPY)
        return vbuf_control_arrived(peer, tag, bytes, size);
    if (!context->leaving)
        vbuf_deliver(peer, tag, bytes, size);
    return true;
}

static bool whole_arrived(struct vbuf_peer *peer, struct vbuf_port *port, uint64_t word,
                          char *bytes)
{
    size_t size = vbuf_word_size(word);
    if (vbuf_list_empty(&port->inbox) && may_deliver(peer, port))
        return deliver(peer, port, vbuf_word_tag(word), bytes, size);
    return append(peer, port, park(peer, port, word, size), bytes, size);
}

static void pull_landed(struct vbuf_transfer *transfer)
{
    struct arrival *arrival = VBUF_OWNER(transfer, struct arrival, transfer);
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

    if (peer->mapped) {
        char *lent =
            peer->conn.link->ops->map_buffer(&peer->conn, pull.address, VBUF_HEADER + pull.size);
        if (!lent && errno == ENOMEM)
            vbuf_peer_fail(peer, vbuf_shortage_text(errno));
        vbuf_credit_promptly(peer, peer->in.position + VBUF_LINE);
        return lent && ((struct vbuf_header *)lent)->word == word &&
               whole_arrived(peer, port, word, lent + VBUF_HEADER);
    }
    struct arrival *arrival = park(peer, port, word, pull.size);
    if (!arrival)
        return false;
    arrival->position = peer->in.position;
    vbuf_list_append(&peer->in.pulls, &arrival->pull);
    peer->in.withheld = true;
    arrival->transfer = (struct vbuf_transfer){.opcode = VBUF_GET,
                                               .local = &arrival->header,
                                               .remote = pull.address,
                                               .remote_key.key = pull.key,
                                               .size = VBUF_HEADER + pull.size,
                                               .done = pull_landed,
                                               .internal = true};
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
        return append(peer, port, park(peer, port, word, piece.total), payload + sizeof piece,
                      size);
    if (vbuf_list_empty(&port->inbox))
        return false;
    struct arrival *arrival = VBUF_OWNER(port->inbox.prev, struct arrival, node);
    return arrival->size == piece.total && arrival->filled == piece.offset &&
           append(peer, port, arrival, payload + sizeof piece, size);
}

bool vbuf_record_arrived(struct vbuf_peer *peer, uint64_t word, char *payload)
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
    struct vbuf_outgoing *out = &peer->out;
    struct vbuf_incoming *in = &peer->in;
    uint64_t word = atomic_load_explicit(&header->word, memory_order_relaxed);
    if (size < VBUF_HEADER || vbuf_word_size(word) > size - VBUF_HEADER)
        return false;
    if (!peer->mapped &&
        !(vbuf_credit_accept(&out->acknowledged, out->position, header->credit) &&
          vbuf_credit_accept(&out->control_acknowledged, out->control, header->control_credit)))
        return false;

    /* Counted first, so that the answer to a control record acknowledges it. */
    bool control = vbuf_word_port(word) == VBUF_PORT_CONTROL;
    in->control += control;
    if (word & VBUF_MAY_STALL)
        vbuf_stall_expect(peer, VBUF_LINE);
    if (!vbuf_record_arrived(peer, word, (char *)(header + 1)))
        return false;
    if (!control) {
        in->position += VBUF_LINE;
        vbuf_credit_earn(peer, VBUF_DATA_SLOTS / 2 * VBUF_LINE);
    } else if (in->control - in->control_told >= VBUF_CONTROL_SLOTS / 2 || peer->conn.parting) {
        vbuf_credit_owe(peer);
    }
    return true;
}

void vbuf_slot_arrived(struct vbuf_conn *conn, char *bytes, size_t size)
{
    struct vbuf_peer *peer = VBUF_OWNER(conn, struct vbuf_peer, conn);
    if (!take_slot(peer, (struct vbuf_header *)bytes, size))
        vbuf_peer_garbled(peer);
}

bool vbuf_inbox_has_whole(const struct vbuf_port *port)
{
    const struct arrival *first = VBUF_OWNER(port->inbox.next, struct arrival, node);
    return !vbuf_list_empty(&port->inbox) && first->filled == first->size;
}

int vbuf_inbox_deliver(struct vbuf_peer *peer, struct vbuf_port *port)
{
    int delivered = 0;
    for (; delivered < DELIVERY_TURN && vbuf_inbox_has_whole(port) && may_deliver(peer, port);
         delivered++) {
        /* Nothing arrives during a delivery, so nothing can overtake it. */
        struct arrival *arrival = VBUF_OWNER(vbuf_list_pop(&port->inbox), struct arrival, node);
        if (!deliver(peer, port, vbuf_word_tag(arrival->word), arrival->bytes, arrival->size))
            vbuf_peer_garbled(peer);
        unpark(peer, arrival);
    }
    if (delivered && peer->in.withheld)
        vbuf_credit_recount(peer);
    return delivered;
}

void vbuf_inbox_discard(struct vbuf_peer *peer, struct vbuf_port *port, bool all)
{
    VBUF_LIST_EACH (node, &port->inbox) {
        struct arrival *arrival = VBUF_OWNER(node, struct arrival, node);
        all = all || arrival->filled < arrival->size;
        if (all)
            unpark(peer, arrival);
    }
}
