#include "transport/verbs/handshake.h"
#include "transport/verbs/connect.h"
#include "transport/verbs/peer.h"
#include "transport/verbs/post.h"
#include "transport/verbs/qp.h"
#include "transport/verbs/rail.h"
#include "transport/verbs/rdma.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    RESOLVE_MS = 2000,
    NO_LISTENER = 8, /* InfiniBand's reason for a rejection: invalid service id */
    EVENT_BATCH = 64,
};

static const struct vbuf_link_host *host_of(const struct verbs_qp *qp)
{
    return qp->peer->verbs->link.host;
}

static bool resolve(struct verbs_qp *qp)
{
    struct verbs_link *verbs = qp->peer->verbs;
    const struct verbs_path *path = qp->path;
    const struct verbs_address *address = qp->peer->conn->address;
    const struct vbuf_port_address *ours = &verbs->rails[path->rail].port.address[path->address];
    const struct verbs_listener *theirs =
        &address->rail[path->remote_rail].address[path->remote_address];
    struct sockaddr_storage from = vbuf_network_to_socket(&ours->network, 0, ours->scope);
    struct sockaddr_storage to = vbuf_network_to_socket(
        &theirs->network, qp->role == VERBS_HOST_PROBE ? theirs->host_probe_port : theirs->port,
        ours->scope);
    struct rdma_cm_id *id;
    if (rdma_create_id(verbs->events, &id, qp, RDMA_PS_TCP) != 0)
        return false;
    qp->id = id;
    return rdma_resolve_addr(id, (struct sockaddr *)&from, (struct sockaddr *)&to, RESOLVE_MS) == 0;
}

void verbs_qp_connect(struct verbs_peer *peer, struct verbs_path *path, enum verbs_role role)
{
    struct verbs_qp *qp = verbs_qp_create(peer, role, path->rail);
    if (!qp)
        return;
    peer->verbs->attempts++;
    qp->path = path;
    qp->remote_rail = path->remote_rail;
    if (peer->conn->on_trial) /* a connect and a host probe then take the time of one */
        qp->deadline -= 500 * host_of(qp)->config->probe_timeout;
    else if (path->failures > 1) /* the listener may just be slow */
        qp->deadline += 1000 * host_of(qp)->config->probe_timeout;
    if (!resolve(qp))
        verbs_attempt_failed(qp, "our address or the route to it is gone");
}

/* A kernel that lacks an option keeps its default. */
static void set_options(struct verbs_qp *qp)
{
    const struct vbuf_config *config = host_of(qp)->config;
    uint8_t traffic_class = config->traffic_class, timeout = config->ack_timeout;
    if (traffic_class)
        rdma_set_option(qp->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, 1);
    if (!qp->iwarp)
        rdma_set_option(qp->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1);
}

static bool on_address(struct verbs_qp *qp)
{
    set_options(qp);
    if (qp->sl_path)
        return rdma_set_option(qp->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, qp->sl_path,
                               sizeof *qp->sl_path) == 0;
    return rdma_resolve_route(qp->id, RESOLVE_MS) == 0;
}

/* rdma_cm takes a service level only inside a whole path, and only in place of resolving one. */
static bool start_again_with_service_level(struct verbs_qp *qp, unsigned level)
{
    const struct ibv_sa_path_rec *found = qp->id->route.path_rec;
    if (!(qp->sl_path = malloc(sizeof *qp->sl_path)))
        return false;
    *qp->sl_path = (struct ibv_path_data){
        .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
        .path = {.dgid = found->dgid,
                 .sgid = found->sgid,
                 .dlid = found->dlid,
                 .slid = found->slid,
                 .flowlabel_hoplimit = htobe32(be32toh(found->flow_label) << 8 | found->hop_limit),
                 .tclass = found->traffic_class,
                 .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
                 .pkey = found->pkey,
                 .qosclass_sl = htobe16(level),
                 .mtu = found->mtu_selector << 6 | found->mtu,
                 .rate = found->rate_selector << 6 | found->rate,
                 .packetlifetime = found->packet_life_time_selector << 6 | found->packet_life_time,
                 .preference = found->preference}};
    rdma_destroy_id(qp->id);
    qp->id = NULL;
    return resolve(qp);
}

