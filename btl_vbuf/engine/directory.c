#include "engine/directory.h"
#include "engine/failure.h"
#include "transport/stream.h"
#include "util/shortage.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Records, after which a peer is worth a ring. */
enum {
    BUSY_AFTER = 16,
    BUSY_IN_A_CROWD_AFTER = 256, /* its pages cost other ranks their turn, and it gains less */
};

static int compare_names(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static struct vbuf_peer *find(struct vbuf_context *context, uint64_t name)
{
    uint64_t **found = tfind(&name, &context->peers_by_name, compare_names);
    return found ? VBUF_OWNER(*found, struct vbuf_peer, conn.name) : NULL;
}

struct vbuf_peer *vbuf_peer_create(struct vbuf_context *context, struct vbuf_link *link,
                                   uint64_t name, bool relayed)
{
    struct vbuf_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    vbuf_stream_init(&peer->conn, link, name);
    peer->link_address = calloc(1, sizeof *peer->link_address);
    if (!peer->link_address ||
        (!relayed && !tsearch(&peer->conn.name, &context->peers_by_name, compare_names))) {
        free(peer->link_address);
        free(peer);
        return NULL;
    }
    peer->context = context;
    peer->traffic = context->counters->traffic[link->medium];
    peer->self = name == context->config.name;
    peer->relayed = relayed;
    peer->fragment =
        vbuf_min(context->config.eager_limit, link->ring_fragment ? link->ring_fragment : SIZE_MAX);
    uint64_t busy_after = link->crowding ? BUSY_IN_A_CROWD_AFTER : BUSY_AFTER;
    peer->ask_at = context->config.max_rings ? busy_after * VBUF_LINE : UINT64_MAX;
    for (enum vbuf_port_id id = 0; id <= VBUF_PORT_CONTROL; id++) {
        peer->ports[id].id = id;
        vbuf_list_init(&peer->ports[id].inbox);
        vbuf_list_init(&peer->ports[id].outbox);
        vbuf_list_init(&peer->ports[id].ready);
    }
    peer->ring_out.is_shadow = true;
    vbuf_list_init(&peer->ring_in.node);
    vbuf_list_init(&peer->ring_out.node);
    vbuf_list_init(&peer->unlanded);
    vbuf_list_init(&peer->loans);
    vbuf_list_init(&peer->open);
    vbuf_list_init(&peer->tagged.sends);
    vbuf_list_init(&peer->tagged.answers);
    vbuf_list_init(&peer->tagged.waiting);
    vbuf_list_init(&peer->polled.unanswered);
    vbuf_list_init(&peer->transfers);
    vbuf_list_init(&peer->pulls);
    vbuf_list_init(&peer->atomics);
    vbuf_list_init(&peer->streams);
    vbuf_list_append(&context->peers, &peer->node);
    return peer;
}

void vbuf_peer_learn(struct vbuf_peer *peer)
{
    peer->link_address->host[sizeof peer->link_address->host - 1] = '\0';
    peer->conn.secret = peer->link_address->secret;
    peer->conn.address = peer->link_address->link;
    if (peer->state == VBUF_CONN_DOWN) /* until now only it could call */
        peer->conn.link->ops->connect(&peer->conn);
}

static struct vbuf_link *link_to(struct vbuf_context *context, const struct vbuf_address *address)
{
    for (struct vbuf_link **link = context->links; *link; link++)
        if (address->links >> (*link)->medium & 1 &&
            (address->name == context->config.name ||
             (*link)->ops->reaches(*link, address->link[(*link)->medium])))
            return *link;
    return NULL;
}

static struct vbuf_peer *add(struct vbuf_context *context, const struct vbuf_address *address,
                             char *why)
{
    struct vbuf_peer *peer = address->links ? find(context, address->name) : NULL;
    struct vbuf_link *link = peer ? peer->conn.link : link_to(context, address);
    if (!link) {
        snprintf(why, VBUF_TEXT_SIZE, "%s",
                 !(address->links >> VBUF_VERBS & 1)
                     ? "it has no usable RDMA port, or vbuf is not enabled there."
                 : context->media[VBUF_VERBS].link
                     ? "it has no RDMA port on a fabric and network that we can reach."
                     : "we have no usable RDMA port.");
        return NULL;
    }
    if (!peer && !(peer = vbuf_peer_create(context, link, address->name, false))) {
        snprintf(why, VBUF_TEXT_SIZE, "we are out of memory.");
        return NULL;
    }
    if (!peer->conn.address && !vbuf_peer_is_closed(peer)) {
        peer->link_address->secret = address->secret;
        memcpy(peer->link_address->host, address->host, sizeof address->host);
        memcpy(peer->link_address->link, address->link[link->medium],
               sizeof peer->link_address->link);
        vbuf_peer_learn(peer);
    }
    return peer;
}

struct vbuf_peer *vbuf_peer_add(struct vbuf_context *context, const struct vbuf_address *address,
                                char why[VBUF_TEXT_SIZE])
{
    if (address->version != VBUF_WIRE_VERSION) {
        snprintf(why, VBUF_TEXT_SIZE,
                 "its vbuf has wire version %u and ours has %d; install one release on all nodes.",
                 address->version, VBUF_WIRE_VERSION);
        return NULL;
    }
    vbuf_lock(&context->lock);
    struct vbuf_peer *peer = add(context, address, why);
    vbuf_unlock(&context->lock);
    return peer;
}

struct vbuf_peer *vbuf_peer_known(struct vbuf_context *context, uint64_t name)
{
    vbuf_lock(&context->lock);
    struct vbuf_peer *peer = find(context, name);
    bool has_address = peer && peer->conn.address && !vbuf_peer_is_closed(peer);
    vbuf_unlock(&context->lock);
    return has_address ? peer : NULL;
}

/* Pinned only now, so that a job that another transport carries pays nothing. */
static bool reserve_landing(struct vbuf_medium_state *medium)
{
    struct vbuf_class *class = &medium->pool.classes[VBUF_CLASSES - 1];
    if (medium->link->ops->map_buffer || medium->landing)
        return true;
    struct vbuf_list spare;
    vbuf_list_move(&spare, &class->ready);
    if (vbuf_class_replenish(class, VBUF_ESSENTIAL))
        medium->landing = vbuf_class_take(class);
    vbuf_list_move(&class->ready, &spare);
    return medium->landing != NULL;
}

void vbuf_peer_contact(struct vbuf_peer *peer)
{
    if (peer->state > VBUF_CONN_ACCEPTING || peer->self || peer->relayed)
        return;
    vbuf_peer_enter(peer, VBUF_CONN_CONNECTING);
    struct vbuf_link *link = peer->conn.link;
    link->shortage = vbuf_shortage_text(ENOMEM);
    if (!reserve_landing(vbuf_medium_of(peer)) || !link->ops->connect(&peer->conn))
        vbuf_peer_fail(peer, link->shortage);
}

struct vbuf_conn *vbuf_peer_accept(struct vbuf_link *link, uint64_t name)
{
    struct vbuf_context *context = VBUF_OWNER(link->host, struct vbuf_context, host);
    struct vbuf_peer *peer = find(context, name);
    if (!peer && !context->host.is_leaving)
        peer = vbuf_peer_create(context, link, name, false);
    if (!peer || peer->self || vbuf_peer_has_ended(peer) || peer->conn.link != link ||
        !reserve_landing(vbuf_medium_of(peer)))
        return NULL;
    if (peer->state == VBUF_CONN_IDLE)
        vbuf_peer_enter(peer, VBUF_CONN_ACCEPTING);
    peer->has_our_address = true;
    return &peer->conn;
}

void vbuf_peer_free(struct vbuf_peer *peer)
{
    if (!peer->relayed)
        tdelete(&peer->conn.name, &peer->context->peers_by_name, compare_names);
    free(peer->failure);
    free(peer->quiet_loss);
    free(peer);
}
