#include "transport/verbs/rail.h"
#include "transport/verbs/peer.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

enum { BACKLOG = 1024, FIRST_INLINE = 128, PEERS_IN_FIRST_CQ = 64 };

static struct rdma_cm_id *bind_id(struct verbs_link *verbs, const struct vbuf_port_address *address)
{
    struct sockaddr_storage where = vbuf_port_socket(address, &address->network, 0);
    struct rdma_cm_id *id;
    if (rdma_create_id(verbs->events, &id, NULL, RDMA_PS_TCP) != 0)
        return NULL;
    if (rdma_bind_addr(id, (struct sockaddr *)&where) == 0)
        return id;
    rdma_destroy_id(id);
    return NULL;
}

static bool listen_on_addresses(struct verbs_link *verbs, struct verbs_rail *rail,
                                struct verbs_rail_address *address)
{
    for (unsigned i = 0; i < rail->port.addresses; i++) {
        struct rdma_cm_id *listener = rail->ids[2 * i] = bind_id(verbs, &rail->port.address[i]);
        struct rdma_cm_id *probe_target = rail->ids[2 * i + 1] =
            bind_id(verbs, &rail->port.address[i]);
        if (!listener || !probe_target || rdma_listen(listener, BACKLOG) != 0)
            return false;
        address->address[i] = (struct verbs_listener){rail->port.address[i].network,
                                                      ntohs(rdma_get_src_port(listener)),
                                                      ntohs(rdma_get_src_port(probe_target))};
    }
    return true;
}

bool verbs_rail_open(struct verbs_link *verbs, unsigned index, const struct vbuf_port_info *port)
{
    struct verbs_rail *rail = &verbs->rails[index];
    struct verbs_rail_address *address = &verbs->address.rail[index];
    struct ibv_device_attr device;
    *rail = (struct verbs_rail){.port = *port, .inline_size = FIRST_INLINE};
    *address = (struct verbs_rail_address){.number = port->number,
                                           .fabric = port->fabric,
                                           .addresses = port->addresses,
                                           .was_down = port->fault == VBUF_PORT_DOWN,
                                           .speed = port->speed};
    snprintf(address->name, sizeof address->name, "%.*s", (int)sizeof address->name - 1,
             port->name);
    if (ibv_query_device(port->device, &device) != 0 || !(rail->pd = ibv_alloc_pd(port->device)) ||
        !(rail->comp_channel = ibv_create_comp_channel(port->device)) ||
        !(rail->async_context = ibv_open_device(port->device->device)) ||
        !listen_on_addresses(verbs, rail, address))
        return false;
    if (address->was_down) /* it may have come up before we could hear of it */
        vbuf_port_refresh(&rail->port);
    rail->max_cqe = device.max_cqe;
    rail->read_depth =
        vbuf_min(vbuf_min(device.max_qp_rd_atom, device.max_qp_init_rd_atom), VERBS_READ_DEPTH);
    vbuf_link_listen(verbs->link.host, rail->comp_channel->fd);
    vbuf_link_listen(verbs->link.host, rail->async_context->async_fd);
    return true;
}

void verbs_rail_close(struct verbs_link *verbs, unsigned index)
{
    struct verbs_rail *rail = &verbs->rails[index];
    for (size_t i = 0; i < VBUF_COUNT(rail->ids); i++)
        if (rail->ids[i])
            rdma_destroy_id(rail->ids[i]);
    if (rail->async_context)
        ibv_close_device(rail->async_context);
    if (rail->comp_channel)
        ibv_destroy_comp_channel(rail->comp_channel);
    if (rail->pd)
        ibv_dealloc_pd(rail->pd);
}

/*
 * With one peer to spare, for a connection that replaces another, and with a stripe in each
 * direction, since stripes must not take the entries that were set aside for messages.
 */
uint32_t verbs_first_cq_size(const struct verbs_link *verbs, bool iwarp)
{
    size_t entries =
        (vbuf_min(verbs->planned_peers, PEERS_IN_FIRST_CQ) + 1) *
        (verbs_cq_need(VERBS_MESSAGES, iwarp) + 2 * verbs_cq_need(VERBS_STRIPE, iwarp));
    return vbuf_round_up(entries, verbs->page_size / VERBS_CQE_COST); /* whole pages are pinned */
}

