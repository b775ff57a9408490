#include "transport/shm/handshake.h"
#include "transport/shm/cma.h"
#include "transport/shm/peer.h"
#include "transport/shm/socket.h"
#include "transport/shm/view.h"
#include "util/shortage.h"

#include <errno.h>
#include <unistd.h>

enum {
    RETRY_MS = 2,
    SLOW_VISITOR_MS = 1000, /* after that it must be stopped, and the usual tick will do */
    VISITORS_A_TURN = 64,
};

static bool has_lasted_too_long(const struct shm_link *shm, uint64_t since)
{
    return shm->link.host->now - since > 1000 * shm->link.host->config->recovery_timeout;
}

/* Returns whether it has to be tried again. */
static bool offer_segment(struct shm_link *shm, struct shm_peer *peer)
{
    const struct vbuf_link_host *host = shm->link.host;
    if (peer->request_sent || peer->cause)
        return false;
    if (!shm->holds_alive) /* the peer would take us for dead */
        return true;
    struct shm_connect_data connect_data = {
        .version = VBUF_WIRE_VERSION,
        .kind = peer->our_kind,
        .index = peer->index,
        .caller_index = peer->remote_index,
        .secret = peer->our_kind == SHM_CALL ? peer->conn->secret : host->secret,
        .name = host->config->name,
        .socket = shm->address.socket,
        .inlet = peer->block.address,
        .token = shm->token,
        .token_address = host->config->single_copy ? (uintptr_t)&shm->token : 0};
    int error = shm_send_connect_data(shm, peer->socket, &connect_data);
    peer->request_sent = !error;
    /* A full backlog, or too many descriptors in flight, passes once the peers run again. */
    if (error == EAGAIN || error == ETOOMANYREFS)
        peer->tried_since = host->now;
    if (error == ECONNREFUSED)
        shm_end(peer, SHM_UNANSWERED);
    else if (error && has_lasted_too_long(shm, peer->tried_since))
        shm_end(peer, vbuf_shortage_text(error));
    return error && !peer->cause;
}

bool shm_connect(struct vbuf_conn *conn)
{
    struct shm_link *shm = shm_link_of(conn->link);
    if (conn->state)
        return true;
    struct shm_peer *peer =
        shm_peer_create(shm, conn, ((const struct shm_address *)conn->address)->socket, SHM_CALL);
    if (peer && offer_segment(shm, peer))
        vbuf_link_wake(conn->link->host);
    return peer != NULL;
}

static void bring_up(struct shm_link *shm, struct shm_peer *peer,
                     const struct shm_connect_data *connect_data, int segment_fd, pid_t pid)
{
    struct vbuf_conn *conn = peer->conn;
    if (peer->head || peer->cause)
        return;
    peer->remote_index = connect_data->index;
    if (!shm_view_open(peer, segment_fd, connect_data->inlet)) {
        shm_end(peer, vbuf_shortage_text(errno));
        return;
    }
    if (shm->link.host->config->single_copy)
        shm_attach_probe(peer, pid, connect_data);
    conn->slots = peer->outlet->slots[0];
    conn->send_credits = UINT32_MAX;
    shm->link.host->events->up(conn, (struct vbuf_resume_state){0, 0});
    /* It may have rung before we could listen. */
    shm_ring_doorbell(shm->head, peer->index);
}

/* If a refusal cannot be sent, the caller finds out when we end. */
static struct shm_peer *admit(struct shm_link *shm, const struct shm_connect_data *call)
{
    struct vbuf_link_host *host = shm->link.host;
    struct vbuf_conn *conn = NULL;
    if (call->secret == host->secret)
        conn = host->events->accept(&shm->link, call->name);
    else
        host->counters->refused_connections++;
    if (conn && (conn->state || shm_peer_create(shm, conn, call->socket, SHM_ANSWER)))
        return conn->state;
    shm_send_connect_data(shm, call->socket,
                          &(struct shm_connect_data){.version = VBUF_WIRE_VERSION,
                                                     .kind = SHM_REFUSAL,
                                                     .caller_index = call->index,
                                                     .secret = call->secret,
                                                     .name = host->config->name});
    return NULL;
}

