/* The data path for slots, rings and credit: posting frames, and polling all completions. */
#include "transport/verbs/verbs.h"

#include <endian.h>
#include <string.h>

enum { POLL_BATCH = 16, FIRST_WORD_SIZE = 1, NOTICE_SIZE = sizeof(uint32_t) };

VBUF_INLINE void post(struct verbs_channel *channel, struct ibv_send_wr *first, unsigned count)
{
    struct ibv_send_wr *bad;
    channel->counters->verbs_doorbells++;
    channel->counters->verbs_work_requests += count;
    if (VBUF_UNLIKELY(ibv_post_send(channel->qp, first, &bad) != 0))
        verbs_break(channel->peer, channel, "our device refused a work request");
}

void verbs_post(struct verbs_channel *channel, struct ibv_send_wr *first, unsigned count)
{
    post(channel, first, count);
}

static unsigned inline_flag(const struct verbs_channel *channel, size_t size)
{
    return size <= channel->inline_size ? IBV_SEND_INLINE : 0;
}

/* Counts a frame, and returns the flags for its last work request. */
VBUF_INLINE unsigned frame_flags(struct vbuf_conn *conn, struct verbs_channel *channel, size_t size,
                                 unsigned flags)
{
    _Static_assert(VERBS_FRAMES % VERBS_SIGNAL_EVERY == 0, "the room tells whose turn it is");
    VBUF_ASSERT(conn->room > 0 && channel->state == VERBS_OPEN);
    channel->counters->verbs_crossings++;
    channel->counters->verbs_wire_bytes += size;
    return (--conn->room % VERBS_SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED) |
           (flags & VBUF_POST_URGENT ? IBV_SEND_SOLICITED : 0);
}

/* Sends from the peer's page, or writes from it to the peer's mailbox. */
static void post_from_page(struct verbs_peer *peer, enum ibv_wr_opcode opcode, const void *bytes,
                           size_t size, unsigned flags)
{
    struct verbs_channel *channel = peer->primary;
    struct ibv_sge part = {(uintptr_t)bytes, size, peer->block.mr[channel->rail].lkey};
    struct ibv_send_wr request = {
        .wr_id = channel->id_bits | VERBS_FRAME << 8,
        .sg_list = &part,
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = frame_flags(peer->conn, channel, size, flags) | inline_flag(channel, size),
        .wr.rdma = {channel->theirs.mailbox, channel->theirs.mailbox_key}};
    post(channel, &request, 1);
}

void verbs_post_slot(struct vbuf_conn *conn, unsigned slot, size_t size, unsigned flags)
{
    struct verbs_peer *peer = conn->state;
    post_from_page(peer, IBV_WR_SEND, peer->page->outgoing[slot], size, flags);
}

void verbs_post_first_word(struct verbs_channel *channel)
{
    post_from_page(channel->peer, IBV_WR_SEND, channel->peer->page->credit, FIRST_WORD_SIZE,
                   VBUF_POST_URGENT);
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
    struct verbs_channel *channel = ((struct verbs_peer *)conn->state)->primary;
    channel->ring_part.lkey = conn->mirror.mr[channel->rail].lkey;
    channel->ring_write =
        (struct ibv_send_wr){.wr_id = channel->id_bits | VERBS_FRAME << 8,
                             .sg_list = &channel->ring_part,
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .wr.rdma.rkey = conn->ring_key.rkey[channel->remote_rail]};
}

VBUF_INLINE struct ibv_send_wr *ring_write(const struct vbuf_conn *conn,
                                           struct verbs_channel *channel, const char *bytes,
                                           size_t size, unsigned flags)
{
    channel->ring_part.addr = (uintptr_t)bytes;
    channel->ring_part.length = size;
    channel->ring_write.send_flags = flags | inline_flag(channel, size);
    channel->ring_write.wr.rdma.remote_addr = conn->ring_address + (bytes - conn->mirror.base);
    return &channel->ring_write;
}

void verbs_post_quietly(struct vbuf_conn *conn, const char *bytes, size_t size)
{
    struct verbs_channel *channel = ((struct verbs_peer *)conn->state)->primary;
    post(channel, ring_write(conn, channel, bytes, size, frame_flags(conn, channel, size, 0)), 1);
}

/* iWARP may have no immediate data, so there a small send follows the write. */
void verbs_post_ring(struct vbuf_conn *conn, size_t offset, size_t size, uint32_t position,
                     unsigned flags)
{
    struct verbs_peer *peer = conn->state;
    struct verbs_channel *channel = peer->primary;
    struct ibv_send_wr *write = ring_write(conn, channel, conn->mirror.base + offset, size, 0);
    flags = frame_flags(conn, channel, size, flags);
    if (!channel->iwarp) {
        write->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
        write->imm_data = htobe32(position);
        write->send_flags |= flags;
        post(channel, write, 1);
        write->opcode = IBV_WR_RDMA_WRITE;
        return;
    }
    uint32_t *notice = &peer->page->notices[channel->notices++ % VERBS_FRAMES];
    *notice = htobe32(position);
    struct ibv_sge part = {(uintptr_t)notice, NOTICE_SIZE, peer->block.mr[channel->rail].lkey};
    write->next = &(struct ibv_send_wr){.wr_id = write->wr_id,
                                        .sg_list = &part,
                                        .num_sge = 1,
                                        .opcode = IBV_WR_SEND,
                                        .send_flags = flags | inline_flag(channel, NOTICE_SIZE)};
    channel->counters->verbs_wire_bytes += NOTICE_SIZE;
    post(channel, write, 2);
    write->next = NULL;
}

