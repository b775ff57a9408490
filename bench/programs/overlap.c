/* How long rank 0 spends on a message whose other side rank 1 has posted, and may have left. */
#include "mpibench.h"

enum { POSTED_TAG = DATA_TAG + 1, TRIAL_STEPS = 4, TIMES_USUAL = 4 };
#define LEAST_COMPUTE_SECONDS 2e-3

static void post(struct trial *t, bool sends, MPI_Request *request)
{
    if (sends)
        MPI_Isend(t->out, t->size, MPI_BYTE, 1 - t->rank, DATA_TAG, t->comm, request);
    else
        MPI_Irecv(t->in, t->size, MPI_BYTE, 1 - t->rank, DATA_TAG, t->comm, request);
}

static void post_and_compute(struct trial *t, bool sends)
{
    MPI_Request request;
    post(t, sends, &request);
    MPI_Send(NULL, 0, MPI_BYTE, 0, POSTED_TAG, t->comm);
    double end = MPI_Wtime() + t->compute_seconds;
    if (t->variant & PEER_WAITS_FIRST)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    while (MPI_Wtime() < end)
        continue; /* MPI_Wtime makes no progress */
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void time_own_side(struct trial *t, bool sends)
{
    MPI_Recv(NULL, 0, MPI_BYTE, 1, POSTED_TAG, t->comm, MPI_STATUS_IGNORE);
    double start = MPI_Wtime();
    if (t->variant & NONBLOCKING) {
        MPI_Request request;
        post(t, sends, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (sends) {
        MPI_Send(t->out, t->size, MPI_BYTE, 1, DATA_TAG, t->comm);
    } else {
        MPI_Recv(t->in, t->size, MPI_BYTE, 1, DATA_TAG, t->comm, MPI_STATUS_IGNORE);
    }
    t->waited_seconds += MPI_Wtime() - start;
}

void run_overlap(struct trial *t, long steps)
{
    bool sends = (t->rank == 0) == (bool)(t->variant & SENDS);
    for (; steps--; t->step++) {
        if (sends)
            stamp(t->out, t->size, t->step);
        if (t->rank == 0)
            time_own_side(t, sends);
        else
            post_and_compute(t, sends);
        if (!sends)
            check(t->in, t->size, t->step);
    }
}

/* The computing must outlast the transfer on any link, or waiting for its end would not show. */
void open_overlap(struct trial *t)
{
    map_buffers(t, 1, 2);
    if (!(t->variant & PEER_COMPUTES))
        return;
    run_overlap(t, TRIAL_STEPS); /* connects and registers */
    t->waited_seconds = 0;
    run_overlap(t, TRIAL_STEPS);
    double seconds = TIMES_USUAL * t->waited_seconds / TRIAL_STEPS;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, t->comm);
    t->compute_seconds = seconds > LEAST_COMPUTE_SECONDS ? seconds : LEAST_COMPUTE_SECONDS;
}
