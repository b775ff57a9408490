/* The routes of a healthy job, also to a rank that computes or has been stopped. */
#include "engine/context.h"
#include "engine/peer.h"
#include "scenarios.h"

void scenario_routes(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    const struct vbuf_traffic *traffic = a->counters.traffic[VBUF_VERBS];
    SIM_REQUIRE(a->node->queue_pairs == 0, "a connection was made before its first use");

    send_message(a, b, VBUF_PORT_MESSAGE, 8);
    job_complete(SECONDS);
    SIM_REQUIRE(traffic[VBUF_ROUTE_SLOT].messages == 1, "a small message took no slot");
    send_message(a, b, VBUF_PORT_MESSAGE, 8 * KIB);
    job_complete(SECONDS);
    SIM_REQUIRE(traffic[VBUF_ROUTE_PULL].messages == 1, "a quiet peer did not pull");
    start_transfer(a, b, VBUF_GET, 300 * KIB);
    start_transfer(a, b, VBUF_PUT, 300 * KIB);
    job_complete(SECONDS);
    SIM_REQUIRE(traffic[VBUF_ROUTE_GET].bytes == 300 * KIB &&
                    traffic[VBUF_ROUTE_PUT].bytes == 300 * KIB,
                "transfers were copied");

    /* Every size up to beyond any inline limit. */
    for (size_t size = 0; size <= 1100; size++) {
        send_message(a, b, VBUF_PORT_MESSAGE, size);
        job_complete(SECONDS);
    }
    SIM_REQUIRE(traffic[VBUF_ROUTE_RING].messages > 1000, "a busy peer was granted no ring");
    for (int i = 0; i < 10; i++) { /* more than one ring record holds */
        send_message(a, b, VBUF_PORT_MESSAGE, 8);
        send_message(a, b, VBUF_PORT_MESSAGE, a->config.max_send_size + 1);
        job_complete(SECONDS);
    }
    SIM_REQUIRE(a->counters.reconnections == 0, "a healthy connection was made again");
    job_finish();
}

void scenario_long_haul(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    while (a->counters.traffic[VBUF_VERBS][VBUF_ROUTE_RING].bytes < 5120 * VBUF_MIB) {
        for (int i = 0; i < 10; i++)
            send_message(a, b, VBUF_PORT_MESSAGE, i % 4 ? 32 * KIB : sim_random(200));
        send_message(b, a, VBUF_PORT_MESSAGE, sim_random(200));
        for (uint64_t steps = sim_random(20); steps > 0; steps--)
            sim_step();
        if (sim_chance(5))
            sim_break_queue_pair(job.ranks[sim_random(2)].node);
        job_complete(10 * SECONDS);
        job_run_for(sim_random(30));
    }
    job_finish();
}

void scenario_flood(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(6, &port, 1);
    struct rank *victim = &job.ranks[0];
    for (int i = 1; i <= 3; i++) /* the others have yet to connect */
        greet(&job.ranks[i], victim, i * i * i);
    victim->stopped_until = sim.now_ms + 3 * victim->config.recovery_timeout * SECONDS;
    for (struct rank *rank = victim + 1; rank < job.ranks + job.size; rank++)
        for (int i = 0; i < 2000; i++)
            send_message(rank, victim, sim_random(2), sim_random(i % 50 ? 400 : 30000));
    job_complete(victim->stopped_until + 70 * SECONDS);
    SIM_REQUIRE(job.ranks[1].counters.credit_stalls > 0, "the flood never ran out of credits");
    job_finish();
}

/* The service thread stores what arrives, but only so much. */
void scenario_computing_receiver(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    greet(a, b, seed % 2 ? 40 : 1);
    b->computes_until = sim.now_ms + 100 * SECONDS;
    for (int i = 0; i < 400; i++)
        send_message(a, b, sim_random(2), 32 * KIB);
    job_run_for(90 * SECONDS);
    SIM_REQUIRE(a->awaited > 200, "a computing rank stored %ld messages", 400 - a->awaited);
    add_to_tally(a, b);
    job_run_for(SECONDS);
    SIM_REQUIRE(b->counters.atomics_served == 1, "an atomic waited behind messages");
    job_complete(20 * SECONDS);
    job_finish();
}

void scenario_computing_target(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(3, &port, 1);
    struct rank *target = &job.ranks[0];
    greet(&job.ranks[1], target, 40);
    target->computes_until = UINT64_MAX;
    for (int round = 0; round < 20; round++) {
        target->node->failure_percent = round >= 10 ? 100 : 0; /* it can pin nothing more */
        for (int i = 1; i < job.size; i++) {
            add_to_tally(&job.ranks[i], target);
            start_transfer(&job.ranks[i], target, round % 2 ? VBUF_GET : VBUF_PUT, 50 * KIB);
        }
        job_complete(5 * SECONDS);
    }
    SIM_REQUIRE(target->counters.atomics_served == 40, "the target did not serve 40 atomics");
    target->computes_until = 0;
    job_finish();
}

void scenario_first_call(uint64_t seed)
{
    bool on_node = seed % 2;
    job_start_alike(2, on_node ? ON_SHM : 0);
    struct rank *caller = &job.ranks[0], *called = &job.ranks[1];
    SIM_REQUIRE(!vbuf_peer_known(rank_enter(caller), called->address.name), "a stranger is known");
    send_message(caller, called, VBUF_PORT_MESSAGE, 8);
    job_complete(SECONDS);
    struct vbuf_peer *peer = peer_of(caller, called);
    SIM_REQUIRE(vbuf_peer_known(rank_enter(caller), called->address.name) == peer,
                "an address was forgotten");
    SIM_REQUIRE(!peer->conn.out.control == on_node, "the caller sent %u control records",
                (unsigned)peer->conn.out.control);
    SIM_REQUIRE(!vbuf_peer_known(rank_enter(called), caller->address.name) == on_node,
                "the called rank is wrong about having the address");
    const struct vbuf_peer *accepted =
        VBUF_OWNER(rank_enter(called)->peers.next, struct vbuf_peer, node);
    SIM_REQUIRE(*vbuf_peer_host(accepted, ""), "the caller's host has no name");
    greet(called, caller, 1);
    job_finish();
}
