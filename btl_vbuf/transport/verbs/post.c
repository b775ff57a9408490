#include "transport/verbs/post.h"

#include <endian.h>
#include <string.h>

enum { READY_SIZE = 1 };

static unsigned inline_flag(const struct verbs_qp *qp, size_t size)
{
    return size <= qp->inline_size ? IBV_SEND_INLINE : 0;
}

/* Counts a frame, and returns the flags for its last work request. */
VBUF_INLINE unsigned frame_flags(struct vbuf_conn *conn, struct verbs_qp *qp, size_t size,
                                 unsigned flags)
{
    _Static_assert(VERBS_FRAMES % VERBS_SIGNAL_EVERY == 0,
                   "the credits tell which frame is signalled");
    VBUF_ASSERT(conn->send_credits > 0 && qp->state == VERBS_OPEN);
    qp->counters->verbs_crossings++;
    qp->counters->verbs_wire_bytes += size;
    return (--conn->send_credits % VERBS_SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED) |
           (flags & VBUF_POST_URGENT ? IBV_SEND_SOLICITED : 0);
}

/* Sends from the peer's page, or writes from it to the peer's mailbox. */
static void post_from_page(struct verbs_peer *peer, enum ibv_wr_opcode opcode, const void *bytes,
                           size_t size, unsigned flags)
{
    struct verbs_qp *qp = peer->primary;
    struct ibv_sge sge = {(uintptr_t)bytes, size, peer->block.mr[qp->rail].lkey};
    struct ibv_send_wr request = {.wr_id = qp->id_bits | VERBS_FRAME << 8,
                                  .sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = opcode,
                                  .send_flags = frame_flags(peer->conn, qp, size, flags) |
                                                inline_flag(qp, size),
                                  .wr.rdma = {qp->theirs.mailbox, qp->theirs.mailbox_key}};
    verbs_post(qp, &request, 1);
}

void verbs_post_slot(struct vbuf_conn *conn, unsigned slot, size_t size, unsigned flags)
{
    struct verbs_peer *peer = conn->state;
    post_from_page(peer, IBV_WR_SEND, peer->page->outgoing[slot], size, flags);
}

void verbs_post_ready(struct verbs_qp *qp)
{
    post_from_page(qp->peer, IBV_WR_SEND, qp->peer->page->credit, READY_SIZE, VBUF_POST_URGENT);
}

/* If an earlier write still reads the source, the check fails and this one mends it. */
void verbs_post_credit(struct vbuf_conn *conn, uint64_t data, uint64_t control, uint64_t check)
{
    struct verbs_peer *peer = conn->state;
    const uint64_t credit[] = {data, control, check};
    memcpy(peer->page->credit, credit, sizeof credit);
    post_from_page(peer, IBV_WR_RDMA_WRITE, peer->page->credit, sizeof credit, 0);
}

void verbs_aim_at_ring(struct vbuf_conn *conn)
{
    struct verbs_qp *qp = ((struct verbs_peer *)conn->state)->primary;
    qp->ring_sge.lkey = conn->shadow.mr[qp->rail].lkey;
    qp->ring_write = (struct ibv_send_wr){.wr_id = qp->id_bits | VERBS_FRAME << 8,
                                          .sg_list = &qp->ring_sge,
                                          .num_sge = 1,
                                          .opcode = IBV_WR_RDMA_WRITE,
                                          .wr.rdma.rkey = conn->ring_key.rkey[qp->remote_rail]};
}

VBUF_INLINE struct ibv_send_wr *ring_write(const struct vbuf_conn *conn, struct verbs_qp *qp,
                                           const char *bytes, size_t size, unsigned flags)
{
    qp->ring_sge.addr = (uintptr_t)bytes;
    qp->ring_sge.length = size;
    qp->ring_write.send_flags = flags | inline_flag(qp, size);
    qp->ring_write.wr.rdma.remote_addr = conn->ring_address + (bytes - conn->shadow.base);
    return &qp->ring_write;
}

