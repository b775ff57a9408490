/* The traffic that mpibench times. Nothing here knows which transport carries it. */
#include "mpibench.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, ACK_TAG = 100 };

/* Buffers */

static size_t mapped_bytes(const struct trial *t)
{
    return t->stride * t->buffers;
}

static uint8_t *map_touched(size_t bytes)
{
    uint8_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        fail("no memory for %zu bytes of buffers", bytes);
    return memset(memory, 0xff, bytes);
}

void map_buffers(struct trial *t, int buffers, long messages)
{
    t->stride = t->size ? ((size_t)t->size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE : CACHE_LINE;
    t->buffers = buffers;
    t->messages = messages;
    t->out = map_touched(mapped_bytes(t));
    t->in = map_touched(mapped_bytes(t));
}

static void unmap_buffers(struct trial *t)
{
    munmap(t->out, mapped_bytes(t));
    munmap(t->in, mapped_bytes(t));
}

static int buffers_in_span(const struct trial *t, int most)
{
    size_t fit = t->span / (t->size > CACHE_LINE ? t->size : CACHE_LINE);
    return fit < 1 ? 1 : fit > (size_t)most ? most : (int)fit;
}

void trial_close(struct trial *t)
{
    unmap_buffers(t);
    for (int i = 0; i < t->threads; i++)
        MPI_Comm_free(&t->thread_comms[i]);
    if (t->flag)
        MPI_Win_free(&t->flag_window);
}

/* Ping-pong */

static void open_ping_pong(struct trial *t)
{
    map_buffers(t, 1, 2);
}

static inline void ping_pong(struct trial *t, size_t offset)
{
    int peer = 1 - t->rank;
    uint8_t mark = t->step++, *out = t->out + offset, *in = t->in + offset;
    if (t->rank == 0)
        MPI_Send(stamp(out, t->size, mark), t->size, MPI_BYTE, peer, DATA_TAG, t->comm);
    MPI_Recv(in, t->size, MPI_BYTE, peer, DATA_TAG, t->comm, MPI_STATUS_IGNORE);
    check(in, t->size, mark);
    if (t->rank == 1)
        MPI_Send(stamp(out, t->size, mark), t->size, MPI_BYTE, peer, DATA_TAG, t->comm);
}

void run_latency(struct trial *t, long steps)
{
    while (steps--)
        ping_pong(t, 0);
}

static void open_fresh(struct trial *t)
{
    map_buffers(t, buffers_in_span(t, 4096), 2);
    t->max_steps = t->buffers;
}

static void replace_buffers(struct trial *t)
{
    unmap_buffers(t);
    open_fresh(t);
}

static void run_fresh(struct trial *t, long steps)
{
    for (long i = 0; i < steps; i++)
        ping_pong(t, i * t->stride);
}

/* Both ranks send and receive one range whole, so a cache has seen it before its pieces. */
static void open_pieces(struct trial *t)
{
    if (t->size > INT32_MAX / 8)
        fail("pieces: %d bytes is too large", t->size);
    map_buffers(t, 4, 2);
    struct trial whole = *t;
    whole.size = (int)mapped_bytes(t);
    ping_pong(&whole, 0);
    t->step = whole.step;
}

static void run_pieces(struct trial *t, long steps)
{
    const size_t prime = 100003;
    while (steps--)
        ping_pong(t, t->step * prime % (mapped_bytes(t) - t->size));
}

/* Windows of non-blocking messages */

static void open_stream(struct trial *t)
{
    int window = buffers_in_span(t, MAX_WINDOW);
    map_buffers(t, window, window);
}

static void open_both_ways(struct trial *t)
{
    open_stream(t);
    t->messages *= 2;
}

static inline void exchange_window(struct trial *t, bool sends, bool receives)
{
    MPI_Request requests[2 * MAX_WINDOW];
    int peer = 1 - t->rank, posted = 0;
    for (int i = 0; receives && i < t->buffers; i++)
        MPI_Irecv(t->in + i * t->stride, t->size, MPI_BYTE, peer, DATA_TAG, t->comm,
                  &requests[posted++]);
    for (int i = 0; sends && i < t->buffers; i++)
        MPI_Isend(stamp(t->out + i * t->stride, t->size, t->step + i), t->size, MPI_BYTE, peer,
                  DATA_TAG, t->comm, &requests[posted++]);
    MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; receives && i < t->buffers; i++)
        check(t->in + i * t->stride, t->size, t->step + i);
    t->step++;
}

