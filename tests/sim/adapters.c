/* What adapters and their connection managers do, and software devices do not. */
#include "scenarios.h"

#include <inttypes.h>

/* The origin polls after every step of the fabric. Its callback compares the target's memory. */
void scenario_put_in_memory(uint64_t seed)
{
    job_start_alike(2, seed % SIM_PROFILES);
    struct rank *origin = &job.ranks[0], *target = &job.ranks[1];
    greet(origin, target, 1);
    for (int i = 0; i < 20; i++) {
        start_transfer(origin, target, VBUF_PUT, 1 + sim_random(8 * KIB));
        while (sim_step())
            rank_progress(origin);
        job_complete(SECONDS);
    }
    job_finish();
}

void scenario_relaxed_ordering(uint64_t seed)
{
    bool is_wanted = seed % 2;
    job_place_alike(2, seed / 2 % SIM_PROFILES);
    EACH_RANK (rank) {
        SIM_REQUIRE(is_wanted ||
                        vbuf_config_set(&rank->config, "relaxed_ordering", "0", rank->message),
                    "%s", rank->message);
        rank_open(rank);
    }
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    const struct sim_port *port = b->node->ports;
    greet(a, b, 100);
    job_run_for(20 * SECONDS);
    SIM_REQUIRE(b->counters.rings && !port->relaxed_bytes,
                "a ring or a mailbox has relaxed ordering");
    move_bulk(a, b);
    SIM_REQUIRE(port->relaxed_bytes == is_wanted * 2 * job.largest_transfer,
                "%" PRIu64 " bytes moved with relaxed ordering", port->relaxed_bytes);
    job_finish();
}

void scenario_full_backlog(uint64_t seed)
{
    job_start_alike(5, seed % SIM_PROFILES);
    struct rank *stopped = job.ranks;
    stopped->node->max_backlog = 2;
    stopped->stopped_until = sim.now_ms + 3 * stopped->config.recovery_timeout * SECONDS;
    for (struct rank *rank = stopped + 1; rank < job.ranks + job.size; rank++)
        send_message(rank, stopped, VBUF_PORT_MESSAGE, 8);
    job_complete(stopped->stopped_until + 70 * SECONDS);
    job_finish();
}

/* The called rank is stopped, so that it cannot settle the matter by calling. */
void scenario_wrong_port(uint64_t seed)
{
    int profile = seed % SIM_PROFILES;
    bool has_other_rail = seed / SIM_PROFILES % 2, was_connected = seed / SIM_PROFILES / 2 % 2;
    struct sim_port_spec ports[] = {plain_port(profile, 1, 100), plain_port(profile, 2, 100)};
    job_start(2, ports, 1 + has_other_rail);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    if (was_connected)
        greet(a, b, 1);
    b->node->ports[0].is_misaddressed = true;
    b->node->ports[0].cut = was_connected;
    b->stopped_until = sim.now_ms + (has_other_rail ? 100 : 45) * SECONDS;
    send_message(a, b, VBUF_PORT_MESSAGE, 8);
    job_run_for(15 * SECONDS);
    b->node->ports[0].cut = false;
    job_run_for(30 * SECONDS);
    b->node->ports[0].is_misaddressed = has_other_rail;
    job_complete(200 * SECONDS);
    job_finish();
}

/* With so much patience, the device gives up on a call before vbuf does. */
void scenario_silent_host(uint64_t seed)
{
    job_place_alike(2, seed % SIM_PROFILES);
    EACH_RANK (rank) {
        rank->config.probe_timeout = 100;
        rank->config.recovery_timeout = 300;
        rank->may_lose_peers = true;
        rank_open(rank);
    }
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    b->node->ports[0].cut = true;
    send_message(a, b, VBUF_PORT_MESSAGE, 8);
    job_run_for(302 * SECONDS);
    SIM_REQUIRE(a->failures == 1, "a dead host is still waited for");
    job_destroy();
}
