/* Cancelling, freeing and completing requests. */
#include "tagged.h"

#include <string.h>

enum { TAG = 3 };

static bool was_cancelled(MPI_Request *request, MPI_Status *status)
{
    int cancelled;
    MPI_Wait(request, status);
    MPI_Test_cancelled(status, &cancelled);
    return cancelled;
}

static void cancel_unmatched(MPI_Request *request)
{
    MPI_Cancel(request);
    EXPECT(was_cancelled(request, &(MPI_Status){0}), "an unmatched receive was not cancelled");
}

/* The message must pass the cancelled receives by, also where the sender has heard of them. */
static void cancel_in_a_queue(size_t size)
{
    struct pending receives[5];
    for (int i = 0; i < 5; i++)
        receives[i] =
            post_receive(WORLD, i == 1 ? MPI_ANY_SOURCE : peer, i == 2 ? MPI_ANY_TAG : TAG, size);
    MPI_Barrier(WORLD);
    for (int i = 0; i < 5; i++)
        if (i != 3)
            cancel_unmatched(&receives[i].request);
    MPI_Barrier(WORLD);
    send_message(WORLD, peer, TAG, size, size);
    finish_receive(&receives[3], peer, TAG, size, size);
    for (int i = 0; i < 5; i++)
        if (i != 3)
            expect_message(receives[i].buffer, 0, 0);
}

static void cancel_and_restart(size_t size)
{
    struct pending receive = {.buffer = incoming(size)};
    MPI_Recv_init(receive.buffer.bytes, (int)size, MPI_BYTE, peer, TAG, WORLD, &receive.request);
    MPI_Start(&receive.request);
    cancel_unmatched(&receive.request);
    MPI_Start(&receive.request);
    MPI_Barrier(WORLD);
    send_message(WORLD, peer, TAG, size, size);
    finish_receive(&receive, peer, TAG, size, size);
    MPI_Request_free(&receive.request);
}

/* Either the cancel or the receive succeeds, and the message arrives once. Sends run on. */
static void cancel_in_a_race(size_t size, bool has_arrived)
{
    MPI_Status status;
    if (is_sender()) {
        struct pending send = post_send(WORLD, peer, TAG, size, size);
        MPI_Cancel(&send.request);
        EXPECT(!was_cancelled(&send.request, &status), "a send was cancelled");
        release(send.buffer);
        return;
    }
    if (has_arrived)
        MPI_Probe(peer, TAG, WORLD, MPI_STATUS_IGNORE);
    struct pending receive = post_receive(WORLD, peer, TAG, size);
    MPI_Cancel(&receive.request);
    if (was_cancelled(&receive.request, &status)) {
        expect_message(receive.buffer, 0, 0);
        receive_message(WORLD, peer, TAG, size, size);
    } else {
        expect_status(&status, peer, TAG, size);
        expect_message(receive.buffer, size, size);
    }
}

void cancel(void)
{
    for (int i = 0; i < KINDS; i++) {
        cancel_in_a_queue(kinds[i]);
        cancel_and_restart(kinds[i]);
        for (int round = 0; round < scaled(20, 2); round++) {
            MPI_Barrier(WORLD);
            cancel_in_a_race(kinds[i], round == 0);
        }
        MPI_Barrier(WORLD);
    }
}

static struct buffer send_and_free(int kind, bool persistent)
{
    struct pending send = {.buffer = outgoing(kinds[kind], kind)};
    (persistent ? MPI_Send_init : MPI_Issend)(send.buffer.bytes, send.buffer.size, MPI_BYTE, peer,
                                              kind, WORLD, &send.request);
    if (persistent)
        MPI_Start(&send.request);
    MPI_Request_free(&send.request);
    EXPECT(send.request == MPI_REQUEST_NULL, "the handle outlives its request");
    return send.buffer;
}

static void free_sends(bool persistent)
{
    struct buffer buffers[KINDS];
    for (int i = 0; i < KINDS; i++)
        buffers[i] = send_and_free(i, persistent);
    MPI_Barrier(WORLD); /* its requests must not be the freed ones */
    for (int i = 0; i < KINDS; i++)
        receive_message(WORLD, peer, i, kinds[i], i);
    MPI_Barrier(WORLD);
    for (int i = 0; i < KINDS; i++)
        release(buffers[i]);
}

static struct buffer awaited;

