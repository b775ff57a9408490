/* Byte patterns, and messages that are checked against them. */
#include "check.h"

#include <stdlib.h>
#include <string.h>

static uint64_t pattern_word(uint64_t seed, size_t offset)
{
    uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15 + offset * 0xd1342543de82ef95;
    return word ^ word >> 32;
}

void fill(void *buffer, size_t size, uint64_t seed)
{
    size_t whole = size & ~(size_t)7;
    for (size_t at = 0; at < whole; at += 8)
        memcpy((char *)buffer + at, &(uint64_t){pattern_word(seed, at)}, 8);
    memcpy((char *)buffer + whole, &(uint64_t){pattern_word(seed, whole)}, size - whole);
}

void verify(const void *buffer, size_t size, uint64_t seed)
{
    const char *bytes = buffer;
    size_t at = 0;
    while (at + 8 <= size && memcmp(bytes + at, &(uint64_t){pattern_word(seed, at)}, 8) == 0)
        at += 8;
    EXPECT(at + 8 > size && memcmp(bytes + at, &(uint64_t){pattern_word(seed, at)}, size - at) == 0,
           "wrong data at byte %zu of %zu", at, size);
}

void transfer_in(void *buffer, size_t size, int sender)
{
    static uint64_t transfers;
    uint64_t seed = transfers++;
    if (rank % 2 == sender) {
        fill(buffer, size, seed);
        MPI_Send(buffer, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        return;
    }
    MPI_Status status;
    int received;
    MPI_Recv(buffer, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &received);
    EXPECT((size_t)received == size, "%d bytes arrived of %zu", received, size);
    verify(buffer, size, seed);
}

void transfer(size_t size, int sender)
{
    /* Fences on both sides catch a stray write, and the first also varies the alignment. */
    size_t before = 8 + size % 7, after = 64;
    char *memory = allocate(before + size + after);
    fill(memory, before, size);
    fill(memory + before + size, after, size);
    transfer_in(memory + before, size, sender);
    verify(memory, before, size);
    verify(memory + before + size, after, size);
    free(memory);
}

void exchange(MPI_Comm comm, int other, size_t size, int tag)
{
    int self;
    MPI_Comm_rank(comm, &self);
    char *out = allocate(size), *in = allocate(size);
    uint64_t seed = (size << 20) + (uint64_t)tag * 1000;
    fill(out, size, seed + self);
    MPI_Sendrecv(out, (int)size, MPI_BYTE, other, tag, in, (int)size, MPI_BYTE, other, tag, comm,
                 MPI_STATUS_IGNORE);
    verify(in, size, seed + other);
    free(out);
    free(in);
}

void all_to_all(size_t block)
{
    char *out = allocate(block * ranks), *in = allocate(block * ranks);
    for (int to = 0; to < ranks; to++)
        fill(out + to * block, block, block + rank * ranks + to);
    MPI_Alltoall(out, (int)block, MPI_BYTE, in, (int)block, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++)
        verify(in + from * block, block, block + from * ranks + rank);
    free(out);
    free(in);
}
