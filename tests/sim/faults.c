/* One named fault at a time. The seed picks the kind of device and the order of events. */
#include "scenarios.h"

#include "transport/verbs/wire.h"

#include <string.h>

static void start_mixed_traffic(struct rank *a, struct rank *b)
{
    for (int i = 0; i < 30; i++) {
        start_any_operation(a, b);
        start_any_operation(b, a);
    }
    for (uint64_t turns = sim_random(100); turns > 0; turns--) {
        sim_step();
        rank_progress(sim_chance(50) ? a : b);
    }
}

void scenario_lost_rail(uint64_t seed)
{
    int profile = seed / 2 % SIM_PROFILES;
    struct sim_port_spec ports[] = {plain_port(profile, 1, 100), plain_port(profile, 2, 100)};
    job_start(2, ports, 2);
    job.largest_transfer = 2 * MIB;
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    struct sim_port *lost = &a->node->ports[seed % 2];
    move_bulk(a, b);
    start_transfer(a, b, VBUF_GET, job.largest_transfer);
    start_mixed_traffic(a, b);
    lost->cut = true;
    job_complete(30 * SECONDS);
    job_run_for(100 * SECONDS);
    move_bulk(a, b);

    lost->cut = false;
    job_run_for(100 * SECONDS);
    SIM_REQUIRE(share_of_bulk(a, b, lost) > 30, "a rail that came back is not used again");
    job_finish();
}

/* The called rank then has no card to knock with, so only the caller can judge the outage. */
void scenario_stopped_caller(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *caller = &job.ranks[0], *called = &job.ranks[1];
    send_message(caller, called, VBUF_PORT_MESSAGE, 8);
    while (called->counters.connections == 0) {
        if (!sim_step())
            sim_advance(1);
        rank_service(caller);
        rank_service(called);
        rank_progress(called);
    }
    caller->stopped_until = sim.now_ms + 2 * caller->config.recovery_timeout * SECONDS;
    SIM_REQUIRE(sim_break_queue_pair(called->node), "there was no connection to break");
    job_complete(caller->stopped_until + 30 * SECONDS);
    SIM_REQUIRE(called->counters.reconnections > 0, "the connection was not made again");
    job_finish();
}

/* On iWARP an unanswered call keeps its queue pair, and here there is memory for no other. */
void scenario_no_room_to_knock(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    b->stopped_until = sim.now_ms + 3 * a->config.recovery_timeout * SECONDS;
    send_message(a, b, VBUF_PORT_MESSAGE, 8);
    job_run_for(SECONDS);
    a->node->memlock_limit = a->node->registered_bytes + a->node->queue_bytes;
    job_run_for(b->stopped_until - sim.now_ms - SECONDS);
    a->node->memlock_limit = a->config.max_pinned;
    job_complete(70 * SECONDS);
    job_finish();
}

static void stripe_with_everyone(struct rank *hub)
{
    for (struct rank *rank = hub + 1; rank < job.ranks + job.size; rank++) {
        move_bulk(hub, rank);
        move_bulk(rank, hub);
    }
    job_run_for(10 * SECONDS);
}

/* A completion queue is never given back, so each further one would shrink the budget for good. */
void scenario_repeated_breaks(uint64_t seed)
{
    int profile = seed % SIM_PROFILES;
    struct sim_port_spec ports[] = {plain_port(profile, 1, 100), plain_port(profile, 2, 100)};
    job_start(12, ports, 2);
    struct rank *hub = job.ranks;
    for (int round = 0; round < 3; round++) {
        stripe_with_everyone(hub);
        /* All its peers call again while it is stopped, so it meets their requests at once. */
        hub->stopped_until = sim.now_ms + SECONDS;
        for (struct rank *rank = hub + 1; rank < job.ranks + job.size; rank++)
            while (sim_break_queue_pair(rank->node))
                send_message(rank, hub, VBUF_PORT_MESSAGE, 8);
        job_complete(30 * SECONDS);
    }
    SIM_REQUIRE(hub->node->completion_queues == 2, "it has %ld queues on its 2 rails",
                hub->node->completion_queues);
    job_finish();
}