static bool has_landed(void)
{
    struct buffer expected = outgoing(awaited.size, awaited.size);
    bool same = memcmp(awaited.bytes, expected.bytes, awaited.size) == 0;
    release(expected);
    return same;
}

/* MPI cannot tell when a freed receive has ended, so this watches its buffer. */
static void free_receive(size_t size)
{
    struct pending receive = post_receive(WORLD, peer, TAG, size);
    MPI_Request_free(&receive.request);
    MPI_Barrier(WORLD);
    send_message(WORLD, peer, TAG, size, size);
    awaited = receive.buffer;
    REQUIRE(wait_until(has_landed, 60));
    exchange(WORLD, peer, 8, TAG);
    expect_message(receive.buffer, size, size);
}

void freed_requests(void)
{
    free_sends(false);
    free_sends(true);
    for (int i = 0; i < KINDS; i++)
        free_receive(kinds[i]);
}

enum call { WAITANY, TESTANY, WAITSOME, TESTSOME, WAITALL, TESTALL, CALLS };
enum { REQUESTS = 2 * KINDS };

/* Returns how many requests have ended. */
static int complete_some(enum call call, MPI_Request *requests, int *indices, MPI_Status *statuses)
{
    int count = 1;
    if (call == WAITANY)
        MPI_Waitany(REQUESTS, requests, indices, statuses);
    else if (call == TESTANY)
        MPI_Testany(REQUESTS, requests, indices, &count, statuses);
    else if (call == WAITSOME)
        MPI_Waitsome(REQUESTS, requests, &count, indices, statuses);
    else if (call == TESTSOME)
        MPI_Testsome(REQUESTS, requests, &count, indices, statuses);
    else if (call == WAITALL)
        MPI_Waitall(REQUESTS, requests, statuses);
    else
        MPI_Testall(REQUESTS, requests, &count, statuses);
    if (call != WAITALL && call != TESTALL)
        return count;
    for (int i = 0; i < REQUESTS; i++)
        indices[i] = i;
    return count ? REQUESTS : 0;
}

/* The receives come first in the array, and the sends after them. */
static void complete_with(enum call call)
{
    struct pending pending[REQUESTS];
    MPI_Request requests[REQUESTS];
    MPI_Status statuses[REQUESTS];
    int indices[REQUESTS];
    bool ended[REQUESTS] = {0};
    for (int i = 0; i < REQUESTS; i++) {
        int kind = i < KINDS ? i : REQUESTS - 1 - i;
        pending[i] = i < KINDS ? post_receive(WORLD, peer, kind, kinds[kind])
                               : post_send(WORLD, peer, kind, kinds[kind], call + kind);
        requests[i] = pending[i].request;
    }
    for (int left = REQUESTS; left > 0;) {
        int count = complete_some(call, requests, indices, statuses);
        REQUIRE(count >= 0);
        for (int n = 0; n < count; n++, left--) {
            int i = indices[n];
            REQUIRE(i >= 0 && i < REQUESTS && !ended[i] && requests[i] == MPI_REQUEST_NULL);
            ended[i] = true;
            if (i >= KINDS) {
                release(pending[i].buffer);
                continue;
            }
            expect_status(&statuses[n], peer, i, kinds[i]);
            expect_message(pending[i].buffer, kinds[i], call + i);
        }
    }
}

void completions(void)
{
    for (int round = 0; round < scaled(10, 1); round++)
        for (enum call call = 0; call < CALLS; call++)
            complete_with(call);
}

enum oddity { NO_REQUEST, PERSISTENT, COLLECTIVE, FORTRAN_HANDLE, ODDITIES };

