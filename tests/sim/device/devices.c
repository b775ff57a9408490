/* libibverbs' devices: their list, attributes, objects and asynchronous events. */
#include "device.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef ibv_query_port

void *sim_create_object(struct ibv_context *context, size_t size)
{
    sim_node_of(context)->objects++;
    return sim_alloc(size);
}

int sim_destroy_object(struct ibv_context *context, void *object)
{
    sim_node_of(context)->objects--;
    free(object);
    return 0;
}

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
                                     .max_mr = sim.max_mr,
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
    struct sim_opened *opened = sim_create_object(&owner->context, sizeof *opened);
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
    return sim_destroy_object(&owner_of(context->device)->context, opened);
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
