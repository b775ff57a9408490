/*
 * Bounds what waits on a peer. Work counts from when it is queued until its callback, so room comes
 * back only inside a callback. That is where Open MPI retries what we refused, oldest first.
 */
#ifndef VBUF_BACKLOG_H
#define VBUF_BACKLOG_H

#include "engine/peer.h"

bool vbuf_is_in_callback(const struct vbuf_context *context);
void vbuf_backlog_add_send(struct vbuf_peer *peer, struct vbuf_buffer *buffer);
void vbuf_backlog_remove_send(const struct vbuf_buffer *buffer);
bool vbuf_backlog_refuses(const struct vbuf_peer *peer, enum vbuf_refusal refusal);
void vbuf_backlog_add_transfer(const struct vbuf_transfer *transfer);
void vbuf_backlog_remove_transfer(const struct vbuf_transfer *transfer);
/* Its callback follows in the next progress call, or at once for one of the engine's own. */
void vbuf_transfer_finish(struct vbuf_transfer *transfer);

#endif
