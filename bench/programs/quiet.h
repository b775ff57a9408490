/* Waiting without taking a core from the ranks that are being measured. */
#ifndef QUIET_H
#define QUIET_H

#include <mpi.h>
#include <unistd.h>

enum { QUIET_TAG = 1000, GREETINGS = 4, SHORT_NAP_US = 500, LONG_NAP_US = 50000 };

static inline void sleep_until_done(MPI_Request *request, useconds_t nap)
{
    for (int done = 0; MPI_Test(request, &done, MPI_STATUS_IGNORE), !done;)
        usleep(nap);
}

/* A few small messages each way: enough to connect two ranks, too few to make them busy. */
static inline void greet(int peer, useconds_t nap)
{
    for (int i = 0; i < GREETINGS; i++) {
        double out = i, in;
        MPI_Request receive, send;
        MPI_Irecv(&in, 1, MPI_DOUBLE, peer, QUIET_TAG, MPI_COMM_WORLD, &receive);
        MPI_Isend(&out, 1, MPI_DOUBLE, peer, QUIET_TAG, MPI_COMM_WORLD, &send);
        sleep_until_done(&receive, nap);
        sleep_until_done(&send, nap);
    }
}

/* Sends nothing until `waker` calls wake. */
static inline void nap_until_woken(int waker, useconds_t nap)
{
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, waker, QUIET_TAG + 1, MPI_COMM_WORLD, &request);
    sleep_until_done(&request, nap);
}

static inline void sleep_until_woken(int waker)
{
    nap_until_woken(waker, LONG_NAP_US);
}

static inline void wake(int first, int end)
{
    for (int sleeper = first; sleeper < end; sleeper++)
        MPI_Send(NULL, 0, MPI_BYTE, sleeper, QUIET_TAG + 1, MPI_COMM_WORLD);
}

#endif
