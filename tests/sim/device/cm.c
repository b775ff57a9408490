/* librdmacm's calls. */
#include "cm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { CM_PATIENCE_MS = 64000, DEFAULT_ACK_TIMEOUT = 18 };

static struct sim_end *live_end(struct rdma_cm_id *id)
{
    struct sim_end *end = (struct sim_end *)id;
    SIM_REQUIRE(!end->destroyed, "node %d: an rdma_cm id was used after its end", end->node->index);
    return end;
}

static int fail_with(int error)
{
    errno = error;
    return -1;
}

static void copy_address(struct sockaddr_storage *to, const struct sockaddr *from)
{
    memcpy(to, from,
           from->sa_family == AF_IB     ? sizeof(struct sockaddr_ib)
           : from->sa_family == AF_INET ? sizeof(struct sockaddr_in)
                                        : sizeof(struct sockaddr_in6));
}

const char *rdma_event_str(enum rdma_cm_event_type type)
{
    static const char *const names[RDMA_CM_EVENT_TIMEWAIT_EXIT + 1] = {
        "ADDR_RESOLVED", "ADDR_ERROR",      "ROUTE_RESOLVED",
        "ROUTE_ERROR",   "CONNECT_REQUEST", "CONNECT_RESPONSE",
        "CONNECT_ERROR", "UNREACHABLE",     "REJECTED",
        "ESTABLISHED",   "DISCONNECTED",    [RDMA_CM_EVENT_TIMEWAIT_EXIT] = "TIMEWAIT_EXIT"};
    return names[type];
}

/* ---- Events ---- */

struct sim_event *cm_raise_event(struct sim_end *end, enum rdma_cm_event_type type, int status,
                                 const struct sim_end *sender, uint8_t padded)
{
    if (end->destroyed)
        return NULL;
    sim_trace("node %d: %s (%d) on %s, id %p", end->node->index, rdma_event_str(type), status,
              end->port->interface, (void *)end);
    struct sim_event *event = sim_events_add(&channel_of(end)->events, end);
    event->cm = (struct rdma_cm_event){.id = &end->id, .event = type, .status = status};
    if (sender) {
        uint8_t length = sim_is_iwarp(end) ? sender->param.private_data_len : padded;
        memcpy(event->private_data, sender->private_data, sender->param.private_data_len);
        event->cm.param.conn =
            (struct rdma_conn_param){.private_data = length ? event->private_data : NULL,
                                     .private_data_len = length,
                                     .responder_resources = sender->param.initiator_depth,
                                     .initiator_depth = sender->param.responder_resources};
    }
    return event;
}

static void send_message(struct sim_end *end, enum sim_cm_message message, uint64_t patience_ms)
{
    end->outgoing = message;
    end->cm_deadline = sim.now_ms + patience_ms;
    sim_wake(end);
}

void cm_become_ready(struct sim_end *end)
{
    if (end->id.qp && end->id.qp->state == IBV_QPS_INIT)
        end->id.qp->state = IBV_QPS_RTS;
    if (end->peer)
        sim_wake(end->peer);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    SIM_LOCKED();
    if (sim_caller->port_count == 0) {
        errno = ENODEV;
        return NULL;
    }
    struct channel *channel = sim_alloc(sizeof(*channel));
    sim_events_open(&channel->events, sim_caller);
    channel->channel.fd = channel->events.fd;
    channel->node = sim_caller;
    channel->node->objects++;
    return &channel->channel;
}

void rdma_destroy_event_channel(struct rdma_event_channel *public)
{
    SIM_LOCKED();
    struct channel *channel = (struct channel *)public;
    SIM_REQUIRE(channel->ids == 0, "node %d: %ld rdma_cm ids outlive their channel",
                channel->node->index, channel->ids);
    sim_events_close(&channel->events);
    channel->node->objects--;
    free(channel);
}

/* As in librdmacm, a connection request counts against the listener. */
static struct sim_end *owner_of(const struct rdma_cm_event *event)
{
    return (struct sim_end *)(event->listen_id ? event->listen_id : event->id);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **out)
{
    SIM_LOCKED();
    struct sim_event *event = sim_events_take(&((struct channel *)channel)->events);
    if (!event)
        return -1;
    struct sim_end *end = event->subject;
    if (event->cm.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        /* The library, not the kernel, finishes an InfiniBand handshake. */
        bool alive = end->state == SIM_CONNECTED && end->id.qp;
        event->cm.event = alive ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
        if (alive) {
            cm_become_ready(end);
            send_message(end, SIM_READY, CM_PATIENCE_MS);
        }
    }
    owner_of(&event->cm)->unacknowledged++;
    owner_of(&event->cm)->unfetched -= event->cm.listen_id != NULL;
    *out = &event->cm;
    return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    SIM_LOCKED();
    owner_of(event)->unacknowledged--;
    free(event);
    return 0;
}

/* ---- Ids ---- */

