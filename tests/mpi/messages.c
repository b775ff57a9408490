/* Messages between two ranks: every route, every size, and more of them than any queue holds. */
#include "check.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SLOT_PAYLOAD = 304,
    LARGEST_HEADER = 96, /* of ob1, which vbuf's limits include */
    QUIET = 4,           /* messages that do not yet earn a ring */
    BUSY = 200,
    LARGEST_STREAMED = 256 * KIB, /* by vbuf's PML, which may cut such messages into pieces */
};

static void ping_pong(size_t size, int times)
{
    for (int i = 0; i < 2 * times; i++)
        transfer(size, i % 2);
}

static void expect_route(const char *route, size_t size, uint64_t times)
{
    uint64_t messages = routed(route, "messages"), bytes = routed(route, "bytes");
    ping_pong(size, (int)times);
    messages = routed(route, "messages") - messages;
    bytes = routed(route, "bytes") - bytes;
    EXPECT(messages >= times && bytes >= times * size,
           "of %lu messages of %zu bytes, %s carried %lu with %lu bytes", times, size, route,
           messages, bytes);
}

static void expect_largest_eager(const char *route)
{
    enum { TIMES = 20 };
    size_t size = parameter("eager_limit") - LARGEST_HEADER;
    if (pml_is("ob1")) {
        expect_route(route, size, TIMES);
        return;
    }
    uint64_t before = routed(route, "bytes") + routed("pieces", "bytes");
    ping_pong(size, TIMES);
    uint64_t bytes = routed(route, "bytes") + routed("pieces", "bytes") - before;
    EXPECT(bytes >= TIMES * size, "%s and pieces carried %lu bytes of %zu", route, bytes,
           TIMES * size);
}

static void expect_rendezvous(size_t size, uint64_t times)
{
    if (pml_is("ob1")) {
        expect_route("get", size, times);
        return;
    }
    uint64_t bytes = zero_copied("bytes"), rendezvous = counter("tagged_rendezvous");
    ping_pong(size, (int)times);
    bytes = zero_copied("bytes") - bytes;
    rendezvous = job_total(counter("tagged_rendezvous") - rendezvous);
    EXPECT(rendezvous >= ranks * times && bytes >= ranks * times * size,
           "%lu messages of %zu bytes made %lu rendezvous, with %lu bytes", ranks * times, size,
           rendezvous, bytes);
}

static void quiet_peer(void)
{
    expect_route("slot", 8, QUIET);
    expect_route("pull", 4 * KIB, QUIET);
    EXPECT(counter("rings") == 0, "a quiet peer was given a ring");
}

static void busy_peer(void)
{
    ping_pong(8, BUSY);
    expect_route("ring", 8, BUSY);
    expect_route("ring", 4 * KIB, 20);
    expect_largest_eager("ring");
}

static void no_rings(void)
{
    expect_route("slot", 8, BUSY);
    expect_route("slot", SLOT_PAYLOAD - LARGEST_HEADER, 20);
    expect_route("pull", SLOT_PAYLOAD + 1, 20);
    expect_largest_eager("pull");
    EXPECT(routed("ring", "messages") == 0, "a ring was used");
}

static void zero_copy(void)
{
    expect_rendezvous((pml_is("ob1") ? parameter("eager_limit") : LARGEST_STREAMED) + 1, 2);
    expect_rendezvous(MIB + 1, 2);
    expect_rendezvous(17 * MIB + 3, 1); /* over twice Soft-RoCE's largest work request */
}

static void copied(void)
{
    ping_pong(MIB + 1, 2);
    ping_pong(17 * MIB + 3, 1);
    EXPECT(routed("get", "bytes") + routed("put", "bytes") == 0, "zero copy was used");
    expect_carried(38 * MIB);
}

/* Every size that some header could push across the limit, in alternating directions. */
static uint64_t straddle(size_t limit)
{
    uint64_t bytes = 0;
    for (size_t size = limit - LARGEST_HEADER; size <= limit + 2; size++) {
        transfer(size, size % 2);
        bytes += size;
    }
    return bytes;
}

static void every_size(void)
{
    size_t eager_limit = parameter("eager_limit");
    uint64_t bytes = 0;
    for (size_t size = 0; size <= KIB + 2; size++) {
        transfer(size, size % 2);
        bytes += size;
    }
    for (size_t class = 2 * KIB; class <= parameter("max_send_size"); class *= 2)
        bytes += straddle(class);
    bytes += straddle(eager_limit);
    for (size_t size = 2 * eager_limit; size <= 2 * MIB; size *= 2) {
        transfer(size - 1, 0);
        transfer(size, 1);
        transfer(size + 1, 0);
        bytes += 3 * size;
    }
    expect_carried(bytes);
}

