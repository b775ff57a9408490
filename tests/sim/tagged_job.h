/* The job with which scenarios of tagged messages begin. */
#ifndef SIM_TAGGED_JOB_H
#define SIM_TAGGED_JOB_H

#include "tagged.h"

enum { LARGE = 512 * KIB, PROMPT_MS = 10, MOST_UNEXPECTED = 256 * KIB, LINKS = SIM_PROFILES + 1 };

/* The seed picks a device or shared memory, and then whether there are rings. */
static inline void tagged_start_job(int size, uint64_t seed)
{
    job_place_alike(size, seed);
    job.largest_transfer = LARGE;
    EACH_RANK (rank) {
        rank->config.max_rings = seed / LINKS % 2 ? 0 : size;
        rank->config.max_unexpected = MOST_UNEXPECTED;
        rank_open(rank);
    }
    for (int i = 1; i < size; i++)
        greet(&job.ranks[0], &job.ranks[i], 40);
    job_run_for(SECONDS);
}

#endif
