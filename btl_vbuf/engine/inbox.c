#include "engine/inbox.h"
#include "engine/credit.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_PARKED = 4 * 1024 * 1024, /* bytes of one peer's, beyond which it gets no credit */
    MOST_PARKED_IN_ALL = 4 * MOST_PARKED,
};

/* Over the common bound only a peer with a whole message counts: its delivery frees the credit. */
static bool has_parked_too_much(const struct vbuf_peer *peer)
{
    if (peer->conn.parting)
        return false;
    return peer->parked_bytes > MOST_PARKED ||
           (peer->context->parked_bytes > MOST_PARKED_IN_ALL &&
            (vbuf_inbox_has_whole(&peer->ports[VBUF_PORT_MESSAGE]) ||
             vbuf_inbox_has_whole(&peer->ports[VBUF_PORT_BULK]) ||
             vbuf_inbox_has_whole(&peer->ports[VBUF_PORT_TAGGED])));
}

void vbuf_credit_recount(struct vbuf_peer *peer)
{
    struct vbuf_incoming *in = &peer->conn.in;
    bool full = has_parked_too_much(peer);
    bool pulling = !vbuf_list_empty(&peer->unlanded);
    uint64_t credit = pulling ? VBUF_OWNER(peer->unlanded.next, struct vbuf_arrival, pull)->position
                              : in->position;
    in->withheld = full || pulling;
    if (!full && credit > in->told && credit >= in->credit) {
        in->credit = credit;
        vbuf_credit_owe(peer);
    }
}

struct vbuf_arrival *vbuf_inbox_park(struct vbuf_peer *peer, struct vbuf_port *port, uint64_t word,
                                     size_t size)
{
    struct vbuf_arrival *arrival = malloc(sizeof *arrival + size);
    if (!arrival) {
        vbuf_out_of_memory(peer->context);
        return NULL;
    }
    arrival->size = size;
    arrival->filled = 0;
    arrival->word = word;
    vbuf_list_init(&arrival->pull);
    vbuf_list_append(&port->inbox, &arrival->node);
    peer->parked_bytes += sizeof *arrival + size;
    peer->context->parked_bytes += sizeof *arrival + size;
    vbuf_credit_now(&peer->conn.in);
    if (has_parked_too_much(peer))
        peer->conn.in.withheld = true;
    return arrival;
}

void vbuf_inbox_unpark(struct vbuf_peer *peer, struct vbuf_arrival *arrival)
{
    peer->parked_bytes -= sizeof *arrival + arrival->size;
    peer->context->parked_bytes -= sizeof *arrival + arrival->size;
    vbuf_list_remove(&arrival->pull);
    vbuf_list_remove(&arrival->node);
    free(arrival);
}

bool vbuf_inbox_append(struct vbuf_peer *peer, struct vbuf_port *port, struct vbuf_arrival *arrival,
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
    return peer->parked_bytes <= MOST_PARKED &&
           vbuf_inbox_append(peer, port, vbuf_inbox_park(peer, port, word, size), bytes, size);
}

void vbuf_inbox_discard(struct vbuf_peer *peer, struct vbuf_port *port, bool all)
{
    VBUF_LIST_EACH (node, &port->inbox) {
        struct vbuf_arrival *arrival = VBUF_OWNER(node, struct vbuf_arrival, node);
        all = all || arrival->filled < arrival->size;
        if (all)
            vbuf_inbox_unpark(peer, arrival);
    }
}