/* One request in the middle is not a plain send or receive. */
static void wait_around(enum oddity oddity)
{
    int in[3] = {0}, out[3] = {10, 11, 12};
    MPI_Request requests[4] = {[2] = MPI_REQUEST_NULL};
    MPI_Status statuses[4];
    MPI_Irecv(&in[0], 1, MPI_INT, peer, 0, WORLD, &requests[0]);
    MPI_Irecv(&in[2], 1, MPI_INT, peer, 2, WORLD, &requests[3]);
    if (oddity == PERSISTENT) {
        MPI_Recv_init(&in[1], 1, MPI_INT, peer, 1, WORLD, &requests[2]);
        MPI_Start(&requests[2]);
    } else if (oddity == FORTRAN_HANDLE) {
        MPI_Irecv(&in[1], 1, MPI_INT, peer, 1, WORLD, &requests[2]);
    } else if (oddity == COLLECTIVE) {
        MPI_Ibarrier(WORLD, &requests[2]);
    }
    MPI_Fint handle = oddity == FORTRAN_HANDLE ? MPI_Request_c2f(requests[2]) : 0;
    bool has_message = oddity == PERSISTENT || oddity == FORTRAN_HANDLE;
    MPI_Barrier(WORLD);
    MPI_Isend(&out[0], 1, MPI_INT, peer, 0, WORLD, &requests[1]);
    if (has_message)
        MPI_Send(&out[1], 1, MPI_INT, peer, 1, WORLD);
    MPI_Send(&out[2], 1, MPI_INT, peer, 2, WORLD);
    MPI_Waitall(4, requests, statuses);

    EXPECT(in[0] == 10 && in[1] == (has_message ? 11 : 0) && in[2] == 12, "a message is wrong");
    expect_status(&statuses[0], peer, 0, sizeof(int));
    expect_status(&statuses[3], peer, 2, sizeof(int));
    if (has_message)
        expect_status(&statuses[2], peer, 1, sizeof(int));
    for (int i = 0; i < 4; i++)
        REQUIRE((requests[i] == MPI_REQUEST_NULL) == (i != 2 || oddity != PERSISTENT));
    if (oddity == PERSISTENT)
        MPI_Request_free(&requests[2]);
    if (oddity == FORTRAN_HANDLE)
        EXPECT(!MPI_Request_f2c(handle), "a freed request still has its Fortran handle");
}

void mixed_waitall(void)
{
    for (enum oddity oddity = 0; oddity < ODDITIES; oddity++)
        wait_around(oddity);
}

/* Open MPI reports a failed request without waiting for those before it. */
static void fail_in_waitall(bool is_behind_pending, bool fails_before_call)
{
    int in[2] = {0}, out[2] = {10, 11}, error_class;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(&in[0], 1, MPI_INT, peer, 0, WORLD, &requests[0]);
    MPI_Irecv(&in[1], 1, MPI_INT, peer, 1, WORLD, &requests[1]);
    MPI_Barrier(WORLD);
    if (!is_behind_pending)
        MPI_Send(out, 1, MPI_INT, peer, 0, WORLD);
    MPI_Send(out, 2, MPI_INT, peer, 1, WORLD);
    for (int is_over = !fails_before_call; !is_over;)
        MPI_Request_get_status(requests[1], &is_over, MPI_STATUS_IGNORE);
    MPI_Error_class(MPI_Waitall(2, requests, statuses), &error_class);
    EXPECT(error_class == MPI_ERR_IN_STATUS && statuses[1].MPI_ERROR == MPI_ERR_TRUNCATE &&
               statuses[0].MPI_ERROR == (is_behind_pending ? MPI_ERR_PENDING : MPI_SUCCESS),
           "the errors are %d, %d and %d", error_class, statuses[0].MPI_ERROR,
           statuses[1].MPI_ERROR);
    MPI_Barrier(WORLD);
    if (is_behind_pending)
        MPI_Send(out, 1, MPI_INT, peer, 0, WORLD);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    EXPECT(in[0] == 10, "the message beside a failed one is wrong");
}

/* Among threads, the ob1 of Open MPI 4 hangs if a request has failed before the call. */
void failure_in_waitall(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int fails_before_call = 0; fails_before_call < 2; fails_before_call++) {
        fail_in_waitall(false, fails_before_call);
        fail_in_waitall(true, fails_before_call);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

void get_status(void)
{
    for (int i = 0; i < KINDS; i++) {
        struct pending receive = post_receive(WORLD, MPI_ANY_SOURCE, MPI_ANY_TAG, kinds[i]);
        MPI_Status status;
        int done;
        MPI_Request_get_status(receive.request, &done, &status);
        EXPECT(!done, "a receive ended before its message was sent");
        MPI_Barrier(WORLD);
        struct pending send = post_send(WORLD, peer, i, kinds[i], i);
        while (!done)
            MPI_Request_get_status(receive.request, &done, &status);
        expect_status(&status, peer, i, kinds[i]);
        verify(receive.buffer.bytes, kinds[i], i);
        finish_receive(&receive, peer, i, kinds[i], i);
        finish_send(&send);
    }
}
