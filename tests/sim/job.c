/* Opens, schedules and closes the ranks. */
#include "job.h"
#include "tagged.h"

#include "transport/verbs/ports.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_TICK_MS = 1000, SETTLE_ROUNDS = 1000000, FINISH_MS = 200 * SECONDS };

struct job job;

static void on_failed(void *user, struct vbuf_peer *peer, const char *message)
{
    struct rank *rank = user;
    SIM_REQUIRE(rank->may_lose_peers && (peer || sim.has_liar), "rank %d gave up: %s", rank->index,
                message);
    sim_trace("rank %d: %s", rank->index, message);
    rank->failures++;
    snprintf(rank->message, sizeof rank->message, "%s", message);
}

static void on_notice(void *user, const char *message)
{
    struct rank *rank = user;
    rank->notices++;
    snprintf(rank->message, sizeof rank->message, "%s", message);
}

static void on_warning(void *user, enum vbuf_medium medium, const char *message)
{
    struct rank *rank = user;
    SIM_REQUIRE(medium == VBUF_VERBS, "a warning about a link that is not in use: %s", message);
    rank->warnings++;
    snprintf(rank->message, sizeof rank->message, "%s", message);
}

/* A service thread runs only when it is due or woken, so a forgotten wake-up is a hang here too. */
void __real_vbuf_link_wake(const struct vbuf_link_host *host);
void __wrap_vbuf_link_wake(const struct vbuf_link_host *host);
void __wrap_vbuf_link_wake(const struct vbuf_link_host *host)
{
    if (sim.threaded)
        __real_vbuf_link_wake(host);
    else
        job.ranks[sim_caller->index].service_due = 0;
}

uint64_t __real_vbuf_clock_us(void);
uint64_t __wrap_vbuf_clock_us(void);
uint64_t __wrap_vbuf_clock_us(void)
{
    enum { USUAL_READINGS = 16 };
    if (sim.threaded)
        return __real_vbuf_clock_us();
    /* A call that keeps looking at the clock is waiting: time passes, and another rank may run. */
    struct rank *caller = job.entered;
    if (job.runs_beside && job.runs_beside != caller && rank_is_in_mpi(job.runs_beside)) {
        rank_progress(job.runs_beside);
        rank_enter(caller);
    }
    job.waited_us += ++job.readings > USUAL_READINGS;
    return 1 + 1000 * sim.now_ms + job.waited_us;
}

uint64_t __wrap_vbuf_clock_ns(void);
uint64_t __wrap_vbuf_clock_ns(void)
{
    if (sim.threaded)
        return 1000 * __real_vbuf_clock_us() + job.spent_ns;
    job.spent_ns += job.step_ns;
    return 1000 + 1000000 * sim.now_ms + job.spent_ns;
}

/* This machine's routing table must not have a say. */
bool __wrap_verbs_route_exists(const struct vbuf_port_address *from, const struct vbuf_network *to);
bool __wrap_verbs_route_exists(const struct vbuf_port_address *from, const struct vbuf_network *to)
{
    (void)to;
    return job.has_default_routes && !strcmp(from->interface, "net0");
}

void job_create(int size)
{
    job = (struct job){
        .ranks = sim_alloc(size * sizeof *job.ranks), .size = size, .largest_transfer = 384 * KIB};
    for (int i = 0; i < size; i++)
        job.ranks[i].index = i;
}

void rank_place(struct rank *rank, const struct sim_port_spec *ports, int count)
{
    rank->node = sim_node_create(ports, count);
    SIM_REQUIRE(rank->node->index == rank->index, "ranks must be placed in order");
    snprintf(rank->host, sizeof rank->host, "host%d", rank->index / sim.nodes_per_host);
    vbuf_config_init(&rank->config);
    rank->config.links = 1 << VBUF_VERBS;
    rank->config.cache = VBUF_CACHE_HOOKS;
    rank->config.max_pinned = 1024 * VBUF_MIB;
    rank->config.name = UINT64_C(7) << 32 | rank->index;
    rank->config.host = rank->host;
    rank->config.job_size = job.size;
    rank->config.local_size = sim.nodes_per_host;
    rank->config.local_rank = rank->index % sim.nodes_per_host;
    rank->config.service_thread = false;
    rank->callbacks = (struct vbuf_callbacks){.receive = traffic_on_receive,
                                              .sent = traffic_on_sent,
                                              .failed = on_failed,
                                              .notice = on_notice,
                                              .warn = on_warning,
                                              .user = rank};
}

