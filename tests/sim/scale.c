/* Many ranks: what a quiet peer costs, and whether the work grows faster than the peers. */
#include "scenarios.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <unistd.h>

enum { QUIET_PEER_BYTES = 32 * KIB, MEASURED_CALLS = 1000 };

static void start_lean_job(int size)
{
    struct sim_port_spec port = plain_port(SIM_MLX5_IB, 1, 100);
    job_create(size);
    EACH_RANK (rank) {
        rank_place(rank, &port, 1);
        rank->config.cache = VBUF_CACHE_OFF;
        rank_open(rank);
    }
}

/* Rank 0 exchanges a message with each of these; half of them call first. Returns its work. */
static uint64_t meet(int first, int end)
{
    struct rank *hub = &job.ranks[0];
    uint64_t before = hub->node->control_calls + hub->counters.verbs_work_requests;
    for (int answer = 0; answer < 2; answer++) {
        for (int i = first; i < end; i++) {
            bool outward = i % 2 == answer;
            send_message(outward ? hub : hub + i, outward ? hub + i : hub, VBUF_PORT_MESSAGE, 8);
        }
        job_complete(30 * SECONDS);
    }
    return hub->node->control_calls + hub->counters.verbs_work_requests - before;
}

/* Sanitizers keep a heap of their own, which this does not see. */
static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void run_hub(int peers)
{
    start_lean_job(1 + peers);
    struct rank *hub = &job.ranks[0];
    int tenth = peers / 10;
    uint64_t early = meet(1, 1 + tenth) / tenth;
    uint64_t late = meet(1 + tenth, 1 + peers) / (peers - tenth);
    SIM_REQUIRE(hub->counters.connections == (uint64_t)peers, "not every peer is connected");
    SIM_REQUIRE(late <= early + 1, "set-up took %" PRIu64 " calls a peer at first, then %" PRIu64,
                early, late);
    job_run_for(12 * SECONDS);
    SIM_REQUIRE(hub->counters.reconnections == 0, "quiet connections broke");

    size_t pinned = hub->node->registered_bytes + hub->node->queue_bytes, heap = heap_in_use();
    rank_close(hub);
    heap -= vbuf_min(heap, heap_in_use());
    printf("   %d quiet peers, each: %zu bytes pinned, %zu of heap, %" PRIu64 " calls to set up\n",
           peers, pinned / peers, heap / peers, late);
    size_t large_page =
        (size_t)sysconf(_SC_PAGESIZE) - 4 * KIB; /* a queue pair takes a whole one */
    SIM_REQUIRE((pinned + heap) / peers <= QUIET_PEER_BYTES + large_page,
                "a quiet peer costs too much");
    job_destroy();
}

void scenario_many_peers(uint64_t seed)
{
    (void)seed;
    run_hub(10000);
}

void scenario_some_peers(uint64_t seed)
{
    (void)seed;
    run_hub(400);
}

void scenario_all_to_all(uint64_t seed)
{
    (void)seed;
    start_lean_job(256);
    EACH_RANK (from)
        EACH_RANK (to)
            if (to != from)
                send_message(from, to, VBUF_PORT_MESSAGE, sim_random(1000));
    job_complete(30 * SECONDS);
    EACH_RANK (rank)
        SIM_REQUIRE(rank->node->queue_pairs == job.size - 1, "rank %d has %ld queue pairs",
                    rank->index, rank->node->queue_pairs);
    job_finish();
}

/* tests/sim/growth counts the instructions below these two. */
__attribute__((noinline)) void measured_idle_calls(struct rank *rank);
__attribute__((noinline)) void measured_messages(struct rank *from, struct rank *to);

void measured_idle_calls(struct rank *rank)
{
    for (int i = 0; i < MEASURED_CALLS; i++)
        SIM_REQUIRE(!rank_progress(rank), "an idle rank had work");
}

void measured_messages(struct rank *from, struct rank *to)
{
    for (int i = 0; i < MEASURED_CALLS; i++) {
        send_message(i % 2 ? from : to, i % 2 ? to : from, VBUF_PORT_MESSAGE, 8);
        while (sim_step())
            continue;
        rank_progress(from);
        rank_progress(to);
    }
}

void scenario_growth(uint64_t quiet_peers)
{
    start_lean_job(2 + (int)quiet_peers);
    meet(1, job.size);
    greet(&job.ranks[0], &job.ranks[1], 100);
    measured_idle_calls(&job.ranks[0]);
    measured_messages(&job.ranks[0], &job.ranks[1]);
    job_complete(SECONDS);
    job_destroy();
}
