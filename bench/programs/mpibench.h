/* What the parts of mpibench share: the clock loop, the traffic, and vbuf's counters. */
#ifndef MPIBENCH_H
#define MPIBENCH_H

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_WINDOW = 64, MAX_THREADS = 4, MAX_NEIGHBOURS = 26, DATA_TAG = 0, CACHE_LINE = 64 };

/* One pattern at one size, as one rank sees it. */
struct trial {
    MPI_Comm comm;
    int rank, ranks;
    int size;
    size_t span;       /* the most bytes that a window may cover */
    size_t stride;     /* from one message's buffer to the next */
    int buffers;       /* in each of `out` and `in` */
    uint8_t *out, *in; /* every message in flight has a buffer of its own */
    uint64_t step;     /* steps so far; the checked bytes derive from it */
    long messages;     /* that all ranks together send in a step */
    long max_steps;    /* in one batch; 0 for any number */
    int threads;
    MPI_Comm thread_comms[MAX_THREADS];
    int neighbours[MAX_NEIGHBOURS];
    MPI_Win flag_window;
    _Atomic uint64_t *flag;
    MPI_Datatype column; /* every other double */
    MPI_Win window;
    double *exposed;
    int variant;
    struct queue *queue;    /* of the matching patterns */
    double compute_seconds; /* in each step of the overlap patterns */
    double waited_seconds;  /* in this batch, for the unit WAITED_US */
};

enum unit { HALF_STEP_US, STEP_US, MESSAGE_NS, WAITED_US, MESSAGES_PER_S, MB_PER_S };

struct pattern {
    const char *name;
    const char *help;
    enum unit unit;
    bool all_ranks;  /* otherwise ranks 0 and 1, while the others sleep */
    int threads;     /* above 0, it needs MPI_THREAD_MULTIPLE */
    int variant;     /* for functions that serve several patterns */
    long only_steps; /* above 0: one batch of so many, with no warm-up */
    void (*open)(struct trial *);
    void (*before_batch)(struct trial *); /* optional, not timed */
    void (*run)(struct trial *, long steps);
    void (*close)(struct trial *); /* optional */
};

extern const struct pattern patterns[]; /* ends with an empty name */

/* buffers.c */
size_t mapped_bytes(const struct trial *t);
void map_buffers(struct trial *t, int buffers, long messages);
void unmap_buffers(struct trial *t);
int buffers_in_span(const struct trial *t, int most);
void trial_close(struct trial *t);

/* pairs.c */
void open_ping_pong(struct trial *t);
void run_latency(struct trial *t, long steps);
void open_fresh(struct trial *t);
void replace_buffers(struct trial *t);
void run_fresh(struct trial *t, long steps);
void open_pieces(struct trial *t);
void run_pieces(struct trial *t, long steps);
void open_stream(struct trial *t);
void open_both_ways(struct trial *t);
void run_stream(struct trial *t, long steps);
void run_both_ways(struct trial *t, long steps);
void open_threads(struct trial *t);
void run_threads(struct trial *t, long steps);

/* all_ranks.c */
void open_alltoall(struct trial *t);
void run_alltoall(struct trial *t, long steps);
void open_halo(struct trial *t);
void open_halo26(struct trial *t);
void run_halo(struct trial *t, long steps);

/* bare.c */
void open_bare_latency(struct trial *t);
void run_bare_latency(struct trial *t, long steps);
void run_bare_bandwidth(struct trial *t, long steps);

/* applications.c */
void fill_all(const struct trial *t);
void check_all(const struct trial *t);
void run_rewritten(struct trial *t, long steps);
void run_one_way(struct trial *t, long steps);
void run_exchange(struct trial *t, long steps);
void open_strided(struct trial *t);
void run_strided(struct trial *t, long steps);
void close_strided(struct trial *t);
void open_allreduce(struct trial *t);
void run_allreduce(struct trial *t, long steps);
void run_iallreduce(struct trial *t, long steps);
void run_mingle(struct trial *t, long steps);

/* idle.c */
void run_interrupted(struct trial *t, long steps);
enum poll { BY_TEST, BY_PROBE };
void run_polls(struct trial *t, long steps);
void run_malloc(struct trial *t, long steps);
void run_mapped(struct trial *t, long steps);

/* one_sided.c */
enum access { PUT, PUT_STRIDED, GET, ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP, ALLOCATED = 8 };
void open_window(struct trial *t);
void run_one_sided(struct trial *t, long steps);
void close_window(struct trial *t);
void open_fenced(struct trial *t);
void run_fenced(struct trial *t, long steps);
void close_fenced(struct trial *t);

/* matching.c */
enum backlog { BY_TAG = 0, BY_SOURCE = 1, BY_COMM = 2, UNEXPECTED = 4, IN_ORDER = 8 };
void open_reversed(struct trial *t);
void run_posted(struct trial *t, long steps);
void run_unexpected(struct trial *t, long steps);
void close_queue(struct trial *t);
void open_backlog(struct trial *t);
void run_on_world(struct trial *t, long steps);
void close_backlog(struct trial *t);

/* overlap.c: what the timed rank does. */
enum overlap { RECEIVES = 0, SENDS = 1, NONBLOCKING = 2, PEER_COMPUTES = 4, PEER_WAITS_FIRST = 8 };
void open_overlap(struct trial *t);
void run_overlap(struct trial *t, long steps);

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Three bytes of every message change with each step and are checked on arrival. */

static inline uint8_t *stamp(uint8_t *message, int size, uint8_t mark)
{
    if (size)
        message[0] = message[size / 2] = message[size - 1] = mark;
    return message;
}

static inline void check(const uint8_t *message, int size, uint8_t mark)
{
    if (size && (message[0] != mark || message[size / 2] != mark || message[size - 1] != mark))
        fail("a message of %d bytes arrived with wrong data", size);
}

static inline int doubles_in(const struct trial *t)
{
    return t->size < (int)sizeof(double) ? 1 : t->size / (int)sizeof(double);
}

static inline void check_double(double value, double expected)
{
    if (value != expected)
        fail("a message arrived with wrong data: %g instead of %g", value, expected);
}

/* turns.c. Until turns_open, a job does not wait. */
void turns_open(double seconds_awake);
void await_turn(void);

/* Until counters_open, and without vbuf, the others do nothing. */
void counters_open(void);
void counters_resume(void);
void counters_pause(void);
void counters_print_and_clear(MPI_Comm comm);
void counters_close(void);
size_t largest_eager_message(void);

#endif
