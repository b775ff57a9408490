#include "transport/verbs/room.h"
#include "transport/verbs/peer.h"

enum { CLOSED_AT_ONCE = 8 }; /* one in so many of the connections */

bool verbs_admit(struct verbs_peer *peer, bool is_calling)
{
    struct verbs_link *verbs = peer->verbs;
    if (peer->page)
        return true;
    if ((is_calling ? verbs->admitted >= verbs->most_admitted : !verbs_has_room_to_call(verbs)) ||
        !vbuf_packer_take(&verbs->peer_blocks, &peer->block)) {
        verbs_want_room(verbs);
        return false;
    }
    peer->page = (struct verbs_page *)peer->block.base;
    verbs->link.host->events->attach(peer->conn, peer->page->outgoing[0], &peer->page->mailbox);
    vbuf_list_append(&verbs->peers, &peer->node);
    verbs->admitted++;
    return true;
}

void verbs_dismiss(struct verbs_peer *peer)
{
    VBUF_ASSERT(vbuf_list_empty(&peer->qps));
    if (!peer->page || !peer->verbs->link.host->events->detach(peer->conn))
        return;
    peer->verbs->closing -= peer->verbs->closing > 0;
    verbs_peer_unpin(peer, peer->conn->in.ring != NULL);
}

bool verbs_may_make_qp(const struct verbs_link *verbs, enum verbs_role role)
{
    uint32_t for_messages = vbuf_max(verbs->planned_peers, verbs->admitted);
    return verbs->link.host->counters->queue_pairs < verbs->most_qps &&
           (role != VERBS_STRIPE || verbs->stripes + for_messages < verbs->most_qps);
}

bool verbs_make_room(struct verbs_link *verbs)
{
    const struct vbuf_link_host *host = verbs->link.host;
    bool is_awaited = !vbuf_list_empty(&verbs->unadmitted) && !verbs_has_room_to_call(verbs);
    if (!is_awaited && host->now >= verbs->wants_room_until &&
        verbs->admitted + verbs->kept_for_callers <= verbs->most_admitted)
        return false;
    if (host->now >= verbs->closing_until) /* the others have declined */
        verbs->closing = 0;
    for (uint32_t left = verbs->admitted; left && verbs->closing * CLOSED_AT_ONCE < verbs->admitted;
         left--) {
        struct vbuf_list *node = vbuf_list_pop(&verbs->peers);
        struct verbs_peer *peer = VBUF_OWNER(node, struct verbs_peer, node);
        vbuf_list_append(&verbs->peers, node);
        if (verbs_is_up(peer) && host->events->ask_to_close(peer->conn)) {
            verbs->closing++;
            verbs->closing_until = host->now + VERBS_RETRY_MS;
        }
    }
    return true;
}
