#include "transport/verbs/qp.h"
#include "transport/verbs/connect.h"
#include "transport/verbs/path_records.h"
#include "transport/verbs/paths.h"
#include "transport/verbs/post.h"
#include "transport/verbs/rail.h"
#include "transport/verbs/rdma.h"
#include "transport/verbs/room.h"

#include <stdlib.h>

struct verbs_qp *verbs_qp_create(struct verbs_peer *peer, enum verbs_role role, unsigned rail)
{
    struct verbs_link *verbs = peer->verbs;
    const struct vbuf_link_host *host = verbs->link.host;
    struct verbs_qp *qp = calloc(1, sizeof *qp);
    uint32_t handle = qp ? vbuf_handles_add(&verbs->qps, qp) : 0;
    if (!handle) {
        free(qp);
        return NULL;
    }
    qp->peer = peer;
    qp->counters = host->counters;
    qp->id_bits = (uint64_t)handle << 32;
    qp->rail = rail;
    qp->iwarp = verbs->rails[rail].port.fabric == VBUF_IWARP;
    qp->role = role;
    qp->deadline = host->now + 1000 * host->config->probe_timeout;
    vbuf_list_init(&qp->rdmas);
    vbuf_list_append(&peer->qps, &qp->node);
    if (role != VERBS_STRIPE)
        peer->primary = qp;
    verbs_schedule(peer);
    return qp;
}

static void log_event(const struct verbs_qp *qp, const char *event)
{
    static const char *const roles[] = {[VERBS_MESSAGES] = "messages",
                                        [VERBS_STRIPE] = "a stripe",
                                        [VERBS_HOST_PROBE] = "a host probe"};
    const struct verbs_link *verbs = qp->peer->verbs;
    const struct vbuf_port_info *port = &verbs->rails[qp->rail].port;
    VBUF_LOG(verbs->link.host->config, VBUF_LOG_DETAIL,
             "rank %u: queue pair %u on %s:%u for %s: %s", (uint32_t)qp->peer->conn->name,
             qp->native ? qp->native->qp_num : 0, port->name, port->number, roles[qp->role], event);
}

void verbs_qp_enter(struct verbs_qp *qp, enum verbs_state state)
{
    static const char *const names[] = {
        [VERBS_CONNECTING] = "connecting", [VERBS_ACCEPTED] = "accepted", [VERBS_OPEN] = "open"};
    VBUF_ASSERT(state > qp->state && qp->native);
    VBUF_ASSERT(state != (qp->is_passive ? VERBS_CONNECTING : VERBS_ACCEPTED));
    qp->state = state;
    log_event(qp, names[state]);
}

static enum vbuf_need need_of(const struct verbs_qp *qp)
{
    return qp->role == VERBS_STRIPE ? VBUF_OPTIONAL : VBUF_ESSENTIAL;
}

/* Also those that go by ibv_post_send, since mlx5 sizes its queue entries by this. */
static uint64_t operations_of(const struct verbs_qp *qp)
{
    uint64_t atomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    return IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
           (qp->iwarp ? 0 : IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM) |
           (verbs_rail_has_atomics(qp->peer->verbs, qp->rail) ? atomics : 0);
}

/* Asks for the ibv_wr_* calls until the provider has made a queue pair only without them. */
static bool try_create_qp(struct verbs_qp *qp, struct verbs_rail *rail, struct ibv_qp_cap *cap)
{
    struct ibv_qp_init_attr plain = {
        .send_cq = qp->cq->cq, .recv_cq = qp->cq->cq, .cap = *cap, .qp_type = IBV_QPT_RC};
    struct ibv_qp_init_attr_ex extended = {.send_cq = qp->cq->cq,
                                           .recv_cq = qp->cq->cq,
                                           .cap = *cap,
                                           .qp_type = IBV_QPT_RC,
                                           .comp_mask = IBV_QP_INIT_ATTR_PD |
                                                        IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                           .pd = rail->pd,
                                           .send_ops_flags = operations_of(qp)};
    if (!rail->lacks_posting_api && rdma_create_qp_ex(qp->id, &extended) == 0) {
        qp->extended = ibv_qp_to_qp_ex(qp->id->qp);
        *cap = extended.cap;
        return true;
    }
    if (rdma_create_qp(qp->id, rail->pd, &plain) != 0)
        return false;
    rail->lacks_posting_api = true;
    *cap = plain.cap;
    return true;
}

