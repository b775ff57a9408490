/* More peers than there is room for connections: idle ones close, and open again on demand. */
#include "scenarios.h"
#include "tagged.h"

#include "engine/context.h"

#include <inttypes.h>

static void all_to_all(size_t largest)
{
    EACH_RANK (from)
        EACH_RANK (to)
            if (to != from)
                send_message(from, to, VBUF_PORT_MESSAGE, sim_random(largest));
    job_complete(60 * SECONDS);
}

static void require_closes_without_breaks(const struct rank *rank)
{
    SIM_REQUIRE(rank->counters.idle_closes > 0, "rank %d closed no connection", rank->index);
    SIM_REQUIRE(rank->counters.reconnections * 4 <= rank->counters.idle_closes,
                "rank %d counts %" PRIu64 " breaks", rank->index, rank->counters.reconnections);
}

void scenario_few_queue_pairs(uint64_t seed)
{
    int profile = seed % SIM_PROFILES;
    struct sim_port_spec ports[] = {plain_port(profile, 1, 100), plain_port(profile, 2, 100)};
    sim.nodes_per_host = 4;
    sim.max_qp = 40;
    job_start(20, ports, 1 + seed % 2);
    all_to_all(1000);
    EACH_RANK (rank)
        start_transfer(rank, &job.ranks[(rank->index + 7) % job.size], VBUF_GET, 300 * KIB);
    all_to_all(100);
    SIM_REQUIRE(!sim.queue_pairs_refused, "the device's limit was exceeded");
    EACH_RANK (rank)
        require_closes_without_breaks(rank);
    job_finish();
}

static void start_hub(int size, uint64_t seed, size_t budget)
{
    job_place_alike(size, seed % SIM_PROFILES);
    job.ranks->node->memlock_limit = job.ranks->config.max_pinned = budget;
    EACH_RANK (rank)
        rank_open(rank);
}

static void gather_and_scatter(struct rank *hub)
{
    for (int outward = 0; outward < 2; outward++) {
        EACH_RANK (rank)
            send_message(outward ? hub : rank, outward ? rank : hub, VBUF_PORT_MESSAGE, 2000);
        job_complete(120 * SECONDS);
    }
}

void scenario_low_budget_crowd(uint64_t seed)
{
    start_hub(120, seed, 2 * MIB);
    gather_and_scatter(job.ranks);
    require_closes_without_breaks(job.ranks);
    job_finish();
}

void scenario_queue_pairs_taken(uint64_t seed)
{
    start_hub(20, seed, 1024 * MIB);
    job.ranks->node->host_queue_pairs = sim.max_qp - 5;
    gather_and_scatter(job.ranks);
    SIM_REQUIRE(sim.queue_pairs_refused, "there were queue pairs enough");
    job_finish();
}

void scenario_memlock_taken(uint64_t seed)
{
    job_start_alike(2, seed % SIM_PROFILES);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    static char cached[64 * KIB];
    greet(a, b, 1);
    vbuf_deregister(a->context,
                    vbuf_register(rank_enter(a), NULL, cached, sizeof cached, VBUF_ACCESS_ALL));
    a->node->memlock_limit = a->node->registered_bytes + a->node->queue_bytes - 1;
    sim_break_queue_pair(a->node);
    greet(a, b, 1);
    SIM_REQUIRE(a->counters.cache_evictions, "there was room for a queue pair");
    job_finish();
}

static struct rank *start_limited_hub(uint64_t seed)
{
    job_place_alike(20, seed % SIM_PROFILES);
    job.ranks->config.max_connections = 6;
    EACH_RANK (rank)
        rank_open(rank);
    return job.ranks;
}

/* The last to be offered a message takes it first. */
void scenario_waiting_offers(uint64_t seed)
{
    struct rank *hub = start_limited_hub(seed);
    for (int i = 1; i < job.size; i++)
        tagged_send(hub, hub + i, 0, 200 * KIB, 0);
    for (int i = job.size - 1; i > 0; i--) {
        tagged_receive(hub + i, hub->index, 0, 200 * KIB, AWAITED);
        job_run_for(2 * SECONDS);
        SIM_REQUIRE(hub[i].awaited == 0, "rank %d still waits", i);
    }
    require_closes_without_breaks(hub);
    job_finish();
}

/* It has sent no FIN, and lifting its throttle calls it in vain. */
void scenario_left_while_closed(uint64_t seed)
{
    struct rank *hub = start_limited_hub(seed), *gone = hub + 1;
    hub->context->config.max_unexpected = 0;
    for (int i = 0; i < 3; i++)
        tagged_send(gone, hub, 0, 30 * KIB, 0);
    job_run_for(SECONDS);
    for (struct rank *rank = gone + 1; rank < job.ranks + job.size; rank++) {
        send_message(hub, rank, VBUF_PORT_MESSAGE, 8);
        job_run_for(100);
    }
    SIM_REQUIRE(hub->counters.throttles && !gone->counters.connections && !gone->awaited,
                "it is not throttled, closed and finished");
    rank_close(gone);
    job.sweeps = true;
    job_run_for(2 * hub->config.recovery_timeout * SECONDS);
    SIM_REQUIRE(!hub->awaited && !hub->notices, "a rank that left in good order is missed");

    hub->may_lose_peers = true;
    send_message(hub, gone, VBUF_PORT_MESSAGE, 8);
    job_run_for(SECONDS);
    SIM_REQUIRE(hub->failures == 1, "a message to it vanished in silence");
    job_destroy();
}

void scenario_busy_stay_open(uint64_t seed)
{
    struct rank *hub = start_limited_hub(seed), *busy = hub + 1, *once_busy = hub + 2;
    greet(hub, once_busy, 40);
    greet(hub, busy, 40);
    SIM_REQUIRE(hub->counters.rings == 2, "a busy peer has no ring");
    for (struct rank *rank = hub + 3; rank < job.ranks + job.size; rank++) {
        send_message(hub, rank, VBUF_PORT_MESSAGE, 8);
        for (int i = 0; i < 20; i++) {
            send_message(busy, hub, VBUF_PORT_MESSAGE, 8);
            job_run_for(5);
        }
    }
    SIM_REQUIRE(busy->counters.idle_closes == 0, "a busy connection was closed");
    SIM_REQUIRE(once_busy->counters.idle_closes == 1 && hub->counters.rings == 1 &&
                    once_busy->counters.rings == 0,
                "an idle connection, or its rings, stayed");
    SIM_REQUIRE(once_busy->node->queue_pairs == 0, "a closed connection keeps its queue pair");
    job_run_for(200 * SECONDS);
    SIM_REQUIRE(once_busy->counters.connections == 0, "it was opened again for nothing");
    greet(once_busy, hub, 40);
    job_finish();
}
