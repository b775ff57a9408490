/*
 * libFuzzer targets for vbuf's decoders. Two ranks run a short script on the simulated device, and
 * the input says which bytes of the second rank's frames, card or connection requests to change.
 * The ranks may give each other up. They must not crash, leak, or misuse their own device.
 */
#include "job.h"

#include "engine/fast_path.h"

#include <stdlib.h>
#include <string.h>

enum { WINDOW = 3000, LARGEST_MESSAGE = 1000, ROUNDS = 3 };

/* Between them they make every kind of tagged record. */
static const struct {
    size_t size, room;
    bool synchronous, is_converted, is_unexpected;
} tagged[] = {
    {8, 8, false, false, false},         {900, 900, true, false, false},
    {900, 500, true, false, true},       {WINDOW, WINDOW, false, false, false},
    {WINDOW, WINDOW, false, true, true}, {VBUF_OVERLAP_FROM, VBUF_OVERLAP_FROM, false, false, true},
};
enum { TAGGED = VBUF_COUNT(tagged), TAGGED_ROUND = 1 };

/* An input is one byte that picks the device, then these. */
struct edit {
    uint8_t skipped; /* frames or requests that pass unchanged first */
    uint8_t offset[2];
    uint8_t flipped[4];
};

struct side {
    struct vbuf_peer *peer;
    char *window, *local; /* on the heap, where AddressSanitizer guards them */
    struct vbuf_remote_key *pinned, unpinned;
    struct vbuf_transfer transfers[ROUNDS][5];
    struct vbuf_request sends[TAGGED], receives[TAGGED];
};

static const struct edit *next_edit, *last_edit;
static unsigned passed, most_skipped;

static void tamper(void *bytes, size_t size)
{
    for (; size > 0 && next_edit < last_edit && passed++ == next_edit->skipped % most_skipped;
         next_edit++) {
        size_t offset = (next_edit->offset[0] | next_edit->offset[1] << 8) % size;
        for (size_t i = 0; i < sizeof next_edit->flipped && offset + i < size; i++)
            ((uint8_t *)bytes)[offset + i] ^= next_edit->flipped[i];
        passed = 0;
    }
}

static void read_message(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size)
{
    (void)user, (void)peer, (void)tag;
    static volatile char sum;
    for (size_t i = 0; i < size; i++)
        sum ^= ((char *)bytes)[i];
}

static void release_buffer(void *user, struct vbuf_buffer *buffer)
{
    vbuf_buffer_release(((struct rank *)user)->context, buffer);
}

static void ignore_transfer(struct vbuf_transfer *transfer)
{
    (void)transfer;
}

static void open_side(struct side *side, struct rank *rank, int profile)
{
    struct sim_port_spec ports[] = {plain_port(profile, 1, 100), plain_port(profile, 2, 100)};
    rank_place(rank, ports, VBUF_COUNT(ports));
    rank->may_lose_peers = true;
    rank->callbacks.receive = read_message;
    rank->callbacks.sent = release_buffer;
    rank->config.eager_limit = rank->config.max_send_size = LARGEST_MESSAGE;
    rank->config.ring_size = 4 * KIB;
    rank->config.recovery_timeout = 1;
    rank_open(rank);
    *side = (struct side){.window = sim_alloc(WINDOW), .local = sim_alloc(WINDOW)};
    side->pinned = vbuf_register(rank->context, NULL, side->window, WINDOW, VBUF_ACCESS_ALL);
    side->unpinned = (struct vbuf_remote_key){.region = side->pinned->region};
}

/* Every route, and every kind of control message. */
static void play_round(struct rank *rank, struct side *side, const struct side *other, int round)
{
    static const size_t sizes[] = {0, 8, 104, 304, 305, LARGEST_MESSAGE, LARGEST_MESSAGE + 100};
    static const enum vbuf_opcode verbs[] = {VBUF_GET, VBUF_PUT, VBUF_GET, VBUF_PUT, VBUF_SWAP};
    rank_enter(rank);
    for (size_t i = 0; side->peer && i < VBUF_COUNT(sizes); i++) {
        struct vbuf_buffer *buffer = vbuf_buffer_take(side->peer, sizes[i], VBUF_REFUSE_NEVER);
        memset(buffer->data, round, buffer->size);
        if (vbuf_send(side->peer, i % 2, round, buffer))
            release_buffer(rank, buffer);
    }
    for (size_t i = 0; side->peer && i < VBUF_COUNT(verbs); i++) {
        struct vbuf_transfer *transfer = &side->transfers[round][i];
        *transfer = (struct vbuf_transfer){.opcode = verbs[i],
                                           .local = side->local,
                                           .remote = (uintptr_t)other->window,
                                           .remote_key = i < 2 ? *other->pinned : other->unpinned,
                                           .size = verbs[i] == VBUF_SWAP ? 8 : WINDOW,
                                           .done = ignore_transfer};
        vbuf_transfer_start(side->peer, transfer);
    }
}

