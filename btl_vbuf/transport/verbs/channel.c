/* Makes and destroys channels, and keeps account of what they hold. */
#include "transport/verbs/verbs.h"

#include <stdlib.h>

struct verbs_channel *verbs_channel_create(struct verbs_peer *peer, enum verbs_role role,
                                           unsigned rail)
{
    struct verbs_link *verbs = peer->verbs;
    const struct vbuf_link_host *host = verbs->link.host;
    struct verbs_channel *channel = calloc(1, sizeof *channel);
    uint32_t handle = channel ? vbuf_handles_add(&verbs->channels, channel) : 0;
    if (!handle) {
        free(channel);
        return NULL;
    }
    channel->peer = peer;
    channel->counters = host->counters;
    channel->id_bits = (uint64_t)handle << 32;
    channel->rail = rail;
    channel->iwarp = verbs->rails[rail].port.fabric == VBUF_IWARP;
    channel->role = role;
    channel->deadline = host->now + 1000 * host->config->probe_timeout;
    vbuf_list_init(&channel->rdmas);
    vbuf_list_append(&peer->channels, &channel->link);
    if (role != VERBS_STRIPE)
        peer->primary = channel;
    verbs_attend(peer);
    return channel;
}

void verbs_channel_log(const struct verbs_channel *channel, const char *event)
{
    static const char *const roles[] = {
        [VERBS_MESSAGES] = "messages", [VERBS_STRIPE] = "a stripe", [VERBS_KNOCK] = "a knock"};
    const struct verbs_link *verbs = channel->peer->verbs;
    const struct vbuf_port_info *port = &verbs->rails[channel->rail].port;
    VBUF_LOG(verbs->link.host->config, VBUF_LOG_DETAIL,
             "rank %u: queue pair %u on %s:%u for %s: %s", (uint32_t)channel->peer->conn->name,
             channel->qp ? channel->qp->qp_num : 0, port->name, port->number, roles[channel->role],
             event);
}

void verbs_channel_enter(struct verbs_channel *channel, enum verbs_state state)
{
    static const char *const names[] = {
        [VERBS_CONNECTING] = "connecting", [VERBS_ACCEPTED] = "accepted", [VERBS_OPEN] = "open"};
    VBUF_ASSERT(state > channel->state && channel->qp);
    VBUF_ASSERT(state != (channel->guest ? VERBS_CONNECTING : VERBS_ACCEPTED));
    channel->state = state;
    verbs_channel_log(channel, names[state]);
}

static enum vbuf_need need_of(const struct verbs_channel *channel)
{
    return channel->role == VERBS_STRIPE ? VBUF_OPTIONAL : VBUF_ESSENTIAL;
}

/* No call tells the inline limit: step down until the device agrees, and take what it gives. */
static bool create_qp(struct verbs_channel *channel, struct verbs_rail *rail)
{
    struct vbuf_link *link = &channel->peer->verbs->link;
    uint32_t receives = channel->role == VERBS_MESSAGES ? VERBS_RECEIVES : 1;
    for (uint32_t asked = rail->inline_size;; asked -= 16) {
        struct ibv_qp_init_attr attributes = {.send_cq = channel->cq->cq,
                                              .recv_cq = channel->cq->cq,
                                              .qp_type = IBV_QPT_RC,
                                              .cap = {.max_send_wr = channel->cq_entries - receives,
                                                      .max_recv_wr = receives,
                                                      .max_send_sge = 1,
                                                      .max_recv_sge = 1,
                                                      .max_inline_data = asked}};
        link->host->events->unlock(link);
        bool made = rdma_create_qp(channel->id, rail->pd, &attributes) == 0;
        link->host->events->relock(link);
        if (made) {
            rail->inline_size = asked;
            channel->inline_size = vbuf_min(asked, attributes.cap.max_inline_data);
            channel->qp = channel->id->qp;
            channel->counters->queue_pairs++;
            return true;
        }
        if (!asked)
            return false;
    }
}

bool verbs_channel_equip(struct verbs_channel *channel)
{
    struct verbs_link *verbs = channel->peer->verbs;
    struct verbs_rail *rail = &verbs->rails[channel->rail];
    if (channel->id->verbs != rail->port.device)
        return false;
    channel->cq_entries = verbs_cq_need(channel->role, channel->iwarp);
    channel->cq = verbs_cq_reserve(verbs, rail, channel->cq_entries, need_of(channel),
                                   &channel->cq_room_soon);
    if (!channel->cq || !vbuf_budget_take(&verbs->link.budget, VERBS_QP_COST, need_of(channel)))
        return false;
    if (!create_qp(channel, rail)) {
        vbuf_budget_give(&verbs->link.budget, VERBS_QP_COST, need_of(channel));
        return false;
    }
    return channel->role != VERBS_MESSAGES ||
           verbs_post_receives(channel, 0,
                               channel->peer->more_receives.base ? VERBS_RECEIVES
                                                                 : VERBS_FIRST_RECEIVES);
}

static void destroy_queue_pair_and_id(struct verbs_link *verbs, struct verbs_channel *channel)
{
    if (channel->qp) {
        if (channel->state >= VERBS_ACCEPTED)
            rdma_disconnect(channel->id);
        rdma_destroy_qp(channel->id);
        vbuf_budget_give(&verbs->link.budget, VERBS_QP_COST, need_of(channel));
        channel->counters->queue_pairs--;
    }
    if (channel->id)
        rdma_destroy_id(channel->id);
    if (channel->cq) {
        channel->cq->reserved -= channel->cq_entries;
        channel->cq->retiring += channel->cq_entries;
    }
}

void verbs_channel_release(struct verbs_link *verbs, struct verbs_channel *channel)
{
    destroy_queue_pair_and_id(verbs, channel);
    vbuf_list_remove(&channel->link);
    free(channel);
}

void verbs_channel_destroy(struct verbs_channel *channel)
{
    struct verbs_peer *peer = channel->peer;
    struct verbs_link *verbs = peer->verbs;
    verbs_channel_log(channel, "destroyed");
    bool withdrawn = verbs_call_withdraw(channel);
    if (withdrawn)
        destroy_queue_pair_and_id(verbs, channel);
    /* Only now has the device let go of their memory. */
    while (!vbuf_list_empty(&channel->rdmas))
        verbs_rdma_ended(channel, channel->denied ? VBUF_REFUSED : VBUF_INTERRUPTED);

    verbs->attempts -= !channel->guest && channel->state != VERBS_OPEN;
    if (peer->primary == channel)
        peer->primary = NULL;
    vbuf_handles_remove(&verbs->channels, channel->id_bits >> 32);
    vbuf_list_remove(&channel->link);
    free(channel->path);
    if (withdrawn) {
        free(channel);
        return;
    }
    /* Nothing can land through it, since the side that was called never speaks first. */
    channel->peer = NULL;
    vbuf_list_append(&verbs->abandoned, &channel->link);
}