static void run_stream(struct trial *t, long steps)
{
    while (steps--) {
        exchange_window(t, t->rank == 0, t->rank == 1);
        if (t->rank == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, ACK_TAG, t->comm, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, 0, ACK_TAG, t->comm);
    }
}

static void run_both_ways(struct trial *t, long steps)
{
    while (steps--)
        exchange_window(t, true, true);
}

/* A stream for each thread, on a communicator of its own */

struct stream {
    struct trial trial;
    long steps;
    pthread_t thread;
};

static void open_threads(struct trial *t)
{
    int buffers = buffers_in_span(t, MAX_WINDOW) * t->threads;
    map_buffers(t, buffers, buffers);
    for (int i = 0; i < t->threads; i++)
        MPI_Comm_dup(t->comm, &t->thread_comms[i]);
}

static void *stream_thread(void *argument)
{
    struct stream *stream = argument;
    struct trial private = stream->trial; /* off the cache lines of the other threads */
    run_stream(&private, stream->steps);
    return NULL;
}

static void run_threads(struct trial *t, long steps)
{
    struct stream streams[MAX_THREADS];
    for (int i = 0; i < t->threads; i++) {
        streams[i] = (struct stream){.trial = *t, .steps = steps};
        struct trial *share = &streams[i].trial;
        share->comm = t->thread_comms[i];
        share->buffers /= t->threads;
        share->out += i * mapped_bytes(share);
        share->in += i * mapped_bytes(share);
        if (pthread_create(&streams[i].thread, NULL, stream_thread, &streams[i]) != 0)
            fail("cannot start a thread");
    }
    for (int i = 0; i < t->threads; i++)
        pthread_join(streams[i].thread, NULL);
    t->step += steps;
}

/* All ranks */

static void open_alltoall(struct trial *t)
{
    map_buffers(t, t->ranks, (long)t->ranks * (t->ranks - 1));
}

static void run_alltoall(struct trial *t, long steps)
{
    for (; steps--; t->step++) {
        for (int i = 0; i < t->ranks; i++)
            stamp(t->out + (size_t)i * t->size, t->size, t->step + t->rank);
        MPI_Alltoall(t->out, t->size, MPI_BYTE, t->in, t->size, MPI_BYTE, t->comm);
        for (int i = 0; i < t->ranks; i++)
            check(t->in + (size_t)i * t->size, t->size, t->step + i);
    }
}

/* Lists the neighbours on a periodic 3D grid so that the k-th from either end are opposite. */
static void open_grid(struct trial *t, bool faces_only)
{
    int extent[3] = {0}, count = 0;
    MPI_Dims_create(t->ranks, 3, extent);
    for (int direction = 0; direction < 27; direction++) {
        int neighbour = 0, axes_moved = 0;
        for (int axis = 0, digits = direction, scale = 1; axis < 3; axis++, digits /= 3) {
            int move = digits % 3 - 1;
            neighbour += (t->rank / scale + extent[axis] + move) % extent[axis] * scale;
            scale *= extent[axis];
            axes_moved += move != 0;
        }
        if (axes_moved == 1 || (axes_moved > 1 && !faces_only))
            t->neighbours[count++] = neighbour;
    }
    map_buffers(t, count, (long)count * t->ranks);
}

static void open_halo(struct trial *t)
{
    open_grid(t, true);
}

static void open_halo26(struct trial *t)
{
    open_grid(t, false);
}

static void run_halo(struct trial *t, long steps)
{
    MPI_Request requests[2 * MAX_NEIGHBOURS];
    int count = t->buffers;
    for (; steps--; t->step++) {
        for (int i = 0; i < count; i++)
            MPI_Irecv(t->in + i * t->stride, t->size, MPI_BYTE, t->neighbours[i], count - 1 - i,
                      t->comm, &requests[i]);
        for (int i = 0; i < count; i++)
            MPI_Isend(stamp(t->out + i * t->stride, t->size, t->step + t->rank), t->size, MPI_BYTE,
                      t->neighbours[i], i, t->comm, &requests[count + i]);
        MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < count; i++)
            check(t->in + i * t->stride, t->size, t->step + t->neighbours[i]);
    }
}

