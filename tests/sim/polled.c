/* Small one-sided operations between node mates, with a target that polls and one that does not. */
#include "engine/peer.h"
#include "scenarios.h"

#include <inttypes.h>
#include <stdlib.h>

static struct rank *origin, *target;
static struct vbuf_remote_key *window;
static uint64_t word; /* all of the window */

static void start_with_window(bool with_rings)
{
    job_place_alike(2, ON_SHM);
    job.largest_transfer = 8 * KIB;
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

/* How many of 1,200 lone operations go through the ring, if each way takes so long. */
static unsigned polled_at_cost(enum vbuf_opcode opcode, size_t size, unsigned ring_ns,
                               unsigned kernel_ns)
{
    uint64_t before = origin->counters.polled_operations;
    job.step_ns = kernel_ns;
    for (int i = 0; i < 1200; i++) {
        start_transfer(origin, target, opcode, size);
        if (!vbuf_list_empty(&peer_of(origin, target)->polled.unanswered))
            job.spent_ns += (uint64_t)ring_ns - kernel_ns;
        while (origin->awaited) {
            rank_progress(target);
            rank_progress(origin);
        }
    }
    return origin->counters.polled_operations - before;
}

void scenario_faster_way(uint64_t seed)
{
    static const size_t sizes[] = {129, 1024, 1025, 4 * KIB, 8 * KIB};
    enum vbuf_opcode opcode = seed % 2 ? VBUF_PUT : VBUF_GET;
    size_t size = sizes[seed / 2 % VBUF_COUNT(sizes)];
    start_with_window(true);
    SIM_REQUIRE(polled_at_cost(opcode, size, 1000, 2000) > 1180, "the faster ring was left out");
    polled_at_cost(opcode, size, 3000, 2000);
    SIM_REQUIRE(polled_at_cost(opcode, size, 3000, 2000) < 20, "the slower ring was kept");
    SIM_REQUIRE(polled_at_cost(opcode, 128, 3000, 2000) == 1200, "a small one left the ring");

    uint64_t before = origin->counters.polled_operations;
    for (int i = 0; i < 5; i++)
        start_transfer(origin, target, opcode, size);
    job_complete(SECONDS);
    SIM_REQUIRE(origin->counters.polled_operations >= before + 4, "a burst left the ring");

    polled_at_cost(opcode, size, 1000, 100000);
    SIM_REQUIRE(polled_at_cost(opcode, size, 1000, 66000) > 1180, "the ring never came back");
    finish_with_window();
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
