#include "engine/tagged_send.h"
#include "engine/directory.h"
#include "engine/failure.h"
#include "engine/grant.h"
#include "engine/record.h"
#include "engine/region.h"
#include "engine/send.h"
#include "engine/stall.h"
#include "engine/tagged_route.h"

enum {
    SENDS_A_TURN = 256,
    FRAGMENTS_A_TURN = 8,
    MOST_THROTTLED = 1000000, /* the other handles are for requests that cannot do without */
    RELAY_FRAGMENT = VBUF_RELAY_RECORD - sizeof(uint64_t),
};

static bool outbox_is_empty(const struct vbuf_peer *peer)
{
    return vbuf_list_empty(&peer->ports[VBUF_PORT_TAGGED].outbox);
}

/* Without a ring each record takes a pool buffer and a slot, so there it is best large. */
static size_t largest_record(const struct vbuf_peer *peer)
{
    if (peer->relayed)
        return RELAY_FRAGMENT;
    return peer->conn.out.ring ? peer->fragment : peer->context->config.max_send_size;
}

/* In the record that has been placed, or else in a pool buffer. */
static size_t fill(char *to, bool is_placed, const void *head, size_t head_size,
                   struct vbuf_request *send, size_t size)
{
    if (size && send->convert)
        size = send->convert(send, to + head_size, size);
    else if (size && is_placed)
        vbuf_ring_fill(&send->peer->conn, to, head_size, send->buffer + send->moved, size);
    else if (size)
        vbuf_copy_bulk(to + head_size, send->buffer + send->moved, size);
    memcpy(to, head, head_size);
    send->moved += size;
    return head_size + size;
}

/* A record with the request's next bytes, if it has any. False if that has to wait. */
static bool send_record(struct vbuf_request *request, enum vbuf_tagged_kind kind, const void *head,
                        size_t head_size, size_t bytes)
{
    struct vbuf_peer *peer = request->peer;
    bytes = vbuf_min(bytes, largest_record(peer) - head_size);
    if (!outbox_is_empty(peer))
        return false;
    if (head_size + bytes <= peer->conn.out.largest && !peer->self && !peer->relayed) {
        char *payload = vbuf_record_place(peer, VBUF_PORT_TAGGED, head_size + bytes);
        if (!payload)
            return false;
        size_t size = fill(payload, true, head, head_size, request, bytes);
        vbuf_record_seal(peer, VBUF_PORT_TAGGED, VBUF_WHOLE, kind, size);
        vbuf_count(peer, peer->conn.out.ring ? VBUF_ROUTE_RING : VBUF_ROUTE_SLOT, size);
        return true;
    }
    struct vbuf_buffer *buffer = vbuf_buffer_get(peer, head_size + bytes);
    if (!buffer) {
        vbuf_out_of_memory(peer->context);
        return false;
    }
    buffer->size = fill(buffer->data, false, head, head_size, request, bytes);
    vbuf_emit_buffer(peer, VBUF_PORT_TAGGED, kind, buffer);
    return true;
}

/* Whether all of its bytes have gone. */
static bool send_data(struct vbuf_request *send, size_t fragments)
{
    struct vbuf_data_head head = {.receive = send->peer_handle};
    for (; send->moved < send->to_move; fragments--)
        if (!fragments ||
            !send_record(send, VBUF_TAGGED_DATA, &head, sizeof head, send->to_move - send->moved))
            return false;
    return outbox_is_empty(send->peer);
}

static struct vbuf_remote_buffer remote_buffer(const struct vbuf_request *request)
{
    if (!request->registered)
        return (struct vbuf_remote_buffer){0};
    return (struct vbuf_remote_buffer){(uintptr_t)request->buffer, *request->registered};
}

static void await_peer(struct vbuf_request *request, enum vbuf_request_state state)
{
    vbuf_request_move(request, &request->peer->tagged.waiting, state);
    if (request->to_move >= VBUF_OVERLAP_FROM && !request->peer->conn.link->crowding)
        vbuf_stall_unless_read(request->peer, state == VBUF_OFFERED);
}

