/* Messages whose every byte, status and count is checked. */
#include "tagged.h"

#include <stdlib.h>
#include <string.h>

enum { FENCE = 64, SPARE = 5 };

const size_t kinds[KINDS] = {0, 8, 200, 3000, 20000, 70000, 300001};

bool is_sender(void)
{
    return rank % 2 == 0;
}

int scaled(int on_shm, int on_verbs)
{
    return link_is("shm") ? on_shm : on_verbs;
}

/* It also varies the alignment. */
static size_t first_fence(size_t size)
{
    return FENCE + size % 7;
}

struct buffer incoming(size_t capacity)
{
    size_t total = first_fence(capacity) + capacity + FENCE;
    char *memory = memset(allocate(total), UNTOUCHED, total);
    return (struct buffer){memory + first_fence(capacity), (int)capacity};
}

struct buffer outgoing(size_t size, uint64_t seed)
{
    struct buffer buffer = incoming(size);
    fill(buffer.bytes, size, seed);
    return buffer;
}

void release(struct buffer buffer)
{
    char *memory = buffer.bytes - first_fence(buffer.size);
    expect_untouched(memory, first_fence(buffer.size));
    expect_untouched(buffer.bytes + buffer.size, FENCE);
    explicit_bzero(buffer.bytes, buffer.size);
    free(memory);
}

void expect_untouched(const char *bytes, size_t size)
{
    EXPECT(size == 0 || (*bytes == (char)UNTOUCHED && memcmp(bytes, bytes + 1, size - 1) == 0),
           "some of %zu bytes outside a message were written", size);
}

void expect_status(const MPI_Status *status, int source, int tag, size_t size)
{
    int count, cancelled;
    MPI_Get_count(status, MPI_BYTE, &count);
    MPI_Test_cancelled(status, &cancelled);
    EXPECT(status->MPI_SOURCE == source && status->MPI_TAG == tag && (size_t)count == size,
           "source, tag and size are %d, %d and %d, not %d, %d and %zu", status->MPI_SOURCE,
           status->MPI_TAG, count, source, tag, size);
    EXPECT(!cancelled, "the message with tag %d counts as cancelled", tag);
}

void expect_message(struct buffer buffer, size_t size, uint64_t seed)
{
    verify(buffer.bytes, size, seed);
    expect_untouched(buffer.bytes + size, buffer.size - size);
    release(buffer);
}

void expect_no_message(MPI_Comm comm, int source, int tag)
{
    int found;
    MPI_Status status;
    MPI_Iprobe(source, tag, comm, &found, &status);
    EXPECT(!found, "there is a message from %d with tag %d", status.MPI_SOURCE, status.MPI_TAG);
}

void send_message(MPI_Comm comm, int to, int tag, size_t size, uint64_t seed)
{
    struct buffer buffer = outgoing(size, seed);
    MPI_Send(buffer.bytes, buffer.size, MPI_BYTE, to, tag, comm);
    release(buffer);
}

void receive_message(MPI_Comm comm, int from, int tag, size_t size, uint64_t seed)
{
    struct buffer buffer = incoming(size + seed % 2 * SPARE);
    MPI_Status status;
    MPI_Recv(buffer.bytes, buffer.size, MPI_BYTE, from, tag, comm, &status);
    expect_status(&status, from, tag, size);
    expect_message(buffer, size, seed);
}

struct pending post_send(MPI_Comm comm, int to, int tag, size_t size, uint64_t seed)
{
    struct pending send = {.buffer = outgoing(size, seed)};
    MPI_Isend(send.buffer.bytes, send.buffer.size, MPI_BYTE, to, tag, comm, &send.request);
    return send;
}

struct pending post_receive(MPI_Comm comm, int from, int tag, size_t capacity)
{
    struct pending receive = {.buffer = incoming(capacity)};
    MPI_Irecv(receive.buffer.bytes, receive.buffer.size, MPI_BYTE, from, tag, comm,
              &receive.request);
    return receive;
}

void finish_send(struct pending *send)
{
    MPI_Wait(&send->request, MPI_STATUS_IGNORE);
    release(send->buffer);
}

void finish_receive(struct pending *receive, int source, int tag, size_t size, uint64_t seed)
{
    MPI_Status status;
    MPI_Wait(&receive->request, &status);
    expect_status(&status, source, tag, size);
    expect_message(receive->buffer, size, seed);
}
