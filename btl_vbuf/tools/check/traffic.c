#include "tools/check/traffic.h"

#include "tools/check/diagnosis.h"
#include "tools/node.h"
#include "tools/text.h"

#include <sched.h>
#include <string.h>

enum tag { PING, PONG, YOUR_TURN };
enum { WORDS = LARGE_MESSAGE / sizeof(uint64_t), LEAST_REPEATS = 5, MOST_REPEATS = 200 };
enum {
    POLLS_BEFORE_YIELD = 2000,
    WARM_UP_PINGS = 32, /* the engine gives a peer a ring after fewer */
};
#define MEASURING_S 0.02

/* What each end tells the other before the traffic starts. */
struct introduction {
    bool is_open;
    struct vbuf_address address;
    struct vbuf_remote_key remote_key;
    uint64_t buffer;
};

struct test {
    struct vbuf_context *context;
    struct vbuf_peer *peer;
    struct vbuf_transfer get;
    struct introduction partner;
    uint64_t partner_seed, echo;
    double patience_s;
    bool has_echo, has_got, has_turn, is_corrupt, has_failed;
    char reason[VBUF_TEXT_SIZE];
};

static uint64_t offered[WORDS], fetched[WORDS];

static void note_reason(void *user, enum vbuf_medium medium, const char *message)
{
    (void)medium;
    snprintf(((struct test *)user)->reason, VBUF_TEXT_SIZE, "%s", message);
}

/* The engine words a failure for a job: "rank 0 on a (...) lost rank 1 on b (...): CAUSE. The job
 * ends." Here the ranks mean nothing, and the check goes on. */
static const char *cause_in(const char *message)
{
    const char *start = strstr(message, "): "), *end = strstr(message, ". The job ends.");
    return start && end > start ? format("%.*s", (int)(end - start) - 3, start + 3) : message;
}

static void fail(void *user, struct vbuf_peer *peer, const char *message)
{
    (void)peer;
    note_reason(user, VBUF_VERBS, cause_in(message));
    ((struct test *)user)->has_failed = true;
}

static void release_buffer(void *user, struct vbuf_buffer *buffer)
{
    vbuf_buffer_release(((struct test *)user)->context, buffer);
}

static void send_word(struct test *test, enum tag tag, uint64_t word)
{
    struct vbuf_buffer *buffer = vbuf_buffer_take(test->peer, sizeof word, VBUF_REFUSE_NEVER);
    if (!buffer)
        die("out of memory");
    memcpy(buffer->data, &word, sizeof word);
    if (vbuf_send(test->peer, VBUF_PORT_MESSAGE, tag, buffer))
        release_buffer(test, buffer);
}

static void receive(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size)
{
    struct test *test = user;
    if (peer != test->peer || size != sizeof(uint64_t)) {
        test->is_corrupt = true;
    } else if (tag == PING) {
        send_word(test, PONG, *(uint64_t *)bytes);
    } else if (tag == PONG) {
        test->echo = *(uint64_t *)bytes;
        test->has_echo = true;
    } else {
        test->has_turn = true;
    }
}

static void finish_get(struct vbuf_transfer *get)
{
    VBUF_OWNER(get, struct test, get)->has_got = true;
}

/*
 * Returns the seconds since `start`, and clears the flag. Only silence leads to yielding: an end
 * that yielded between the other's pings would add that to their round trips.
 */
static double await(struct test *test, bool *flag, double start)
{
    for (unsigned idle_polls = 0; !*flag && !test->has_failed;) {
        idle_polls = vbuf_progress(test->context) > 0 ? 0 : idle_polls + 1;
        if (idle_polls < POLLS_BEFORE_YIELD)
            continue;
        double waited = clock_seconds() - start;
        if (waited > test->patience_s)
            fail(test, NULL, format("no answer for %.0f s", waited));
        sched_yield(); /* two ranks may share a core */
    }
    *flag = false;
    return clock_seconds() - start;
}

static double time_round_trip(struct test *test, int repeat)
{
    uint64_t word = vbuf_mix(test->partner_seed, repeat);
    double start = clock_seconds();
    send_word(test, PING, word);
    double seconds = await(test, &test->has_echo, start);
    test->is_corrupt |= !test->has_failed && test->echo != word;
    return seconds;
}

