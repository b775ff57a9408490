#include "transport/verbs/peer.h"
#include "transport/verbs/paths.h"

#include <stdlib.h>

struct verbs_peer *verbs_peer_for(struct vbuf_conn *conn)
{
    struct verbs_link *verbs = verbs_link_of(conn->link);
    if (conn->state)
        return conn->state;
    struct verbs_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    peer->conn = conn;
    peer->verbs = verbs;
    peer->last_error = "our calls get no answer";
    vbuf_list_init(&peer->qps);
    vbuf_list_init(&peer->work);
    return conn->state = peer;
}

void verbs_peer_unpin(struct verbs_peer *peer, bool keeps_ring)
{
    if (peer->more_receives.base && !keeps_ring)
        vbuf_packer_give(&peer->verbs->receive_blocks, &peer->more_receives);
    if (!peer->page)
        return;
    vbuf_packer_give(&peer->verbs->peer_blocks, &peer->block);
    peer->page = NULL;
    vbuf_list_remove(&peer->node);
    peer->verbs->admitted--;
}

void verbs_peer_free(struct verbs_peer *peer)
{
    verbs_peer_unpin(peer, false);
    vbuf_list_remove(&peer->work);
    free(peer);
}

void verbs_learn_paths(struct verbs_peer *peer)
{
    if (!peer->path_count && peer->conn->address)
        peer->path_count = verbs_paths_find(peer->verbs, peer->conn->address, peer->paths);
}

/* What is posted until the epoch ends goes nowhere, and is replayed with the rest. */
void verbs_hang_up(struct vbuf_conn *conn)
{
    struct verbs_peer *peer = conn->state;
    peer->broken = true;
    verbs_schedule(peer);
    vbuf_link_wake(conn->link->host);
}

void verbs_break(struct verbs_peer *peer, struct verbs_qp *blamed, const char *reason)
{
    if (peer->broken)
        return;
    VBUF_LOG(peer->verbs->link.host->config, VBUF_LOG_PEERS, "rank %u: the connection broke: %s",
             (uint32_t)peer->conn->name, reason);
    peer->last_error = reason;
    verbs_learn_paths(peer);
    for (unsigned i = 0; blamed && i < peer->path_count; i++)
        if (peer->paths[i].rail == blamed->rail &&
            peer->paths[i].remote_rail == blamed->remote_rail)
            verbs_path_back_off(&peer->paths[i], verbs_now(peer));
    verbs_hang_up(peer->conn);
}

void verbs_start_outage(struct verbs_peer *peer)
{
    if (!peer->in_outage)
        peer->outage_since = verbs_now(peer);
    peer->in_outage = true;
}
