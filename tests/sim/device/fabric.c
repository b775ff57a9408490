/* Hosts, cables, time and chance. */
#include "device.h"

#include <errno.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Inline limits, and read depths of mlx5, rxe and siw, are the drivers'. The rest is plausible. */
const struct sim_profile sim_profiles[SIM_PROFILES] = {
    [SIM_MLX5_IB] = {"mlx5_ib", SIM_INFINIBAND, 988, 1U << 30, 4194303, 16, false, true, false,
                     true},
    [SIM_MLX5_ROCE] = {"mlx5_roce", SIM_ROCE, 988, 1U << 30, 4194303, 16, false, true, false, true},
    [SIM_IRDMA_ROCE] = {"irdma_roce", SIM_ROCE, 101, 1U << 30, 1048574, 127, false, true, false,
                        false},
    [SIM_BNXT_RE] = {"bnxt_re", SIM_ROCE, 96, 1U << 30, 1048575, 126, true, true, false, false},
    [SIM_RXE] = {"rxe", SIM_ROCE, 512, 8U << 20, 32767, 128, false, false, false, true},
    [SIM_MEAGRE] = {"meagre", SIM_ROCE, 0, 1U << 19, 4095, 1, false, false, false, false},
    [SIM_IRDMA_IWARP] = {"irdma_iwarp", SIM_IWARP, 48, 1U << 30, 1048574, 64, false, true, false,
                         false},
    [SIM_CXGB4] = {"cxgb4", SIM_IWARP, 280, 1U << 30, 65518, 21, false, false, false, false, true},
    [SIM_SIW] = {"siw", SIM_IWARP, 80, UINT32_MAX, 3276800, 128, false, false, true, false},
};

struct sim_world sim;
_Thread_local struct sim_node *sim_caller;

struct bag {
    void **items;
    size_t count, capacity;
};

enum { EVERY_HOST = 0xffff };

static struct bag nodes, ends, runnable, waiting;
static uint64_t random_state;
static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;

bool sim_lock(void)
{
    return sim.threaded && pthread_mutex_lock(&device_lock) == 0;
}

void sim_unlock(const bool *locked)
{
    if (*locked)
        pthread_mutex_unlock(&device_lock);
}

uint64_t sim_random(uint64_t bound)
{
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    uint64_t mixed = (random_state ^ random_state >> 32) * 0x9e3779b97f4a7c15U;
    return (uint64_t)((unsigned __int128)mixed * bound >> 64);
}

bool sim_chance(unsigned percent)
{
    return sim_random(100) < percent;
}

void *sim_alloc(size_t size)
{
    void *memory = calloc(1, size);
    SIM_REQUIRE(memory, "out of memory");
    return memory;
}

