/* Reads and writes of a peer's memory, spread over its channels by their speed. */
#include "transport/verbs/verbs.h"

enum {
    LARGEST_CHUNK = 1024 * 1024, /* small enough that silence means a fault, not a long transfer */
    LOAD_FLOOR = 256 * 1024, /* stands for the chunk being placed, so the faster idle rail wins */
};

static bool is_usable(const struct verbs_channel *channel, const struct vbuf_key *key)
{
    return channel->state == VERBS_OPEN && (!channel->guest || channel->role == VERBS_MESSAGES) &&
           key->rails >> channel->remote_rail & 1;
}

static bool finishes_sooner(const struct verbs_channel *a, const struct verbs_channel *b)
{
    return (a->rdma_bytes + LOAD_FLOOR) * b->speed < (b->rdma_bytes + LOAD_FLOOR) * a->speed;
}

enum vbuf_way_state verbs_find_way(struct vbuf_conn *conn, const struct vbuf_key *key, bool stripe,
                                   struct vbuf_way *way)
{
    struct verbs_peer *peer = conn->state;
    if (!verbs_is_up(peer))
        return VBUF_WAY_BUSY;
    if (stripe && !peer->wants_stripes && key->rails & (key->rails - 1)) {
        peer->wants_stripes = true;
        verbs_attend(peer);
        vbuf_link_wake(conn->link->host);
    }
    struct verbs_channel *best = is_usable(peer->primary, key) ? peer->primary : NULL;
    unsigned choices = 0;
    VBUF_LIST_EACH (node, &peer->channels) {
        struct verbs_channel *channel = verbs_channel_at(node);
        choices += is_usable(channel, key);
        if (is_usable(channel, key) && (!best || (stripe && finishes_sooner(channel, best))))
            best = channel;
    }
    if (!best)
        return VBUF_WAY_NONE;
    size_t most =
        vbuf_min(peer->verbs->rails[best->rail].port.max_transfer, best->theirs.max_transfer);
    /* On a lossy rail a smaller chunk may get through in time. */
    most = vbuf_min(most, LARGEST_CHUNK >> peer->breaks);
    *way = (struct vbuf_way){best, best->rail, most, stripe && choices > 1};
    return best->rdma_count < best->rdma_window ? VBUF_WAY_OPEN : VBUF_WAY_BUSY;
}

unsigned verbs_rails_to(struct vbuf_conn *conn, bool stripe)
{
    struct verbs_peer *peer = conn->state;
    bool up = verbs_is_up(peer);
    unsigned rails = up ? 1U << peer->primary->rail : 0;
    verbs_learn_pairs(peer);
    for (unsigned i = 0; (stripe || !up) && i < peer->pair_count; i++)
        if (!peer->pairs[i].emergency && !verbs_rail_is_dark(peer->verbs, peer->pairs[i].rail))
            rails |= 1U << peer->pairs[i].rail;
    return rails;
}

static struct ibv_send_wr request(const struct verbs_channel *channel, bool write,
                                  struct ibv_sge *part, uint64_t remote, uint32_t rkey)
{
    channel->counters->verbs_crossings += write ? 1 : 2;
    channel->counters->verbs_wire_bytes += part->length;
    return (struct ibv_send_wr){.wr_id = channel->id_bits | VERBS_RDMA << 8,
                                .sg_list = part,
                                .num_sge = 1,
                                .opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                                .send_flags = IBV_SEND_SIGNALED,
                                .wr.rdma = {remote, rkey}};
}

static struct ibv_send_wr probe_request(const struct verbs_channel *channel, struct ibv_sge *part)
{
    const struct verbs_peer *peer = channel->peer;
    *part = (struct ibv_sge){(uintptr_t)&peer->page->scratch, sizeof peer->page->scratch,
                             peer->block.mr[channel->rail].lkey};
    return request(channel, false, part, channel->theirs.mailbox, channel->theirs.mailbox_key);
}

static void track(struct verbs_channel *channel, struct vbuf_rdma *rdma)
{
    vbuf_list_append(&channel->rdmas, &rdma->link);
    channel->rdma_count++;
    channel->rdma_bytes += rdma->size;
}

void verbs_transfer(struct vbuf_conn *conn, const struct vbuf_way *way, struct vbuf_rdma *rdma)
{
    struct verbs_channel *channel = way->channel;
    struct ibv_sge part = {(uintptr_t)rdma->local, rdma->size, rdma->lkey}, probe_part;
    struct ibv_send_wr first = request(channel, rdma->write, &part, rdma->remote,
                                       rdma->key->rkey[channel->remote_rail]),
                       second;
    (void)conn;
    /* On iWARP a write completes before it arrives. A read behind it proves that it has. */
    if (rdma->write && channel->iwarp) {
        second = probe_request(channel, &probe_part);
        first.send_flags = 0;
        first.next = &second;
    }
    track(channel, rdma);
    verbs_post(channel, &first, first.next ? 2 : 1);
}

void verbs_probe(struct verbs_channel *channel)
{
    if (!vbuf_list_empty(&channel->rdmas))
        return;
    struct ibv_sge part;
    struct ibv_send_wr read = probe_request(channel, &part);
    track(channel, &channel->probe);
    verbs_post(channel, &read, 1);
}

/* They complete in the order posted. */
void verbs_rdma_ended(struct verbs_channel *channel, enum vbuf_outcome outcome)
{
    struct verbs_peer *peer = channel->peer;
    struct vbuf_rdma *rdma = VBUF_OWNER(vbuf_list_pop(&channel->rdmas), struct vbuf_rdma, link);
    channel->rdma_count--;
    channel->rdma_bytes -= rdma->size;
    if (outcome == VBUF_DONE) {
        channel->answered = true;
        peer->in_outage = peer->in_outage && channel != peer->primary;
        if (channel->pair)
            channel->pair->failures = 0;
    }
    if (rdma != &channel->probe)
        peer->verbs->link.host->events->transferred(rdma, outcome);
}
