/* How a busy peer gets a ring: the sender asks, and the receiver grants one while budget lasts. */
#ifndef VBUF_GRANT_H
#define VBUF_GRANT_H

#include "engine/peer.h"

/* Asks if the peer has become busy enough. Call it after sending. */
void vbuf_ring_ask(struct vbuf_peer *peer);
/* These return false if the terms are garbled. The first turns them into our answer. */
bool vbuf_ring_grant(struct vbuf_peer *peer, struct vbuf_ring_terms *terms);
bool vbuf_ring_granted(struct vbuf_peer *peer, const struct vbuf_ring_terms *terms);
/* Stops polling the peer's ring, if it has one. */
void vbuf_ring_revoke(struct vbuf_peer *peer);

#endif
