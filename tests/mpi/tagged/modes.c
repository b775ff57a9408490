/* Every way to send, to a receive that comes before the message or after it. */
#include "tagged.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum mode { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };
enum form { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };
enum { TAG = 7, MARKER_TAG = 8 };

static __typeof__(MPI_Send) *const blocking[MODES] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
static __typeof__(MPI_Isend) *const with_request[FORMS][MODES] = {
    [NONBLOCKING] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend},
    [PERSISTENT] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init}};

static void attach(size_t size, int messages)
{
    size_t total = (size + MPI_BSEND_OVERHEAD) * messages;
    MPI_Buffer_attach(allocate(total), (int)total);
}

static void detach(void)
{
    void *memory;
    int size;
    MPI_Buffer_detach(&memory, &size);
    explicit_bzero(memory, size);
    free(memory);
}

static struct pending begin_send(enum mode mode, enum form form, MPI_Comm comm, int to, size_t size,
                                 uint64_t seed)
{
    struct pending send = {outgoing(size, seed), MPI_REQUEST_NULL};
    if (form == BLOCKING)
        blocking[mode](send.buffer.bytes, (int)size, MPI_BYTE, to, TAG, comm);
    else
        with_request[form][mode](send.buffer.bytes, (int)size, MPI_BYTE, to, TAG, comm,
                                 &send.request);
    if (form == PERSISTENT)
        MPI_Start(&send.request);
    return send;
}

static void end_send(struct pending *send)
{
    finish_send(send);
    if (send->request != MPI_REQUEST_NULL)
        MPI_Request_free(&send->request);
}

static void one_message(enum mode mode, enum form form, size_t size, bool expected)
{
    static uint64_t seed;
    seed++;
    if (is_sender()) {
        if (mode == BUFFERED)
            attach(size, 1);
        if (expected)
            MPI_Barrier(WORLD);
        struct pending send = begin_send(mode, form, WORLD, peer, size, seed);
        end_send(&send);
        if (mode == BUFFERED)
            detach();
    } else if (expected) {
        struct pending receive = post_receive(WORLD, peer, TAG, size + seed % 3);
        MPI_Barrier(WORLD);
        finish_receive(&receive, peer, TAG, size, seed);
    } else {
        MPI_Probe(peer, TAG, WORLD, MPI_STATUS_IGNORE);
        receive_message(WORLD, peer, TAG, size, seed);
    }
}

static void in_every_mode(size_t size)
{
    for (enum mode mode = 0; mode < MODES; mode++)
        for (enum form form = 0; form < FORMS; form++) {
            one_message(mode, form, size, true);
            if (mode != READY)
                one_message(mode, form, size, false);
        }
}

void every_mode(void)
{
    uint64_t bytes = 0;
    for (int i = 0; i < KINDS; i++) {
        in_every_mode(kinds[i]);
        bytes += kinds[i];
    }
    expect_carried((2 * MODES - 1) * FORMS * bytes);
}

static uint64_t around(size_t limit)
{
    for (size_t size = limit - 1; size <= limit + 1; size++)
        if (link_is("shm") && limit <= MIB) {
            in_every_mode(size);
        } else {
            one_message(STANDARD, BLOCKING, size, true);
            one_message(STANDARD, NONBLOCKING, size, false);
        }
    return 6 * limit;
}

void sizes_around_limits(void)
{
    uint64_t bytes = around(EAGER_EDGE);
    for (size_t limit = 1; limit <= (size_t)scaled(8 * MIB, 512 * KIB); limit *= 2)
        bytes += around(limit);
    for (size_t size = EAGER_EDGE - 128; size < EAGER_EDGE; size += scaled(1, 8))
        one_message(STANDARD, BLOCKING, size, size % 3 == 0); /* less any header */
    expect_carried(bytes);
}

/* The marker follows the end of the send, so it cannot be there before the receive is. */
void synchronous_waits(void)
{
    for (int i = 0; i < KINDS; i++)
        for (enum form form = 0; form < FORMS; form++) {
            if (is_sender()) {
                struct pending send = begin_send(SYNCHRONOUS, form, WORLD, peer, kinds[i], i);
                end_send(&send);
                send_message(WORLD, peer, MARKER_TAG, 0, 0);
                continue;
            }
            MPI_Probe(peer, TAG, WORLD, MPI_STATUS_IGNORE);
            for (double end = MPI_Wtime() + scaled(10, 50) / 1e3; MPI_Wtime() < end;)
                expect_no_message(WORLD, peer, MARKER_TAG);
            receive_message(WORLD, peer, TAG, kinds[i], i);
            receive_message(WORLD, peer, MARKER_TAG, 0, 0);
        }
}

