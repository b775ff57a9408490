/* The pool buffers that node mates read in place, and when they come back. */
#include "scenarios.h"
#include "tagged.h"

#include "engine/context.h"

#include <inttypes.h>

/* Bytes of rank 0's pool, some time after it has lent each node mate that many buffers. */
static uint64_t pool_after_burst(size_t size, int each, uint64_t *peak)
{
    struct rank *from = &job.ranks[0];
    for (int i = 0; i < each * (job.size - 1); i++)
        tagged_send(from, &job.ranks[1 + i % (job.size - 1)], 0, size, 0);
    *peak = from->counters.pool_bytes;
    for (int i = 0; i < each * (job.size - 1); i++)
        tagged_receive(&job.ranks[1 + i % (job.size - 1)], from->index, 0, size, 0);
    job_complete(SECONDS);
    job_run_for(5 * SECONDS);
    return from->counters.pool_bytes;
}

void scenario_pool_floor(uint64_t seed)
{
    (void)seed;
    job_place_alike(20, ON_SHM);
    EACH_RANK (rank) {
        rank->config.local_size = job.size;
        rank_open(rank);
    }
    for (int i = 1; i < job.size; i++)
        greet(&job.ranks[0], &job.ranks[i], 1);
    uint64_t peak, left = pool_after_burst(3000, 2, &peak);
    SIM_REQUIRE(peak > 128 * KIB && left == peak, "it went from %" PRIu64 " to %" PRIu64 " bytes",
                peak, left);
    left = pool_after_burst(3000, 7, &peak);
    SIM_REQUIRE(peak > 400 * KIB && left <= 20 * 16 * KIB,
                "it went from %" PRIu64 " to %" PRIu64 " bytes", peak, left);
    job_finish();
}

void scenario_loans_in_crowd(uint64_t seed)
{
    enum { SIZE = 3000 };
    (void)seed;
    job_start_alike(2, ON_SHM);
    struct rank *from = &job.ranks[0], *to = &job.ranks[1];
    greet(from, to, 1);
    from->context->links[0]->crowding = 4;
    uint64_t at_rest = from->counters.pool_buffers;
    for (int i = 0; i < 5; i++) {
        tagged_send(from, to, 0, SIZE, 0);
        tagged_receive(to, from->index, 0, SIZE, 0);
        job_complete(SECONDS);
        SIM_REQUIRE(from->counters.pool_buffers <= at_rest + 1, "loans pile up");
        SIM_REQUIRE(vbuf_list_empty(&from->context->ready), "a small loan is watched");
    }
    job_run_for(3 * SECONDS);
    SIM_REQUIRE(from->counters.pool_buffers == at_rest, "the last loan was never collected");
    job_finish();
}
