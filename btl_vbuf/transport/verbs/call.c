/*
 * Our request for a connection, from rdma_connect to its answer. On iWARP both ends of that can
 * block for as long as a dead rail takes to time out: siw makes its TCP connection inside
 * rdma_connect, and for every device the kernel lets no id be destroyed while its call is open.
 * Neither may happen under the engine's lock.
 */
#include "transport/verbs/verbs.h"
#include "util/thread.h"

#include <errno.h>

enum { UNDER_WAY = -1 };

static void *place(void *argument)
{
    struct verbs_channel *channel = argument;
    channel->call.error = rdma_connect(channel->id, &channel->call.parameters) == 0 ? 0 : errno;
    return NULL;
}

void verbs_call_place(struct verbs_channel *channel)
{
    struct verbs_call *call = &channel->call;
    call->open = true;
    call->callee = channel->peer->conn->name;
    call->error = UNDER_WAY;
    call->has_thread = channel->iwarp && channel->peer->verbs->link.host->config->service_thread &&
                       vbuf_thread_start(&call->thread, "vbuf-call", place, channel);
    if (!call->has_thread)
        place(channel);
}

int verbs_call_error(const struct verbs_channel *channel)
{
    int error = channel->call.error;
    return error == UNDER_WAY ? 0 : error;
}

static void join(struct verbs_call *call)
{
    if (call->has_thread)
        pthread_join(call->thread, NULL);
    call->has_thread = false;
}

void verbs_call_answered(struct verbs_channel *channel)
{
    join(&channel->call);
    channel->call.open = false;
}

bool verbs_call_withdraw(struct verbs_channel *channel)
{
    struct verbs_call *call = &channel->call;
    if (call->error == UNDER_WAY)
        pthread_cancel(call->thread); /* librdmacm holds no lock while it is in the kernel */
    join(call);
    return !channel->iwarp || !call->open || call->error;
}

bool verbs_has_abandoned_call(const struct verbs_peer *peer)
{
    VBUF_LIST_EACH (node, &peer->verbs->abandoned) {
        const struct verbs_channel *channel = verbs_channel_at(node);
        if (channel->call.callee == peer->conn->name && channel->role != VERBS_STRIPE)
            return true;
    }
    return false;
}
