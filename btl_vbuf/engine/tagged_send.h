/*
 * The sending side of tagged messages. A send that cannot go yet waits as a request, uncopied.
 * Small ones go eagerly. Others are offered, and then the receiver gets the bytes or asks for them.
 */
#ifndef VBUF_TAGGED_SEND_H
#define VBUF_TAGGED_SEND_H

#include "engine/request.h"

/* Sends what the peer's requests have for it, as far as credit goes. */
int vbuf_tagged_advance(struct vbuf_peer *peer);
/* Has a receive ask for its bytes. */
void vbuf_tagged_accept(struct vbuf_request *receive);
/* False if it is garbled. */
bool vbuf_tagged_accepted(struct vbuf_peer *peer, const struct vbuf_acceptance *acceptance);

#endif
