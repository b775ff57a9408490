#include "engine/polled.h"
#include "engine/backlog.h"
#include "engine/emulated.h"
#include "engine/failure.h"
#include "engine/grant.h"
#include "engine/polled_route.h"
#include "engine/record.h"
#include "engine/region.h"
#include "engine/send.h"
#include "util/clock.h"

enum {
    MOST_REQUESTS = 64 * 1024 / VBUF_POLLED_PIECE, /* unanswered, before a large piece waits */
    PATIENCE_US = 10,
    USUAL_CALLS = 16, /* of progress, until the answer */
    TURNS_A_LOOK = 8, /* at the clock */
    /* A miss makes so many pieces go the other way. That doubles, and each hit lowers it. */
    LEAST_PENALTY = 16,
    MOST_PENALTY = 1024,
};

static bool is_atomic(enum vbuf_opcode opcode)
{
    return opcode > VBUF_PUT;
}

static struct vbuf_transfer *transfer_at(struct vbuf_list *node)
{
    return VBUF_OWNER(node, struct vbuf_transfer, node);
}

/* Unless it would have to wait. The body is the program's bytes. */
VBUF_INLINE bool try_send(struct vbuf_peer *peer, enum vbuf_polled_kind kind, const void *head,
                          size_t head_size, const void *body, size_t body_size)
{
    struct vbuf_conn *conn = &peer->conn;
    struct vbuf_port *port = &peer->ports[VBUF_PORT_POLLED];
    size_t size = head_size + body_size;
    if (VBUF_UNLIKELY(!vbuf_ring_fits(conn, size) || !vbuf_list_empty(&port->outbox))) {
        bool is_sent =
            vbuf_record_try(peer, VBUF_PORT_POLLED, kind, head, head_size, body, body_size);
        vbuf_fast_path_open(peer);
        return is_sent;
    }
    struct vbuf_header *record = vbuf_ring_header(&conn->out, conn->out.position);
    vbuf_ring_fill(conn, (char *)(record + 1), head_size, body, body_size);
    vbuf_record_fill((char *)(record + 1), head, head_size, NULL, 0);
    vbuf_ring_write(conn, record, vbuf_word(VBUF_WHOLE, port->id, port->sent++, kind, size), size);
    return true;
}

/* ---- The origin ---- */

static size_t piece_at(const struct vbuf_transfer *transfer, size_t offset)
{
    return vbuf_min(transfer->size - offset, VBUF_POLLED_PIECE);
}

static bool has_pieces(const struct vbuf_transfer *transfer)
{
    return transfer->size > VBUF_POLLED_PIECE;
}

/* For the next piece. */
VBUF_INLINE bool send_request(struct vbuf_transfer *transfer)
{
    struct vbuf_polled *polled = &transfer->peer->polled;
    struct vbuf_polled_request request = {transfer->remote + transfer->issued,
                                          transfer->remote_key.region, transfer->opcode,
                                          piece_at(transfer, transfer->issued)};
    const uint64_t operands[] = {transfer->operand, transfer->compare};
    bool is_put = transfer->opcode == VBUF_PUT;
    const void *body = is_put ? (char *)transfer->local + transfer->issued : (char *)operands;
    if (!try_send(transfer->peer, VBUF_POLLED_REQUEST, &request, sizeof request, body,
                  is_put ? request.size : sizeof operands))
        return false;
    transfer->issued += request.size;
    transfer->requests++;
    polled->requests++;
    polled->issued++;
    return true;
}

/* Each answer calls this again. Should none be left to come, the target counts as silent. */
static void send_further_requests(struct vbuf_polled *polled)
{
    while (polled->unsent && polled->requests < MOST_REQUESTS && send_request(polled->unsent)) {
        struct vbuf_list *next = polled->unsent->node.next;
        if (polled->unsent->issued == polled->unsent->size)
            polled->unsent = next == &polled->unanswered ? NULL : transfer_at(next);
    }
}

/* A request too large for a slot is also what makes a peer worth a ring. */
static void earn_ring(struct vbuf_peer *peer)
{
    if (!peer->conn.out.ring && peer->ask_at != UINT64_MAX)
        peer->ask_at -= vbuf_min(peer->ask_at, VBUF_LINE);
}