static void expose(struct vbuf_request *send)
{
    if (!send->convert && !send->peer->relayed)
        send->registered = vbuf_region_open(send->peer, send->buffer, send->size, VBUF_ACCESS_READ);
}

static bool offer(struct vbuf_request *send)
{
    if (!vbuf_request_name(send))
        return false;
    /* It was to go eagerly. On a node this pins nothing, so the lock is kept. */
    if (!send->registered && send->size >= VBUF_CROWDS_FROM && send->peer->conn.mapped)
        expose(send);
    struct vbuf_offer offer = {{send->match.envelope, send->handle, send->size},
                               remote_buffer(send)};
    if (!send_record(send, send->prefers_stream ? VBUF_TAGGED_STREAM_OFFER : VBUF_TAGGED_OFFER,
                     &offer, sizeof offer, 0))
        return false;
    send->peer->context->counters->tagged_rendezvous++;
    await_peer(send, VBUF_OFFERED);
    return true;
}

static bool begin_eagerly(struct vbuf_request *send)
{
    const struct vbuf_envelope *envelope = &send->match.envelope;
    if (!send->synchronous && send->size + sizeof *envelope <= largest_record(send->peer))
        return send_record(send, VBUF_TAGGED_WHOLE, envelope, sizeof *envelope, send->size);
    if (send->synchronous && !vbuf_request_name(send))
        return false;
    /* Any other may have a handle too, from an offer that found no room. */
    struct vbuf_announcement first = {*envelope, send->synchronous ? send->handle : 0, send->size};
    return send_record(send, VBUF_TAGGED_FIRST, &first, sizeof first, send->size);
}

/* Passing the receiver's bound is better than ending the job for want of a handle. */
static bool is_throttled(const struct vbuf_peer *peer)
{
    return peer->tagged.throttles_us && peer->context->requests.count < MOST_THROTTLED;
}

/* For the first in the queue. Returns whether it has left that. */
static bool advance_send(struct vbuf_request *send)
{
    struct vbuf_peer *peer = send->peer;
    if (send->state == VBUF_UNSENT) {
        if (send->registered || is_throttled(peer) || !vbuf_route_is_eager(send))
            return offer(send);
        if (!begin_eagerly(send))
            return false;
        vbuf_request_enter(send, VBUF_EAGER);
        vbuf_route_note_stream(send);
    }
    if (!send_data(send, SIZE_MAX))
        return false;
    /* It has time until the answer, unless other ranks wait for its core. */
    if (send->is_awaited && send->size > peer->fragment && !peer->conn.link->crowding)
        vbuf_ring_expect(&peer->conn, send->size);
    if (send->synchronous)
        vbuf_request_move(send, &peer->tagged.waiting, VBUF_OFFERED);
    else
        vbuf_request_end(send, false);
    return true;
}

static bool advance_answer(struct vbuf_request *request)
{
    if (request->state == VBUF_STREAMING) {
        if (request->peer->context->is_alone)
            vbuf_route_note_absence(request->peer);
        if (!send_data(request, FRAGMENTS_A_TURN))
            return false;
        vbuf_request_end(request, false);
        return true;
    }
    if (!vbuf_request_name(request))
        return false;
    struct vbuf_acceptance acceptance = {request->peer_handle, request->handle, request->to_move,
                                         remote_buffer(request)};
    if (!send_record(request, VBUF_TAGGED_ACCEPT, &acceptance, sizeof acceptance, 0))
        return false;
    request->peer_handle = 0; /* the send ends by itself */
    await_peer(request, request->registered ? VBUF_EXPOSED : VBUF_FILLING);
    return true;
}

