/* The patterns that mpibench times. None of them knows which transport carries it. */
#include "mpibench.h"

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
    {"one-way", "fresh data in blocking sends that get no answer", STEP_US, .open = open_ping_pong,
     .run = run_one_way},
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
    {"iallreduce", "the same with MPI_Iallreduce, while half of the ranks wait in MPI_Recv",
     STEP_US, .all_ranks = true, .open = open_allreduce, .run = run_iallreduce},
    {"mingle", "40 exchanges with each rank in turn, but none between 0 and 1", STEP_US,
     .all_ranks = true, .only_steps = 1, .open = open_ping_pong, .run = run_mingle, .variant = 40},
    {"mingle-long", "the same with 300, which uses up the rings of a crowded node too", STEP_US,
     .all_ranks = true, .only_steps = 1, .open = open_ping_pong, .run = run_mingle, .variant = 300},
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
    {"put-exchange", "an MPI_Put of fresh data each way at once, between two fences", STEP_US,
     .open = open_fenced, .run = run_fenced, .close = close_fenced},
    {"interrupted", "the time that a rank loses in a second of computing", WAITED_US,
     .only_steps = 1, .open = open_ping_pong, .run = run_interrupted},
    {"test", "a ping-pong, then 1,000 calls of MPI_Test that find nothing", STEP_US,
     .open = open_ping_pong, .run = run_polls, .variant = BY_TEST},
    {"iprobe", "the same with MPI_Iprobe", STEP_US, .open = open_ping_pong, .run = run_polls,
     .variant = BY_PROBE},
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