/* A progress call that serves no port finds the answer sooner. */
static void watch_soon(struct vbuf_peer *peer)
{
    struct vbuf_list *node = &peer->ports[VBUF_PORT_COPY].ready;
    if (vbuf_list_linked(node))
        return;
    vbuf_list_append(&peer->context->ready, node);
    peer->context->calls_until_work = USUAL_CALLS;
}

bool vbuf_polled_try(struct vbuf_transfer *transfer)
{
    struct vbuf_peer *peer = transfer->peer;
    struct vbuf_polled *polled = &peer->polled;
    bool would_overtake = is_atomic(transfer->opcode) &&
                          (polled->unsent || peer->backlog.atomics > polled->atomics + 1);
    if (!peer->conn.link->ops->claim || would_overtake)
        return false;
    if (polled->skips) {
        polled->skips -= vbuf_min(polled->skips, 1 + transfer->size / VBUF_POLLED_PIECE);
        return false;
    }
    if (vbuf_route_has_choice(transfer) && vbuf_route_takes_system_call(transfer))
        return false;
    bool waits = polled->unsent ||
                 (transfer->size > VBUF_POLLED_PIECE / 2 && polled->requests >= MOST_REQUESTS);
    bool is_taken = waits || send_request(transfer);
    if (is_taken) {
        polled->atomics += is_atomic(transfer->opcode);
        polled->in_pieces += has_pieces(transfer);
        vbuf_list_append(&polled->unanswered, &transfer->node);
        if (!polled->unsent && transfer->issued < transfer->size) {
            polled->unsent = transfer;
            send_further_requests(polled);
        }
        if (polled->in_pieces)
            vbuf_schedule(peer, VBUF_PORT_COPY);
        else
            watch_soon(peer);
    } else {
        transfer->race = NULL;
        earn_ring(peer);
    }
    vbuf_ring_ask(peer);
    return is_taken;
}

bool vbuf_polled_is_overdue(struct vbuf_peer *peer)
{
    struct vbuf_polled *polled = &peer->polled;
    if (++polled->silent_turns % TURNS_A_LOOK && !peer->context->serving)
        return false;
    uint64_t now_us = vbuf_clock_us();
    if (!polled->silent_since_us)
        polled->silent_since_us = now_us;
    if (now_us - polled->silent_since_us <= PATIENCE_US)
        return false;
    if (!polled->skips) /* a target that is interrupted at its work stays overdue for many turns */
        polled->skips = polled->penalty =
            vbuf_min(vbuf_max(2 * polled->penalty, LEAST_PENALTY), MOST_PENALTY);
    return true;
}

static void take_off(struct vbuf_polled *polled, struct vbuf_transfer *transfer)
{
    vbuf_list_remove(&transfer->node);
    polled->atomics -= is_atomic(transfer->opcode);
    polled->in_pieces -= has_pieces(transfer);
}

void vbuf_polled_withdraw(struct vbuf_peer *peer, struct vbuf_list *withdrawn)
{
    struct vbuf_polled *polled = &peer->polled;
    uint32_t count = polled->issued - peer->conn.link->ops->withdraw(&peer->conn, polled->issued);
    vbuf_list_init(withdrawn);
    polled->unsent = NULL;
    while (!vbuf_list_empty(&polled->unanswered)) {
        struct vbuf_transfer *transfer = transfer_at(polled->unanswered.prev);
        uint32_t unclaimed = vbuf_min(count, transfer->requests);
        count -= unclaimed;
        polled->requests -= unclaimed;
        transfer->requests -= unclaimed;
        transfer->issued =
            vbuf_min(transfer->copy_received + (size_t)transfer->requests * VBUF_POLLED_PIECE,
                     transfer->size);
        if (transfer->requests) { /* the target is at work on it after all */
            polled->unsent = transfer->issued < transfer->size ? transfer : NULL;
            break;
        }
        take_off(polled, transfer);
        vbuf_list_prepend(withdrawn, &transfer->node);
        polled->silent_since_us = polled->silent_turns = 0;
    }
    if (count)
        vbuf_peer_garbled(peer);
}