static struct shm_peer *callee(const struct shm_link *shm, const struct shm_connect_data *reply)
{
    struct shm_peer *peer =
        reply->caller_index < SHM_MAX_PEERS ? shm->peers[reply->caller_index] : NULL;
    return peer && peer->conn->name == reply->name && peer->conn->secret == reply->secret ? peer
                                                                                          : NULL;
}

static void on_connect_data(struct shm_link *shm, const struct shm_connect_data *connect_data,
                            int segment_fd, pid_t pid)
{
    struct shm_peer *peer =
        connect_data->kind == SHM_CALL ? admit(shm, connect_data) : callee(shm, connect_data);
    if (!peer)
        return;
    if (connect_data->kind == SHM_REFUSAL || connect_data->index >= SHM_MAX_PEERS)
        shm_end(peer, "it refuses our call: it is finalizing, or has no shared memory left");
    else
        bring_up(shm, peer, connect_data, segment_fd, pid);
}

/* Returns the error that keeps the visitor waiting, or 0 once it has been dismissed. */
static int hear(struct shm_link *shm, struct shm_visitor *visitor)
{
    struct shm_connect_data connect_data;
    int segment_fd, error = shm_read_connect_data(visitor, &connect_data, &segment_fd);
    if (error == EAGAIN || error == EMFILE)
        return error;
    if (!error)
        on_connect_data(shm, &connect_data, segment_fd, visitor->pid);
    shm->link.host->counters->refused_connections += error == EPROTO;
    if (segment_fd >= 0)
        close(segment_fd);
    shm_dismiss(visitor);
    return 0;
}

/* One at a time, so that two free descriptors are enough. Returns whether we had those. */
static bool hear_visitors(struct shm_link *shm)
{
    for (int turn = 0; turn < VISITORS_A_TURN; turn++) {
        VBUF_LIST_EACH (node, &shm->visitors)
            if (hear(shm, VBUF_OWNER(node, struct shm_visitor, node)) == EMFILE)
                return false;
        int error = shm_accept_visitor(shm);
        if (error)
            return error != EMFILE && error != ENFILE;
    }
    return true;
}

/* With none free, accept fails even if nobody calls, and then there is nothing to give up on. */
static void note_hearing(struct shm_link *shm, bool deaf)
{
    const struct vbuf_link_host *host = shm->link.host;
    if (deaf && !shm->deaf) /* it would wake us without end; each tick tries again */
        vbuf_link_ignore(host, shm->listen_fd);
    else if (shm->deaf && !deaf)
        vbuf_link_listen(host, shm->listen_fd);
    if (!shm->deaf || !deaf || !shm_has_visitors(shm))
        shm->could_hear_at = host->now;
    shm->deaf = deaf;
    if (!has_lasted_too_long(shm, shm->could_hear_at))
        return;
    shm_close_listener(shm); /* so that callers end with a message */
    VBUF_LIST_EACH (node, &shm->known) {
        struct shm_peer *peer = VBUF_OWNER(node, struct shm_peer, node);
        if (!peer->head)
            shm_end(peer, vbuf_shortage_text(EMFILE));
    }
}

unsigned shm_meet(struct shm_link *shm)
{
    bool retry = false;
    note_hearing(shm, shm->listen_fd < 0 || !hear_visitors(shm));
    VBUF_LIST_EACH (node, &shm->visitors)
        retry |= shm->link.host->now - VBUF_OWNER(node, struct shm_visitor, node)->since <
                 SLOW_VISITOR_MS;
    VBUF_LIST_EACH (node, &shm->known)
        retry |= offer_segment(shm, VBUF_OWNER(node, struct shm_peer, node));
    return retry ? RETRY_MS : VBUF_NEVER;
}
