#include "engine/transfer.h"
#include "engine/atomic.h"
#include "engine/backlog.h"
#include "engine/chunk.h"
#include "engine/directory.h"
#include "engine/emulated.h"
#include "engine/failure.h"
#include "engine/polled.h"
#include "engine/polled_route.h"
#include "engine/region.h"
#include "engine/send.h"
#include "util/memcheck.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_STRIPE = 128 * 1024,
    STRIPES = 4,
    MOST_SETBACKS = 3,
};

/* A large tagged message that holds our program inside MPI, and the only one with that peer. */
static bool is_urgent(const struct vbuf_transfer *transfer)
{
    const struct vbuf_context *context = transfer->peer->context;
    return transfer->internal && !transfer->is_pull && context->config.help_from &&
           transfer->size >= context->config.help_from && !context->serving &&
           !transfer->peer->conn.link->crowding && vbuf_list_empty(&transfer->peer->tagged.waiting);
}

/* On a crowded node, a rank that deals with many peers cannot expect any one to have a core. */
static bool peer_is_busy(const struct vbuf_peer *peer)
{
    const struct vbuf_context *context = peer->context;
    bool has_other_messages =
        !vbuf_list_empty(&context->posted.order) || !vbuf_list_empty(&context->unexpected.order);
    return !vbuf_list_empty(&peer->tagged.waiting) ||
           (peer->conn.link->crowding && has_other_messages);
}

static bool issue_chunk(struct vbuf_transfer *transfer, struct vbuf_lane *lane)
{
    struct vbuf_peer *peer = transfer->peer;
    struct vbuf_link *link = peer->conn.link;
    size_t most = lane->most;
    if (lane->striped)
        most = vbuf_min(most, vbuf_max(transfer->size / STRIPES, LEAST_STRIPE));
    struct vbuf_chunk *chunk =
        transfer->own_chunk.transfer ? malloc(sizeof *chunk) : &transfer->own_chunk;
    if (!chunk)
        return false;
    *chunk =
        (struct vbuf_chunk){.rdma = {.write = transfer->opcode == VBUF_PUT,
                                     .local = (char *)transfer->local + transfer->issued,
                                     .remote = transfer->remote + transfer->issued,
                                     .key = &transfer->remote_key.key,
                                     .peer_is_busy = transfer->is_update || peer_is_busy(peer),
                                     .is_urgent = is_urgent(transfer),
                                     .size = vbuf_min(transfer->size - transfer->issued, most)},
                            .transfer = transfer,
                            .offset = transfer->issued,
                            .rail = lane->rail};
    if (link->rails && !vbuf_chunk_back(chunk, lane)) {
        vbuf_chunk_forget(chunk);
        return false;
    }
    transfer->issued += chunk->rdma.size;
    transfer->chunks++;
    peer->pinned_chunks += chunk->registration != NULL;
    link->ops->transfer(&peer->conn, lane, &chunk->rdma);
    peer->context->has_pending_work |= link->has_more;
    return true;
}

/* Whether there is nothing left to issue. */
static bool issue(struct vbuf_transfer *transfer)
{
    struct vbuf_peer *peer = transfer->peer;
    if (transfer->opcode > VBUF_PUT)
        return vbuf_atomic_issue(transfer);
    if (transfer->registering)
        return false;
    while (!transfer->emulated && transfer->issued < transfer->size) {
        struct vbuf_lane lane;
        enum vbuf_lane_state state = vbuf_find_lane(transfer, &lane);
        if (state == VBUF_LANE_NONE)
            transfer->emulated = true;
        else if (state == VBUF_LANE_BUSY || peer->awaits_chunk || !issue_chunk(transfer, &lane))
            return false;
    }
    if (transfer->emulated && transfer->is_pull) {
        vbuf_peer_garbled(peer); /* a pull must be within reach */
        return false;
    }
    return !transfer->emulated || (!transfer->chunks && vbuf_emulated_issue(transfer));
}

static struct vbuf_list *queue_of(const struct vbuf_transfer *transfer)
{
    struct vbuf_peer *peer = transfer->peer;
    if (transfer->is_pull)
        return &peer->pulls;
    return transfer->opcode > VBUF_PUT ? &peer->atomics : &peer->transfers;
}

