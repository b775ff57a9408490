/* More unexpected messages than btl_vbuf_max_unexpected allows. ob1 has no such bound. */
#include "tagged.h"

#include <stdlib.h>

enum { DATA_TAG, END_TAG };

/* For what is under way when the sender is told, and for vbuf's own pools. */
#define SLACK (8 * MIB)

static uint64_t bound(void)
{
    return parameter("max_unexpected");
}

/* Ends when the sender is through, or has been held up for a while at the bound. */
static uint64_t probe_until_stalled(void)
{
    uint64_t most = 0, half = bound() / 2;
    double last_growth = MPI_Wtime();
    for (int ended = 0; !ended && MPI_Wtime() < last_growth + (most >= half ? 0.3 : 30);) {
        MPI_Iprobe(peer, END_TAG, WORLD, &ended, MPI_STATUS_IGNORE);
        uint64_t held = counter("unexpected_bytes");
        if (held > most) {
            most = held;
            last_growth = MPI_Wtime();
        }
    }
    return most;
}

static void expect_throttled_and_drained(void)
{
    EXPECT(job_total(counter("throttles")) > 0, "no sender was throttled");
    EXPECT(counter("unexpected_bytes") < 64 * KIB, "%lu bytes still count as unexpected",
           counter("unexpected_bytes"));
}

static void flood(size_t size, int count)
{
    uint64_t before = reset_peak();
    MPI_Barrier(WORLD);
    if (is_sender()) {
        for (int i = 0; i < count; i++)
            send_message(WORLD, peer, DATA_TAG, size, i);
        send_message(WORLD, peer, END_TAG, 0, 0);
    } else {
        uint64_t most = probe_until_stalled();
        EXPECT(most >= bound() / 2 && most <= bound() + SLACK,
               "%lu bytes were unexpected, with a bound of %lu", most, bound());
        for (int i = 0; i < count; i++)
            receive_message(WORLD, peer, DATA_TAG, size, i);
        receive_message(WORLD, peer, END_TAG, 0, 0);
    }
    uint64_t peak = process_status("VmHWM");
    EXPECT(peak < before + bound() * 3 / 2 + 2 * SLACK, "it grew by %lu MiB",
           (peak - before) / MIB);
    expect_throttled_and_drained();
    expect_carried((uint64_t)count * size);
}

void flood_of_large(void)
{
    enum { SIZE = 30000 };
    flood(SIZE, (int)(3 * (bound() + SLACK) / SIZE));
}

/* Their envelopes are what takes memory. It is meant for a small bound. */
void flood_of_small(void)
{
    flood(8, (int)(bound() / scaled(4, 16)));
}

/* A correct program may ask first for the message that was sent last. */
void past_the_bound(void)
{
    enum { SIZE = 4000 };
    int count = (int)(3 * bound() / SIZE);
    struct pending *sends = allocate(count * sizeof *sends);
    MPI_Barrier(WORLD);
    for (int i = 0; i < count; i++)
        sends[i] = post_send(WORLD, peer, i, SIZE, i + rank);
    for (int i = count - 1; i >= 0; i--)
        receive_message(WORLD, peer, i, SIZE, i + peer);
    for (int i = 0; i < count; i++)
        finish_send(&sends[i]);
    expect_throttled_and_drained();
    free(sends);
}

/* More sends than can wait for their receives at once. It is meant for a small bound. */
void over_a_million(void)
{
    enum { COUNT = 1200000 };
    int *values = allocate(COUNT * sizeof *values), wrong = 0;
    MPI_Request *sends = allocate(COUNT * sizeof(MPI_Request));
    for (int i = 0; is_sender() && i < COUNT; i++) {
        values[i] = i;
        MPI_Isend(&values[i], 1, MPI_INT, peer, DATA_TAG, WORLD, &sends[i]);
    }
    MPI_Barrier(WORLD);
    if (is_sender())
        MPI_Waitall(COUNT, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; !is_sender() && i < COUNT; i++) {
        MPI_Recv(values, 1, MPI_INT, peer, DATA_TAG, WORLD, MPI_STATUS_IGNORE);
        wrong += *values != i;
    }
    EXPECT(!wrong, "%d messages were wrong", wrong);
    expect_throttled_and_drained();
    free(sends);
    free(values);
}
