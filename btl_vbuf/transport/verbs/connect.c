#include "transport/verbs/connect.h"
#include "util/thread.h"

#include <errno.h>

enum { UNDER_LANE = -1 };

static void *place(void *argument)
{
    struct verbs_qp *qp = argument;
    qp->call.error = rdma_connect(qp->id, &qp->call.parameters) == 0 ? 0 : errno;
    return NULL;
}

void verbs_call_place(struct verbs_qp *qp)
{
    struct verbs_call *call = &qp->call;
    call->open = true;
    call->callee = qp->peer->conn->name;
    call->error = UNDER_LANE;
    call->has_thread = qp->iwarp && qp->peer->verbs->link.host->config->service_thread &&
                       vbuf_thread_start(&call->thread, "vbuf-call", place, qp);
    if (!call->has_thread)
        place(qp);
}

int verbs_call_error(const struct verbs_qp *qp)
{
    int error = qp->call.error;
    return error == UNDER_LANE ? 0 : error;
}

static void join(struct verbs_call *call)
{
    if (call->has_thread)
        pthread_join(call->thread, NULL);
    call->has_thread = false;
}

void verbs_call_answered(struct verbs_qp *qp)
{
    join(&qp->call);
    qp->call.open = false;
}

bool verbs_call_withdraw(struct verbs_qp *qp)
{
    struct verbs_call *call = &qp->call;
    if (call->error == UNDER_LANE)
        pthread_cancel(call->thread); /* librdmacm holds no lock while it is in the kernel */
    join(call);
    return !qp->iwarp || !call->open || call->error;
}

bool verbs_has_abandoned_call(const struct verbs_peer *peer)
{
    VBUF_LIST_EACH (node, &peer->verbs->abandoned) {
        const struct verbs_qp *qp = verbs_qp_at(node);
        if (qp->call.callee == peer->conn->name && qp->role != VERBS_STRIPE)
            return true;
    }
    return false;
}
