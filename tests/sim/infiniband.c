/* Ports without an IP address, and the subnet manager. */
#include "scenarios.h"

#include <inttypes.h>

/* Each bit of the seed gives one port an address. The next says whether the two are one subnet. */
void scenario_without_ip(uint64_t seed)
{
    job_create(2);
    job.largest_transfer = 2 * MIB;
    EACH_RANK (rank) {
        struct sim_port_spec ports[2];
        for (int i = 0; i < 2; i++) {
            ports[i] = plain_port(SIM_MLX5_IB, seed & 16 ? 1 : 1 + i, 100);
            ports[i].family = seed >> (2 * rank->index + i) & 1 ? AF_INET : AF_UNSPEC;
            ports[i].family = seed & 16 && i ? AF_UNSPEC : ports[i].family;
        }
        rank_place(rank, ports, 2);
        rank->config.service_level = seed % 3;
        rank_open(rank);
    }
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    greet(a, b, 40);
    for (int i = 0; i < 2; i++)
        SIM_REQUIRE(share_of_bulk(a, b, &a->node->ports[i]) > 30, "port %d is not used", i);
    SIM_REQUIRE(a->node->last_call.service_level == seed % 3, "the service level was lost");

    b->stopped_until = sim.now_ms + 100 * SECONDS;
    a->node->ports[0].cut = true;
    send_message(a, b, VBUF_PORT_MESSAGE, 8);
    job_complete(130 * SECONDS);
    job_finish();
}

/* A rank's first answer takes up to 23 s, and the whole storm twice the recovery limit. */
void scenario_slow_manager(uint64_t seed)
{
    enum { HOSTS = 6, RANKS_PER_HOST = 3, RANKS = HOSTS * RANKS_PER_HOST };
    struct sim_port_spec port = plain_port(SIM_MLX5_IB, 1, 100);
    port.family = seed & 1 ? AF_UNSPEC : AF_INET;
    sim.nodes_per_host = RANKS_PER_HOST;
    sim.manager.ms_per_query = 1300;
    job_start(RANKS, &port, 1);
    EACH_RANK (from)
        EACH_RANK (to) {
            if (seed & 1)
                vbuf_peer_try(peer_of(from, to), from->message);
            send_message(from, to, VBUF_PORT_MESSAGE, 8);
        }
    job_complete(300 * SECONDS);
    SIM_REQUIRE(sim.manager.queries <= RANKS * (HOSTS + 2), "it was asked %" PRIu64 " times",
                sim.manager.queries);
    job_finish();
}

void scenario_dead_manager(uint64_t seed)
{
    bool has_other_rail = seed % 2;
    struct sim_port_spec ports[] = {plain_port(SIM_MLX5_IB, 1, 100),
                                    plain_port(SIM_MLX5_IB, 2, 100)};
    sim.manager.dead_network = 1;
    job_start(100, ports, 1 + has_other_rail);
    struct rank *hub = job.ranks;
    hub->may_lose_peers = !has_other_rail;
    EACH_RANK (rank)
        send_message(hub, rank, VBUF_PORT_MESSAGE, 8);
    if (has_other_rail) {
        job_complete(10 * SECONDS);
        job_finish();
        return;
    }
    job_run_for((hub->config.recovery_timeout + 1) * SECONDS);
    require_mention(hub, "subnet manager");
    job_destroy();
}

void scenario_changed_lid(uint64_t seed)
{
    job_start_alike(2, SIM_MLX5_IB);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    for (int round = 0; round < 4; round++) { /* until both know a path */
        greet(a, b, 1);
        sim_break_queue_pair(job.ranks[(seed + round) % 2].node);
    }
    greet(a, b, 1);
    SIM_REQUIRE(sim.manager.queries <= 2, "a known path was asked for again");
    EACH_RANK (rank)
        rank->node->ports[0].lid += 100;
    sim_break_queue_pair(a->node);
    send_message(a, b, VBUF_PORT_MESSAGE, 8);
    job_complete(15 * SECONDS);
    job_finish();
}
