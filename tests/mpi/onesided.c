/* One-sided communication. Each rank works on the window of the next. */
#include "check.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum flavour { CREATED, ALLOCATED, DYNAMIC, SHARED };
enum epoch { FENCE, POST_START, LOCK, LOCK_ALL, EPOCHS };
enum { LARGEST = 300000 };

struct window {
    MPI_Win handle;
    MPI_Comm comm;
    enum flavour flavour;
    char *memory;
    int self, next, previous;
    MPI_Aint base; /* of the next rank's memory */
};

static struct window open_window(enum flavour flavour, size_t size)
{
    struct window window = {.flavour = flavour};
    int members;
    if (flavour == SHARED)
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &window.comm);
    else
        MPI_Comm_dup(MPI_COMM_WORLD, &window.comm);
    MPI_Comm_rank(window.comm, &window.self);
    MPI_Comm_size(window.comm, &members);
    window.next = (window.self + 1) % members;
    window.previous = (window.self + members - 1) % members;

    MPI_Aint bytes = (MPI_Aint)size;
    switch (flavour) {
    case CREATED:
        window.memory = allocate(size);
        MPI_Win_create(window.memory, bytes, 1, MPI_INFO_NULL, window.comm, &window.handle);
        break;
    case ALLOCATED:
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, window.comm, &window.memory, &window.handle);
        break;
    case SHARED:
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, window.comm, &window.memory,
                                &window.handle);
        break;
    case DYNAMIC:
        window.memory = allocate(size);
        MPI_Win_create_dynamic(MPI_INFO_NULL, window.comm, &window.handle);
        MPI_Win_attach(window.handle, window.memory, bytes);
        MPI_Get_address(window.memory, &window.base);
        MPI_Sendrecv_replace(&window.base, 1, MPI_AINT, window.previous, 0, window.next, 0,
                             window.comm, MPI_STATUS_IGNORE);
    }
    memset(window.memory, 0, size);
    MPI_Barrier(window.comm);
    return window;
}

static void close_window(struct window *window)
{
    MPI_Barrier(window->comm);
    if (window->flavour == DYNAMIC)
        MPI_Win_detach(window->handle, window->memory);
    MPI_Win_free(&window->handle);
    if (window->flavour == CREATED || window->flavour == DYNAMIC)
        free(window->memory);
    MPI_Comm_free(&window->comm);
}

static void begin_epoch(const struct window *window, enum epoch epoch)
{
    MPI_Barrier(window->comm);
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window->handle);
    } else if (epoch == POST_START) {
        MPI_Group all, origin, target;
        MPI_Comm_group(window->comm, &all);
        MPI_Group_incl(all, 1, &window->previous, &origin);
        MPI_Group_incl(all, 1, &window->next, &target);
        MPI_Win_post(origin, 0, window->handle);
        MPI_Win_start(target, 0, window->handle);
        MPI_Group_free(&all);
        MPI_Group_free(&origin);
        MPI_Group_free(&target);
    } else if (epoch == LOCK) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, window->next, 0, window->handle);
    } else {
        MPI_Win_lock_all(0, window->handle);
    }
}

static void end_epoch(const struct window *window, enum epoch epoch)
{
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
    } else if (epoch == POST_START) {
        MPI_Win_complete(window->handle);
        MPI_Win_wait(window->handle);
    } else if (epoch == LOCK) {
        MPI_Win_unlock(window->next, window->handle);
    } else {
        MPI_Win_unlock_all(window->handle);
    }
    MPI_Barrier(window->comm);
}

