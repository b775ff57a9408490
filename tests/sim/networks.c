/* Which ports vbuf finds and how it shares them, with no parameter set. */
#include "scenarios.h"

#include <string.h>

/* Hosts have one working network in common, among ports of every other sort, in any order. */
static void place_untidily(struct rank *rank, struct sim_port_spec common)
{
    int profile = (int)(common.profile - sim_profiles);
    struct sim_port_spec ports[SIM_MAX_PORTS];
    int count = 2 + (int)sim_random(VBUF_MAX_RAILS - 1), good = (int)sim_random(count), down = -1;
    for (int i = 0, miswired = 0; i < count; i++) {
        ports[i] = plain_port(profile, 10 + i, sim_chance(50) ? 100 : 200);
        ports[i].family = sim_chance(80) ? common.family : AF_INET + AF_INET6 - common.family;
        switch (i == good ? -1 : (int)sim_random(7)) {
        case 0:
        case 5:
        case 6:
            ports[i].network = 2 + miswired++; /* one subnet on paper, in separate switches */
            ports[i].cable = 1 + rank->index;
            break;
        case 1:
            ports[i].network = 20 + SIM_MAX_PORTS * rank->index + i;
            break;
        case 2:
            ports[i].same_address_everywhere = true;
            ports[i].cable = 1 + rank->index;
            break;
        case 3:
            ports[i].family = AF_UNSPEC;
            break;
        case 4:
            down = i;
            break;
        default:
            ports[i] = common;
        }
        ports[i].second_port = sim_chance(30);
    }
    rank_place(rank, ports, count);
    if (down >= 0)
        rank->node->ports[down].down = true;
}

void scenario_untidy_network(uint64_t seed)
{
    struct sim_port_spec common = plain_port(seed % SIM_PROFILES, 1, sim_chance(70) ? 100 : 10);
    common.family = seed % 2 ? AF_INET : AF_INET6;
    job_create(3);
    job.has_default_routes = sim_chance(50);
    EACH_RANK (rank) {
        place_untidily(rank, common);
        rank_open(rank);
    }
    for (int round = 0; round < 2; round++) {
        EACH_RANK (rank) {
            struct rank *next = &job.ranks[(rank->index + 1) % job.size];
            start_transfer(rank, next, VBUF_GET, job.largest_transfer);
            for (int i = 0; i < 10; i++)
                start_any_operation(rank, next);
        }
        job_complete(round == 0 ? 30 * SECONDS : SECONDS); /* the search is paid for once */
    }
    job_finish();
}

void scenario_slow_rail(uint64_t seed)
{
    static const int slow_gbps[] = {2, 10, 25};
    struct sim_port_spec ports[] = {plain_port(SIM_RXE, 1, slow_gbps[seed % VBUF_COUNT(slow_gbps)]),
                                    plain_port(seed % SIM_PROFILES, 2, 100)};
    job_start(2, ports, 2);
    job.largest_transfer = 2 * MIB;
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    struct sim_port *slow = &a->node->ports[0], *fast = &a->node->ports[1];
    greet(a, b, 40);
    move_bulk(a, b);
    SIM_REQUIRE(slow->payload_bytes == 0 && a->node->queue_pairs == 1,
                "the slow port was used beside the fast one");

    fast->cut = true;
    send_message(a, b, VBUF_PORT_MESSAGE, 8);
    SIM_REQUIRE(share_of_bulk(a, b, slow) == 100, "the slow port did not stand in");

    fast->cut = false;
    job_run_for(100 * SECONDS);
    SIM_REQUIRE(share_of_bulk(a, b, fast) >= 99, "transfers stay on the slow port");
    uint64_t before = slow->payload_bytes;
    greet(a, b, 40);
    SIM_REQUIRE(slow->payload_bytes == before, "messages stay on the slow port");
    job_finish();
}

void scenario_late_port(uint64_t seed)
{
    int profile = seed / 2 % SIM_PROFILES;
    struct sim_port_spec ports[] = {plain_port(profile, 1, 100), plain_port(profile, 2, 100)};
    job_create(2);
    job.largest_transfer = 2 * MIB;
    EACH_RANK (rank)
        rank_place(rank, ports, 2);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    struct sim_port *late = &job.ranks[seed % 2].node->ports[0];
    late->down = true;
    EACH_RANK (rank)
        rank_open(rank);
    greet(a, b, 40);
    SIM_REQUIRE(share_of_bulk(a, b, &a->node->ports[1]) == 100, "the working port was not used");

    sim_port_set_down(late, false);
    move_bulk(a, b);
    job_run_for(30 * SECONDS);
    SIM_REQUIRE(share_of_bulk(a, b, &a->node->ports[0]) > 30, "a port that came up is not used");
    job_finish();
}

