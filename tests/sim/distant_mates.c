/* Which way a large message takes between node mates, by their distance, their number and its
 * bytes. */
#include "scenarios.h"
#include "tagged.h"
#include "transport/shm/types.h"

#include "engine/fast_path.h"

#include <inttypes.h>
#include <string.h>

enum { MEDIUM = 100 * KIB, LARGE = 512 * KIB, HUGE = 9 * MIB, PROMPT_MS = 30 };
enum way { STREAMED, COPIED_ONCE };
enum sender { WAITS, POLLS, COMPUTES };

static char out[HUGE], in[HUGE];

static uint64_t copied_once(void)
{
    const struct vbuf_traffic *at_sender = job.ranks[0].counters.traffic[VBUF_SHM];
    const struct vbuf_traffic *at_receiver = job.ranks[1].counters.traffic[VBUF_SHM];
    return at_sender[VBUF_ROUTE_PUT].bytes + at_receiver[VBUF_ROUTE_GET].bytes;
}

static void rewrite(void)
{
    memset(out, out[0] + 1, sizeof out);
}

static void require_way(enum way way, size_t size, enum sender sender, const char *which)
{
    struct rank *from = &job.ranks[0], *to = &job.ranks[1];
    struct vbuf_request send = {.buffer = out, .size = size, .is_awaited = sender == WAITS};
    struct vbuf_request receive = {.buffer = in, .size = size, .is_awaited = true};
    tagged_send(to, from, 1, 8, 0); /* an answer, since a run of sends is another matter */
    tagged_receive(from, to->index, 1, 8, 0);
    job_complete(SECONDS);

    uint64_t before = copied_once();
    memset(in, 0, size);
    vbuf_tagged_send(peer_of(from, to), &send);
    from->computes_until = sender == COMPUTES ? UINT64_MAX : 0;
    job_run_for(sim_random(2));
    vbuf_tagged_receive(rank_enter(to), &receive);
    for (int ms = 0; ms < PROMPT_MS; ms++)
        job_run_for(1);
    SIM_REQUIRE(vbuf_request_is_finished(&receive) && !memcmp(in, out, size), "%s has not arrived",
                which);
    from->computes_until = 0;
    job_run_for(PROMPT_MS);
    SIM_REQUIRE(vbuf_request_is_finished(&send), "the send of %s has not ended", which);
    SIM_REQUIRE(copied_once() - before == (way == COPIED_ONCE ? size : 0),
                "%" PRIu64 " bytes of %s were copied once", copied_once() - before, which);
}

void scenario_distant_mates(uint64_t seed)
{
    (void)seed;
    job_start_alike(2, ON_SHM);
    greet(&job.ranks[0], &job.ranks[1], 40);
    rewrite();
    require_way(STREAMED, MEDIUM, WAITS, "a fresh medium message");
    require_way(COPIED_ONCE, MEDIUM, WAITS, "the same again");
    require_way(COPIED_ONCE, LARGE, WAITS, "a large message to a near rank");
    require_way(COPIED_ONCE, MEDIUM, WAITS, "the one before that again");

    job.distance = DISTANT;
    for (enum sender sender = WAITS; sender <= COMPUTES; sender++) {
        rewrite();
        require_way(STREAMED, LARGE, sender, "a fresh large message to a distant rank");
        require_way(COPIED_ONCE, LARGE, sender, "the same large one again");
    }
    rewrite();
    require_way(COPIED_ONCE, LARGE, COMPUTES, "a message of a rank that is known to compute");
    rewrite();
    require_way(STREAMED, LARGE, WAITS, "a blocking send of that rank");
    require_way(COPIED_ONCE, HUGE, WAITS, "a message that no cache holds");
    job_finish();
}

static void run_until_over(const struct vbuf_request *send, const struct vbuf_request *receive)
{
    while (!vbuf_request_is_finished(send) || !vbuf_request_is_finished(receive))
        EACH_RANK (rank)
            rank_progress(rank);
}

static void pass_message(struct rank *from, struct rank *to, size_t size, bool is_awaited)
{
    struct vbuf_request send = {.buffer = out, .size = size, .is_awaited = is_awaited};
    struct vbuf_request receive = {.buffer = in, .size = size, .is_awaited = true};
    memset(in, 0, size);
    vbuf_tagged_receive(rank_enter(to), &receive);
    vbuf_tagged_send(peer_of(from, to), &send);
    run_until_over(&send, &receive);
    SIM_REQUIRE(!memcmp(in, out, size), "a repeated message has changed");
}

