/*
 * Arrivals that cannot be delivered in place are parked in their port's inbox: behind a pull or
 * pieces, or while the service thread stands in for the program. A full inbox withholds credit.
 */
#ifndef VBUF_INBOX_H
#define VBUF_INBOX_H

#include "engine/peer.h"

struct vbuf_arrival {
    struct vbuf_list node;
    uint32_t size, filled;
    uint64_t word;
    struct vbuf_list pull;
    uint64_t position; /* of a pull's record */
    struct vbuf_transfer transfer;
    struct vbuf_header header; /* a pull reads this and the bytes in one go */
    char bytes[];
};

_Static_assert(offsetof(struct vbuf_arrival, bytes) ==
                   offsetof(struct vbuf_arrival, header) + VBUF_HEADER,
               "a pull lands in one piece");

/* NULL, with the failure reported, if the heap is exhausted. */
struct vbuf_arrival *vbuf_inbox_park(struct vbuf_peer *peer, struct vbuf_port *port, uint64_t word,
                                     size_t size);
/* Takes NULL for an arrival, and then returns false. */
bool vbuf_inbox_append(struct vbuf_peer *peer, struct vbuf_port *port, struct vbuf_arrival *arrival,
                       const char *bytes, size_t size);
void vbuf_inbox_unpark(struct vbuf_peer *peer, struct vbuf_arrival *arrival);
/* A message from ourselves. False if it has to wait until others have been delivered. */
bool vbuf_loop_back(struct vbuf_peer *peer, struct vbuf_port *port, uint8_t tag, const char *bytes,
                    size_t size);
/* Frees the arrivals that can never be delivered, or all of them. */
void vbuf_inbox_discard(struct vbuf_peer *peer, struct vbuf_port *port, bool all);
/* Works out again how much credit is withheld. */
void vbuf_credit_recount(struct vbuf_peer *peer);

static inline bool vbuf_inbox_has_whole(const struct vbuf_port *port)
{
    const struct vbuf_arrival *first = VBUF_OWNER(port->inbox.next, struct vbuf_arrival, node);
    return !vbuf_list_empty(&port->inbox) && first->filled == first->size;
}

#endif
