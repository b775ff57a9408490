/* libibverbs but for queue pairs: devices, protection domains, regions, CQs and their events. */
#include "device.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

enum { CQE_BYTES = 64, REMOTE_KEY = 0x40000000 };

struct region {
    struct ibv_mr mr;
    unsigned access;
    bool stale;
};

struct completion_channel {
    struct ibv_comp_channel channel;
    struct sim_events events;
};

/* Keys are never used twice, so a stale one is always caught. */
static struct region **regions;
static uint32_t region_count, region_capacity;

static struct sim_node *node_of(struct ibv_context *context)
{
    return sim_device_of(context)->node;
}

static void *create_object(struct ibv_context *context, size_t size)
{
    node_of(context)->objects++;
    return sim_alloc(size);
}

static int destroy_object(struct ibv_context *context, void *object)
{
    node_of(context)->objects--;
    free(object);
    return 0;
}

/* ---- Devices ---- */

struct ibv_context **rdma_get_devices(int *count)
{
    struct ibv_context **list = sim_alloc((SIM_MAX_PORTS + 1) * sizeof(struct ibv_context *));
    int found = 0;
    for (int i = 0; i < sim_caller->port_count; i++)
        if (sim_caller->ports[i].number == 1)
            list[found++] = &sim_caller->ports[i].device->context;
    if (count)
        *count = found;
    return list;
}

void rdma_free_devices(struct ibv_context **list)
{
    free(list);
}

struct ibv_device **ibv_get_device_list(int *count)
{
    struct ibv_context **contexts = rdma_get_devices(count);
    struct ibv_device **list = sim_alloc((SIM_MAX_PORTS + 1) * sizeof(struct ibv_device *));
    for (int i = 0; contexts[i]; i++)
        list[i] = contexts[i]->device;
    rdma_free_devices(contexts);
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

int ibv_fork_init(void)
{
    sim_fail("ibv_fork_init() hides pages from children, and this kernel does not need it");
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    const struct sim_device *device = sim_device_of(context);
    *attr = (struct ibv_device_attr){.max_mr_size = UINT64_MAX,
                                     .page_size_cap = sysconf(_SC_PAGESIZE),
                                     .max_qp = sim.max_qp,
                                     .max_qp_wr = 4096,
                                     .max_sge = 1,
                                     .max_sge_rd = 1,
                                     .max_cq = 1 << 16,
                                     .max_cqe = device->profile->max_cqe,
                                     .max_mr = 1 << 20,
                                     .max_pd = 1 << 16,
                                     .max_qp_rd_atom = device->profile->max_read_depth,
                                     .max_qp_init_rd_atom = device->profile->max_read_depth,
                                     .atomic_cap = device->ports->spec.atomics,
                                     .phys_port_cnt = device->port_count};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *out)
{
    SIM_LOCKED();
    static const uint8_t lane_speeds[] = {[2] = 1, [10] = 4, [25] = 32, [50] = 64};
    const struct sim_device *device = sim_device_of(context);
    if (number < 1 || number > device->port_count)
        return EINVAL;
    const struct sim_port *port = &device->ports[number - 1];
    bool four_lanes = port->spec.gbps >= 100;
    struct ibv_port_attr *attr = (struct ibv_port_attr *)out;
    attr->state = port->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
    attr->max_mtu = attr->active_mtu = IBV_MTU_4096;
    attr->max_msg_sz = device->profile->max_message;
    attr->active_width = four_lanes ? 2 : 1;
    attr->active_speed = lane_speeds[four_lanes ? port->spec.gbps / 4 : port->spec.gbps];
    attr->link_layer = device->profile->medium == SIM_INFINIBAND ? IBV_LINK_LAYER_INFINIBAND
                                                                 : IBV_LINK_LAYER_ETHERNET;
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t number, int index, union ibv_gid *gid)
{
    const struct sim_port *port = &sim_device_of(context)->ports[number - 1];
    SIM_REQUIRE(port->gid.ss_family == AF_IB && index == 0,
                "only InfiniBand's first GID is simulated");
    memcpy(gid, &((const struct sockaddr_ib *)&port->gid)->sib_addr, sizeof *gid);
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
    (void)context, (void)number;
    *pkey = index == 0 ? htobe16(SIM_PKEY) : 0;
    return 0;
}

static struct sim_device *owner_of(struct ibv_device *device)
{
    return (struct sim_device *)((char *)device - offsetof(struct sim_device, device));
}

/* Good for events only. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    SIM_LOCKED();
    struct sim_device *owner = owner_of(device);
    struct sim_opened *opened = create_object(&owner->context, sizeof *opened);
    sim_events_open(&opened->events, owner->node);
    opened->context = (struct ibv_context){.device = device, .async_fd = opened->events.fd};
    LIST_INSERT_HEAD(&owner->opened, opened, link);
    return &opened->context;
}

int ibv_close_device(struct ibv_context *context)
{
    SIM_LOCKED();
    struct sim_opened *opened = (struct sim_opened *)context;
    sim_events_close(&opened->events);
    LIST_REMOVE(opened, link);
    return destroy_object(&owner_of(context->device)->context, opened);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *out)
{
    SIM_LOCKED();
    SIM_REQUIRE(context != &owner_of(context->device)->context,
                "this takes events from every other user of librdmacm in the process");
    struct sim_event *event = sim_events_take(&((struct sim_opened *)context)->events);
    if (!event)
        return -1;
    *out = event->async;
    free(event);
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    (void)event; /* a port's events need none */
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
    if (status == IBV_WC_RETRY_EXC_ERR)
        return "retries exceeded";
    return status == IBV_WC_WR_FLUSH_ERR ? "flushed" : "device failure";
}

