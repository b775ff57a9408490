#include "transport/verbs/connect.h"
#include "util/thread.h"

#include <errno.h>

enum { IN_PROGRESS = -1 };

static void *run_connect(void *argument)
{
    struct verbs_qp *qp = argument;
    qp->request.error = rdma_connect(qp->id, &qp->request.parameters) == 0 ? 0 : errno;
    return NULL;
}

void verbs_connect_start(struct verbs_qp *qp)
{
    struct verbs_connect_request *request = &qp->request;
    request->unanswered = true;
    request->peer_name = qp->peer->conn->name;
    request->error = IN_PROGRESS;
    request->has_thread = qp->iwarp && qp->peer->verbs->link.host->config->service_thread &&
                          vbuf_thread_start(&request->thread, "vbuf-call", run_connect, qp);
    if (!request->has_thread)
        run_connect(qp);
}

int verbs_connect_error(const struct verbs_qp *qp)
{
    int error = qp->request.error;
    return error == IN_PROGRESS ? 0 : error;
}

static void join(struct verbs_connect_request *request)
{
    if (request->has_thread)
        pthread_join(request->thread, NULL);
    request->has_thread = false;
}

void verbs_connect_answered(struct verbs_qp *qp)
{
    join(&qp->request);
    qp->request.unanswered = false;
}

bool verbs_connect_cancel(struct verbs_qp *qp)
{
    struct verbs_connect_request *request = &qp->request;
    if (request->error == IN_PROGRESS)
        pthread_cancel(request->thread); /* librdmacm holds no lock while it is in the kernel */
    join(request);
    return !qp->iwarp || !request->unanswered || request->error;
}

bool verbs_has_abandoned_connect(const struct verbs_peer *peer)
{
    VBUF_LIST_EACH (node, &peer->verbs->abandoned) {
        const struct verbs_qp *qp = verbs_qp_at(node);
        if (qp->request.peer_name == peer->conn->name && qp->role != VERBS_STRIPE)
            return true;
    }
    return false;
}
