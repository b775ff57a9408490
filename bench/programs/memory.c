/* What a transport pins and shares, as the kernel reports it, and how long it takes to let go. */
#include "quiet.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BUSY_ROUND_TRIPS = 500, ALLTOALLS = 40, BLOCK = 64 };

static long read_kib(const char *path, const char *key)
{
    char line[256];
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0) {
            fclose(file);
            return strtol(line + strlen(key), NULL, 10);
        }
    fprintf(stderr, "memory: cannot read %s from %s\n", key, path);
    exit(1);
}

/* No collective runs here: it would connect rank 0 to more peers than intended. */
static void measure_pinned(int rank, int ranks)
{
    if (rank >= 2) {
        sleep_until_woken(0);
        greet(0, SHORT_NAP_US);
        sleep_until_woken(0);
        return;
    }
    for (int i = 0; i < BUSY_ROUND_TRIPS; i++) {
        double value = i;
        MPI_Sendrecv_replace(&value, 1, MPI_DOUBLE, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
    }
    if (rank == 1) {
        sleep_until_woken(0);
        return;
    }
    long one_peer = read_kib("/proc/self/status", "VmPin:");
    for (int peer = 2; peer < ranks; peer++) {
        wake(peer, peer + 1);
        greet(peer, SHORT_NAP_US);
    }
    long all_peers = read_kib("/proc/self/status", "VmPin:");
    printf("pinned %ld KiB\n", one_peer);
    if (ranks > 2)
        printf("pinned-per-peer %.1f KiB\n", (double)(all_peers - one_peer) / (ranks - 2));
    wake(1, ranks);
}

/*
 * Every rank sends to every other directly, which MPI_Alltoall would avoid for small blocks. The
 * host's total also covers pages that are allocated but not mapped, unlike a process's own figures.
 */
static void measure_shared(int rank, int ranks, long before)
{
    char out[BLOCK] = {0}, in[ranks][BLOCK];
    MPI_Request requests[ranks][2];
    for (int i = 0; i < ALLTOALLS; i++) {
        for (int peer = 0; peer < ranks; peer++) {
            MPI_Irecv(in[peer], BLOCK, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[peer][0]);
            MPI_Isend(out, BLOCK, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[peer][1]);
        }
        MPI_Waitall(2 * ranks, &requests[0][0], MPI_STATUSES_IGNORE);
    }
    MPI_Allreduce(MPI_IN_PLACE, &before, 1, MPI_LONG, MPI_MIN, MPI_COMM_WORLD);
    if (rank == 0)
        printf("shared %.1f KiB\n", (double)(read_kib("/proc/meminfo", "Shmem:") - before) / ranks);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    int rank, ranks;
    if (argc != 2 || (strcmp(argv[1], "pinned") != 0 && strcmp(argv[1], "shared") != 0)) {
        fputs("usage: mpirun -np N memory pinned|shared\n", stderr);
        return 2;
    }
    long shared_before = read_kib("/proc/meminfo", "Shmem:");
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (strcmp(argv[1], "pinned") == 0)
        measure_pinned(rank, ranks);
    else
        measure_shared(rank, ranks, shared_before);
    struct timespec start, end; /* MPI_Wtime ends with MPI */
    clock_gettime(CLOCK_MONOTONIC, &start);
    MPI_Finalize();
    clock_gettime(CLOCK_MONOTONIC, &end);
    if (rank == 0)
        printf("finalize %.3f s\n",
               (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9);
    return 0;
}
