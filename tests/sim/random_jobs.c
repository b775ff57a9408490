/* Jobs in which the seed picks everything: ranks, devices, parameters, traffic, pace and faults. */
#include "scenarios.h"
#include "tagged.h"

#include "engine/grant.h"
#include "engine/idle.h"

#include <unistd.h>

#define ONE_OF(...) \
    one_of((const size_t[]){__VA_ARGS__}, VBUF_COUNT(((const size_t[]){__VA_ARGS__})))

/* In all, a job's rails may be out for less than the recovery limit. */
enum { OUTAGE_ALLOWANCE_MS = 25 * SECONDS };

static unsigned tagged_percent;
static bool moves_rings, closes_connections;

static size_t one_of(const size_t *choices, size_t count)
{
    return choices[sim_random(count)];
}

static struct rank *any_rank(void)
{
    return &job.ranks[sim_random(job.size)];
}

/* The ends of a rail have one medium, and may have different adapters. */
static int any_profile(enum sim_medium medium)
{
    for (;;) {
        int profile = (int)sim_random(SIM_PROFILES);
        if (sim_profiles[profile].medium == medium)
            return profile;
    }
}

/* Each queue pair takes a whole page, and a further rail needs room for twice that. */
static size_t room_for_large_pages(void)
{
    return 2 * job.size * ((size_t)sysconf(_SC_PAGESIZE) - 4 * KIB);
}

static void choose_parameters(struct rank *rank, size_t largest_message, int rails)
{
    struct vbuf_config *config = &rank->config;
    config->eager_limit = config->max_send_size = largest_message;
    config->ring_size = ONE_OF(4 * KIB, 4 * KIB, 32 * KIB, 256 * KIB);
    config->max_rings = ONE_OF(0, 1, 32, 32);
    config->cache = ONE_OF(VBUF_CACHE_HOOKS, VBUF_CACHE_HOOKS, VBUF_CACHE_OFF);
    config->ack_timeout = ONE_OF(12, 16, 16, 19);
    config->max_unexpected = ONE_OF(0, 100 * KIB, 64 * MIB);
    config->max_pinned = rails * ONE_OF(512 * KIB, 896 * KIB, 7 * MIB, 1024 * MIB);
    config->max_pinned += room_for_large_pages();
}

static void choose_shared_memory(struct rank *rank)
{
    rank->config.links = 1 << VBUF_SHM;
    rank->config.single_copy = sim_chance(70);
    rank->config.stream_limit = ONE_OF(0, 128 * KIB, 128 * KIB);
}

static void start_random_job(enum vbuf_medium medium)
{
    job_create((int)ONE_OF(2, 2, 2, 3, 3, 4, 6, 7));
    closes_connections = medium == VBUF_VERBS && sim_chance(40);
    job.reply_percent = ONE_OF(0, 10, 40);
    job.largest_transfer = ONE_OF(4 * KIB, 80 * KIB, 80 * KIB, 640 * KIB);
    tagged_percent = ONE_OF(0, 30, 60, 100);
    moves_rings = sim_chance(40);
    job.distance = MOVING;
    int rails = (int)ONE_OF(1, 1, 2, 2, 3);
    enum sim_medium media[] = {sim_random(3), sim_random(3), sim_random(3)};
    size_t largest_message = ONE_OF(256, 1000, 4096, 4096, 32896, 32896);
    EACH_RANK (rank) {
        struct sim_port_spec ports[VBUF_COUNT(media)];
        for (int i = 0; i < (int)VBUF_COUNT(ports); i++)
            ports[i] = plain_port(any_profile(media[i]), i + 1, (int)ONE_OF(25, 100, 100));
        for (int i = 0; i < rails; i++)
            if (media[i] == SIM_INFINIBAND && sim_chance(30))
                ports[i].family = AF_UNSPEC;
        rank_place(rank, ports, rails);
        rank->config.max_connections = ONE_OF(0, 4);
        choose_parameters(rank, largest_message, rails);
        if (medium == VBUF_SHM)
            choose_shared_memory(rank);
        rank_open(rank);
    }
}

static void start_one(struct rank *from, struct rank *to)
{
    if (sim_chance(tagged_percent))
        start_any_tagged(from, to);
    else
        start_any_operation(from, to);
}

static void start_burst(void)
{
    struct rank *from = any_rank();
    struct rank *to = &job.ranks[(from->index + 1 + sim_random(job.size - 1)) % job.size];
    if (sim.now_ms < from->stopped_until || sim.now_ms < from->computes_until)
        return;
    for (size_t count = ONE_OF(1, 1, 1, 2, 4, 24); count > 0; count--)
        start_one(from, to);
    if (sim_chance(25) && sim.now_ms >= to->stopped_until)
        start_one(to, from); /* connections cross */
}

/* Far more often than traffic would bring it about, and also while the ring is in use. */
static void move_a_ring(void)
{
    struct rank *rank = any_rank(), *other = any_rank();
    if (rank == other || !rank_is_in_mpi(rank) || !rank->config.max_rings)
        return;
    struct vbuf_peer *peer = peer_of(rank, other);
    vbuf_lock(&rank->context->lock);
    vbuf_ring_recall(peer);
    if (peer->ask_at != UINT64_MAX)
        peer->ask_at = 0;
    vbuf_unlock(&rank->context->lock);
}

