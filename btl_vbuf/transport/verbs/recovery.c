#include "transport/verbs/recovery.h"
#include "transport/verbs/connect.h"
#include "transport/verbs/handshake.h"
#include "transport/verbs/path_records.h"
#include "transport/verbs/peer.h"
#include "transport/verbs/qp.h"
#include "transport/verbs/rail.h"
#include "transport/verbs/rdma.h"
#include "transport/verbs/resolve.h"
#include "transport/verbs/room.h"

#include <stdio.h>

enum {
    MAX_ATTEMPTS = 32,
    SWEEP_MS = 500,
    IDLE_SWEEP_MS = 1000,
    PROBE_SPACING_MS = 20, /* so that a rank with many peers probes each less often */
};

bool verbs_peer_connect(struct vbuf_conn *conn)
{
    struct verbs_peer *peer = verbs_peer_for(conn);
    if (!peer)
        return false;
    if (!verbs_is_up(peer)) {
        peer->wanted = true;
        peer->in_outage =
            peer->in_outage && peer->path_count; /* without its address we could not try */
        verbs_schedule(peer);
        vbuf_link_wake(conn->link->host);
    }
    return true;
}

void verbs_peer_close(struct vbuf_conn *conn)
{
    verbs_destroy_qps(conn->state);
    verbs_peer_free(conn->state);
}

static unsigned doubts(const struct verbs_peer *peer, const struct verbs_path *path)
{
    return path->failures + verbs_manager_is_slow(peer->verbs, path->rail);
}

/* The path that has failed least, so that a dead one cannot keep the others from their turn. */
static struct verbs_path *path_for_messages(struct verbs_peer *peer)
{
    struct verbs_path *best = NULL;
    for (struct verbs_path *path = peer->paths; path < peer->paths + peer->path_count; path++)
        if (path->retry_at <= verbs_now(peer) && (!best || doubts(peer, path) < doubts(peer, best)))
            best = path;
    return best;
}

static bool shares_a_rail(struct verbs_peer *peer, const struct verbs_path *path)
{
    VBUF_LIST_EACH (node, &peer->qps) {
        const struct verbs_qp *qp = verbs_qp_at(node);
        if ((!qp->is_passive || qp == peer->primary) &&
            (qp->rail == path->rail || qp->remote_rail == path->remote_rail) &&
            !vbuf_much_slower(qp->state == VERBS_OPEN ? qp->speed : UINT32_MAX, path->speed))
            return true;
    }
    return false;
}

/* Stripes are for large transfers, and for finding out that a faster rail is back. */
static struct verbs_path *path_for_stripe(struct verbs_peer *peer)
{
    if (!verbs_may_make_qp(peer->verbs, VERBS_STRIPE))
        return NULL;
    for (struct verbs_path *path = peer->paths; path < peer->paths + peer->path_count; path++)
        if (!path->emergency && path->retry_at <= verbs_now(peer) && !peer->conn->parting &&
            (peer->wants_stripes || vbuf_much_slower(peer->primary->speed, path->speed)) &&
            !verbs_rail_never_up(peer->verbs, path->rail) && !shares_a_rail(peer, path))
            return path;
    return NULL;
}

/* Wherever its host can be reached. */
static bool nobody_listens(const struct verbs_peer *peer)
{
    bool is_refused = false;
    for (const struct verbs_path *path = peer->paths; path < peer->paths + peer->path_count;
         path++) {
        if (path->finding == VERBS_OPEN_QUESTION && !path->was_down)
            return false;
        is_refused |= path->finding == VERBS_NO_LISTENER;
    }
    return is_refused;
}

/* Waiting for a subnet manager that answers other queries is no outage. */
static uint64_t outage_ms(struct verbs_peer *peer)
{
    for (const struct verbs_path *path = peer->paths; path < peer->paths + peer->path_count; path++)
        if (path->awaits_manager && path->finding == VERBS_OPEN_QUESTION)
            peer->outage_since =
                vbuf_max(peer->outage_since, peer->verbs->rails[path->rail].manager.answered_at);
    return peer->in_outage ? verbs_now(peer) - peer->outage_since : 0;
}

