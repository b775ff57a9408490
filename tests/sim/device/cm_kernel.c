/* The kernels' connection managers, which answer even while their process is stopped. */
#include "cm.h"

#include <errno.h>
#include <string.h>

enum { NO_SUCH_SERVICE = 8, REJECTED_BY_CONSUMER = 28 };

static const struct ib_addr *gid_of(const struct sim_port *port)
{
    return &((const struct sockaddr_ib *)&port->gid)->sib_addr;
}

static void give_up(struct sim_end *end, enum rdma_cm_event_type type, int status)
{
    end->outgoing = SIM_NOTHING;
    if (end->state != SIM_CLOSED)
        cm_raise_event(end, type, status, NULL, 0);
    sim_hang_up(end);
}

/* siw's refusal, from a socket, is rdma_connect's own error. The adapters see a TCP reset. */
static int no_listener_status(const struct sim_end *end)
{
    if (!sim_is_iwarp(end))
        return NO_SUCH_SERVICE;
    return end->port->spec.profile == &sim_profiles[SIM_SIW] ? -ECONNREFUSED : -ECONNRESET;
}

/* For a rejection by the listener, siw and the adapters use each other's number. */
static int rejection_status(const struct sim_end *end)
{
    if (!sim_is_iwarp(end))
        return REJECTED_BY_CONSUMER;
    return end->port->spec.profile == &sim_profiles[SIM_SIW] ? -ECONNRESET : -ECONNREFUSED;
}

/* The listener's kernel reads any request as an IP header first: its version, then IP's. */
static bool passes_for_native(const struct sim_end *end)
{
    unsigned ip_version = end->private_data[1] >> 4;
    return end->private_data[0] == 0 && ip_version != 4 && ip_version != 6;
}

static void deliver_request(struct sim_end *end, struct sim_port *port)
{
    in_port_t service = *sim_service_of(&end->id.route.addr.dst_addr);
    struct sim_end *listener;
    LIST_FOREACH (listener, &port->node->ends, of_node)
        if (listener->state == SIM_LISTENING && listener->port == port &&
            rdma_get_src_port(&listener->id) == service)
            break;
    sa_family_t family = end->id.route.addr.dst_addr.sa_family;
    if (sim_is_infiniband(end) &&
        (end->path.dlid != htons(port->lid) ||
         memcmp(&end->path.dgid, gid_of(port), sizeof end->path.dgid) != 0))
        return; /* it goes astray */
    if (!listener || (port->is_misaddressed && family != AF_IB)) {
        give_up(end, RDMA_CM_EVENT_REJECTED, no_listener_status(end));
        return;
    }
    bool is_full = listener->unfetched >= port->node->max_backlog;
    if ((is_full && sim_is_iwarp(end)) || (family == AF_IB && !passes_for_native(end))) {
        give_up(end, RDMA_CM_EVENT_REJECTED, rejection_status(end));
        return;
    }
    if (is_full)
        return; /* dropped, for the caller to repeat */
    listener->unfetched++;
    struct sim_end *asked = cm_create_end(channel_of(listener), listener->id.context);
    cm_attach(asked, port, family, service);
    asked->id.route.addr.dst_storage = end->id.route.addr.src_storage;
    asked->passive = true;
    asked->state = SIM_ASKED;
    asked->peer = end;
    end->peer = asked;
    uint8_t padded = family == AF_IB ? CONNECT_DATA_WITHOUT_IP : CONNECT_DATA;
    cm_raise_event(asked, RDMA_CM_EVENT_CONNECT_REQUEST, 0, end, padded)->cm.listen_id =
        &listener->id;
}

static void deliver_reply(const struct sim_end *end, struct sim_end *peer)
{
    if (peer->state != SIM_CONNECTING)
        return;
    peer->state = SIM_CONNECTED;
    peer->cm_deadline = 0;
    if (sim_is_iwarp(end))
        cm_become_ready(peer);
    else if (peer->param.initiator_depth > end->param.responder_resources)
        peer->param.initiator_depth = end->param.responder_resources;
    cm_raise_event(peer,
                   sim_is_iwarp(end) ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE,
                   0, end, SIM_MAX_PRIVATE_DATA);
}