void vbuf_transfers_abort(struct vbuf_peer *peer)
{
    vbuf_list_init(&peer->transfers);
    vbuf_list_init(&peer->pulls);
    vbuf_list_init(&peer->atomics);
    vbuf_polled_forget(peer);
    VBUF_LIST_EACH (node, &peer->open) {
        struct vbuf_transfer *transfer = VBUF_OWNER(node, struct vbuf_transfer, open);
        if (transfer->registering) /* that thread comes back here */
            continue;
        if (transfer->handle)
            vbuf_handles_remove(&peer->context->transfers, transfer->handle);
        transfer->failed = true;
        vbuf_transfer_finish(transfer);
    }
}

static int advance(struct vbuf_peer *peer, struct vbuf_list *queue)
{
    int issued = 0;
    for (; vbuf_peer_is_up(peer) && !vbuf_list_empty(queue); issued++) {
        struct vbuf_list *first = queue->next;
        if (!issue(VBUF_OWNER(first, struct vbuf_transfer, node)))
            break;
        vbuf_list_remove(first);
    }
    if (vbuf_peer_is_closed(peer))
        vbuf_transfers_abort(peer);
    return issued;
}

static void take_back_polled(struct vbuf_peer *peer)
{
    struct vbuf_list withdrawn, *node;
    vbuf_polled_withdraw(peer, &withdrawn);
    while ((node = vbuf_list_pop(&withdrawn)))
        vbuf_list_append(queue_of(VBUF_OWNER(node, struct vbuf_transfer, node)), node);
}

/* Pieces need both ranks to poll. A program's call stays for them; the service thread does not. */
static void watch_polled(struct vbuf_peer *peer)
{
    struct vbuf_context *context = peer->context;
    if ((context->serving && peer->polled.unsent) || vbuf_polled_is_overdue(peer))
        take_back_polled(peer);
    else if (peer->polled.in_pieces)
        context->awaits_pieces = true;
}

int vbuf_transfers_advance(struct vbuf_peer *peer)
{
    if (!vbuf_list_empty(&peer->polled.unanswered))
        watch_polled(peer);
    if (!vbuf_port_has_output(peer, &peer->ports[VBUF_PORT_COPY]))
        return 0;
    int issued = advance(peer, &peer->atomics);
    issued += advance(peer, &peer->pulls);
    return issued + advance(peer, &peer->transfers);
}

/*
 * Repeating a read or a write does no harm, but one with a bad key would break each connection.
 * Some devices do not say that a key was refused. Those that do refuse all behind it too, so a
 * pull, which has no other way, gets more tries.
 */
static void set_back(struct vbuf_transfer *transfer, size_t offset, bool was_refused)
{
    if (offset < transfer->issued) {
        transfer->issued = offset;
        transfer->setbacks += transfer->setbacks < MOST_SETBACKS;
    }
    bool is_stuck = transfer->setbacks == MOST_SETBACKS;
    transfer->emulated |= transfer->is_pull ? was_refused && is_stuck : was_refused || is_stuck;
    if (!vbuf_list_linked(&transfer->node))
        vbuf_list_prepend(queue_of(transfer), &transfer->node);
    vbuf_schedule(transfer->peer, VBUF_PORT_COPY);
}

static void note_landing(const struct vbuf_chunk *chunk)
{
    const struct vbuf_rdma *rdma = &chunk->rdma;
    struct vbuf_transfer *transfer = chunk->transfer;
    struct vbuf_context *context = transfer->peer->context;
    transfer->setbacks = 0;
    if (chunk->bounce && !rdma->write)
        memcpy((char *)transfer->local + chunk->offset, rdma->local, rdma->size);
    else if (chunk->registration)
        context->counters->rail_bytes[chunk->rail] += rdma->size;
    if (!rdma->write && context->host.under_valgrind)
        VBUF_MARK_DEFINED((char *)transfer->local + chunk->offset, rdma->size);
}

