/*
 * Gets and puts by the link's own means. A transfer is cut into chunks, and our side of each is
 * registered just before it is posted, so that registering one overlaps moving the one before.
 */
#ifndef VBUF_TRANSFER_H
#define VBUF_TRANSFER_H

#include "engine/peer.h"

/* vbuf_transfer_start for one of the engine's own. */
void vbuf_transfer_begin(struct vbuf_peer *peer, struct vbuf_transfer *transfer);
/*
 * Tries a get or put that a node mate would not help with. A transfer's queues and chunks would
 * cost a third as much as a short system call. If false, it is still to be done.
 */
bool vbuf_copy_at_once(struct vbuf_peer *peer, enum vbuf_opcode opcode, void *local,
                       uint64_t remote, size_t size);
/* For a pull. */
void vbuf_transfer_queue(struct vbuf_peer *peer, struct vbuf_transfer *transfer);
int vbuf_transfers_advance(struct vbuf_peer *peer);
/* The peer is closed, so they finish as failed. */
void vbuf_transfers_abort(struct vbuf_peer *peer);
/* The link's `transferred` event. */
void vbuf_chunk_transferred(struct vbuf_rdma *rdma, enum vbuf_outcome outcome);

#endif