static void put_and_get(const struct window *window, enum epoch epoch, size_t size)
{
    enum { OFFSET = 3 };
    char *buffer = allocate(size);
    uint64_t seed = (size * EPOCHS + epoch) * ranks;
    int count = (int)size;
    fill(buffer, size, seed + window->self);
    begin_epoch(window, epoch);
    MPI_Put(buffer, count, MPI_BYTE, window->next, window->base + OFFSET, count, MPI_BYTE,
            window->handle);
    end_epoch(window, epoch);
    verify(window->memory + OFFSET, size, seed + window->previous);

    fill(window->memory + OFFSET, size, ~seed + window->self);
    begin_epoch(window, epoch);
    MPI_Get(buffer, count, MPI_BYTE, window->next, window->base + OFFSET, count, MPI_BYTE,
            window->handle);
    end_epoch(window, epoch);
    verify(buffer, size, ~seed + window->next);
    free(buffer);
}

static void accumulate(const struct window *window)
{
    enum { WORDS = 1000 };
    int64_t addends[WORDS], fetched[WORDS], *words = (int64_t *)window->memory;
    int64_t one = 1, zero = 0, swapped_in = 77, added, refused, swapped;
    MPI_Win handle = window->handle;
    int target = window->next;
    for (int i = 0; i < WORDS; i++) {
        words[i] = i;
        addends[i] = 2 * i;
    }
    begin_epoch(window, LOCK_ALL);
    MPI_Accumulate(addends, WORDS, MPI_INT64_T, target, window->base, WORDS, MPI_INT64_T, MPI_SUM,
                   handle);
    MPI_Get_accumulate(addends, WORDS, MPI_INT64_T, fetched, WORDS, MPI_INT64_T, target,
                       window->base, WORDS, MPI_INT64_T, MPI_SUM, handle);
    MPI_Win_flush(target, handle);
    MPI_Fetch_and_op(&one, &added, MPI_INT64_T, target, window->base, MPI_SUM, handle);
    MPI_Win_flush(target, handle);
    MPI_Compare_and_swap(&zero, &zero, &refused, MPI_INT64_T, target, window->base, handle);
    MPI_Win_flush(target, handle);
    MPI_Compare_and_swap(&swapped_in, &one, &swapped, MPI_INT64_T, target, window->base, handle);
    end_epoch(window, LOCK_ALL);
    EXPECT(added == 0 && refused == 1 && swapped == 1 && words[0] == swapped_in,
           "atomics fetched %ld, %ld and %ld, and left %ld", added, refused, swapped, words[0]);
    for (int i = 1; i < WORDS; i++)
        EXPECT(fetched[i] == 3 * i && words[i] == 5 * i, "word %d was %ld and is %ld", i,
               fetched[i], words[i]);
}

static void use_window(enum flavour flavour)
{
    static const size_t sizes[] = {1, 5000, LARGEST};
    struct window window = open_window(flavour, MIB);
    for (enum epoch epoch = FENCE; epoch < EPOCHS; epoch++)
        for (size_t i = 0; i < COUNT(sizes); i++)
            put_and_get(&window, epoch, sizes[i]);
    accumulate(&window);
    close_window(&window);
}

static void exercise(enum flavour flavour)
{
    use_window(flavour);
    /* Open MPI maps the memory that it allocated into the node's other ranks, and needs no BTL. */
    if (flavour == SHARED || (flavour == ALLOCATED && link_is("shm")))
        return;
    uint64_t least = EPOCHS * LARGEST;
    EXPECT(routed("put", "bytes") >= least && routed("get", "bytes") >= least,
           "only %lu bytes were put and %lu got without a copy", routed("put", "bytes"),
           routed("get", "bytes"));
}

static void created(void)
{
    exercise(CREATED);
}

static void allocated(void)
{
    exercise(ALLOCATED);
}

static void dynamic(void)
{
    exercise(DYNAMIC);
}

