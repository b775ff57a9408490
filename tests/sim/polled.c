/* One-sided operations between node mates, with a target that polls and one that does not. */
#include "engine/peer.h"
#include "scenarios.h"
#include "transport/ring.h"
#include "transport/shm/types.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static struct rank *origin, *target;
static struct vbuf_remote_key *window;
static uint64_t word; /* all of the window */

static void start_with_window(bool with_rings)
{
    job_place_alike(2, ON_SHM);
    job.largest_transfer = 300 * KIB;
    EACH_RANK (rank) {
        rank->config.max_rings = with_rings;
        rank_open(rank);
    }
    origin = &job.ranks[0], target = &job.ranks[1];
    greet(origin, target, 40);
    word = 0;
    window = vbuf_register(rank_enter(target), NULL, &word, sizeof word, VBUF_ACCESS_ALL);
}

static void finish_with_window(void)
{
    vbuf_deregister(rank_enter(target), window);
    job_finish();
}

static void on_done(struct vbuf_transfer *transfer)
{
    SIM_REQUIRE(!transfer->failed, "an operation failed");
    count_awaited(origin, -1);
}

static struct vbuf_transfer put_or_get(bool is_put, char *here, const char *there,
                                       const struct vbuf_remote_key *key, size_t size)
{
    return (struct vbuf_transfer){.opcode = is_put ? VBUF_PUT : VBUF_GET,
                                  .local = here,
                                  .remote = (uintptr_t)there,
                                  .remote_key = *key,
                                  .size = size,
                                  .done = on_done};
}

static void start_on_word(struct vbuf_transfer *transfer, enum vbuf_opcode opcode, uint64_t *local,
                          uint64_t operand)
{
    *transfer = (struct vbuf_transfer){.opcode = opcode,
                                       .local = local,
                                       .remote = (uintptr_t)&word,
                                       .remote_key = *window,
                                       .size = sizeof word,
                                       .operand = operand,
                                       .done = on_done};
    count_awaited(origin, 1);
    vbuf_transfer_start(peer_of(origin, target), transfer);
}

void scenario_polled_target(uint64_t seed)
{
    start_with_window(seed);
    uint64_t started = 0;
    for (enum vbuf_opcode opcode = VBUF_GET; opcode <= VBUF_COMPARE_SWAP; opcode++)
        for (int i = 0; i < 10; i++, started++) {
            size_t size = 1 + sim_random(VBUF_LINE << seed);
            start_transfer(origin, target, opcode, opcode > VBUF_PUT ? sizeof word : size);
            job_complete(SECONDS);
        }
    SIM_REQUIRE(origin->counters.polled_operations == started, "%" PRIu64 " of %" PRIu64,
                origin->counters.polled_operations, started);
    finish_with_window();
}

static void complete_in_turns(void)
{
    job.runs_beside = target;
    while (origin->awaited) {
        rank_progress(target);
        rank_progress(origin);
    }
    job.runs_beside = NULL;
}

/* How many of these lone operations go through the ring, if each way takes so long. */
static unsigned polled_at_cost(enum vbuf_opcode opcode, size_t size, int count, unsigned ring_ns,
                               unsigned kernel_ns)
{
    uint64_t before = origin->counters.polled_operations;
    job.step_ns = kernel_ns;
    for (int i = 0; i < count; i++) {
        start_transfer(origin, target, opcode, size);
        if (!vbuf_list_empty(&peer_of(origin, target)->polled.unanswered))
            job.spent_ns += (uint64_t)ring_ns - kernel_ns;
        complete_in_turns();
    }
    return origin->counters.polled_operations - before;
}

