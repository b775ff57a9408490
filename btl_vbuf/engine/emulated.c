#include "engine/emulated.h"
#include "engine/backlog.h"
#include "engine/failure.h"
#include "engine/record.h"
#include "engine/region.h"
#include "engine/send.h"

#include <stdlib.h>
#include <string.h>

enum { RANGES_A_TURN = 8 };

/* A get of the peer's that we are sending. */
struct stream {
    struct vbuf_list node;
    struct vbuf_rma_range next;
    uint64_t end;
};

/*
 * Sends the next part of `size` bytes and returns its size, or 0 if the port is backed up. Only
 * the last part of a put names its transfer.
 */
static size_t send_range(struct vbuf_peer *peer, enum vbuf_tag tag, struct vbuf_rma_range range,
                         const char *bytes, uint64_t size)
{
    size_t part = vbuf_min(size, peer->context->config.max_send_size - sizeof range);
    if (!vbuf_list_empty(&peer->ports[VBUF_PORT_COPY].outbox) ||
        (peer->conn.out.ring && !vbuf_record_place(peer, VBUF_PORT_COPY, sizeof range + part)))
        return 0;
    if (tag == VBUF_TAG_STORE && part < size)
        range.transfer = 0;
    vbuf_emit(peer, VBUF_PORT_COPY, tag, &range, sizeof range, bytes, part);
    return part;
}

bool vbuf_emulated_issue(struct vbuf_transfer *transfer)
{
    struct vbuf_peer *peer = transfer->peer;
    if (!transfer->handle &&
        !(transfer->handle = vbuf_handles_add(&peer->context->transfers, transfer)))
        return false;

    if (transfer->opcode == VBUF_PUT) {
        for (size_t part = 1; part && transfer->issued < transfer->size; transfer->issued += part) {
            struct vbuf_rma_range range = {transfer->remote + transfer->issued,
                                           transfer->remote_key.region, transfer->handle};
            part =
                send_range(peer, VBUF_TAG_STORE, range, (char *)transfer->local + transfer->issued,
                           transfer->size - transfer->issued);
        }
        return transfer->issued == transfer->size;
    }

    bool get = transfer->opcode == VBUF_GET;
    struct vbuf_rma_request request = {.address = transfer->remote + transfer->issued,
                                       .operand = get ? transfer->size - transfer->issued
                                                      : transfer->operand,
                                       .compare = transfer->compare,
                                       .region = transfer->remote_key.region,
                                       .transfer = transfer->handle,
                                       .opcode = transfer->opcode};
    transfer->copy_received = transfer->issued;
    vbuf_emit(peer, VBUF_PORT_CONTROL, get ? VBUF_TAG_FETCH : VBUF_TAG_ATOMIC, &request,
              sizeof request, NULL, 0);
    return true;
}

static void answer(struct vbuf_peer *peer, uint32_t transfer, uint64_t value)
{
    struct vbuf_answer message = {value, transfer};
    vbuf_emit(peer, VBUF_PORT_CONTROL, VBUF_TAG_ANSWER, &message, sizeof message, NULL, 0);
}

static uint64_t apply(_Atomic uint64_t *word, enum vbuf_opcode opcode, uint64_t operand,
                      uint64_t compare)
{
    switch (opcode) {
    case VBUF_FETCH_ADD:
        return atomic_fetch_add(word, operand);
    case VBUF_FETCH_AND:
        return atomic_fetch_and(word, operand);
    case VBUF_FETCH_OR:
        return atomic_fetch_or(word, operand);
    case VBUF_FETCH_XOR:
        return atomic_fetch_xor(word, operand);
    case VBUF_SWAP:
        return atomic_exchange(word, operand);
    default:
        atomic_compare_exchange_strong(word, &compare, operand);
        return compare;
    }
}

static void *reach_word(struct vbuf_peer *peer, uint32_t region, uint64_t address)
{
    if (address % sizeof(uint64_t)) {
        vbuf_peer_fail(peer, "it asked for an atomic operation on a word that is not aligned");
        return NULL;
    }
    peer->context->counters->atomics_served++;
    return vbuf_region_reach(peer, region, address, sizeof(uint64_t), VBUF_ACCESS_ALL);
}

bool vbuf_emulated_apply(struct vbuf_peer *peer, const struct vbuf_rma_request *request,
                         uint64_t *old)
{
    if (request->opcode < VBUF_FETCH_ADD || request->opcode > VBUF_COMPARE_SWAP)
        return false;
    void *word = reach_word(peer, request->region, request->address);
    if (word)
        *old = apply(word, request->opcode, request->operand, request->compare);
    return word != NULL;
}

bool vbuf_emulated_atomic(struct vbuf_peer *peer, const struct vbuf_rma_request *request)
{
    uint64_t old;
    if (!vbuf_emulated_apply(peer, request, &old))
        return false;
    answer(peer, request->transfer, old);
    return true;
}

