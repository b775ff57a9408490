#include "engine/peer.h"

#define FROM(state) (1U << VBUF_CONN_##state)

static const struct {
    const char *name;
    unsigned reached_from;
} states[] = {
    [VBUF_CONN_IDLE] = {"idle", FROM(CONNECTED)},
    [VBUF_CONN_ACCEPTING] = {"accepting", FROM(IDLE)},
    [VBUF_CONN_CONNECTING] = {"connecting", FROM(IDLE) | FROM(ACCEPTING)},
    [VBUF_CONN_CONNECTED] = {"connected",
                             FROM(IDLE) | FROM(ACCEPTING) | FROM(CONNECTING) | FROM(DOWN)},
    [VBUF_CONN_DOWN] = {"down", FROM(CONNECTED)},
    [VBUF_CONN_FAILED] = {"failed", ~(FROM(FAILED) | FROM(CLOSED))},
    [VBUF_CONN_CLOSED] = {"closed", ~FROM(CLOSED)},
};

void vbuf_peer_enter(struct vbuf_peer *peer, enum vbuf_conn_state state)
{
    struct vbuf_context *context = peer->context;
    VBUF_ASSERT(states[state].reached_from >> peer->state & 1);
    if (peer->state != VBUF_CONN_IDLE || state != VBUF_CONN_CLOSED)
        VBUF_LOG(&context->config, VBUF_LOG_PEERS, "rank %u over %s: %s -> %s",
                 (uint32_t)peer->conn.name, vbuf_medium_name(peer->conn.link->medium),
                 states[peer->state].name, states[state].name);
    context->counters->connections -= peer->state == VBUF_CONN_CONNECTED;
    context->counters->connections += state == VBUF_CONN_CONNECTED;
    context->counters->reconnections +=
        peer->state == VBUF_CONN_DOWN && state == VBUF_CONN_CONNECTED;
    context->counters->idle_closes += state == VBUF_CONN_IDLE;
    peer->state = state;
    peer->conn.is_up = state == VBUF_CONN_CONNECTED;
    vbuf_fast_path_close(&peer->conn);
    if (state == VBUF_CONN_FAILED) {
        context->peers_to_close = true;
        vbuf_link_wake(&context->host);
    }
}

uint64_t vbuf_peer_name(const struct vbuf_peer *peer)
{
    return peer->conn.name;
}

/* A node mate that calls us does not introduce itself. */
const char *vbuf_peer_host(const struct vbuf_peer *peer, const char *if_unknown)
{
    if (peer->conn.address)
        return peer->link_address->host;
    return peer->conn.mapped ? peer->context->address.host : if_unknown;
}