void scenario_faster_way(uint64_t seed)
{
    static const size_t sizes[] = {129, 1024, 1025, 4 * KIB, 8 * KIB, 16 * KIB + 1, 32 * KIB};
    enum vbuf_opcode opcode = seed % 2 ? VBUF_PUT : VBUF_GET;
    size_t size = sizes[seed / 2 % VBUF_COUNT(sizes)];
    start_with_window(true);
    SIM_REQUIRE(polled_at_cost(opcode, size, 1200, 1000, 2000) > 1180,
                "the faster ring was left out");
    polled_at_cost(opcode, size, 1200, 3000, 2000);
    SIM_REQUIRE(polled_at_cost(opcode, size, 1200, 3000, 2000) < 20, "the slower ring was kept");
    SIM_REQUIRE(polled_at_cost(opcode, 128, 1200, 3000, 2000) == 1200, "a small one left the ring");

    uint64_t before = origin->counters.polled_operations;
    for (int i = 0; i < 5; i++)
        start_transfer(origin, target, opcode, size);
    complete_in_turns();
    SIM_REQUIRE(origin->counters.polled_operations >= before + 4, "a burst left the ring");

    polled_at_cost(opcode, size, 1200, 1000, 100000);
    SIM_REQUIRE(polled_at_cost(opcode, size, 1200, 1000, 66000) > 1180, "the ring never came back");
    finish_with_window();
}

/* The target has a core for one operation in four, and then for all. */
void scenario_target_in_crowd(uint64_t seed)
{
    enum vbuf_opcode opcode = seed % 2 ? VBUF_PUT : VBUF_GET;
    size_t size = seed / 2 % 2 ? 8 : 2 * KIB;
    unsigned by_ring = 0;
    start_with_window(true);
    origin->context->links[0]->crowding = 4;
    for (int i = 0; i < 200; i++)
        by_ring += polled_at_cost(opcode, size, 1, i % 4 ? 20000 : 500, 2000);
    SIM_REQUIRE(by_ring < 20, "%u operations waited for the target", by_ring);
    polled_at_cost(opcode, size, 400, 500, 2000);
    SIM_REQUIRE(polled_at_cost(opcode, size, 200, 500, 2000) > 190, "the ring never came back");
    finish_with_window();
}

struct costs {
    unsigned kernel_ns, ring_ns[2]; /* of the get, and of the put */
};

/* How many of these updates go through the ring. The program computes longer after the kernel. */
static unsigned updates_at_cost(size_t size, int count, struct costs costs)
{
    static char here[128 * KIB], there[sizeof here];
    struct vbuf_remote_key *key =
        vbuf_register(rank_enter(target), NULL, there, size, VBUF_ACCESS_ALL);
    uint64_t by_ring[2] = {0};
    job.step_ns = costs.kernel_ns;
    for (int i = 0; i < 2 * count; i++) {
        bool is_put = i % 2;
        struct vbuf_transfer transfer = put_or_get(is_put, here, there, key, size);
        memcpy(is_put ? here : there, some_noise(size), size);
        count_awaited(origin, 1);
        SIM_REQUIRE(vbuf_transfer_start(peer_of(origin, target), &transfer) ==
                        (is_put && size > 16 * KIB),
                    "progress is to follow a large put alone");
        bool takes_ring = !vbuf_list_empty(&peer_of(origin, target)->polled.unanswered);
        by_ring[is_put] += takes_ring;
        job.spent_ns += takes_ring ? (uint64_t)costs.ring_ns[is_put] - costs.kernel_ns : 0;
        complete_in_turns();
        job.spent_ns += takes_ring ? 0 : 50000;
        SIM_REQUIRE(!memcmp(here, there, size), "wrong bytes");
    }
    SIM_REQUIRE(by_ring[0] == by_ring[1], "the ring took %" PRIu64 " gets and %" PRIu64 " puts",
                by_ring[0], by_ring[1]);
    vbuf_deregister(rank_enter(target), key);
    return by_ring[0];
}

void scenario_faster_update(uint64_t seed)
{
    static const size_t sizes[] = {4 * KIB, 32 * KIB, 128 * KIB};
    size_t size = sizes[seed / 2 % VBUF_COUNT(sizes)];
    struct costs slow_ring = {2000, {1000, 1000}}, fast_ring = slow_ring;
    slow_ring.ring_ns[seed % 2] = 4000;
    fast_ring.ring_ns[seed % 2] = 2500;
    start_with_window(true);
    greet(target, origin, 40);
    SIM_REQUIRE(updates_at_cost(size, 200, slow_ring) < 20, "the slower ring was kept");
    const struct shm_peer *mate = peer_of(origin, target)->conn.state;
    SIM_REQUIRE(!mate->jobs_posted, "the target was offered %u copies", mate->jobs_posted);
    updates_at_cost(size, 200, fast_ring);
    SIM_REQUIRE(updates_at_cost(size, 200, fast_ring) > 190, "the faster ring was left out");
    finish_with_window();
}

