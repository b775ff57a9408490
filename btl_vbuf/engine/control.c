#include "engine/control.h"
#include "engine/directory.h"
#include "engine/emulated.h"
#include "engine/grant.h"
#include "engine/idle.h"
#include "engine/inbox.h"
#include "engine/send.h"
#include "engine/stall.h"

#include <string.h>

/* The side that was called learns from this how to call back after a break. */
void vbuf_introduce(struct vbuf_peer *peer)
{
    const struct vbuf_address *address = &peer->context->address;
    struct vbuf_link_address own = {.secret = address->secret};
    peer->has_our_address = true;
    memcpy(own.host, address->host, sizeof own.host);
    memcpy(own.link, address->link[peer->conn.link->medium], sizeof own.link);
    for (struct vbuf_piece piece = {sizeof own, 0}; piece.offset < piece.total;) {
        size_t size = vbuf_min(piece.total - piece.offset, VBUF_SLOT_PAYLOAD - sizeof piece);
        vbuf_emit(peer, VBUF_PORT_CONTROL, VBUF_TAG_ADDRESS, &piece, sizeof piece,
                  (char *)&own + piece.offset, size);
        piece.offset += size;
    }
}

static bool introduced(struct vbuf_peer *peer, const struct vbuf_piece *piece, const char *bytes,
                       size_t size)
{
    if (peer->conn.address)
        return true;
    if (piece->offset != peer->address_bytes ||
        !vbuf_within(piece->offset, size, 0, sizeof *peer->link_address))
        return false;
    memcpy((char *)peer->link_address + piece->offset, bytes, size);
    peer->address_bytes += size;
    if (peer->address_bytes == sizeof *peer->link_address)
        vbuf_peer_learn(peer);
    return true;
}

static bool fin_arrived(struct vbuf_peer *peer, uint64_t end)
{
    VBUF_LOG(&peer->context->config, VBUF_LOG_PEERS, "rank %u is finalizing",
             (uint32_t)peer->conn.name);
    peer->fin_received = peer->conn.parting = true;
    peer->data_ends_at = end;
    vbuf_credit_promptly(&peer->conn.in, end);
    vbuf_credit_recount(peer);
    return true;
}

static bool send_terms(struct vbuf_peer *peer, const struct vbuf_ring_terms *terms)
{
    vbuf_emit(peer, VBUF_PORT_CONTROL, VBUF_TAG_RING_GRANT, terms, sizeof *terms, NULL, 0);
    return true;
}

bool vbuf_control_arrived(struct vbuf_peer *peer, uint8_t tag, const char *bytes, size_t size)
{
    /* Copied, since a node mate could change the original after it has been checked. */
    union {
        struct vbuf_piece piece;
        struct vbuf_ring_terms terms;
        struct vbuf_rma_request request;
        struct vbuf_answer answer;
        struct vbuf_rma_range range;
        uint64_t position, is_on;
    } head;
    static const uint8_t head_sizes[] = {
        [VBUF_TAG_ADDRESS] = sizeof head.piece,
        [VBUF_TAG_RING_ASK] = sizeof head.terms,
        [VBUF_TAG_RING_GRANT] = sizeof head.terms,
        [VBUF_TAG_ATOMIC] = sizeof head.request,
        [VBUF_TAG_FETCH] = sizeof head.request,
        [VBUF_TAG_ANSWER] = sizeof head.answer,
        [VBUF_TAG_FIN] = sizeof head.position,
        [VBUF_TAG_STORE] = sizeof head.range,
        [VBUF_TAG_FETCHED] = sizeof head.range,
        [VBUF_TAG_WAKE] = 0,
        [VBUF_TAG_AWAKE] = 0,
        [VBUF_TAG_THROTTLE] = sizeof head.is_on,
        [VBUF_TAG_RING_UNWANTED] = 0,
        [VBUF_TAG_RING_RECALL] = sizeof head.position,
        [VBUF_TAG_RING_RETURN] = sizeof head.position,
        [VBUF_TAG_CLOSE_ASK] = 0,
        [VBUF_TAG_CLOSE_AGREE] = 0,
    };
    if (tag >= VBUF_COUNT(head_sizes) || size < head_sizes[tag] || vbuf_peer_is_closed(peer))
        return vbuf_peer_is_closed(peer);
    memcpy(&head, bytes, head_sizes[tag]);
    bytes += head_sizes[tag];
    size -= head_sizes[tag];

    switch ((enum vbuf_tag)tag) {
    case VBUF_TAG_ADDRESS:
        return introduced(peer, &head.piece, bytes, size);
    case VBUF_TAG_RING_ASK:
        return vbuf_ring_grant(peer, &head.terms) && send_terms(peer, &head.terms);
    case VBUF_TAG_RING_UNWANTED:
        vbuf_ring_recall(peer);
        return true;
    case VBUF_TAG_RING_RECALL:
        return vbuf_ring_recalled(peer, head.position);
    case VBUF_TAG_RING_RETURN:
        return vbuf_ring_returned(peer, head.position) &&
               send_terms(peer, &(struct vbuf_ring_terms){0});
    case VBUF_TAG_RING_GRANT:
        return vbuf_ring_granted(peer, &head.terms);
    case VBUF_TAG_ATOMIC:
        return vbuf_emulated_atomic(peer, &head.request);
    case VBUF_TAG_FETCH:
        return vbuf_emulated_fetch(peer, &head.request);
    case VBUF_TAG_ANSWER:
        return vbuf_emulated_answer(peer, &head.answer);
    case VBUF_TAG_FIN:
        return fin_arrived(peer, head.position);
    case VBUF_TAG_STORE:
        return vbuf_emulated_store(peer, &head.range, bytes, size);
    case VBUF_TAG_FETCHED:
        return vbuf_emulated_fetched(peer, &head.range, bytes, size);
    case VBUF_TAG_WAKE:
        vbuf_wake_arrived(peer);
        return true;
    case VBUF_TAG_AWAKE:
        vbuf_wake_was_needless(peer);
        return true;
    case VBUF_TAG_CLOSE_ASK:
        vbuf_idle_asked(peer);
        return true;
    case VBUF_TAG_CLOSE_AGREE:
        vbuf_idle_agreed(peer);
        return true;
    case VBUF_TAG_THROTTLE:
        peer->tagged.throttles_us = head.is_on;
        vbuf_fast_path_close(&peer->conn);
        return true;
    }
    return false;
}

/* The FIN names the end of our data, so it waits until nothing is queued. */
void vbuf_send_fin_when_drained(struct vbuf_peer *peer)
{
    if (!peer->context->host.is_leaving || peer->fin_sent || !vbuf_peer_is_up(peer) ||
        peer->queued_sends || !vbuf_list_empty(&peer->streams))
        return;
    peer->fin_sent = true;
    vbuf_emit(peer, VBUF_PORT_CONTROL, VBUF_TAG_FIN, &peer->conn.out.position, sizeof(uint64_t),
              NULL, 0);
}