/* All ranks look up rank 0's regions at once, while it attaches and detaches another. */
static void regions_change(void)
{
    int rounds = link_is("shm") ? 200 : 5;
    struct window window = open_window(DYNAMIC, sizeof(int64_t));
    char *other = map_pages(64 * KIB);
    int64_t one = 1, *word = (int64_t *)window.memory;
    MPI_Aint address;
    MPI_Get_address(word, &address);
    MPI_Bcast(&address, 1, MPI_AINT, 0, window.comm);
    begin_epoch(&window, LOCK_ALL);
    for (int round = 0; round < rounds; round++) {
        MPI_Win_attach(window.handle, other, 64 * KIB);
        MPI_Accumulate(&one, 1, MPI_INT64_T, 0, address, 1, MPI_INT64_T, MPI_SUM, window.handle);
        MPI_Win_flush(0, window.handle);
        MPI_Win_detach(window.handle, other);
    }
    end_epoch(&window, LOCK_ALL);
    EXPECT(*word == (rank == 0 ? rounds * ranks : 0), "the word is %ld", *word);
    expect_carried(sizeof one);
    close_window(&window);
}

/* Rank 0 counts in one region, while rank 1 keeps moving it about in osc/rdma's table. */
static void regions_move(void)
{
    int rounds = link_is("shm") ? 20000 : 20, done = 0;
    char *pages = map_pages(64 * KIB), *counted = pages + 32 * KIB;
    MPI_Aint address;
    MPI_Request end;
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, counted, sizeof(int64_t));
    MPI_Get_address(counted, &address);
    MPI_Bcast(&address, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
    for (int64_t i = 0, one = 1, old; rank == 0 && i < rounds; i++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 1, address, MPI_SUM, window);
        MPI_Win_flush(1, window);
        EXPECT(old == i, "addition %ld found %ld", i, old);
    }
    MPI_Ibarrier(MPI_COMM_WORLD, &end);
    while (!done) {
        MPI_Win_attach(window, pages, sizeof(int64_t));
        MPI_Test(&end, &done, MPI_STATUS_IGNORE);
        MPI_Win_detach(window, pages);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    expect_carried(sizeof(int64_t));
}

/* The steps by which osc/rdma locks a window's regions, made by the program on its own words. */
static void own_lock_word(void)
{
    struct window window = open_window(CREATED, 3 * sizeof(int64_t));
    const int64_t zero = 0, one = 1, exclusive = INT64_MIN;
    int64_t fetched, count;
    int target = window.next;
    begin_epoch(&window, LOCK);
    for (int way = 0; way < 3; way++) {
        MPI_Compare_and_swap(&exclusive, &zero, &fetched, MPI_INT64_T, target, 0, window.handle);
        if (way == 0)
            MPI_Get(&count, 1, MPI_INT64_T, target, 16, 1, MPI_INT64_T, window.handle);
        else
            MPI_Fetch_and_op(&one, &count, MPI_INT64_T, target, 16, way == 1 ? MPI_NO_OP : MPI_MAX,
                             window.handle);
        MPI_Win_flush(target, window.handle);
        MPI_Fetch_and_op(&one, &fetched, MPI_INT64_T, target, 0, MPI_SUM, window.handle);
        MPI_Win_flush(target, window.handle);
        EXPECT(fetched == exclusive, "after read %d the word seemed to be %ld", way, fetched);
        MPI_Fetch_and_op(&zero, &fetched, MPI_INT64_T, target, 0, MPI_REPLACE, window.handle);
    }
    end_epoch(&window, LOCK);
    expect_carried(sizeof one);
    close_window(&window);
}

/* The calls that name no target also cover one that was locked by itself, before and after. */
static void flushed_locks(void)
{
    static const enum epoch epochs[] = {LOCK, LOCK_ALL, LOCK};
    struct window window = open_window(CREATED, sizeof(int64_t));
    *(int64_t *)window.memory = window.self;
    for (size_t i = 0; i < COUNT(epochs); i++) {
        int late = 0;
        begin_epoch(&window, epochs[i]);
        static int64_t got[40];
        for (size_t round = 0; round < COUNT(got); round++) {
            got[round] = -1;
            MPI_Get(&got[round], 1, MPI_INT64_T, window.next, 0, 1, MPI_INT64_T, window.handle);
            (round % 2 ? MPI_Win_flush_all : MPI_Win_flush_local_all)(window.handle);
            late += got[round] != window.next;
        }
        end_epoch(&window, epochs[i]);
        EXPECT(!late, "%d gets of epoch %zu ended after their flush", late, i);
    }
    expect_carried(sizeof(int64_t));
    close_window(&window);
}

