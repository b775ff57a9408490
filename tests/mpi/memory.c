/* How much memory vbuf pins and shares, by its own account and by the kernel's. */
#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static void greet(int other)
{
    for (int tag = 0; tag < 4 && (rank == 0 || rank == other); tag++)
        exchange(MPI_COMM_WORLD, rank == 0 ? other : 0, 8, tag);
}

/* Rank 0 always calls first: its first queued send makes a pool slab, which is no peer's cost. */
static void meet(int other)
{
    if (rank == 0)
        MPI_Send(NULL, 0, MPI_BYTE, other, 0, MPI_COMM_WORLD);
    else if (rank == other)
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    greet(other);
}

static void pinned_per_peer(void)
{
    meet(1);
    uint64_t first = process_status("VmPin");
    for (int other = 2; other < ranks; other++)
        meet(other);
    if (rank == 0) {
        uint64_t further = process_status("VmPin") - first;
        printf("  VmPin: %lu bytes for one peer, %lu more for another %d\n", first, further,
               ranks - 2);
        EXPECT(first > 0 && first <= 4 * MIB, "one peer pins too much, or nothing");
        EXPECT(further <= (ranks - 2) * 32 * KIB, "further quiet peers pin too much");
    }
    expect_carried(64 * (ranks - 1));
}

/* This process's share of the resident pages of vbuf's segments. */
static uint64_t resident_shared_bytes(void)
{
    char line[512];
    bool in_segment = false;
    uint64_t bytes = 0;
    FILE *maps = fopen("/proc/self/smaps", "r");
    REQUIRE(maps);
    while (fgets(line, sizeof line, maps)) {
        in_segment |= strstr(line, "/memfd:vbuf") != NULL;
        if (in_segment && strncmp(line, "Pss:", 4) == 0) {
            bytes += strtoull(line + 4, NULL, 10) * KIB;
            in_segment = false;
        }
    }
    fclose(maps);
    return bytes;
}

static void shared_per_rank(void)
{
    enum { ROUNDS = 20 }; /* enough for every peer to ask for a ring */
    for (int step = 0; step < ROUNDS * ranks; step++)
        exchange(MPI_COMM_WORLD, (step + ranks - rank) % ranks, 200, step);
    expect_carried(ROUNDS * 200 * ranks * (ranks - 1));
    uint64_t resident = job_total(resident_shared_bytes()) / ranks;
    if (rank == 0)
        printf("  %lu bytes of shared memory are resident for each of %d ranks\n", resident, ranks);
    EXPECT(resident > 0 && resident <= 8 * MIB, "too much is resident, or nothing");
    EXPECT(counter("shared_bytes") <= 8 * MIB, "shared_bytes is %lu", counter("shared_bytes"));
}

static void expect_within_budget(void)
{
    struct rlimit memlock;
    REQUIRE(getrlimit(RLIMIT_MEMLOCK, &memlock) == 0);
    const char *chosen = getenv("OMPI_MCA_btl_vbuf_max_pinned");
    uint64_t budget = chosen ? strtoull(chosen, NULL, 10) : memlock.rlim_cur;
    uint64_t peak = counter("pinned_peak_bytes"), pinned = process_status("VmPin");
    EXPECT(peak <= budget && pinned <= peak,
           "the budget is %lu, the peak %lu, and the kernel counts %lu", budget, peak, pinned);
}

static void large_message(void)
{
    if (rank < 2)
        transfer(32 * MIB, 0);
    expect_carried(32 * MIB);
    expect_within_budget();
}

static void large_all_to_all(void)
{
    all_to_all(2 * MIB);
    expect_carried(2 * MIB * ranks * (ranks - 1));
    expect_within_budget();
}

/* For a budget of 8 MiB: more buffers than it holds, each of which fits. */
static void eviction(void)
{
    enum { BUFFERS = 12 };
    char *buffers = map_pages(2 * MIB * BUFFERS);
    for (int i = 0; i < BUFFERS; i++)
        transfer_in(buffers + 2 * MIB * i, MIB, 0);
    EXPECT(counter("cache_evictions") > 0, "nothing was evicted");
    EXPECT(zero_copied("bytes") >= BUFFERS * MIB * ranks / 2, "it copied before evicting");
    expect_within_budget();
    munmap(buffers, 2 * MIB * BUFFERS);
}

static uint64_t pool_at_peak;

static bool pool_has_shrunk(void)
{
    return counter("pool_bytes") <= pool_at_peak / 2;
}

static void pool_shrinks(void)
{
    enum { BURST = 200, SIZE = 20000 };
    static char buffer[SIZE];
    MPI_Request requests[BURST];
    exchange(MPI_COMM_WORLD, peer, 8, 0);
    if (rank % 2 == 0) {
        uint64_t before = counter("pool_bytes");
        fill(buffer, SIZE, 0);
        for (int i = 0; i < BURST; i++)
            MPI_Isend(buffer, SIZE, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
        pool_at_peak = counter("pool_bytes");
        MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
        EXPECT(pool_at_peak > before, "the burst did not grow the pool");
        EXPECT(wait_until(pool_has_shrunk, 30), "the pool went from %lu to %lu and stays at %lu",
               before, pool_at_peak, counter("pool_bytes"));
    } else {
        sleep(1);
        for (int i = 0; i < BURST; i++) {
            memset(buffer, 0, SIZE);
            MPI_Recv(buffer, SIZE, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            verify(buffer, SIZE, 0);
        }
    }
    exchange(MPI_COMM_WORLD, peer, SIZE, 0);
    expect_carried((uint64_t)BURST * SIZE);
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"pinned_per_peer", pinned_per_peer, true},
        {"shared_per_rank", shared_per_rank, true},
        {"large_message", large_message, false},
        {"large_all_to_all", large_all_to_all, false},
        {"eviction", eviction, true},
        {"pool_shrinks", pool_shrinks, true},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