/* Credit is exact, so a send that finds no receive is a fault and is not retried. */
static struct rdma_conn_param connect_parameters(struct verbs_qp *qp,
                                                 struct verbs_connect_data *connect_data)
{
    const struct verbs_peer *peer = qp->peer;
    const struct verbs_rail *rail = &peer->verbs->rails[qp->rail];
    const struct vbuf_link_host *host = host_of(qp);
    uint32_t depth =
        qp->is_passive ? vbuf_min(rail->read_depth, qp->theirs.read_depth) : rail->read_depth;
    *connect_data = (struct verbs_connect_data){
        .version = VBUF_WIRE_VERSION,
        .role = qp->role,
        .rail = qp->rail,
        .epoch = qp->is_passive ? qp->theirs.epoch : peer->epoch + (qp->role == VERBS_MESSAGES),
        .secret = qp->is_passive ? host->secret : peer->conn->secret,
        .name = host->config->name,
        .mailbox = (uintptr_t)&peer->page->mailbox,
        .mailbox_key = peer->block.mr[qp->rail].rkey,
        .max_transfer = rail->port.max_transfer,
        .speed = rail->port.speed,
        .read_depth = depth,
        .resume_state = host->events->resume_state(peer->conn)};
    return (struct rdma_conn_param){.private_data = connect_data,
                                    .private_data_len = sizeof *connect_data,
                                    .responder_resources = depth,
                                    .initiator_depth = depth,
                                    .retry_count = host->config->retry_count};
}

static bool on_route(struct verbs_qp *qp)
{
    unsigned level = host_of(qp)->config->service_level;
    if (level && !qp->sl_path && qp->id->route.num_paths &&
        qp->peer->verbs->rails[qp->rail].port.fabric == VBUF_INFINIBAND)
        return start_again_with_service_level(qp, level);
    if (!verbs_qp_create_queues(qp))
        return false;
    qp->request.parameters = connect_parameters(qp, &qp->request.connect_data);
    verbs_qp_enter(qp, VERBS_CONNECTING);
    verbs_connect_start(qp);
    return true;
}

static void on_no_queue_pair(struct verbs_qp *qp)
{
    struct verbs_peer *peer = qp->peer;
    if (qp->cq_draining) { /* no fault of the path's */
        verbs_qp_destroy(qp);
    } else if (qp->role != VERBS_STRIPE && !peer->host_probe_unanswered &&
               verbs_has_abandoned_connect(peer)) {
        /* It holds the memory for a host probe, without which a stopped peer passes for dead. */
        peer->outage_since = verbs_now(peer);
        qp->path->retry_at = peer->outage_since + 1000;
        verbs_qp_destroy(qp);
    } else {
        verbs_attempt_failed(qp, "we cannot make a queue pair; the memlock limit "
                                 "(ulimit -l) or btl_vbuf_max_pinned may be too low");
    }
}

static bool is_valid(const struct verbs_connect_data *connect_data, uint64_t secret)
{
    return connect_data->version == VBUF_WIRE_VERSION && connect_data->secret == secret &&
           (connect_data->role == VERBS_MESSAGES || connect_data->role == VERBS_STRIPE) &&
           connect_data->rail < VBUF_MAX_RAILS && connect_data->read_depth && connect_data->speed &&
           connect_data->max_transfer >= 4096;
}

void verbs_qp_opened(struct verbs_qp *qp)
{
    struct verbs_peer *peer = qp->peer;
    const struct verbs_rail *rail = &peer->verbs->rails[qp->rail];
    const struct vbuf_link_host *host = host_of(qp);
    peer->verbs->attempts -= !qp->is_passive;
    verbs_qp_enter(qp, VERBS_OPEN);
    qp->remote_rail = qp->theirs.rail;
    qp->speed = vbuf_min(rail->port.speed, qp->theirs.speed);
    qp->rdma_window = vbuf_min(vbuf_min(rail->read_depth, qp->theirs.read_depth),
                               VERBS_RDMA_REQUESTS / (1 + verbs_flushes_writes(qp)));
    qp->heard_at = qp->probed_at = host->now;
    verbs_schedule(peer);
    if (qp->role == VERBS_STRIPE) {
        if (!qp->is_passive && vbuf_much_slower(peer->primary->speed, qp->speed)) {
            qp->path->failures = 0;
            verbs_break(peer, peer->primary, "a faster rail came back");
        }
        return;
    }
    peer->in_outage = peer->in_outage && peer->epoch;
    peer->epoch = qp->theirs.epoch;
    peer->wanted = true;
    peer->host_probe_unanswered = false;
    peer->conn->send_credits = VERBS_FRAMES;
    if (!qp->is_passive)
        verbs_post_ready(qp);
    if (!peer->broken)
        host->events->up(peer->conn, qp->theirs.resume_state);
}

