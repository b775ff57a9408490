#include "transport/verbs/ports.h"

#include <ifaddrs.h>
#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint32_t speed_of(const struct ibv_port_attr *attributes)
{
    /* Both are one-bit codes. */
    static const uint32_t lane[] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
    static const uint32_t lanes[] = {1, 4, 8, 12, 2, 1, 1, 1};
    if (!attributes->active_speed || !attributes->active_width)
        return lane[0];
    return lane[__builtin_ctz(attributes->active_speed)] *
           lanes[__builtin_ctz(attributes->active_width)];
}

static bool describe_port(struct ibv_context *device, uint8_t number, struct vbuf_port_info *port)
{
    struct ibv_port_attr attributes;
    if (ibv_query_port(device, number, &attributes) != 0)
        return false;
    *port = (struct vbuf_port_info){
        .device = device,
        .number = number,
        .fabric = device->device->transport_type == IBV_TRANSPORT_IWARP ? VBUF_IWARP
                  : attributes.link_layer == IBV_LINK_LAYER_ETHERNET    ? VBUF_ROCE
                                                                        : VBUF_INFINIBAND,
        .fault = attributes.state == IBV_PORT_ACTIVE ? VBUF_PORT_USABLE : VBUF_PORT_DOWN,
        .speed = speed_of(&attributes),
        .mtu = 128U << attributes.active_mtu,
        .max_transfer = attributes.max_msg_sz};
    snprintf(port->name, sizeof port->name, "%s", ibv_get_device_name(device->device));
    return true;
}

void vbuf_port_refresh(struct vbuf_port_info *port)
{
    struct vbuf_port_info now;
    if (port->fault != VBUF_PORT_DOWN || !describe_port(port->device, port->number, &now) ||
        now.fault != VBUF_PORT_USABLE)
        return;
    port->fault = now.fault;
    port->speed = now.speed;
}

static unsigned list_ports(struct vbuf_port_info *ports)
{
    unsigned count = 0;
    struct ibv_context **devices = rdma_get_devices(NULL);
    for (struct ibv_context **device = devices; device && *device; device++) {
        struct ibv_device_attr attributes;
        enum ibv_transport_type transport = (*device)->device->transport_type;
        if ((transport != IBV_TRANSPORT_IB && transport != IBV_TRANSPORT_IWARP) ||
            ibv_query_device(*device, &attributes) != 0)
            continue;
        for (unsigned number = 1; number <= attributes.phys_port_cnt && count < VBUF_MAX_PORTS;
             number++)
            if (describe_port(*device, number, &ports[count])) {
                ports[count].has_coherent_atomics = attributes.atomic_cap == IBV_ATOMIC_GLOB;
                ports[count].max_mr = attributes.max_mr;
                ports[count++].max_qp = attributes.max_qp;
            }
    }
    if (devices)
        rdma_free_devices(devices);
    return count;
}

static bool names_port(const char *filter, const struct vbuf_port_info *port)
{
    char with_number[sizeof port->name + 8];
    snprintf(with_number, sizeof with_number, "%s:%u", port->name, port->number);
    return vbuf_words_contain(filter, port->name) || vbuf_words_contain(filter, with_number);
}

static bool names_address(const char *filter, const struct vbuf_port_address *address)
{
    for (const char *word = filter; *word; word += strspn(word, ", \t")) {
        struct vbuf_network network;
        size_t length = strcspn(word, ", \t");
        if (vbuf_network_parse(&network, word, length) &&
            vbuf_network_contains(&network, &address->network))
            return true;
        word += length;
    }
    return vbuf_words_contain(filter, address->interface);
}

static bool allowed(const struct vbuf_config *config, const struct vbuf_port_info *port,
                    const struct vbuf_port_address *address)
{
    const char *filter = *config->if_include ? config->if_include : config->if_exclude;
    bool named = names_port(filter, port) || (address && names_address(filter, address));
    return named == (filter == config->if_include);
}

/* Only rdma_cm knows which port serves an address, over bonds, VLANs and partitions. */
static struct vbuf_port_info *port_serving(struct rdma_event_channel *events,
                                           struct sockaddr *address, struct vbuf_port_info *ports,
                                           unsigned count)
{
    struct vbuf_port_info *found = NULL;
    struct rdma_cm_id *id;
    if (rdma_create_id(events, &id, NULL, RDMA_PS_TCP) != 0)
        return NULL;
    if (rdma_bind_addr(id, address) == 0)
        for (unsigned i = 0; i < count; i++)
            if (ports[i].device == id->verbs && ports[i].number == id->port_num)
                found = &ports[i];
    rdma_destroy_id(id);
    return found;
}