/* No call tells the inline limit: step down until the device agrees, and take what it gives. */
static bool create_qp(struct verbs_qp *qp, struct verbs_rail *rail)
{
    struct vbuf_link *link = &qp->peer->verbs->link;
    uint32_t receives = qp->role == VERBS_MESSAGES ? VERBS_RECEIVES : 1;
    for (uint32_t asked = rail->inline_size;; asked -= 16) {
        struct ibv_qp_cap cap = {.max_send_wr = qp->cq_entries - receives,
                                 .max_recv_wr = receives,
                                 .max_send_sge = 1,
                                 .max_recv_sge = 1,
                                 .max_inline_data = asked};
        link->host->events->unlock(link);
        bool made = try_create_qp(qp, rail, &cap);
        link->host->events->relock(link);
        if (made) {
            rail->inline_size = asked;
            rail->knows_inline_size = true;
            qp->inline_size = vbuf_min(asked, cap.max_inline_data);
            qp->native = qp->id->qp;
            qp->counters->queue_pairs++;
            qp->peer->verbs->stripes += qp->role == VERBS_STRIPE;
            return true;
        }
        if (!asked || rail->knows_inline_size)
            return false;
    }
}

static bool create_queues(struct verbs_qp *qp)
{
    struct verbs_link *verbs = qp->peer->verbs;
    struct verbs_rail *rail = &verbs->rails[qp->rail];
    qp->lacks_room = !verbs_may_make_qp(verbs, qp->role);
    if (qp->id->verbs != rail->port.device || qp->lacks_room)
        return false;
    qp->cq_entries = verbs_cq_need(qp->role, qp->iwarp);
    qp->cq = verbs_cq_reserve(verbs, rail, qp->cq_entries, need_of(qp), &qp->lacks_room);
    if (!qp->cq || !vbuf_budget_take(&verbs->link.budget, verbs->qp_cost, need_of(qp)))
        return false;
    if (!create_qp(qp, rail)) {
        vbuf_budget_give(&verbs->link.budget, verbs->qp_cost, need_of(qp));
        return false;
    }
    return qp->role != VERBS_MESSAGES ||
           verbs_post_receives(
               qp, 0, qp->peer->more_receives.base ? VERBS_RECEIVES : VERBS_FIRST_RECEIVES);
}

/* Another library may have used up the memlock limit. The next attempt gets what we had cached. */
bool verbs_qp_create_queues(struct verbs_qp *qp)
{
    if (create_queues(qp))
        return true;
    while (need_of(qp) == VBUF_ESSENTIAL && !qp->lacks_room &&
           vbuf_budget_reclaim(&qp->peer->verbs->link.budget))
        continue;
    return false;
}

static void destroy_queue_pair_and_id(struct verbs_link *verbs, struct verbs_qp *qp)
{
    if (qp->native) {
        if (qp->state >= VERBS_ACCEPTED)
            rdma_disconnect(qp->id);
        rdma_destroy_qp(qp->id);
        vbuf_budget_give(&verbs->link.budget, verbs->qp_cost, need_of(qp));
        qp->counters->queue_pairs--;
        verbs->stripes -= qp->role == VERBS_STRIPE;
    }
    if (qp->id)
        rdma_destroy_id(qp->id);
    if (qp->cq) {
        qp->cq->reserved -= qp->cq_entries;
        qp->cq->retiring += qp->cq_entries;
    }
}