static void deliver_close(const struct sim_end *end, struct sim_end *peer)
{
    bool iwarp = sim_is_iwarp(end);
    const struct sim_end *reason = end->rejects ? end : NULL;
    if (peer->state == SIM_CLOSED)
        return;
    if (peer->state == SIM_CONNECTED || (peer->state == SIM_ACCEPTED && sim_chance(50))) {
        cm_raise_event(peer, RDMA_CM_EVENT_DISCONNECTED, 0, NULL, 0);
    } else if (!iwarp) {
        cm_raise_event(peer, RDMA_CM_EVENT_REJECTED, REJECTED_BY_CONSUMER, reason, REJECT_DATA);
    } else if (peer->state == SIM_CONNECTING) {
        cm_raise_event(peer, RDMA_CM_EVENT_REJECTED, reason ? rejection_status(peer) : -ECONNRESET,
                       reason, REJECT_DATA);
    }
    peer->state = SIM_CLOSED;
    peer->outgoing = SIM_NOTHING;
    if (iwarp) /* elsewhere the queue pair stays as it is until its owner acts */
        sim_qp_fail(peer, IBV_WC_WR_FLUSH_ERR);
}

static void deliver(struct sim_end *end, enum sim_cm_message message, struct sim_port *port)
{
    switch (message) {
    case SIM_ADDRESS:
        end->state = SIM_ADDRESSED;
        cm_raise_event(end, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL, 0);
        break;
    case SIM_ROUTE:
        end->state = SIM_ROUTED;
        end->id.route.num_paths = !sim_is_iwarp(end);
        end->id.route.path_rec = sim_is_iwarp(end) ? NULL : &end->path;
        cm_raise_event(end, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL, 0);
        break;
    case SIM_REQUEST:
        deliver_request(end, port);
        break;
    case SIM_REPLY:
        deliver_reply(end, end->peer);
        break;
    case SIM_READY:
        if (end->peer->state == SIM_ACCEPTED) {
            end->peer->state = SIM_CONNECTED;
            cm_raise_event(end->peer, RDMA_CM_EVENT_ESTABLISHED, 0, NULL, 0);
        }
        break;
    case SIM_NOTHING:
        end->closing = false;
        if (end->peer)
            deliver_close(end, end->peer);
        break;
    }
}

/* Returns whether the query has ended. */
static bool ask_subnet_manager(struct sim_end *end)
{
    struct sim_port *own = end->port, *port = sim_port_at(end->node, &end->id.route.addr.dst_addr);
    bool answers = sim.now_ms >= end->route_due && !own->cut && !own->down &&
                   own->spec.network != sim.manager.dead_network;
    if (!answers && sim.now_ms < end->cm_deadline)
        return false;
    end->route_due = 0;
    if (!answers || !sim_path_works(own, port) || end->path.pkey != htobe16(SIM_PKEY)) {
        give_up(end, RDMA_CM_EVENT_ROUTE_ERROR, answers ? -EINVAL : -ETIMEDOUT);
        return true;
    }
    end->path.dlid = htons(port->lid);
    memcpy(&end->path.dgid, gid_of(port), sizeof end->path.dgid);
    end->outgoing = SIM_NOTHING;
    deliver(end, SIM_ROUTE, port);
    return true;
}

bool sim_cm_step(struct sim_end *end)
{
    enum sim_cm_message message = end->outgoing;
    bool has_message = message != SIM_NOTHING || end->closing;
    if (!has_message && end->state != SIM_CONNECTING && end->state != SIM_ACCEPTED) {
        end->cm_deadline = 0;
        return false;
    }
    if (message == SIM_ROUTE && end->route_due)
        return ask_subnet_manager(end);
    if (has_message) {
        struct sim_port *port =
            end->peer ? end->peer->port : sim_port_at(end->node, &end->id.route.addr.dst_addr);
        /* A lookup may be answered from a cache, or by a router, though the path is dead. */
        bool cached = message == SIM_ROUTE ||
                      (message == SIM_ADDRESS &&
                       (end->id.route.addr.dst_addr.sa_family == AF_IB || sim_chance(20)));
        if (cached || sim_path_works(end->port, port)) {
            end->outgoing = SIM_NOTHING;
            deliver(end, message, port);
            return true;
        }
    }
    if (sim.now_ms < end->cm_deadline)
        return false;
    end->closing = false;
    if (message != SIM_ADDRESS && end->port->spec.profile == &sim_profiles[SIM_IRDMA_IWARP])
        give_up(end, RDMA_CM_EVENT_REJECTED, -ECONNRESET); /* as it reports a reset */
    else
        give_up(end, message == SIM_ADDRESS ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_UNREACHABLE,
                -ETIMEDOUT);
    return true;
}