void scenario_lost_fabric(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    greet(a, b, 1);
    a->node->ports[0].cut = true;
    send_message(a, b, VBUF_PORT_MESSAGE, 8);
    job_run_for((a->config.recovery_timeout - 1) * SECONDS);
    a->may_lose_peers = b->may_lose_peers = true;
    job_run_for(30 * SECONDS);
    EACH_RANK (rank) { /* b only waits for a message, and finds out by its probes */
        SIM_REQUIRE(rank->failures == 1, "rank %d reported %d times", rank->index, rank->failures);
        require_mention(rank, "host0");
        require_mention(rank, "host1");
        require_mention(rank, port.profile->name);
    }
    job_destroy();
}

void scenario_killed_peer(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(3, &port, 1);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1], *victim = &job.ranks[2];
    if (seed % 2)
        greet(a, victim, 40);
    start_mixed_traffic(a, victim);
    sim_kill(victim->node);
    send_message(a, victim, VBUF_PORT_MESSAGE, 8);
    a->may_lose_peers = true;
    /* Only the end of a connection tells a death from calls that go astray. */
    job_run_for(seed % 2 ? 5 * SECONDS : (a->config.recovery_timeout + 1) * SECONDS);
    SIM_REQUIRE(a->failures == 1, "the death was reported %d times", a->failures);
    require_mention(a, "has ended");
    require_mention(a, victim->host);
    SIM_REQUIRE(a->failed_transfers > 0, "transfers to the dead peer never ended");

    send_message(a, b, VBUF_PORT_MESSAGE, 8 * KIB);
    job_run_for(SECONDS);
    SIM_REQUIRE(b->awaited == 0, "the survivors no longer talk");
    vbuf_leave(rank_enter(a));
    job_run_for(SECONDS);
    SIM_REQUIRE(vbuf_has_left(rank_enter(a)), "a dead peer keeps a rank from leaving");
    job_destroy();
}

static void start_two_jobs(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_create(2);
    EACH_RANK (rank) {
        rank_place(rank, &port, 1);
        rank->config.name += (uint64_t)rank->index << 32;
        rank_open(rank);
    }
}

void scenario_departed_job(uint64_t seed)
{
    start_two_jobs(seed);
    struct rank *server = &job.ranks[0], *client = &job.ranks[1];
    greet(server, client, 1);
    vbuf_leave(rank_enter(client));
    job_run_for(SECONDS);
    rank_close(client);
    job_run_for(30 * SECONDS);
    server->may_lose_peers = true;
    send_message(server, client, VBUF_PORT_MESSAGE, 8);
    job_run_for(SECONDS);
    SIM_REQUIRE(server->failures == 1, "a message to a job that has left vanished in silence");
    require_mention(server, "finalized");
    job_destroy();
}

/* With a rendezvous under way, or with only the fabric gone, the loss has to end the job. */
void scenario_connected_job_lost(uint64_t seed)
{
    static char message[64 * KIB];
    start_two_jobs(seed);
    struct rank *server = &job.ranks[0], *client = &job.ranks[1];
    struct vbuf_remote_key *remote_key = NULL;
    greet(server, client, 1);
    if (seed % 2) {
        struct vbuf_peer *peer = peer_of(server, client);
        remote_key =
            vbuf_register(server->context, peer, message, sizeof message, VBUF_ACCESS_READ);
        sim_kill(client->node);
    } else {
        client->node->ports[0].cut = true;
    }
    server->may_lose_peers = client->may_lose_peers = true;
    job_run_for(2 * server->config.recovery_timeout * SECONDS);
    SIM_REQUIRE(server->failures == 1 && !server->notices, "the loss was taken lightly");
    if (remote_key)
        vbuf_deregister(rank_enter(server), remote_key);
    job_destroy();
}

void scenario_killed_job(uint64_t seed)
{
    start_two_jobs(seed);
    struct rank *server = &job.ranks[0], *client = &job.ranks[1];
    greet(server, client, seed % 2 ? 40 : 1);
    sim_kill(client->node);
    job_run_for(2 * server->config.recovery_timeout * SECONDS);
    SIM_REQUIRE(server->notices == 1, "the loss was told %d times", server->notices);
    require_mention(server, "goes on");
    server->may_lose_peers = true;
    send_message(server, client, VBUF_PORT_MESSAGE, 8);
    job_run_for(SECONDS);
    SIM_REQUIRE(server->failures == 1, "a message to a dead job vanished in silence");
    require_mention(server, "has ended");
    job_destroy();
}