static void on_established(struct verbs_qp *qp, const struct verbs_connect_data *connect_data)
{
    struct verbs_peer *peer = qp->peer;
    if (qp->is_passive) {
        /* On iWARP the active side sends first, so for messages the passive side opens then. */
        if (qp->role == VERBS_STRIPE && qp->state == VERBS_ACCEPTED)
            verbs_qp_opened(qp);
        return;
    }
    if (!is_valid(connect_data, peer->conn->secret) || connect_data->role != qp->role ||
        connect_data->name != peer->conn->name) {
        verbs_attempt_failed(qp, "something else answered at its address");
        return;
    }
    qp->theirs = *connect_data;
    qp->path->worked = true;
    qp->path->refused = qp->path->probe_host_next = false;
    verbs_qp_opened(qp);
}

static void on_rejected(struct verbs_qp *qp, int status,
                        const struct verbs_connect_data *connect_data)
{
    struct verbs_peer *peer = qp->peer;
    struct verbs_path *path = qp->path;
    uint64_t now = verbs_now(peer);
    bool from_vbuf = connect_data->version == VBUF_WIRE_VERSION;
    if (qp->role == VERBS_HOST_PROBE) {
        /* Its host answers, so it is busy or stopped, and is waited for. */
        peer->outage_since = now;
        peer->conn->host_answers = true;
        path->probe_host_next = peer->host_probe_unanswered = false;
        verbs_qp_destroy(qp);
    } else if (from_vbuf && connect_data->role == VERBS_LATER) {
        peer->conn->host_answers = true;
        peer->last_error = "it keeps putting us off, perhaps for want of pinned memory";
        path->retry_at = now + (qp->role == VERBS_STRIPE ? 1000 : 50);
        verbs_qp_destroy(qp);
    } else {
        bool refused = from_vbuf || status == NO_LISTENER || status == -ECONNREFUSED;
        verbs_attempt_failed(qp, "its host rejects our calls");
        peer->rejected_by_vbuf = from_vbuf;
        path->refused = refused;
        path->has_failed |= refused;
        path->probe_host_next = !refused;
    }
}

/* siw reports a refusal this way, and not by an event. */
void verbs_connect_failed(struct verbs_qp *qp, int error)
{
    if (error == ECONNREFUSED)
        on_rejected(qp, -error, &(struct verbs_connect_data){0});
    else
        verbs_attempt_failed(qp, "our device cannot place the call");
}

static void on_qp_event(struct verbs_link *verbs, struct verbs_qp *qp,
                        enum rdma_cm_event_type event, int status,
                        const struct verbs_connect_data *connect_data)
{
    if (event == RDMA_CM_EVENT_TIMEWAIT_EXIT || event == RDMA_CM_EVENT_ADDR_CHANGE)
        return;
    verbs_connect_answered(qp);
    if (!qp->peer) {
        verbs_qp_release(verbs, qp);
        return;
    }
    if (qp->peer->broken)
        return;
    switch (event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (!on_address(qp))
            verbs_attempt_failed(qp, "no route to it can be found");
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        if (!on_route(qp))
            on_no_queue_pair(qp);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        on_established(qp, connect_data);
        break;
    default:
        if (qp->state == VERBS_OPEN)
            verbs_break(qp->peer, NULL, "it closed the connection");
        else if (event == RDMA_CM_EVENT_REJECTED && !qp->is_passive)
            on_rejected(qp, status, connect_data);
        else
            verbs_attempt_failed(qp, qp->state == VERBS_RESOLVING ? "its address does not answer"
                                                                  : "our calls get no answer");
    }
}

