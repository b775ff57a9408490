#include "transport/verbs/rdma.h"
#include "transport/verbs/post.h"

#include <string.h>

enum {
    LARGEST_CHUNK = 1024 * 1024, /* small enough that silence means a fault, not a long transfer */
    LOAD_FLOOR = 256 * 1024, /* stands for the chunk being placed, so the faster idle rail wins */
};

static bool is_usable(const struct verbs_qp *qp, const struct vbuf_key *key)
{
    return qp->state == VERBS_OPEN && (!qp->is_passive || qp->role == VERBS_MESSAGES) &&
           key->rails >> qp->remote_rail & 1;
}

static bool finishes_sooner(const struct verbs_qp *a, const struct verbs_qp *b)
{
    return (a->rdma_bytes + LOAD_FLOOR) * b->speed < (b->rdma_bytes + LOAD_FLOOR) * a->speed;
}

enum vbuf_lane_state verbs_find_lane(struct vbuf_conn *conn, const struct vbuf_key *key,
                                     bool stripe, struct vbuf_lane *lane)
{
    struct verbs_peer *peer = conn->state;
    if (!verbs_is_up(peer))
        return VBUF_LANE_BUSY;
    if (stripe && !peer->wants_stripes && key->rails & (key->rails - 1)) {
        peer->wants_stripes = true;
        verbs_schedule(peer);
        vbuf_link_wake(conn->link->host);
    }
    struct verbs_qp *best = is_usable(peer->primary, key) ? peer->primary : NULL;
    unsigned choices = 0;
    VBUF_LIST_EACH (node, &peer->qps) {
        struct verbs_qp *qp = verbs_qp_at(node);
        choices += is_usable(qp, key);
        if (is_usable(qp, key) && (!best || (stripe && finishes_sooner(qp, best))))
            best = qp;
    }
    if (!best)
        return VBUF_LANE_NONE;
    size_t most =
        vbuf_min(peer->verbs->rails[best->rail].port.max_transfer, best->theirs.max_transfer);
    /* On a lossy rail a smaller chunk may get through in time. */
    most = vbuf_min(most, LARGEST_CHUNK >> peer->breaks);
    *lane = (struct vbuf_lane){best, best->rail, most, stripe && choices > 1,
                               best->theirs.has_atomics &&
                                   verbs_rail_has_atomics(peer->verbs, best->rail)};
    return best->rdma_count < best->rdma_window ? VBUF_LANE_OPEN : VBUF_LANE_BUSY;
}

unsigned verbs_rails_to(struct vbuf_conn *conn, bool stripe)
{
    struct verbs_peer *peer = conn->state;
    bool up = verbs_is_up(peer);
    unsigned rails = up ? 1U << peer->primary->rail : 0;
    verbs_learn_paths(peer);
    for (unsigned i = 0; (stripe || !up) && i < peer->path_count; i++)
        if (!peer->paths[i].emergency && !verbs_rail_never_up(peer->verbs, peer->paths[i].rail))
            rails |= 1U << peer->paths[i].rail;
    return rails;
}

static struct ibv_send_wr request(const struct verbs_qp *qp, bool write, struct ibv_sge *sge,
                                  uint64_t remote, uint32_t rkey)
{
    qp->counters->verbs_crossings += write ? 1 : 2;
    qp->counters->verbs_wire_bytes += sge->length;
    return (struct ibv_send_wr){.wr_id = qp->id_bits | VERBS_RDMA << 8,
                                .sg_list = sge,
                                .num_sge = 1,
                                .opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                                .send_flags = IBV_SEND_SIGNALED,
                                .wr.rdma = {remote, rkey}};
}

static struct ibv_send_wr probe_request(const struct verbs_qp *qp, struct ibv_sge *sge)
{
    const struct verbs_peer *peer = qp->peer;
    *sge = (struct ibv_sge){(uintptr_t)&peer->page->scratch, sizeof peer->page->scratch,
                            peer->block.mr[qp->rail].lkey};
    return request(qp, false, sge, qp->theirs.mailbox, qp->theirs.mailbox_key);
}

static void track(struct verbs_qp *qp, struct vbuf_rdma *rdma)
{
    vbuf_list_append(&qp->rdmas, &rdma->node);
    qp->rdma_count++;
    qp->rdma_bytes += rdma->size;
}

void verbs_transfer(struct vbuf_conn *conn, const struct vbuf_lane *lane, struct vbuf_rdma *rdma)
{
    struct verbs_qp *qp = lane->qp;
    struct ibv_sge sge = {(uintptr_t)rdma->local, rdma->size, rdma->lkey}, probe_sge;
    struct ibv_send_wr first = request(qp, rdma->write, &sge, rdma->remote,
                                       rdma->key->rkey[qp->remote_rail]),
                       second;
    (void)conn;
    /*
     * Only a read behind it proves that a write is in memory. On iWARP it completes before it
     * arrives, and elsewhere once the peer's adapter has it, where traffic on other paths passes.
     */
    if (rdma->write) {
        second = probe_request(qp, &probe_sge);
        first.send_flags = 0;
        first.next = &second;
    }
    track(qp, rdma);
    verbs_post(qp, &first, first.next ? 2 : 1);
}

bool verbs_atomic(const struct vbuf_lane *lane, struct vbuf_rdma *rdma, uint64_t operand,
                  const uint64_t *compare)
{
    struct verbs_qp *qp = lane->qp;
    struct ibv_sge sge = {(uintptr_t)&qp->peer->page->fetched, sizeof(uint64_t),
                          qp->peer->block.mr[qp->rail].lkey};
    struct ibv_send_wr atomic = request(qp, false, &sge, 0, 0);
    atomic.opcode = compare ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
    atomic.wr.atomic.remote_addr = rdma->remote;
    atomic.wr.atomic.compare_add = compare ? *compare : operand;
    atomic.wr.atomic.swap = operand;
    atomic.wr.atomic.rkey = rdma->key->rkey[qp->remote_rail];
    if (!verbs_try_post(qp, &atomic, 1)) {
        qp->theirs.has_atomics = false;
        return false;
    }
    qp->atomic = rdma;
    track(qp, rdma);
    return true;
}

void verbs_probe(struct verbs_qp *qp)
{
    if (!vbuf_list_empty(&qp->rdmas))
        return;
    struct ibv_sge sge;
    struct ibv_send_wr read = probe_request(qp, &sge);
    track(qp, &qp->probe);
    verbs_post(qp, &read, 1);
}

void verbs_rdma_ended(struct verbs_qp *qp, enum vbuf_outcome outcome)
{
    struct verbs_peer *peer = qp->peer;
    struct vbuf_rdma *rdma = VBUF_OWNER(vbuf_list_pop(&qp->rdmas), struct vbuf_rdma, node);
    qp->rdma_count--;
    qp->rdma_bytes -= rdma->size;
    if (rdma == qp->atomic) {
        qp->atomic = NULL;
        if (outcome == VBUF_DONE)
            memcpy(rdma->local, &peer->page->fetched, sizeof(uint64_t));
    }
    if (outcome == VBUF_DONE) {
        qp->answered = true;
        peer->in_outage = peer->in_outage && qp != peer->primary;
        if (qp->path)
            qp->path->failures = 0;
    }
    if (rdma != &qp->probe)
        peer->verbs->link.host->events->transferred(rdma, outcome);
}
