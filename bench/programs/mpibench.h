/* What the three parts of mpibench share: the clock loop, the traffic, and vbuf's counters. */
#ifndef MPIBENCH_H
#define MPIBENCH_H

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_WINDOW = 64, MAX_THREADS = 4, MAX_NEIGHBOURS = 26 };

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
};

enum unit { HALF_STEP_US, STEP_US, MESSAGES_PER_S, MB_PER_S };

struct pattern {
    const char *name;
    const char *help;
    enum unit unit;
    bool all_ranks; /* otherwise ranks 0 and 1, while the others sleep */
    int threads;    /* above 0, it needs MPI_THREAD_MULTIPLE */
    void (*open)(struct trial *);
    void (*before_batch)(struct trial *); /* optional, not timed */
    void (*run)(struct trial *, long steps);
};

extern const struct pattern patterns[]; /* ends with an empty name */
void trial_close(struct trial *trial);

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Until counters_open, and without vbuf, the others do nothing. */
void counters_open(void);
void counters_resume(void);
void counters_pause(void);
void counters_print_and_clear(MPI_Comm comm);
void counters_close(void);
size_t largest_eager_message(void);

#endif