/* With one read at a time, only real speed could set the shares, and the fabric has none. */
void scenario_striping(uint64_t seed)
{
    int profile = seed % SIM_PROFILES == SIM_MEAGRE ? SIM_RXE : seed % SIM_PROFILES;
    struct sim_port_spec ports[] = {plain_port(profile, 1, 50), plain_port(profile, 2, 100),
                                    plain_port(profile, 3, 50)};
    job_start(2, ports, 3);
    job.largest_transfer = 8 * MIB;
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    for (int i = 0; i < 3; i++) {
        int share = share_of_bulk(a, b, &a->node->ports[i]), due = ports[i].gbps / 2;
        SIM_REQUIRE(share >= due - 5 && share <= due + 5,
                    "a rail with %d%% of the speed carried %d%% of the bytes", due, share);
    }
    job_finish();
}

void scenario_parameters(uint64_t seed)
{
    static const char *const filters[][2] = {
        {"if_include", "mlx5_ib_0:2"}, {"if_include", "net1"},
        {"if_include", "10.2.0.0/16"}, {"if_exclude", "mlx5_ib_0:1, mlx5_ib_2"},
        {"if_exclude", "NET0,net2"},   {"if_exclude", "10.1.0.0/16,net2"}};
    const char *const *filter = filters[seed % VBUF_COUNT(filters)];
    struct sim_port_spec ports[] = {plain_port(SIM_MLX5_IB, 1, 100), plain_port(SIM_MLX5_IB, 2, 25),
                                    plain_port(SIM_MLX5_IB, 3, 100)};
    const struct sim_options wanted = {1 + seed % 15, 104, 14, 3};
    ports[1].second_port = true;
    job_create(2);
    EACH_RANK (rank) {
        rank_place(rank, ports, 3);
        SIM_REQUIRE(vbuf_config_set(&rank->config, filter[0], filter[1], rank->message), "%s",
                    rank->message);
        rank->config.service_level = wanted.service_level;
        rank->config.traffic_class = wanted.traffic_class;
        rank->config.ack_timeout = wanted.ack_timeout;
        rank->config.retry_count = wanted.retry_count;
        rank_open(rank);
    }
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    greet(a, b, 1);
    SIM_REQUIRE(share_of_bulk(a, b, &a->node->ports[1]) == 100, "%s=%s was not heeded", filter[0],
                filter[1]);
    SIM_REQUIRE(!memcmp(&a->node->last_call, &wanted, sizeof wanted),
                "a setting was not passed on");
    job_finish();
}

/* The ranks of a node start from different ports, and a small budget leaves each only one. */
void scenario_eight_subnets(uint64_t seed)
{
    enum { PORTS = 8 };
    struct sim_port_spec ports[PORTS];
    for (int i = 0; i < PORTS; i++) {
        ports[i] = plain_port(seed & 1 ? SIM_MLX5_IB : SIM_MLX5_ROCE, PORTS - i, 100);
        ports[i].family = seed % 4 == 3 ? AF_UNSPEC : AF_INET;
    }
    job_create(PORTS);
    EACH_RANK (rank) {
        rank_place(rank, ports, PORTS);
        rank->config.local_rank = rank->index;
        rank->config.max_pinned = seed & 4 ? 896 * KIB : rank->config.max_pinned;
        rank_open(rank);
    }
    EACH_RANK (from)
        EACH_RANK (to)
            send_message(from, to, VBUF_PORT_MESSAGE, 8);
    job_complete(30 * SECONDS);
    job_finish();
}

void scenario_no_address(uint64_t seed)
{
    (void)seed;
    struct sim_port_spec port = plain_port(SIM_MLX5_ROCE, 1, 100);
    port.family = AF_UNSPEC;
    job_create(2);
    struct rank *rank = &job.ranks[0], *bare = &job.ranks[1];
    rank_place(rank, &port, 1);
    SIM_REQUIRE(!rank_try_open(rank) && rank->warnings == 1, "no single warning");
    SIM_REQUIRE(strstr(rank->message, "mlx5_roce_0") && strstr(rank->message, "IP address"),
                "the warning does not name the port and the cause: %s", rank->message);
    rank_place(bare, NULL, 0);
    SIM_REQUIRE(!rank_try_open(bare) && bare->warnings == 0, "a host with no device was warned");
    job_destroy();
}
