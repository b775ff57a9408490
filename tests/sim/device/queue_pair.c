/* Queue pairs: their life, posting to them, and flushing them. */
#include "device.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { WQE_BYTES = 64, RECEIVE_WQE_BYTES = 16 };

/* ThreadSanitizer cannot see a real device's accesses, so it is not shown these either. */
__attribute__((no_sanitize("thread"))) void sim_dma(void *to, const void *from, size_t length)
{
    if (!sim.threaded && length > 0) {
        memcpy(to, from, length);
        return;
    }
    for (size_t i = 0; i < length; i++)
        ((volatile char *)to)[i] = ((const volatile char *)from)[i];
}

static size_t queue_bytes(const struct ibv_qp_cap *cap)
{
    size_t send_entry = (cap->max_inline_data + 2 * WQE_BYTES - 29) / WQE_BYTES * WQE_BYTES;
    return sim_whole_pages(NULL, cap->max_send_wr * send_entry +
                                     (size_t)cap->max_recv_wr * RECEIVE_WQE_BYTES);
}

static void count_users(const struct ibv_qp *qp, int change)
{
    struct sim_node *node = sim_node_of(qp->context);
    node->objects += change;
    node->queue_pairs += change;
    sim_first_of_host(node)->host_queue_pairs += change;
    ((struct sim_pd *)qp->pd)->users += change;
    ((struct sim_cq *)qp->send_cq)->users += change;
    ((struct sim_cq *)qp->recv_cq)->users += change;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    if (sim.during_slow_call)
        sim.during_slow_call(NULL);
    SIM_LOCKED();
    static uint32_t last_number;
    struct sim_end *end = (struct sim_end *)id;
    SIM_REQUIRE(id->verbs && !id->qp && pd->context == id->verbs &&
                    attr->send_cq->context == id->verbs && attr->recv_cq->context == id->verbs,
                "a queue pair's id, domain and CQs must be of one device");
    SIM_REQUIRE(attr->qp_type == IBV_QPT_RC && !attr->srq && attr->cap.max_send_sge <= 1 &&
                    attr->cap.max_recv_sge <= 1 && attr->cap.max_send_wr <= 4096 &&
                    attr->cap.max_recv_wr <= 4096,
                "a queue pair beyond the device's limits");
    const struct sim_profile *profile = end->port->spec.profile;
    if (attr->cap.max_inline_data > profile->max_inline) {
        errno = EINVAL;
        if (!profile->trims_inline)
            return -1;
        attr->cap.max_inline_data = profile->max_inline;
    }
    if (sim_first_of_host(end->node)->host_queue_pairs >= sim.max_qp) {
        sim.queue_pairs_refused++;
        errno = ENOMEM;
        return -1;
    }
    if (sim_call_fails(end->node) ||
        !sim_lock_pages(end->node, &end->node->queue_bytes, queue_bytes(&attr->cap)))
        return -1;
    struct sim_qp *qp = sim_alloc(sizeof(*qp));
    qp->qp = (struct ibv_qp){.context = id->verbs,
                             .qp_context = attr->qp_context,
                             .pd = pd,
                             .send_cq = attr->send_cq,
                             .recv_cq = attr->recv_cq,
                             .qp_num = ++last_number & 0xffffff,
                             .state = IBV_QPS_INIT,
                             .qp_type = IBV_QPT_RC};
    qp->end = end;
    qp->cap = attr->cap;
    qp->signals_all = attr->sq_sig_all;
    STAILQ_INIT(&qp->queue);
    STAILQ_INIT(&qp->reads);
    STAILQ_INIT(&qp->receives);
    count_users(&qp->qp, 1);
    id->qp = &qp->qp;
    return 0;
}

void sim_request_release(struct sim_request *request)
{
    if (--request->holders == 0)
        free(request);
}

static void drop_in_transit(struct sim_requests *list)
{
    for (struct sim_request *request = STAILQ_FIRST(list), *next; request; request = next) {
        next = STAILQ_NEXT(request, in_transit);
        sim_request_release(request);
    }
    STAILQ_INIT(list);
}

void sim_drop_wire(struct sim_end *end)
{
    drop_in_transit(&end->wire);
    end->wire_deadline = 0;
}

bool sim_drain_adapter(struct sim_end *end)
{
    struct sim_request *write = end->in_adapter;
    if (!write)
        return false;
    sim_dma((void *)write->wr.wr.rdma.remote_addr, write->payload, write->sge.length);
    end->in_adapter = NULL;
    sim_request_release(write);
    return true;
}

