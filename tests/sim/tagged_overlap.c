/* Large tagged messages while a rank computes: who moves the bytes, and who is woken. */
#include "scenarios.h"
#include "tagged_job.h"

#include "engine/stall.h"

#include <inttypes.h>

static uint64_t bytes_moved_by(const struct rank *rank)
{
    uint64_t bytes = 0;
    for (enum vbuf_medium medium = 0; medium < VBUF_MEDIA; medium++)
        bytes += rank->counters.traffic[medium][VBUF_ROUTE_GET].bytes +
                 rank->counters.traffic[medium][VBUF_ROUTE_PUT].bytes;
    return bytes;
}

/* In small steps, since a rank inside MPI keeps looking at the clock. */
static void require_prompt(const struct rank *waiter, uint64_t limit_ms)
{
    uint64_t start = sim.now_ms;
    for (job_settle(); waiter->awaited > 0 && sim.now_ms - start < SECONDS;)
        job_run_for(1);
    SIM_REQUIRE(sim.now_ms - start <= limit_ms, "rank %d waited %" PRIu64 " ms", waiter->index,
                sim.now_ms - start);
}

static void overlap(struct rank *computer, bool receive_is_first, unsigned converted)
{
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    struct rank *waiter = computer == sender ? receiver : sender;
    uint64_t by_waiter = bytes_moved_by(waiter), by_computer = bytes_moved_by(computer);
    uint64_t at_once = 0;
    sim_trace("rank %d is to compute", computer->index);
    for (int turn = 0; turn < 2; turn++) {
        struct rank *rank = turn == receive_is_first ? sender : receiver;
        unsigned style = rank == waiter ? AWAITED : converted;
        if (rank == sender)
            tagged_send(sender, receiver, 0, LARGE, style);
        else
            tagged_receive(receiver, sender->index, 0, LARGE, style);
        if (rank == computer)
            computer->computes_until = UINT64_MAX;
        if (rank == computer && rank->config.links == 1 << VBUF_SHM) /* it may copy as it posts */
            at_once = bytes_moved_by(computer) - by_computer;
        if (turn == 0)
            job_run_for(sim_chance(50) ? 0 : 250);
    }
    require_prompt(waiter, converted ? 3 * PROMPT_MS : PROMPT_MS);
    SIM_REQUIRE(bytes_moved_by(computer) == by_computer + at_once &&
                    bytes_moved_by(waiter) == by_waiter + (converted ? 0 : LARGE) - at_once,
                "the transfer was not left to rank %d, which waits", waiter->index);
    computer->computes_until = 0;
    job_complete(SECONDS);
    job_run_for(2 * SECONDS);
}

void scenario_tagged_overlap(uint64_t seed)
{
    tagged_start_job(2, seed);
    EACH_RANK (computer)
        for (int way = 0; way < 4; way++)
            overlap(computer, way % 2, way / 2 ? CONVERTED : 0);
    job_finish();
}

/* An offer waits for a nonblocking receive, and then one rank computes. Returns who moved it. */
static const struct rank *mover_of_late_receive(struct rank *computer)
{
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    uint64_t by_receiver = bytes_moved_by(receiver);
    tagged_send(sender, receiver, 0, LARGE, 0);
    job_run_for(PROMPT_MS);
    tagged_receive(receiver, sender->index, 0, LARGE, 0);
    computer->computes_until = UINT64_MAX;
    rank_service(receiver); /* too early to find a get finished */
    require_prompt(computer == sender ? receiver : sender, 2 * PROMPT_MS);
    computer->computes_until = 0;
    job_complete(SECONDS);
    return bytes_moved_by(receiver) == by_receiver ? sender : receiver;
}