void scenario_low_memlock(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    const size_t budgets[] = {896 * KIB, 896 * KIB, 7 * MIB, 1024 * MIB, 16 * KIB};
    job_create(VBUF_COUNT(budgets));
    job.largest_transfer = 2 * MIB;
    EACH_RANK (rank) {
        rank_place(rank, &port, 1);
        rank->node->memlock_limit = rank->config.max_pinned = budgets[rank->index];
        SIM_REQUIRE(rank_try_open(rank) == (rank->index < 4), "rank %d: %s", rank->index,
                    rank->message);
    }
    SIM_REQUIRE(job.ranks[4].warnings == 1, "a hopeless budget got no single message");
    require_mention(&job.ranks[4], "max_pinned");
    for (int i = 0; i < 16; i++)
        if (i / 4 != i % 4)
            start_transfer(&job.ranks[i / 4], &job.ranks[i % 4], VBUF_GET, 2 * MIB);
    job_complete(SECONDS);
    SIM_REQUIRE(job.ranks[0].counters.traffic[VBUF_VERBS][VBUF_ROUTE_COPY].bytes > 0,
                "nothing was copied, though the budget is below the size of a transfer");
    job_finish();
}

void scenario_read_only_source(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    greet(a, b, 1);
    job.read_only_sources = true;
    start_transfer(b, a, VBUF_GET, 200 * KIB);
    job_complete(SECONDS);
    start_transfer(a, b, VBUF_PUT, 200 * KIB);
    job_complete(SECONDS);
    SIM_REQUIRE(b->counters.traffic[VBUF_VERBS][VBUF_ROUTE_GET].bytes == 200 * KIB &&
                    a->counters.traffic[VBUF_VERBS][VBUF_ROUTE_PUT].bytes == 200 * KIB,
                "a read-only source was copied");
    job_finish();
}

static void spoil_header(void *bytes, size_t size)
{
    if (size >= sizeof(uint64_t))
        *(uint64_t *)bytes ^= UINT64_C(1) << (48 + sim_random(16)); /* the sequence number */
}

void scenario_malformed_frame(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    greet(a, b, seed % 2 ? 40 : 1);
    a->may_lose_peers = b->may_lose_peers = true;
    a->node->tamper = spoil_header;
    send_message(a, b, VBUF_PORT_MESSAGE, 200);
    job_run_for(10 * SECONDS);
    SIM_REQUIRE(b->awaited == 1 && b->failures == 1 && a->failures == 1,
                "a malformed frame did not end the job at both ends");
    require_mention(b, "malformed");
    job_destroy();
}

static void raise_version(void *bytes, size_t size)
{
    if (size > offsetof(struct verbs_connect_data, version))
        ((struct verbs_connect_data *)bytes)->version++;
}

void scenario_strangers(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(4, &port, 1);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    struct rank *stranger = &job.ranks[2], *newer = &job.ranks[3];
    char why[VBUF_TEXT_SIZE];
    struct vbuf_address address = a->address;
    address.version++;
    SIM_REQUIRE(!vbuf_peer_add(rank_enter(b), &address, why) && strstr(why, "version"),
                "a card of another wire version was taken");

    /* The stranger knows where to call, but not the secret. */
    const uint64_t secret = a->address.secret;
    a->address.secret ^= UINT64_C(1) << sim_random(64);
    stranger->may_lose_peers = true;
    send_message(stranger, a, VBUF_PORT_MESSAGE, 8);
    a->address.secret = secret;
    job_run_for(SECONDS);
    uint64_t refused = a->counters.refused_connections;
    SIM_REQUIRE(refused > 0, "a wrong secret was not refused");

    newer->node->tamper_with_greeting = raise_version;
    newer->may_lose_peers = true;
    send_message(newer, a, VBUF_PORT_MESSAGE, 8);
    job_run_for(90 * SECONDS);
    SIM_REQUIRE(a->counters.refused_connections > refused, "a wrong version was not refused");
    SIM_REQUIRE(a->awaited == 2 && a->node->queue_pairs == 0, "a stranger got in");
    SIM_REQUIRE(stranger->failures == 1 && newer->failures == 1, "a refused caller was not told");

    send_message(b, a, VBUF_PORT_MESSAGE, 8);
    job_run_for(SECONDS);
    SIM_REQUIRE(a->awaited == 2, "the job did not go on");
    job_destroy();
}