/* The first race meets a ring that is cold, or not yet granted. */
void scenario_early_rematch(uint64_t seed)
{
    enum vbuf_opcode opcode = seed % 2 ? VBUF_PUT : VBUF_GET;
    size_t size = seed / 2 % 2 ? 290 * KIB : 40 * KIB;
    start_with_window(true);
    SIM_REQUIRE(polled_at_cost(opcode, size, 12, 100000, 50000) == VBUF_RACE_HEATS,
                "the slower ring was kept");
    SIM_REQUIRE(polled_at_cost(opcode, size, 100, 25000, 50000) > 80, "the ring came back late");
    finish_with_window();
}

void scenario_large_burst(uint64_t seed)
{
    start_with_window(true);
    size_t size = seed % 2 ? 32 * KIB : 32 * KIB + 1;
    for (int i = 0; i < 20; i++)
        start_transfer(origin, target, sim_chance(50) ? VBUF_PUT : VBUF_GET, size);
    const struct vbuf_peer *peer = peer_of(origin, target);
    SIM_REQUIRE(peer->polled.requests * VBUF_POLLED_PIECE <= 64 * KIB, "%u requests are under way",
                peer->polled.requests);
    complete_in_turns();
    SIM_REQUIRE(origin->counters.polled_operations == (seed % 2 ? 20 : 1),
                "%" PRIu64 " took the ring", origin->counters.polled_operations);
    finish_with_window();
}

/* As if the target had been interrupted between claiming a request and answering it. */
static void delay_next_answer(void)
{
    struct vbuf_header *answer = vbuf_ring_next(&peer_of(origin, target)->conn.in);
    uint64_t hidden = atomic_exchange(&answer->word, 0);
    SIM_REQUIRE(hidden, "the target has not answered");
    for (int ms = 0; ms < 100; ms++) {
        rank_progress(origin);
        sim_advance(1);
    }
    SIM_REQUIRE(origin->awaited, "it ended while the target was at work");
    answer->word = hidden;
}

/* The target does some pieces of a large operation and stops, perhaps with answers under way. */
void scenario_target_leaves(uint64_t seed)
{
    enum { SIZE = 290 * KIB + 3 };
    static char here[SIZE], there[SIZE];
    bool is_put = seed % 2, is_interrupted = seed / 2 % 2;
    start_with_window(true);
    greet(target, origin, 40);
    struct vbuf_remote_key *key =
        vbuf_register(rank_enter(target), NULL, there, SIZE, VBUF_ACCESS_ALL);
    const char *bytes = some_noise(SIZE);
    memset(is_put ? there : here, 0, SIZE);
    memcpy(is_put ? here : there, bytes, SIZE);
    struct vbuf_transfer transfer = put_or_get(is_put, here, there, key, SIZE);
    count_awaited(origin, 1);
    vbuf_transfer_start(peer_of(origin, target), &transfer);
    for (uint64_t turn = 0; turn <= seed / 4 % 2; turn++)
        rank_progress(target);
    target->stopped_until = UINT64_MAX;
    if (is_interrupted)
        delay_next_answer();
    for (int ms = 0; origin->awaited; ms++) {
        SIM_REQUIRE(ms < 20, "the operation waits for its target");
        job_run_for(1);
    }
    SIM_REQUIRE(!memcmp(here, bytes, SIZE) && !memcmp(there, bytes, SIZE), "wrong bytes");
    SIM_REQUIRE(transfer.copy_received && transfer.copy_received < SIZE, "%zu took the ring",
                transfer.copy_received);
    unsigned skips = peer_of(origin, target)->polled.skips;
    SIM_REQUIRE(skips <= 32, "one interruption costs the next %u pieces the ring", skips);

    memset(here, 1, SIZE);
    memset(there, 1, SIZE);
    target->stopped_until = 0;
    job_run_for(SECONDS);
    SIM_REQUIRE(there[0] == 1 && !memcmp(there, there + 1, SIZE - 1) && !memcmp(here, there, SIZE),
                "a piece took effect twice");
    vbuf_deregister(rank_enter(target), key);
    finish_with_window();
}