static void by_messages(void)
{
    use_window(DYNAMIC);
    expect_carried(2 * EPOCHS * LARGEST * ranks);
}

static void shared(void)
{
    exercise(SHARED);
}

/* The owner, its node mates and remote ranks all draw tickets from one word. */
static void one_word(void)
{
    int draws = link_is("shm") ? 2000 : 25;
    struct window window = open_window(CREATED, sizeof(int64_t));
    int64_t one = 1, total = (int64_t)draws * ranks;
    int *drawn = allocate(total * sizeof *drawn);
    begin_epoch(&window, LOCK_ALL);
    for (int i = 0; i < draws; i++) {
        int64_t ticket;
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window.handle);
        MPI_Win_flush(0, window.handle);
        REQUIRE(ticket >= 0 && ticket < total);
        drawn[ticket]++;
    }
    end_epoch(&window, LOCK_ALL);
    MPI_Allreduce(MPI_IN_PLACE, drawn, (int)total, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int64_t ticket = 0; ticket < total; ticket++)
        EXPECT(drawn[ticket] == 1, "ticket %ld was drawn %d times", ticket, drawn[ticket]);
    uint64_t by_adapter = job_total(counter("atomics_by_adapter"));
    uint64_t served = job_total(counter("atomics_served")) + by_adapter;
    EXPECT((by_adapter > 0) == (getenv("EXPECT_ADAPTER_ATOMICS") != NULL),
           "adapters did %lu atomics", by_adapter);
    EXPECT(link_is("shm") || served >= (uint64_t)draws, "vbuf served %lu atomics", served);
    expect_carried(sizeof one);
    close_window(&window);
    free(drawn);
}

/* Rank 1 stays outside MPI until rank 0's second epoch tells it that the first has ended. */
static void computing_target(void)
{
    struct window window = open_window(CREATED, 2 * sizeof(int64_t));
    _Atomic int64_t *words = (_Atomic int64_t *)window.memory;
    if (rank == 0) {
        int64_t five = 5, fetched;
        for (MPI_Aint word = 0; word < 2; word++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.handle);
            MPI_Fetch_and_op(&five, &fetched, MPI_INT64_T, 1, word * 8, MPI_SUM, window.handle);
            MPI_Win_unlock(1, window.handle);
        }
    } else if (rank == 1) {
        for (time_t deadline = time(NULL) + 30; words[1] == 0 && time(NULL) < deadline;)
            continue;
        EXPECT(words[0] == 5 && words[1] == 5, "the lock waited for its target to call MPI");
    }
    expect_carried(sizeof *words);
    close_window(&window);
}

/* For a job in which the window cannot be reached without a copy. */
static void copied_window(void)
{
    struct window window = open_window(CREATED, 16 * MIB);
    put_and_get(&window, LOCK, 100);
    put_and_get(&window, FENCE, 3 * MIB);
    accumulate(&window);
    close_window(&window);
    EXPECT(routed("copy", "bytes") >= 6 * MIB, "%lu bytes were copied", routed("copy", "bytes"));
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"created", created, false},
        {"allocated", allocated, false},
        {"dynamic", dynamic, false},
        {"regions_change", regions_change, false},
        {"regions_move", regions_move, true},
        {"own_lock_word", own_lock_word, false},
        {"flushed_locks", flushed_locks, false},
        {"by_messages", by_messages, true},
        {"shared", shared, false},
        {"one_word", one_word, false},
        {"computing_target", computing_target, false},
        {"copied_window", copied_window, true},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