struct sim_end *cm_create_end(struct channel *channel, void *context)
{
    struct sim_end *end = sim_end_create(channel->node);
    end->id = (struct rdma_cm_id){
        .channel = &channel->channel, .context = context, .ps = RDMA_PS_TCP, .qp_type = IBV_QPT_RC};
    end->options.ack_timeout = DEFAULT_ACK_TIMEOUT;
    channel->ids++;
    return end;
}

int rdma_create_id(struct rdma_event_channel *public, struct rdma_cm_id **id, void *context,
                   enum rdma_port_space space)
{
    SIM_LOCKED();
    struct channel *channel = (struct channel *)public;
    SIM_REQUIRE(channel && space == RDMA_PS_TCP, "only asynchronous RC ids are simulated");
    if (sim_call_fails(channel->node))
        return -1;
    *id = &cm_create_end(channel, context)->id;
    return 0;
}

void sim_hang_up(struct sim_end *end)
{
    if (end->state == SIM_CLOSED)
        return;
    end->rejects = end->state == SIM_ASKED;
    /* A request that has left may still arrive, ahead of the word that it is withdrawn. */
    if (end->outgoing < SIM_REQUEST || sim_chance(50))
        end->outgoing = SIM_NOTHING;
    end->closing = end->state >= SIM_CONNECTING;
    end->state = SIM_CLOSED;
    send_message(end, end->outgoing, CM_PATIENCE_MS);
}

static void destroy_end(struct sim_end *end)
{
    sim_hang_up(end);
    sim_events_withdraw(&channel_of(end)->events, end);
    channel_of(end)->ids--;
    end->destroyed = true;
    LIST_REMOVE(end, of_node);
}

/* The kernel refuses the requests that a closing listener has not fetched. */
static struct sim_end *unfetched_request(const struct sim_end *listener)
{
    const struct sim_event *event;
    TAILQ_FOREACH (event, &channel_of(listener)->events.queue, link)
        if (event->cm.listen_id == &listener->id)
            return event->subject;
    return NULL;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    SIM_LOCKED();
    struct sim_end *end = live_end(id);
    SIM_REQUIRE(!id->qp, "an rdma_cm id was destroyed before its queue pair");
    SIM_REQUIRE(end->unacknowledged == 0, "rdma_destroy_id would block on an unacknowledged event");
    for (struct sim_end *request; (request = unfetched_request(end));)
        destroy_end(request);
    destroy_end(end);
    return 0;
}

void cm_attach(struct sim_end *end, struct sim_port *port, sa_family_t family, in_port_t service)
{
    end->port = port;
    end->id.verbs = &port->device->context;
    end->id.port_num = port->number;
    end->id.route.addr.src_storage = family == AF_IB ? port->gid : port->address;
    *sim_service_of(&end->id.route.addr.src_addr) = service;
}

static int bind_end(struct sim_end *end, struct sockaddr *address)
{
    SIM_REQUIRE(address && *sim_service_of(address) == 0 && !end->port,
                "only one bind, to a given address and any port, is simulated");
    const struct sockaddr_ib *native = (struct sockaddr_ib *)address;
    if (address->sa_family == AF_IB &&
        ((be64toh(native->sib_sid) ^ RDMA_IB_IP_PS_TCP) & be64toh(native->sib_sid_mask)))
        return fail_with(EPROTONOSUPPORT);
    struct sim_port *port = sim_port_at(end->node, address);
    if (!port || port->node != end->node)
        return fail_with(ENODEV);
    unsigned range = sim_services_per_node(), first = end->node->index % sim.nodes_per_host * range;
    end->path.pkey = address->sa_family == AF_IB ? native->sib_pkey : htobe16(SIM_PKEY);
    cm_attach(end, port, address->sa_family,
              htons(SIM_FIRST_SERVICE + first + end->node->last_service++ % range));
    return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
    SIM_LOCKED();
    return bind_end(live_end(id), address);
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
    return *sim_service_of(&id->route.addr.src_addr);
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
    SIM_LOCKED();
    struct sim_end *end = live_end(id);
    SIM_REQUIRE(end->port && end->state == SIM_IDLE && backlog >= 0, "rdma_listen out of turn");
    end->state = SIM_LISTENING;
    return 0;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int option, void *value, size_t length)
{
    SIM_LOCKED();
    struct sim_end *end = live_end(id);
    if (level == RDMA_OPTION_IB) { /* takes the place of rdma_resolve_route */
        SIM_REQUIRE(end->state == SIM_ADDRESSED && length == sizeof(struct ibv_path_data) &&
                        end->port->spec.profile->medium == SIM_INFINIBAND,
                    "a path was set out of turn");
        const struct ibv_path_record *path = &((struct ibv_path_data *)value)->path;
        end->options.service_level = ntohs(path->qosclass_sl) % 16;
        end->path.dlid = path->dlid;
        end->path.dgid = path->dgid;
        send_message(end, SIM_ROUTE, 0);
        return 0;
    }
    SIM_REQUIRE(length == 1 && (end->state < SIM_ROUTED || end->state == SIM_ASKED ||
                                end->state == SIM_CLOSED),
                "option %d has the wrong size, or comes too late", option);
    if (option == RDMA_OPTION_ID_TOS)
        end->options.traffic_class = *(uint8_t *)value;
    if (option == RDMA_OPTION_ID_ACK_TIMEOUT)
        end->options.ack_timeout = *(uint8_t *)value % 32;
    return 0;
}

