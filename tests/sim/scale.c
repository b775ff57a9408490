/* Many ranks: what a quiet peer costs, and whether the work grows faster than the peers. */
#include "scenarios.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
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

/* A dual-port adapter with an IP address and a GID on each port, shared memory, and a long host
 * name. */
void scenario_short_address(uint64_t seed)
{
    struct sim_port_spec ports[] = {plain_port(SIM_MLX5_IB, 1, 200),
                                    plain_port(SIM_MLX5_IB, 2, 200)};
    ports[1].second_port = true;
    ports[0].family = ports[1].family = seed % 2 ? AF_INET6 : AF_INET;
    job_create(1);
    struct rank *rank = job.ranks;
    rank_place(rank, ports, 2);
    rank->config.links |= 1 << VBUF_SHM;
    rank->config.host = "nid001234.cluster.example";
    rank_open(rank);
    uint8_t packed[VBUF_PACKED_ADDRESS];
    size_t size = vbuf_address_pack(&rank->address, packed);
    struct vbuf_address unpacked = vbuf_address_unpack(packed, size);
    SIM_REQUIRE(size < 200, "an address takes %zu bytes", size);
    SIM_REQUIRE(unpacked.links == 3 && !memcmp(&unpacked, &rank->address, sizeof unpacked),
                "it does not unpack to what it was");
    job_destroy();
}

static uint64_t own_time_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * UINT64_C(1000000) + time.tv_nsec / 1000;
}

struct start_cost {
    size_t heap, pinned;
    uint64_t calls;
};

static void place_in_job_of(struct rank *rank, uint32_t job_size)
{
    struct sim_port_spec port = plain_port(SIM_MLX5_IB, 1, 100);
    rank_place(rank, &port, 1);
    rank->config.job_size = job_size;
    rank->config.cache = VBUF_CACHE_OFF;
}

static struct start_cost start_in_job_of(struct rank *rank, uint32_t job_size)
{
    place_in_job_of(rank, job_size);
    size_t heap = heap_in_use();
    rank_open(rank);
    return (struct start_cost){heap_in_use() - heap, rank->node->peak_locked_bytes,
                               rank->node->control_calls};
}

/* To spare the test's memory, the peers come in waves and end once they have no connection. */
void scenario_large_job(uint64_t peers)
{
    enum { JOB_SIZE = 100000, RANKS_PER_HOST = 128, WAVE = 256 };
    peers = vbuf_min(vbuf_max(peers, 10), JOB_SIZE - RANKS_PER_HOST);
    sim.nodes_per_host = RANKS_PER_HOST;
    job_create(RANKS_PER_HOST + (int)peers);
    struct rank *hub = job.ranks, *end = job.ranks + job.size;
    uint64_t started_us = own_time_us();
    struct start_cost start = start_in_job_of(hub, JOB_SIZE);
    started_us = own_time_us() - started_us;
    struct start_cost small = start_in_job_of(hub + 1, 2 * RANKS_PER_HOST);
    SIM_REQUIRE(start.calls == small.calls && start.pinned == small.pinned &&
                    start.heap < small.heap + 4 * KIB,
                "the start costs more in a large job");
    rank_close(hub + 1);
    for (struct rank *mate = hub + 2; mate < hub + RANKS_PER_HOST; mate++)
        rank_place(mate, NULL, 0);

    job.skipped = RANKS_PER_HOST - 1;
    for (struct rank *first = hub + RANKS_PER_HOST; first < end; first += WAVE) {
        struct rank *last = first + vbuf_min(WAVE, end - first);
        job.unborn = (int)(end - last);
        for (struct rank *rank = first; rank < last; rank++) {
            place_in_job_of(rank, JOB_SIZE);
            rank_open(rank);
        }
        meet(first->index, (int)(last - hub));
        for (; hub[1 + job.skipped].node->queue_pairs == 0; job.skipped++)
            rank_close(&hub[1 + job.skipped]);
    }
    SIM_REQUIRE(hub->node->queue_pairs <= sim.max_qp / RANKS_PER_HOST &&
                    sim.manager.queries <= peers + peers / RANKS_PER_HOST + 1,
                "it took more than its share of queue pairs, or of the subnet manager");
    uint64_t connections = hub->counters.connections, calls = hub->node->control_calls;
    size_t heap = heap_in_use();
    rank_close(hub);
    heap -= vbuf_min(heap, heap_in_use());
    printf("   start: %" PRIu64 " us, %zu KiB of heap. %" PRIu64 " peers: %" PRIu64
           " connected, %zu KiB pinned, %zu KiB of heap, %" PRIu64 " calls, %" PRIu64
           " path queries\n",
           started_us, start.heap / KIB, peers, connections, hub->node->peak_locked_bytes / KIB,
           heap / KIB, calls, hub->counters.path_queries);
    job_destroy();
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
