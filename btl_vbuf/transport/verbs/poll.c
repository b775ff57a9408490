#include "transport/verbs/poll.h"
#include "transport/verbs/handshake.h"
#include "transport/verbs/post.h"
#include "transport/verbs/rdma.h"

#include <endian.h>
#include <string.h>

enum { POLL_BATCH = 16 };

static void on_receive(struct verbs_qp *qp, const struct ibv_wc *completion)
{
    struct verbs_peer *peer = qp->peer;
    const struct vbuf_link_events *events = peer->verbs->link.host->events;
    uint8_t index = (uint8_t)completion->wr_id;
    char *bytes = verbs_receive_buffer(peer, index);
    uint32_t position = completion->imm_data;
    if (VBUF_UNLIKELY(qp->state != VERBS_OPEN)) {
        if (!qp->is_passive) {
            verbs_break(peer, qp, "it spoke out of turn");
            return;
        }
        verbs_qp_opened(qp);
        vbuf_link_wake(peer->verbs->link.host);
    } else if (completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
        events->notified(peer->conn, be32toh(position));
    } else if (completion->byte_len == VERBS_NOTIFICATION_SIZE) {
        memcpy(&position, bytes, sizeof position);
        events->notified(peer->conn, be32toh(position));
    } else {
        events->slot(peer->conn, bytes, vbuf_min(completion->byte_len, VBUF_SLOT_SIZE));
    }

    /* A quiet peer has no receives to spare for a batch. */
    qp->reposts[qp->to_repost++] = index;
    if ((qp->to_repost == VERBS_REPOST_BATCH || !peer->more_receives.base) && !verbs_repost(qp))
        verbs_break(peer, qp, "our device refused a receive");
}

/* Returns whether it is an event. An answered probe is none: an idle rank stays idle. */
static bool on_completion(struct verbs_link *verbs, const struct ibv_wc *completion)
{
    struct verbs_qp *qp = vbuf_handles_find(&verbs->qps, completion->wr_id >> 32);
    enum verbs_wr_kind kind = (uint8_t)(completion->wr_id >> 8);
    if (VBUF_UNLIKELY(!qp || qp->peer->broken))
        return true;
    if (VBUF_UNLIKELY(completion->status != IBV_WC_SUCCESS)) {
        /* An attempt that fails is flushed too, and its event tells more. */
        bool flushed = completion->status == IBV_WC_WR_FLUSH_ERR;
        qp->denied = kind == VERBS_RDMA && completion->status == IBV_WC_REM_ACCESS_ERR;
        if (qp->state == VERBS_OPEN)
            verbs_break(qp->peer, flushed ? NULL : qp, ibv_wc_status_str(completion->status));
    } else if (kind == VERBS_RECEIVE) {
        on_receive(qp, completion);
    } else if (kind == VERBS_FRAME) {
        qp->peer->conn->send_credits += VERBS_SIGNAL_EVERY;
    } else {
        bool is_probe = qp->rdmas.next == &qp->probe.node;
        verbs_rdma_ended(qp, VBUF_DONE);
        return !is_probe;
    }
    return true;
}

static __attribute__((noinline)) int on_completions(struct verbs_link *verbs,
                                                    const struct ibv_wc *completions, int count)
{
    verbs->link.host->counters->verbs_completions += count;
    int events = 0;
    for (int i = 0; i < count; i++)
        events += on_completion(verbs, &completions[i]);
    return events;
}

VBUF_INLINE int poll_next(struct verbs_link *verbs)
{
    struct ibv_wc completions[POLL_BATCH];
    struct verbs_cq *cq = verbs->next_cq;
    verbs->next_cq = cq->next;
    int count = ibv_poll_cq(cq->cq, POLL_BATCH, completions);
    if (count < POLL_BATCH)
        cq->retiring = 0;
    else
        verbs->link.has_more = true;
    if (count <= 0) {
        cq->dead |= count < 0; /* its connections fail their probes, and get another */
        return 0;
    }
    return on_completions(verbs, completions, count);
}

/* Unless asked for all, one queue for each rail, so that many peers cost no more than one. */
int verbs_poll(struct vbuf_link *link, bool all)
{
    struct verbs_link *verbs = verbs_link_of(link);
    uint64_t left = atomic_load_explicit(&verbs->cq_count, memory_order_relaxed);
    int events = 0;
    if (!all && !link->has_more)
        left = vbuf_min(left, link->rails);
    link->has_more = false;
    for (; left; left--)
        events += poll_next(verbs);
    return events;
}

void verbs_arm(struct vbuf_link *link, bool any_completion)
{
    enum verbs_arming wanted = any_completion ? VERBS_ARMED_ALL : VERBS_ARMED_SOLICITED;
    struct verbs_link *verbs = verbs_link_of(link);
    struct verbs_cq *cq = verbs->next_cq;
    for (uint64_t left = verbs->cq_count; left; left--, cq = cq->next)
        if (cq->armed < wanted && !cq->dead && ibv_req_notify_cq(cq->cq, !any_completion) == 0)
            cq->armed = wanted;
}
