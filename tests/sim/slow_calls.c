/* While one thread registers memory or makes a queue pair, another does whatever it may. */
#include "scenarios.h"

#include "engine/directory.h"

static int registrations, queue_pairs;
static bool breaks_allowed;

static void act_as_another_thread(const void *address)
{
    static bool inside;
    struct rank *rank = &job.ranks[sim_caller->index];
    const struct vbuf_context *context = rank->context;
    /* Pools grow under the lock, and so the service thread registers when it stands in. */
    if (inside || (address && (!is_transfer_memory(address) || context->serving)))
        return;
    SIM_REQUIRE(!context->lock.taken && !context->lock.by_exchange, "%s under the lock",
                address ? "memory is registered" : "a queue pair is made");
    ++*(address ? &registrations : &queue_pairs);
    inside = true;
    if (breaks_allowed && sim_chance(5))
        sim_break_queue_pair(rank->node);
    if (sim_chance(30))
        start_any_operation(rank, &job.ranks[!rank->index]);
    for (uint64_t turns = sim_random(30); turns > 0; turns--) {
        sim_step();
        rank_progress(rank);
        if (address)
            rank_service(rank);
    }
    rank_enter(rank);
    inside = false;
}

void scenario_slow_calls(uint64_t seed)
{
    int profile = seed % SIM_PROFILES;
    struct sim_port_spec ports[] = {plain_port(profile, 1, 100), plain_port(profile, 2, 100)};
    job_create(2);
    job.largest_transfer = 2 * MIB;
    EACH_RANK (rank) {
        rank_place(rank, ports, 2);
        rank->config.threads = true;
        rank->config.cache = seed % 2 ? VBUF_CACHE_OFF : VBUF_CACHE_HOOKS;
        rank_open(rank);
    }
    registrations = queue_pairs = 0;
    breaks_allowed = seed % 4 < 2;
    sim.during_slow_call = act_as_another_thread;
    for (int i = 0; i < 4; i++) {
        start_transfer(&job.ranks[0], &job.ranks[1], VBUF_GET, job.largest_transfer);
        start_transfer(&job.ranks[i % 2], &job.ranks[!(i % 2)], VBUF_PUT, job.largest_transfer);
        job_complete(60 * SECONDS);
    }
    sim.during_slow_call = NULL;
    SIM_REQUIRE(registrations > 0 && queue_pairs > 0, "no slow call was made");
    job_finish();
}
