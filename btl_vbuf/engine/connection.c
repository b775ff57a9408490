#include "engine/connection.h"
#include "engine/control.h"
#include "engine/directory.h"
#include "engine/emulated.h"
#include "engine/grant.h"
#include "engine/idle.h"
#include "engine/inbox.h"
#include "engine/receive.h"
#include "engine/request.h"
#include "engine/send.h"
#include "engine/transfer.h"
#include "engine/trial.h"

#include <stdlib.h>
#include <unistd.h>

enum { RETRY_US = 100 };

static struct vbuf_resume_state on_resume_state(struct vbuf_conn *conn)
{
    const struct vbuf_incoming *in = &conn->in;
    return (struct vbuf_resume_state){(uint32_t)in->position, (uint32_t)in->control};
}

static void on_up(struct vbuf_conn *conn, struct vbuf_resume_state theirs)
{
    struct vbuf_peer *peer = vbuf_peer_of(conn);
    if (vbuf_peer_has_ended(peer))
        return;
    vbuf_peer_enter(peer, VBUF_CONN_CONNECTED);
    peer->idle.has_asked = peer->idle.is_agreed = false;
    if (!vbuf_stream_replay(conn, theirs))
        vbuf_peer_garbled(peer);
    if (!peer->has_our_address && !conn->mapped) /* a node mate never has to call back */
        vbuf_introduce(peer);
    /* Whatever we told it over an earlier connection may have been lost. */
    conn->in.told = conn->in.control_told = 0;
    conn->in.owed = true;
    for (enum vbuf_port_id id = 0; id <= VBUF_PORT_CONTROL; id++)
        vbuf_schedule(peer, id);
}

static bool has_all_its_data(const struct vbuf_peer *peer)
{
    return peer->conn.in.position >= peer->data_ends_at && vbuf_list_empty(&peer->unlanded);
}

/* As far as we can tell, it has died after MPI_Comm_disconnect. */
static bool may_be_former_peer(const struct vbuf_peer *peer)
{
    return vbuf_peer_is_of_another_job(peer) && peer->conn.process_ended &&
           !peer->registered_buffers && vbuf_list_empty(&peer->ports[VBUF_PORT_MESSAGE].outbox) &&
           vbuf_list_empty(&peer->ports[VBUF_PORT_BULK].outbox);
}

static enum vbuf_sequel on_down(struct vbuf_conn *conn)
{
    struct vbuf_peer *peer = vbuf_peer_of(conn);
    bool was_up = vbuf_peer_is_up(peer), stays_closed = was_up && vbuf_idle_stays_closed(peer);
    if (was_up)
        vbuf_peer_enter(peer, stays_closed ? VBUF_CONN_IDLE : VBUF_CONN_DOWN);
    vbuf_loans_collect(peer);
    if (peer->fin_received && has_all_its_data(peer))
        return VBUF_PEER_HAS_LEFT;
    return stays_closed ? VBUF_STAY_CLOSED : VBUF_RECONNECT;
}

static void on_lost(struct vbuf_conn *conn, const char *cause)
{
    struct vbuf_peer *peer = vbuf_peer_of(conn);
    vbuf_ring_drain(peer);
    bool is_idle = vbuf_list_empty(&peer->open) && !vbuf_has_tagged_output(peer) &&
                   vbuf_list_empty(&peer->tagged.waiting) && has_all_its_data(peer);
    if (conn->on_trial && peer->state == VBUF_CONN_CONNECTING)
        vbuf_trial_end(peer, cause);
    else if (!peer->fin_received && is_idle &&
             (may_be_former_peer(peer) || vbuf_idle_may_have_left(peer)))
        vbuf_peer_lose_quietly(peer, cause);
    else if (!peer->fin_received)
        vbuf_peer_fail(peer, cause);
    else if (!is_idle)
        vbuf_peer_left_early(peer);
    vbuf_peer_close(peer);
}

static void on_unlock(struct vbuf_link *link)
{
    vbuf_lock_return(&VBUF_OWNER(link->host, struct vbuf_context, host)->lock);
}

static void on_relock(struct vbuf_link *link)
{
    struct vbuf_context *context = VBUF_OWNER(link->host, struct vbuf_context, host);
    for (vbuf_lock_seize(&context->lock); context->progressing; vbuf_lock_seize(&context->lock)) {
        vbuf_lock_return(&context->lock);
        usleep(RETRY_US);
    }
}

const struct vbuf_link_events vbuf_peer_events = {
    .accept = vbuf_peer_accept,
    .resume_state = on_resume_state,
    .up = on_up,
    .down = on_down,
    .ask_to_close = vbuf_idle_ask,
    .detach = vbuf_stream_detach,
    .attach = vbuf_stream_attach,
    .lost = on_lost,
    .slot = vbuf_slot_arrived,
    .slot_is_next = vbuf_slot_prefetch,
    .notified = vbuf_ring_notified,
    .transferred = vbuf_chunk_transferred,
    .unlock = on_unlock,
    .relock = on_relock,
};

/* Messages that have arrived whole can still be delivered afterwards. */
void vbuf_peer_close(struct vbuf_peer *peer)
{
    if (vbuf_peer_is_closed(peer))
        return;
    const struct vbuf_incoming *in = &peer->conn.in;
    peer->conn.has_parted = peer->fin_sent && peer->fin_received &&
                            in->told == peer->data_ends_at && in->control_told == in->control;
    vbuf_stream_close(&peer->conn);
    vbuf_peer_enter(peer, VBUF_CONN_CLOSED);
    vbuf_rings_forget(peer);
    vbuf_transfers_abort(peer);
    vbuf_requests_abort(peer);
    vbuf_streams_discard(peer);
    vbuf_loans_collect(peer);
    for (enum vbuf_port_id id = 0; id <= VBUF_PORT_CONTROL; id++) {
        vbuf_outbox_drain(peer, &peer->ports[id]);
        vbuf_inbox_discard(peer, &peer->ports[id], false);
    }
    free(peer->link_address);
    peer->link_address = NULL;
}

void vbuf_peers_destroy(struct vbuf_context *context)
{
    VBUF_LIST_EACH (node, &context->peers)
        vbuf_peer_close(VBUF_OWNER(node, struct vbuf_peer, node));
    VBUF_LIST_EACH (node, &context->peers) {
        struct vbuf_peer *peer = VBUF_OWNER(node, struct vbuf_peer, node);
        for (enum vbuf_port_id id = 0; id <= VBUF_PORT_CONTROL; id++)
            vbuf_inbox_discard(peer, &peer->ports[id], true);
        vbuf_peer_free(peer);
    }
}