/* Silence has to last, so that a short outage does not set the ranks of a host at odds. */
static bool fails_trial(const struct verbs_peer *peer, uint64_t lasted, bool *refused)
{
    *refused = true;
    for (const struct verbs_path *path = peer->paths; path < peer->paths + peer->path_count;
         path++) {
        if (!path->has_failed && !path->was_down)
            return false;
        *refused &= path->finding == VERBS_NO_LISTENER || path->was_down;
    }
    return !(peer->primary && peer->primary->is_passive) &&
           (*refused || lasted >= 1000 * peer->verbs->link.host->config->probe_timeout);
}

static bool gives_up(struct verbs_peer *peer)
{
    const struct vbuf_link_host *host = peer->verbs->link.host;
    uint64_t lasted = outage_ms(peer);
    bool is_overdue = lasted > 1000 * host->config->recovery_timeout;
    char cause[VBUF_TEXT_SIZE];
    if (peer->conn->on_trial && !peer->epoch && !peer->conn->host_answers) {
        bool refused;
        bool fails = fails_trial(peer, lasted, &refused);
        if (!fails && !is_overdue)
            return false;
        peer->conn->host_answers = fails && refused;
        host->events->lost(peer->conn, peer->last_error);
        return true;
    }
    /* Calls that reach the wrong port or host find no listener either, and that may pass. */
    bool is_refused = nobody_listens(peer);
    bool is_certain = peer->rejected_by_vbuf || peer->has_disconnected;
    peer->conn->process_ended = is_refused && !peer->rejected_by_vbuf;
    if (is_refused && (peer->conn->parting || (is_certain && lasted >= VBUF_GRACE_MS)))
        snprintf(
            cause, sizeof cause, "%s",
            peer->rejected_by_vbuf
                ? "it refuses our calls: it is finalizing or has failed, or it has left us to "
                  "TCP since its own calls to our host got no answer"
                : "its host answers, but its process has ended. Its own output should say why");
    else if (is_overdue && is_refused)
        snprintf(cause, sizeof cause,
                 "for %zu s nobody has listened at its address. Either its process has ended, or "
                 "our calls reach another port: with two ports in one subnet, set arp_ignore",
                 host->config->recovery_timeout);
    else if (is_overdue)
        snprintf(cause, sizeof cause,
                 "no rail has worked for %zu s (last: %s). A cable, a switch or its host is likely "
                 "down: run vbufctl check, or raise btl_vbuf_recovery_timeout",
                 host->config->recovery_timeout, peer->last_error);
    else
        return false;
    host->events->lost(peer->conn, cause);
    return true;
}

/* Returns whether any queue pair is still being connected. */
static bool expire_attempts(struct verbs_peer *peer)
{
    VBUF_LIST_EACH (node, &peer->qps) {
        struct verbs_qp *qp = verbs_qp_at(node);
        int error = verbs_connect_error(qp);
        if (error)
            verbs_connect_failed(qp, error);
        else if (qp->state != VERBS_OPEN && verbs_now(peer) >= qp->deadline)
            verbs_attempt_failed(qp, qp->awaits_manager ? "the subnet manager does not answer"
                                                        : "our calls get no answer");
        else if (qp->awaits_manager)
            verbs_resolve_route(qp);
    }
    VBUF_LIST_EACH (node, &peer->qps)
        if (verbs_qp_at(node)->state != VERBS_OPEN)
            return true;
    return false;
}

static bool may_admit(const struct verbs_link *verbs)
{
    return verbs->attempts < MAX_ATTEMPTS && verbs_has_room_to_call(verbs);
}

static void start_attempt(struct verbs_peer *peer, struct verbs_path *path)
{
    if (!peer->primary)
        verbs_start_outage(peer);
    if (!verbs_admit(peer, false)) {
        peer->last_error = peer->verbs->link.shortage;
        peer->connect_at = verbs_now(peer) + VERBS_RETRY_MS;
        return;
    }
    verbs_qp_connect(peer, path,
                     peer->primary           ? VERBS_STRIPE
                     : path->probe_host_next ? VERBS_HOST_PROBE
                                             : VERBS_MESSAGES);
}

