/*
 * Connects two processes of one host. Each sends the other its segment once, in a request or in the
 * reply to one. Requests that cross need no reply and no tie-break.
 */
#ifndef VBUF_SHM_HANDSHAKE_H
#define VBUF_SHM_HANDSHAKE_H

#include "transport/shm/types.h"

bool shm_connect(struct vbuf_conn *conn);
/* Receives and sends connect data. Returns the milliseconds until it is due again. */
unsigned shm_handshake(struct shm_link *shm);

#endif