void scenario_tagged_late_receives(uint64_t seed)
{
    tagged_start_job(2, seed % SIM_PROFILES + seed / SIM_PROFILES * LINKS);
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    int gets = 0;
    SIM_REQUIRE(mover_of_late_receive(receiver) == sender, "a rank that left began a get");
    for (int i = 0; i < 40; i++)
        gets += mover_of_late_receive(sender) == receiver;
    SIM_REQUIRE(gets == 38, "a rank that waits got %d of 40 messages itself", gets);
    mover_of_late_receive(receiver);
    SIM_REQUIRE(mover_of_late_receive(receiver) == sender, "a rank that left is still trusted");
    job_finish();
}

static int acknowledged_registrations;

static void require_acknowledgement(const void *address)
{
    const struct vbuf_incoming *in = &peer_of(&job.ranks[1], &job.ranks[0])->conn.in;
    if (!address || !is_transfer_memory(address) || sim_caller != job.ranks[1].node)
        return;
    SIM_REQUIRE(in->told >= in->mark, "the sender waits for a registration");
    acknowledged_registrations++;
}

void scenario_tagged_prompt_credit(uint64_t seed)
{
    tagged_start_job(2, seed % SIM_PROFILES + seed / SIM_PROFILES * LINKS);
    acknowledged_registrations = 0;
    sim.during_slow_call = require_acknowledgement;
    tagged_receive(&job.ranks[1], 0, 0, LARGE, AWAITED);
    tagged_send(&job.ranks[0], &job.ranks[1], 0, LARGE, AWAITED);
    job_complete(SECONDS);
    sim.during_slow_call = NULL;
    SIM_REQUIRE(acknowledged_registrations > 0, "the receiver registered nothing");
    job_finish();
}

/* The offer comes during a long call of the receiver, which then computes. */
void scenario_tagged_busy_receiver(uint64_t seed)
{
    tagged_start_job(2, seed);
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    tagged_receive(receiver, sender->index, 0, LARGE, 0);
    receiver->computes_until = receiver->stopped_until = UINT64_MAX;
    tagged_send(sender, receiver, 0, LARGE, AWAITED);
    job_run_for(PROMPT_MS);
    receiver->context->met_program = true;
    receiver->stopped_until = 0;
    require_prompt(sender, PROMPT_MS);
    const struct rank *mover = sender->config.links == 1 << VBUF_SHM ? sender : receiver;
    SIM_REQUIRE(bytes_moved_by(mover) == LARGE, "rank %d did not move the bytes", mover->index);
    receiver->computes_until = 0;
    job_finish();
}

void scenario_tagged_patience(uint64_t seed)
{
    enum { NEEDLESS = 3, SETTLING_MS = 210 };
    tagged_start_job(2, seed);
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    struct vbuf_peer *peer = peer_of(sender, receiver);
    for (int i = 0; i < NEEDLESS; i++)
        vbuf_wake_was_needless(peer);
    receiver->computes_until = UINT64_MAX;
    for (int i = 0; i < NEEDLESS; i++) {
        tagged_receive(receiver, sender->index, 0, LARGE, 0);
        tagged_send(sender, receiver, 0, LARGE, AWAITED);
        require_prompt(sender, 3 * PROMPT_MS);
        job_run_for(SETTLING_MS);
    }
    SIM_REQUIRE(!peer->needless_wakes, "the patience is still doubled %u times",
                peer->needless_wakes);
    receiver->computes_until = 0;
    job_finish();
}

/* The sender has learnt to be patient, so that the time is whole milliseconds. */
static uint64_t ms_until_wake(struct rank *sender, struct rank *receiver)
{
    struct vbuf_peer *peer = peer_of(sender, receiver);
    uint64_t start = sim.now_ms, wakeups = sender->counters.wakeups_sent;
    peer->needless_wakes = peer->conn.link->most_doublings;
    peer->needless_wake_at = peer->context->host.now;
    receiver->computes_until = UINT64_MAX;
    tagged_receive(receiver, sender->index, 0, LARGE, 0);
    tagged_send(sender, receiver, 0, LARGE, AWAITED);
    for (job_settle(); sender->counters.wakeups_sent == wakeups && sim.now_ms - start < SECONDS;)
        job_run_for(1);
    uint64_t waited = sim.now_ms - start;
    require_prompt(sender, 3 * PROMPT_MS);
    receiver->computes_until = 0;
    job_run_for(210);
    return waited;
}

