/* Decodes the engine's own messages, and carries the introduction and the FIN. */
#ifndef VBUF_CONTROL_H
#define VBUF_CONTROL_H

#include "engine/peer.h"

/* Acts on a message of the control or copy port. False if it is garbled. */
bool vbuf_control_arrived(struct vbuf_peer *peer, uint8_t tag, const char *bytes, size_t size);
void vbuf_introduce(struct vbuf_peer *peer);
void vbuf_send_fin_when_drained(struct vbuf_peer *peer);

#endif