/* A link-local address looks reachable from everywhere, so only a port without another uses it. */
static void add_addresses(const struct vbuf_config *config, struct rdma_event_channel *events,
                          const struct ifaddrs *entry, bool link_local,
                          struct vbuf_port_info *ports, unsigned count)
{
    for (; entry; entry = entry->ifa_next) {
        struct vbuf_port_address address = {.scope = 0};
        if (entry->ifa_flags & IFF_LOOPBACK ||
            !vbuf_network_from_socket(&address.network, entry->ifa_addr, entry->ifa_netmask) ||
            vbuf_network_is_link_local(&address.network) != link_local)
            continue;
        snprintf(address.interface, sizeof address.interface, "%s", entry->ifa_name);
        if (address.network.version == 6)
            address.scope = ((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_scope_id;
        struct vbuf_port_info *port = port_serving(events, entry->ifa_addr, ports, count);
        if (port && !allowed(config, port, &address))
            port->filtered = true;
        else if (port && port->addresses < VBUF_PORT_IP_ADDRESSES &&
                 !(link_local && (port->addresses || (port->filtered && *config->if_exclude))))
            port->address[port->addresses++] = address;
    }
}

struct sockaddr_storage vbuf_port_socket(const struct vbuf_port_address *ours,
                                         const struct vbuf_network *network, uint16_t number)
{
    if (network->version != VBUF_GID)
        return vbuf_network_to_socket(network, number, ours->scope);
    union {
        struct sockaddr_storage any;
        struct sockaddr_ib native;
    } address = {.any = {0}};
    address.native = (struct sockaddr_ib){
        .sib_family = AF_IB,
        .sib_pkey = ours->pkey,
        .sib_sid = htobe64(RDMA_IB_IP_PS_TCP | number),
        .sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK | (number ? RDMA_IB_IP_PORT_MASK : 0))};
    memcpy(&address.native.sib_addr, network->bytes, sizeof network->bytes);
    return address.any;
}

/* Also for a port with an IP address, since a peer's may have none. */
static void add_gid(struct rdma_event_channel *events, struct vbuf_port_info *port)
{
    struct vbuf_port_address address = {.network = {.version = VBUF_GID, .prefix = 64}};
    union ibv_gid gid;
    if (ibv_query_gid(port->device, port->number, 0, &gid) != 0 ||
        ibv_query_pkey(port->device, port->number, 0, &address.pkey) != 0)
        return;
    memcpy(address.network.bytes, gid.raw, sizeof gid.raw);
    struct sockaddr_storage where = vbuf_port_socket(&address, &address.network, 0);
    if (port_serving(events, (struct sockaddr *)&where, port, 1))
        port->address[port->addresses++] = address;
}

unsigned vbuf_ports_find(const struct vbuf_config *config,
                         struct vbuf_port_info ports[VBUF_MAX_PORTS])
{
    unsigned count = list_ports(ports);
    struct rdma_event_channel *events = count ? rdma_create_event_channel() : NULL;
    struct ifaddrs *interfaces;
    if (events && getifaddrs(&interfaces) == 0) {
        add_addresses(config, events, interfaces, false, ports, count);
        add_addresses(config, events, interfaces, true, ports, count);
        freeifaddrs(interfaces);
    }
    for (struct vbuf_port_info *port = ports; port < ports + count; port++) {
        if (!port->addresses && (port->filtered || !allowed(config, port, NULL)))
            port->fault = VBUF_PORT_EXCLUDED;
        /* One that is down has no subnet prefix yet, and is often a spare with no cable. */
        if (events && port->fabric == VBUF_INFINIBAND && port->fault == VBUF_PORT_USABLE)
            add_gid(events, port);
        if (!port->addresses && port->fault == VBUF_PORT_USABLE)
            port->fault = VBUF_PORT_NO_ADDRESS;
    }
    if (events)
        rdma_destroy_event_channel(events);
    return count;
}

hwloc_topology_t vbuf_topology_load(void)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    if (hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) == 0 &&
        hwloc_topology_load(topology) == 0)
        return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

hwloc_obj_t vbuf_port_home(const struct vbuf_port_info *port, hwloc_topology_t topology)
{
    for (hwloc_obj_t device = NULL; topology && (device = hwloc_get_next_osdev(topology, device));)
        if (device->name && !strcmp(device->name, port->name))
            return hwloc_get_non_io_ancestor_obj(topology, device);
    return NULL;
}

static unsigned distance(hwloc_obj_t home, hwloc_const_cpuset_t cpus)
{
    unsigned levels = 0;
    for (; home && home->parent && !hwloc_bitmap_intersects(home->cpuset, cpus);
         home = home->parent)
        levels++;
    return levels;
}

