#include "engine/status.h"
#include "engine/credit.h"
#include "util/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { REQUESTS_COUNTED = 1000 };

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

/* The data path keeps no count, and we hold its lock, so a long queue is not walked to its end. */
static uint64_t waiting_requests(const struct vbuf_peer *peer)
{
    const struct vbuf_list *lists[] = {&peer->tagged.sends, &peer->tagged.answers,
                                       &peer->tagged.waiting};
    uint64_t count = 0;
    for (size_t i = 0; i < VBUF_COUNT(lists); i++)
        for (const struct vbuf_list *node = lists[i]->next;
             node != lists[i] && count < REQUESTS_COUNTED; node = node->next)
            count++;
    return count;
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

    /* A request has no time of its own. It is taken to have waited since the last progress. */
    uint64_t requests = waiting_requests(peer), quiet_ms = now - peer->last_active_at;
    uint64_t used = out->position - out->acknowledged;
    *status = (struct vbuf_peer_status){
        .name = peer->conn.name,
        .medium = peer->conn.link->medium,
        .state = state_of(peer),
        .ring = out->ring != NULL,
        .transfers = vbuf_list_length(&peer->open),
        .credits = out->ring ? out->mask + 1 - VBUF_RING_MARGIN - used
                             : VBUF_DATA_SLOTS - vbuf_min(used / VBUF_LINE, VBUF_DATA_SLOTS),
        .queued_sends = peer->queued_sends + requests,
        .oldest_send_ms = vbuf_max(oldest_send(peer, now), requests ? quiet_ms : 0),
        .last_progress_ms = quiet_ms,
    };
    snprintf(status->host, sizeof status->host, "%s", vbuf_peer_host(peer, ""));
    peer->conn.link->ops->describe(&peer->conn, false, status->device, sizeof status->device);
}

static bool is_shown(const struct vbuf_peer *peer)
{
    return peer->state > VBUF_CONN_ACCEPTING && !(vbuf_peer_is_closed(peer) && peer->fin_received);
}

static struct vbuf_unmatched oldest_of(struct vbuf_match_queue *queue)
{
    struct vbuf_unmatched unmatched = {0};
    struct vbuf_list *node = queue->order.next;
    for (; node != &queue->order && unmatched.count < VBUF_UNMATCHED_SHOWN; node = node->next) {
        const struct vbuf_envelope *envelope = &vbuf_match_entry_at(node)->envelope;
        unmatched.oldest[unmatched.count++] =
            (struct vbuf_unmatched_entry){envelope->context, envelope->source, envelope->tag};
    }
    unmatched.has_more = node != &queue->order;
    return unmatched;
}

/* A send that finds room does not poll. With none queued before, any new one is the program's. */
static void count_sends_as_polls(struct vbuf_context *context)
{
    uint64_t sends = vbuf_messages_sent(context->counters, VBUF_ROUTE_PIECES) +
                     context->counters->tagged_sends; /* those to ourselves take no route */
    if (sends > context->sends_at_status)
        context->last_poll_at = context->host.now;
    context->sends_at_status = sends;
    VBUF_LIST_EACH (node, &context->peers) {
        const struct vbuf_peer *peer = VBUF_OWNER(node, struct vbuf_peer, node);
        if (peer->queued_sends || vbuf_has_tagged_output(peer))
            context->sends_at_status = UINT64_MAX;
    }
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
    struct vbuf_match_status matching = {VBUF_MATCH_STATUS_MARK, oldest_of(&context->posted),
                                         oldest_of(&context->unexpected)};
    size_t peer_bytes = head.peers * sizeof *peers;

    /* After a failed write the generation stays odd, which tells a reader not to trust it. */
    bool written = peers && pwrite(context->status_fd, &head, sizeof head, 0) > 0 &&
                   pwrite(context->status_fd, peers, peer_bytes, sizeof head) >= 0 &&
                   pwrite(context->status_fd, &matching, sizeof matching,
                          (off_t)(sizeof head + peer_bytes)) > 0;
    head.generation = ++context->status_generation;
    if (written)
        (void)!pwrite(context->status_fd, &head.generation, sizeof head.generation,
                      offsetof(struct vbuf_status, generation));
    free(peers);
}
