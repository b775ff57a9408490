/* Words a failure and holds it for the next progress call. Each peer fails once. */
#include "core/engine.h"

#include <stdio.h>

void vbuf_fail(struct vbuf_context *context, const char *message)
{
    if (!context->own_failure)
        context->own_failure = message;
    context->chores = true;
}

void vbuf_out_of_memory(struct vbuf_context *context)
{
    vbuf_fail(context, "this rank is out of memory. The job ends.");
}

void vbuf_peer_fail(struct vbuf_peer *peer, const char *cause)
{
    struct vbuf_context *context = peer->context;
    const struct vbuf_conn *conn = &peer->conn;
    if (peer->failed)
        return;
    peer->failed = context->peers_to_close = true;
    vbuf_link_wake(&context->host);

    char ours[128], theirs[128];
    conn->link->ops->describe(conn, false, ours, sizeof ours);
    conn->link->ops->describe(conn, true, theirs, sizeof theirs);
    if (asprintf(&peer->failure, "rank %u on %s (%s) lost rank %u on %s (%s): %s. The job ends.",
                 (uint32_t)context->card.name, context->card.host, ours, (uint32_t)conn->name,
                 conn->card ? peer->address->host : "an unknown host", theirs, cause) < 0) {
        peer->failure = NULL;
        vbuf_out_of_memory(context);
        return;
    }
    vbuf_list_append(&context->failures, &peer->report);
    context->chores = true;
}

void vbuf_peer_garbled(struct vbuf_peer *peer)
{
    if (!peer->context->own_failure)
        vbuf_peer_fail(peer, "it sent a malformed frame. Look for memory corruption in either "
                             "program, or a faulty adapter");
    peer->failed = peer->context->peers_to_close = true;
}

void vbuf_peer_left_early(struct vbuf_peer *peer)
{
    vbuf_peer_fail(peer, "it finalized while its traffic with us was not finished. Complete all "
                         "communication before MPI_Finalize");
}
