/* Gets, puts and atomics that check their count and every byte. */
#include "job.h"

#include "engine/fast_path.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TALLY = 4096 };

struct tally {
    uint64_t word, started;
    struct vbuf_remote_key *remote_key;
    bool fetched[MAX_TALLY];
};

struct operation {
    struct vbuf_transfer transfer;
    struct rank *from, *to;
    struct slot *local_slot, *remote_slot; /* NULL for the tally */
    struct vbuf_remote_key *remote_key;
    char *local, *remote;
    const char *bytes;
    size_t size;
    uint64_t fetched;
    LIST_ENTRY(operation) link;
};

static LIST_HEAD(, operation) operations;

static uint64_t word_at(const void *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static uint64_t applied(const struct vbuf_transfer *transfer, uint64_t old)
{
    switch (transfer->opcode) {
    case VBUF_FETCH_ADD:
        return old + transfer->operand;
    case VBUF_FETCH_AND:
        return old & transfer->operand;
    case VBUF_FETCH_OR:
        return old | transfer->operand;
    case VBUF_FETCH_XOR:
        return old ^ transfer->operand;
    case VBUF_COMPARE_SWAP:
        return old == transfer->compare ? transfer->operand : old;
    default:
        return transfer->operand;
    }
}

static void retire(struct operation *operation)
{
    sim_trace("rank %d: verb %d of %zu bytes at rank %d is done", operation->from->index,
              operation->transfer.opcode, operation->transfer.size, operation->to->index);
    count_awaited(operation->from, -1);
    count_awaited(operation->to, -1);
    LIST_REMOVE(operation, link);
    free(operation);
}

static void on_transfer_done(struct vbuf_transfer *transfer)
{
    struct operation *operation = VBUF_OWNER(transfer, struct operation, transfer);
    void *local = operation->local, *remote = operation->remote;
    size_t size = operation->size;
    uint64_t result = applied(transfer, word_at(operation->bytes));
    const void *due = transfer->opcode > VBUF_PUT ? (const void *)&result : operation->bytes;
    SIM_REQUIRE(!transfer->failed || operation->from->failures, "a transfer failed without a word");
    operation->from->failed_transfers += transfer->failed;
    if (transfer->failed)
        return;
    SIM_REQUIRE(!memcmp(local, operation->bytes, size) && !memcmp(remote, due, size),
                "rank %d: wrong bytes after verb %d of %zu bytes at rank %d",
                operation->from->index, transfer->opcode, size, operation->to->index);
    vbuf_deregister(rank_enter(operation->to), operation->remote_key);
    give_slot(operation->to, operation->remote_slot, remote, size);
    give_slot(operation->from, operation->local_slot, local, size);
    rank_enter(operation->from);
    retire(operation);
}

static struct operation *create_operation(struct rank *from, struct rank *to)
{
    struct operation *operation = sim_alloc(sizeof *operation);
    operation->from = from;
    operation->to = to;
    LIST_INSERT_HEAD(&operations, operation, link);
    count_awaited(from, 1);
    count_awaited(to, 1);
    return operation;
}

void start_transfer(struct rank *from, struct rank *to, enum vbuf_opcode opcode, size_t size)
{
    sim_trace("rank %d starts verb %d of %zu bytes at rank %d", from->index, opcode, size,
              to->index);
    struct operation *operation = create_operation(from, to);
    const char *bytes = operation->bytes = some_noise(size + 1), *other = bytes + 1;
    size_t alignment = opcode > VBUF_PUT ? sizeof(uint64_t) : 1;
    operation->size = size;
    operation->local_slot = take_slot(from);
    operation->remote_slot = take_slot(to);
    operation->local =
        lay_out(operation->local_slot, opcode == VBUF_PUT ? bytes : other, size, alignment);
    operation->remote =
        lay_out(operation->remote_slot, opcode == VBUF_PUT ? other : bytes, size, alignment);

    if (job.read_only_sources) {
        struct sim_node *source = opcode == VBUF_GET ? to->node : from->node;
        source->read_only = opcode == VBUF_GET ? operation->remote : operation->local;
        source->read_only_length = size;
    }
    enum vbuf_access access = opcode == VBUF_GET ? VBUF_ACCESS_READ : VBUF_ACCESS_ALL;
    struct vbuf_peer *visitor = sim_chance(70) ? peer_of(to, from) : NULL;
    operation->remote_key = vbuf_register(rank_enter(to), visitor, operation->remote, size, access);
    operation->transfer = (struct vbuf_transfer){.opcode = opcode,
                                                 .local = operation->local,
                                                 .remote = (uintptr_t)operation->remote,
                                                 .remote_key = *operation->remote_key,
                                                 .size = size,
                                                 .operand = sim_random(UINT64_MAX),
                                                 .compare = word_at(sim_chance(50) ? bytes : other),
                                                 .done = on_transfer_done};
    vbuf_transfer_start(peer_of(from, to), &operation->transfer);
}

static void on_tally_done(struct vbuf_transfer *transfer)
{
    struct operation *operation = VBUF_OWNER(transfer, struct operation, transfer);
    struct tally *tally = operation->to->tally;
    if (transfer->failed)
        return;
    SIM_REQUIRE(operation->fetched < tally->started && tally->word <= tally->started &&
                    !tally->fetched[operation->fetched],
                "an atomic at rank %d was applied twice, or not at all", operation->to->index);
    tally->fetched[operation->fetched] = true;
    retire(operation);
}

void add_to_tally(struct rank *from, struct rank *to)
{
    if (!to->tally) {
        to->tally = sim_alloc(sizeof *to->tally);
        to->tally->remote_key = vbuf_register(rank_enter(to), NULL, &to->tally->word,
                                              sizeof to->tally->word, VBUF_ACCESS_ALL);
    }
    SIM_REQUIRE(to->tally->started++ < MAX_TALLY, "the test's tally is full");
    sim_trace("rank %d adds to the tally at rank %d", from->index, to->index);
    struct operation *operation = create_operation(from, to);
    operation->transfer = (struct vbuf_transfer){.opcode = VBUF_FETCH_ADD,
                                                 .local = &operation->fetched,
                                                 .remote = (uintptr_t)&to->tally->word,
                                                 .remote_key = *to->tally->remote_key,
                                                 .size = sizeof(uint64_t),
                                                 .operand = 1,
                                                 .done = on_tally_done};
    vbuf_transfer_start(peer_of(from, to), &operation->transfer);
}

void move_bulk(struct rank *from, struct rank *to)
{
    for (int i = 0; i < 2; i++) {
        start_transfer(from, to, i % 2 ? VBUF_PUT : VBUF_GET, job.largest_transfer);
        job_complete(30 * SECONDS);
    }
}

int share_of_bulk(struct rank *from, struct rank *to, const struct sim_port *port)
{
    move_bulk(from, to);
    uint64_t before = port->payload_bytes;
    move_bulk(from, to);
    return (int)(100 * (port->payload_bytes - before) / (2 * job.largest_transfer));
}

void transfers_close(struct rank *rank)
{
    struct tally *tally = rank->tally;
    if (!tally)
        return;
    SIM_REQUIRE(tally->word == tally->started || rank->awaited > 0,
                "rank %d: %" PRIu64 " atomics added up to %" PRIu64, rank->index, tally->started,
                tally->word);
    vbuf_deregister(rank_enter(rank), tally->remote_key);
    free(tally);
    rank->tally = NULL;
}

void transfers_print_outstanding(void)
{
    const struct operation *operation;
    LIST_FOREACH (operation, &operations, link)
        fprintf(stderr, "rank %d waits for verb %d of %zu bytes at rank %d\n",
                operation->from->index, operation->transfer.opcode, operation->transfer.size,
                operation->to->index);
}

void transfers_reset(void)
{
    for (struct operation *operation = LIST_FIRST(&operations), *next; operation;
         operation = next) {
        next = LIST_NEXT(operation, link);
        free(operation);
    }
    LIST_INIT(&operations);
}
