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
    LONGEST_PAUSE_MS = 256,
    SHORTAGE_RETRY_MS = 100,
    SLOW_SENDER_MS = 1000, /* after that it must be stopped, and the usual tick will do */
    ACCEPT_BATCH = 64,
};

static bool has_lasted_too_long(const struct shm_link *shm, uint64_t since)
{
    return shm->link.host->now - since > 1000 * shm->link.host->config->recovery_timeout;
}

/*
 * All of a user's processes together may have `ulimit -n` descriptors in flight. A try beyond that
 * leaves an empty connection in front of the requests whose reading would make room.
 */
static void pace_sends(struct shm_link *shm, int error)
{
    if (!error)
        shm->pause_ms = 0;
    if (error != ETOOMANYREFS)
        return;
    shm->pause_ms = vbuf_min(vbuf_max(2 * shm->pause_ms, RETRY_MS), LONGEST_PAUSE_MS);
    shm->sends_again_at = shm->link.host->now + shm->pause_ms;
}

/* Returns whether it has to be tried again. */
static bool send_segment(struct shm_link *shm, struct shm_peer *peer)
{
    const struct vbuf_link_host *host = shm->link.host;
    if (peer->segment_sent || peer->cause)
        return false;
    if (!shm->holds_alive) /* the peer would take us for dead */
        return true;
    if (host->now < shm->sends_again_at) {
        peer->tried_since = host->now;
        return true;
    }
    struct shm_connect_data connect_data = {
        .version = VBUF_WIRE_VERSION,
        .kind = peer->our_kind,
        .index = peer->index,
        .request_index = peer->remote_index,
        .secret = peer->our_kind == SHM_REQUEST ? peer->conn->secret : host->secret,
        .name = host->config->name,
        .socket = shm->address.socket,
        .inbox = peer->block.address,
        .token = shm->token,
        .token_address = host->config->single_copy ? (uintptr_t)&shm->token : 0};
    int error = shm_send_connect_data(shm, peer->socket, &connect_data);
    peer->segment_sent = !error;
    pace_sends(shm, error);
    /* A full backlog, or too many descriptors in flight, passes once the peers run again. */
    if (error == EAGAIN || error == ETOOMANYREFS)
        peer->tried_since = host->now;
    if (error == ECONNREFUSED)
        shm_peer_down(peer, SHM_UNANSWERED);
    else if (error && has_lasted_too_long(shm, peer->tried_since))
        shm_peer_down(peer, vbuf_shortage_text(error));
    return error && !peer->cause;
}

bool shm_connect(struct vbuf_conn *conn)
{
    struct shm_link *shm = shm_link_of(conn->link);
    if (conn->state)
        return true;
    struct shm_peer *peer = shm_peer_create(
        shm, conn, ((const struct shm_address *)conn->address)->socket, SHM_REQUEST);
    if (peer && send_segment(shm, peer))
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
    if (!shm_view_open(peer, segment_fd, connect_data->inbox)) {
        shm_peer_down(peer, vbuf_shortage_text(errno));
        return;
    }
    if (shm->link.host->config->single_copy)
        shm_cma_probe(peer, pid, connect_data);
    conn->slots = peer->remote_inbox->slots[0];
    conn->send_credits = UINT32_MAX;
    shm->link.host->events->up(conn, (struct vbuf_resume_state){0, 0});
    /* It may have rung before we could listen. */
    shm_ring_doorbell(shm->head, peer->index);
}

/* If a rejection cannot be sent, the active side finds out when we end. */
static struct shm_peer *admit(struct shm_link *shm, const struct shm_connect_data *request)
{
    struct vbuf_link_host *host = shm->link.host;
    struct vbuf_conn *conn = NULL;
    if (request->secret == host->secret)
        conn = host->events->accept(&shm->link, request->name);
    else
        host->counters->refused_connections++;
    if (conn && (conn->state || shm_peer_create(shm, conn, request->socket, SHM_REPLY)))
        return conn->state;
    shm_send_connect_data(shm, request->socket,
                          &(struct shm_connect_data){.version = VBUF_WIRE_VERSION,
                                                     .kind = SHM_REJECT,
                                                     .request_index = request->index,
                                                     .secret = request->secret,
                                                     .name = host->config->name});
    return NULL;
}

