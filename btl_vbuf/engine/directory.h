/* Finds a peer by its name or address, and starts to connect to it. */
#ifndef VBUF_DIRECTORY_H
#define VBUF_DIRECTORY_H

#include "engine/peer.h"

/* A relayed one only borrows the link's pool, and cannot be found by its name. */
struct vbuf_peer *vbuf_peer_create(struct vbuf_context *context, struct vbuf_link *link,
                                   uint64_t name, bool relayed);
/* Its address has been filled in. */
void vbuf_peer_learn(struct vbuf_peer *peer);
void vbuf_peer_contact(struct vbuf_peer *peer);
/* The link's `accept` event. */
struct vbuf_conn *vbuf_peer_accept(struct vbuf_link *link, uint64_t name);
/* For one that is closed, and has nothing parked. */
void vbuf_peer_free(struct vbuf_peer *peer);

#endif
