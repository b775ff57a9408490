#include "engine/atomic.h"
#include "engine/backlog.h"
#include "engine/emulated.h"
#include "engine/failure.h"

static bool suits_adapter(const struct vbuf_transfer *transfer, struct vbuf_lane *lane)
{
    struct vbuf_peer *peer = transfer->peer;
    return peer->context->config.adapter_atomics && peer->backlog.atomics == 1 &&
           (transfer->opcode == VBUF_FETCH_ADD || transfer->opcode == VBUF_COMPARE_SWAP) &&
           !transfer->was_refused && transfer->remote % sizeof(uint64_t) == 0 &&
           peer->conn.link->ops->find_lane(&peer->conn, &transfer->remote_key.key, false, lane) ==
               VBUF_LANE_OPEN &&
           lane->has_atomics;
}

bool vbuf_atomic_issue(struct vbuf_transfer *transfer)
{
    struct vbuf_peer *peer = transfer->peer;
    struct vbuf_lane lane;
    if (peer->awaits_adapter)
        return false;
    if (!suits_adapter(transfer, &lane))
        return vbuf_emulated_issue(transfer);
    transfer->own_chunk = (struct vbuf_chunk){.rdma = {.local = transfer->local,
                                                       .remote = transfer->remote,
                                                       .key = &transfer->remote_key.key,
                                                       .size = sizeof(uint64_t)},
                                              .transfer = transfer};
    peer->awaits_adapter = peer->conn.link->ops->atomic(
        &lane, &transfer->own_chunk.rdma, transfer->operand,
        transfer->opcode == VBUF_COMPARE_SWAP ? &transfer->compare : NULL);
    return peer->awaits_adapter || vbuf_emulated_issue(transfer);
}

void vbuf_atomic_ended(struct vbuf_transfer *transfer, enum vbuf_outcome outcome)
{
    struct vbuf_peer *peer = transfer->peer;
    peer->awaits_adapter = false;
    if (outcome == VBUF_DONE) {
        peer->context->counters->atomics_by_adapter++;
        vbuf_transfer_finish(transfer);
    } else if (outcome == VBUF_REFUSED) {
        transfer->was_refused = true;
        vbuf_list_prepend(&peer->atomics, &transfer->node);
        vbuf_schedule(peer, VBUF_PORT_COPY);
    } else { /* closing the peer finishes it */
        vbuf_peer_fail(peer, "the connection broke during an atomic operation of the adapter, "
                             "which may or may not have been applied. With "
                             "btl_vbuf_adapter_atomics=0 a job outlives such a break");
    }
}
