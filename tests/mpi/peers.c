/* Traffic among any number of ranks, by whichever route vbuf picks. */
#include "check.h"

#include <signal.h>
#include <stdlib.h>

/* Every rank posts to every other before it waits, so connection requests cross. */
static void first_contact(void)
{
    enum { SIZE = 1000 };
    char *out = allocate(SIZE), *in = allocate(SIZE);
    MPI_Request *requests = allocate(ranks * sizeof(MPI_Request));
    fill(out, SIZE, rank);
    for (int to = 0; to < ranks; to++)
        MPI_Isend(out, SIZE, MPI_BYTE, to, 0, MPI_COMM_WORLD, &requests[to]);
    for (int from = 0; from < ranks; from++) {
        MPI_Recv(in, SIZE, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify(in, SIZE, from);
    }
    MPI_Waitall(ranks, requests, MPI_STATUSES_IGNORE);
    expect_carried((uint64_t)SIZE * ranks * (ranks - 1));
    EXPECT(link_is("none") || counter("connections") == (uint64_t)ranks - 1,
           "%lu connections for %d peers", counter("connections"), ranks - 1);
    EXPECT(counter("reconnections") == 0, "a connection was made twice");
    free(requests);
    free(out);
    free(in);
}

static void all_to_all_sizes(void)
{
    static const size_t blocks[] = {4000, 8, 20000, 100000};
    uint64_t bytes = 0;
    for (size_t i = 0; i < COUNT(blocks); i++) {
        all_to_all(blocks[i]);
        bytes += blocks[i];
    }
    expect_carried(bytes * ranks * (ranks - 1) / 2); /* half may go by another BTL */
}

/* For a job with more peers than btl_vbuf_max_connections allows. */
static void few_connections(void)
{
    enum { MOST = 4 };
    all_to_all_sizes();
    EXPECT(job_total(counter("idle_closes")) > 0, "no idle connection was closed");
    EXPECT(counter("connections") <= MOST, "%lu connections", counter("connections"));
}

static void collectives(void)
{
    enum { WORDS = 30000 };
    uint64_t *words = allocate(WORDS * sizeof *words);
    for (uint64_t i = 0; i < WORDS; i++)
        words[i] = i * (rank + 1);
    MPI_Allreduce(MPI_IN_PLACE, words, WORDS, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (uint64_t i = 0; i < WORDS; i++)
        EXPECT(words[i] == i * ranks * (ranks + 1) / 2, "wrong sum at %lu", i);
    if (rank == ranks - 1)
        fill(words, WORDS * sizeof *words, 0);
    MPI_Bcast(words, WORDS, MPI_UINT64_T, ranks - 1, MPI_COMM_WORLD);
    verify(words, WORDS * sizeof *words, 0);
    expect_carried(WORDS * sizeof *words);
    free(words);
}

static void all_killed(void)
{
    MPI_Barrier(MPI_COMM_WORLD); /* rank 0 has reported the checks before */
    raise(SIGKILL);
}

/* The survivor has a message that only its dead peer could take. */
static void peer_killed(void)
{
    if (rank == 1)
        raise(SIGKILL);
    for (;;)
        exchange(MPI_COMM_WORLD, peer, MIB, 0);
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"first_contact", first_contact, true}, {"all_to_all", all_to_all_sizes, false},
        {"collectives", collectives, false},    {"all_killed", all_killed, true},
        {"peer_killed", peer_killed, true},     {"few_connections", few_connections, true},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