void sim_complete_send(struct sim_qp *qp, struct sim_request *request, enum ibv_wc_status status)
{
    static const enum ibv_wc_opcode opcodes[] = {[IBV_WR_SEND] = IBV_WC_SEND,
                                                 [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
                                                 [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
                                                 [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
                                                 [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
                                                 [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD};
    struct ibv_wc wc = {
        .wr_id = request->wr.wr_id, .status = status, .opcode = opcodes[request->wr.opcode]};
    if (status != IBV_WC_SUCCESS || qp->signals_all || request->wr.send_flags & IBV_SEND_SIGNALED)
        sim_complete(qp->qp.send_cq, (struct sim_completion){wc, qp->end, request->serial, false},
                     false);
}

/* Empties the queues; `report` says whether each entry leaves a failed completion. */
static void flush(struct sim_qp *qp, enum ibv_wc_status status, bool report)
{
    drop_in_transit(&qp->reads);
    for (struct sim_request *request = STAILQ_FIRST(&qp->queue), *next; request; request = next) {
        next = STAILQ_NEXT(request, in_queue);
        if (report)
            sim_complete_send(qp, request, status);
        status = IBV_WC_WR_FLUSH_ERR;
        sim_request_release(request);
    }
    for (struct sim_receive *receive = STAILQ_FIRST(&qp->receives), *next; receive;
         receive = next) {
        next = STAILQ_NEXT(receive, link);
        struct ibv_wc wc = {.wr_id = receive->wr_id, .status = IBV_WC_WR_FLUSH_ERR};
        if (report)
            sim_complete(qp->qp.recv_cq, (struct sim_completion){wc, qp->end, 0, true}, false);
        free(receive);
    }
    STAILQ_INIT(&qp->queue);
    STAILQ_INIT(&qp->receives);
    qp->unsent = NULL;
}

/* What is on the wire already may still land, even after the queue pair is gone. */
static void stop(struct sim_qp *qp)
{
    bool was_connected = qp->qp.state == IBV_QPS_RTS;
    qp->qp.state = IBV_QPS_ERR;
    if (sim_chance(50))
        sim_drop_wire(qp->end);
    if (was_connected && sim_is_iwarp(qp->end))
        sim_stream_broke(qp->end);
}

void sim_qp_fail(struct sim_end *end, enum ibv_wc_status status)
{
    struct sim_qp *qp = sim_qp_of(end);
    if (!qp || qp->qp.state == IBV_QPS_ERR)
        return;
    sim_trace("node %d: queue pair %u: %s", end->node->index, qp->qp.qp_num,
              ibv_wc_status_str(status));
    stop(qp);
    flush(qp, status, true);
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
    SIM_LOCKED();
    struct sim_end *end = (struct sim_end *)id;
    struct sim_qp *qp = sim_qp_of(end);
    SIM_REQUIRE(qp, "rdma_destroy_qp on an id that has none");
    SIM_REQUIRE(!sim_is_iwarp(end) || end->state != SIM_CONNECTING || end->node->may_block,
                "on iWARP, destroying a queue pair or id would block until its call is answered");
    sim_trace("node %d: destroys queue pair %u", end->node->index, qp->qp.qp_num);
    stop(qp);
    sim_drain_adapter(end);
    bool purges = end->port->spec.profile->purges_cq;
    flush(qp, IBV_WC_WR_FLUSH_ERR, !purges && sim_chance(50));
    if (purges) {
        sim_purge_completions(qp->qp.send_cq, end);
        sim_purge_completions(qp->qp.recv_cq, end);
    }
    end->node->queue_bytes -= queue_bytes(&qp->cap);
    count_users(&qp->qp, -1);
    free(qp);
    id->qp = NULL;
}

/* ---- Posting ---- */

/* iWARP providers may refuse a post on a broken queue pair, siw with a negative number. */
static int refusal(const struct sim_qp *qp)
{
    if (qp->qp.state != IBV_QPS_ERR || !sim_is_iwarp(qp->end) || sim_chance(50))
        return 0;
    return qp->end->port->spec.profile == &sim_profiles[SIM_SIW] ? -ENOTCONN : EINVAL;
}

static void check_send(const struct sim_qp *qp, const struct ibv_send_wr *wr, uint32_t length)
{
    const struct sim_end *end = qp->end;
    int node = end->node->index;
    bool iwarp = sim_is_iwarp(end), is_read = sim_fetches(wr);
    SIM_REQUIRE(qp->qp.state != IBV_QPS_INIT, "node %d: send before the connection is up", node);
    SIM_REQUIRE(qp->sends_posted - qp->sends_freed < qp->cap.max_send_wr,
                "node %d: send queue overflow: only a polled completion frees slots", node);
    SIM_REQUIRE(is_read || wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_RDMA_WRITE ||
                    (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && !iwarp),
                "node %d: the device lacks opcode %d", node, wr->opcode);
    SIM_REQUIRE(!sim_is_atomic(wr) ||
                    (end->port->spec.atomics != IBV_ATOMIC_NONE && length == sizeof(uint64_t) &&
                     wr->wr.atomic.remote_addr % length == 0),
                "node %d: the device cannot do that atomic", node);
    SIM_REQUIRE(!qp->send_ops || qp->send_ops >> wr->opcode & 1, /* the bits follow the opcodes */
                "node %d: the queue pair was not made for opcode %d", node, wr->opcode);
    SIM_REQUIRE(!qp->batch.is_open, "node %d: ibv_post_send inside a batch", node);
    SIM_REQUIRE((uint32_t)wr->num_sge <= qp->cap.max_send_sge, "too many scatter entries");
    SIM_REQUIRE(length <= end->port->spec.profile->max_message &&
                    (!end->peer || length <= end->peer->port->spec.profile->max_message),
                "node %d: %u bytes is beyond max_msg_sz", node, length);
    SIM_REQUIRE(!(wr->send_flags & IBV_SEND_INLINE) ||
                    (!is_read && length <= qp->cap.max_inline_data),
                "node %d: %u bytes cannot go inline", node, length);
    SIM_REQUIRE(!is_read || end->param.initiator_depth > 0, "a read with a read depth of 0");
    SIM_REQUIRE(!iwarp || !end->passive || qp->has_received || qp->qp.state == IBV_QPS_ERR,
                "node %d: on iWARP the side that connected must send first", node);
}

int sim_post_send(struct ibv_qp *public, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    SIM_LOCKED();
    struct sim_qp *qp = (struct sim_qp *)public;
    int error = refusal(qp);
    *bad = wr;
    for (; wr && !error; wr = wr->next) {
        struct ibv_sge sge = wr->num_sge ? *wr->sg_list : (struct ibv_sge){0};
        check_send(qp, wr, sge.length);
        if (sim_is_atomic(wr) && qp->end->node->refuses_atomics) {
            SIM_REQUIRE(!qp->has_refused_atomic, "a refused atomic is posted again");
            qp->has_refused_atomic = true;
            *bad = wr;
            return EINVAL;
        }
        size_t payload = wr->opcode == IBV_WR_RDMA_READ ? 0 : sge.length;
        struct sim_request *request = malloc(sizeof(*request) + payload);
        SIM_REQUIRE(request, "out of memory");
        *request = (struct sim_request){*wr, sge, ++qp->sends_posted, .holders = 1};
        if (wr->send_flags & IBV_SEND_INLINE)
            sim_dma(request->payload, (void *)sge.addr, sge.length);
        STAILQ_INSERT_TAIL(&qp->queue, request, in_queue);
        if (!qp->unsent)
            qp->unsent = request;
    }
    if (public->state == IBV_QPS_ERR)
        flush(qp, IBV_WC_WR_FLUSH_ERR, true);
    sim_wake(qp->end);
    return error;
}

int sim_post_recv(struct ibv_qp *public, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    SIM_LOCKED();
    struct sim_qp *qp = (struct sim_qp *)public;
    int error = refusal(qp);
    *bad = wr;
    for (; wr && !error; wr = wr->next) {
        SIM_REQUIRE(wr->num_sge == 1 || (wr->num_sge == 0 && !sim_is_iwarp(qp->end)),
                    "a receive with %d scatter entries", wr->num_sge);
        SIM_REQUIRE(qp->receives_held++ < qp->cap.max_recv_wr, "node %d: receive queue overflow",
                    qp->end->node->index);
        struct sim_receive *receive = sim_alloc(sizeof(*receive));
        receive->wr_id = wr->wr_id;
        if (wr->num_sge)
            receive->sge = *wr->sg_list;
        STAILQ_INSERT_TAIL(&qp->receives, receive, link);
    }
    if (public->state == IBV_QPS_ERR)
        flush(qp, IBV_WC_WR_FLUSH_ERR, true);
    return error;
}
