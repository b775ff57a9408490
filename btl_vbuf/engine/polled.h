/*
 * One-sided operations that a node mate carries out as it polls, where that costs less than a
 * system call or a wake-up. A large one goes in pieces, each with a request, so that the two copies
 * overlap. The target claims each request before it acts. If it stays silent, the origin withdraws
 * what is unclaimed and takes the way that needs no polling target.
 */
#ifndef VBUF_POLLED_H
#define VBUF_POLLED_H

#include "engine/peer.h"

/* Whether the transfer has gone this way. */
bool vbuf_polled_try(struct vbuf_transfer *transfer);
/* Call it in each turn while requests are unanswered. */
bool vbuf_polled_is_overdue(struct vbuf_peer *peer);
/* Moves the transfers that the target will now ignore to a new list. Each resumes at `issued`. */
void vbuf_polled_withdraw(struct vbuf_peer *peer, struct vbuf_list *withdrawn);
/* For a peer that is closed. The caller ends the transfers. */
void vbuf_polled_forget(struct vbuf_peer *peer);
/* Takes any record of the polled port. False if it is garbled. */
bool vbuf_polled_arrived(struct vbuf_peer *peer, uint8_t kind, const char *bytes, size_t size);

#endif
