/* Whether RDMA reaches a host is found out before its ranks are relied on. */
#include "scenarios.h"

#include <inttypes.h>
#include <string.h>

static enum vbuf_trial try_out(struct rank *rank, struct rank *other, uint64_t limit_ms)
{
    enum vbuf_trial trial;
    uint64_t start = sim.now_ms;
    while ((trial = vbuf_peer_try(peer_of(rank, other), rank->message)) == VBUF_TRIAL_RUNS) {
        SIM_REQUIRE(sim.now_ms - start < limit_ms, "no verdict after %" PRIu64 " ms", limit_ms);
        job_run_for(10);
    }
    return trial;
}

/* Ranks 1 and 2 claim the same host. */
static void start_job(uint64_t seed)
{
    int profile = seed % SIM_PROFILES;
    struct sim_port_spec ports[] = {plain_port(profile, 1, 100), plain_port(profile, 2, 100)};
    job_create(3);
    EACH_RANK (rank) {
        rank_place(rank, ports, 2);
        rank->config.host = job.ranks[rank->index > 0].host;
        rank_open(rank);
    }
}

void scenario_failed_trial(uint64_t seed)
{
    start_job(seed);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1], *mate = &job.ranks[2];
    b->node->ports[0].cut = b->node->ports[1].cut = true;
    SIM_REQUIRE(try_out(a, b, 12 * SECONDS) == VBUF_TRIAL_FAILED && strstr(a->message, "RDMA"),
                "a dead fabric passed");
    SIM_REQUIRE(try_out(a, mate, 0) == VBUF_TRIAL_FAILED, "the host was not remembered");
    SIM_REQUIRE(try_out(mate, a, SECONDS) == VBUF_TRIAL_FAILED, "two ranks disagree");
    job_run_for(100 * SECONDS); /* no failure may follow */
    job_finish();
}

void scenario_short_outage_in_trial(uint64_t seed)
{
    start_job(seed);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    sim_port_set_down(&a->node->ports[0], true);
    sim_port_set_down(&a->node->ports[1], true);
    vbuf_peer_try(peer_of(a, b), a->message);
    job_run_for(3 * SECONDS);
    sim_port_set_down(&a->node->ports[0], false);
    sim_port_set_down(&a->node->ports[1], false);
    SIM_REQUIRE(try_out(a, b, 12 * SECONDS) == VBUF_TRIAL_PASSED, "%s", a->message);
    job_finish();
}

void scenario_refusal_in_trial(uint64_t seed)
{
    start_job(seed);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1], *mate = &job.ranks[2];
    sim_kill(b->node);
    SIM_REQUIRE(try_out(a, b, SECONDS) == VBUF_TRIAL_FAILED, "a dead rank passed");
    SIM_REQUIRE(try_out(a, mate, SECONDS) == VBUF_TRIAL_PASSED, "it condemned its host");
    job_destroy();
}

/* One working rail is enough, and a stopped rank is no dead fabric. */
void scenario_passed_trial(uint64_t seed)
{
    start_job(seed);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1], *mate = &job.ranks[2];
    uint64_t trouble = seed / SIM_PROFILES % 4;
    b->node->ports[0].cut = trouble & 1;
    b->stopped_until = trouble & 2 ? 100 * SECONDS : 0;
    SIM_REQUIRE(try_out(a, b, trouble ? 12 * SECONDS : 10) == VBUF_TRIAL_PASSED, "%s", a->message);
    SIM_REQUIRE(try_out(a, mate, 0) == VBUF_TRIAL_PASSED && mate->node->queue_pairs == 0,
                "a host was tried twice");
    send_message(a, b, VBUF_PORT_MESSAGE, 8);
    job_complete(200 * SECONDS);
    job_finish();
}