struct run {
    size_t size, other_size; /* by turns, if there is another */
    unsigned ring_ns, get_ns;
    bool is_one_way, is_nonblocking;
};

/* How many of 1,200 sends of the same bytes take the ring. */
static unsigned streamed_in(struct run run)
{
    struct rank *from = &job.ranks[0], *to = &job.ranks[1];
    unsigned streamed = 0;
    for (int i = 0; i < 1200; i++) {
        uint64_t before = copied_once();
        pass_message(from, to, run.other_size && i % 2 ? run.other_size : run.size,
                     !run.is_nonblocking);
        if (!run.is_one_way)
            pass_message(to, from, 8, true);
        streamed += copied_once() == before;
        job.spent_ns += copied_once() == before ? run.ring_ns : run.get_ns;
    }
    return streamed;
}

void scenario_faster_repeats(uint64_t seed)
{
    size_t size = 33 * KIB + seed % 4 * 50 * KIB;
    job_start_alike(2, ON_SHM);
    greet(&job.ranks[0], &job.ranks[1], 40);
    rewrite();
    struct run fast_ring = {.size = size, .ring_ns = 70000, .get_ns = 80000}, run = fast_ring;
    SIM_REQUIRE(streamed_in(fast_ring) > 1170, "the faster ring was left out");
    run.ring_ns = 90000;
    streamed_in(run);
    SIM_REQUIRE(streamed_in(run) < 30, "the slower ring was kept");

    run = fast_ring;
    run.is_one_way = true;
    SIM_REQUIRE(streamed_in(run) < 30, "the ring won without delivering");
    run = fast_ring;
    run.is_nonblocking = true;
    SIM_REQUIRE(streamed_in(run) == 0, "a nonblocking send was timed");
    run = fast_ring;
    run.other_size = size + KIB;
    SIM_REQUIRE(streamed_in(run) <= 1, "rounds of two sizes were compared");
    job_finish();
}

/* Of fresh bytes, so long after the last large send. */
static enum way way_after(uint64_t pause_ns, size_t size, bool is_awaited)
{
    struct rank *from = &job.ranks[0], *to = &job.ranks[1];
    uint64_t before = copied_once();
    memset(out, out[0] + 1, size);
    pass_message(to, from, 8, true);
    job.spent_ns += pause_ns;
    pass_message(from, to, size, is_awaited);
    return copied_once() == before ? STREAMED : COPIED_ONCE;
}

/* The seed tells whether the ranks have a core each, and whether they may attach. */
void scenario_cold_rings(uint64_t seed)
{
    enum { SMALL = 15 * KIB, EAGER = 30 * KIB, BRIEF_NS = 100000, LONG_NS = 500000 };
    bool is_crowded = seed % 3 != 0, may_attach = seed % 3 != 1;
    enum way when_cold = is_crowded && may_attach ? COPIED_ONCE : STREAMED;
    job_start_alike(2, ON_SHM);
    struct rank *from = &job.ranks[0], *to = &job.ranks[1];
    greet(from, to, 40);
    from->context->links[0]->crowding = is_crowded ? 4 : 0;
    if (!may_attach)
        ((struct shm_peer *)peer_of(from, to)->conn.state)->pid = 0;

    SIM_REQUIRE(way_after(LONG_NS, MEDIUM, true) == when_cold, "a medium send after a pause");
    SIM_REQUIRE(way_after(BRIEF_NS, MEDIUM, true) == when_cold, "a second one right after it");
    SIM_REQUIRE(way_after(BRIEF_NS, MEDIUM, true) == STREAMED, "a busy pair was not streamed");
    SIM_REQUIRE(way_after(LONG_NS, EAGER, false) == STREAMED, "a lone send was not eager");

    struct vbuf_request other = {.match.envelope.tag = 1};
    vbuf_tagged_receive(rank_enter(from), &other);
    SIM_REQUIRE(way_after(LONG_NS, EAGER, false) == when_cold, "an exchange after a pause");
    way_after(BRIEF_NS, EAGER, false);
    SIM_REQUIRE(way_after(BRIEF_NS, EAGER, false) == STREAMED, "a busy exchange was not eager");
    SIM_REQUIRE(way_after(LONG_NS, EAGER, true) == STREAMED, "a blocking send was not eager");
    SIM_REQUIRE(way_after(LONG_NS, SMALL, false) == STREAMED, "a small send was not eager");
    struct vbuf_request answer = {.match.envelope.tag = 1};
    vbuf_tagged_send(peer_of(to, from), &answer);
    run_until_over(&answer, &other);
    job_finish();
}