void verbs_qp_release(struct verbs_link *verbs, struct verbs_qp *qp)
{
    destroy_queue_pair_and_id(verbs, qp);
    vbuf_list_remove(&qp->node);
    free(qp);
}

void verbs_qp_destroy(struct verbs_qp *qp)
{
    struct verbs_peer *peer = qp->peer;
    struct verbs_link *verbs = peer->verbs;
    log_event(qp, "destroyed");
    bool cancelled = verbs_connect_cancel(qp);
    if (cancelled)
        destroy_queue_pair_and_id(verbs, qp);
    /* Only now has the device let go of their memory. */
    while (!vbuf_list_empty(&qp->rdmas))
        verbs_rdma_ended(qp, qp->denied ? VBUF_REFUSED : VBUF_INTERRUPTED);

    verbs->attempts -= !qp->is_passive && qp->state != VERBS_OPEN;
    if (peer->primary == qp)
        peer->primary = NULL;
    vbuf_handles_remove(&verbs->qps, qp->id_bits >> 32);
    vbuf_list_remove(&qp->node);
    if (cancelled) {
        free(qp);
        return;
    }
    /* Nothing can land through it, since the passive side never sends first. */
    qp->peer = NULL;
    vbuf_list_append(&verbs->abandoned, &qp->node);
}

static void hold_against_path(const struct verbs_qp *qp, struct verbs_path *path)
{
    struct verbs_peer *peer = qp->peer;
    verbs_path_back_off(path, verbs_now(peer));
    if (qp->awaits_manager) { /* a slow one says nothing of the path */
        path->has_failed |= peer->verbs->rails[qp->rail].manager.has_timed_out;
        return;
    }
    /* Silence may be the fabric's, or only the process's. */
    path->probe_host_next = qp->role == VERBS_MESSAGES && qp->state == VERBS_CONNECTING;
    path->has_failed |= !path->probe_host_next;
    path->rejection = 0;
    peer->host_probe_unanswered |= qp->role == VERBS_HOST_PROBE;
    if (!path->probe_host_next)
        path->finding = VERBS_NO_HOST;
    else if (path->finding == VERBS_NO_LISTENER)
        path->finding = VERBS_OPEN_QUESTION;
    if (qp->role != VERBS_MESSAGES && qp->state == VERBS_CONNECTING)
        verbs_path_record_forget(peer, path);
}

void verbs_attempt_failed(struct verbs_qp *qp, const char *reason)
{
    log_event(qp, reason);
    if (qp->path)
        hold_against_path(qp, qp->path);
    if (qp->path && qp->role != VERBS_STRIPE)
        qp->peer->last_error = reason;
    verbs_qp_destroy(qp);
}

void verbs_destroy_qps(struct verbs_peer *peer)
{
    peer->conn->send_credits = 0;
    VBUF_LIST_EACH (node, &peer->qps)
        verbs_qp_destroy(verbs_qp_at(node));
}

bool verbs_end_epoch(struct verbs_peer *peer)
{
    const struct vbuf_link_events *events = peer->verbs->link.host->events;
    verbs_destroy_qps(peer);
    peer->broken = false;
    for (unsigned i = 0; i < peer->path_count; i++)
        peer->paths[i].finding = VERBS_OPEN_QUESTION;
    enum vbuf_sequel sequel = events->down(peer->conn);
    if (sequel == VBUF_PEER_HAS_LEFT) {
        events->lost(peer->conn, "it has left");
        return false;
    }
    if (sequel == VBUF_STAY_CLOSED) {
        peer->wanted = peer->wants_stripes = peer->in_outage = peer->has_disconnected = false;
        verbs_dismiss(peer);
        return true;
    }
    peer->breaks = vbuf_min(peer->breaks + 1, VERBS_MAX_BREAKS);
    peer->connect_at = verbs_now(peer) + (peer->in_outage ? VERBS_RETRY_MS : 0);
    verbs_start_outage(peer);
    return true;
}