/* Whether to take a request for messages. It then replaces whatever we have. */
static bool yields_to(const struct verbs_peer *peer, const struct verbs_connect_data *connect_data)
{
    const struct verbs_qp *own = peer->primary;
    if (connect_data->epoch <= peer->epoch)
        return false; /* from before the connection that we have, or had */
    bool crossing = own && !own->is_passive && own->role == VERBS_MESSAGES &&
                    own->state == VERBS_CONNECTING && connect_data->epoch == peer->epoch + 1;
    return !crossing || connect_data->name < peer->verbs->link.host->config->name;
}

static int rail_serving(const struct verbs_link *verbs, const struct rdma_cm_id *listener)
{
    for (unsigned rail = 0; rail < verbs->link.rails; rail++)
        for (size_t i = 0; i < VBUF_COUNT(verbs->rails[rail].ids); i++)
            if (verbs->rails[rail].ids[i] == listener)
                return (int)rail;
    return -1;
}

/* The queue pair for a request, or NULL with the reason in *verdict. */
static struct verbs_qp *admit(struct verbs_link *verbs, int rail,
                              const struct verbs_connect_data *connect_data,
                              enum verbs_role *verdict)
{
    struct vbuf_link_host *host = verbs->link.host;
    *verdict = VERBS_NEVER;
    if (rail < 0 || !is_valid(connect_data, host->secret)) {
        host->counters->refused_connections++;
        return NULL;
    }
    struct vbuf_conn *conn = host->events->accept(&verbs->link, connect_data->name);
    if (!conn)
        return NULL;
    *verdict = VERBS_LATER;
    struct verbs_peer *peer = verbs_peer_for(conn);
    if (!peer)
        return NULL;
    if (connect_data->role == VERBS_STRIPE)
        return verbs_is_up(peer) && connect_data->epoch == peer->epoch
                   ? verbs_qp_create(peer, VERBS_STRIPE, rail)
                   : NULL;
    if (!yields_to(peer, connect_data))
        return NULL;
    if (peer->broken || verbs_is_up(peer)) {
        verbs_break(peer, NULL, "it found the connection broken");
        if (!verbs_end_epoch(peer))
            return NULL;
    } else if (peer->primary) {
        verbs_qp_destroy(peer->primary);
    }
    return verbs_qp_create(peer, VERBS_MESSAGES, rail);
}

static void reject(struct rdma_cm_id *id, enum verbs_role verdict)
{
    struct verbs_connect_data answer = {.version = VBUF_WIRE_VERSION, .role = verdict};
    rdma_reject(id, &answer, offsetof(struct verbs_connect_data, epoch));
}

static void on_request(struct verbs_link *verbs, struct rdma_cm_id *id, int rail,
                       const struct verbs_connect_data *theirs)
{
    enum verbs_role verdict;
    struct verbs_qp *qp = admit(verbs, rail, theirs, &verdict);
    if (!qp) {
        reject(id, verdict);
        rdma_destroy_id(id);
        return;
    }
    id->context = qp;
    qp->id = id;
    qp->is_passive = true;
    qp->theirs = *theirs;
    set_options(qp);
    struct verbs_connect_data connect_data;
    struct rdma_conn_param parameters = connect_parameters(qp, &connect_data);
    if (verbs_qp_create_queues(qp) && rdma_accept(id, &parameters) == 0) {
        verbs_qp_enter(qp, VERBS_ACCEPTED);
        return;
    }
    reject(id, VERBS_LATER);
    verbs_qp_destroy(qp);
}

void verbs_read_connection_events(struct verbs_link *verbs)
{
    struct rdma_cm_event *pending;
    for (int turn = 0; turn < EVENT_BATCH && rdma_get_cm_event(verbs->events, &pending) == 0;
         turn++) {
        /* Copied and acknowledged first, since destroying an id waits for that. */
        struct rdma_cm_event event = *pending;
        struct verbs_connect_data connect_data = {0};
        if (event.param.conn.private_data)
            memcpy(&connect_data, event.param.conn.private_data,
                   vbuf_min(event.param.conn.private_data_len, sizeof connect_data));
        rdma_ack_cm_event(pending);

        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            on_request(verbs, event.id, rail_serving(verbs, event.listen_id), &connect_data);
        else if (event.id->context)
            on_qp_event(verbs, event.id->context, event.event, event.status, &connect_data);
        else if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL)
            verbs_rail_removed(verbs, event.id);
    }
}