/* Another receive is posted meanwhile. The seed tells whether the ranks have a core each. */
void scenario_get_at_once(uint64_t seed)
{
    bool is_crowded = seed % 2;
    job_start_alike(2, ON_SHM);
    struct rank *getter = &job.ranks[0], *mate = &job.ranks[1];
    greet(getter, mate, 40);
    getter->context->links[0]->crowding = is_crowded ? 4 : 0;
    memset(out, out[0] + 1, LARGE);

    struct vbuf_request other = {.match.envelope.tag = 1};
    struct vbuf_request send = {.buffer = out, .size = LARGE};
    struct vbuf_request receive = {.buffer = in, .size = LARGE, .is_awaited = true};
    vbuf_tagged_receive(rank_enter(getter), &other);
    vbuf_tagged_send(peer_of(mate, getter), &send);
    rank_progress(getter);
    bool is_over = vbuf_tagged_receive(rank_enter(getter), &receive);
    SIM_REQUIRE(is_over == is_crowded, "the get was %s", is_over ? "not shared" : "shared");
    run_until_over(&send, &receive);
    SIM_REQUIRE(!memcmp(in, out, LARGE), "the bytes differ");
    vbuf_tagged_cancel(rank_enter(getter), &other);
    job_finish();
}

/* For how many of these gets the target is asked to help. */
static unsigned shared_gets(unsigned count, bool target_helps)
{
    struct rank *getter = &job.ranks[0], *target = &job.ranks[1];
    struct vbuf_peer *peer = peer_of(getter, target);
    const struct shm_peer *mate = peer->conn.state;
    uint32_t before = mate->jobs_posted;
    for (; count; count--) {
        peer->polled.skips = 1; /* so that it takes cross-memory attach */
        start_transfer(getter, target, VBUF_GET, 100 * KIB);
        peer->conn.link->ops->poll(peer->conn.link, false);
        if (target_helps)
            rank_progress(target);
        while (getter->awaited)
            rank_progress(getter);
    }
    return mate->jobs_posted - before;
}

/* The seed tells whether the ranks have a core each. */
void scenario_absent_helper(uint64_t seed)
{
    bool is_crowded = seed % 2;
    job_place_alike(2, ON_SHM);
    job.largest_transfer = 100 * KIB;
    EACH_RANK (rank)
        rank_open(rank);
    greet(&job.ranks[0], &job.ranks[1], 1);
    job.ranks[0].context->links[0]->crowding = is_crowded ? 4 : 0;
    unsigned shared = shared_gets(200, false);
    SIM_REQUIRE(is_crowded ? shared <= 10 : shared == 200, "it was asked %u times in vain", shared);
    shared_gets(64, true);
    SIM_REQUIRE(shared_gets(20, true) == 20, "a helper that is back is left out");
    job_finish();
}

/* The real one times this machine's caches, and may then leave no lines to be cleared. */
static void fill_plainly(struct vbuf_conn *conn, char *to, const char *from, size_t size)
{
    conn->out.prefetch_takes_lines = conn->out.overwrites_lines = false;
    memcpy(to, from, size);
}

