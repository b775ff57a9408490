/* Windows on the PML's communicators, and the components of Open MPI that it steers them to. */
#include "tagged.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Only so that a failure is reported, instead of hanging the job. */
enum { PATIENCE_S = 10 };

/* It leaves open which component serves the window. */
void windows(void)
{
    enum { SIZE = 100000 };
    struct buffer exposed = incoming(SIZE), out = outgoing(SIZE, rank), in = incoming(SIZE);
    MPI_Win window;
    MPI_Win_create(exposed.bytes, SIZE, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out.bytes, SIZE, MPI_BYTE, peer, 0, SIZE, MPI_BYTE, window);
    exchange(WORLD, peer, SIZE, 0);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, window);
    MPI_Get(in.bytes, SIZE, MPI_BYTE, peer, 0, SIZE, MPI_BYTE, window);
    MPI_Win_unlock(peer, window);
    exchange(WORLD, peer, 8, 0); /* a blocking receive must keep the window served */
    MPI_Win_free(&window);
    expect_message(exposed, SIZE, peer);
    expect_message(in, SIZE, rank);
    release(out);
}

static bool maps_file(const char *name)
{
    char line[4096];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    REQUIRE(maps);
    while (!found && fgets(line, sizeof line, maps))
        found = strstr(line, name);
    fclose(maps);
    return found;
}