/* What the host can do with no transport at all */

static void open_bare_latency(struct trial *t)
{
    MPI_Aint bytes;
    int unit;
    uint8_t *shared;
    open_ping_pong(t);
    MPI_Win_allocate_shared(2 * CACHE_LINE, 1, MPI_INFO_NULL, t->comm, &shared, &t->flag_window);
    MPI_Win_shared_query(t->flag_window, 0, &bytes, &unit, &shared);
    t->flag = (_Atomic uint64_t *)(shared + -(uintptr_t)shared % CACHE_LINE);
    atomic_store(t->flag, 0);
}

static void run_bare_latency(struct trial *t, long steps)
{
    for (; steps--; t->step++) {
        uint64_t turn = 2 * t->step + t->rank;
        while (atomic_load_explicit(t->flag, memory_order_acquire) != turn)
            continue;
        memcpy(t->in, t->out, t->size);
        atomic_store_explicit(t->flag, turn + 1, memory_order_release);
    }
}

static void run_bare_bandwidth(struct trial *t, long steps)
{
    while (t->rank == 0 && steps--)
        for (int i = 0; i < t->buffers; i++)
            memcpy(t->in + i * t->stride, t->out + i * t->stride, t->size);
}

#define ON_WINDOW(name, help, kind)                                                        \
    {                                                                                      \
        name, help, STEP_US, .variant = (kind), .open = open_window, .run = run_one_sided, \
                             .close = close_window                                         \
    }
#define ONE_SIDED(name, call, access)                                              \
    ON_WINDOW(name, call " and a flush, on a window from MPI_Win_create", access), \
        ON_WINDOW(name "-alloc", "the same, from MPI_Win_allocate", (access) | ALLOCATED)

#define BESIDE_PEER(name, help, kind)                                                      \
    {                                                                                      \
        name, help, WAITED_US, .variant = (kind), .open = open_overlap, .run = run_overlap \
    }
#define OVERLAP(name, call, kind)                                                   \
    BESIDE_PEER(name "-usual", call ", while the peer has posted and waits", kind), \
        BESIDE_PEER(name "-paused", "the same, and the peer computes afterwards",   \
                    (kind) | PEER_COMPUTES | PEER_WAITS_FIRST),                     \
        BESIDE_PEER(name "-overlap", "the same, while the peer computes", (kind) | PEER_COMPUTES)

