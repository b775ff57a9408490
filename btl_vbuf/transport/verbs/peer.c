#include "transport/verbs/peer.h"
#include "transport/verbs/paths.h"

#include <stdlib.h>

struct verbs_peer *verbs_peer_for(struct vbuf_conn *conn)
{
    struct verbs_link *verbs = verbs_link_of(conn->link);
    if (conn->state)
        return conn->state;
    struct verbs_peer *peer = calloc(1, sizeof *peer);
    if (!peer || !vbuf_packer_take(&verbs->peer_blocks, &peer->block)) {
        free(peer);
        return NULL;
    }
    peer->conn = conn;
    peer->verbs = verbs;
    peer->page = (struct verbs_page *)peer->block.base;
    peer->last_error = "our calls get no answer";
    vbuf_list_init(&peer->qps);
    vbuf_list_init(&peer->work);
    vbuf_list_append(&verbs->peers, &peer->node);
    verbs->peer_count++;
    conn->slots = peer->page->outgoing[0];
    conn->mailbox = &peer->page->mailbox;
    return conn->state = peer;
}

void verbs_peer_free(struct verbs_peer *peer)
{
    vbuf_packer_give(&peer->verbs->peer_blocks, &peer->block);
    if (peer->more_receives.base)
        vbuf_packer_give(&peer->verbs->receive_blocks, &peer->more_receives);
    vbuf_list_remove(&peer->work);
    vbuf_list_remove(&peer->node);
    peer->verbs->peer_count--;
    free(peer);
}

void verbs_learn_paths(struct verbs_peer *peer)
{
    if (!peer->path_count && peer->conn->address)
        peer->path_count = verbs_paths_find(peer->verbs, peer->conn->address, peer->paths);
}

void verbs_schedule(struct verbs_peer *peer)
{
    vbuf_list_remove(&peer->work);
    vbuf_list_append(&peer->verbs->pending, &peer->work);
}

/* What is posted until the epoch ends goes nowhere, and is replayed with the rest. */
void verbs_break(struct verbs_peer *peer, struct verbs_qp *blamed, const char *reason)
{
    if (peer->broken)
        return;
    VBUF_LOG(peer->verbs->link.host->config, VBUF_LOG_PEERS, "rank %u: the connection broke: %s",
             (uint32_t)peer->conn->name, reason);
    peer->broken = true;
    peer->last_error = reason;
    verbs_learn_paths(peer);
    for (unsigned i = 0; blamed && i < peer->path_count; i++)
        if (peer->paths[i].rail == blamed->rail &&
            peer->paths[i].remote_rail == blamed->remote_rail)
            verbs_path_back_off(&peer->paths[i], verbs_now(peer));
    verbs_schedule(peer);
    vbuf_link_wake(peer->verbs->link.host);
}

void verbs_start_outage(struct verbs_peer *peer)
{
    if (!peer->in_outage)
        peer->outage_since = verbs_now(peer);
    peer->in_outage = true;
}
