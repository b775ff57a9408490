/* Messages that lie in memory in other ways than one run of bytes, or that do not fit. */
#include "tagged.h"

#include <stdlib.h>
#include <string.h>

enum shape {
    PLAIN,
    STRIDED,   /* one element with gaps */
    RESIZED,   /* many elements without gaps, but with space between them */
    SHIFTED,   /* no gaps, and a lower bound above 0 */
    NEGATIVE,  /* no gaps, and a lower bound below 0 */
    BACKWARDS, /* no gaps, but the blocks in reverse */
    ABSOLUTE,  /* gaps, at MPI_BOTTOM */
    BOTTOM,    /* no gaps, at MPI_BOTTOM */
    SHAPES
};
enum { BLOCK = 37, GAP = 5, SHIFT = 24, TAG = 4 };

/* Block i lies at first + i * stride in the buffer. MPI is given base, count and type. */
struct layout {
    struct buffer buffer;
    int blocks;
    ptrdiff_t first, stride;
    void *base;
    int count;
    MPI_Datatype type;
};

static MPI_Datatype displaced(MPI_Datatype type, MPI_Aint by)
{
    MPI_Datatype moved;
    MPI_Type_create_hindexed_block(1, 1, &by, type, &moved);
    MPI_Type_free(&type);
    return moved;
}

static struct layout lay_out(enum shape shape, int blocks)
{
    int step = BLOCK + (shape == STRIDED || shape == RESIZED || shape == ABSOLUTE ? GAP : 0);
    struct layout l = {.buffer = incoming(blocks * step), blocks, .stride = step, .count = 1};
    if (shape == BACKWARDS) {
        l.first = (blocks - 1) * step;
        l.stride = -step;
    }
    l.base = l.buffer.bytes + l.first;
    if (shape == PLAIN || shape == RESIZED || shape == SHIFTED) {
        MPI_Datatype block;
        MPI_Type_contiguous(BLOCK, MPI_BYTE, &block);
        MPI_Type_create_resized(block, 0, step, &l.type);
        MPI_Type_free(&block);
        l.count = blocks;
    } else {
        MPI_Type_create_hvector(blocks, BLOCK, l.stride, MPI_BYTE, &l.type);
    }
    if (shape == SHIFTED || shape == NEGATIVE) {
        MPI_Aint shift = shape == SHIFTED ? SHIFT : -SHIFT;
        l.type = displaced(l.type, shift);
        l.base = l.buffer.bytes - shift;
    } else if (shape == ABSOLUTE || shape == BOTTOM) {
        MPI_Aint address;
        MPI_Get_address(l.base, &address);
        l.type = displaced(l.type, address);
        l.base = MPI_BOTTOM;
    }
    MPI_Type_commit(&l.type);
    return l;
}

/* Writes the first `size` bytes of a message where the layout has them. */
static void scatter(const struct layout *l, char *to, size_t size, uint64_t seed)
{
    struct buffer packed = outgoing(size, seed);
    for (size_t at = 0; at < size; at += BLOCK)
        memcpy(to + l->first + (ptrdiff_t)(at / BLOCK) * l->stride, packed.bytes + at,
               size - at < BLOCK ? size - at : BLOCK);
    release(packed);
}

/* Also the gaps and the rest are as they were. The layout is released. */
static void expect_scattered(struct layout *l, size_t size, uint64_t seed)
{
    struct buffer expected = incoming(l->buffer.size);
    scatter(l, expected.bytes, size, seed);
    EXPECT(memcmp(l->buffer.bytes, expected.bytes, expected.size) == 0,
           "wrong data for %zu bytes in %d blocks with stride %td", size, l->blocks, l->stride);
    release(expected);
    release(l->buffer);
    if (l->type != MPI_DATATYPE_NULL)
        MPI_Type_free(&l->type);
}

static MPI_Request send_layout(struct layout *l, MPI_Comm comm, int to, uint64_t seed)
{
    MPI_Request request;
    scatter(l, l->buffer.bytes, (size_t)l->blocks * BLOCK, seed);
    MPI_Isend(l->base, l->count, l->type, to, TAG, comm, &request);
    return request;
}

