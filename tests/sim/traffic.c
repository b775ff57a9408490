/* Messages that check their order, their count and every byte. */
#include "job.h"

#include "engine/fast_path.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 1 << 14 };

struct message {
    const char *bytes;
    size_t size;
    uint8_t tag;
    STAILQ_ENTRY(message) link;
};

/* What one rank has sent to another. */
struct flow {
    int from, to;
    struct vbuf_peer *peer;
    STAILQ_HEAD(, message) under_way[2];
    struct flow *next_in_bucket, *next;
};

static struct flow *buckets[BUCKETS], *flows;

void count_awaited(struct rank *rank, int change)
{
    rank->awaited += change;
    job.outstanding += change;
}

static struct flow **bucket_of(int from, int to)
{
    return &buckets[vbuf_mix(from, (uint64_t)to << 32) % BUCKETS];
}

static struct flow *flow_of(int from, int to)
{
    struct flow **bucket = bucket_of(from, to), *flow = *bucket;
    while (flow && (flow->from != from || flow->to != to))
        flow = flow->next_in_bucket;
    if (flow)
        return flow;
    flow = sim_alloc(sizeof *flow);
    *flow = (struct flow){.from = from, .to = to, .next_in_bucket = *bucket, .next = flows};
    STAILQ_INIT(&flow->under_way[0]);
    STAILQ_INIT(&flow->under_way[1]);
    return *bucket = flows = flow;
}

struct vbuf_peer *peer_of(struct rank *rank, const struct rank *other)
{
    char why[VBUF_TEXT_SIZE];
    struct vbuf_context *context = rank_enter(rank);
    struct flow *flow = flow_of(rank->index, other->index);
    if (!flow->peer) {
        uint8_t packed[VBUF_PACKED_ADDRESS];
        struct vbuf_address address =
            vbuf_address_unpack(packed, vbuf_address_pack(&other->address, packed));
        flow->peer = vbuf_peer_add(context, &address, why);
    }
    SIM_REQUIRE(flow->peer, "rank %d does not reach rank %d: %s", rank->index, other->index, why);
    return flow->peer;
}

/* ---- Messages; the low bit of a tag is the port ---- */

/* As the BTL's sendi does. */
static bool send_without_buffer(struct vbuf_peer *peer, const struct message *message)
{
    char *payload = vbuf_direct_begin(peer, message->size);
    if (!payload)
        return false;
    memcpy(payload, message->bytes, message->size);
    vbuf_direct_send(peer, payload, message->tag, message->size);
    return true;
}

void send_message(struct rank *from, struct rank *to, enum vbuf_port_id port, size_t size)
{
    struct vbuf_peer *peer = peer_of(from, to);
    struct message *message = sim_alloc(sizeof *message);
    *message = (struct message){
        .bytes = some_noise(size), .size = size, .tag = 2 * sim_random(128) + port};
    STAILQ_INSERT_TAIL(&flow_of(from->index, to->index)->under_way[port], message, link);
    count_awaited(to, 1);
    sim_trace("rank %d sends %zu bytes to rank %d, tag %d", from->index, size, to->index,
              message->tag);

    if (port == VBUF_PORT_MESSAGE && sim_chance(70) && send_without_buffer(peer, message))
        return;
    struct vbuf_buffer *buffer = vbuf_buffer_take(peer, size, VBUF_REFUSE_NEVER);
    SIM_REQUIRE(buffer && buffer->capacity >= size, "no buffer for %zu bytes", size);
    memcpy(buffer->data, message->bytes, size);
    buffer->reused = sim_chance(10);
    count_awaited(from, 1);
    if (vbuf_send(peer, port, message->tag, buffer))
        traffic_on_sent(from, buffer);
}

void traffic_on_sent(void *user, struct vbuf_buffer *buffer)
{
    struct rank *rank = user;
    if (buffer->reused)
        memset(buffer->data, 0, buffer->size);
    vbuf_buffer_release(rank->context, buffer);
    count_awaited(rank, -1);
}

