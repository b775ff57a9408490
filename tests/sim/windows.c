/* One-sided operations on exposed memory: what may reach it, and what has to wait. */
#include "scenarios.h"

#include <string.h>

static void on_done(struct vbuf_transfer *transfer)
{
    transfer->done = NULL;
}

/* Whether it completed. */
static bool carry_out(struct rank *from, struct rank *to, struct vbuf_transfer *transfer)
{
    transfer->done = on_done;
    vbuf_transfer_start(peer_of(from, to), transfer);
    rank_progress(from);
    job_run_for(10 * SECONDS);
    return !transfer->done && !transfer->failed;
}

void scenario_wrong_handle(uint64_t seed)
{
    static _Alignas(4096) uint64_t pages[3][512];
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *origin = &job.ranks[0], *target = &job.ranks[1];
    memset(pages, 0, sizeof pages);
    struct vbuf_remote_key *remote_keys[] = {
        vbuf_register(rank_enter(target), NULL, pages[0], 8, VBUF_ACCESS_ALL),
        vbuf_register(rank_enter(target), NULL, pages[1], 8, VBUF_ACCESS_ALL),
        vbuf_register(rank_enter(target), peer_of(target, origin), pages[2], 8, VBUF_ACCESS_ALL)};
    uint64_t value = 40;
    struct vbuf_transfer transfer = {.opcode = VBUF_PUT,
                                     .local = &value,
                                     .remote = (uintptr_t)pages[1],
                                     .remote_key = *remote_keys[0],
                                     .size = sizeof value,
                                     .operand = 2};
    sim.has_liar = true;
    greet(origin, target, 1);
    if (seed >= SIM_PROFILES) { /* the origin pulls it behind the put that is refused */
        send_message(target, origin, VBUF_PORT_MESSAGE, KIB);
        while (sim_step())
            continue;
    }
    SIM_REQUIRE(carry_out(origin, target, &transfer) && pages[1][0] == 40, "the put was lost");
    job_complete(SECONDS);
    transfer.opcode = VBUF_FETCH_ADD;
    SIM_REQUIRE(carry_out(origin, target, &transfer) && pages[1][0] == 42, "the atomic was lost");

    /* Just past a window, or in memory that is no window. */
    uint64_t *stray = seed % 2 ? &pages[1][1] : pages[2];
    transfer.remote = (uintptr_t)stray;
    origin->may_lose_peers = target->may_lose_peers = true;
    SIM_REQUIRE(!carry_out(origin, target, &transfer) && !*stray &&
                    strstr(target->message, "not exposed"),
                "a stray access was not refused");
    for (size_t i = 0; i < VBUF_COUNT(remote_keys); i++)
        vbuf_deregister(rank_enter(target), remote_keys[i]);
    job_destroy();
}

/* The put has to be copied, and its target has no room for more until it enters MPI. */
void scenario_stalled_put(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(2, &port, 1);
    struct rank *origin = &job.ranks[0], *target = &job.ranks[1];
    greet(origin, target, seed % 2 ? 40 : 1);
    target->computes_until = sim.now_ms + 100 * SECONDS;
    for (int i = 0; i < 200; i++)
        send_message(origin, target, VBUF_PORT_MESSAGE, 32 * KIB);
    job_run_for(50 * SECONDS);
    target->node->failure_percent = 100;
    start_transfer(origin, target, VBUF_PUT, 300 * KIB);
    add_to_tally(origin, target);
    target->node->failure_percent = 0;
    job_run_for(SECONDS);
    SIM_REQUIRE(!origin->counters.traffic[VBUF_VERBS][VBUF_ROUTE_COPY].messages &&
                    !origin->counters.traffic[VBUF_VERBS][VBUF_ROUTE_PUT].messages,
                "the put did not stall");
    SIM_REQUIRE(target->counters.atomics_served == 1, "an atomic waited behind a put");
    job_complete(60 * SECONDS);
    job_finish();
}

/* Ranks of a node share the device's regions, however little memory each of those holds. */
void scenario_few_regions(uint64_t seed)
{
    enum { PAGES = 200, PAGE = 64 * KIB, MATES = 4 };
    static _Alignas(PAGE) char sources[PAGES][PAGE], window[PAGE];
    job_place_alike(2, seed % SIM_PROFILES);
    sim.max_mr = 256;
    EACH_RANK (rank) {
        rank->config.local_size = MATES;
        rank_open(rank);
    }
    struct rank *origin = &job.ranks[0], *target = &job.ranks[1];
    struct vbuf_remote_key *remote_key =
        vbuf_register(rank_enter(target), NULL, window, sizeof window, VBUF_ACCESS_ALL);
    greet(origin, target, 1);
    long objects = origin->node->objects;
    for (int i = 0; i < PAGES; i++) {
        struct vbuf_transfer put = {.opcode = VBUF_PUT,
                                    .local = memset(sources[i], i, 4 * KIB),
                                    .remote = (uintptr_t)window,
                                    .remote_key = *remote_key,
                                    .size = 4 * KIB};
        SIM_REQUIRE(carry_out(origin, target, &put) && !memcmp(window, sources[i], put.size),
                    "put %d was lost", i);
    }
    long regions = origin->node->objects - objects;
    SIM_REQUIRE(regions > 1 && regions <= sim.max_mr / MATES, "%ld regions are cached", regions);
    vbuf_deregister(rank_enter(target), remote_key);
    job_finish();
}
