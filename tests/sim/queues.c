/* Queues: how far they grow, who gets them moving, and how much one progress call does. */
#include "scenarios.h"

#include "engine/directory.h"

#include <inttypes.h>

enum { TICK_MS = 100 }; /* of a service thread that nobody wakes */

static void start_pair(uint64_t seed, bool with_ring)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_create(2);
    EACH_RANK (rank) {
        rank_place(rank, &port, 1);
        rank->config.max_rings = with_ring;
        rank_open(rank);
    }
    greet(&job.ranks[0], &job.ranks[1], 40);
    job_run_for(SECONDS);
}

/* In small steps, since a rank inside MPI keeps looking at the clock. Returns the time taken. */
static uint64_t run_until_zero(const long *count)
{
    uint64_t start = sim.now_ms;
    for (job_settle(); *count > 0; job_run_for(1))
        SIM_REQUIRE(sim.now_ms - start < 60 * SECONDS, "a queue does not move");
    return sim.now_ms - start;
}

/* The small sizes run out of send-queue room or slots, and the others out of credit. */
static void queue_burst(struct rank *from, struct rank *to, uint64_t seed)
{
    static const size_t sizes[] = {8, 200, 16000};
    for (int i = 0; i < 40; i++)
        send_message(from, to, VBUF_PORT_MESSAGE, sizes[seed / 18 % VBUF_COUNT(sizes)]);
}

static void require_woken(const struct rank *waiter, const long *count)
{
    uint64_t before = waiter->counters.wakeups_sent, took = run_until_zero(count);
    SIM_REQUIRE(took <= TICK_MS / 5 && waiter->counters.wakeups_sent > before,
                "the burst took %" PRIu64 " ms and %" PRIu64 " wake-ups", took,
                waiter->counters.wakeups_sent - before);
}

void scenario_absent_sender(uint64_t seed)
{
    start_pair(seed, seed / SIM_PROFILES % 2);
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    sender->computes_until = UINT64_MAX;
    queue_burst(sender, receiver, seed);
    require_woken(receiver, &receiver->awaited);
    sender->computes_until = 0;
    job_finish();
}

void scenario_absent_receiver(uint64_t seed)
{
    start_pair(seed, seed / SIM_PROFILES % 2);
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    receiver->computes_until = UINT64_MAX;
    do
        queue_burst(sender, receiver, seed), job_settle();
    while (!sender->awaited);
    require_woken(sender, &sender->awaited);
    receiver->computes_until = 0;
    job_finish();
}

/* With both ranks inside MPI, credit has to be enough. */
void scenario_no_needless_wakeups(uint64_t seed)
{
    start_pair(seed, seed / SIM_PROFILES % 2);
    struct rank *a = &job.ranks[0], *b = &job.ranks[1];
    for (int round = 0; round < 20; round++) {
        queue_burst(a, b, seed);
        job_complete(SECONDS);
        greet(a, b, 1);
    }
    job_run_for(SECONDS);
    SIM_REQUIRE(a->counters.credit_stalls >= 20, "the sender never had to queue");
    SIM_REQUIRE(a->counters.wakeups_sent + b->counters.wakeups_sent == 0, "a rank woke the other");
    job_finish();
}

/* The sender is inside MPI, but each of its calls takes 3 ms, as on a slow link. */
void scenario_slow_sender(uint64_t seed)
{
    start_pair(seed, true);
    struct rank *sender = &job.ranks[0], *receiver = &job.ranks[1];
    sender->stopped_until = UINT64_MAX;
    for (int i = 0; i < 800; i++)
        send_message(sender, receiver, VBUF_PORT_MESSAGE, 16000);
    int calls = 0;
    for (; receiver->awaited > 0; calls++) {
        for (int ms = 0; ms < 3; ms++)
            job_run_for(1);
        vbuf_progress(rank_enter(sender));
    }
    SIM_REQUIRE(calls > 40 && receiver->counters.wakeups_sent <= 5,
                "%" PRIu64 " wake-ups in %d calls", receiver->counters.wakeups_sent, calls);
    sender->stopped_until = 0;
    job_finish();
}

void scenario_rare_polls(uint64_t seed)
{
    start_pair(seed, true);
    struct rank *reader = &job.ranks[0], *owner = &job.ranks[1];
    job.largest_transfer = 64 * KIB;
    reader->computes_until = UINT64_MAX;
    for (int i = 0; i < 200; i++)
        start_transfer(reader, owner, VBUF_GET, job.largest_transfer);
    for (int calls = 0; reader->awaited > 0; calls++) {
        SIM_REQUIRE(calls < 8, "%ld gets are left after %d calls", reader->awaited, calls);
        job_run_for(2);
        vbuf_progress(rank_enter(reader));
    }
    reader->computes_until = 0;
    job_finish();
}

