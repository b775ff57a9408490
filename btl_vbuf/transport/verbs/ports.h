/* Finds this node's RDMA ports, their addresses and their distance, and puts the best first. */
#ifndef VBUF_PORTS_H
#define VBUF_PORTS_H

#include "util/config.h"
#include "util/network.h"

#include <hwloc.h>
#include <linux/types.h>
#include <net/if.h>

enum { VBUF_MAX_PORTS = 64, VBUF_PORT_IP_ADDRESSES = 3, VBUF_PORT_ADDRESSES = 4 };

enum vbuf_fabric { VBUF_INFINIBAND, VBUF_ROCE, VBUF_IWARP };
enum vbuf_port_fault { VBUF_PORT_USABLE, VBUF_PORT_EXCLUDED, VBUF_PORT_DOWN, VBUF_PORT_NO_ADDRESS };

struct vbuf_port_address {
    struct vbuf_network network;
    char interface[IF_NAMESIZE];
    unsigned scope; /* of an IPv6 link-local address */
    __be16 pkey;    /* of a GID */
};

struct vbuf_port_info {
    struct ibv_context *device; /* librdmacm's */
    char name[64];
    uint8_t number;
    bool filtered;             /* an address of it was left out */
    bool has_coherent_atomics; /* with those of the processors, and of other adapters */
    enum vbuf_fabric fabric;
    enum vbuf_port_fault fault;
    uint32_t speed; /* Mbit/s */
    uint32_t mtu;
    uint32_t max_transfer;
    uint32_t max_qp;   /* of its device, for all processes together */
    uint32_t max_mr;   /* likewise */
    unsigned distance; /* levels of the topology between the device and our CPUs; 0 if unknown */
    unsigned addresses;
    struct vbuf_port_address address[VBUF_PORT_ADDRESSES]; /* on InfiniBand the last is its GID */
};

/* Every port, usable or not. Returns how many. */
unsigned vbuf_ports_find(const struct vbuf_config *config,
                         struct vbuf_port_info ports[VBUF_MAX_PORTS]);
/*
 * Fills in the distances from `cpus`, and sorts: usable, then not much slower than the fastest,
 * then near, then fast. Equals are taken in turn by the ranks of a node. Topology may be NULL.
 */
void vbuf_ports_rank(struct vbuf_port_info *ports, unsigned count, hwloc_topology_t topology,
                     hwloc_const_cpuset_t cpus, unsigned local_rank);
/*
 * Makes sure that the first `rails` ports include one on the network that every rank uses, so that
 * ranks that are near different ports still meet.
 */
void vbuf_ports_keep_common(struct vbuf_port_info *ports, unsigned count, unsigned rails);
/* What rdma_cm calls that address and port number, as seen from an address of ours. */
struct sockaddr_storage vbuf_port_socket(const struct vbuf_port_address *ours,
                                         const struct vbuf_network *network, uint16_t number);
/* Takes note if a port that was down has come up. */
void vbuf_port_refresh(struct vbuf_port_info *port);
/* The part of the machine that a device is attached to, or NULL. */
hwloc_obj_t vbuf_port_home(const struct vbuf_port_info *port, hwloc_topology_t topology);
/* This machine, with its devices, or NULL. */
hwloc_topology_t vbuf_topology_load(void);
/* Why a port is not used, and the fix. */
const char *vbuf_port_fault_text(const struct vbuf_port_info *port);
const char *vbuf_fabric_name(enum vbuf_fabric fabric);

/* Such a port is kept for emergencies. */
static inline bool vbuf_much_slower(uint32_t speed, uint32_t than)
{
    return (uint64_t)speed * 2 < than;
}

static inline bool vbuf_port_has_ip(const struct vbuf_port_info *port)
{
    return port->addresses && port->address[0].network.version != VBUF_GID;
}

#endif
