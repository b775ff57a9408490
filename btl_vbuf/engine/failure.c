#include "engine/failure.h"

#include <stdio.h>
#include <string.h>

void vbuf_fail(struct vbuf_context *context, const char *message)
{
    if (!context->own_failure)
        context->own_failure = message;
    context->has_pending_work = true;
}

void vbuf_out_of_memory(struct vbuf_context *context)
{
    vbuf_fail(context, "this rank is out of memory. The job ends.");
}

/* NULL if memory is exhausted. */
static char *describe_loss(const struct vbuf_peer *peer, const char *cause, const char *outcome)
{
    const struct vbuf_address *address = &peer->context->address;
    const struct vbuf_conn *conn = &peer->conn;
    char ours[128], theirs[128], *text;
    conn->link->ops->describe(conn, false, ours, sizeof ours);
    conn->link->ops->describe(conn, true, theirs, sizeof theirs);
    return asprintf(&text, "rank %u on %s (%s) lost rank %u on %s (%s): %s. %s",
                    (uint32_t)address->name, address->host, ours, (uint32_t)conn->name,
                    vbuf_peer_host(peer, "an unknown host"), theirs, cause, outcome) < 0
               ? NULL
               : text;
}

void vbuf_peer_lose_quietly(struct vbuf_peer *peer, const char *cause)
{
    struct vbuf_context *context = peer->context;
    if (vbuf_peer_has_ended(peer))
        return;
    VBUF_LOG(&context->config, VBUF_LOG_PEERS, "rank %u: %s", (uint32_t)peer->conn.name, cause);
    peer->quiet_loss = strdup(cause);
    if (context->notice || !context->callbacks.notice || !vbuf_peer_is_of_another_job(peer))
        return;
    context->notice = describe_loss(
        peer, cause, "It belongs to another job and nothing was under way, so this job goes on.");
    context->notice_is_due = context->notice != NULL;
    context->has_pending_work = true;
}

void vbuf_peer_fail(struct vbuf_peer *peer, const char *cause)
{
    struct vbuf_context *context = peer->context;
    if (peer->state == VBUF_CONN_FAILED || peer->failure)
        return;
    VBUF_LOG(&context->config, VBUF_LOG_PEERS, "rank %u: %s", (uint32_t)peer->conn.name, cause);
    if (!vbuf_peer_is_closed(peer))
        vbuf_peer_enter(peer, VBUF_CONN_FAILED);
    if (!(peer->failure = describe_loss(peer, cause, "The job ends."))) {
        vbuf_out_of_memory(context);
        return;
    }
    vbuf_list_append(&context->failures, &peer->report);
    context->has_pending_work = true;
}

void vbuf_peer_garbled(struct vbuf_peer *peer)
{
    if (!peer->context->own_failure)
        vbuf_peer_fail(peer, "it sent a malformed frame. Look for memory corruption in either "
                             "program, or a faulty adapter");
    else if (!vbuf_peer_has_ended(peer))
        vbuf_peer_enter(peer, VBUF_CONN_FAILED);
}

void vbuf_peer_left_early(struct vbuf_peer *peer)
{
    vbuf_peer_fail(peer,
                   peer->quiet_loss
                       ? peer->quiet_loss
                       : "it finalized while its traffic with us was not finished. Complete all "
                         "communication before MPI_Finalize");
}
