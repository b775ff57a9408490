/* How a busy peer gets a ring: the sender asks, and the receiver grants one while budget lasts. */
#include "engine/engine.h"

#include <errno.h>

enum { ASK_AGAIN_AFTER = 4096 * VBUF_LINE };

/* What a record can run past the end of the ring. */
static size_t overhang(size_t largest)
{
    return vbuf_round_up(VBUF_HEADER + largest + VBUF_CHECKSUM, VBUF_LINE);
}

/* With less, a sender could be out of room while the receiver still collects a batch of credit. */
static size_t least_size(size_t largest)
{
    return 2 * (overhang(largest) + VBUF_RING_MARGIN);
}

static size_t largest_payload(const struct vbuf_peer *peer)
{
    return vbuf_max(peer->context->config.max_send_size, VBUF_SLOT_PAYLOAD);
}

/* Rings and mirrors get half of what a link can spare. */
static size_t allowance(const struct vbuf_link *link)
{
    return vbuf_budget_optional(&link->budget) / vbuf_max(link->rails, 1) / 2;
}

static bool ring_alloc(struct vbuf_peer *peer, struct vbuf_block *block, size_t size)
{
    struct vbuf_medium_state *medium = vbuf_medium_of(peer);
    if (medium->ring_bytes + size > allowance(medium->link) ||
        !medium->link->ops->alloc_ring(medium->link, block, size, VBUF_OPTIONAL))
        return false;
    medium->ring_bytes += block->size;
    return true;
}

static void ring_free(struct vbuf_peer *peer, struct vbuf_block *block)
{
    struct vbuf_medium_state *medium = vbuf_medium_of(peer);
    if (!block->base)
        return;
    medium->ring_bytes -= block->size;
    medium->link->ops->free(medium->link, block);
    block->base = NULL;
}

void vbuf_ring_ask(struct vbuf_peer *peer)
{
    struct vbuf_outgoing *out = &peer->out;
    if (out->position < out->ask_at || out->asked || out->ring || peer->conn.parting ||
        vbuf_peer_is_closed(peer))
        return;
    out->ask_at = out->position + ASK_AGAIN_AFTER;

    size_t wanted = vbuf_min(peer->context->config.ring_size, allowance(peer->conn.link) / 8);
    struct vbuf_ring_terms terms = {.size = VBUF_LINE, .largest = largest_payload(peer)};
    while (terms.size < vbuf_max(wanted, least_size(terms.largest)))
        terms.size *= 2;
    if (!peer->mapped &&
        !ring_alloc(peer, &peer->conn.shadow, terms.size + overhang(terms.largest)))
        return;
    out->asked = terms.size;
    vbuf_emit(peer, VBUF_PORT_CONTROL, VBUF_TAG_RING_ASK, &terms, sizeof terms, NULL, 0);
}

static bool grant(struct vbuf_peer *peer, const struct vbuf_ring_terms *asked)
{
    struct vbuf_context *context = peer->context;
    struct vbuf_incoming *in = &peer->in;
    size_t rings = 0;
    while (context->rings[rings])
        rings++;
    if (rings == context->config.max_rings || context->leaving ||
        !ring_alloc(peer, &in->block, asked->size + overhang(asked->largest)))
        return false;
    if (!peer->mapped &&
        !(in->notification_window = peer->conn.link->ops->open_notifications(&peer->conn))) {
        ring_free(peer, &in->block);
        return false;
    }
    in->ring = in->block.base;
    in->mask = asked->size - 1;
    in->largest = asked->largest;
    context->rings[rings] = peer;
    context->counters->rings++;
    return true;
}

bool vbuf_ring_asked(struct vbuf_peer *peer, const struct vbuf_ring_terms *terms)
{
    if (peer->in.ring || terms->largest > VBUF_MAX_MESSAGE || terms->size > VBUF_MAX_RING ||
        terms->size < least_size(terms->largest) || terms->size & (terms->size - 1))
        return false;
    struct vbuf_ring_terms answer = {0};
    if (grant(peer, terms))
        answer = (struct vbuf_ring_terms){peer->in.block.address, terms->size, terms->largest,
                                          peer->in.notification_window, peer->in.block.key};
    VBUF_LOG(&peer->context->config, VBUF_LOG_DETAIL, "rank %u is %s a ring of %u KiB",
             (uint32_t)peer->conn.name, answer.size ? "granted" : "refused", terms->size / 1024);
    vbuf_emit(peer, VBUF_PORT_CONTROL, VBUF_TAG_RING_GRANT, &answer, sizeof answer, NULL, 0);
    return true;
}

bool vbuf_ring_granted(struct vbuf_peer *peer, const struct vbuf_ring_terms *terms)
{
    struct vbuf_outgoing *out = &peer->out;
    struct vbuf_conn *conn = &peer->conn;
    uint32_t size = out->asked;
    if (!size || (terms->size && terms->size != size))
        return false;
    out->asked = 0;
    if (!terms->size) {
        ring_free(peer, &conn->shadow);
        return true;
    }
    /* A replay may need two notifications. */
    if (!peer->mapped &&
        (terms->notifications < 4 || terms->notifications > VBUF_MAX_NOTIFICATIONS))
        return false;
    out->ring = peer->mapped ? conn->link->ops->map_ring(conn, terms->address,
                                                         size + overhang(largest_payload(peer)))
                             : conn->shadow.base;
    if (!out->ring) {
        out->ask_at = UINT64_MAX; /* with no address space for it, we keep to the slots */
        return errno == ENOMEM;
    }
    conn->ring_address = terms->address;
    conn->ring_key = terms->key;
    out->notification_window = terms->notifications;
    out->mask = size - 1;
    out->largest = largest_payload(peer);
    out->ring_origin = out->posted = out->position;
    if (!peer->mapped && vbuf_peer_is_up(peer)) /* otherwise the replay does it */
        conn->link->ops->aim_at_ring(conn);
    return true;
}

void vbuf_rings_free(struct vbuf_peer *peer)
{
    struct vbuf_peer **entry = peer->context->rings;
    while (*entry && *entry != peer)
        entry++;
    for (; *entry; entry++)
        *entry = entry[1];
    peer->context->counters->rings -= peer->in.ring != NULL;
    ring_free(peer, &peer->in.block);
    ring_free(peer, &peer->conn.shadow);
    peer->in.ring = peer->out.ring = NULL;
}
