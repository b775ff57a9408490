/* What a transport costs a rank that computes, polls in vain, or keeps replacing its memory. */
#include "mpibench.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, POLLS = 1000, UNUSED_TAG = 999 };

/* Each pass does the same small work, so one that takes far longer has been interrupted. */
void run_interrupted(struct trial *t, long steps)
{
    const double length = 1, least_gap = 10e-6;
    run_latency(t, steps);
    double last = MPI_Wtime();
    for (double end = last + length * (double)steps; last < end;) {
        double now = MPI_Wtime();
        t->waited_seconds += now - last > least_gap ? now - last : 0;
        last = now;
    }
}

void run_polls(struct trial *t, long steps)
{
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, UNUSED_TAG, t->comm, &request);
    for (int found = 0; steps--;) {
        run_latency(t, 1);
        for (int i = 0; i < POLLS && !found; i++)
            if (t->variant == BY_PROBE)
                MPI_Iprobe(MPI_ANY_SOURCE, UNUSED_TAG, t->comm, &found, MPI_STATUS_IGNORE);
            else
                MPI_Test(&request, &found, MPI_STATUS_IGNORE);
        if (found)
            fail("a poll found a message that nobody has sent");
    }
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void touch(volatile char *bytes, int size)
{
    for (int i = 0; i < size; i += PAGE)
        bytes[i] = 1;
}

/* The message from the heap makes a registration cache watch that. */
void run_malloc(struct trial *t, long steps)
{
    char *message = calloc(1, t->size + 1);
    if (!message)
        fail("no memory for %d bytes", t->size);
    MPI_Bcast(message, t->size, MPI_BYTE, 0, t->comm);
    while (steps--) {
        char *block = malloc(t->size + 1);
        if (!block)
            fail("no memory for %d bytes", t->size);
        touch(block, t->size);
        free(block);
    }
    free(message);
}

void run_mapped(struct trial *t, long steps)
{
    for (; steps--; t->step++)
        for (int sender = 0; sender < 2; sender++) {
            uint8_t *bytes =
                mmap(NULL, t->size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (bytes == MAP_FAILED)
                fail("no memory for %d bytes", t->size);
            if (t->rank == sender) {
                memset(bytes, (uint8_t)t->step, t->size);
                MPI_Send(bytes, t->size, MPI_BYTE, 1 - sender, DATA_TAG, t->comm);
            } else {
                MPI_Recv(bytes, t->size, MPI_BYTE, sender, DATA_TAG, t->comm, MPI_STATUS_IGNORE);
                check(bytes, t->size, t->step);
            }
            munmap(bytes, t->size + 1);
        }
}