/* A peer with a ring always has a message waiting. */
void scenario_fair_share(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(3, &port, 1);
    struct rank *hub = &job.ranks[0], *busy = &job.ranks[1], *quiet = &job.ranks[2];
    greet(busy, hub, 40);
    greet(quiet, hub, 1);
    hub->computes_until = UINT64_MAX;
    send_message(quiet, hub, VBUF_PORT_MESSAGE, 8);
    for (int calls = 0; hub->awaited > 0; calls++) {
        SIM_REQUIRE(calls < 8, "the quiet peer's message was passed over %d times", calls);
        send_message(busy, hub, VBUF_PORT_MESSAGE, 8);
        job_settle();
        vbuf_progress(rank_enter(hub));
    }
    hub->computes_until = 0;
    job_finish();
}

/* Returns the bytes that were accepted. */
static size_t send_until_refused(struct rank *from, struct rank *to)
{
    for (size_t sent = 0;; sent += 32 * KIB) {
        SIM_REQUIRE(sent < 64 * MIB, "nothing limits what rank %d queues", from->index);
        struct vbuf_buffer *buffer = vbuf_buffer_take(peer_of(from, to), 8, VBUF_REFUSE_WHEN_FULL);
        if (!buffer)
            return sent;
        vbuf_buffer_release(from->context, buffer);
        send_message(from, to, VBUF_PORT_MESSAGE, 32 * KIB);
    }
}

void scenario_bounded_sends(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(6, &port, 1);
    struct rank *hub = job.ranks;
    struct rank *idle = &job.ranks[job.size - 1];
    size_t queued = 0;
    greet(hub, idle, 1);
    for (struct rank *rank = hub; rank < idle; rank++) { /* itself first */
        size_t accepted = send_until_refused(hub, rank);
        SIM_REQUIRE(accepted > 0, "other peers' backlog held up rank %d", rank->index);
        queued += accepted;
    }
    SIM_REQUIRE(queued < 40 * MIB, "%zu bytes were queued", queued);
    long awaited = hub->awaited;
    send_message(hub, idle, VBUF_PORT_BULK, 8);
    SIM_REQUIRE(hub->awaited > awaited, "a send ended at once, and ob1 would recurse");
    struct vbuf_buffer *answer = vbuf_buffer_take(peer_of(hub, hub + 1), 8, VBUF_REFUSE_NEVER);
    SIM_REQUIRE(answer, "an answer was refused");
    vbuf_buffer_release(hub->context, answer);
    job_complete(60 * SECONDS);
    SIM_REQUIRE(hub->context->backlog.send_bytes == 0, "room was lost");
    job_finish();
}

void scenario_bounded_parking(uint64_t seed)
{
    struct sim_port_spec port = plain_port(seed % SIM_PROFILES, 1, 100);
    job_start(11, &port, 1);
    struct rank *hub = job.ranks;
    hub->computes_until = UINT64_MAX;
    for (struct rank *rank = hub + 1; rank < job.ranks + job.size; rank++)
        for (int i = 0; i < 130; i++)
            send_message(rank, hub, sim_random(2), 32 * KIB);
    job_run_for(10 * SECONDS);
    size_t parked = hub->context->parked_bytes;
    SIM_REQUIRE(parked > 16 * MIB && parked < 22 * MIB, "%zu bytes are parked", parked);
    hub->computes_until = 0;
    job_complete(10 * SECONDS);
    job_finish();
}

void scenario_idle_rank(uint64_t seed)
{
    enum { IDLE_SECONDS = 30 };
    job_start_alike(4, seed);
    for (int i = 1; i < job.size; i++) {
        greet(&job.ranks[0], &job.ranks[i], 20);
        job_run_for(1300);
    }
    job.ranks[0].computes_until = UINT64_MAX;
    job_run_for(2 * SECONDS);
    uint64_t before = job.ranks[0].counters.service_runs;
    job_run_for(IDLE_SECONDS * SECONDS);
    uint64_t runs = job.ranks[0].counters.service_runs - before;
    SIM_REQUIRE(runs <= IDLE_SECONDS, "the service thread ran %" PRIu64 " times", runs);
    job.ranks[0].computes_until = 0;
    job_finish();
}
