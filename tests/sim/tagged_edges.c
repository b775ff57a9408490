/* Tagged messages off the usual path: cut off, or with a peer that dies, leaves or has no link. */
#include "scenarios.h"
#include "tagged_job.h"

void scenario_tagged_killed_peer(uint64_t seed)
{
    enum { OFFERS = 4 };
    tagged_start_job(3, seed);
    struct rank *survivor = &job.ranks[0], *other = &job.ranks[1], *victim = &job.ranks[2];
    survivor->may_lose_peers = true;
    for (int tag = 0; tag < OFFERS; tag++)
        tagged_send(victim, survivor, tag, LARGE, 0);
    tagged_send(survivor, victim, 0, LARGE, CALLED_BACK);
    tagged_send(survivor, victim, 0, 8, SYNCHRONOUS);
    job_settle();
    sim_kill(victim->node);
    mate_end_thread(victim);

    /* A get, a put and a stream that are begun before the death is known. */
    tagged_receive(survivor, victim->index, 0, LARGE, AWAITED);
    tagged_receive(survivor, victim->index, 1, LARGE, CALLED_BACK);
    tagged_receive(survivor, victim->index, 2, LARGE, CONVERTED);
    tagged_send(survivor, victim, 0, LARGE, CONVERTED);
    job_run_for(survivor->config.recovery_timeout * SECONDS);
    /* A node mate's memory outlives it here, so the two gets may succeed. */
    const int failed = survivor->failed_requests;
    SIM_REQUIRE(survivor->failures == 1 &&
                    failed >= (survivor->config.links == 1 << VBUF_SHM ? 4 : 6),
                "%d reports, and %d failed requests", survivor->failures, failed);

    tagged_receive(survivor, victim->index, 3, LARGE, sim_random(STYLES));
    tagged_send(survivor, victim, 0, 8, sim_random(STYLES));
    tagged_receive(other, survivor->index, 0, LARGE, 0);
    tagged_send(survivor, other, 0, LARGE, 0);
    job_run_for(SECONDS);
    SIM_REQUIRE(survivor->failed_requests == failed + 2 && survivor->awaited == 0,
                "a later request did not fail");
    SIM_REQUIRE(other->awaited == 0, "the survivors no longer talk");
    job_destroy();
}

void scenario_tagged_truncation(uint64_t seed)
{
    static const size_t sizes[] = {100, 20000, 100000, LARGE};
    tagged_start_job(2, seed);
    for (size_t i = 0; i < VBUF_COUNT(sizes); i++)
        for (unsigned style = 0; style < STYLES; style += 1 + sim_random(4)) {
            tagged_send(&job.ranks[0], &job.ranks[1], 0, sizes[i], style | CONVERTED);
            job_run_for(sim_random(2));
            tagged_receive(&job.ranks[1], 0, 0, sizes[i] / 2 + 1, sim_random(STYLES));
            job_complete(SECONDS);
        }
    job_finish();
}

void scenario_tagged_last_record(uint64_t seed)
{
    tagged_start_job(2, seed);
    struct rank *stayer = &job.ranks[0], *leaver = &job.ranks[1];
    tagged_receive(stayer, leaver->index, 0, 2000, 0);
    tagged_send(stayer, leaver, 0, LARGE, CONVERTED);
    job_settle();
    tagged_send(leaver, stayer, 0, 2000, 0);
    tagged_receive(leaver, stayer->index, 0, LARGE, 0);
    job_complete(SECONDS);

    vbuf_leave(rank_enter(leaver));
    job_run_for(SECONDS);
    SIM_REQUIRE(vbuf_has_left(rank_enter(leaver)), "a rank cannot leave");
    rank_close(leaver);
    job_run_for(2 * stayer->config.recovery_timeout * SECONDS);
    job_finish();
}

void scenario_tagged_relays(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_create(3);
    job.is_relayed = true;
    job.reply_percent = 20;
    EACH_RANK (rank) {
        rank_place(rank, &port, 1);
        rank->config.max_unexpected = seed % 2 ? 0 : MOST_UNEXPECTED;
        rank_open(rank);
    }
    for (int i = 0; i < 150; i++) {
        start_any_tagged(&job.ranks[sim_random(job.size)], &job.ranks[sim_random(job.size)]);
        for (uint64_t turns = sim_random(4); turns > 0; turns--)
            rank_progress(&job.ranks[sim_random(job.size)]);
    }
    job.sweeps = true;
    job_complete(SECONDS);
    EACH_RANK (rank)
        SIM_REQUIRE(rank->counters.tagged_relayed > 0 && rank->node->queue_pairs == 0,
                    "rank %d did not relay", rank->index);
    job_finish();
}