static void print_line(const char *format, va_list arguments)
{
    fprintf(stderr, "[%6" PRIu64 " ms] ", sim.now_ms);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void sim_trace(const char *format, ...)
{
    if (!sim.trace)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

void sim_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("FAILED ", stderr);
    print_line(format, arguments);
    va_end(arguments);
    abort();
}

bool sim_call_fails(struct sim_node *node)
{
    node->control_calls++;
    if (!node->killed && !(node->failure_percent && sim_chance(node->failure_percent)))
        return false;
    sim_trace("node %d: a call fails", node->index);
    errno = ENOMEM;
    return true;
}

static void bag_add(struct bag *bag, void *item)
{
    if (bag->count == bag->capacity) {
        bag->capacity = 2 * bag->capacity + 16;
        bag->items = reallocarray(bag->items, bag->capacity, sizeof(*bag->items));
        SIM_REQUIRE(bag->items, "out of memory");
    }
    bag->items[bag->count++] = item;
}

/* ---- Hosts and addresses: 10.NETWORK.HOST/16, fd00:NETWORK::HOST/64, fe80::PORT:HOST ---- */

static uint8_t *address_bytes(const struct sockaddr *address, size_t *length)
{
    *length = address->sa_family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    if (address->sa_family == AF_IB)
        return ((struct sockaddr_ib *)address)->sib_addr.sib_raw;
    if (address->sa_family == AF_INET)
        return (uint8_t *)&((struct sockaddr_in *)address)->sin_addr;
    return (uint8_t *)&((struct sockaddr_in6 *)address)->sin6_addr;
}

static unsigned host_of(const struct sim_node *node)
{
    return node->index / sim.nodes_per_host + 1;
}

struct sim_node *sim_first_of_host(const struct sim_node *node)
{
    return nodes.items[node->index - node->index % sim.nodes_per_host];
}

/* All subnets have the default prefix, so a GID does not tell which one a port is on. */
static void assign_gid(struct sim_port *port)
{
    struct sockaddr_ib *gid = (struct sockaddr_ib *)&port->gid;
    unsigned index = port - port->node->ports;
    *gid = (struct sockaddr_ib){.sib_family = AF_IB, .sib_sid = htobe64(RDMA_IB_IP_PS_TCP)};
    ib_addr_set(&gid->sib_addr, htonl(0xfe800000), 0, htonl(0x0c42a103),
                htonl(0x9bd00000 | index << 16 | host_of(port->node)));
    port->lid = host_of(port->node) * SIM_MAX_PORTS + index;
}

static void assign_address(struct sim_port *port)
{
    size_t length;
    unsigned host = port->spec.same_address_everywhere ? EVERY_HOST : host_of(port->node);
    port->address.ss_family = port->netmask.ss_family = port->spec.family;
    uint8_t *bytes = address_bytes((struct sockaddr *)&port->address, &length);
    bytes[0] = port->spec.family == AF_INET ? 10 : 0xfd;
    bytes[port->spec.family == AF_INET ? 1 : 3] = port->spec.network;
    bytes[length - 2] = host >> 8;
    bytes[length - 1] = host;
    bytes = address_bytes((struct sockaddr *)&port->netmask, &length);
    memset(bytes, 0xff, length / 2);
}

struct sim_port *sim_port_at(struct sim_node *from, const struct sockaddr *address)
{
    size_t length;
    const uint8_t *bytes = address_bytes(address, &length);
    size_t host = bytes[length - 2] << 8 | bytes[length - 1];
    unsigned service = ntohs(*sim_service_of(address));
    size_t mate = service >= SIM_FIRST_SERVICE
                      ? (service - SIM_FIRST_SERVICE) / sim_services_per_node()
                      : (size_t)from->index % sim.nodes_per_host;
    size_t index = (host - 1) * sim.nodes_per_host + mate;
    if (host != EVERY_HOST && (host == 0 || index >= nodes.count))
        return NULL;
    struct sim_node *node = host == EVERY_HOST ? from : nodes.items[index];
    for (struct sim_port *port = node->ports; port < node->ports + node->port_count; port++) {
        const struct sockaddr_storage *own =
            address->sa_family == AF_IB ? &port->gid : &port->address;
        if (own->ss_family == address->sa_family &&
            !memcmp(address_bytes((struct sockaddr *)own, &length), bytes, length))
            return port;
    }
    return NULL;
}

bool sim_path_works(const struct sim_port *from, const struct sim_port *to)
{
    return to && from->spec.network == to->spec.network && from->spec.cable == to->spec.cable &&
           from->spec.profile->medium == to->spec.profile->medium && !from->down && !to->down &&
           !from->cut && !to->cut;
}

static struct sim_device *create_device(struct sim_port *port, int index)
{
    struct sim_device *device = sim_alloc(sizeof(*device));
    device->profile = port->spec.profile;
    device->node = port->node;
    device->ports = port;
    bool iwarp = device->profile->medium == SIM_IWARP;
    device->device.node_type = iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
    device->device.transport_type = iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    snprintf(device->device.name, sizeof(device->device.name), "%s_%d", device->profile->name,
             index);
    device->context = (struct ibv_context){.device = &device->device,
                                           .ops = sim_context_ops,
                                           .cmd_fd = -1,
                                           .async_fd = -1,
                                           .num_comp_vectors = 1};
    return device;
}

struct sim_node *sim_node_create(const struct sim_port_spec *ports, int count)
{
    SIM_LOCKED();
    struct sim_node *node = sim_alloc(sizeof(*node));
    node->index = (int)nodes.count;
    node->port_count = count;
    node->memlock_limit = SIZE_MAX;
    node->max_backlog = 1024;
    for (int i = 0; i < count; i++) {
        struct sim_port *port = &node->ports[i];
        port->spec = ports[i];
        port->node = node;
        port->device = i > 0 && ports[i].second_port ? port[-1].device : create_device(port, i);
        port->number = ++port->device->port_count;
        snprintf(port->interface, sizeof(port->interface), "net%d", i);
        if (port->spec.family != AF_UNSPEC)
            assign_address(port);
        if (port->spec.profile->medium == SIM_INFINIBAND)
            assign_gid(port);
    }
    bag_add(&nodes, node);
    return node;
}

int getifaddrs(struct ifaddrs **list)
{
    SIM_LOCKED();
    /* Every host also has these: loopback, an interface with no RDMA, and one with no address. */
    static struct sockaddr_in loopback, office, mask;
    loopback.sin_family = office.sin_family = mask.sin_family = AF_INET;
    loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    office.sin_addr.s_addr = htonl(0xc0000201);
    mask.sin_addr.s_addr = htonl(0xffffff00);
    const unsigned live = IFF_UP | IFF_RUNNING;
    struct ifaddrs *entry = *list = sim_alloc((3 + SIM_MAX_PORTS) * sizeof(*entry));
    entry[0] = (struct ifaddrs){&entry[1], "lo", live | IFF_LOOPBACK, (struct sockaddr *)&loopback,
                                .ifa_netmask = (struct sockaddr *)&mask};
    entry[1] = (struct ifaddrs){&entry[2], "eno1", live, (struct sockaddr *)&office,
                                .ifa_netmask = (struct sockaddr *)&mask};
    entry[2] = (struct ifaddrs){.ifa_name = "tun0", .ifa_flags = live};
    entry += 2;
    for (int i = 0; sim_caller && i < sim_caller->port_count; i++) {
        struct sim_port *port = &sim_caller->ports[i];
        if (port->spec.family == AF_UNSPEC)
            continue;
        entry->ifa_next = entry + 1;
        *++entry = (struct ifaddrs){.ifa_name = port->interface,
                                    .ifa_flags = port->down ? IFF_UP : live,
                                    .ifa_addr = (struct sockaddr *)&port->address,
                                    .ifa_netmask = (struct sockaddr *)&port->netmask};
    }
    return 0;
}

void freeifaddrs(struct ifaddrs *list)
{
    free(list);
}

/* ---- Scheduling ---- */

struct sim_end *sim_end_create(struct sim_node *node)
{
    struct sim_end *end = sim_alloc(sizeof(*end));
    end->node = node;
    STAILQ_INIT(&end->wire);
    LIST_INSERT_HEAD(&node->ends, end, of_node);
    bag_add(&ends, end);
    return end;
}

void sim_wake(struct sim_end *end)
{
    if (end->activity != SIM_RUNNABLE)
        bag_add(&runnable, end);
    end->activity = SIM_RUNNABLE;
}

bool sim_step(void)
{
    SIM_LOCKED();
    while (runnable.count > 0) {
        size_t pick = sim_random(runnable.count);
        struct sim_end *end = runnable.items[pick];
        /* Data may overtake the connection manager's messages, and the other way round. */
        if (sim_chance(50) ? sim_cm_step(end) || sim_data_step(end)
                           : sim_data_step(end) || sim_cm_step(end))
            return true;
        runnable.items[pick] = runnable.items[--runnable.count];
        end->activity = end->cm_deadline || end->wire_deadline ? SIM_WAITING : SIM_RESTING;
        if (end->activity == SIM_WAITING)
            bag_add(&waiting, end);
    }
    return false;
}

void sim_advance(uint64_t ms)
{
    SIM_LOCKED();
    sim.now_ms += ms;
    while (waiting.count > 0)
        sim_wake(waiting.items[--waiting.count]);
}

void sim_reset(uint64_t seed)
{
    for (size_t i = 0; i < ends.count; i++) {
        sim_drop_wire(ends.items[i]);
        free(ends.items[i]);
    }
    for (size_t i = 0; i < nodes.count; i++) {
        struct sim_node *node = nodes.items[i];
        for (struct sim_port *port = node->ports; port < node->ports + node->port_count; port++)
            if (port->number == 1)
                free(port->device);
        free(node);
    }
    nodes.count = ends.count = runnable.count = waiting.count = 0;
    sim_forget_regions();
    sim_caller = NULL;
    sim.now_ms = 1;
    sim.nodes_per_host = 1;
    sim.max_qp = 1 << 18;
    sim.max_mr = 1 << 20;
    sim.queue_pairs_refused = 0;
    memset(&sim.manager, 0, sizeof sim.manager);
    random_state = seed * 0xd1342543de82ef95U;
}

/* ---- Faults ---- */

void sim_port_set_down(struct sim_port *port, bool down)
{
    SIM_LOCKED();
    sim_trace("node %d: %s goes %s", port->node->index, port->interface, down ? "down" : "up");
    port->down = down;
    struct sim_opened *opened;
    LIST_FOREACH (opened, &port->device->opened, link) {
        struct sim_event *event = sim_events_add(&opened->events, port);
        event->async.event_type = down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE;
        event->async.element.port_num = port->number;
    }
}

bool sim_break_queue_pair(struct sim_node *node)
{
    SIM_LOCKED();
    struct sim_end *end, *victim = NULL;
    unsigned candidates = 0;
    LIST_FOREACH (end, &node->ends, of_node)
        if (end->id.qp && end->id.qp->state == IBV_QPS_RTS && sim_random(++candidates) == 0)
            victim = end;
    if (!victim)
        return false;
    sim_qp_fail(victim, IBV_WC_FATAL_ERR);
    return true;
}

void sim_kill(struct sim_node *node)
{
    SIM_LOCKED();
    sim_trace("node %d: killed", node->index);
    node->killed = true;
    struct sim_end *end;
    LIST_FOREACH (end, &node->ends, of_node) {
        sim_hang_up(end);
        sim_qp_fail(end, IBV_WC_WR_FLUSH_ERR);
    }
}