/* Both ranks send, and either may be the other itself. */
static void between(enum shape from, enum shape to, int blocks, int other, bool expected)
{
    size_t size = (size_t)blocks * BLOCK;
    uint64_t seed = size + from * SHAPES + to;
    struct layout out = lay_out(from, blocks), in = lay_out(to, blocks);
    MPI_Request send = MPI_REQUEST_NULL, receive;
    MPI_Status status;
    if (expected) {
        MPI_Irecv(in.base, in.count, in.type, other, TAG, WORLD, &receive);
        MPI_Barrier(WORLD);
        if (to % 2) { /* so that each shape is sent in each way */
            send = send_layout(&out, WORLD, other, seed + rank);
        } else {
            scatter(&out, out.buffer.bytes, size, seed + rank);
            (to ? MPI_Send : MPI_Ssend)(out.base, out.count, out.type, other, TAG, WORLD);
        }
        MPI_Wait(&receive, &status);
    } else {
        send = send_layout(&out, WORLD, other, seed + rank);
        MPI_Probe(other, TAG, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(in.base, in.count, in.type, other, TAG, WORLD, &status);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    int count;
    MPI_Get_count(&status, in.type, &count);
    EXPECT(count == in.count, "the count is %d, not %d", count, in.count);
    expect_status(&status, other, TAG, size);
    expect_scattered(&in, size, seed + other);
    expect_scattered(&out, size, seed + rank);
}

static int blocks_of(int kind)
{
    return (int)(kinds[kind] / BLOCK) + 1;
}

void layouts(void)
{
    for (int kind = 1; kind < KINDS; kind++)
        for (enum shape from = 0; from < SHAPES; from++)
            for (enum shape to = 0; to < SHAPES; to++) {
                bool expected = (kind + from + to) % 2;
                if (link_is("shm")) {
                    between(from, to, blocks_of(kind), peer, !expected);
                    between(from, to, blocks_of(kind), rank, expected);
                }
                if (link_is("shm") || to == (from + kind) % SHAPES)
                    between(from, to, blocks_of(kind), peer, expected);
            }
    if (link_is("shm"))
        for (int sides = 1; sides <= 3; sides++)
            between(sides & 1 ? STRIDED : PLAIN, sides & 2 ? RESIZED : PLAIN, 100000, peer, true);
}

/* MPI_Pack and MPI_Unpack say what is right. The odd size of a record cuts blocks in two. */
static void against_pack(MPI_Datatype type, int count)
{
    MPI_Aint lower, extent, true_lower, true_extent;
    int size;
    MPI_Type_commit(&type);
    MPI_Type_size(type, &size);
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
    size_t span = (count - 1) * extent + true_extent;
    struct buffer spread = outgoing(span, size), packed = incoming((size_t)size * count);
    struct buffer due = incoming(packed.size), back = incoming(span), due_back = incoming(span);
    MPI_Request send;
    MPI_Pack(spread.bytes - true_lower, count, type, due.bytes, due.size, &(int){0}, WORLD);
    MPI_Unpack(due.bytes, due.size, &(int){0}, due_back.bytes - true_lower, count, type, WORLD);
    MPI_Send_init(spread.bytes - true_lower, count, type, peer, TAG, WORLD, &send);
    for (int start = 0; start < 2; start++) {
        MPI_Start(&send);
        MPI_Recv(packed.bytes, packed.size, MPI_PACKED, peer, TAG, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        EXPECT(!memcmp(packed.bytes, due.bytes, due.size), "%d x %d bytes, packed", count, size);
    }
    memset(packed.bytes, 0, packed.size);
    MPI_Sendrecv(spread.bytes - true_lower, count, type, peer, TAG, packed.bytes, packed.size,
                 MPI_PACKED, peer, TAG, WORLD, MPI_STATUS_IGNORE);
    EXPECT(!memcmp(packed.bytes, due.bytes, due.size), "%d x %d bytes, blocking", count, size);
    MPI_Sendrecv(due.bytes, due.size, MPI_PACKED, peer, TAG, back.bytes - true_lower, count, type,
                 peer, TAG, WORLD, MPI_STATUS_IGNORE);
    EXPECT(!memcmp(back.bytes, due_back.bytes, span), "%d x %d bytes, unpacked", count, size);
    MPI_Request_free(&send);
    MPI_Type_free(&type);
    struct buffer all[] = {spread, packed, due, back, due_back};
    for (size_t i = 0; i < COUNT(all); i++)
        release(all[i]);
}

void columns(void)
{
    static const int blocks[] = {1, 2, 3, 4},
                     rows[][2] = {{1500, 1}, {7, 400}, {1, 2500}, {8, 8}, {1, 257}};
    MPI_Datatype type, column;
    for (size_t b = 0; b < COUNT(blocks); b++)
        for (size_t r = 0; r < COUNT(rows); r++) {
            MPI_Type_vector(rows[r][0], blocks[b], 5, MPI_INT, &column);
            MPI_Type_create_resized(column, 0, (rows[r][0] * 5 + 1) * sizeof(int), &type);
            MPI_Type_free(&column);
            against_pack(displaced(type, b % 2 ? -SHIFT : SHIFT), rows[r][1]);
        }
    /* A transposition, whose elements interleave. */
    MPI_Type_vector(60, 1, 50, MPI_DOUBLE, &column);
    MPI_Type_create_resized(column, 0, sizeof(double), &type);
    MPI_Type_free(&column);
    against_pack(type, 50);
    /* These have no single stride. */
    MPI_Type_create_subarray(3, (int[]){30, 30, 30}, (int[]){20, 20, 3}, (int[]){1, 2, 3},
                             MPI_ORDER_C, MPI_DOUBLE, &type);
    against_pack(type, 2);
    for (int count = 1; count <= 1000; count *= 10) {
        MPI_Type_indexed(3, (int[]){1, 4, 2}, (int[]){0, 3, 11}, MPI_DOUBLE, &type);
        against_pack(type, count);
    }
}

/* A message may end in the middle of the receiver's datatype. */
void partial_element(void)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct layout in = lay_out(STRIDED, blocks_of(kind) + 1);
        struct pending send = post_send(WORLD, peer, TAG, kinds[kind], kind);
        MPI_Status status;
        int count, elements;
        MPI_Recv(in.base, in.count, in.type, peer, TAG, WORLD, &status);
        MPI_Get_count(&status, in.type, &count);
        MPI_Get_elements(&status, in.type, &elements);
        EXPECT(count == (kinds[kind] ? MPI_UNDEFINED : 0) && (size_t)elements == kinds[kind],
               "%zu bytes give count %d and %d elements", kinds[kind], count, elements);
        expect_scattered(&in, kinds[kind], kind);
        finish_send(&send);
    }
}

enum reception { POSTED, DIRECT, PROBED, CLAIMED, RECEPTIONS };

static int receive_by(enum reception how, const struct layout *in, MPI_Comm comm,
                      MPI_Status *status)
{
    MPI_Request request;
    MPI_Message message;
    if (how == POSTED)
        MPI_Irecv(in->base, in->count, in->type, peer, TAG, comm, &request);
    MPI_Barrier(WORLD);
    if (how == POSTED)
        return MPI_Wait(&request, status);
    if (how == CLAIMED) {
        MPI_Mprobe(peer, TAG, comm, &message, MPI_STATUS_IGNORE);
        return MPI_Mrecv(in->base, in->count, in->type, &message, status);
    }
    if (how == PROBED)
        MPI_Probe(peer, TAG, comm, MPI_STATUS_IGNORE);
    return MPI_Recv(in->base, in->count, in->type, peer, TAG, comm, status);
}

/* The standard leaves the count open. The sender sees no error, and later messages arrive. */
static void truncate_to(int blocks, size_t size, enum shape shape, enum reception how,
                        MPI_Comm comm)
{
    if (is_sender()) {
        struct buffer out = outgoing(size, size);
        MPI_Barrier(WORLD);
        int error = MPI_Send(out.bytes, out.size, MPI_BYTE, peer, TAG, comm);
        EXPECT(error == MPI_SUCCESS, "the send ended with error %d", error);
        release(out);
    } else {
        struct layout in = lay_out(shape, blocks);
        MPI_Status status;
        int class;
        MPI_Error_class(receive_by(how, &in, comm, &status), &class);
        EXPECT(class == MPI_ERR_TRUNCATE, "%zu bytes in %d blocks gave error %d", size, blocks,
               class);
        EXPECT(status.MPI_SOURCE == peer && status.MPI_TAG == TAG, "source and tag are %d and %d",
               status.MPI_SOURCE, status.MPI_TAG);
        expect_scattered(&in, (size_t)blocks * BLOCK, size);
    }
    exchange(comm, peer, 8, TAG);
}

static void truncate_kinds(int first, int end)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int kind = first; kind < end; kind++) {
        int most = blocks_of(kind), room[] = {0, 1, most / 2, most};
        for (enum reception how = 0; how < RECEPTIONS; how++)
            for (size_t i = 0; i < COUNT(room); i++) {
                if (!link_is("shm") && i != (how + kind) % COUNT(room))
                    continue;
                truncate_to(room[i], most * BLOCK + 1, PLAIN, how, comm);
                truncate_to(room[i], most * BLOCK + 1, RESIZED, how, comm);
            }
    }
    MPI_Comm_free(&comm);
}

