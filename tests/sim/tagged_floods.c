/* Tagged messages that nobody has asked for yet, and the throttle that bounds them. */
#include "scenarios.h"
#include "tagged_job.h"

#include "engine/peer.h"

#include <inttypes.h>

/* Blocking sends, until one blocks. */
static void flood(struct rank *from, struct rank *to, size_t size)
{
    for (size_t sent = 0; from->awaited == 0; sent += size) {
        SIM_REQUIRE(sent < 8 * MOST_UNEXPECTED, "nothing holds rank %d back", from->index);
        tagged_send(from, to, 0, size, AWAITED);
        job_run_for(from->awaited ? PROMPT_MS : 0);
    }
}

void scenario_tagged_flood(uint64_t seed)
{
    enum { LAST_TAG = 1, MORE = 40, SHARE = 128 * KIB };
    tagged_start_job(3, seed);
    struct rank *hub = job.ranks;
    const size_t size = (seed + seed / LINKS) % 2 ? 30000 : 2000;
    for (int i = 1; i < job.size; i++) {
        flood(&job.ranks[i], hub, size);
        for (int more = 0; more < MORE; more++)
            tagged_send(&job.ranks[i], hub, 0, size, 0);
        tagged_send(&job.ranks[i], hub, LAST_TAG, size, 0);
    }
    job_run_for(SECONDS);
    SIM_REQUIRE(hub->counters.throttles == 2 && hub->counters.unexpected_bytes > MOST_UNEXPECTED &&
                    hub->counters.unexpected_bytes < MOST_UNEXPECTED + 2 * SHARE,
                "%" PRIu64 " bytes wait, after %" PRIu64 " throttles",
                hub->counters.unexpected_bytes, hub->counters.throttles);

    long awaited = hub->awaited;
    for (int i = 1; i < job.size; i++)
        tagged_receive(hub, i, LAST_TAG, size, AWAITED);
    job_run_for(PROMPT_MS);
    SIM_REQUIRE(hub->awaited == awaited - 2, "a message is stuck behind the flood");
    job.sweeps = true;
    job_complete(SECONDS);

    job.sweeps = false;
    tagged_send(&job.ranks[1], hub, 0, size, AWAITED);
    job_run_for(PROMPT_MS);
    SIM_REQUIRE(job.ranks[1].awaited == 0, "a sender is still throttled");
    job.sweeps = true;
    job_finish();
}

void scenario_tagged_unthrottled(uint64_t seed)
{
    enum { SEVERAL_RECORDS = 20000 };
    (void)seed;
    tagged_start_job(2, ON_SHM);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    while (!a->awaited)
        send_message(a, b, VBUF_PORT_MESSAGE, 8);
    peer_of(a, b)->tagged.throttles_us = true;
    tagged_send(a, b, 0, SEVERAL_RECORDS, CONVERTED);
    peer_of(a, b)->tagged.throttles_us = false;
    tagged_receive(b, a->index, 0, SEVERAL_RECORDS, 0);
    job_complete(SECONDS);
    SIM_REQUIRE(!a->counters.tagged_rendezvous, "it did not go eagerly");
    job_finish();
}
