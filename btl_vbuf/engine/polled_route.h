/*
 * Chooses how a get or put reaches a node mate that polls. The ring takes two copies and a round
 * trip. For a lone operation of some size, one copy by the kernel is faster on some machines, so
 * the two ways race. In a burst the round trips overlap, and the ring leads. With more ranks than
 * cores the target may have to wait for one, so there small operations race too, by their mean
 * time.
 *
 * An update is a get and then a put of the same bytes, which is how osc/rdma accumulates. The get
 * decides whose cache holds the bytes, so both halves go one way and are timed together. The target
 * gets no share in the kernel's copy, which would only draw the bytes to its cache and back.
 */
#ifndef VBUF_POLLED_ROUTE_H
#define VBUF_POLLED_ROUTE_H

#include "engine/peer.h"

enum { VBUF_RACED_ABOVE = 128 }; /* bytes */

static inline bool vbuf_route_has_choice(const struct vbuf_transfer *transfer)
{
    const struct vbuf_conn *conn = &transfer->peer->conn;
    return conn->mapped && transfer->opcode <= VBUF_PUT &&
           (transfer->size > VBUF_RACED_ABOVE || conn->link->crowding);
}

/* Returns `is_update`. */
bool vbuf_route_note_update(const struct vbuf_transfer *transfer);
/* It may set `race`. The transfer then ends with vbuf_route_record_time. */
bool vbuf_route_takes_system_call(struct vbuf_transfer *transfer);
void vbuf_route_record_time(const struct vbuf_transfer *transfer);

#endif