void traffic_on_receive(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size)
{
    struct rank *rank = user;
    int from = (int)(uint32_t)vbuf_peer_name(peer);
    sim_trace("rank %d receives %zu bytes from rank %d, tag %d", rank->index, size, from, tag);
    struct flow *flow = flow_of(from, rank->index);
    struct message *message = STAILQ_FIRST(&flow->under_way[tag % 2]);
    SIM_REQUIRE(message, "rank %d: a message from %d came twice, or from nowhere", rank->index,
                from);
    SIM_REQUIRE(
        message->tag == tag && message->size == size,
        "rank %d: out of order: %zu bytes with tag %d from %d, where %zu with tag %d were due",
        rank->index, size, tag, from, message->size, message->tag);
    SIM_REQUIRE(!memcmp(bytes, message->bytes, size), "rank %d: wrong bytes in a message from %d",
                rank->index, from);
    SIM_REQUIRE((uintptr_t)bytes % 8 == 0, "a message is not aligned");
    STAILQ_REMOVE_HEAD(&flow->under_way[tag % 2], link);
    free(message);
    count_awaited(rank, -1);
    if (job.reply_percent && sim_chance(job.reply_percent))
        start_any_operation(rank, &job.ranks[from]);
}

void start_any_operation(struct rank *from, struct rank *to)
{
    uint64_t choice = sim_random(100);
    if (choice < 76)
        send_message(from, to, choice < 56 ? VBUF_PORT_MESSAGE : VBUF_PORT_BULK,
                     any_size(from->config.max_send_size));
    else if (choice < 90)
        start_transfer(from, to, choice % 2 ? VBUF_GET : VBUF_PUT, any_size(job.largest_transfer));
    else if (choice < 95)
        start_transfer(from, to, VBUF_FETCH_ADD + sim_random(6), sizeof(uint64_t));
    else
        add_to_tally(from, to);
}

void greet(struct rank *a, struct rank *b, int rounds)
{
    for (int i = 0; i < 2 * rounds; i++) {
        send_message(i % 2 ? b : a, i % 2 ? a : b, VBUF_PORT_MESSAGE, 8);
        job_complete(SECONDS);
    }
}

/* ---- The end ---- */

static void print_streams(const struct flow *flow)
{
    const struct vbuf_peer *peer = flow->peer;
    if (peer && job.ranks[flow->from].context)
        fprintf(stderr,
                "rank %d to %d: %s, room %u, %zu queued; sent %" PRIu64 ", acknowledged %" PRIu64
                "; received %" PRIu64 ", told %" PRIu64 "\n",
                flow->from, flow->to, vbuf_peer_is_up(peer) ? "up" : "down",
                peer->conn.send_credits, peer->queued_sends, peer->conn.out.position,
                peer->conn.out.acknowledged, peer->conn.in.position, peer->conn.in.told);
}

void traffic_print_outstanding(void)
{
    for (const struct flow *flow = flows; flow; flow = flow->next)
        for (int port = 0; port < 2; port++) {
            const struct message *message = STAILQ_FIRST(&flow->under_way[port]);
            if (message)
                fprintf(stderr, "rank %d waits for %zu bytes with tag %d from rank %d\n", flow->to,
                        message->size, message->tag, flow->from);
        }
    transfers_print_outstanding();
    for (const struct flow *flow = flows; flow; flow = flow->next)
        print_streams(flow);
}

void traffic_reset(void)
{
    for (struct flow *flow; (flow = flows); free(flow)) {
        flows = flow->next;
        *bucket_of(flow->from, flow->to) = NULL;
        STAILQ_CONCAT(&flow->under_way[0], &flow->under_way[1]);
        for (struct message *message; (message = STAILQ_FIRST(&flow->under_way[0])); free(message))
            STAILQ_REMOVE_HEAD(&flow->under_way[0], link);
    }
    transfers_reset();
}