struct vbuf_context *rank_enter(struct rank *rank)
{
    if (!sim.threaded) {
        job.entered = rank;
        job.readings = 0;
    }
    sim_caller = rank->node;
    return rank->context;
}

bool rank_try_open(struct rank *rank)
{
    SIM_REQUIRE(vbuf_config_finish(&rank->config, rank->message), "%s", rank->message);
    rank_enter(rank);
    rank->context = vbuf_open(&rank->config, &rank->callbacks, &rank->counters, &rank->address);
    if (!rank->context)
        return false;
    if (rank->config.cache == VBUF_CACHE_HOOKS)
        vbuf_trust_hooks(rank->context);
    mate_follow_job(rank);
    if (!rank->config.service_thread)
        rank_service(rank);
    return true;
}

void rank_open(struct rank *rank)
{
    SIM_REQUIRE(rank_try_open(rank), "rank %d did not open: %s", rank->index, rank->message);
}

struct sim_port_spec plain_port(int profile, int network, int gbps)
{
    return (struct sim_port_spec){
        .profile = &sim_profiles[profile], .network = network, .gbps = gbps, .family = AF_INET};
}

void job_start(int size, const struct sim_port_spec *ports, int count)
{
    job_create(size);
    EACH_RANK (rank) {
        rank_place(rank, ports, count);
        rank_open(rank);
    }
}

void rank_close(struct rank *rank)
{
    sim_trace("rank %d closes", rank->index);
    transfers_close(rank);
    tagged_close(rank);
    rank->node->may_block = true;
    mate_end_thread(rank);
    if (rank->context)
        vbuf_close(rank_enter(rank));
    rank->context = NULL;
    const struct sim_node *node = rank->node;
    SIM_REQUIRE(node->objects == 0, "rank %d leaked %ld verbs objects", rank->index, node->objects);
    SIM_REQUIRE(rank->counters.pinned_bytes == 0 && rank->counters.queue_pairs == 0,
                "rank %d still counts %" PRIu64 " pinned bytes and %" PRIu64 " queue pairs",
                rank->index, rank->counters.pinned_bytes, rank->counters.queue_pairs);
    SIM_REQUIRE(node->peak_locked_bytes <= rank->config.max_pinned,
                "rank %d locked %zu bytes, on a budget of %zu", rank->index,
                node->peak_locked_bytes, rank->config.max_pinned);
}

void job_place_alike(int size, uint64_t seed)
{
    uint64_t link = seed % (ON_SHM + 1);
    struct sim_port_spec port = plain_port(link % SIM_PROFILES, 1, 100);
    job_create(size);
    EACH_RANK (rank) {
        rank_place(rank, &port, 1);
        rank->config.links = 1 << (link == ON_SHM ? VBUF_SHM : VBUF_VERBS);
    }
}

void job_start_alike(int size, uint64_t seed)
{
    job_place_alike(size, seed);
    EACH_RANK (rank)
        rank_open(rank);
}

void job_destroy(void)
{
    EACH_RANK (rank)
        rank_close(rank);
    traffic_reset();
    tagged_reset();
    buffers_reset();
    free(job.ranks);
    job = (struct job){0};
}

void require_mention(const struct rank *rank, const char *word)
{
    SIM_REQUIRE(strstr(rank->message, word), "no \"%s\" in: %s", word, rank->message);
}

/* ---- Scheduling ---- */

#define EACH_RANK_WITH_TURNS(each)                                                     \
    for (struct rank * (each) = job.ranks; (each) < job.ranks + job.size - job.unborn; \
         (each) += (each) == job.ranks ? 1 + job.skipped : 1)

static bool is_running(const struct rank *rank)
{
    return rank->context && !rank->node->killed && sim.now_ms >= rank->stopped_until;
}

bool rank_is_in_mpi(const struct rank *rank)
{
    return is_running(rank) && sim.now_ms >= rank->computes_until;
}