/* A program may make one call and then compute, or none. The seed tells which. */
void scenario_origin_leaves(uint64_t seed)
{
    start_with_window(true);
    greet(target, origin, 40);
    start_transfer(origin, target, seed % 2 ? VBUF_PUT : VBUF_GET, 290 * KIB);
    SIM_REQUIRE(peer_of(origin, target)->polled.unsent, "it did not go in pieces");
    rank_progress(target);
    if (seed / 2 % 2) {
        origin->service_due = 0;
        rank_service(origin);
        SIM_REQUIRE(vbuf_list_empty(&peer_of(origin, target)->open), "the service thread left it");
    }
    job.runs_beside = target;
    rank_progress(origin);
    job.runs_beside = NULL;
    SIM_REQUIRE(!origin->awaited, "one call did not end it");
    SIM_REQUIRE(origin->counters.polled_operations == !(seed / 2 % 2), "it took the wrong way");
    finish_with_window();
}

/* An answer that no record holds would go through the slots, 300 bytes at a time. */
void scenario_small_fragments(uint64_t seed)
{
    job_place_alike(2, ON_SHM);
    EACH_RANK (rank) {
        rank->config.eager_limit = rank->config.max_send_size = 8 * KIB;
        rank_open(rank);
    }
    origin = &job.ranks[0], target = &job.ranks[1];
    greet(origin, target, 40);
    start_transfer(origin, target, VBUF_GET, seed % 2 ? 12 * KIB : 7 * KIB);
    complete_in_turns();
    SIM_REQUIRE(origin->counters.polled_operations == !(seed % 2), "it took the wrong way");
    job_finish();
}

/* A stopped target has no service thread either, and an atomic needs one. */
void scenario_silent_target(uint64_t seed)
{
    static const enum vbuf_opcode opcodes[] = {VBUF_PUT, VBUF_GET, VBUF_FETCH_ADD};
    enum vbuf_opcode opcode = opcodes[seed / 2 % VBUF_COUNT(opcodes)];
    struct vbuf_transfer transfer;
    uint64_t local = 7;
    start_with_window(seed % 2);
    word = 5;
    *(opcode == VBUF_FETCH_ADD ? &target->computes_until : &target->stopped_until) = UINT64_MAX;
    start_on_word(&transfer, opcode, &local, 2);
    for (int ms = 0; origin->awaited; ms++) {
        SIM_REQUIRE(ms < 20, "the operation waits for its target");
        job_run_for(1);
    }
    SIM_REQUIRE(word == (opcode == VBUF_GET ? 5 : 7) && local == (opcode == VBUF_PUT ? 7 : 5),
                "%" PRIu64 " there and %" PRIu64 " here", word, local);

    word = local = 9;
    target->computes_until = target->stopped_until = 0;
    job_run_for(SECONDS);
    SIM_REQUIRE(word == 9 && local == 9, "an operation took effect twice");
    uint64_t before = origin->counters.polled_operations;
    for (int i = 0; i < 40; i++) {
        start_on_word(&transfer, opcode, &local, 0);
        job_complete(SECONDS);
    }
    SIM_REQUIRE(origin->counters.polled_operations > before, "the target was given up for good");
    finish_with_window();
}

/* Each swap stores its own number, and so has to fetch the one before. */
void scenario_atomics_in_order(uint64_t seed)
{
    enum { SWAPS = 600 };
    struct vbuf_transfer *transfers = sim_alloc(SWAPS * sizeof *transfers);
    static uint64_t fetched[SWAPS];
    start_with_window(seed % 2);
    for (uint64_t i = 0; i < SWAPS; i++) {
        start_on_word(&transfers[i], VBUF_SWAP, &fetched[i], i + 1);
        while (sim_chance(seed % 4 < 2 ? 90 : 60))
            rank_progress(sim_chance(60) ? origin : target);
        if (sim_chance(10))
            sim_advance(1);
        if (sim_chance(3))
            rank_service(origin);
        if (sim_chance(3))
            job_complete(SECONDS);
    }
    job_complete(SECONDS);
    for (uint64_t i = 0; i < SWAPS; i++)
        SIM_REQUIRE(fetched[i] == i, "swap %" PRIu64 " came after %" PRIu64, i + 1, fetched[i]);
    SIM_REQUIRE(origin->counters.polled_operations, "none went the polled way");
    free(transfers);
    finish_with_window();
}
