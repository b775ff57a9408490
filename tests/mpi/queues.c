/* Programs that let work pile up, or that leave MPI while it is queued. Two ranks. */
#include "check.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Between hosts the lab is a hundred times slower, and these counts still pass every bound. */
static int scaled(int on_shm, int on_verbs)
{
    return link_is("shm") ? on_shm : on_verbs;
}

/* ---- A signal that a rank can wait for outside MPI ---- */

static volatile uint64_t *signals;
static uint64_t signals_sent, signals_seen;
static MPI_Win signal_window;

static void open_signals(void)
{
    signals = map_pages(4 * KIB);
    signals_sent = signals_seen = 0;
    MPI_Win_create((void *)signals, sizeof *signals, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &signal_window);
    MPI_Win_lock_all(0, signal_window);
}

static void close_signals(void)
{
    MPI_Win_unlock_all(signal_window);
    MPI_Win_free(&signal_window);
}

static void signal_peer(void)
{
    signals_sent++;
    MPI_Put(&signals_sent, 1, MPI_UINT64_T, peer, 0, 1, MPI_UINT64_T, signal_window);
    MPI_Win_flush(peer, signal_window);
}

static void compute_until_signalled(void)
{
    for (signals_seen++; *signals < signals_seen;)
        usleep(1000);
}

/* ---- Bounds ---- */

/* Open MPI's own requests are part of this. */
static void expect_small_growth(uint64_t before)
{
    if (pml_is("vbuf") && counter("tagged_unexpected") > 100) /* more than collectives leave */
        before += parameter("max_unexpected");
    uint64_t peak = process_status("VmHWM"); /* may be lower, since the kernel counts lazily */
    EXPECT(peak < before + 64 * MIB, "rank %d grew by %lu MiB", rank, (peak - before) / MIB);
}

