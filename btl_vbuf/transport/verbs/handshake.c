#include "transport/verbs/handshake.h"
#include "transport/verbs/connect.h"
#include "transport/verbs/path_records.h"
#include "transport/verbs/peer.h"
#include "transport/verbs/post.h"
#include "transport/verbs/qp.h"
#include "transport/verbs/rail.h"
#include "transport/verbs/resolve.h"
#include "transport/verbs/room.h"

#include <errno.h>
#include <string.h>

enum { EVENT_BATCH = 64, MOST_DOUBLINGS = 7 };

static const struct vbuf_link_host *host_of(const struct verbs_qp *qp)
{
    return qp->peer->verbs->link.host;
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
        .has_atomics = verbs_rail_has_atomics(peer->verbs, qp->rail),
        .resume_state = host->events->resume_state(peer->conn)};
    return (struct rdma_conn_param){.private_data = connect_data,
                                    .private_data_len = sizeof *connect_data,
                                    .responder_resources = depth,
                                    .initiator_depth = depth,
                                    .retry_count = host->config->retry_count};
}

static bool on_route(struct verbs_qp *qp)
{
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
    if (qp->role != VERBS_STRIPE && !qp->lacks_room)
        verbs_want_room(peer->verbs);
    if (qp->lacks_room) { /* no fault of the path's */
        qp->path->retry_at = verbs_now(peer) + 1;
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
                               verbs_rdma_requests(qp->iwarp) / 2);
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
    peer->host_probe_unanswered = peer->has_disconnected = false;
    peer->times_full = 0;
    peer->conn->send_credits = VERBS_FRAMES;
    if (!qp->is_passive)
        verbs_post_ready(qp);
    if (!peer->broken)
        host->events->up(peer->conn, qp->theirs.resume_state);
}

static void note_life(struct verbs_path *path)
{
    path->finding = VERBS_OPEN_QUESTION;
    path->rejection = 0;
    path->probe_host_next = false;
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
    note_life(qp->path);
    verbs_qp_opened(qp);
}

/* Its host answers, so it is busy or stopped, and is waited for. */
static void on_host_alive(struct verbs_qp *qp)
{
    struct verbs_peer *peer = qp->peer;
    peer->outage_since = verbs_now(peer);
    peer->conn->host_answers = true;
    peer->host_probe_unanswered = false;
    note_life(qp->path);
    verbs_qp_destroy(qp);
}

/* Our own room goes to others meanwhile, or two ranks that are full could wait for each other. */
static void on_peer_full(struct verbs_qp *qp)
{
    struct verbs_peer *peer = qp->peer;
    uint64_t pause = (uint64_t)VERBS_RETRY_MS << peer->times_full, now = verbs_now(peer);
    peer->times_full += peer->times_full < MOST_DOUBLINGS;
    peer->connect_at = now + pause + vbuf_mix(host_of(qp)->config->name, now) % pause;
    peer->in_outage = false;
    on_host_alive(qp);
    verbs_dismiss(peer);
}

static void on_put_off(struct verbs_qp *qp)
{
    qp->peer->conn->host_answers = true;
    qp->peer->last_error = "it keeps putting us off, perhaps for want of pinned memory";
    note_life(qp->path);
    qp->path->retry_at = verbs_now(qp->peer) + (qp->role == VERBS_STRIPE ? 1000 : 50);
    verbs_qp_destroy(qp);
}

/*
 * Devices disagree on the status that means "no listener", and use each other's for a full backlog.
 * But nobody listens for a host probe, so a call that is rejected as a probe is has found nobody.
 * On iWARP one that a listener drops looks alike, so the call after the probe has to agree too.
 */
static void on_rejected(struct verbs_qp *qp, int status,
                        const struct verbs_connect_data *connect_data)
{
    struct verbs_peer *peer = qp->peer;
    struct verbs_path *path = qp->path;
    bool from_vbuf = connect_data->version == VBUF_WIRE_VERSION;
    bool is_as_before = status == path->rejection;
    if (qp->role == VERBS_HOST_PROBE && !is_as_before) {
        on_host_alive(qp);
    } else if (from_vbuf && connect_data->role == VERBS_FULL && qp->role == VERBS_MESSAGES) {
        on_peer_full(qp);
    } else if (from_vbuf && connect_data->role != VERBS_NEVER) {
        on_put_off(qp);
    } else {
        bool is_probe = qp->role == VERBS_HOST_PROBE;
        bool is_refused = from_vbuf || (is_as_before &&
                                        (path->probe_agreed || path->finding == VERBS_NO_LISTENER));
        verbs_attempt_failed(qp, "its host rejects our calls");
        peer->rejected_by_vbuf = from_vbuf;
        path->rejection = (int16_t)status;
        path->finding = is_refused ? VERBS_NO_LISTENER : VERBS_OPEN_QUESTION;
        path->has_failed |= is_refused;
        path->probe_agreed = is_probe;
        path->probe_host_next = !is_refused && !is_probe;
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
    qp->peer->has_disconnected |= event == RDMA_CM_EVENT_DISCONNECTED && qp->state == VERBS_OPEN;
    if (qp->peer->broken)
        return;
    switch (event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        verbs_resolve_route(qp);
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
static struct verbs_qp *judge(struct verbs_link *verbs, int rail,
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
    if (verbs_admit(peer, true))
        return verbs_qp_create(peer, VERBS_MESSAGES, rail);
    *verdict = verbs->admitted ? VERBS_FULL : VERBS_LATER;
    return NULL;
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
    struct verbs_qp *qp = judge(verbs, rail, theirs, &verdict);
    if (!qp) {
        reject(id, verdict);
        rdma_destroy_id(id);
        return;
    }
    id->context = qp;
    qp->id = id;
    qp->is_passive = true;
    qp->theirs = *theirs;
    verbs_set_options(qp);
    struct verbs_connect_data connect_data;
    struct rdma_conn_param parameters = connect_parameters(qp, &connect_data);
    if (verbs_qp_create_queues(qp) && rdma_accept(id, &parameters) == 0) {
        verbs_qp_enter(qp, VERBS_ACCEPTED);
        return;
    }
    /* Room that others hold is worth waiting for. */
    bool is_full =
        !qp->native && !qp->lacks_room && qp->role == VERBS_MESSAGES && qp->counters->queue_pairs;
    if (is_full)
        verbs_want_room(verbs);
    reject(id, is_full ? VERBS_FULL : VERBS_LATER);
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
        else if (!verbs_path_query_ended(verbs, &event) &&
                 event.event == RDMA_CM_EVENT_DEVICE_REMOVAL)
            verbs_rail_removed(verbs, event.id);
    }
}
