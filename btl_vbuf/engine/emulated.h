/*
 * Transfers that the target's CPU carries out: atomics, and gets and puts of memory that the link
 * cannot reach. They are messages, so each takes effect once, whatever breaks on the way.
 */
#ifndef VBUF_EMULATED_H
#define VBUF_EMULATED_H

#include "engine/peer.h"

/* Whether all of it has been sent. */
bool vbuf_emulated_issue(struct vbuf_transfer *transfer);
int vbuf_streams_advance(struct vbuf_peer *peer);
void vbuf_streams_discard(struct vbuf_peer *peer);
/* These act on what the peer has sent, and return whether it was sound. */
bool vbuf_emulated_apply(struct vbuf_peer *peer, const struct vbuf_rma_request *request,
                         uint64_t *old);
bool vbuf_emulated_atomic(struct vbuf_peer *peer, const struct vbuf_rma_request *request);
bool vbuf_emulated_fetch(struct vbuf_peer *peer, const struct vbuf_rma_request *request);
bool vbuf_emulated_answer(struct vbuf_peer *peer, const struct vbuf_answer *answer);
bool vbuf_emulated_store(struct vbuf_peer *peer, const struct vbuf_rma_range *range,
                         const char *bytes, size_t size);
bool vbuf_emulated_fetched(struct vbuf_peer *peer, const struct vbuf_rma_range *range,
                           const char *bytes, size_t size);
void vbuf_emulated_locally(struct vbuf_transfer *transfer);

#endif
