/*
 * Sends an atomic on its way: to the peer's adapter where that is allowed and coherent with its
 * processors, and otherwise as a message. Only a lone atomic takes the adapter, and later ones wait
 * for it, so that all keep their order.
 */
#ifndef VBUF_ATOMIC_H
#define VBUF_ATOMIC_H

#include "engine/peer.h"

/* False if it has to wait. */
bool vbuf_atomic_issue(struct vbuf_transfer *transfer);
/* The link's `transferred` event, for one that the adapter was to do. */
void vbuf_atomic_ended(struct vbuf_transfer *transfer, enum vbuf_outcome outcome);

#endif
