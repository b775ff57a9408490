/* Valid programs that meet a transport's corners: osc/rdma's habits, forks and descriptors. */
#include "check.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static MPI_Win lock_window(void *base, size_t size)
{
    MPI_Win window;
    MPI_Win_create(base, (MPI_Aint)size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    return window;
}

static void free_window(MPI_Win *window)
{
    MPI_Win_unlock_all(*window);
    MPI_Win_free(window);
}

/* osc/rdma unlocks from inside a put's callback, which must not have to wait for its buffer. */
static void many_accumulates(void)
{
    enum { ROUNDS = 300 };
    double sum = 0, one = 1;
    MPI_Win window = lock_window(&sum, sizeof sum);
    for (int i = 0; i < ROUNDS * ranks; i++)
        MPI_Accumulate(&one, 1, MPI_DOUBLE, i % ranks, 0, 1, MPI_DOUBLE, MPI_SUM, window);
    free_window(&window);
    EXPECT(sum == ROUNDS * ranks, "the sum is %f", sum);
    EXPECT(counter("atomics") >= ROUNDS, "vbuf carried %lu atomics", counter("atomics"));
}

static void unaligned_word(void)
{
    int64_t memory[2] = {0}, five = 5, found;
    MPI_Win window = lock_window(memory, sizeof memory);
    MPI_Accumulate(&five, 1, MPI_INT64_T, peer, 4, 1, MPI_INT64_T, MPI_SUM, window);
    free_window(&window);
    memcpy(&found, (char *)memory + 4, sizeof found);
    EXPECT(found == 5, "the word is %ld", found);
    expect_carried(sizeof five);
}

/* With osc_rdma_acc_use_amo=0 the whole word around the element is swapped. */
static void window_of_one_int(void)
{
    _Alignas(8) int memory[2] = {7, 0};
    int one = 1, old;
    MPI_Win window = lock_window(&memory[1], sizeof(int));
    for (int target = 0; target < ranks; target++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT, target, 0, MPI_SUM, window);
        MPI_Win_flush(target, window);
    }
    free_window(&window);
    EXPECT(memory[0] == 7 && memory[1] == ranks, "the ints are %d and %d", memory[0], memory[1]);
    expect_carried(sizeof one);
}

/* Must be the first contact: rank 1 has no descriptor to take the call with, for a while. */
static void short_of_descriptors(void)
{
    struct rlimit usual;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    if (rank == 1) {
        REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}) == 0);
        sleep(2);
        REQUIRE(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    } else {
        sleep(1);
    }
    transfer(KIB, 0);
    expect_carried(KIB);
}

/* The child outlives the job's time limit, unless its launcher takes it along. */
static void killed_with_child(void)
{
    transfer(KIB, 0);
    if (rank == 1 && fork() == 0) {
        setsid();
        for (int fd = 0; fd <= STDERR_FILENO; fd++)
            close(fd);
        sleep(40);
        _exit(0);
    }
    if (rank == 1)
        raise(SIGKILL);
    transfer(KIB, 1);
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"many_accumulates", many_accumulates, false},
        {"unaligned_word", unaligned_word, false},
        {"window_of_one_int", window_of_one_int, true},
        {"short_of_descriptors", short_of_descriptors, true},
        {"killed_with_child", killed_with_child, true},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
