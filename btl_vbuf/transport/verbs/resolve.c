#include "transport/verbs/resolve.h"
#include "transport/verbs/path_records.h"
#include "transport/verbs/peer.h"
#include "transport/verbs/qp.h"

enum { RESOLVE_MS = 2000 };

static bool resolve_address(struct verbs_qp *qp)
{
    struct verbs_link *verbs = qp->peer->verbs;
    const struct vbuf_port_address *ours = &verbs->rails[qp->rail].port.address[qp->path->address];
    const struct verbs_listener *theirs = verbs_listener_of(qp->peer, qp->path);
    struct sockaddr_storage from = vbuf_port_socket(ours, &ours->network, 0);
    struct sockaddr_storage to =
        vbuf_port_socket(ours, &theirs->network,
                         qp->role == VERBS_HOST_PROBE ? theirs->host_probe_port : theirs->port);
    struct rdma_cm_id *id;
    if (rdma_create_id(verbs->events, &id, qp, RDMA_PS_TCP) != 0)
        return false;
    qp->id = id;
    return rdma_resolve_addr(id, (struct sockaddr *)&from, (struct sockaddr *)&to, RESOLVE_MS) == 0;
}

static void start(struct verbs_qp *qp)
{
    uint64_t patience = 1000 * qp->peer->verbs->link.host->config->probe_timeout;
    if (qp->peer->conn->on_trial) /* a connect and a host probe then take the time of one */
        patience /= 2;
    else if (qp->path->failures > 1) /* the listener may just be slow */
        patience *= 2;
    qp->deadline = verbs_now(qp->peer) + patience;
    if (!qp->id && !resolve_address(qp))
        verbs_attempt_failed(qp, "our address or the route to it is gone");
}

void verbs_qp_connect(struct verbs_peer *peer, struct verbs_path *path, enum verbs_role role)
{
    struct verbs_qp *qp = verbs_qp_create(peer, role, path->rail);
    if (!qp)
        return;
    peer->verbs->attempts++;
    qp->path = path;
    qp->remote_rail = path->remote_rail;
    start(qp);
}

/* A kernel that lacks an option keeps its default. */
void verbs_set_options(struct verbs_qp *qp)
{
    const struct vbuf_config *config = qp->peer->verbs->link.host->config;
    uint8_t traffic_class = config->traffic_class, timeout = config->ack_timeout;
    if (traffic_class)
        rdma_set_option(qp->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, 1);
    if (!qp->iwarp)
        rdma_set_option(qp->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1);
}

/* False if there is no route. */
static bool take_path_record(struct verbs_qp *qp)
{
    struct ibv_path_data data;
    enum verbs_lookup lookup = verbs_path_record_find(qp, &data);
    qp->awaits_manager = qp->path->awaits_manager = lookup == VERBS_PATH_PENDING;
    if (lookup != VERBS_PATH_KNOWN)
        return qp->awaits_manager;
    if (qp->id && rdma_set_option(qp->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data))
        return false;
    start(qp); /* the wait does not count, and its id may have gone with the query */
    return true;
}

void verbs_resolve_route(struct verbs_qp *qp)
{
    struct verbs_link *verbs = qp->peer->verbs;
    if (!qp->awaits_manager)
        verbs_set_options(qp);
    if (verbs->rails[qp->rail].port.fabric == VBUF_INFINIBAND
            ? !take_path_record(qp)
            : !verbs_ask_for_route(&verbs->link, qp->id, RESOLVE_MS))
        verbs_attempt_failed(qp, "no route to it can be found");
}