static double time_get(struct test *test, int repeat)
{
    memset(fetched, repeat, sizeof fetched);
    test->get = (struct vbuf_transfer){.opcode = VBUF_GET,
                                       .local = fetched,
                                       .remote = test->partner.buffer,
                                       .remote_key = test->partner.remote_key,
                                       .size = sizeof fetched,
                                       .done = finish_get};
    double start = clock_seconds();
    vbuf_transfer_start(test->peer, &test->get);
    double seconds = await(test, &test->has_got, start);
    for (size_t i = 0; i < WORDS && !test->has_failed; i++)
        test->is_corrupt |= fetched[i] != vbuf_mix(test->partner_seed, i);
    return seconds;
}

static double median_time(struct test *test, double (*time_once)(struct test *, int))
{
    double seconds[MOST_REPEATS], end = clock_seconds() + MEASURING_S;
    int count = 0;
    for (; count < MOST_REPEATS && !test->has_failed; count++) {
        if (count >= LEAST_REPEATS && clock_seconds() > end)
            break;
        seconds[count] = time_once(test, count);
    }
    return spread_of(seconds, count).median;
}

/* The ends measure one after the other, each answering the other meanwhile. */
static double take_turns(struct test *test, bool goes_first,
                         double (*time_once)(struct test *, int))
{
    if (!goes_first)
        await(test, &test->has_turn, clock_seconds());
    double seconds = median_time(test, time_once);
    if (!test->has_failed)
        send_word(test, YOUR_TURN, 0);
    if (goes_first)
        await(test, &test->has_turn, clock_seconds());
    return seconds;
}

static struct result measure(struct test *test, bool goes_first)
{
    struct result result = {0};
    /* Both ends connect. The warm-up spares the first the slots that the second would not use. */
    for (int ping = 0; ping <= goes_first * WARM_UP_PINGS && !test->has_failed; ping++)
        time_round_trip(test, ping);
    result.latency_us = (float)(take_turns(test, goes_first, time_round_trip) / 2 * 1e6);
    result.megabytes_per_s = (float)(LARGE_MESSAGE / take_turns(test, goes_first, time_get) / 1e6);
    if (!test->has_failed)
        vbuf_drain(test->context);
    result.outcome = test->is_corrupt ? CORRUPT : test->has_failed ? FAILED : PASSED;
    return result;
}

struct result traffic_test(struct vbuf_config config, MPI_Comm testers, int self, int partner,
                           char failure[REASON_SIZE])
{
    struct test test = {.partner_seed = (uint64_t)(partner + 1) << 32,
                        .patience_s = 3.0 * (double)config.probe_timeout,
                        .reason = "the other end cannot open its port"};
    struct vbuf_callbacks callbacks = {.receive = receive,
                                       .sent = release_buffer,
                                       .failed = fail,
                                       .warn = note_reason,
                                       .user = &test};
    struct vbuf_counters counters = {0};
    struct vbuf_remote_key *remote_key = NULL;
    struct result result = {.outcome = FAILED};
    for (size_t i = 0; i < WORDS; i++)
        offered[i] = vbuf_mix((uint64_t)(self + 1) << 32, i);

    config.name = (uint64_t)self;
    config.recovery_timeout = config.probe_timeout;
    test.context = vbuf_open(&config, &callbacks, &counters, &test.partner.address);
    if (test.context)
        remote_key = vbuf_register(test.context, NULL, offered, sizeof offered, VBUF_ACCESS_READ);
    if (remote_key) {
        test.partner.is_open = true;
        test.partner.remote_key = *remote_key;
        test.partner.buffer = (uintptr_t)offered;
    }
    MPI_Sendrecv_replace(&test.partner, sizeof test.partner, MPI_BYTE, partner, 0, partner, 0,
                         testers, MPI_STATUS_IGNORE);
    if (remote_key && test.partner.is_open)
        test.peer = vbuf_peer_add(test.context, &test.partner.address, test.reason);
    if (test.peer)
        result = measure(&test, self < partner);

    if (remote_key)
        vbuf_deregister(test.context, remote_key);
    if (test.context)
        vbuf_close(test.context);
    if (result.outcome == FAILED && !*failure)
        snprintf(failure, REASON_SIZE, "%s", printable(test.reason));
    return result;
}