static size_t unpack(struct vbuf_request *request, void *bytes, size_t size)
{
    memcpy(request->buffer + request->moved, bytes, size);
    return size;
}

static void post_receives(struct rank *rank, struct side *side, bool unexpected_ones)
{
    for (int i = 0; i < TAGGED; i++) {
        if (tagged[i].is_unexpected != unexpected_ones)
            continue;
        side->receives[i] = (struct vbuf_request){.buffer = sim_alloc(tagged[i].room),
                                                  .size = tagged[i].room,
                                                  .convert = tagged[i].is_converted ? unpack : NULL,
                                                  .match.envelope = {VBUF_ANY, i, 0}};
        vbuf_tagged_receive(rank_enter(rank), &side->receives[i]);
    }
}

static void send_tagged(struct rank *rank, struct side *side)
{
    post_receives(rank, side, false);
    for (int i = 0; side->peer && i < TAGGED; i++) {
        side->sends[i] = (struct vbuf_request){.buffer = sim_alloc(tagged[i].size),
                                               .size = tagged[i].size,
                                               .synchronous = tagged[i].synchronous,
                                               .match.envelope = {rank->index, i, 0}};
        vbuf_tagged_send(side->peer, &side->sends[i]);
    }
    /* So little would not make the engine say these. */
    for (uint64_t i = 0; side->peer && i < 2; i++) {
        vbuf_lock(&rank->context->lock);
        vbuf_emit(side->peer, VBUF_PORT_CONTROL, VBUF_TAG_THROTTLE, &(uint64_t){!i}, sizeof i, NULL,
                  0);
        vbuf_emit(side->peer, VBUF_PORT_CONTROL, VBUF_TAG_CLOSE_ASK + i, NULL, 0, NULL, 0);
        vbuf_unlock(&rank->context->lock);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *target = getenv("VBUF_FUZZ_TARGET");
    SIM_REQUIRE(target, "set VBUF_FUZZ_TARGET to frame, card or request");
    if (size == 0)
        return 0;
    next_edit = (const struct edit *)(data + 1);
    last_edit = next_edit + (size - 1) / sizeof(struct edit);
    passed = 0;
    sim_reset(data[0]);
    sim.has_liar = true;
    job_create(2);
    struct side sides[2];
    struct rank *honest = &job.ranks[0], *liar = &job.ranks[1];
    open_side(&sides[0], honest, data[0] % SIM_PROFILES);
    open_side(&sides[1], liar, data[0] % SIM_PROFILES);

    struct vbuf_address address = liar->address;
    if (!strcmp(target, "frame")) {
        most_skipped = 128;
        liar->node->tamper = tamper;
    } else if (!strcmp(target, "request")) {
        most_skipped = 3;
        liar->node->tamper_with_greeting = tamper;
    } else {
        most_skipped = 1;
        uint8_t packed[VBUF_PACKED_ADDRESS];
        size_t packed_size = vbuf_address_pack(&address, packed);
        tamper(packed, packed_size);
        address = vbuf_address_unpack(packed, packed_size);
    }
    char why[VBUF_TEXT_SIZE];
    sides[1].peer = vbuf_peer_add(rank_enter(liar), &honest->address, why);

    for (int round = 0; round < ROUNDS; round++) {
        if (round == data[0] / 128) /* it calls at once, or is called and introduced first */
            sides[0].peer = vbuf_peer_add(rank_enter(honest), &address, why);
        EACH_RANK (rank) {
            if (round == TAGGED_ROUND)
                send_tagged(rank, &sides[rank->index]);
            if (round == TAGGED_ROUND + 1)
                post_receives(rank, &sides[rank->index], true);
            play_round(rank, &sides[rank->index], &sides[!rank->index], round);
        }
        for (int turn = 0; turn < 3 * round; turn++) {
            sim_step();
            rank_progress(&job.ranks[turn % 2]);
        }
        if (round == ROUNDS - 1)
            sim_break_queue_pair(honest->node);
        job_run_for(100);
    }
    vbuf_leave(rank_enter(liar));
    job_run_for(1500);
    job_destroy();
    for (int i = 0; i < 2; i++) {
        free(sides[i].window);
        free(sides[i].local);
        for (int j = 0; j < TAGGED; j++) {
            free(sides[i].sends[j].buffer);
            free(sides[i].receives[j].buffer);
        }
    }
    sim_reset(0);
    return 0;
}