/* Not every device can resize a queue, so a full rail gets another, as large as all before it. */
static struct verbs_cq *cq_create(struct verbs_link *verbs, struct verbs_rail *rail, uint32_t least,
                                  enum vbuf_need need)
{
    uint32_t first = verbs_first_cq_size(verbs, rail->port.fabric == VBUF_IWARP);
    uint32_t size = vbuf_min(vbuf_max(first, rail->cq_entries), rail->max_cqe);
    struct verbs_cq *cq = size < least ? NULL : calloc(1, sizeof *cq);
    if (cq && vbuf_budget_take(&verbs->link.budget, size * VERBS_CQE_COST, need)) {
        cq->cq = ibv_create_cq(rail->port.device, (int)size, cq, rail->comp_channel, 0);
        if (!cq->cq)
            vbuf_budget_give(&verbs->link.budget, size * VERBS_CQE_COST, need);
    }
    if (!cq || !cq->cq) {
        free(cq);
        return NULL;
    }
    cq->rail = rail;
    cq->size = size;
    cq->need = need;
    rail->cq_entries += size;
    if (!verbs->next_cq)
        verbs->next_cq = cq->next = cq;
    cq->next = verbs->next_cq->next;
    verbs->next_cq->next = cq;
    verbs->cq_count++;
    return cq;
}

struct verbs_cq *verbs_cq_reserve(struct verbs_link *verbs, struct verbs_rail *rail,
                                  uint32_t entries, enum vbuf_need need, bool *draining)
{
    struct verbs_cq *cq = verbs->next_cq;
    uint64_t left = verbs->cq_count;
    for (; left; left--, cq = cq->next) {
        if (cq->rail != rail || cq->dead || cq->reserved + entries > cq->size)
            continue;
        *draining = cq->reserved + cq->retiring + entries > cq->size;
        if (!*draining)
            break;
    }
    /* A new queue would hold its budget for good. */
    if (!left)
        cq = *draining ? NULL : cq_create(verbs, rail, entries, need);
    if (cq)
        cq->reserved += entries;
    return cq;
}

void verbs_cqs_destroy(struct verbs_link *verbs)
{
    for (; verbs->cq_count; verbs->cq_count--) {
        struct verbs_cq *cq = verbs->next_cq;
        verbs->next_cq = cq->next;
        ibv_destroy_cq(cq->cq);
        vbuf_budget_give(&verbs->link.budget, cq->size * VERBS_CQE_COST, cq->need);
        free(cq);
    }
}

static void break_qps(struct verbs_link *verbs, const struct verbs_rail *rail, const char *reason)
{
    VBUF_LIST_EACH (entry, &verbs->peers) {
        struct verbs_peer *peer = VBUF_OWNER(entry, struct verbs_peer, node);
        VBUF_LIST_EACH (node, &peer->qps) {
            struct verbs_qp *qp = verbs_qp_at(node);
            if (qp->state == VERBS_OPEN && &verbs->rails[qp->rail] == rail)
                verbs_break(peer, qp, reason);
        }
    }
}

/* A queue pair's errors show in its completions, or in the next probe's. */
static void on_device_event(struct verbs_link *verbs, struct verbs_rail *rail,
                            const struct ibv_async_event *event)
{
    bool is_our_port = event->element.port_num == rail->port.number;
    if (event->event_type == IBV_EVENT_DEVICE_FATAL)
        break_qps(verbs, rail, "our device failed");
    else if (event->event_type == IBV_EVENT_PORT_ERR && is_our_port)
        break_qps(verbs, rail, "our port went down");
    else if (event->event_type == IBV_EVENT_PORT_ACTIVE && is_our_port)
        vbuf_port_refresh(&rail->port);
}

void verbs_read_device_events(struct verbs_link *verbs)
{
    for (struct verbs_rail *rail = verbs->rails; rail < verbs->rails + verbs->link.rails; rail++) {
        struct ibv_cq *woken;
        void *cq;
        while (ibv_get_cq_event(rail->comp_channel, &woken, &cq) == 0) {
            ibv_ack_cq_events(woken, 1);
            ((struct verbs_cq *)cq)->armed = VERBS_UNARMED;
        }
        struct ibv_async_event event;
        while (ibv_get_async_event(rail->async_context, &event) == 0) {
            on_device_event(verbs, rail, &event);
            ibv_ack_async_event(&event);
        }
    }
}

/* The kernel waits for us to let go, and the device's descriptors are ready for ever. */
void verbs_rail_removed(struct verbs_link *verbs, struct rdma_cm_id *id)
{
    for (struct verbs_rail *rail = verbs->rails; rail < verbs->rails + verbs->link.rails; rail++)
        for (size_t i = 0; i < VBUF_COUNT(rail->ids); i++)
            if (rail->ids[i] == id) {
                rail->ids[i] = NULL;
                vbuf_link_ignore(verbs->link.host, rail->comp_channel->fd);
                vbuf_link_ignore(verbs->link.host, rail->async_context->async_fd);
            }
    rdma_destroy_id(id);
}
