#include "engine/status.h"
#include "engine/credit.h"
#include "util/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static enum vbuf_peer_state state_of(const struct vbuf_peer *peer)
{
    if (vbuf_peer_has_ended(peer))
        return VBUF_PEER_GONE;
    if (vbuf_peer_is_up(peer))
        return VBUF_PEER_UP;
    return peer->state == VBUF_CONN_DOWN ? VBUF_PEER_RECOVERING : VBUF_PEER_CONNECTING;
}

static uint64_t oldest_send(const struct vbuf_peer *peer, uint64_t now)
{
    uint64_t oldest = now;
    for (const struct vbuf_port *port = peer->ports; port < peer->ports + VBUF_PORTS; port++)
        if (!vbuf_list_empty(&port->outbox))
            oldest =
                vbuf_min(oldest, VBUF_OWNER(port->outbox.next, struct vbuf_buffer, node)->mark);
    return now - oldest;
}

static void describe(struct vbuf_peer *peer, struct vbuf_peer_status *status)
{
    const struct vbuf_outgoing *out = &peer->conn.out;
    uint64_t now = peer->context->host.now;
    if (vbuf_peer_is_up(peer))
        vbuf_credit_read_mailbox(peer);
    /* Sampled here, so that the data path reads no clock. */
    uint64_t activity = 1 + out->position + out->acknowledged + out->control +
                        peer->conn.in.position + peer->conn.in.control;
    if (activity != peer->last_activity)
        peer->last_active_at = now;
    peer->last_activity = activity;

    uint64_t used = out->position - out->acknowledged;
    *status = (struct vbuf_peer_status){
        .name = peer->conn.name,
        .medium = peer->conn.link->medium,
        .state = state_of(peer),
        .ring = out->ring != NULL,
        .transfers = vbuf_list_length(&peer->open),
        .credits = out->ring ? out->mask + 1 - VBUF_RING_MARGIN - used
                             : VBUF_DATA_SLOTS - vbuf_min(used / VBUF_LINE, VBUF_DATA_SLOTS),
        .queued_sends = peer->queued_sends,
        .oldest_send_ms = oldest_send(peer, now),
        .last_progress_ms = now - peer->last_active_at,
    };
    snprintf(status->host, sizeof status->host, "%s",
             peer->conn.address ? peer->link_address->host : "");
    peer->conn.link->ops->describe(&peer->conn, false, status->device, sizeof status->device);
}

static bool is_shown(const struct vbuf_peer *peer)
{
    return peer->state > VBUF_CONN_ACCEPTING && !(vbuf_peer_is_closed(peer) && peer->fin_received);
}

/* A send that finds room does not poll. With none queued before, any new one is the program's. */
static void count_sends_as_polls(struct vbuf_context *context)
{
    uint64_t sends = 0;
    for (enum vbuf_medium medium = 0; medium < VBUF_MEDIA; medium++)
        for (enum vbuf_route route = VBUF_ROUTE_SLOT; route <= VBUF_ROUTE_PIECES; route++)
            sends += context->counters->traffic[medium][route].messages;
    if (sends > context->sends_at_status)
        context->last_poll_at = context->host.now;
    context->sends_at_status = sends;
    VBUF_LIST_EACH (node, &context->peers)
        if (VBUF_OWNER(node, struct vbuf_peer, node)->queued_sends)
            context->sends_at_status = UINT64_MAX;
}

void vbuf_status_publish(struct vbuf_context *context)
{
    count_sends_as_polls(context);
    if (context->status_fd < 0)
        context->status_fd = memfd_create(VBUF_STATUS_NAME, MFD_CLOEXEC);
    struct vbuf_status head = {.version = VBUF_STATUS_VERSION,
                               .generation = ++context->status_generation,
                               .name = context->address.name,
                               .written_ms = vbuf_clock_ms(),
                               .last_poll_ms = context->host.now - context->last_poll_at,
                               .pinned_bytes = context->counters->pinned_bytes,
                               .shared_bytes = context->counters->shared_bytes};
    VBUF_LIST_EACH (node, &context->peers)
        head.peers += is_shown(VBUF_OWNER(node, struct vbuf_peer, node));
    struct vbuf_peer_status *peers = calloc(head.peers + 1, sizeof *peers), *next = peers;
    VBUF_LIST_EACH (node, &context->peers)
        if (peers && is_shown(VBUF_OWNER(node, struct vbuf_peer, node)))
            describe(VBUF_OWNER(node, struct vbuf_peer, node), next++);

    /* After a failed write the generation stays odd, which tells a reader not to trust it. */
    bool written = peers && pwrite(context->status_fd, &head, sizeof head, 0) > 0 &&
                   pwrite(context->status_fd, peers, head.peers * sizeof *peers, sizeof head) >= 0;
    head.generation = ++context->status_generation;
    if (written)
        (void)!pwrite(context->status_fd, &head.generation, sizeof head.generation,
                      offsetof(struct vbuf_status, generation));
    free(peers);
}