/* ---- Connecting ---- */

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *destination,
                      int timeout_ms)
{
    SIM_LOCKED();
    struct sim_end *end = live_end(id);
    SIM_REQUIRE(end->state == SIM_IDLE, "rdma_resolve_addr out of turn");
    if (sim_call_fails(end->node) || (!end->port && bind_end(end, source) != 0))
        return -1;
    if (destination->sa_family != id->route.addr.src_addr.sa_family)
        return fail_with(EINVAL);
    if (end->port->down && sim_chance(50))
        return fail_with(ENETUNREACH);
    copy_address(&id->route.addr.dst_storage, destination);
    end->state = SIM_RESOLVING;
    send_message(end, SIM_ADDRESS, timeout_ms);
    return 0;
}

/* Where ibacm runs, the library waits for its answer. */
int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    if (sim.during_slow_call && id->verbs->device->transport_type == IBV_TRANSPORT_IB)
        sim.during_slow_call(NULL);
    SIM_LOCKED();
    struct sim_end *end = live_end(id);
    if (sim_call_fails(end->node))
        return -1;
    SIM_REQUIRE(end->state == SIM_ADDRESSED, "rdma_resolve_route out of turn");
    if (sim_is_infiniband(end)) {
        uint64_t start = sim.manager.busy_until > sim.now_ms ? sim.manager.busy_until : sim.now_ms;
        end->route_due = sim.manager.busy_until = start + sim.manager.ms_per_query;
        sim.manager.queries++;
    }
    send_message(end, SIM_ROUTE, timeout_ms);
    return 0;
}

static void take_private_data(struct sim_end *end, const void *data, uint8_t length, uint8_t limit)
{
    SIM_REQUIRE(length <= limit, "%u bytes of private data, where %u are portable", length, limit);
    end->param.private_data_len = length;
    if (length > 0)
        memcpy(end->private_data, data, length);
    if (end->node->tamper_with_greeting)
        end->node->tamper_with_greeting(end->private_data, length);
}

static void take_parameters(struct sim_end *end, const struct rdma_conn_param *param, uint8_t limit)
{
    int depth = end->port->spec.profile->max_read_depth;
    SIM_REQUIRE(end->id.qp, "a connection with no queue pair");
    SIM_REQUIRE(param->initiator_depth <= depth && param->responder_resources <= depth,
                "node %d: a read depth beyond the device's %d", end->node->index, depth);
    SIM_REQUIRE(param->retry_count < 7, "a retry count of 7 is endless on some devices");
    end->param = *param;
    take_private_data(end, param->private_data, param->private_data_len, limit);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
    SIM_LOCKED();
    struct sim_end *end = live_end(id);
    if (sim_call_fails(end->node))
        return -1;
    SIM_REQUIRE(end->state == SIM_ROUTED, "rdma_connect out of turn");
    take_parameters(end, param, CONNECT_DATA);
    end->options.retry_count = param->retry_count;
    end->node->last_call = end->options;
    end->state = SIM_CONNECTING;
    send_message(end, SIM_REQUEST, CM_PATIENCE_MS);
    return 0;
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
    SIM_LOCKED();
    struct sim_end *end = live_end(id);
    SIM_REQUIRE(end->passive, "rdma_accept on an id that no request made");
    if (end->state != SIM_ASKED)
        return fail_with(EINVAL);
    if (sim_call_fails(end->node))
        return -1;
    take_parameters(end, param, SIM_MAX_PRIVATE_DATA);
    SIM_REQUIRE(param->initiator_depth <= end->peer->param.responder_resources,
                "node %d: accepted with more reads than the peer offered", end->node->index);
    end->options.retry_count = end->peer->options.retry_count;
    end->state = sim_is_iwarp(end) ? SIM_CONNECTED : SIM_ACCEPTED;
    cm_become_ready(end);
    send_message(end, SIM_REPLY, CM_PATIENCE_MS);
    if (sim_is_iwarp(end))
        cm_raise_event(end, RDMA_CM_EVENT_ESTABLISHED, 0, NULL, 0);
    return 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t length)
{
    SIM_LOCKED();
    struct sim_end *end = live_end(id);
    if (end->state != SIM_ASKED)
        return fail_with(EINVAL);
    take_private_data(end, data, length, REJECT_DATA);
    sim_hang_up(end);
    return 0;
}

/* On iWARP the queue pair and the connection are one TCP stream, and end together. */
void sim_stream_broke(struct sim_end *end)
{
    if (end->state == SIM_CONNECTED)
        cm_raise_event(end, RDMA_CM_EVENT_DISCONNECTED, 0, NULL, 0);
    sim_hang_up(end);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
    SIM_LOCKED();
    struct sim_end *end = live_end(id);
    if (end->state < SIM_ACCEPTED)
        return fail_with(EINVAL);
    sim_qp_fail(end, IBV_WC_WR_FLUSH_ERR);
    sim_stream_broke(end);
    return 0;
}
