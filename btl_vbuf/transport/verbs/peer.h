/* A peer's record, and the marks that ask recovery to act on it. Marking destroys nothing. */
#ifndef VBUF_VERBS_PEER_H
#define VBUF_VERBS_PEER_H

#include "transport/verbs/types.h"

/* Creates it if need be. NULL when out of memory. */
struct verbs_peer *verbs_peer_for(struct vbuf_conn *conn);
/* It has no queue pair left. */
void verbs_peer_free(struct verbs_peer *peer);
/* Does nothing once done, or while the peer's address is unknown. */
void verbs_learn_paths(struct verbs_peer *peer);
/* Has the next service call look at the peer. */
void verbs_schedule(struct verbs_peer *peer);
/* Ends the epoch at the next service call. `blamed` is the queue pair at fault, if known. */
void verbs_break(struct verbs_peer *peer, struct verbs_qp *blamed, const char *reason);
void verbs_start_outage(struct verbs_peer *peer);

static inline uint64_t verbs_now(const struct verbs_peer *peer)
{
    return peer->verbs->link.host->now;
}

static inline bool verbs_is_up(const struct verbs_peer *peer)
{
    return peer->primary && peer->primary->state == VERBS_OPEN && !peer->broken;
}

#endif
