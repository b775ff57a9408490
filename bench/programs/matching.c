/* The cost of matching. A figure's size is the depth of the queue, and messages have 8 bytes. */
#include "mpibench.h"

#include <stdlib.h>

enum { MESSAGE = 8, MAX_COMMS = 256, FIRST_TAG = DATA_TAG + 1 };

struct queue {
    int entries, comm_count;
    MPI_Comm comms[MAX_COMMS];
    MPI_Request requests[];
};

static void open_queue(struct trial *t, int entries)
{
    int *bound, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &bound, &found);
    if (entries > *bound)
        fail("a queue of %d needs more tags than this MPI has", entries);
    t->queue = calloc(1, sizeof *t->queue + entries * sizeof(MPI_Request));
    if (!t->queue)
        fail("no memory for %d requests", entries);
    t->queue->entries = entries;
    t->size = MESSAGE;
}

void close_queue(struct trial *t)
{
    for (int i = 0; i < t->queue->comm_count; i++)
        MPI_Comm_free(&t->queue->comms[i]);
    free(t->queue);
}

static void tell_peer(const struct trial *t)
{
    MPI_Send(NULL, 0, MPI_BYTE, 1 - t->rank, DATA_TAG, t->comm);
}

static void hear_peer(const struct trial *t)
{
    MPI_Recv(NULL, 0, MPI_BYTE, 1 - t->rank, DATA_TAG, t->comm, MPI_STATUS_IGNORE);
}

/* A queue that is filled, then matched from its end */

void open_reversed(struct trial *t)
{
    int depth = t->size ? t->size : 1;
    open_queue(t, depth);
    map_buffers(t, depth, depth);
}

void run_posted(struct trial *t, long steps)
{
    int depth = t->queue->entries;
    for (; steps--; t->step++) {
        if (t->rank == 0) {
            hear_peer(t);
            for (int sent = 0; sent < depth; sent++) {
                int i = t->variant & IN_ORDER ? sent : depth - 1 - sent;
                MPI_Send(stamp(t->out, MESSAGE, t->step + i), MESSAGE, MPI_BYTE, 1, FIRST_TAG + i,
                         t->comm);
            }
            continue;
        }
        for (int i = 0; i < depth; i++)
            MPI_Irecv(t->in + i * MESSAGE, MESSAGE, MPI_BYTE, 0, FIRST_TAG + i, t->comm,
                      &t->queue->requests[i]);
        tell_peer(t);
        MPI_Waitall(depth, t->queue->requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < depth; i++)
            check(t->in + i * MESSAGE, MESSAGE, t->step + i);
    }
}

/* The first receive is for the last message, so all the others have arrived when it ends. */
void run_unexpected(struct trial *t, long steps)
{
    int depth = t->queue->entries;
    for (; steps--; t->step++) {
        if (t->rank == 0) {
            for (int i = 0; i < depth; i++)
                MPI_Isend(stamp(t->out + i * MESSAGE, MESSAGE, t->step + i), MESSAGE, MPI_BYTE, 1,
                          FIRST_TAG + i, t->comm, &t->queue->requests[i]);
            MPI_Waitall(depth, t->queue->requests, MPI_STATUSES_IGNORE);
            hear_peer(t);
            continue;
        }
        for (int i = depth - 1; i >= 0; i--) {
            MPI_Recv(t->in, MESSAGE, MPI_BYTE, 0, FIRST_TAG + i, t->comm, MPI_STATUS_IGNORE);
            check(t->in, MESSAGE, t->step + i);
        }
        tell_peer(t);
    }
}

/* A backlog of empty messages or receives on both ranks, which a ping-pong has to get past */

struct envelope {
    int peer, tag;
    MPI_Comm comm;
};

/* It differs from the ping-pong's envelope in one field. */
static struct envelope envelope_of(const struct trial *t, int entry)
{
    struct envelope envelope = {1 - t->rank, DATA_TAG, t->comm};
    if (t->variant & BY_SOURCE) {
        int ranks;
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        envelope.peer = ranks > 2 ? 2 + entry % (ranks - 2) : t->rank;
        envelope.comm = MPI_COMM_WORLD;
    } else if (t->variant & BY_COMM) {
        envelope.comm = t->queue->comms[entry % MAX_COMMS];
    } else {
        envelope.tag = FIRST_TAG + entry;
    }
    return envelope;
}

void open_backlog(struct trial *t)
{
    open_queue(t, t->size ? t->size - 1 : 0);
    map_buffers(t, 1, 2);
    struct queue *queue = t->queue;
    while (t->variant & BY_COMM && queue->comm_count < queue->entries &&
           queue->comm_count < MAX_COMMS)
        MPI_Comm_dup(t->comm, &queue->comms[queue->comm_count++]);
    for (int i = 0; i < queue->entries; i++) {
        struct envelope e = envelope_of(t, i);
        if (t->variant & UNEXPECTED)
            MPI_Isend(NULL, 0, MPI_BYTE, e.peer, e.tag, e.comm, &queue->requests[i]);
        else
            MPI_Irecv(NULL, 0, MPI_BYTE, e.peer, e.tag, e.comm, &queue->requests[i]);
    }
    run_latency(t, 1); /* it follows the backlog, whose arrival is then not timed */
}

/* The pair has the same ranks there, and the other sources are there too. */
void run_on_world(struct trial *t, long steps)
{
    MPI_Comm pair = t->comm;
    t->comm = MPI_COMM_WORLD;
    run_latency(t, steps);
    t->comm = pair;
}

void close_backlog(struct trial *t)
{
    struct queue *queue = t->queue;
    for (int i = 0; i < queue->entries; i++) {
        struct envelope e = envelope_of(t, i);
        if (t->variant & UNEXPECTED)
            MPI_Recv(NULL, 0, MPI_BYTE, e.peer, e.tag, e.comm, MPI_STATUS_IGNORE);
        else if (t->variant & BY_SOURCE)
            MPI_Cancel(&queue->requests[i]);
        else
            MPI_Send(NULL, 0, MPI_BYTE, e.peer, e.tag, e.comm);
    }
    MPI_Waitall(queue->entries, queue->requests, MPI_STATUSES_IGNORE);
    MPI_Barrier(t->comm);
    close_queue(t);
}
