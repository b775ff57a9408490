/*
 * A request is fetched from its sender's memory, lands at the peer and completes in separate steps,
 * so a break can fall between any two of them. Each step returns false if it has nothing to do.
 */
#include "device.h"

#include <stdlib.h>
#include <string.h>

enum { TCP_PATIENCE_MS = 900000 };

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
    if (sim_fetches(&request->wr)) {
        if (qp->reads_out == end->param.initiator_depth)
            return false;
        qp->reads_out++;
    } else {
        if (!(request->wr.send_flags & IBV_SEND_INLINE))
            sim_dma(request->payload, sim_local_memory(qp->qp.pd, &request->sge, 0),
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
        sim_dma(sim_local_memory(qp->qp.pd, &receive->sge, IBV_ACCESS_LOCAL_WRITE),
                request->payload, wc.byte_len);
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
    sim_request_release(request);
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
            sim_dma(target + piece.offset, request->payload + piece.offset, piece.length);
        if (request->pieces_left > 0)
            return true;
    }
    STAILQ_REMOVE_HEAD(&end->wire, in_transit);
    if (sim_is_atomic(&request->wr))
        apply_atomic(end->peer, request);
    if (!sim_fetches(&request->wr)) {
        if (request->wr.opcode != IBV_WR_RDMA_WRITE)
            consume_receive(peer, request);
        record_landing(end, request);
    } else if (qp && qp->qp.state == IBV_QPS_RTS) {
        SIM_REQUIRE(qp->reads_out <= end->peer->param.responder_resources,
                    "node %d: more reads at once than the peer accepts", end->node->index);
        STAILQ_INSERT_TAIL(&qp->reads, request, in_transit); /* later requests may pass it */
    } else {
        sim_request_release(request);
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
    sim_dma(sim_local_memory(qp->qp.pd, &request->sge, access),
            sim_is_atomic(&request->wr) ? request->payload
                                        : (void *)request->wr.wr.rdma.remote_addr,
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
    sim_complete_send(qp, request, IBV_WC_SUCCESS);
    sim_request_release(request);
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
