/*
 * Finds out whether RDMA really reaches a host, while its ranks can still be left to another
 * transport. One connection decides for all ranks of a host.
 */
#ifndef VBUF_TRIAL_H
#define VBUF_TRIAL_H

#include "engine/peer.h"

/* The trouble is NULL if the peer's host has answered. */
void vbuf_trial_end(struct vbuf_peer *peer, const char *trouble);
void vbuf_trials_destroy(struct vbuf_context *context);

#endif