/* The second round has room only if the first has given its own back. */
void buffered_is_local(void)
{
    attach(kinds[KINDS - 1], FORMS);
    for (int round = 0; round < 2 * KINDS; round++) {
        size_t size = kinds[round / 2];
        for (enum form form = 0; is_sender() && form < FORMS; form++) {
            struct pending send = begin_send(BUFFERED, form, WORLD, peer, size, round + form);
            end_send(&send);
        }
        MPI_Barrier(WORLD);
        for (enum form form = 0; !is_sender() && form < FORMS; form++)
            receive_message(WORLD, peer, TAG, size, round + form);
        MPI_Barrier(WORLD);
        MPI_Barrier(WORLD);
    }
    detach();
}

/* MPI forbids this, but ob1 needs no buffer for a message below its eager limit. */
void buffer_too_small(void)
{
    enum { MESSAGES = 300, SIZE = 3000 };
    attach(SIZE / 2, 1);
    if (!is_sender())
        usleep(50000);
    for (int i = 0; i < MESSAGES; i++) {
        if (is_sender()) {
            struct pending send = begin_send(BUFFERED, i % FORMS, WORLD, peer, SIZE, i);
            end_send(&send);
        } else {
            receive_message(WORLD, peer, TAG, SIZE, i);
        }
    }
    detach();
}

