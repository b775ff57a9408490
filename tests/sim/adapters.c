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

void scenario_posting_api(uint64_t seed)
{
    job_start_alike(2, seed % SIM_PROFILES);
    greet(&job.ranks[0], &job.ranks[1], 100);
    uint64_t batches = job.ranks->node->batches;
    SIM_REQUIRE(sim_profiles[seed % SIM_PROFILES].has_posting_api ? batches > 50 : batches == 0,
                "%" PRIu64 " messages were posted by ibv_wr_complete", batches);
    job_finish();
}

/* The last rank is the target. Only its adapter may be of another kind, or unwilling. */
static void start_with_atomics(int size, enum ibv_atomic_cap at_target, bool target_is_willing)
{
    job_create(size);
    EACH_RANK (rank) {
        bool is_target = rank->index == size - 1;
        struct sim_port_spec port = plain_port(SIM_MLX5_IB, 1, 100);
        port.atomics = is_target ? at_target : IBV_ATOMIC_GLOB;
        rank_place(rank, &port, 1);
        if (!is_target || target_is_willing)
            rank->config.adapter_atomics = true;
        rank_open(rank);
    }
}

void scenario_adapter_atomics(uint64_t seed)
{
    enum { ROUNDS = 20 };
    enum ibv_atomic_cap kind = seed % 3;
    bool is_willing = seed / 3 % 2;
    start_with_atomics(3, kind, is_willing);
    struct rank *origin = job.ranks, *target = &job.ranks[2];
    greet(origin, target, 1);
    for (int i = 0; i < ROUNDS; i++)
        for (enum vbuf_opcode opcode = VBUF_FETCH_ADD; opcode <= VBUF_COMPARE_SWAP; opcode++) {
            start_transfer(origin, target, opcode, sizeof(uint64_t));
            job_complete(SECONDS);
        }
    uint64_t by_adapter = origin->counters.atomics_by_adapter;
    SIM_REQUIRE(by_adapter == (kind == IBV_ATOMIC_GLOB && is_willing ? 2 * ROUNDS : 0),
                "the adapter did %" PRIu64 " atomics", by_adapter);

    /* Bursts from all ranks, so that adapter, messages and the target itself share one word. */
    for (int i = 0; i < ROUNDS; i++) {
        EACH_RANK (rank)
            for (uint64_t burst = sim_random(4); burst > 0; burst--)
                add_to_tally(rank, target);
        job_complete(SECONDS);
    }
    job_finish();
}

static int atomics_done;

static void count_atomic(struct vbuf_transfer *transfer)
{
    atomics_done += !transfer->failed;
}

static struct vbuf_transfer atomic_on(uint64_t *word, const struct vbuf_remote_key *key,
                                      enum vbuf_opcode opcode, uint64_t *old)
{
    return (struct vbuf_transfer){.opcode = opcode,
                                  .local = old,
                                  .remote = (uintptr_t)word,
                                  .remote_key = *key,
                                  .operand = 5,
                                  .done = count_atomic};
}

/* By the seed, the adapter's atomic goes well, is refused at either end, or is cut off. */
void scenario_adapter_atomic_faults(uint64_t seed)
{
    enum { HEALTHY, WRONG_KEY, NOT_POSTED, BREAK } fault = seed % 4;
    static uint64_t word, old[2];
    start_with_atomics(2, IBV_ATOMIC_GLOB, true);
    struct rank *origin = job.ranks, *target = &job.ranks[1];
    greet(origin, target, 1);
    word = 1, atomics_done = 0;
    struct vbuf_remote_key *key =
        vbuf_register(rank_enter(target), NULL, &word, sizeof word, VBUF_ACCESS_ALL);
    struct vbuf_transfer add = atomic_on(&word, key, VBUF_FETCH_ADD, &old[0]);
    struct vbuf_transfer swap = atomic_on(&word, key, VBUF_SWAP, &old[1]);
    sim.has_liar = fault == WRONG_KEY;
    add.remote_key.key.rkey[0] += fault == WRONG_KEY ? 1000 : 0;
    origin->node->refuses_atomics = fault == NOT_POSTED;
    origin->may_lose_peers = target->may_lose_peers = fault == BREAK;
    vbuf_transfer_start(peer_of(origin, target), &add);
    vbuf_transfer_start(peer_of(origin, target), &swap);
    if (fault == BREAK)
        sim_break_queue_pair(origin->node);
    job_run_for(10 * SECONDS);
    if (fault == BREAK) {
        require_mention(origin, "btl_vbuf_adapter_atomics=0");
        SIM_REQUIRE(atomics_done == 0, "an atomic of unknown outcome was reported as done");
    } else {
        SIM_REQUIRE(atomics_done == 2 && old[0] == 1 && old[1] == 6 && word == 5,
                    "the atomics were lost, repeated or reordered");
        add_to_tally(origin, target);
        job_complete(SECONDS);
    }
    vbuf_deregister(rank_enter(target), key);
    job_destroy();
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
