/* Lets a job sleep between its figures, so that others can be measured in between. */
#include "mpibench.h"
#include "quiet.h"

#include <stdio.h>
#include <sys/time.h>

enum { NAP_US_A_RANK = 5000 }; /* so that a job of any size disturbs the others equally little */

static bool takes_turns;

void turns_open(double seconds_awake)
{
    long us = (long)(seconds_awake * 1e6);
    takes_turns = true;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {us / 1000000, us % 1000000}}, NULL);
}

void await_turn(void)
{
    int rank, ranks;
    struct itimerval left;
    if (!takes_turns)
        return;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, &left);
    if (rank == 0) {
        puts("waiting for a turn");
        fflush(stdout);
        for (int letter = 0; letter != '\n' && letter != EOF;)
            letter = getchar();
        setitimer(ITIMER_REAL, &left, NULL);
        wake(1, ranks);
    } else {
        nap_until_woken(0, NAP_US_A_RANK * ranks);
        setitimer(ITIMER_REAL, &left, NULL);
    }
}
