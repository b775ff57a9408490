/* A peer's record, and the marks that ask recovery to act on it. Marking destroys nothing. */
#ifndef VBUF_VERBS_PEER_H
#define VBUF_VERBS_PEER_H

#include "transport/verbs/types.h"

/* Creates it if need be. NULL when out of memory. */
struct verbs_peer *verbs_peer_for(struct vbuf_conn *conn);
/* For these two, it has no queue pair left. */
void verbs_peer_unpin(struct verbs_peer *peer, bool keeps_ring);
void verbs_peer_free(struct verbs_peer *peer);
/* Does nothing once done, or while the peer's address is unknown. */
void verbs_learn_paths(struct verbs_peer *peer);
/* Ends the epoch at the next service call. */
void verbs_hang_up(struct vbuf_conn *conn);
/* The same after a fault. `blamed` is the queue pair at fault, if known. */
void verbs_break(struct verbs_peer *peer, struct verbs_qp *blamed, const char *reason);
void verbs_start_outage(struct verbs_peer *peer);

static inline void verbs_wait_on(struct verbs_peer *peer, struct vbuf_list *list)
{
    vbuf_list_remove(&peer->work);
    vbuf_list_append(list, &peer->work);
}

/* Has the next service call look at the peer. */
static inline void verbs_schedule(struct verbs_peer *peer)
{
    verbs_wait_on(peer, &peer->verbs->pending);
}

static inline const struct verbs_listener *verbs_listener_of(const struct verbs_peer *peer,
                                                             const struct verbs_path *path)
{
    const struct verbs_address *address = peer->conn->address;
    return &address->rail[path->remote_rail].address[path->remote_address];
}

static inline uint64_t verbs_now(const struct verbs_peer *peer)
{
    return peer->verbs->link.host->now;
}

static inline bool verbs_is_up(const struct verbs_peer *peer)
{
    return peer->primary && peer->primary->state == VERBS_OPEN && !peer->broken;
}

#endif