static void expect_inactive(MPI_Request *request)
{
    MPI_Status status;
    MPI_Wait(request, &status);
    expect_status(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    EXPECT(*request != MPI_REQUEST_NULL, "a wait freed a persistent request");
}

/* Both ranks send. The wildcards must still be wild after a match. */
static void restart(enum mode mode, size_t size)
{
    enum { ROUNDS = 4 };
    struct buffer out = incoming(size), in = incoming(size);
    MPI_Request requests[3], *receive = &requests[1]; /* between the two sends */
    MPI_Status status;
    for (int tag = 0; tag < 2; tag++)
        with_request[PERSISTENT][mode](out.bytes, out.size, MPI_BYTE, peer, tag, WORLD,
                                       &requests[2 * tag]);
    MPI_Recv_init(in.bytes, in.size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, receive);
    expect_inactive(receive);
    attach(size, ROUNDS);
    for (int round = 0; round < scaled(ROUNDS, 2); round++) {
        MPI_Request *send = &requests[round % 2 * 2];
        fill(out.bytes, size, 2 * round + rank);
        if (mode == READY) {
            MPI_Start(receive);
            MPI_Barrier(WORLD);
            MPI_Start(send);
        } else {
            MPI_Startall(2, &requests[round % 2]);
        }
        MPI_Wait(receive, &status);
        MPI_Wait(send, MPI_STATUS_IGNORE);
        expect_status(&status, peer, round % 2, size);
        verify(in.bytes, size, 2 * round + peer);
    }
    detach();
    for (size_t i = 0; i < COUNT(requests); i++) {
        expect_inactive(&requests[i]);
        MPI_Request_free(&requests[i]);
    }
    release(out);
    release(in);
}

void restarts(void)
{
    for (int i = 0; i < KINDS; i++)
        for (enum mode mode = 0; mode < MODES; mode++)
            /* Above its eager limit, ob1 restarts a buffered send with the former data. */
            if (mode != BUFFERED || i < EAGER_KINDS || pml_is("vbuf"))
                restart(mode, kinds[i]);
}

void replace(void)
{
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    for (int i = 0; i < KINDS; i++) {
        struct buffer buffer = outgoing(kinds[i], i + rank);
        MPI_Status status;
        MPI_Sendrecv_replace(buffer.bytes, buffer.size, MPI_BYTE, next, rank, previous, MPI_ANY_TAG,
                             WORLD, &status);
        expect_status(&status, previous, previous, kinds[i]);
        expect_message(buffer, kinds[i], i + previous);
    }
}

static void own_message(enum mode mode, enum form form, MPI_Comm comm, size_t size)
{
    int self, done;
    uint64_t seed = size + mode * FORMS + form;
    MPI_Comm_rank(comm, &self);
    attach(size, 2);
    struct pending receive = post_receive(comm, MPI_ANY_SOURCE, TAG, size + 1);
    struct pending send = begin_send(mode, form, comm, self, size, seed);
    end_send(&send);
    finish_receive(&receive, self, TAG, size, seed);
    if (mode == BUFFERED || (mode != READY && form != BLOCKING)) {
        send = begin_send(mode, form, comm, self, size, seed + 1);
        MPI_Probe(self, TAG, comm, MPI_STATUS_IGNORE);
        MPI_Request_get_status(send.request, &done, MPI_STATUS_IGNORE);
        EXPECT(mode != SYNCHRONOUS || !done, "a synchronous send ended without a receive");
        receive_message(comm, self, TAG, size, seed + 1);
        end_send(&send);
    }
    detach();
}

void to_self(void)
{
    for (int i = 0; i < KINDS; i++) {
        for (enum mode mode = 0; mode < MODES; mode++)
            for (enum form form = 0; form < FORMS; form++) {
                own_message(mode, form, WORLD, kinds[i]);
                own_message(mode, form, MPI_COMM_SELF, kinds[i]);
            }
        exchange(WORLD, rank, kinds[i], TAG);
    }
}

/* A small message must not pass one that takes the long way, nor a flood the bound. */
void own_queue(void)
{
    enum { SMALL = 8, LARGE = 100000, FLOOD_SIZE = 30000 };
    struct pending large = post_send(WORLD, rank, TAG, LARGE, 1);
    struct pending small = post_send(WORLD, rank, TAG, SMALL, 2);
    receive_message(WORLD, rank, TAG, LARGE, 1);
    receive_message(WORLD, rank, TAG, SMALL, 2);
    finish_send(&large);
    finish_send(&small);
    if (!pml_is("vbuf"))
        return;

    uint64_t bound = parameter("max_unexpected");
    size_t count = 4 * bound / FLOOD_SIZE;
    struct pending *sends = allocate(count * sizeof *sends);
    for (size_t i = 0; i < count; i++)
        sends[i] = post_send(WORLD, rank, TAG, FLOOD_SIZE, i);
    expect_no_message(WORLD, rank, TAG + 1); /* its progress delivers whatever was parked */
    EXPECT(counter("unexpected_bytes") < bound + MIB, "%lu bytes are held",
           counter("unexpected_bytes"));
    for (size_t i = 0; i < count; i++) {
        receive_message(WORLD, rank, TAG, FLOOD_SIZE, i);
        finish_send(&sends[i]);
    }
    free(sends);
}

#if HAS_PARTITIONS
void partitioned(void)
{
    enum { PARTS = 4, ROUNDS = 3 };
    for (int i = 1; i < KINDS; i++) {
        size_t size = kinds[i];
        struct buffer buffer = incoming(PARTS * size);
        MPI_Request request;
        if (is_sender())
            MPI_Psend_init(buffer.bytes, PARTS, (MPI_Count)size, MPI_BYTE, peer, TAG, WORLD,
                           MPI_INFO_NULL, &request);
        else
            MPI_Precv_init(buffer.bytes, PARTS, (MPI_Count)size, MPI_BYTE, peer, TAG, WORLD,
                           MPI_INFO_NULL, &request);
        for (int round = 0; round < ROUNDS; round++) {
            MPI_Start(&request);
            for (int part = PARTS - 1; part >= 0; part--) {
                char *bytes = buffer.bytes + part * size;
                if (is_sender()) {
                    fill(bytes, size, round * PARTS + part);
                    MPI_Pready(part, request);
                    continue;
                }
                for (int arrived = 0; !arrived;)
                    MPI_Parrived(request, part, &arrived);
                verify(bytes, size, round * PARTS + part);
            }
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Request_free(&request);
        release(buffer);
    }
}

/* After progress before MPI_Pready, Open MPI ends a round early, and restarts a send under way. */
void partitions_run_ahead(void)
{
    enum { ROUNDS = 4 };
    struct buffer buffer = is_sender() ? outgoing(MIB, 1) : incoming(MIB);
    MPI_Request request;
    if (is_sender())
        MPI_Psend_init(buffer.bytes, 1, MIB, MPI_BYTE, peer, TAG, WORLD, MPI_INFO_NULL, &request);
    else
        MPI_Precv_init(buffer.bytes, 1, MIB, MPI_BYTE, peer, TAG, WORLD, MPI_INFO_NULL, &request);
    for (int round = 0; round < ROUNDS; round++) {
        if (!is_sender()) {
            memset(buffer.bytes, 0, MIB);
            usleep(round == 1 ? 100000 : 0);
        }
        MPI_Start(&request);
        if (is_sender()) {
            expect_no_message(WORLD, peer, TAG + 1);
            MPI_Pready(0, request);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        verify(buffer.bytes, MIB, 1);
    }
    MPI_Barrier(WORLD);
    MPI_Request_free(&request);
    release(buffer);
}
#endif
