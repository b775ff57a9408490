/* Which way a tagged send goes. docs/internals/design.md has the table. */
#ifndef VBUF_TAGGED_ROUTE_H
#define VBUF_TAGGED_ROUTE_H

#include "engine/peer.h"

/* In a crowd on a node, a message of this size is not worth a copy in the pool. */
enum { VBUF_CROWDS_FROM = 4096 };

/* Once for each send, before the other calls. */
void vbuf_route_consider(struct vbuf_request *send);
bool vbuf_route_is_eager(const struct vbuf_request *send);
/* Once for a send that is not, when its buffer has been exposed. */
void vbuf_route_consider_offer(struct vbuf_request *send);
/* Bytes of the send go, or will go, through the ring. */
void vbuf_route_note_stream(const struct vbuf_request *send);
/* The service thread has had to stream for a program that computes. */
void vbuf_route_note_absence(struct vbuf_peer *peer);

#endif