int vbuf_tagged_advance(struct vbuf_peer *peer)
{
    struct vbuf_tagged_peer *tagged = &peer->tagged;
    uint16_t sent_before = peer->ports[VBUF_PORT_TAGGED].sent;
    int advanced = 0;
    while (advanced < SENDS_A_TURN && !vbuf_list_empty(&tagged->sends) &&
           advance_send(vbuf_request_at(tagged->sends.next)))
        advanced++;
    while (advanced < 2 * SENDS_A_TURN && !vbuf_list_empty(&tagged->answers) &&
           advance_answer(vbuf_request_at(tagged->answers.next)))
        advanced++;
    vbuf_ring_flush(&peer->conn);
    vbuf_ring_ask(peer);
    return advanced + (sent_before != peer->ports[VBUF_PORT_TAGGED].sent);
}

static void schedule(struct vbuf_peer *peer)
{
    vbuf_schedule(peer, VBUF_PORT_TAGGED);
    vbuf_peer_contact(peer);
}

/* Behind others, a request leaves with them in the next progress call. */
static void queue(struct vbuf_request *request, struct vbuf_list *list)
{
    struct vbuf_peer *peer = request->peer;
    bool is_first = vbuf_list_empty(list);
    if (request->state == VBUF_ACCEPTING) /* ahead of long streams */
        vbuf_list_prepend(list, &request->match.order);
    else
        vbuf_list_append(list, &request->match.order);
    if (vbuf_peer_is_closed(peer)) {
        vbuf_peer_left_early(peer);
        vbuf_requests_abort(peer);
        return;
    }
    if (is_first)
        vbuf_tagged_advance(peer);
    if (!vbuf_has_tagged_output(peer))
        return;
    schedule(peer);
    if (!request->is_awaited)
        vbuf_stall_begin(peer);
}

static void prefetch_for_slot(const struct vbuf_peer *peer)
{
    vbuf_peer_prefetch(peer);
    vbuf_stream_prefetch_slot(&peer->conn);
    __builtin_prefetch(peer->loans.next); /* the buffer that is likely to be taken again */
}

bool vbuf_tagged_send(struct vbuf_peer *peer, struct vbuf_request *send)
{
    struct vbuf_context *context = peer->context;
    void (*done)(struct vbuf_request *) = send->done;
    send->done = NULL; /* until we return */
    send->peer = peer;
    send->moved = send->handle = send->peer_handle = 0;
    send->to_move = send->size;
    send->registered = NULL;
    vbuf_request_enter(send, VBUF_UNSENT);

    vbuf_lock(&context->lock);
    context->counters->tagged_sends++;
    if (peer->conn.mapped && peer->conn.is_up && !peer->conn.out.ring)
        prefetch_for_slot(peer);
    vbuf_route_consider(send);
    if (!vbuf_route_is_eager(send)) {
        expose(send);
        vbuf_route_consider_offer(send);
    }
    vbuf_fast_path_close(&peer->conn);
    queue(send, &peer->tagged.sends);
    vbuf_fast_path_open(peer);
    send->done = done;
    bool is_over = vbuf_request_is_finished(send);
    vbuf_unlock(&context->lock);
    return is_over;
}

void vbuf_tagged_accept(struct vbuf_request *receive)
{
    vbuf_request_enter(receive, VBUF_ACCEPTING);
    queue(receive, &receive->peer->tagged.answers);
}

bool vbuf_tagged_accepted(struct vbuf_peer *peer, const struct vbuf_acceptance *acceptance)
{
    struct vbuf_request *send = vbuf_request_named(peer, acceptance->send);
    if (!send || send->state != VBUF_OFFERED || send->moved || !acceptance->receive ||
        acceptance->size > send->size || (acceptance->target.address && !send->registered))
        return false;
    send->peer_handle = acceptance->receive;
    send->to_move = acceptance->size;
    peer->tagged.overlaps = acceptance->target.address != 0;
    if (acceptance->target.address) {
        vbuf_request_transfer(send, VBUF_PUT, &acceptance->target);
    } else {
        vbuf_request_move(send, &peer->tagged.answers, VBUF_STREAMING);
        schedule(peer);
    }
    return true;
}
