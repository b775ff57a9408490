/* Words a failure and holds it for the next progress call. Each peer fails once. */
#ifndef VBUF_FAILURE_H
#define VBUF_FAILURE_H

#include "engine/peer.h"

/* The next progress call reports it, and then the service thread closes the peer. */
void vbuf_peer_fail(struct vbuf_peer *peer, const char *cause);
/* For a rank that may have left in good order without telling us. Only a later use fails. */
void vbuf_peer_lose_quietly(struct vbuf_peer *peer, const char *cause);
void vbuf_peer_garbled(struct vbuf_peer *peer);
void vbuf_peer_left_early(struct vbuf_peer *peer);
void vbuf_fail(struct vbuf_context *context, const char *message);
void vbuf_out_of_memory(struct vbuf_context *context);

#endif