bool rank_progress(struct rank *rank)
{
    if (!rank_is_in_mpi(rank))
        return false;
    return job.has_tagged_traffic ? tagged_progress(rank) : vbuf_progress(rank_enter(rank)) > 0;
}

bool rank_service(struct rank *rank)
{
    if (!is_running(rank) ||
        (sim.now_ms < rank->service_due && rank->node->events == 0 && !mate_is_called(rank)))
        return false;
    rank->service_due = UINT64_MAX;
    rank->clock += vbuf_min(sim.now_ms - rank->serviced_at, LONGEST_TICK_MS);
    rank->serviced_at = sim.now_ms;
    uint64_t due = sim.now_ms + vbuf_max(1, vbuf_service(rank_enter(rank), rank->clock));
    rank->service_due = vbuf_min(rank->service_due, due);
    return true;
}

void job_settle(void)
{
    /* An engine may look at some things only every so many calls, so one idle round is too few. */
    for (long round = 0, idle = 0; idle < 2; round++) {
        SIM_REQUIRE(round < SETTLE_ROUNDS, "livelock: the job is busy, and no time passes");
        bool busy = false;
        while (sim_step())
            busy = true;
        EACH_RANK_WITH_TURNS (rank) {
            busy |= rank_service(rank);
            busy |= rank_progress(rank);
        }
        idle = busy ? 0 : idle + 1;
    }
}

/* Lets time pass up to the next thing that is due. */
static void tick(uint64_t until)
{
    uint64_t next = vbuf_min(until, sim.now_ms + LONGEST_TICK_MS);
    EACH_RANK_WITH_TURNS (rank)
        if (is_running(rank))
            next = vbuf_min(next, rank->service_due);
    sim_advance(vbuf_max(next, sim.now_ms + 1) - sim.now_ms);
    job_settle();
}

void job_run_for(uint64_t ms)
{
    job_settle();
    for (uint64_t until = sim.now_ms + ms; sim.now_ms < until;)
        tick(until);
}

static void require_time_left(uint64_t deadline)
{
    if (sim.now_ms < deadline)
        return;
    traffic_print_outstanding();
    tagged_print_outstanding();
    EACH_RANK (rank)
        if (rank->context && rank->leaving)
            fprintf(stderr, "rank %d is still leaving\n", rank->index);
    sim_fail("deadlock, with %ld operations outstanding", job.outstanding);
}

void job_complete(uint64_t limit_ms)
{
    job_settle();
    for (uint64_t deadline = sim.now_ms + limit_ms; job.outstanding > 0; tick(deadline))
        require_time_left(deadline);
}

/* Returns whether the rank took a step towards the exit. */
static bool move_to_exit(struct rank *rank)
{
    if (!rank_is_in_mpi(rank) || rank->awaited > 0)
        return false;
    if (!rank->leaving) {
        sim_trace("rank %d leaves", rank->index);
        rank->leaving = true;
        transfers_close(rank);
        tagged_close(rank);
        vbuf_leave(rank_enter(rank));
        return true;
    }
    if (!vbuf_has_left(rank_enter(rank)))
        return false;
    rank_close(rank);
    return true;
}

void job_finish(void)
{
    job.reply_percent = 0;
    for (uint64_t deadline = sim.now_ms + FINISH_MS, idle = 0;;) {
        bool open = false, busy = false;
        EACH_RANK (rank) {
            for (uint64_t steps = sim_random(8); steps > 0; steps--)
                busy |= sim_step();
            if (job.parting_breaks && rank->leaving && sim_chance(20))
                job.parting_breaks -= sim_break_queue_pair(rank->node);
            busy |= move_to_exit(rank);
            busy |= rank_service(rank);
            busy |= rank_progress(rank);
            open |= rank->context && !rank->node->killed;
        }
        if (!open)
            break;
        idle = busy || sim_step() ? 0 : idle + 1;
        if (idle >= 2) {
            require_time_left(deadline);
            tick(deadline);
        }
    }
    SIM_REQUIRE(job.outstanding == 0, "%ld operations were lost", job.outstanding);
    job_destroy();
}