void vbuf_polled_forget(struct vbuf_peer *peer)
{
    struct vbuf_polled *polled = &peer->polled;
    vbuf_list_init(&polled->unanswered);
    polled->unsent = NULL;
    polled->atomics = polled->in_pieces = polled->requests = 0;
}

static size_t answer_size(enum vbuf_opcode opcode, size_t size)
{
    if (is_atomic(opcode))
        return sizeof(uint64_t);
    return opcode == VBUF_GET ? size : 0;
}

static bool answer_arrived(struct vbuf_peer *peer, const char *bytes, size_t size)
{
    struct vbuf_polled *polled = &peer->polled;
    struct vbuf_transfer *transfer = transfer_at(polled->unanswered.next);
    if (vbuf_list_empty(&polled->unanswered) || !transfer->requests)
        return false;
    size_t piece = piece_at(transfer, transfer->copy_received);
    if (size != answer_size(transfer->opcode, piece))
        return false;
    transfer->requests--;
    polled->requests--;
    polled->penalty -= polled->penalty > 0;
    polled->silent_since_us = polled->silent_turns = 0;
    if (polled->unsent && !peer->context->serving)
        send_further_requests(polled); /* first, so that the target works while we copy */
    vbuf_copy((char *)transfer->local + transfer->copy_received, bytes, size);
    if ((transfer->copy_received += piece) < transfer->size)
        return true;
    take_off(polled, transfer);
    struct vbuf_port *watched = &peer->ports[VBUF_PORT_COPY];
    if (vbuf_list_empty(&polled->unanswered) && vbuf_list_empty(&watched->inbox) &&
        !vbuf_port_has_output(peer, watched))
        vbuf_list_remove(&watched->ready);
    peer->context->counters->polled_operations++;
    vbuf_transfer_finish(transfer);
    return true;
}

/* ---- The target ---- */

static bool answer(struct vbuf_peer *peer, const void *bytes, size_t size)
{
    if (!try_send(peer, VBUF_POLLED_ANSWER, NULL, 0, bytes, size))
        vbuf_emit(peer, VBUF_PORT_POLLED, VBUF_POLLED_ANSWER, NULL, 0, bytes, size);
    vbuf_ring_ask(peer);
    return true;
}

static bool request_arrived(struct vbuf_peer *peer, const struct vbuf_polled_request *request,
                            const char *bytes, size_t size)
{
    uint64_t operands[2], old;
    bool is_put = request->opcode == VBUF_PUT;
    if (!peer->conn.link->ops->claim || size != (is_put ? request->size : sizeof operands))
        return false;
    if (!peer->conn.link->ops->claim(&peer->conn, peer->polled.arrived++))
        return true;
    if (is_atomic(request->opcode)) {
        memcpy(operands, bytes, sizeof operands);
        return vbuf_emulated_apply(peer,
                                   &(struct vbuf_rma_request){.address = request->address,
                                                              .operand = operands[0],
                                                              .compare = operands[1],
                                                              .region = request->region,
                                                              .opcode = request->opcode},
                                   &old) &&
               answer(peer, &old, sizeof old);
    }
    char *target = vbuf_region_reach(peer, request->region, request->address, request->size,
                                     is_put ? VBUF_ACCESS_WRITE : VBUF_ACCESS_READ);
    if (target && is_put)
        vbuf_copy(target, bytes, size);
    return target && answer(peer, target, answer_size(request->opcode, request->size));
}

bool vbuf_polled_arrived(struct vbuf_peer *peer, uint8_t kind, const char *bytes, size_t size)
{
    struct vbuf_polled_request request;
    if (vbuf_peer_is_closed(peer))
        return true;
    if (kind == VBUF_POLLED_ANSWER)
        return answer_arrived(peer, bytes, size);
    if (kind != VBUF_POLLED_REQUEST || size < sizeof request)
        return false;
    /* Copied, since a node mate could change the original after it has been checked. */
    memcpy(&request, bytes, sizeof request);
    return request_arrived(peer, &request, bytes + sizeof request, size - sizeof request);
}
