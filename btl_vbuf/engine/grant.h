/*
 * How rings follow the traffic. A busy sender asks for one, and the receiver grants it while budget
 * lasts. A rank that is short of room twice for the same peer frees a ring that lay idle in
 * between: the receiver recalls it, and the sender returns it unless it has written more meanwhile.
 */
#ifndef VBUF_GRANT_H
#define VBUF_GRANT_H

#include "engine/peer.h"

/* The largest record that we write into a ring. */
static inline size_t vbuf_ring_payload(const struct vbuf_config *config)
{
    return vbuf_max(config->max_send_size, VBUF_SLOT_PAYLOAD);
}

/* Asks if the peer has become busy enough. Call it after sending. */
void vbuf_ring_ask(struct vbuf_peer *peer);
/* Asks the peer for its ring here, if it has one. */
void vbuf_ring_recall(struct vbuf_peer *peer);
/* Asks the peer to recall ours, if we have one. */
void vbuf_ring_give_up(struct vbuf_peer *peer);

/* Counts a data slot from the peer towards its share of the traffic. */
static inline void vbuf_ring_count_slot(struct vbuf_peer *peer)
{
    if (!peer->slots_mark.own++)
        peer->slots_mark.all = peer->context->slots_taken;
    peer->context->slots_taken++;
}

/* These return false if the peer's message is garbled. The first turns it into our answer. */
bool vbuf_ring_grant(struct vbuf_peer *peer, struct vbuf_ring_terms *terms);
bool vbuf_ring_granted(struct vbuf_peer *peer, const struct vbuf_ring_terms *terms);
bool vbuf_ring_recalled(struct vbuf_peer *peer, uint64_t position);
bool vbuf_ring_returned(struct vbuf_peer *peer, uint64_t position);
/* For a peer that is closed. */
void vbuf_rings_forget(struct vbuf_peer *peer);

#endif