static int order(const struct vbuf_port_info *a, const struct vbuf_port_info *b, uint32_t fastest)
{
    const int64_t differences[] = {
        (a->fault != VBUF_PORT_USABLE) - (b->fault != VBUF_PORT_USABLE),
        vbuf_much_slower(a->speed, fastest) - vbuf_much_slower(b->speed, fastest),
        (int64_t)a->distance - b->distance,
        (int64_t)b->speed - a->speed,
    };
    for (size_t i = 0; i < VBUF_COUNT(differences); i++)
        if (differences[i])
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

static int order_by_name(const struct vbuf_port_info *a, const struct vbuf_port_info *b)
{
    int result = strverscmp(a->name, b->name);
    return result ? result : a->number - b->number;
}

static int order_then_name(const void *first, const void *second, void *fastest)
{
    const struct vbuf_port_info *a = first, *b = second;
    int result = order(a, b, *(uint32_t *)fastest);
    return result ? result : order_by_name(a, b);
}

static uint32_t fastest_of(const struct vbuf_port_info *ports, unsigned count)
{
    uint32_t fastest = 0;
    for (const struct vbuf_port_info *port = ports; port < ports + count; port++)
        if (port->fault == VBUF_PORT_USABLE)
            fastest = vbuf_max(fastest, port->speed);
    return fastest;
}

void vbuf_ports_rank(struct vbuf_port_info *ports, unsigned count, hwloc_topology_t topology,
                     hwloc_const_cpuset_t cpus, unsigned local_rank)
{
    uint32_t fastest = fastest_of(ports, count);
    for (struct vbuf_port_info *port = ports; port < ports + count; port++)
        port->distance = cpus ? distance(vbuf_port_home(port, topology), cpus) : 0;
    qsort_r(ports, count, sizeof *ports, order_then_name, &fastest);

    unsigned equals = 1;
    while (equals < count && !order(ports, &ports[equals], fastest))
        equals++;
    for (unsigned turns = local_rank % equals; turns; turns--) {
        struct vbuf_port_info first = ports[0];
        memmove(ports, ports + 1, (equals - 1) * sizeof *ports);
        ports[equals - 1] = first;
    }
}

/* GIDs tell nothing, since separate subnets usually have the same prefix. */
static bool share_a_network(const struct vbuf_port_info *a, const struct vbuf_port_info *b)
{
    const struct vbuf_network *network = &a->address[0].network;
    return a == b || (vbuf_port_has_ip(a) && !vbuf_network_is_link_local(network) &&
                      vbuf_network_contains(network, &b->address[0].network));
}

/* Networks are named alike on all nodes, and devices only on nodes that are built alike. */
static bool is_more_common(const struct vbuf_port_info *a, const struct vbuf_port_info *b)
{
    if (vbuf_port_has_ip(a) != vbuf_port_has_ip(b))
        return vbuf_port_has_ip(a);
    const struct vbuf_network *first = &a->address[0].network, *second = &b->address[0].network;
    if (!vbuf_port_has_ip(a) || vbuf_network_contains(first, second))
        return order_by_name(a, b) < 0;
    return memcmp(first, second, sizeof *first) < 0;
}

void vbuf_ports_keep_common(struct vbuf_port_info *ports, unsigned count, unsigned rails)
{
    struct vbuf_port_info *common = ports;
    uint32_t fastest = fastest_of(ports, count);
    for (struct vbuf_port_info *port = ports; port < ports + count; port++)
        if (port->fault == VBUF_PORT_USABLE && !vbuf_much_slower(port->speed, fastest) &&
            is_more_common(port, common))
            common = port;
    for (unsigned rail = 0; rail < rails; rail++)
        if (share_a_network(common, &ports[rail]))
            return;
    struct vbuf_port_info kept = *common, *last = &ports[rails - 1];
    memmove(last + 1, last, (common - last) * sizeof *ports);
    *last = kept;
}

const char *vbuf_port_fault_text(const struct vbuf_port_info *port)
{
    switch (port->fault) {
    case VBUF_PORT_USABLE:
        return "usable";
    case VBUF_PORT_EXCLUDED:
        return "left out by btl_vbuf_if_include or btl_vbuf_if_exclude";
    case VBUF_PORT_DOWN:
        return port->fabric == VBUF_INFINIBAND
                   ? "not active; check the cable and the subnet manager"
                   : "down; check the cable, and bring its interface up";
    default:
        return port->fabric == VBUF_INFINIBAND
                   ? "InfiniBand without an IP address, and rdma_cm does not take its GID; load "
                     "rdma_ucm, or give the port's IPoIB interface an address"
                   : "without an IP address; give its interface one, and load rdma_ucm";
    }
}

const char *vbuf_fabric_name(enum vbuf_fabric fabric)
{
    return fabric == VBUF_INFINIBAND ? "InfiniBand" : fabric == VBUF_ROCE ? "RoCE" : "iWARP";
}
