/* Ping-pongs and streams between two ranks. */
#include "mpibench.h"

#include <pthread.h>

enum { ACK_TAG = 100 };

/* Ping-pong */

void open_ping_pong(struct trial *t)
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

void open_fresh(struct trial *t)
{
    map_buffers(t, buffers_in_span(t, 4096), 2);
    t->max_steps = t->buffers;
}

void replace_buffers(struct trial *t)
{
    unmap_buffers(t);
    open_fresh(t);
}

void run_fresh(struct trial *t, long steps)
{
    for (long i = 0; i < steps; i++)
        ping_pong(t, i * t->stride);
}

/* Both ranks send and receive one range whole, so a cache has seen it before its pieces. */
void open_pieces(struct trial *t)
{
    if (t->size > INT32_MAX / 8)
        fail("pieces: %d bytes is too large", t->size);
    map_buffers(t, 4, 2);
    struct trial whole = *t;
    whole.size = (int)mapped_bytes(t);
    ping_pong(&whole, 0);
    t->step = whole.step;
}

void run_pieces(struct trial *t, long steps)
{
    const size_t prime = 100003;
    while (steps--)
        ping_pong(t, t->step * prime % (mapped_bytes(t) - t->size));
}

/* Windows of non-blocking messages */

void open_stream(struct trial *t)
{
    int window = buffers_in_span(t, MAX_WINDOW);
    map_buffers(t, window, window);
}

void open_both_ways(struct trial *t)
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

void run_stream(struct trial *t, long steps)
{
    while (steps--) {
        exchange_window(t, t->rank == 0, t->rank == 1);
        if (t->rank == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, ACK_TAG, t->comm, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, 0, ACK_TAG, t->comm);
    }
}

void run_both_ways(struct trial *t, long steps)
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

void open_threads(struct trial *t)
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

void run_threads(struct trial *t, long steps)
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
