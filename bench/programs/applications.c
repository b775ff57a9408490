/* What programs do and a ping-pong does not: touch all their data, leave gaps, and reduce. */
#include "mpibench.h"

#include <sched.h>
#include <string.h>

void fill_all(const struct trial *t)
{
    memset(t->out, (uint8_t)t->step, t->size);
}

void check_all(const struct trial *t)
{
    check(t->in, t->size, t->step);
    if (t->size && memcmp(t->in, t->in + 1, t->size - 1) != 0)
        fail("a message of %d bytes arrived with wrong data", t->size);
}

static inline void pass_rewritten(const struct trial *t, int sender)
{
    if (t->rank == sender) {
        fill_all(t);
        MPI_Send(t->out, t->size, MPI_BYTE, 1 - sender, DATA_TAG, t->comm);
    } else {
        MPI_Recv(t->in, t->size, MPI_BYTE, sender, DATA_TAG, t->comm, MPI_STATUS_IGNORE);
        check_all(t);
    }
}

void run_rewritten(struct trial *t, long steps)
{
    for (; steps--; t->step++)
        for (int sender = 0; sender < 2; sender++)
            pass_rewritten(t, sender);
}

void run_one_way(struct trial *t, long steps)
{
    for (; steps--; t->step++)
        pass_rewritten(t, 0);
}

void run_exchange(struct trial *t, long steps)
{
    MPI_Request requests[2];
    for (; steps--; t->step++) {
        fill_all(t);
        MPI_Irecv(t->in, t->size, MPI_BYTE, 1 - t->rank, DATA_TAG, t->comm, &requests[0]);
        MPI_Isend(t->out, t->size, MPI_BYTE, 1 - t->rank, DATA_TAG, t->comm, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        check_all(t);
    }
}

/* Every other double */

void open_strided(struct trial *t)
{
    MPI_Type_vector(doubles_in(t), 1, 2, MPI_DOUBLE, &t->column);
    MPI_Type_commit(&t->column);
    map_buffers(t, 2, 2);
}

void run_strided(struct trial *t, long steps)
{
    int peer = 1 - t->rank, last = 2 * (doubles_in(t) - 1);
    double *out = (double *)t->out, *in = (double *)t->in;
    for (; steps--; t->step++) {
        out[0] = out[last] = (double)t->step;
        if (t->rank == 0)
            MPI_Send(out, 1, t->column, peer, DATA_TAG, t->comm);
        MPI_Recv(in, 1, t->column, peer, DATA_TAG, t->comm, MPI_STATUS_IGNORE);
        check_double(in[0], (double)t->step);
        check_double(in[last], (double)t->step);
        if (t->rank == 1)
            MPI_Send(out, 1, t->column, peer, DATA_TAG, t->comm);
    }
}

void close_strided(struct trial *t)
{
    MPI_Type_free(&t->column);
}

void open_allreduce(struct trial *t)
{
    map_buffers(t, 1, t->ranks);
}

void run_allreduce(struct trial *t, long steps)
{
    int count = doubles_in(t);
    double *out = (double *)t->out, *in = (double *)t->in;
    for (; steps--; t->step++) {
        double value = (double)t->step;
        for (int i = 0; i < count; i++)
            out[i] = value;
        MPI_Allreduce(out, in, count, MPI_DOUBLE, MPI_SUM, t->comm);
        check_double(in[0], value * t->ranks);
        check_double(in[count - 1], value * t->ranks);
    }
}

/* Even ranks wait for a message, which their partners send only when the reduction is over. */
void run_iallreduce(struct trial *t, long steps)
{
    int count = doubles_in(t), partner = (t->rank ^ 1) < t->ranks ? t->rank ^ 1 : MPI_PROC_NULL;
    double *in = (double *)t->in;
    for (; steps--; t->step++) {
        MPI_Request request;
        for (int i = 0; i < count; i++)
            ((double *)t->out)[i] = (double)t->step;
        MPI_Iallreduce(t->out, in, count, MPI_DOUBLE, MPI_SUM, t->comm, &request);
        if (t->rank % 2 == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, partner, DATA_TAG, t->comm, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (t->rank % 2)
            MPI_Send(NULL, 0, MPI_BYTE, partner, DATA_TAG, t->comm);
        check_double(in[count - 1], (double)t->step * t->ranks);
    }
}

/* The job is set up for two busy ranks, so Open MPI would not yield. */
static void wait_yielding(int count, MPI_Request *requests)
{
    for (int done = 0; !done; sched_yield())
        MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE);
}

/* Each rank has a spell with every other, but ranks 0 and 1 meet only afterwards. */
void run_mingle(struct trial *t, long steps)
{
    MPI_Request requests[2];
    for (; steps--; t->step++)
        for (int round = 0; round < t->ranks; round++) {
            int peer = (t->ranks + round - t->rank) % t->ranks;
            for (int i = 0; i < t->variant && t->rank + peer > 1 && peer != t->rank; i++) {
                MPI_Irecv(t->in, t->size, MPI_BYTE, peer, DATA_TAG, t->comm, &requests[0]);
                MPI_Isend(stamp(t->out, t->size, t->step + i), t->size, MPI_BYTE, peer, DATA_TAG,
                          t->comm, &requests[1]);
                wait_yielding(2, requests);
                check(t->in, t->size, t->step + i);
            }
        }
    /* Ranks that are through would otherwise spin, and starve those that are not. */
    MPI_Ibarrier(t->comm, requests);
    wait_yielding(1, requests);
}
