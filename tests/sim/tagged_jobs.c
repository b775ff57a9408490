/* Tagged messages: floods, overlap with computing, lost peers and relays. */
#include "scenarios.h"
#include "tagged.h"

#include "engine/stall.h"

#include <inttypes.h>

enum { LARGE = 512 * KIB, PROMPT_MS = 10, MOST_UNEXPECTED = 256 * KIB };

enum { LINKS = SIM_PROFILES + 1 };

/* The seed picks a device or shared memory, and then whether there are rings. */
static void start_connected(int size, uint64_t seed)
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
    start_connected(3, seed);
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
    start_connected(2, seed);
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
    start_connected(2, seed % SIM_PROFILES + seed / SIM_PROFILES * LINKS);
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
    start_connected(2, seed % SIM_PROFILES + seed / SIM_PROFILES * LINKS);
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
    start_connected(2, seed);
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
    start_connected(2, seed);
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
    start_connected(2, seed);
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    SIM_REQUIRE(ms_until_wake(sender, receiver) > 1, "a receiver was woken with no patience");
    SIM_REQUIRE(ms_until_wake(sender, receiver) <= 1, "one that computes again was waited for");
    tagged_receive(receiver, sender->index, 0, LARGE, AWAITED);
    tagged_send(sender, receiver, 0, LARGE, AWAITED);
    job_complete(SECONDS);
    SIM_REQUIRE(ms_until_wake(sender, receiver) > 1, "its habit outlasted a receive that waited");
    job_finish();
}

void scenario_tagged_no_wakeups(uint64_t seed)
{
    start_connected(2, seed);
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

void scenario_tagged_unthrottled(uint64_t seed)
{
    enum { SEVERAL_RECORDS = 20000 };
    (void)seed;
    start_connected(2, ON_SHM);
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

void scenario_tagged_killed_peer(uint64_t seed)
{
    enum { OFFERS = 4 };
    start_connected(3, seed);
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
    start_connected(2, seed);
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
    start_connected(2, seed);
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