static char *receive_buffer(const struct verbs_peer *peer, unsigned index)
{
    return index < VERBS_FIRST_RECEIVES
               ? peer->page->incoming[index]
               : peer->more_receives.base + (index - VERBS_FIRST_RECEIVES) * VBUF_SLOT_SIZE;
}

static bool repost(struct verbs_channel *channel)
{
    const struct verbs_peer *peer = channel->peer;
    struct ibv_recv_wr requests[VERBS_REPOST_BATCH], *bad;
    struct ibv_sge parts[VERBS_REPOST_BATCH];
    unsigned count = channel->to_repost;
    channel->to_repost = 0;
    for (unsigned i = 0; i < count; i++) {
        unsigned index = channel->reposts[i];
        const struct vbuf_block *block =
            index < VERBS_FIRST_RECEIVES ? &peer->block : &peer->more_receives;
        parts[i] = (struct ibv_sge){(uintptr_t)receive_buffer(peer, index), VBUF_SLOT_SIZE,
                                    block->mr[channel->rail].lkey};
        requests[i] = (struct ibv_recv_wr){channel->id_bits | VERBS_RECEIVE << 8 | index,
                                           i + 1 < count ? &requests[i + 1] : NULL, &parts[i], 1};
    }
    return !count || ibv_post_recv(channel->qp, requests, &bad) == 0;
}

bool verbs_post_receives(struct verbs_channel *channel, unsigned first, unsigned end)
{
    for (unsigned index = first; index < end; index++) {
        channel->reposts[channel->to_repost++] = index;
        if (channel->to_repost == VERBS_REPOST_BATCH && !repost(channel))
            return false;
    }
    return repost(channel);
}

unsigned verbs_open_notices(struct vbuf_conn *conn)
{
    struct verbs_peer *peer = conn->state;
    if (!verbs_is_up(peer) || !verbs_alloc(conn->link, &peer->more_receives,
                                           VERBS_MORE_RECEIVES * VBUF_SLOT_SIZE, VBUF_OPTIONAL))
        return 0;
    if (!verbs_post_receives(peer->primary, VERBS_FIRST_RECEIVES, VERBS_RECEIVES))
        verbs_break(peer, peer->primary, "our device refused a receive");
    return VERBS_NOTICES;
}

static void on_receive(struct verbs_channel *channel, const struct ibv_wc *completion)
{
    struct verbs_peer *peer = channel->peer;
    const struct vbuf_link_events *events = peer->verbs->link.host->events;
    uint8_t index = (uint8_t)completion->wr_id;
    char *bytes = receive_buffer(peer, index);
    uint32_t position = completion->imm_data;
    if (VBUF_UNLIKELY(channel->state != VERBS_OPEN)) {
        if (!channel->guest) {
            verbs_break(peer, channel, "it spoke out of turn");
            return;
        }
        verbs_channel_opened(channel);
        vbuf_link_wake(peer->verbs->link.host);
    } else if (completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
        events->noticed(peer->conn, be32toh(position));
    } else if (completion->byte_len == NOTICE_SIZE) {
        memcpy(&position, bytes, sizeof position);
        events->noticed(peer->conn, be32toh(position));
    } else {
        events->slot(peer->conn, bytes, vbuf_min(completion->byte_len, VBUF_SLOT_SIZE));
    }

    /* A quiet peer has no receives to spare for a batch. */
    channel->reposts[channel->to_repost++] = index;
    if ((channel->to_repost == VERBS_REPOST_BATCH || !peer->more_receives.base) && !repost(channel))
        verbs_break(peer, channel, "our device refused a receive");
}

static void on_completion(struct verbs_link *verbs, const struct ibv_wc *completion)
{
    struct verbs_channel *channel = vbuf_handles_find(&verbs->channels, completion->wr_id >> 32);
    enum verbs_request request = (uint8_t)(completion->wr_id >> 8);
    if (VBUF_UNLIKELY(!channel || channel->peer->broken))
        return;
    if (VBUF_UNLIKELY(completion->status != IBV_WC_SUCCESS)) {
        /* An attempt that fails is flushed too, and its event tells more. */
        bool flushed = completion->status == IBV_WC_WR_FLUSH_ERR;
        channel->denied = request == VERBS_RDMA && completion->status == IBV_WC_REM_ACCESS_ERR;
        if (channel->state == VERBS_OPEN)
            verbs_break(channel->peer, flushed ? NULL : channel,
                        ibv_wc_status_str(completion->status));
    } else if (request == VERBS_RECEIVE) {
        on_receive(channel, completion);
    } else if (request == VERBS_FRAME) {
        channel->peer->conn->room += VERBS_SIGNAL_EVERY;
    } else {
        verbs_rdma_ended(channel, VBUF_DONE);
    }
}

static __attribute__((noinline)) void on_completions(struct verbs_link *verbs,
                                                     const struct ibv_wc *completions, int count)
{
    verbs->link.host->counters->verbs_completions += count;
    for (int i = 0; i < count; i++)
        on_completion(verbs, &completions[i]);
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
    on_completions(verbs, completions, count);
    return count;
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