/* The peer is on no list. It goes back on one if it needs more. */
static void service_peer(struct verbs_peer *peer)
{
    struct verbs_link *verbs = peer->verbs;
    if (peer->broken && !verbs_end_epoch(peer))
        return;
    bool unsettled = expire_attempts(peer);
    struct verbs_path *path = NULL;
    verbs_learn_paths(peer);
    if (verbs_is_up(peer)) {
        /* Not at once: the probe is to follow what is repeated, and prove that that got through. */
        if (peer->in_outage && verbs_now(peer) > peer->primary->probed_at)
            verbs_probe(peer->primary);
        unsettled = unsettled || peer->in_outage || peer->broken;
        path = path_for_stripe(peer);
    } else if (peer->wanted && peer->conn->address) {
        /* Without the address only the peer can connect, and only it can tell how long to try. */
        if (gives_up(peer))
            return;
        unsettled = true;
        if (peer->primary || !peer->path_count)
            verbs_start_outage(peer);
        path = peer->primary || verbs_now(peer) < peer->connect_at ? NULL : path_for_messages(peer);
    } else if (!peer->wanted && !unsettled) { /* it called, and nothing came of that */
        verbs_dismiss(peer);
    }

    bool must_wait = peer->page ? verbs->attempts >= MAX_ATTEMPTS : !may_admit(verbs);
    if (path && must_wait && !peer->primary)
        verbs_wait_on(peer, peer->page ? &verbs->queued : &verbs->unadmitted);
    else if (unsettled)
        verbs_schedule(peer);
    if (path && !must_wait)
        start_attempt(peer, path);
}

/* A probe is a read, which the peer's device answers even if its process is stopped. */
static void keep_alive(struct verbs_qp *qp, uint64_t now, uint64_t timeout)
{
    struct verbs_peer *peer = qp->peer;
    if (qp->answered || vbuf_list_empty(&qp->rdmas))
        qp->heard_at = now;
    qp->answered = false;
    uint64_t interval = vbuf_max(timeout, PROBE_SPACING_MS * peer->verbs->admitted);
    if (now - qp->heard_at > timeout) {
        verbs_break(peer, qp, "it stopped answering");
    } else if (now - qp->probed_at >= interval) {
        qp->probed_at = now;
        peer->breaks -= peer->breaks && qp == peer->primary;
        verbs_probe(qp);
    }
}

static void sweep(struct verbs_link *verbs)
{
    const struct vbuf_link_host *host = verbs->link.host;
    verbs->next_sweep_at = host->now + SWEEP_MS;
    VBUF_LIST_EACH (entry, &verbs->peers) {
        struct verbs_peer *peer = VBUF_OWNER(entry, struct verbs_peer, node);
        if (!verbs_is_up(peer))
            continue;
        VBUF_LIST_EACH (node, &peer->qps) {
            struct verbs_qp *qp = verbs_qp_at(node);
            if (qp->state == VERBS_OPEN && (!qp->is_passive || qp == peer->primary))
                keep_alive(qp, host->now, 1000 * host->config->probe_timeout);
        }
        verbs_learn_paths(peer);
        if (!peer->broken && path_for_stripe(peer))
            verbs_schedule(peer);
    }
}

unsigned verbs_service(struct vbuf_link *link)
{
    struct verbs_link *verbs = verbs_link_of(link);
    verbs_read_device_events(verbs);
    verbs_read_connection_events(verbs);
    if (link->host->now >= verbs->next_sweep_at)
        sweep(verbs);

    struct vbuf_list turn, *node;
    vbuf_list_move(&turn, &verbs->pending);
    while ((node = vbuf_list_pop(&turn)))
        service_peer(VBUF_OWNER(node, struct verbs_peer, work));
    while (verbs->attempts < MAX_ATTEMPTS && (node = vbuf_list_pop(&verbs->queued)))
        service_peer(VBUF_OWNER(node, struct verbs_peer, work));
    while (may_admit(verbs) && (node = vbuf_list_pop(&verbs->unadmitted)))
        service_peer(VBUF_OWNER(node, struct verbs_peer, work));
    return !verbs_make_room(verbs) && vbuf_list_empty(&verbs->pending) ? IDLE_SWEEP_MS
                                                                       : VERBS_RETRY_MS;
}
