/* Threads that send, probe and receive at once. */
#include "tagged.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum role { SENDS, CLAIMS, RECEIVES, CONVERSES, ROLES };
enum { EACH = 2 };

static MPI_Comm pool;
static int messages; /* that each sending thread puts into the pool */
static atomic_int tickets;
static atomic_bool *arrived;

static size_t size_of(int tag)
{
    return kinds[tag % 3 ? 1 : tag / 3 % KINDS];
}

static void send_to_pool(int thread)
{
    for (int tag = thread * messages; tag < (thread + 1) * messages; tag++) {
        struct buffer buffer = outgoing(size_of(tag), tag);
        (tag % 5 ? MPI_Send : MPI_Ssend)(buffer.bytes, buffer.size, MPI_BYTE, peer, tag, pool);
        release(buffer);
    }
}

/* Whichever thread gets a message, no other does. */
static void take_from_pool(enum role role, bool blocking)
{
    while (tickets++ < EACH * messages) {
        struct buffer buffer = incoming(kinds[KINDS - 1]);
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Request request;
        MPI_Status status;
        if (role == CLAIMS) {
            if (blocking)
                MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, pool, &message, &status);
            for (int found = blocking; !found;)
                MPI_Improbe(peer, MPI_ANY_TAG, pool, &found, &message, &status);
            int tag = status.MPI_TAG;
            MPI_Mrecv(buffer.bytes, buffer.size, MPI_BYTE, &message, &status);
            EXPECT(status.MPI_TAG == tag, "tag %d came in place of %d", status.MPI_TAG, tag);
        } else if (blocking) {
            MPI_Recv(buffer.bytes, buffer.size, MPI_BYTE, peer, MPI_ANY_TAG, pool, &status);
        } else {
            MPI_Irecv(buffer.bytes, buffer.size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, pool,
                      &request);
            MPI_Waitany(1, &request, &(int){0}, &status);
        }
        int tag = status.MPI_TAG;
        REQUIRE(tag >= 0 && tag < EACH * messages);
        EXPECT(!atomic_exchange(&arrived[tag], true), "message %d came twice", tag);
        expect_status(&status, peer, tag, size_of(tag));
        expect_message(buffer, size_of(tag), tag);
    }
}

/* With a tag of its own, a thread's messages keep their order and a plain probe is safe. */
static void converse(int tag)
{
    for (int i = 0; i < messages / 2; i++) {
        struct pending send = post_send(WORLD, peer, tag, size_of(i), i + tag);
        MPI_Status status;
        MPI_Probe(peer, tag, WORLD, &status);
        expect_status(&status, peer, tag, size_of(i));
        receive_message(WORLD, peer, tag, size_of(i), i + tag);
        finish_send(&send);
    }
}

static void *work(void *argument)
{
    enum role role = (intptr_t)argument % ROLES;
    int number = (int)((intptr_t)argument / ROLES);
    if (role == SENDS)
        send_to_pool(number);
    else if (role == CONVERSES)
        converse(number);
    else
        take_from_pool(role, number % 2);
    return NULL;
}

void threads(void)
{
    pthread_t workers[ROLES * EACH];
    messages = scaled(600, 21);
    tickets = 0;
    arrived = allocate(sizeof *arrived * EACH * messages);
    MPI_Comm_dup(WORLD, &pool);
    for (size_t i = 0; i < COUNT(workers); i++)
        REQUIRE(pthread_create(&workers[i], NULL, work, (void *)i) == 0);
    for (size_t i = 0; i < COUNT(workers); i++)
        pthread_join(workers[i], NULL);
    expect_no_message(pool, MPI_ANY_SOURCE, MPI_ANY_TAG);
    expect_carried((uint64_t)8 * EACH * messages);
    MPI_Comm_free(&pool);
    free(arrived);
}
