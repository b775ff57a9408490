/* What a program may expect of osc/rdma's accumulates, as over Open MPI's own BTLs. */
#include "check.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD

static MPI_Win open_epoch(void *memory, size_t size)
{
    MPI_Win window;
    MPI_Win_create(memory, (MPI_Aint)size, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    MPI_Barrier(WORLD);
    return window;
}

static void close_epoch(MPI_Win window)
{
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

enum call {
    ACCUMULATE,
    REPLACE,
    FETCH_AND_OP,
    GET_ACCUMULATE,
    RACCUMULATE,
    RGET_ACCUMULATE,
    CALLS
};

static void update(enum call call, MPI_Win window, MPI_Request *request)
{
    static const double one = 1;
    static double old;
    if (call == FETCH_AND_OP)
        MPI_Fetch_and_op(&one, &old, MPI_DOUBLE, peer, 0, MPI_SUM, window);
    else if (call == GET_ACCUMULATE)
        MPI_Get_accumulate(&one, 1, MPI_DOUBLE, &old, 1, MPI_DOUBLE, peer, 0, 1, MPI_DOUBLE,
                           MPI_SUM, window);
    else if (call == RACCUMULATE)
        MPI_Raccumulate(&one, 1, MPI_DOUBLE, peer, 0, 1, MPI_DOUBLE, MPI_SUM, window, request);
    else if (call == RGET_ACCUMULATE)
        MPI_Rget_accumulate(&one, 1, MPI_DOUBLE, &old, 1, MPI_DOUBLE, peer, 0, 1, MPI_DOUBLE,
                            MPI_SUM, window, request);
    else
        MPI_Accumulate(&one, 1, MPI_DOUBLE, peer, 0, 1, MPI_DOUBLE,
                       call == REPLACE ? MPI_REPLACE : MPI_SUM, window);
}

/* The origin stays outside MPI until the target has updated the same word, and said so. */
static void origin_computes(void)
{
    struct {
        double sum;
        _Atomic int64_t turn;
    } memory = {0};
    MPI_Win window = open_epoch(&memory, sizeof memory);
    for (int64_t call = 0; call < CALLS; call++) {
        const int64_t turn = call + 1;
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank % 2 == 0) {
            update((enum call)call, window, &request);
            for (time_t deadline = time(NULL) + 20; memory.turn != turn && time(NULL) < deadline;)
                continue;
            EXPECT(memory.turn == turn, "call %ld kept the target's lock", call);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            const double zero = 0;
            for (double sum = 0; sum == 0; MPI_Win_flush(rank, window))
                MPI_Fetch_and_op(&zero, &sum, MPI_DOUBLE, rank, 0, MPI_REPLACE, window);
            MPI_Put(&turn, 1, MPI_INT64_T, peer, sizeof(double), 1, MPI_INT64_T, window);
        }
        MPI_Win_flush(peer, window);
        MPI_Barrier(WORLD);
    }
    close_epoch(window);
    expect_carried(sizeof(double));
}

/* Open MPI 4.1.1 to 4.1.4 leak a buffer for each that the BTL has no atomic for. */
static void small_ones_leak_nothing(void)
{
    const int rounds = link_is("shm") ? 20000 : 200, one = 1;
    int sum = 0;
    uint64_t before = 0;
    MPI_Win window = open_epoch(&sum, sizeof sum);
    for (int i = 0; i < 2 * rounds; i++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (i == rounds)
            before = process_status("RssAnon");
        if (i % 2)
            MPI_Accumulate(&one, 1, MPI_INT, peer, 0, 1, MPI_INT, MPI_SUM, window);
        else
            MPI_Raccumulate(&one, 1, MPI_INT, peer, 0, 1, MPI_INT, MPI_SUM, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    uint64_t after = process_status("RssAnon");
    close_epoch(window);
    EXPECT(sum == 2 * rounds, "the sum is %d", sum);
    EXPECT(after < before + MIB, "the heap grew by %lu KiB", (after - before) / KIB);
    expect_carried(sizeof one);
}

static void add_by_swap(MPI_Win window)
{
    for (int64_t old = 0, expected = -1; old != expected;) {
        int64_t sum = (expected = old) + 1;
        MPI_Compare_and_swap(&sum, &expected, &old, MPI_INT64_T, 0, 0, window);
        MPI_Win_flush(0, window);
    }
}

/* The owner's own updates are plain loads and stores. No swap may be applied in between. */
static void owner_beside_swaps(void)
{
    enum { WORDS = MIB / sizeof(int64_t) }; /* so that its load and its store lie far apart */
    static int64_t words[WORDS], zeros[WORDS], old[WORDS];
    int64_t added = 0, taken = 0;
    MPI_Win window = open_epoch(words, sizeof words);
    for (double end = MPI_Wtime() + 0.5; rank && (MPI_Wtime() < end || added < 5); added++)
        add_by_swap(window);
    for (double end = MPI_Wtime() + 0.5; !rank && MPI_Wtime() < end; taken += *old) {
        MPI_Get_accumulate(zeros, WORDS, MPI_INT64_T, old, WORDS, MPI_INT64_T, 0, 0, WORDS,
                           MPI_INT64_T, MPI_REPLACE, window);
        MPI_Win_flush(0, window);
    }
    close_epoch(window);
    added = (int64_t)job_total(added);
    EXPECT(rank || taken + *words == added, "%ld additions made %ld", added, taken + *words);
    expect_carried(sizeof *words);
}

static void *wait_for_end(void *unused)
{
    MPI_Recv(NULL, 0, MPI_BYTE, rank, 0, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

/* The same, while another thread makes progress. */
static void owner_beside_thread(void)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, wait_for_end, NULL) == 0);
    owner_beside_swaps();
    MPI_Send(NULL, 0, MPI_BYTE, rank, 0, WORLD);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"origin_computes", origin_computes, false},
        {"small_ones_leak_nothing", small_ones_leak_nothing, false},
        {"owner_beside_swaps", owner_beside_swaps, false},
        {"owner_beside_thread", owner_beside_thread, true},
    };
    bool has_threads = strcmp(argv[argc - 1], "owner_beside_thread") == 0;
    return run_checks(argc, argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, checks,
                      COUNT(checks));
}