void vbuf_transfer_locally(const struct vbuf_transfer *transfer, void *target)
{
    if (transfer->opcode == VBUF_GET) {
        memmove(transfer->local, target, transfer->size);
    } else if (transfer->opcode == VBUF_PUT) {
        memmove(target, transfer->local, transfer->size);
    } else {
        uint64_t old = apply(target, transfer->opcode, transfer->operand, transfer->compare);
        memcpy(transfer->local, &old, sizeof old);
    }
}

void vbuf_emulated_locally(struct vbuf_transfer *transfer)
{
    struct vbuf_peer *self = transfer->peer;
    uint32_t region = transfer->remote_key.region;
    enum vbuf_access access = transfer->opcode == VBUF_PUT ? VBUF_ACCESS_WRITE : VBUF_ACCESS_READ;
    void *target = transfer->opcode > VBUF_PUT
                       ? reach_word(self, region, transfer->remote)
                       : vbuf_region_reach(self, region, transfer->remote, transfer->size, access);
    transfer->failed = !target;
    if (target)
        vbuf_transfer_locally(transfer, target);
    vbuf_transfer_finish(transfer);
}

bool vbuf_emulated_fetch(struct vbuf_peer *peer, const struct vbuf_rma_request *request)
{
    if (!request->operand || !vbuf_region_reach(peer, request->region, request->address,
                                                request->operand, VBUF_ACCESS_READ))
        return false;
    struct stream *stream = malloc(sizeof *stream);
    if (!stream) {
        vbuf_out_of_memory(peer->context);
        return true;
    }
    stream->next = (struct vbuf_rma_range){request->address, request->region, request->transfer};
    stream->end = request->address + request->operand;
    vbuf_list_append(&peer->streams, &stream->node);
    vbuf_schedule(peer, VBUF_PORT_COPY);
    return true;
}

int vbuf_streams_advance(struct vbuf_peer *peer)
{
    int sent = 0;
    for (; sent < RANGES_A_TURN && vbuf_peer_is_up(peer) && !vbuf_list_empty(&peer->streams);
         sent++) {
        struct stream *stream = VBUF_OWNER(peer->streams.next, struct stream, node);
        uint64_t left = stream->end - stream->next.address;
        /* Asked again each time, since the region may have been deregistered meanwhile. */
        const char *bytes = vbuf_region_reach(peer, stream->next.region, stream->next.address, left,
                                              VBUF_ACCESS_READ);
        size_t part = bytes ? send_range(peer, VBUF_TAG_FETCHED, stream->next, bytes, left) : 0;
        if (!part)
            break;
        stream->next.address += part;
        if (part == left) {
            vbuf_list_pop(&peer->streams);
            free(stream);
        }
    }
    return sent;
}

void vbuf_streams_discard(struct vbuf_peer *peer)
{
    for (struct vbuf_list *node; (node = vbuf_list_pop(&peer->streams));)
        free(VBUF_OWNER(node, struct stream, node));
}

bool vbuf_emulated_store(struct vbuf_peer *peer, const struct vbuf_rma_range *range,
                         const char *bytes, size_t size)
{
    void *to = vbuf_region_reach(peer, range->region, range->address, size, VBUF_ACCESS_WRITE);
    if (!to)
        return false;
    memcpy(to, bytes, size);
    if (range->transfer)
        answer(peer, range->transfer, 0);
    return true;
}

/* A transfer of ours that has been sent to this peer in full. */
static struct vbuf_transfer *awaited(struct vbuf_peer *peer, uint32_t handle)
{
    struct vbuf_transfer *transfer = vbuf_handles_find(&peer->context->transfers, handle);
    return transfer && transfer->peer == peer && !vbuf_list_linked(&transfer->node) ? transfer
                                                                                    : NULL;
}

static void finish(struct vbuf_transfer *transfer)
{
    vbuf_handles_remove(&transfer->peer->context->transfers, transfer->handle);
    vbuf_transfer_finish(transfer);
}

bool vbuf_emulated_answer(struct vbuf_peer *peer, const struct vbuf_answer *answer)
{
    struct vbuf_transfer *transfer = awaited(peer, (uint32_t)answer->transfer);
    if (!transfer || transfer->opcode == VBUF_GET)
        return false;
    if (transfer->opcode != VBUF_PUT)
        memcpy(transfer->local, &answer->value, sizeof answer->value);
    finish(transfer);
    return true;
}

bool vbuf_emulated_fetched(struct vbuf_peer *peer, const struct vbuf_rma_range *range,
                           const char *bytes, size_t size)
{
    struct vbuf_transfer *transfer = awaited(peer, range->transfer);
    if (!transfer || transfer->opcode != VBUF_GET ||
        range->address != transfer->remote + transfer->copy_received ||
        size > transfer->size - transfer->copy_received)
        return false;
    memcpy((char *)transfer->local + transfer->copy_received, bytes, size);
    transfer->copy_received += size;
    if (transfer->copy_received == transfer->size)
        finish(transfer);
    return true;
}