/* ---- Memory ---- */

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    SIM_LOCKED();
    struct sim_pd *pd = create_object(context, sizeof(*pd));
    pd->pd.context = context;
    return &pd->pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    SIM_LOCKED();
    SIM_REQUIRE(((struct sim_pd *)pd)->users == 0, "a protection domain was freed while in use");
    return destroy_object(pd->context, pd);
}

size_t sim_whole_pages(const void *address, size_t length)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return ((uintptr_t)address % page + length + page - 1) / page * page;
}

/* As in the kernel, overlapping regions each count in full. */
bool sim_lock_pages(struct sim_node *node, size_t *account, size_t bytes)
{
    size_t locked = node->registered_bytes + node->queue_bytes + bytes;
    if (locked > node->memlock_limit) {
        errno = ENOMEM;
        return false;
    }
    *account += bytes;
    if (locked > node->peak_locked_bytes)
        node->peak_locked_bytes = locked;
    return true;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
    if (sim.during_slow_call)
        sim.during_slow_call(address);
    SIM_LOCKED();
    struct sim_node *node = node_of(pd->context);
    SIM_REQUIRE(length > 0, "registration of no bytes");
    SIM_REQUIRE(!(access & IBV_ACCESS_REMOTE_WRITE) || access & IBV_ACCESS_LOCAL_WRITE,
                "remote write access needs local write access");
    uintptr_t start = (uintptr_t)address, read_only = (uintptr_t)node->read_only;
    if (access & IBV_ACCESS_LOCAL_WRITE && start < read_only + node->read_only_length &&
        start + length > read_only) {
        errno = EFAULT;
        return NULL;
    }
    if (sim_call_fails(node) ||
        !sim_lock_pages(node, &node->registered_bytes, sim_whole_pages(address, length)))
        return NULL;
    if (region_count == region_capacity) {
        region_capacity = 2 * region_capacity + 64;
        regions = reallocarray(regions, region_capacity, sizeof(struct region *));
        SIM_REQUIRE(regions, "out of memory");
    }
    struct region *region = regions[region_count++] = create_object(pd->context, sizeof(*region));
    region->mr = (struct ibv_mr){
        pd->context, pd, address, length, region_count, region_count, region_count ^ REMOTE_KEY};
    region->access = access;
    ((struct sim_pd *)pd)->users++;
    return &region->mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                unsigned access)
{
    SIM_REQUIRE(iova == (uintptr_t)address, "offset regions are not simulated");
    return ibv_reg_mr(pd, address, length, (int)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    SIM_LOCKED();
    struct sim_end *end;
    LIST_FOREACH (end, &node_of(mr->context)->ends, of_node)
        sim_drain_adapter(end);
    regions[mr->handle - 1] = NULL;
    node_of(mr->context)->registered_bytes -= sim_whole_pages(mr->addr, mr->length);
    ((struct sim_pd *)mr->pd)->users--;
    return destroy_object(mr->context, mr);
}

void sim_release_pages(const void *base, size_t size)
{
    for (uint32_t i = 0; i < region_count; i++) {
        struct region *region = regions[i];
        if (region && (uintptr_t)region->mr.addr < (uintptr_t)base + size &&
            (uintptr_t)base < (uintptr_t)region->mr.addr + region->mr.length)
            region->stale = true;
    }
}

void sim_forget_regions(void)
{
    region_count = 0;
}

/* What is wrong with an access, or NULL. */
static const char *access_fault(const struct ibv_pd *pd, struct ibv_sge range, unsigned access)
{
    const struct region *region = range.lkey - 1 < region_count ? regions[range.lkey - 1] : NULL;
    if (range.length == 0)
        return NULL;
    if (!region || region->mr.pd != pd)
        return "with a key that is not registered in its domain";
    if (region->stale)
        return "to pages that were replaced";
    uint64_t offset = range.addr - (uintptr_t)region->mr.addr;
    if (offset > region->mr.length || range.length > region->mr.length - offset)
        return "outside the region";
    return (region->access & access) == access ? NULL : "without the right to it";
}

void *sim_local_memory(const struct ibv_pd *pd, const struct ibv_sge *sge, unsigned access)
{
    const char *fault = access_fault(pd, *sge, access);
    SIM_REQUIRE(!fault, "node %d: local access %s", node_of(pd->context)->index, fault);
    return (void *)sge->addr;
}

const char *sim_remote_fault(const struct ibv_pd *pd, const struct sim_request *request)
{
    struct ibv_sge range = {request->wr.wr.rdma.remote_addr, request->sge.length,
                            request->wr.wr.rdma.rkey ^ REMOTE_KEY};
    bool is_read = request->wr.opcode == IBV_WR_RDMA_READ;
    if (sim_is_atomic(&request->wr)) {
        range.lkey = request->wr.wr.atomic.rkey ^ REMOTE_KEY;
        return access_fault(pd, range, IBV_ACCESS_REMOTE_ATOMIC);
    }
    return access_fault(pd, range, is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
}

bool sim_is_relaxed(const struct sim_request *request)
{
    uint32_t index = (request->wr.wr.rdma.rkey ^ REMOTE_KEY) - 1;
    return request->wr.opcode != IBV_WR_SEND && index < region_count && regions[index] &&
           regions[index]->access & IBV_ACCESS_RELAXED_ORDERING;
}

/* ---- Completions ---- */

static struct sim_events *events_of(struct ibv_comp_channel *channel)
{
    return &((struct completion_channel *)channel)->events;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    SIM_LOCKED();
    struct completion_channel *channel = create_object(context, sizeof(*channel));
    sim_events_open(&channel->events, node_of(context));
    channel->channel = (struct ibv_comp_channel){.context = context, .fd = channel->events.fd};
    return &channel->channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    SIM_LOCKED();
    SIM_REQUIRE(channel->refcnt == 0, "a completion channel was destroyed before its CQ");
    sim_events_close(events_of(channel));
    return destroy_object(channel->context, channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
    SIM_LOCKED();
    struct sim_node *node = node_of(context);
    SIM_REQUIRE(entries > 0 && entries <= sim_device_of(context)->profile->max_cqe && vector == 0,
                "a CQ of %d entries is beyond max_cqe", entries);
    if (sim_call_fails(node) || !sim_lock_pages(node, &node->queue_bytes,
                                                sim_whole_pages(NULL, (size_t)entries * CQE_BYTES)))
        return NULL;
    struct sim_cq *cq = create_object(context, sizeof(*cq));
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
    node_of(public->context)->queue_bytes -=
        sim_whole_pages(NULL, (size_t) public->cqe * CQE_BYTES);
    node_of(public->context)->completion_queues--;
    free(cq->entries);
    return destroy_object(public->context, cq);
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