/* Blocks with gaps between them, which must keep their contents. */
static void transfer_strided(size_t blocks, size_t block, bool sender_strided,
                             bool receiver_strided)
{
    size_t stride = block + 5, size = blocks * block;
    char *packed = allocate(size), *spread = allocate(blocks * stride);
    MPI_Datatype type;
    MPI_Type_vector((int)blocks, (int)block, (int)stride, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    bool strided = rank == 0 ? sender_strided : receiver_strided;
    void *buffer = strided ? spread : packed;
    int count = strided ? 1 : (int)size;
    if (rank == 0) {
        fill(packed, size, size);
        for (size_t i = 0; i < blocks; i++)
            memcpy(spread + i * stride, packed + i * block, block);
        MPI_Send(buffer, count, strided ? type : MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, count, strided ? type : MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        for (size_t i = 0; strided && i < blocks; i++) {
            memcpy(packed + i * block, spread + i * stride, block);
            EXPECT(memcmp(spread + i * stride + block, (char[5]){0}, 5) == 0, "a gap was written");
        }
        verify(packed, size, size);
    }
    MPI_Type_free(&type);
    free(packed);
    free(spread);
}

static void non_contiguous(void)
{
    static const struct {
        size_t blocks, block;
    } shapes[] = {{3, 7}, {40, 7}, {100, 33}, {1000, 31}, {1000, 67}, {20000, 53}, {3, 300000}};
    uint64_t bytes = 0;
    for (size_t i = 0; i < COUNT(shapes); i++) {
        for (int sides = 1; sides <= 3; sides++) {
            transfer_strided(shapes[i].blocks, shapes[i].block, sides & 1, sides & 2);
            bytes += shapes[i].blocks * shapes[i].block;
        }
    }
    expect_carried(bytes);
}

/* Posts every send before any receive. One tag serves all, so they must match in order. */
static void post_then_receive(size_t count, const size_t *sizes, size_t size_count, bool both_ways)
{
    bool sends = both_ways || rank == 0, receives = both_ways || rank == 1;
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += sizes[i % size_count];
    char *out = allocate(total), *in = allocate(total), *at = out;
    MPI_Request *requests = allocate(count * sizeof(MPI_Request));
    for (size_t i = 0; sends && i < count; at += sizes[i++ % size_count]) {
        fill(at, sizes[i % size_count], 2 * i + rank);
        MPI_Isend(at, (int)sizes[i % size_count], MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t i = 0; receives && i < count; i++) {
        MPI_Recv(in, (int)sizes[i % size_count], MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        verify(in, sizes[i % size_count], 2 * i + peer);
    }
    MPI_Waitall(sends ? (int)count : 0, requests, MPI_STATUSES_IGNORE);
    expect_carried(both_ways ? 2 * total : total);
    free(requests);
    free(out);
    free(in);
}

static void mixed_burst(void)
{
    static const size_t sizes[] = {8, 5000, 0, 290, 30000, 1, 70000, 291, 1024, 64, 12345};
    post_then_receive(60 * COUNT(sizes), sizes, COUNT(sizes), true);
}

static void flood(void)
{
    post_then_receive(link_is("shm") ? 1000000 : 20000, (size_t[]){8}, 1, false);
}

static void beyond_4_gib(void)
{
    enum { UNIT = 4099 };
    int units = (int)(4 * GIB / UNIT) + 2;
    size_t size = (size_t)units * UNIT;
    char *buffer = allocate(size);
    MPI_Datatype unit;
    MPI_Type_contiguous(UNIT, MPI_BYTE, &unit);
    MPI_Type_commit(&unit);
    if (rank == 0) {
        fill(buffer, size, 0);
        MPI_Send(buffer, units, unit, peer, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, units, unit, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify(buffer, size, 0);
    }
    EXPECT(zero_copied("bytes") >= size, "it was not one zero-copy transfer");
    MPI_Type_free(&unit);
    free(buffer);
}

static void computing_sender(void)
{
    size_t size = 8 * MIB;
    char *buffer = allocate(size);
    MPI_Request request;
    if (rank == 0) {
        fill(buffer, size, 0);
        MPI_Isend(buffer, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        sleep(1);
    } else {
        MPI_Irecv(buffer, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    verify(buffer, size, 0);
    expect_carried(size);
    free(buffer);
}

/* The sender reaches MPI_Finalize while the receiver sleeps, so this check ends the job itself. */
static void early_finalize(void)
{
    static const size_t sizes[] = {8, 200, 4000, 20000};
    enum { MESSAGES = 8 };
    if (rank == 1)
        sleep(2);
    for (size_t i = 0; i < MESSAGES; i++)
        transfer(sizes[i % COUNT(sizes)], 0);
    EXPECT(rank == 1 || routed("slot", "messages") + routed("pull", "messages") +
                                routed("pieces", "messages") + routed("ring", "messages") >
                            0,
           "vbuf did not carry the messages");
    expect_pml();
    MPI_T_finalize();
    MPI_Finalize();
    exit(has_failed());
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"quiet_peer", quiet_peer, true},
        {"busy_peer", busy_peer, true},
        {"no_rings", no_rings, true},
        {"zero_copy", zero_copy, true},
        {"copied", copied, true},
        {"every_size", every_size, false},
        {"non_contiguous", non_contiguous, false},
        {"mixed_burst", mixed_burst, false},
        {"flood", flood, false},
        {"computing_sender", computing_sender, false},
        {"beyond_4_gib", beyond_4_gib, true},
        {"early_finalize", early_finalize, true},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
