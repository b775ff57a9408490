/*
 * An 8-byte ping-pong for the script `callgrind`. Rank 0 pauses before each MPI_Recv, so that the
 * answer has arrived and no waiting is counted. There are several dumps, since one late answer
 * spoils a dump.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { DUMPS = 5, ROUND_TRIPS = 256, FEW_ROUND_TRIPS = 64, LONG_PAUSE = 10000 };

/* Callgrind counts inside these two, so the cost of making the calls is included. */
__attribute__((noinline)) static void counted_send(const uint64_t *value, int peer)
{
    MPI_Send(value, sizeof *value, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
}

__attribute__((noinline)) static void counted_receive(uint64_t *value, int peer)
{
    MPI_Recv(value, sizeof *value, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void round_trips(int rank, uint64_t count, useconds_t pause)
{
    for (uint64_t out = 1, in = 0; out <= count; out++) {
        if (rank == 0) {
            counted_send(&out, 1);
            usleep(pause);
        }
        counted_receive(&in, 1 - rank);
        if (in != out) {
            fputs("instructions: a message arrived with wrong data\n", stderr);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        if (rank == 1)
            counted_send(&out, 0);
    }
}

int main(int argc, char **argv)
{
    int rank;
    long pause = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (pause <= 0) {
        fputs("usage: mpirun -np 2 instructions PAUSE_IN_MICROSECONDS\n", stderr);
        return 2;
    }
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CALLGRIND_START_INSTRUMENTATION;
    int count = pause < LONG_PAUSE ? ROUND_TRIPS : FEW_ROUND_TRIPS;
    round_trips(rank, ROUND_TRIPS, pause < LONG_PAUSE ? pause : LONG_PAUSE / 10);
    CALLGRIND_ZERO_STATS;
    for (int i = 0; i < DUMPS; i++) {
        round_trips(rank, count, pause);
        CALLGRIND_DUMP_STATS;
    }
    CALLGRIND_STOP_INSTRUMENTATION;
    if (rank == 0)
        printf("%d\n", count);
    MPI_Finalize();
    return 0;
}