void truncation(void)
{
    truncate_kinds(2, EAGER_KINDS);
}

/* On request, since ob1 reads all of such a message into the short buffer, over any BTL's get. */
void truncation_of_large(void)
{
    truncate_kinds(EAGER_KINDS, KINDS);
}

/* New datatypes and communicators take the place of the freed ones, if that is really free. */
void freed_in_use(void)
{
    for (int kind = 1; kind < KINDS; kind++) {
        int blocks = blocks_of(kind);
        size_t size = (size_t)blocks * BLOCK;
        struct layout l = lay_out(is_sender() ? STRIDED : RESIZED, blocks);
        MPI_Comm comm, successor;
        MPI_Request request;
        MPI_Status status;
        MPI_Comm_dup(WORLD, &comm);
        if (!is_sender()) {
            MPI_Irecv(l.base, l.count, l.type, peer, TAG, comm, &request);
            MPI_Type_free(&l.type);
            MPI_Comm_free(&comm);
        }
        MPI_Comm_dup(WORLD, &successor);
        if (is_sender()) {
            request = send_layout(&l, comm, peer, kind);
            MPI_Type_free(&l.type);
            MPI_Comm_free(&comm);
        }
        struct layout other = lay_out(BACKWARDS, 3);
        exchange(successor, peer, 8, TAG);
        MPI_Wait(&request, &status);
        if (!is_sender())
            expect_status(&status, peer, TAG, size);
        expect_scattered(&l, size, kind);
        expect_scattered(&other, 0, 0);
        MPI_Comm_free(&successor);
    }
}
