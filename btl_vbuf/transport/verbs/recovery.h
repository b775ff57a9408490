/* Keeps each peer connected: chooses paths, probes, reconnects, and gives up in time. */
#ifndef VBUF_VERBS_RECOVERY_H
#define VBUF_VERBS_RECOVERY_H

#include "transport/verbs/types.h"

bool verbs_peer_connect(struct vbuf_conn *conn);
void verbs_peer_close(struct vbuf_conn *conn);
unsigned verbs_service(struct vbuf_link *link);

#endif