void vbuf_chunk_transferred(struct vbuf_rdma *rdma, enum vbuf_outcome outcome)
{
    struct vbuf_chunk *chunk = VBUF_OWNER(rdma, struct vbuf_chunk, rdma);
    struct vbuf_transfer *transfer = chunk->transfer;
    if (transfer->opcode > VBUF_PUT) {
        vbuf_atomic_ended(transfer, outcome);
        return;
    }
    if (outcome == VBUF_DONE)
        note_landing(chunk);
    else
        set_back(transfer, chunk->offset, outcome == VBUF_REFUSED);
    vbuf_chunk_free(chunk);
    if (!--transfer->chunks && !vbuf_list_linked(&transfer->node))
        vbuf_transfer_finish(transfer);
}

void vbuf_transfer_queue(struct vbuf_peer *peer, struct vbuf_transfer *transfer)
{
    transfer->peer = peer;
    struct vbuf_list *queue = queue_of(transfer);
    vbuf_list_append(queue, &transfer->node);
    /* The port's turn begins with credit, for which the peer would not wait out a registration. */
    bool owes_credit = !peer->conn.mapped && peer->conn.in.told < peer->conn.in.mark;
    if (!transfer->internal || !owes_credit)
        advance(peer, queue);
    if (!vbuf_list_empty(queue))
        vbuf_schedule(peer, VBUF_PORT_COPY);
}

bool vbuf_copy_at_once(struct vbuf_peer *peer, enum vbuf_opcode opcode, void *local,
                       uint64_t remote, size_t size)
{
    struct vbuf_conn *conn = &peer->conn;
    /* For a large offer, credit has to go first where its sender would wake us. */
    return conn->mapped && (size < VBUF_OVERLAP_FROM || conn->link->crowding) &&
           vbuf_peer_is_up(peer) && !peer->context->host.under_valgrind &&
           conn->link->ops->copy_now(conn, &(struct vbuf_rdma){.write = opcode == VBUF_PUT,
                                                               .peer_is_busy = peer_is_busy(peer),
                                                               .local = local,
                                                               .remote = remote,
                                                               .size = size});
}

static void go_unpolled(struct vbuf_peer *peer, struct vbuf_transfer *transfer)
{
    if (!transfer->internal && !transfer->emulated &&
        vbuf_copy_at_once(peer, transfer->opcode, transfer->local, transfer->remote,
                          transfer->size)) {
        vbuf_transfer_finish(transfer);
        return;
    }
    if (transfer->emulated && peer->polled.atomics) /* atomics keep their order */
        take_back_polled(peer);
    vbuf_peer_contact(peer);
    vbuf_transfer_queue(peer, transfer);
}

void vbuf_transfer_begin(struct vbuf_peer *peer, struct vbuf_transfer *transfer)
{
    transfer->peer = peer;
    transfer->issued = transfer->copy_received = 0;
    transfer->chunks = transfer->handle = transfer->requests = transfer->setbacks = 0;
    transfer->is_pull = transfer->bounced = transfer->registering = transfer->failed = false;
    transfer->was_refused = false;
    transfer->own_chunk.transfer = NULL;
    transfer->race = NULL;
    transfer->emulated = transfer->opcode > VBUF_PUT;

    vbuf_list_append(&peer->open, &transfer->open);
    peer->context->counters->atomics += transfer->emulated;
    if (!transfer->emulated && !transfer->size) {
        vbuf_transfer_finish(transfer);
    } else if (peer->self) {
        vbuf_emulated_locally(transfer);
    } else if (vbuf_peer_is_closed(peer)) {
        vbuf_peer_left_early(peer);
        vbuf_transfers_abort(peer);
    } else if (transfer->internal || !vbuf_polled_try(transfer)) {
        go_unpolled(peer, transfer);
    }
}

bool vbuf_transfer_start(struct vbuf_peer *peer, struct vbuf_transfer *transfer)
{
    transfer->peer = peer;
    transfer->internal = false;
    vbuf_lock(&peer->context->lock);
    vbuf_backlog_add_transfer(transfer);
    transfer->is_update = vbuf_route_has_choice(transfer) && vbuf_route_note_update(transfer);
    bool holds_heap =
        transfer->is_update && transfer->opcode == VBUF_PUT && transfer->size > VBUF_POLLED_PIECE;
    vbuf_transfer_begin(peer, transfer); /* another thread may end it meanwhile */
    vbuf_unlock(&peer->context->lock);
    return holds_heap;
}