/* The seed tells whether the ranks have a core each. */
void scenario_clearing_ahead(uint64_t seed)
{
    enum { SIZE = 30 * KIB, PAST_ONE_FRAGMENT = 24 * KIB, SENDS = 20 };
    bool is_crowded = seed % 2;
    unsigned cleared = 0;
    job_start_alike(2, ON_SHM);
    struct rank *from = &job.ranks[0], *to = &job.ranks[1];
    greet(from, to, 40);
    struct vbuf_conn *conn = &peer_of(from, to)->conn;
    static struct vbuf_link_ops ops;
    ops = *conn->link->ops;
    ops.fill_ring = fill_plainly;
    conn->link->ops = &ops;
    conn->link->crowding = is_crowded ? 4 : 0;

    for (int i = 0; i < SENDS; i++) {
        struct vbuf_header *later =
            vbuf_ring_header(&conn->out, conn->out.position + SIZE + PAST_ONE_FRAGMENT);
        later->word = 1;
        SIM_REQUIRE(way_after(0, SIZE, true) == STREAMED, "a busy pair was not streamed");
        cleared += !later->word;
    }
    SIM_REQUIRE(is_crowded ? !cleared : cleared > SENDS / 2,
                "%u of %d sends cleared the place of the next", cleared, SENDS);

    for (int i = 0; i < SENDS; i++) {
        struct vbuf_header *later =
            vbuf_ring_header(&conn->out, conn->out.position + SIZE + PAST_ONE_FRAGMENT);
        later->word = 1;
        pass_message(from, to, SIZE, true);
        SIM_REQUIRE(later->word, "a send that got no answer cleared the place of the next");
    }
    job_finish();
}

/* The seed tells whether the ranks have a core each. */
void scenario_exchange_in_crowd(uint64_t seed)
{
    enum { RANKS = 10, SIZE = 30000, POOLED = 2 };
    job_start_alike(RANKS, ON_SHM);
    struct rank *hub = job.ranks;
    unsigned shared = 0;
    for (int i = 1; i < RANKS; i++)
        greet(hub, &job.ranks[i], 1);
    hub->context->links[0]->crowding = seed % 2 ? RANKS : 0;
    for (int i = 1; i < RANKS; i++) {
        tagged_send(hub, &job.ranks[i], 0, SIZE, 0);
        tagged_receive(&job.ranks[i], hub->index, 0, SIZE, 0);
    }
    job_complete(SECONDS);
    uint64_t pooled = hub->counters.traffic[VBUF_SHM][VBUF_ROUTE_PULL].messages;
    SIM_REQUIRE(pooled == POOLED, "%" PRIu64 " messages went through the pool", pooled);

    for (int i = 1; i < RANKS; i++) {
        tagged_receive(hub, i, 0, 4 * SIZE, 0);
        tagged_send(&job.ranks[i], hub, 0, 4 * SIZE, 0);
    }
    rank_progress(hub);
    for (int i = 1; i < RANKS; i++)
        shared += ((const struct shm_peer *)peer_of(hub, &job.ranks[i])->conn.state)->jobs_posted;
    SIM_REQUIRE(shared == (seed % 2 ? 1 : RANKS - 1), "help was asked for %u copies", shared);
    job_complete(SECONDS);
    job_finish();
}

/* We play the helper, which claims the second half of a get and takes long over it. */
void scenario_late_helper(uint64_t seed)
{
    (void)seed;
    job_place_alike(2, ON_SHM);
    job.largest_transfer = 300 * KIB;
    EACH_RANK (rank)
        rank_open(rank);
    struct rank *owner = &job.ranks[0], *helper = &job.ranks[1];
    greet(owner, helper, 1);
    struct vbuf_peer *peer = peer_of(owner, helper);
    peer->polled.skips = 1; /* so that it takes cross-memory attach */
    start_transfer(owner, helper, VBUF_GET, 256 * KIB);
    peer->conn.link->ops->poll(peer->conn.link, false);
    struct shm_job *shared = ((struct shm_peer *)peer->conn.state)->remote_inbox->jobs;
    SIM_REQUIRE(shared->unclaimed == (UINT64_C(2) << 32 | 1), "%" PRIx64 " is unclaimed",
                (uint64_t)shared->unclaimed);
    shared->unclaimed -= UINT64_C(1) << 32;
    rank_progress(owner);
    owner->computes_until = UINT64_MAX;
    job_run_for(3);
    SIM_REQUIRE(!vbuf_list_empty(&peer->open), "it ended while the helper was at work");

    memcpy((char *)(uintptr_t)shared->at_owner + shared->part_size,
           (char *)(uintptr_t)shared->at_helper + shared->part_size, shared->part_size);
    shared->helped++;
    job_run_for(3);
    SIM_REQUIRE(vbuf_list_empty(&peer->open), "the end of the copy waits for a timer");
    owner->computes_until = 0;
    job_complete(SECONDS);
    job_finish();
}
