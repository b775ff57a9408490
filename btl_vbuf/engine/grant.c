#include "engine/grant.h"
#include "engine/record.h"

#include <errno.h>

enum { ASK_AGAIN_AFTER = 4096 * VBUF_LINE };

static size_t largest_payload(const struct vbuf_peer *peer)
{
    return vbuf_max(peer->context->config.max_send_size, VBUF_SLOT_PAYLOAD);
}

void vbuf_ring_ask(struct vbuf_peer *peer)
{
    struct vbuf_conn *conn = &peer->conn;
    struct vbuf_ring_terms terms;
    if (conn->out.position < peer->ask_at || peer->asked || conn->out.ring || conn->parting ||
        !vbuf_list_empty(&peer->ports[VBUF_PORT_CONTROL].outbox) ||
        !vbuf_record_place(peer, VBUF_PORT_CONTROL, sizeof terms))
        return;
    peer->ask_at = conn->out.position + ASK_AGAIN_AFTER;
    if (!vbuf_ring_prepare(conn, peer->context->config.ring_size, largest_payload(peer), &terms))
        return;
    peer->asked = terms.size;
    vbuf_record_try(peer, VBUF_PORT_CONTROL, VBUF_TAG_RING_ASK, &terms, sizeof terms, NULL, 0);
}

bool vbuf_ring_grant(struct vbuf_peer *peer, struct vbuf_ring_terms *terms)
{
    struct vbuf_context *context = peer->context;
    if (peer->conn.in.ring || !vbuf_ring_bytes(terms))
        return false;
    size_t rings = 0;
    while (context->rings[rings])
        rings++;
    bool granted = rings < context->config.max_rings && !context->leaving &&
                   vbuf_ring_open_incoming(&peer->conn, terms);
    VBUF_LOG(&context->config, VBUF_LOG_DETAIL, "rank %u is %s a ring of %u KiB",
             (uint32_t)peer->conn.name, granted ? "granted" : "refused", terms->size / 1024);
    if (granted) {
        context->rings[rings] = peer;
        context->counters->rings++;
    } else {
        terms->size = 0;
    }
    return true;
}

bool vbuf_ring_granted(struct vbuf_peer *peer, const struct vbuf_ring_terms *terms)
{
    uint32_t size = peer->asked;
    peer->asked = 0;
    if (size && !terms->size) {
        vbuf_ring_refused(&peer->conn);
        return true;
    }
    if (!size || terms->size != size || terms->largest != largest_payload(peer))
        return false;
    peer->ask_at = UINT64_MAX; /* with no address space for it, we keep to the slots */
    return vbuf_ring_open_outgoing(&peer->conn, terms) || errno == ENOMEM;
}

void vbuf_ring_revoke(struct vbuf_peer *peer)
{
    struct vbuf_peer **entry = peer->context->rings;
    while (*entry && *entry != peer)
        entry++;
    peer->context->counters->rings -= *entry != NULL;
    for (; *entry; entry++)
        *entry = entry[1];
}