/* Each part of an accumulate is one get and one put. */
static void accumulate_in_parts_of(size_t part)
{
    enum { WORDS = 256 * KIB / sizeof(int64_t) };
    int64_t *words = allocate(2 * WORDS * sizeof *words), *addends = words + WORDS;
    MPI_Win window;
    for (int i = 0; i < WORDS; i++) {
        words[i] = i;
        addends[i] = 3 * i + rank;
    }
    MPI_Win_create(words, WORDS * sizeof *words, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    uint64_t before = routed("put", "messages");
    MPI_Accumulate(addends, WORDS, MPI_INT64_T, peer, 0, WORDS, MPI_INT64_T, MPI_SUM, window);
    MPI_Win_fence(0, window);
    uint64_t puts = routed("put", "messages") - before;
    EXPECT(puts == WORDS * sizeof *words / part, "it took %lu puts", puts);
    for (int i = 0; i < WORDS; i++)
        EXPECT(words[i] == 4 * i + peer, "word %d is %ld", i, words[i]);
    MPI_Win_free(&window);
    free(words);
    exchange(WORLD, peer, 8, 0);
}

void long_accumulates(void)
{
    accumulate_in_parts_of(128 * KIB);
}

/* For a job in which osc_rdma_buffer_size stays at 32 KiB, which is Open MPI's default. */
void short_accumulates(void)
{
    accumulate_in_parts_of(4 * KIB);
}

void allocated_windows(void)
{
    int *own, theirs = -1;
    MPI_Win window;
    MPI_Win_allocate(sizeof *own, 1, MPI_INFO_NULL, WORLD, &own, &window);
    *own = rank;
    MPI_Win_fence(0, window);
    MPI_Get(&theirs, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    EXPECT(theirs == peer, "the window holds %d", theirs);
    EXPECT(maps_file("/osc_sm."), "osc/sm does not serve the window");
    MPI_Win_free(&window);
    exchange(WORLD, peer, 8, 0);
}

void allocated_parts_are_aligned(void)
{
    enum { SIZE = 20 };
    char *own;
    MPI_Aint *size;
    int is_set;
    MPI_Win window;
    MPI_Win_allocate(SIZE, 1, MPI_INFO_NULL, WORLD, &own, &window);
    MPI_Win_get_attr(window, MPI_WIN_SIZE, &size, &is_set);
    EXPECT((uintptr_t)own % (rank ? 64 : _Alignof(double)) == 0, "the window begins at %p",
           (void *)own);
    EXPECT(is_set && *size == SIZE, "the window's size is not the one that was asked for");
    MPI_Win_free(&window);
    exchange(WORLD, peer, 8, 0);
}

static MPI_Group group_of_peer(void)
{
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &peer, &group);
    MPI_Group_free(&world);
    return group;
}

/* From the second epoch on, the origin is late. */
void unchecked_epochs(void)
{
    int *own;
    MPI_Win window;
    MPI_Group group = group_of_peer();
    MPI_Win_allocate(sizeof *own, 1, MPI_INFO_NULL, WORLD, &own, &window);
    for (int epoch = 0; epoch < 2; epoch++) {
        *own = -1;
        MPI_Win_post(group, MPI_MODE_NOCHECK, window);
        MPI_Barrier(WORLD);
        MPI_Win_start(group, MPI_MODE_NOCHECK, window);
        usleep(is_sender() ? epoch * 100000 : 0);
        MPI_Put(&epoch, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
        MPI_Win_complete(window);
        int has_ended = 0;
        for (double end = MPI_Wtime() + PATIENCE_S; !has_ended && MPI_Wtime() < end;)
            MPI_Win_test(window, &has_ended);
        REQUIRE(has_ended);
        EXPECT(*own == epoch, "epoch %d ended before its put", epoch);
        MPI_Barrier(WORLD);
    }
    MPI_Win_free(&window);
    MPI_Group_free(&group);
}

/* It needs more than 32 ranks, the last of which post. */
void epochs_of_many(void)
{
    int *own;
    MPI_Win window;
    MPI_Group group = group_of_peer();
    MPI_Win_allocate(sizeof *own, 1, MPI_INFO_NULL, WORLD, &own, &window);
    *own = -1;
    MPI_Win_post(group, 0, window);
    MPI_Win_start(group, 0, window);
    MPI_Put(&rank, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    EXPECT(*own == peer, "the window holds %d", *own);
    MPI_Win_free(&window);
    MPI_Group_free(&group);
}

enum poll { SYNC, FLUSH, FLUSH_ALL, FLUSH_LOCAL, FLUSH_LOCAL_ALL, UNLOCK, UNLOCK_ALL, TEST, POLLS };

static void poll_window(enum poll poll, MPI_Win window)
{
    int has_ended;
    switch (poll) {
    case SYNC:
        MPI_Win_sync(window);
        break;
    case FLUSH:
        MPI_Win_flush(rank, window);
        break;
    case FLUSH_ALL:
        MPI_Win_flush_all(window);
        break;
    case FLUSH_LOCAL:
        MPI_Win_flush_local(rank, window);
        break;
    case FLUSH_LOCAL_ALL:
        MPI_Win_flush_local_all(window);
        break;
    case UNLOCK:
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
        MPI_Win_unlock(rank, window);
        break;
    case UNLOCK_ALL:
        MPI_Win_lock_all(0, window);
        MPI_Win_unlock_all(window);
        break;
    default:
        MPI_Win_test(window, &has_ended);
    }
}

/* A barrier of four has a second round, which rank 0 begins only in a progress call. */
static void poll_beside_barrier(enum poll poll, MPI_Win polled, MPI_Win window,
                                const volatile int *own)
{
    MPI_Request barrier;
    int flag = (int)poll + 1;
    if (rank)
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Ibarrier(WORLD, &barrier);
    for (int other = 1; rank == 0 && other < ranks; other++)
        MPI_Send(NULL, 0, MPI_BYTE, other, 0, WORLD);
    for (double end = MPI_Wtime() + PATIENCE_S; rank == 0 && *own != flag && MPI_Wtime() < end;)
        poll_window(poll, polled);
    EXPECT(rank || *own == flag, "the barrier stood still during polls of kind %d", poll);
    MPI_Wait(&barrier, MPI_STATUS_IGNORE);
    if (rank == 2) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Put(&flag, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
}

void polled_windows(void)
{
    int *own, *unused;
    MPI_Win flags, polled;
    MPI_Group group = group_of_peer();
    REQUIRE(ranks == 4);
    MPI_Win_allocate(sizeof *own, 1, MPI_INFO_NULL, WORLD, &own, &flags);
    MPI_Win_allocate(sizeof *unused, 1, MPI_INFO_NULL, WORLD, &unused, &polled);
    *own = 0;
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, polled);
    for (enum poll poll = SYNC; poll < POLLS; poll++) {
        if (poll == UNLOCK)
            MPI_Win_unlock_all(polled);
        if (poll == TEST)
            MPI_Win_post(group, 0, polled);
        poll_beside_barrier(poll, polled, flags, own);
        MPI_Barrier(WORLD);
    }
    MPI_Win_start(group, 0, polled);
    MPI_Win_complete(polled);
    MPI_Win_wait(polled);
    MPI_Win_free(&polled);
    MPI_Win_free(&flags);
    MPI_Group_free(&group);
}

/* Each atomic touches 8 more bytes of a buffer that osc/rdma takes for the window. */
static void use_window_once(void)
{
    enum { ATOMICS = 16 * 1024 };
    int64_t word = 0, one = 1, old = 0;
    MPI_Win window;
    MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < ATOMICS; i++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, peer, 0, MPI_SUM, window);
        MPI_Win_flush(peer, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    EXPECT(old == ATOMICS - 1 && word == ATOMICS, "the sum is %ld", word);
}

void freed_windows(void)
{
    enum { WINDOWS = 24 };
    use_window_once();
    uint64_t before = process_status("RssAnon");
    for (int i = 0; i < WINDOWS; i++)
        use_window_once();
    uint64_t after = process_status("RssAnon");
    EXPECT(after < before + WINDOWS * (32 * KIB), "each window left %lu KiB behind",
           (after - before) / WINDOWS / KIB);
    EXPECT(counter("atomics") > 0, "vbuf carried no atomics");
}

/*
 * For osc/pt2pt, which applies its messages in the order of their callbacks. Each accumulate
 * overwrites half of the one before. A target that pauses leaves arrivals to its service thread.
 */
void accumulates_keep_order(void)
{
    enum { WORDS = 200000 };
    static const int64_t pair[2] = {1, 0};
    int64_t *words = calloc(WORDS + 1, sizeof *words);
    MPI_Win window;
    MPI_Request barrier;
    REQUIRE(words);
    MPI_Win_create(words, (WORDS + 1) * sizeof *words, sizeof *words, MPI_INFO_NULL, WORLD,
                   &window);
    if (is_sender()) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, window);
        for (int i = 0; i < WORDS; i++)
            MPI_Accumulate(pair, 2, MPI_INT64_T, peer, i, 2, MPI_INT64_T, MPI_REPLACE, window);
        MPI_Win_unlock(peer, window);
    }
    MPI_Ibarrier(WORLD, &barrier);
    for (int is_over = 0; !is_over; usleep(200))
        MPI_Test(&barrier, &is_over, MPI_STATUS_IGNORE);
    MPI_Win_free(&window);
    int swapped = 0;
    for (int i = 0; !is_sender() && i < WORDS; i++)
        swapped += words[i] != 1;
    EXPECT(!swapped, "%d accumulates came before an earlier one", swapped);
    free(words);
    expect_carried(WORDS * sizeof pair);
}