/* Tags tell the order. The receiver starts only when all have been posted. */
static void flood_of(int count, int size)
{
    char *buffer = allocate(size);
    MPI_Request *requests = allocate(count * sizeof(MPI_Request));
    open_signals();
    uint64_t before = reset_peak();
    if (rank == 0) {
        fill(buffer, size, 1);
        for (int i = 0; i < count; i++)
            MPI_Isend(buffer, size, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[i]);
        signal_peer();
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
        /* Only ob1 has to be refused; vbuf's PML holds its own sends back. */
        EXPECT(!pml_is("ob1") || counter("refused_sends") > 0, "the flood stayed under the bound");
    } else {
        compute_until_signalled();
        for (int i = 0; i < count; i++) {
            MPI_Status status;
            MPI_Recv(buffer, size, MPI_BYTE, peer, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
            EXPECT(status.MPI_TAG == i, "message %d came in place of %d", status.MPI_TAG, i);
        }
        verify(buffer, size, 1);
    }
    if (size > (int)KIB)
        expect_small_growth(before);
    close_signals();
    expect_carried((uint64_t)count * size);
    free(requests);
    free(buffer);
}

static void flood(void)
{
    flood_of(scaled(10000, 2400), 32000);
}

/* More wait in ob1 than its 16-bit sequence numbers can tell apart, so none may overtake. */
static void flood_keeps_order(void)
{
    flood_of(200000, 8);
}

/* Enough for the advice on shared memory, and on rings. */
static void many_messages(void)
{
    int count = scaled(200, 10500), size = scaled(32000, 400);
    for (int i = 0; i < count; i++)
        transfer(size, 0);
    expect_carried((uint64_t)count * size);
}

/* ob1 cuts these into fragments from inside our callbacks, and both ranks do so at once. */
static void flood_in_callbacks(void)
{
    enum { BLOCKS = 128, BLOCK = 1024 };
    int count = scaled(1500, 300);
    MPI_Datatype blocks;
    MPI_Type_vector(BLOCKS, BLOCK, 2 * BLOCK, MPI_BYTE, &blocks);
    MPI_Type_commit(&blocks);
    char *out = allocate(2 * BLOCKS * BLOCK), *in = allocate(BLOCKS * BLOCK);
    MPI_Request *requests = allocate(2 * sizeof(MPI_Request) * count);
    for (size_t i = 0; i < BLOCKS; i++)
        fill(out + 2 * i * BLOCK, BLOCK, i);
    uint64_t before = reset_peak();
    for (int i = 0; i < count; i++)
        MPI_Irecv(in, BLOCKS * BLOCK, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < count; i++)
        MPI_Issend(out, 1, blocks, peer, 0, MPI_COMM_WORLD, &requests[count + i]);
    MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
    expect_small_growth(before);
    for (size_t i = 0; i < BLOCKS; i++)
        verify(in + i * BLOCK, BLOCK, i);
    expect_carried((uint64_t)2 * count * BLOCKS * BLOCK);
    MPI_Type_free(&blocks);
    free(requests);
    free(out);
    free(in);
}

/* osc/rdma makes one put or get of each element. */
static void strided(void)
{
    int count = scaled(200000, 3000);
    int64_t *exposed = allocate(2 * sizeof(int64_t) * count);
    int64_t *own = allocate(sizeof(int64_t) * count);
    MPI_Datatype column;
    MPI_Win window;
    MPI_Type_vector(count, 1, 2, MPI_INT64_T, &column);
    MPI_Type_commit(&column);
    memset(exposed, 0, 2 * sizeof(int64_t) * count);
    fill(own, sizeof(int64_t) * count, 1);
    MPI_Win_create(exposed, 2 * (MPI_Aint)sizeof(int64_t) * count, sizeof(int64_t), MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    uint64_t before = reset_peak();
    if (rank == 0) {
        MPI_Put(own, count, MPI_INT64_T, peer, 0, 1, column, window);
        uint64_t open = count - routed("put", "messages") - routed("copy", "messages");
        EXPECT(open <= 256, "%lu puts are open", open);
    }
    MPI_Win_fence(0, window);
    memset(own, 0, sizeof(int64_t) * count);
    if (rank == 0)
        MPI_Get(own, count, MPI_INT64_T, peer, 0, 1, column, window);
    MPI_Win_fence(0, window);
    expect_small_growth(before);
    if (rank == 0)
        verify(own, sizeof(int64_t) * count, 1);
    expect_carried(2 * sizeof(int64_t) * count);
    MPI_Win_free(&window);
    MPI_Type_free(&column);
    free(exposed);
    free(own);
}

/* ---- Wake-ups ---- */

/* The other rank is outside MPI throughout. */
static void burst_past(int absent)
{
    enum { ROUNDS = 5, MESSAGES = 100, SIZE = 16000 };
    char *buffer = allocate(MESSAGES * SIZE);
    MPI_Request requests[MESSAGES];
    open_signals();
    for (int round = 0; round < ROUNDS; round++) {
        fill(buffer, MESSAGES * SIZE, rank ? 0 : 1 + round);
        MPI_Barrier(MPI_COMM_WORLD);
        usleep(10000 * (1 + rank)); /* the service threads fall asleep, and the sends queue up */
        for (size_t i = 0; i < MESSAGES; i++)
            if (rank == 0)
                MPI_Isend(buffer + i * SIZE, SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
            else
                MPI_Irecv(buffer + i * SIZE, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
        if (rank == absent)
            compute_until_signalled();
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
        if (rank != absent)
            signal_peer();
        verify(buffer, MESSAGES * SIZE, 1 + round);
    }
    /* A request for a copy wakes its target too, and can leave no need for a wake-up. */
    EXPECT(job_total(counter("wakeups_sent") + counter("shm_copy_messages")) > 0,
           "nobody was woken");
    close_signals();
    expect_carried(ROUNDS * MESSAGES * SIZE);
    free(buffer);
}

static void absent_sender(void)
{
    burst_past(0);
}

static void absent_receiver(void)
{
    burst_past(1);
}

/* ---- What one progress call does, once the sender has posted everything and left MPI ---- */

static void expect_few_calls(int count, size_t size, int most_calls)
{
    char *buffer = allocate(count * size);
    MPI_Request *requests = allocate(count * sizeof(MPI_Request));
    open_signals();
    fill(buffer, count * size, rank);
    for (int i = 0; i < 100; i++) /* to be granted a ring */
        MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < count; i++)
        if (rank == 0)
            MPI_Isend(buffer + i * size, (int)size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        else
            MPI_Irecv(buffer + i * size, (int)size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    if (rank == 0)
        signal_peer();
    compute_until_signalled();
    int calls = 0;
    for (int done = 0; !done; calls++)
        MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE);
    if (rank == 1)
        signal_peer();
    EXPECT(rank == 0 || calls <= most_calls, "%d messages took %d calls", count, calls);
    verify(buffer, count * size, 0);
    close_signals();
    expect_carried(count * size);
    free(requests);
    free(buffer);
}

static void few_calls(void)
{
    /* vbuf's PML may stream this size, at the pace of the sender's service thread. */
    expect_few_calls(200, 64 * KIB, pml_is("ob1") ? 16 : INT_MAX);
    expect_few_calls(1, 64 * MIB, 4);
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"absent_sender", absent_sender, false},
        {"absent_receiver", absent_receiver, false},
        {"strided", strided, false},
        {"flood_in_callbacks", flood_in_callbacks, false},
        {"flood", flood, false},
        {"flood_keeps_order", flood_keeps_order, true},
        {"many_messages", many_messages, true},
        {"few_calls", few_calls, true},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