/* The usual small message, so it is worth the shorter path of the ibv_wr_* calls. */
void verbs_post_quietly(struct vbuf_conn *conn, const char *bytes, size_t size)
{
    struct verbs_qp *qp = ((struct verbs_peer *)conn->state)->primary;
    struct ibv_qp_ex *extended = qp->extended;
    unsigned flags = frame_flags(conn, qp, size, 0);
    if (!extended) {
        verbs_post(qp, ring_write(conn, qp, bytes, size, flags), 1);
        return;
    }
    qp->counters->verbs_doorbells++;
    qp->counters->verbs_work_requests++;
    ibv_wr_start(extended);
    extended->wr_id = qp->ring_write.wr_id;
    extended->wr_flags = flags | inline_flag(qp, size); /* which Soft-RoCE needs here too */
    ibv_wr_rdma_write(extended, qp->ring_write.wr.rdma.rkey,
                      conn->ring_address + (bytes - conn->shadow.base));
    if (size <= qp->inline_size)
        ibv_wr_set_inline_data(extended, (void *)bytes, size);
    else
        ibv_wr_set_sge(extended, qp->ring_sge.lkey, (uintptr_t)bytes, size);
    if (VBUF_UNLIKELY(ibv_wr_complete(extended) != 0))
        verbs_break(qp->peer, qp, "our device refused a work request");
}

/* iWARP may have no immediate data, so there a small send follows the write. */
void verbs_post_ring(struct vbuf_conn *conn, size_t offset, size_t size, uint32_t position,
                     unsigned flags)
{
    struct verbs_peer *peer = conn->state;
    struct verbs_qp *qp = peer->primary;
    struct ibv_send_wr *write = ring_write(conn, qp, conn->shadow.base + offset, size, 0);
    flags = frame_flags(conn, qp, size, flags);
    if (!qp->iwarp) {
        write->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
        write->imm_data = htobe32(position);
        write->send_flags |= flags;
        verbs_post(qp, write, 1);
        write->opcode = IBV_WR_RDMA_WRITE;
        return;
    }
    uint32_t *notification = &peer->page->notifications[qp->notifications++ % VERBS_FRAMES];
    *notification = htobe32(position);
    struct ibv_sge sge = {(uintptr_t)notification, VERBS_NOTIFICATION_SIZE,
                          peer->block.mr[qp->rail].lkey};
    write->next =
        &(struct ibv_send_wr){.wr_id = write->wr_id,
                              .sg_list = &sge,
                              .num_sge = 1,
                              .opcode = IBV_WR_SEND,
                              .send_flags = flags | inline_flag(qp, VERBS_NOTIFICATION_SIZE)};
    qp->counters->verbs_wire_bytes += VERBS_NOTIFICATION_SIZE;
    verbs_post(qp, write, 2);
    write->next = NULL;
}

bool verbs_repost(struct verbs_qp *qp)
{
    const struct verbs_peer *peer = qp->peer;
    struct ibv_recv_wr requests[VERBS_REPOST_BATCH], *bad;
    struct ibv_sge sges[VERBS_REPOST_BATCH];
    unsigned count = qp->to_repost;
    qp->to_repost = 0;
    for (unsigned i = 0; i < count; i++) {
        unsigned index = qp->reposts[i];
        const struct vbuf_block *block =
            index < VERBS_FIRST_RECEIVES ? &peer->block : &peer->more_receives;
        sges[i] = (struct ibv_sge){(uintptr_t)verbs_receive_buffer(peer, index), VBUF_SLOT_SIZE,
                                   block->mr[qp->rail].lkey};
        requests[i] = (struct ibv_recv_wr){qp->id_bits | VERBS_RECEIVE << 8 | index,
                                           i + 1 < count ? &requests[i + 1] : NULL, &sges[i], 1};
    }
    return !count || ibv_post_recv(qp->native, requests, &bad) == 0;
}

bool verbs_post_receives(struct verbs_qp *qp, unsigned first, unsigned end)
{
    for (unsigned index = first; index < end; index++) {
        qp->reposts[qp->to_repost++] = index;
        if (qp->to_repost == VERBS_REPOST_BATCH && !verbs_repost(qp))
            return false;
    }
    return verbs_repost(qp);
}

unsigned verbs_open_notifications(struct vbuf_conn *conn)
{
    struct verbs_peer *peer = conn->state;
    if (peer->more_receives.base) /* of an earlier ring; a receive cannot be taken back */
        return VERBS_NOTIFICATIONS;
    if (!verbs_is_up(peer) || !vbuf_packer_take(&peer->verbs->receive_blocks, &peer->more_receives))
        return 0;
    if (!verbs_post_receives(peer->primary, VERBS_FIRST_RECEIVES, VERBS_RECEIVES))
        verbs_break(peer, peer->primary, "our device refused a receive");
    return VERBS_NOTIFICATIONS;
}