void scenario_tagged_habit(uint64_t seed)
{
    tagged_start_job(2, seed);
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    SIM_REQUIRE(ms_until_wake(sender, receiver) > 1, "a receiver was woken with no patience");
    SIM_REQUIRE(ms_until_wake(sender, receiver) <= 1, "one that computes again was waited for");
    tagged_receive(receiver, sender->index, 0, LARGE, AWAITED);
    tagged_send(sender, receiver, 0, LARGE, AWAITED);
    job_complete(SECONDS);
    SIM_REQUIRE(ms_until_wake(sender, receiver) > 1, "its habit outlasted a receive that waited");
    job_finish();
}

/* The receiver posts late, and computes again. Returns the wake-ups before it has posted. */
static uint64_t wakeups_while_late(struct rank *sender, struct rank *receiver)
{
    uint64_t before = sender->counters.wakeups_sent;
    receiver->computes_until = UINT64_MAX;
    tagged_send(sender, receiver, 0, LARGE, AWAITED);
    for (int ms = 0; ms < PROMPT_MS; ms++)
        job_run_for(1);
    uint64_t wakeups = sender->counters.wakeups_sent - before;
    tagged_receive(receiver, sender->index, 0, LARGE, 0);
    require_prompt(sender, PROMPT_MS);
    receiver->computes_until = 0;
    job_run_for(2 * SECONDS);
    return wakeups;
}

void scenario_tagged_late_mate(uint64_t seed)
{
    enum { OTHER_TAG = 1 };
    tagged_start_job(2, ON_SHM + seed * LINKS);
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    SIM_REQUIRE(!wakeups_while_late(sender, receiver), "a rank with no receive was woken");

    tagged_receive(receiver, sender->index, OTHER_TAG, LARGE, 0);
    tagged_send(sender, receiver, OTHER_TAG, 8, 0);
    job_complete(SECONDS);
    wakeups_while_late(sender, receiver);
    SIM_REQUIRE(!wakeups_while_late(sender, receiver), "a receive that is over still counts");

    tagged_receive(receiver, sender->index, OTHER_TAG, LARGE, 0);
    tagged_close(receiver);
    SIM_REQUIRE(!wakeups_while_late(sender, receiver), "a cancelled receive still counts");

    tagged_receive(receiver, sender->index, OTHER_TAG, 8, 0);
    for (int i = 0; i < 2; i++)
        SIM_REQUIRE(!wakeups_while_late(sender, receiver), "a small receive had it woken");
    tagged_send(sender, receiver, OTHER_TAG, 8, 0);
    job_finish();
}

void scenario_tagged_no_wakeups(uint64_t seed)
{
    tagged_start_job(2, seed);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    /* A stream that ends on its last slot is taken for a stalled one. */
    unsigned allowed = a->config.max_rings ? ~0U : ~(unsigned)CONVERTED;
    for (unsigned way = 0; way < 8; way++) {
        unsigned style = way & (AWAITED | CONVERTED) & allowed;
        if (way < 4)
            tagged_receive(b, a->index, 0, LARGE, style);
        tagged_send(a, b, 0, LARGE, sim_random(STYLES) & allowed);
        for (int ms = 0; ms < 2 * PROMPT_MS; ms++)
            job_run_for(1);
        if (way >= 4)
            tagged_receive(b, a->index, 0, LARGE, style);
        require_prompt(a, 0);
        require_prompt(b, 0);
    }
    job_run_for(SECONDS);
    SIM_REQUIRE(a->counters.wakeups_sent + b->counters.wakeups_sent == 0, "a rank woke the other");
    job_finish();
}