/* Likewise, as if the link were short of room and the connection had been idle for long. */
static void close_a_connection(void)
{
    struct rank *rank = any_rank(), *other = any_rank();
    if (rank == other || !rank_is_in_mpi(rank))
        return;
    struct vbuf_peer *peer = peer_of(rank, other);
    vbuf_lock(&rank->context->lock);
    vbuf_idle_ask(&peer->conn);
    peer->idle.since = rank->context->host.now - SECONDS;
    vbuf_idle_ask(&peer->conn);
    vbuf_unlock(&rank->context->lock);
}

/* Single steps of everything, at a pace that starves some parts and rushes others. */
static void interleave(int turns, size_t breaks_per_mille)
{
    uint64_t fabric = ONE_OF(10, 40, 200), progress = ONE_OF(3, 20, 60), service = ONE_OF(3, 20);
    for (; turns > 0; turns--) {
        uint64_t choice = sim_random(fabric + progress + service + 2);
        if (choice < fabric)
            sim_step();
        else if (choice < fabric + progress)
            rank_progress(any_rank());
        else if (choice < fabric + progress + service)
            rank_service(any_rank());
        else if (sim_chance(50))
            start_burst();
        else
            sim_advance(sim_random(8));
        if (moves_rings && sim_chance(5))
            move_a_ring();
        if (closes_connections && sim_chance(10))
            close_a_connection();
        if (sim_random(1000) < breaks_per_mille)
            sim_break_queue_pair(any_rank()->node);
    }
}

static void set_rail(struct sim_port *port, bool announced, bool out)
{
    sim_trace("node %d: %s is %s", port->node->index, port->interface, out ? "out" : "back");
    if (announced)
        sim_port_set_down(port, out);
    else
        port->cut = out;
}

static void live_through_outage(uint64_t ms)
{
    struct sim_node *node = any_rank()->node;
    uint64_t rails = 1 + sim_random((1 << node->port_count) - 1);
    bool announced = sim_chance(50);
    for (int out = 1; out >= 0; out--) {
        for (int i = 0; i < node->port_count; i++)
            if (rails >> i & 1)
                set_rail(&node->ports[i], announced, out);
        interleave(100, 0);
        if (out)
            job_run_for(ms);
    }
}

static void suffer_one_fault(enum vbuf_medium medium, uint64_t *allowance_ms)
{
    struct rank *rank = any_rank();
    uint64_t ms = ONE_OF(5, 300, 3 * SECONDS, 12 * SECONDS);
    switch (sim_random(medium == VBUF_SHM ? 2 : 6)) { /* the later ones need a device */
    case 0:
        rank->stopped_until = sim.now_ms + (sim_chance(10) ? 70 * SECONDS : ms);
        sim_trace("rank %d stops until %lu", rank->index, rank->stopped_until);
        break;
    case 1:
        rank->computes_until = sim.now_ms + (sim_chance(10) ? 70 * SECONDS : ms);
        sim_trace("rank %d computes until %lu", rank->index, rank->computes_until);
        break;
    case 2: /* to be refused the first pages for a peer ends the job, so those come first */
        EACH_RANK (other)
            send_message(rank, other, VBUF_PORT_MESSAGE, 8);
        rank->node->failure_percent = ONE_OF(10, 50);
        interleave(300, 3);
        rank->node->failure_percent = 0;
        break;
    case 3:
        interleave(400, ONE_OF(3, 10, 40));
        break;
    default:
        ms = vbuf_min(ms, *allowance_ms);
        *allowance_ms -= ms;
        live_through_outage(ms);
    }
}

static void run_random_job(enum vbuf_medium medium, bool faults)
{
    start_random_job(medium);
    /*
     * Somebody else in the process may have locked memory that the budget counts on. Buffers in use
     * can then leave none for a connection that opens late, which is a documented limit.
     */
    if (!faults && !closes_connections && job.size <= 4 && sim_chance(50))
        any_rank()->node->memlock_limit =
            job.ranks->node->port_count * MIB + room_for_large_pages();
    uint64_t allowance_ms = OUTAGE_ALLOWANCE_MS;
    for (uint64_t phases = 1 + sim_random(6); phases > 0; phases--) {
        interleave((int)ONE_OF(30, 200, 600), 0);
        if (faults)
            suffer_one_fault(medium, &allowance_ms);
        if (sim_chance(40))
            job_run_for(ONE_OF(0, 0, 20, 2 * SECONDS));
    }
    /* A rail may also go for good, if it is not the only one. */
    struct sim_node *node = any_rank()->node;
    if (faults && node->port_count > 1 && sim_chance(30))
        set_rail(&node->ports[sim_random(node->port_count)], sim_chance(50), true);
    job.sweeps = true;
    if (sim_chance(50))
        job_complete(faults         ? 200 * SECONDS
                     : job.size > 5 ? 10 * SECONDS
                                    : SECONDS); /* may wait for room */
    job.parting_breaks = faults ? ONE_OF(0, 0, 1, 3) : 0;
    job_finish();
}

void scenario_calm(uint64_t seed)
{
    (void)seed;
    run_random_job(VBUF_VERBS, false);
}

void scenario_storm(uint64_t seed)
{
    (void)seed;
    run_random_job(VBUF_VERBS, true);
}

void scenario_dropped_call(uint64_t seed)
{
    (void)seed;
    sim_reset(2304); /* a storm in which a stopped caller finds that its call was dropped */
    run_random_job(VBUF_VERBS, true);
}

void scenario_random_on_shm(uint64_t seed)
{
    run_random_job(VBUF_SHM, seed % 2);
}
