/* Looking at messages before receiving them. */
#include "tagged.h"

enum { ABSENT_TAG = 99 };

/* Message i has tag i. The sends end only when the peer has received them all. */
static void send_every_kind(void)
{
    struct pending sends[KINDS];
    for (int i = 0; i < KINDS; i++)
        sends[i] = post_send(WORLD, peer, i, kinds[i], i);
    for (int i = 0; i < KINDS; i++)
        finish_send(&sends[i]);
}

static void expect_probed(int source, int tag, int kind, bool blocking)
{
    MPI_Status status;
    if (blocking)
        MPI_Probe(source, tag, WORLD, &status);
    for (int found = blocking; !found;)
        MPI_Iprobe(source, tag, WORLD, &found, &status);
    expect_status(&status, peer, kind, kinds[kind]);
}

static void probe_every_kind(bool blocking)
{
    for (int i = KINDS - 1; i >= 0; i--)
        expect_probed(peer, i, i, blocking);
    expect_no_message(WORLD, peer, ABSENT_TAG);
    expect_no_message(WORLD, rank, MPI_ANY_TAG);
    for (int i = 0; i < KINDS; i++) {
        expect_probed(MPI_ANY_SOURCE, MPI_ANY_TAG, i, blocking);
        expect_probed(peer, MPI_ANY_TAG, i, blocking);
        expect_probed(MPI_ANY_SOURCE, KINDS - 1, KINDS - 1, blocking);
        receive_message(WORLD, peer, i, kinds[i], i);
        expect_no_message(WORLD, peer, i);
    }
}

void probes(void)
{
    for (int blocking = 0; blocking < 2; blocking++) {
        if (is_sender())
            send_every_kind();
        else
            probe_every_kind(blocking);
        MPI_Barrier(WORLD);
    }
}

static MPI_Message claim(int kind, bool blocking)
{
    int source = kind % 2 ? peer : MPI_ANY_SOURCE, tag = kind % 3 ? MPI_ANY_TAG : kind;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    if (blocking)
        MPI_Mprobe(source, tag, WORLD, &message, &status);
    for (int found = blocking; !found;)
        MPI_Improbe(source, tag, WORLD, &found, &message, &status);
    expect_status(&status, peer, kind, kinds[kind]);
    return message;
}

static void receive_claimed(MPI_Message message, int kind, bool blocking)
{
    struct buffer buffer = incoming(kinds[kind] + kind % 2);
    MPI_Status status;
    MPI_Request request;
    if (blocking) {
        MPI_Mrecv(buffer.bytes, buffer.size, MPI_BYTE, &message, &status);
    } else {
        MPI_Imrecv(buffer.bytes, buffer.size, MPI_BYTE, &message, &request);
        MPI_Wait(&request, &status);
    }
    EXPECT(message == MPI_MESSAGE_NULL, "the handle outlives its message");
    expect_status(&status, peer, kind, kinds[kind]);
    expect_message(buffer, kinds[kind], kind);
}

static void claim_every_kind(bool probe_blocks, bool receive_blocks)
{
    MPI_Message messages[KINDS], none;
    int found;
    for (int i = 0; i < KINDS; i++)
        messages[i] = claim(i, probe_blocks);
    expect_no_message(WORLD, MPI_ANY_SOURCE, MPI_ANY_TAG);
    MPI_Improbe(peer, MPI_ANY_TAG, WORLD, &found, &none, MPI_STATUS_IGNORE);
    EXPECT(!found, "a message was claimed twice");
    for (int i = KINDS - 1; i >= 0; i--)
        receive_claimed(messages[i], i, receive_blocks);
}

void matched_probes(void)
{
    for (int blocking = 0; blocking < 4; blocking++) {
        if (is_sender())
            send_every_kind();
        else
            claim_every_kind(blocking & 1, blocking & 2);
        MPI_Barrier(WORLD);
    }
}

void null_process(void)
{
    struct buffer buffer = incoming(8);
    MPI_Message message;
    MPI_Status status;
    send_message(WORLD, MPI_PROC_NULL, 0, 8, 0);
    struct pending receive = post_receive(WORLD, MPI_PROC_NULL, 0, 8);
    finish_receive(&receive, MPI_PROC_NULL, MPI_ANY_TAG, 0, 0);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(buffer.bytes, buffer.size, MPI_BYTE, &message, &status);
    expect_status(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    expect_message(buffer, 0, 0);

    /* Open MPI makes these without the PML, yet starts them together with the PML's own. */
    MPI_Request requests[3];
    int out = rank + 1, in = 0;
    MPI_Recv_init(&in, 1, MPI_INT, peer, 0, WORLD, &requests[0]);
    MPI_Send_init(&out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[1]);
    MPI_Send_init(&out, 1, MPI_INT, peer, 0, WORLD, &requests[2]);
    MPI_Startall(COUNT(requests), requests);
    MPI_Waitall(COUNT(requests), requests, MPI_STATUSES_IGNORE);
    EXPECT(in == peer + 1, "%d arrived", in);
    for (size_t i = 0; i < COUNT(requests); i++)
        MPI_Request_free(&requests[i]);
}
