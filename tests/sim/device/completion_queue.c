/* Completion queues and their channels. */
#include "device.h"

#include <stdlib.h>

enum { CQE_BYTES = 64 };

struct completion_channel {
    struct ibv_comp_channel channel;
    struct sim_events events;
};

static struct sim_events *events_of(struct ibv_comp_channel *channel)
{
    return &((struct completion_channel *)channel)->events;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    SIM_LOCKED();
    struct completion_channel *channel = sim_create_object(context, sizeof(*channel));
    sim_events_open(&channel->events, sim_node_of(context));
    channel->channel = (struct ibv_comp_channel){.context = context, .fd = channel->events.fd};
    return &channel->channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    SIM_LOCKED();
    SIM_REQUIRE(channel->refcnt == 0, "a completion channel was destroyed before its CQ");
    sim_events_close(events_of(channel));
    return sim_destroy_object(channel->context, channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
    SIM_LOCKED();
    struct sim_node *node = sim_node_of(context);
    SIM_REQUIRE(entries > 0 && entries <= sim_device_of(context)->profile->max_cqe && vector == 0,
                "a CQ of %d entries is beyond max_cqe", entries);
    if (sim_call_fails(node) || !sim_lock_pages(node, &node->queue_bytes,
                                                sim_whole_pages(NULL, (size_t)entries * CQE_BYTES)))
        return NULL;
    struct sim_cq *cq = sim_create_object(context, sizeof(*cq));
    cq->cq = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = entries};
    if (channel)
        channel->refcnt++;
    node->completion_queues++;
    return &cq->cq;
}

int ibv_destroy_cq(struct ibv_cq *public)
{
    SIM_LOCKED();
    struct sim_cq *cq = (struct sim_cq *)public;
    SIM_REQUIRE(cq->users == 0, "a CQ was destroyed before its queue pairs");
    SIM_REQUIRE(cq->unacknowledged == 0, "ibv_destroy_cq would block on unacknowledged events");
    if (public->channel) {
        sim_events_withdraw(events_of(public->channel), cq);
        public->channel->refcnt--;
    }
    sim_node_of(public->context)->queue_bytes -=
        sim_whole_pages(NULL, (size_t) public->cqe * CQE_BYTES);
    sim_node_of(public->context)->completion_queues--;
    free(cq->entries);
    return sim_destroy_object(public->context, cq);
}

static struct sim_completion *entry_at(const struct sim_cq *cq, int position)
{
    return &cq->entries[(cq->first + position) & (cq->allocated - 1)];
}

static void grow_ring(struct sim_cq *cq)
{
    int allocated = cq->allocated ? 2 * cq->allocated : 16;
    struct sim_completion *entries = sim_alloc(allocated * sizeof(*entries));
    for (int i = 0; i < cq->count; i++)
        entries[i] = *entry_at(cq, i);
    free(cq->entries);
    cq->entries = entries;
    cq->allocated = allocated;
    cq->first = 0;
}

void sim_complete(struct ibv_cq *public, struct sim_completion completion, bool solicited)
{
    struct sim_cq *cq = (struct sim_cq *)public;
    SIM_REQUIRE(cq->count < public->cqe, "node %d: overrun of a CQ of %d entries",
                completion.end->node->index, public->cqe);
    if (cq->count == cq->allocated)
        grow_ring(cq);
    completion.wc.qp_num = completion.end->id.qp->qp_num;
    bool failed = completion.wc.status != IBV_WC_SUCCESS;
    if (failed) { /* these fields mean nothing now */
        completion.wc.opcode = sim_chance(50) ? IBV_WC_RECV : IBV_WC_SEND;
        completion.wc.byte_len = sim_random(UINT32_MAX);
    }
    *entry_at(cq, cq->count++) = completion;
    if (cq->armed == SIM_ARMED || (cq->armed == SIM_ARMED_SOLICITED && (solicited || failed))) {
        cq->armed = SIM_UNARMED;
        sim_events_add(events_of(public->channel), cq);
    }
}

void sim_purge_completions(struct ibv_cq *public, const struct sim_end *end)
{
    struct sim_cq *cq = (struct sim_cq *)public;
    int kept = 0;
    for (int i = 0; i < cq->count; i++)
        if (entry_at(cq, i)->end != end)
            *entry_at(cq, kept++) = *entry_at(cq, i);
    cq->count = kept;
}

static int poll_cq(struct ibv_cq *public, int room, struct ibv_wc *out)
{
    SIM_LOCKED();
    struct sim_cq *cq = (struct sim_cq *)public;
    int taken = 0;
    for (; taken < room && cq->count > 0; taken++, cq->count--) {
        const struct sim_completion *completion = entry_at(cq, 0);
        cq->first = (cq->first + 1) & (cq->allocated - 1);
        out[taken] = completion->wc;
        struct sim_qp *qp = sim_qp_of(completion->end);
        if (!qp)
            continue;
        qp->receives_held -= completion->frees_receive;
        if (completion->frees_sends > qp->sends_freed)
            qp->sends_freed = completion->frees_sends;
    }
    return taken;
}

static int request_notification(struct ibv_cq *cq, int solicited_only)
{
    SIM_LOCKED();
    SIM_REQUIRE(cq->channel, "a CQ with no channel was armed");
    ((struct sim_cq *)cq)->armed = solicited_only ? SIM_ARMED_SOLICITED : SIM_ARMED;
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **out, void **cq_context)
{
    SIM_LOCKED();
    struct sim_event *event = sim_events_take(events_of(channel));
    if (!event)
        return -1;
    struct sim_cq *cq = event->subject;
    cq->unacknowledged++;
    *out = &cq->cq;
    *cq_context = cq->cq.cq_context;
    free(event);
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    SIM_LOCKED();
    ((struct sim_cq *)cq)->unacknowledged -= count;
}

const struct ibv_context_ops sim_context_ops = {.poll_cq = poll_cq,
                                                .req_notify_cq = request_notification,
                                                .post_send = sim_post_send,
                                                .post_recv = sim_post_recv};