static struct shm_peer *peer_of_reply(const struct shm_link *shm,
                                      const struct shm_connect_data *reply)
{
    struct shm_peer *peer =
        reply->request_index < SHM_MAX_PEERS ? shm->peers[reply->request_index] : NULL;
    return peer && peer->conn->name == reply->name && peer->conn->secret == reply->secret ? peer
                                                                                          : NULL;
}

static void on_connect_data(struct shm_link *shm, const struct shm_connect_data *connect_data,
                            int segment_fd, pid_t pid)
{
    struct shm_peer *peer = connect_data->kind == SHM_REQUEST ? admit(shm, connect_data)
                                                              : peer_of_reply(shm, connect_data);
    if (!peer)
        return;
    if (connect_data->kind == SHM_REJECT || connect_data->index >= SHM_MAX_PEERS)
        shm_peer_down(peer, "it refuses our call: it is finalizing, or has no shared memory left");
    else
        bring_up(shm, peer, connect_data, segment_fd, pid);
}

/* Returns the error that keeps the connection waiting, or 0 once it has been closed. */
static int receive_from(struct shm_link *shm, struct shm_incoming *incoming)
{
    struct shm_connect_data connect_data;
    int segment_fd, error = shm_read_connect_data(incoming, &connect_data, &segment_fd);
    if (error == EAGAIN || error == EMFILE)
        return error;
    if (!error)
        on_connect_data(shm, &connect_data, segment_fd, incoming->pid);
    shm->link.host->counters->refused_connections += error == EPROTO;
    if (segment_fd >= 0)
        close(segment_fd);
    shm_close_incoming(incoming);
    return 0;
}

/* One at a time, so that two free descriptors are enough. Returns whether we had those. */
static bool receive_all(struct shm_link *shm)
{
    for (int turn = 0; turn < ACCEPT_BATCH; turn++) {
        VBUF_LIST_EACH (node, &shm->incoming)
            if (receive_from(shm, VBUF_OWNER(node, struct shm_incoming, node)) == EMFILE)
                return false;
        int error = shm_accept(shm);
        if (error)
            return error != EMFILE && error != ENFILE;
    }
    return true;
}

static void track_descriptor_shortage(struct shm_link *shm, bool out_of_fds)
{
    const struct vbuf_link_host *host = shm->link.host;
    if (out_of_fds && !shm->out_of_fds) /* it would wake us without end; each tick tries again */
        vbuf_link_ignore(host, shm->listen_fd);
    else if (shm->out_of_fds && !out_of_fds)
        vbuf_link_listen(host, shm->listen_fd);
    if (!shm->out_of_fds || !out_of_fds)
        shm->could_accept_at = host->now;
    shm->out_of_fds = out_of_fds;
    if (!has_lasted_too_long(shm, shm->could_accept_at))
        return;
    shm_close_listener(shm); /* so that peers that connect end with a message */
    VBUF_LIST_EACH (node, &shm->unsettled)
        if (!shm_unsettled_at(node)->head)
            shm_peer_down(shm_unsettled_at(node), vbuf_shortage_text(EMFILE));
}

unsigned shm_handshake(struct shm_link *shm)
{
    bool retry = false;
    track_descriptor_shortage(shm, shm->listen_fd < 0 || !receive_all(shm));
    VBUF_LIST_EACH (node, &shm->incoming)
        retry |= shm->link.host->now - VBUF_OWNER(node, struct shm_incoming, node)->since <
                 SLOW_SENDER_MS;
    VBUF_LIST_EACH (node, &shm->unsettled)
        retry |= send_segment(shm, shm_unsettled_at(node));
    if (retry)
        return vbuf_max(shm->pause_ms, RETRY_MS);
    return shm->out_of_fds ? SHORTAGE_RETRY_MS : VBUF_NEVER;
}
