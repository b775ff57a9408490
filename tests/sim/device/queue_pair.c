/* The data path. A request is fetched from its sender's memory, lands at the peer and completes in
 * separate steps, so a break can fall between any two of them. */
#include "device.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { TCP_PATIENCE_MS = 900000, WQE_BYTES = 64, RECEIVE_WQE_BYTES = 16 };

/* ThreadSanitizer cannot see a real device's accesses, so it is not shown these either. */
__attribute__((no_sanitize("thread"))) static void dma(void *to, const void *from, size_t length)
{
    if (!sim.threaded && length > 0) {
        memcpy(to, from, length);
        return;
    }
    for (size_t i = 0; i < length; i++)
        ((volatile char *)to)[i] = ((const volatile char *)from)[i];
}

/* An atomic travels and is answered as a read is. */
static bool fetches(const struct ibv_send_wr *wr)
{
    return wr->opcode == IBV_WR_RDMA_READ || sim_is_atomic(wr);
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

static void release(struct sim_request *request)
{
    if (--request->holders == 0)
        free(request);
}

static void drop_in_transit(struct sim_requests *list)
{
    for (struct sim_request *request = STAILQ_FIRST(list), *next; request; request = next) {
        next = STAILQ_NEXT(request, in_transit);
        release(request);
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
    dma((void *)write->wr.wr.rdma.remote_addr, write->payload, write->sge.length);
    end->in_adapter = NULL;
    release(write);
    return true;
}

static void complete_send(struct sim_qp *qp, struct sim_request *request, enum ibv_wc_status status)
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
            complete_send(qp, request, status);
        status = IBV_WC_WR_FLUSH_ERR;
        release(request);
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
    bool iwarp = sim_is_iwarp(end), is_read = fetches(wr);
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
            dma(request->payload, (void *)sge.addr, sge.length);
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

/* ---- Steps; each returns false if it has nothing to do ---- */

/* Cuts a write at random bytes, and shuffles the pieces. */
static void cut_into_pieces(struct sim_request *request)
{
    uint32_t offset = 0, length = request->sge.length;
    int count = 1 + (int)sim_random(SIM_MAX_WRITE_PIECES);
    for (int i = 0; i < count; i++) {
        uint32_t size = i == count - 1 ? length - offset : sim_random(length - offset + 1);
        int place = (int)sim_random(i + 1);
        request->pieces[i] = request->pieces[place];
        request->pieces[place] = (struct sim_piece){offset, size};
        offset += size;
    }
    request->pieces_left = count;
}

static bool fetch_request(struct sim_end *end)
{
    struct sim_qp *qp = sim_qp_of(end);
    struct sim_request *request = qp ? qp->unsent : NULL;
    if (!request)
        return false;
    if (fetches(&request->wr)) {
        if (qp->reads_out == end->param.initiator_depth)
            return false;
        qp->reads_out++;
    } else {
        if (!(request->wr.send_flags & IBV_SEND_INLINE))
            dma(request->payload, sim_local_memory(qp->qp.pd, &request->sge, 0),
                request->sge.length);
        if (end->node->tamper)
            end->node->tamper(request->payload, request->sge.length);
        if (end->node->tamper && request->wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
            end->node->tamper(&request->wr.imm_data, sizeof request->wr.imm_data);
        if (request->wr.opcode != IBV_WR_SEND)
            cut_into_pieces(request);
        request->done = sim_is_iwarp(end); /* TCP has it, which is not to say that it arrives */
    }
    qp->unsent = STAILQ_NEXT(request, in_queue);
    request->holders++;
    STAILQ_INSERT_TAIL(&end->wire, request, in_transit);
    return true;
}

/* The peer's queue pair, if packets get there now. */
static struct sim_qp *responder(const struct sim_end *end)
{
    struct sim_qp *qp = end->peer ? sim_qp_of(end->peer) : NULL;
    bool answers = qp && qp->qp.state == IBV_QPS_RTS && sim_path_works(end->port, end->peer->port);
    return answers ? qp : NULL;
}

/* A request that the peer's device turns down is a fault of the sender, unless it was misled. */
static bool turned_down(struct sim_end *end, const struct sim_request *request)
{
    const struct sim_qp *peer = sim_qp_of(end->peer);
    const struct sim_receive *receive = STAILQ_FIRST(&peer->receives);
    enum ibv_wr_opcode opcode = request->wr.opcode;
    const char *fault = opcode == IBV_WR_SEND ? NULL : sim_remote_fault(peer->qp.pd, request);
    if (!receive && (opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM))
        fault = "with no receive posted, and there is no RNR retry";
    else if (opcode == IBV_WR_SEND && request->sge.length > receive->sge.length)
        fault = "that is longer than its receive";
    if (!fault)
        return false;
    SIM_REQUIRE(sim.has_liar, "node %d: a request of %u bytes to node %d %s", end->node->index,
                request->sge.length, end->peer->node->index, fault);
    sim_qp_fail(end, end->port->spec.profile->hides_refusals ? IBV_WC_WR_FLUSH_ERR
                                                             : IBV_WC_REM_ACCESS_ERR);
    sim_drop_wire(end);
    return true;
}

static void consume_receive(struct sim_qp *qp, const struct sim_request *request)
{
    struct sim_receive *receive = STAILQ_FIRST(&qp->receives);
    STAILQ_REMOVE_HEAD(&qp->receives, link);
    struct ibv_wc wc = {
        .wr_id = receive->wr_id, .opcode = IBV_WC_RECV, .byte_len = request->sge.length};
    if (request->wr.opcode == IBV_WR_SEND) {
        dma(sim_local_memory(qp->qp.pd, &receive->sge, IBV_ACCESS_LOCAL_WRITE), request->payload,
            wc.byte_len);
    } else {
        wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
        wc.wc_flags = IBV_WC_WITH_IMM;
        wc.imm_data = request->wr.imm_data;
    }
    free(receive);
    sim_complete(qp->qp.recv_cq, (struct sim_completion){wc, qp->end, 0, true},
                 request->wr.send_flags & IBV_SEND_SOLICITED);
}

static void record_landing(struct sim_end *end, struct sim_request *request)
{
    static const char *const verbs[] = {[IBV_WR_SEND] = "sent to",
                                        [IBV_WR_RDMA_WRITE] = "written to",
                                        [IBV_WR_RDMA_WRITE_WITH_IMM] = "written, with a notice, to",
                                        [IBV_WR_RDMA_READ] = "read from",
                                        [IBV_WR_ATOMIC_CMP_AND_SWP] = "swapped at",
                                        [IBV_WR_ATOMIC_FETCH_AND_ADD] = "added to at"};
    if (sim.trace)
        sim_trace("node %d: %u bytes %s node %d on %s", end->node->index, request->sge.length,
                  verbs[request->wr.opcode], end->peer->node->index, end->port->interface);
    end->port->payload_bytes += request->sge.length;
    end->peer->port->relaxed_bytes += sim_is_relaxed(request) ? request->sge.length : 0;
    request->done = true;
    release(request);
}

/* The old value waits in the payload. */
static void apply_atomic(const struct sim_end *target, struct sim_request *request)
{
    SIM_REQUIRE(target->port->spec.atomics == IBV_ATOMIC_GLOB,
                "node %d: this adapter's atomics race with the processor's", target->node->index);
    uint64_t *word = (uint64_t *)request->wr.wr.atomic.remote_addr;
    memcpy(request->payload, word, sizeof *word);
    if (request->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        *word += request->wr.wr.atomic.compare_add;
    else if (*word == request->wr.wr.atomic.compare_add)
        *word = request->wr.wr.atomic.swap;
}

static bool land_request(struct sim_end *end)
{
    struct sim_request *request = STAILQ_FIRST(&end->wire);
    struct sim_qp *qp = sim_qp_of(end), *peer = request ? responder(end) : NULL;
    if (!peer)
        return false;
    if (turned_down(end, request))
        return true;
    peer->has_received = true;
    sim_drain_adapter(end->peer); /* only a later request on this queue pair is sure to wait */
    if (request->wr.opcode == IBV_WR_RDMA_WRITE && !sim_is_iwarp(end) && sim_chance(20)) {
        end->peer->in_adapter = request;
        request->holders++;
        request->pieces_left = 0;
        sim_wake(end->peer);
    }
    if (request->pieces_left > 0) {
        char *target = (char *)request->wr.wr.rdma.remote_addr;
        struct sim_piece piece = request->pieces[--request->pieces_left];
        if (piece.length > 0)
            dma(target + piece.offset, request->payload + piece.offset, piece.length);
        if (request->pieces_left > 0)
            return true;
    }
    STAILQ_REMOVE_HEAD(&end->wire, in_transit);
    if (sim_is_atomic(&request->wr))
        apply_atomic(end->peer, request);
    if (!fetches(&request->wr)) {
        if (request->wr.opcode != IBV_WR_RDMA_WRITE)
            consume_receive(peer, request);
        record_landing(end, request);
    } else if (qp && qp->qp.state == IBV_QPS_RTS) {
        SIM_REQUIRE(qp->reads_out <= end->peer->param.responder_resources,
                    "node %d: more reads at once than the peer accepts", end->node->index);
        STAILQ_INSERT_TAIL(&qp->reads, request, in_transit); /* later requests may pass it */
    } else {
        release(request);
    }
    return true;
}

static bool answer_read(struct sim_end *end)
{
    struct sim_qp *qp = sim_qp_of(end);
    struct sim_request *request = qp ? STAILQ_FIRST(&qp->reads) : NULL;
    if (!request || !responder(end))
        return false;
    if (turned_down(end, request))
        return true;
    STAILQ_REMOVE_HEAD(&qp->reads, in_transit);
    unsigned access = IBV_ACCESS_LOCAL_WRITE | (sim_is_iwarp(end) ? IBV_ACCESS_REMOTE_WRITE : 0);
    dma(sim_local_memory(qp->qp.pd, &request->sge, access),
        sim_is_atomic(&request->wr) ? request->payload : (void *)request->wr.wr.rdma.remote_addr,
        request->sge.length);
    qp->reads_out--;
    record_landing(end, request);
    return true;
}

static bool retire_request(struct sim_end *end)
{
    struct sim_qp *qp = sim_qp_of(end);
    if (!qp)
        return false;
    struct sim_request *request = STAILQ_FIRST(&qp->queue);
    if (end->port->spec.profile->sends_pass_reads)
        while (request && request != qp->unsent && !request->done)
            request = STAILQ_NEXT(request, in_queue);
    if (!request || !request->done)
        return false;
    if (!sim_is_iwarp(end) && !sim_path_works(end->port, end->peer->port))
        return false; /* it has landed, and the acknowledgement is lost */
    STAILQ_REMOVE(&qp->queue, request, sim_request, in_queue);
    complete_send(qp, request, IBV_WC_SUCCESS);
    release(request);
    return true;
}

static uint64_t patience_ms(const struct sim_end *end)
{
    if (sim_is_iwarp(end))
        return TCP_PATIENCE_MS;
    return 1 + (4096ULL << end->options.ack_timeout) * (end->options.retry_count + 1) / 1000000;
}

/* Nothing can move: wait, and give up when the retries are spent. */
static bool time_out(struct sim_end *end)
{
    const struct sim_qp *qp = sim_qp_of(end);
    if (!qp || qp->qp.state != IBV_QPS_RTS) { /* nobody is left to retry */
        sim_drop_wire(end);
        return false;
    }
    if (STAILQ_EMPTY(&qp->queue) && STAILQ_EMPTY(&end->wire)) {
        end->wire_deadline = 0;
        return false;
    }
    if (!end->wire_deadline)
        end->wire_deadline = sim.now_ms + patience_ms(end);
    bool reset = sim_is_iwarp(end) && end->peer->state == SIM_CLOSED &&
                 sim_path_works(end->port, end->peer->port);
    if (sim.now_ms < end->wire_deadline && !reset)
        return false;
    sim_qp_fail(end, IBV_WC_RETRY_EXC_ERR);
    sim_drop_wire(end);
    return true;
}

bool sim_data_step(struct sim_end *end)
{
    static bool (*const steps[])(struct sim_end *) = {fetch_request, land_request, answer_read,
                                                      retire_request, sim_drain_adapter};
    const unsigned count = sizeof(steps) / sizeof(*steps), first = sim_random(count);
    for (unsigned i = 0; i < count; i++) {
        if (!steps[(first + i) % count](end))
            continue;
        if (end->wire_deadline && responder(end))
            end->wire_deadline = 0;
        return true;
    }
    return time_out(end);
}