const struct pattern patterns[] = {
    {"latency", "half of a ping-pong", HALF_STEP_US, .open = open_ping_pong, .run = run_latency},
    {"rewritten", "latency, with every byte written before and read after", HALF_STEP_US,
     .open = open_ping_pong, .run = run_rewritten},
    {"exchange", "the same for a message each way at once", STEP_US, .open = open_ping_pong,
     .run = run_exchange},
    {"first", "latency over the job's first 1,000 messages; name it first", HALF_STEP_US,
     .only_steps = 500, .open = open_ping_pong, .run = run_latency},
    {"strided", "latency, with every other double of both buffers", HALF_STEP_US,
     .open = open_strided, .run = run_strided, .close = close_strided},
    {"fresh", "latency, with buffers that are never reused", HALF_STEP_US, .open = open_fresh,
     .before_batch = replace_buffers, .run = run_fresh},
    {"pieces", "latency, with ever different pieces of a range that was sent whole", HALF_STEP_US,
     .open = open_pieces, .run = run_pieces},
    {"bandwidth", "windows of up to 64 messages, each window answered", MB_PER_S,
     .open = open_stream, .run = run_stream},
    {"rate", "the same, in messages a second", MESSAGES_PER_S, .open = open_stream,
     .run = run_stream},
    {"both-ways", "bandwidth, summed over both directions at once", MB_PER_S,
     .open = open_both_ways, .run = run_both_ways},
    {"threads1", "rate under MPI_THREAD_MULTIPLE, one thread a rank", MESSAGES_PER_S, .threads = 1,
     .open = open_threads, .run = run_threads},
    {"threads4", "the same, summed over four threads a rank", MESSAGES_PER_S, .threads = 4,
     .open = open_threads, .run = run_threads},
    {"alltoall", "one MPI_Alltoall of all ranks", STEP_US, .all_ranks = true, .open = open_alltoall,
     .run = run_alltoall},
    {"allreduce", "one MPI_Allreduce of fresh doubles among all ranks", STEP_US, .all_ranks = true,
     .open = open_allreduce, .run = run_allreduce},
    {"mingle", "40 exchanges with each rank in turn, but none between 0 and 1", STEP_US,
     .all_ranks = true, .only_steps = 1, .open = open_ping_pong, .run = run_mingle},
    {"halo", "one exchange with 6 neighbours on a periodic grid of all ranks", STEP_US,
     .all_ranks = true, .open = open_halo, .run = run_halo},
    {"halo26", "the same with 26 neighbours", STEP_US, .all_ranks = true, .open = open_halo26,
     .run = run_halo},
    {"posted", "SIZE receives of 8 bytes are posted, then matched in reverse", STEP_US,
     .open = open_reversed, .run = run_posted, .close = close_queue},
    {"unexpected", "SIZE messages of 8 bytes arrive, then are received in reverse", STEP_US,
     .open = open_reversed, .run = run_unexpected, .close = close_queue},
    {"posted-each", "posted, for each message", MESSAGE_NS, .open = open_reversed,
     .run = run_posted, .close = close_queue},
    {"ordered-each", "the same, matched in order, which needs no search", MESSAGE_NS,
     .variant = IN_ORDER, .open = open_reversed, .run = run_posted, .close = close_queue},
    {"unexpected-each", "unexpected, for each message", MESSAGE_NS, .open = open_reversed,
     .run = run_unexpected, .close = close_queue},
    {"posted-tags", "8-byte latency, as the last of SIZE posted receives with other tags",
     HALF_STEP_US, .variant = BY_TAG, .open = open_backlog, .run = run_latency,
     .close = close_backlog},
    {"posted-sources", "the same, with the others waiting for other ranks", HALF_STEP_US,
     .variant = BY_SOURCE, .open = open_backlog, .run = run_on_world, .close = close_backlog},
    {"posted-comms", "the same, with the others on up to 256 other communicators", HALF_STEP_US,
     .variant = BY_COMM, .open = open_backlog, .run = run_latency, .close = close_backlog},
    {"unexpected-tags", "8-byte latency, as the last of SIZE messages with other tags",
     HALF_STEP_US, .variant = UNEXPECTED | BY_TAG, .open = open_backlog, .run = run_latency,
     .close = close_backlog},
    {"unexpected-comms", "the same, with the others on up to 256 other communicators", HALF_STEP_US,
     .variant = UNEXPECTED | BY_COMM, .open = open_backlog, .run = run_latency,
     .close = close_backlog},
    OVERLAP("send", "MPI_Send", SENDS),
    OVERLAP("isend", "MPI_Isend and MPI_Wait", SENDS | NONBLOCKING),
    OVERLAP("recv", "MPI_Recv", RECEIVES),
    OVERLAP("irecv", "MPI_Irecv and MPI_Wait", RECEIVES | NONBLOCKING),
    ONE_SIDED("put", "MPI_Put", PUT),
    ONE_SIDED("put-strided", "MPI_Put to every other double", PUT_STRIDED),
    ONE_SIDED("get", "MPI_Get", GET),
    ONE_SIDED("accumulate", "MPI_Accumulate", ACCUMULATE),
    ONE_SIDED("fetch-op", "MPI_Fetch_and_op", FETCH_AND_OP),
    ONE_SIDED("swap", "MPI_Compare_and_swap", COMPARE_AND_SWAP),
    {"interrupted", "the time that a rank loses in a second of computing", WAITED_US,
     .only_steps = 1, .open = open_ping_pong, .run = run_interrupted},
    {"malloc", "one malloc, a store to each page, and free", STEP_US, .open = open_ping_pong,
     .run = run_malloc},
    {"mapped", "latency, with buffers that are mapped for one message", HALF_STEP_US,
     .open = open_ping_pong, .run = run_mapped},
    {"bare-latency", "no MPI: one memcpy, then a cache line crosses to the other rank",
     HALF_STEP_US, .open = open_bare_latency, .run = run_bare_latency},
    {"bare-bandwidth", "no MPI: one core copies the buffers of a window", MB_PER_S,
     .open = open_stream, .run = run_bare_bandwidth},
    {0},
};
