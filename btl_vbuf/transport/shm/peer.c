#include "transport/shm/peer.h"
#include "transport/shm/cma.h"
#include "transport/shm/fill.h"
#include "transport/shm/segment.h"
#include "transport/shm/socket.h"
#include "transport/shm/view.h"

#include <errno.h>
#include <stdlib.h>

enum { LIVENESS_MS = 100, PROBE_MS = 1000 };

#define ENDED "its process has ended without MPI_Finalize. Its own output should say why"

struct shm_peer *shm_peer_create(struct shm_link *shm, struct vbuf_conn *conn, uint64_t socket,
                                 enum shm_connect_kind our_kind)
{
    uint32_t index = 0;
    while (index < SHM_MAX_PEERS && shm->peers[index])
        index++;
    if (index == SHM_MAX_PEERS) {
        shm->link.shortage = "a rank can reach at most 4,032 others through shared memory";
        return NULL;
    }
    struct shm_peer *peer = calloc(1, sizeof *peer);
    if (!peer || !vbuf_packer_take(&shm->inboxes, &peer->block)) {
        free(peer);
        return NULL;
    }
    peer->conn = conn;
    peer->index = index;
    peer->inbox = (struct shm_inbox *)peer->block.base;
    peer->socket = socket;
    peer->our_kind = our_kind;
    peer->tried_since = shm->link.host->now;
    vbuf_list_init(&peer->copying);
    vbuf_list_init(&peer->waiting);
    vbuf_list_append(&shm->peer_list, &peer->node);
    vbuf_list_append(&shm->unsettled, &peer->unsettled);
    conn->out.prefetch_takes_lines = shm_prefetch_takes_lines();
    conn->mailbox = &peer->inbox->mailbox;
    return conn->state = shm->peers[index] = peer;
}

void shm_peer_down(struct shm_peer *peer, const char *cause)
{
    struct vbuf_conn *conn = peer->conn;
    const struct vbuf_link_host *host = conn->link->host;
    if (peer->cause)
        return;
    conn->send_credits = 0;
    peer->pid = 0; /* it may be somebody else's soon */
    peer->cause = cause;
    if (!vbuf_list_linked(&peer->unsettled))
        vbuf_list_append(&shm_link_of(conn->link)->unsettled, &peer->unsettled);
    bool unexpected = host->events->down(conn);
    peer->report_at = host->now + (unexpected && !conn->parting ? VBUF_GRACE_MS : 0);
}

static bool is_due(uint64_t *at, uint64_t now, uint64_t interval)
{
    if (now < *at)
        return false;
    *at = now + interval;
    return true;
}

/* What it wrote before it ended is to be polled first, so it is reported by the next call. */
static void found_ended(struct shm_peer *peer, const char *cause)
{
    shm_peer_down(peer, cause);
    vbuf_link_wake(peer->conn->link->host);
}

static void check_unsettled(struct shm_link *shm)
{
    const struct vbuf_link_host *host = shm->link.host;
    bool probe = is_due(&shm->next_probe_at, host->now, PROBE_MS);
    VBUF_LIST_EACH (node, &shm->unsettled) {
        struct shm_peer *peer = shm_unsettled_at(node);
        if (peer->cause) {
            if (host->now >= peer->report_at || peer->conn->parting)
                host->events->lost(peer->conn, peer->cause);
        } else if (!peer->head) {
            if (probe && peer->segment_sent &&
                shm_send_connect_data(shm, peer->socket, NULL) == ECONNREFUSED)
                found_ended(peer, SHM_UNANSWERED);
        } else if (peer->segment_sent) {
            vbuf_list_remove(node);
        }
    }
}

/* Each peer costs misses in the caches, which a service call for one of them must not pay. */
static void check_all(struct shm_link *shm)
{
    bool check_liveness = is_due(&shm->next_liveness_at, shm->link.host->now, LIVENESS_MS);
    if (!atomic_exchange(&shm->head->was_left, false) && !check_liveness)
        return;
    VBUF_LIST_EACH (node, &shm->peer_list) {
        struct shm_peer *peer = VBUF_OWNER(node, struct shm_peer, node);
        if (peer->head && !peer->cause &&
            (peer->inbox->closed_by == peer->socket ||
             (check_liveness && !shm_owner_is_alive(peer->head)))) {
            peer->conn->process_ended = true;
            found_ended(peer, ENDED);
        }
    }
}

unsigned shm_check_peers(struct shm_link *shm)
{
    check_unsettled(shm);
    check_all(shm);
    return vbuf_list_empty(&shm->unsettled) ? VBUF_NEVER : LIVENESS_MS;
}

void shm_peer_close(struct vbuf_conn *conn)
{
    struct shm_link *shm = shm_link_of(conn->link);
    struct shm_peer *peer = conn->state;
    shm_cancel_transfers(peer);
    if (peer->head && !peer->cause) {
        peer->remote_inbox->closed_by = shm->address.socket;
        if (!conn->has_parted) {
            peer->head->was_left = true;
            shm_wake(shm, peer);
        }
    }
    shm_view_close(peer);
    vbuf_list_remove(&peer->node);
    vbuf_list_remove(&peer->unsettled);
    vbuf_packer_give(&shm->inboxes, &peer->block);
    shm->peers[peer->index] = NULL;
    free(peer);
}
