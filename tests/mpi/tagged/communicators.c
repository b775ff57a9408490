/* Messages stay on their communicator, and its ranks are its own. */
#include "tagged.h"

#include <stdlib.h>

/* The same ranks and tag on each, received against the order of sending. */
void separate_contexts(void)
{
    int count = scaled(300, 10);
    MPI_Comm *comms = allocate(count * sizeof(MPI_Comm));
    struct pending *sends = allocate(count * sizeof *sends);
    for (int i = 0; i < count; i++)
        MPI_Comm_split(WORLD, 0, i % 2 ? -rank : rank, &comms[i]);
    for (int i = 0; i < count; i++)
        sends[i] = post_send(comms[i], i % 2 ? ranks - 1 - peer : peer, 0, kinds[1 + i % 5], i);
    for (int i = count - 1; i >= 0; i--) {
        struct pending receive =
            post_receive(comms[i], MPI_ANY_SOURCE, MPI_ANY_TAG, kinds[1 + i % 5]);
        finish_receive(&receive, i % 2 ? ranks - 1 - peer : peer, 0, kinds[1 + i % 5], i);
    }
    for (int i = 0; i < count; i++) {
        finish_send(&sends[i]);
        MPI_Comm_free(&comms[i]);
    }
    free(comms);
    free(sends);
}

static void talk_across(MPI_Comm inter, int side)
{
    int self, others;
    MPI_Comm_rank(inter, &self);
    MPI_Comm_remote_size(inter, &others);
    struct pending *sends = allocate(others * sizeof *sends);
    for (int i = 0; i < KINDS; i++) {
        for (int to = 0; to < others; to++)
            sends[to] = post_send(inter, to, self, kinds[i], 2 * (self * ranks + to) + side);
        for (int from = others - 1; from >= 0; from--) {
            struct pending receive =
                post_receive(inter, i % 2 ? from : MPI_ANY_SOURCE, from, kinds[i]);
            finish_receive(&receive, from, from, kinds[i], 2 * (from * ranks + self) + !side);
        }
        for (int to = 0; to < others; to++)
            finish_send(&sends[to]);
    }
    free(sends);
}

/* Rank 0 faces all the others, so that the two groups differ in size. */
void intercommunicators(void)
{
    int side = rank > 0, sum = 0;
    MPI_Comm local, inter, copy, merged;
    MPI_Comm_split(WORLD, side, rank, &local);
    MPI_Intercomm_create(local, 0, WORLD, !side, 0, &inter);
    talk_across(inter, side);
    MPI_Comm_dup(inter, &copy);
    talk_across(copy, side);
    MPI_Allreduce(&(int){rank + 1}, &sum, 1, MPI_INT, MPI_SUM, copy);
    EXPECT(sum == (side ? 1 : ranks * (ranks + 1) / 2 - 1), "the other group's sum is %d", sum);
    MPI_Intercomm_merge(inter, side, &merged);
    exchange(merged, peer, kinds[KINDS - 1], 0);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&local);
}

/* A message may come before its receiver has the communicator, under an id that was in use. */
void many_communicators(void)
{
    enum { ALIVE = 5 };
    int count = scaled(3000, 40);
    MPI_Comm comms[ALIVE];
    for (int i = 0; i < count + ALIVE; i++) {
        MPI_Comm *comm = &comms[i % ALIVE];
        if (i >= ALIVE)
            MPI_Comm_free(comm);
        if (i >= count)
            continue;
        MPI_Request request;
        if (i % 3 == 0) {
            MPI_Comm_idup(WORLD, comm, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Comm_dup(WORLD, comm);
        }
        size_t size = i % 16 ? 8 : kinds[i / 16 % KINDS];
        struct pending first = post_send(*comm, peer, 0, size, i);
        struct pending second = post_send(*comm, peer, 0, 8, i + 1);
        receive_message(*comm, peer, 0, size, i);
        receive_message(*comm, peer, 0, 8, i + 1);
        finish_send(&first);
        finish_send(&second);
    }
    EXPECT(!pml_is("vbuf") || counter("communicators") >= (uint64_t)count,
           "vbuf's PML took %lu of %d communicators", counter("communicators"), count);
}
