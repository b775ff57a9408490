/* What the engine does when a link reports that a peer is up, down or lost. */
#ifndef VBUF_CONNECTION_H
#define VBUF_CONNECTION_H

#include "engine/peer.h"

extern const struct vbuf_link_events vbuf_peer_events;

void vbuf_peer_close(struct vbuf_peer *peer);
void vbuf_peers_destroy(struct vbuf_context *context);

#endif
