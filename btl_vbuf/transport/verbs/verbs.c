/* Opens the verbs link: chooses the rails, and works out what may be pinned. */
#include "transport/verbs/capacity.h"
#include "transport/verbs/memory.h"
#include "transport/verbs/path_records.h"
#include "transport/verbs/paths.h"
#include "transport/verbs/poll.h"
#include "transport/verbs/post.h"
#include "transport/verbs/qp.h"
#include "transport/verbs/rail.h"
#include "transport/verbs/rdma.h"
#include "transport/verbs/recovery.h"
#include "util/shortage.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool reaches(struct vbuf_link *link, const void *address)
{
    struct verbs_path paths[VERBS_MAX_PATHS];
    return verbs_paths_find(verbs_link_of(link), address, paths) > 0 && !paths[0].was_down;
}

/* The rail in use, or while there is none, all of them. */
static void describe(const struct vbuf_conn *conn, bool remote, char *text, size_t size)
{
    const struct verbs_peer *peer = conn->state;
    const struct verbs_address *address =
        remote ? conn->address : &verbs_link_of(conn->link)->address;
    snprintf(text, size, "RDMA");
    size_t used = 0;
    for (unsigned i = 0; address && i < vbuf_min(address->rails, VBUF_MAX_RAILS) && used < size;
         i++)
        if (!peer || !verbs_is_up(peer) ||
            i == (remote ? peer->primary->remote_rail : peer->primary->rail))
            used += snprintf(text + used, size - used, "%s%.*s:%u", used ? "," : "",
                             (int)sizeof address->rail[i].name, address->rail[i].name,
                             address->rail[i].number);
}

static void destroy(struct vbuf_link *link)
{
    struct verbs_link *verbs = verbs_link_of(link);
    VBUF_LIST_EACH (node, &verbs->abandoned)
        verbs_qp_release(verbs, verbs_qp_at(node));
    verbs_path_records_destroy(verbs);
    verbs_cqs_destroy(verbs);
    for (unsigned rail = 0; rail < link->rails; rail++)
        verbs_rail_close(verbs, rail);
    vbuf_stop_closing_in_children(&verbs->unshared_events);
    if (verbs->events)
        rdma_destroy_event_channel(verbs->events);
    vbuf_handles_destroy(&verbs->qps, NULL);
    free(verbs);
}

static const struct vbuf_link_ops ops = {
    .destroy = destroy,
    .reaches = reaches,
    .connect = verbs_peer_connect,
    .close = verbs_peer_close,
    .hang_up = verbs_hang_up,
    .describe = describe,
    .alloc = verbs_alloc,
    .alloc_ring = verbs_alloc,
    .free = verbs_free,
    .post_slot = verbs_post_slot,
    .post_credit = verbs_post_credit,
    .post_ring = verbs_post_ring,
    .aim_at_ring = verbs_aim_at_ring,
    .post_quietly = verbs_post_quietly,
    .find_lane = verbs_find_lane,
    .transfer = verbs_transfer,
    .atomic = verbs_atomic,
    .poll = verbs_poll,
    .arm = verbs_arm,
    .service = verbs_service,
    .open_notifications = verbs_open_notifications,
    .rails_to = verbs_rails_to,
    .pin = verbs_pin,
    .unpin = verbs_unpin,
};

static void rank_ports(struct verbs_link *verbs, struct vbuf_port_info *ports, unsigned count)
{
    const struct vbuf_link_host *host = verbs->link.host;
    verbs->topology = host->topology ? host->topology() : NULL;
    hwloc_cpuset_t cpus = verbs->topology ? hwloc_bitmap_alloc() : NULL;
    bool bound = cpus && hwloc_get_cpubind(verbs->topology, cpus, HWLOC_CPUBIND_THREAD) == 0;
    vbuf_ports_rank(ports, count, verbs->topology, bound ? cpus : NULL, host->config->local_rank);
    hwloc_bitmap_free(cpus);
}

static void explain_ports(const struct vbuf_port_info *ports, unsigned count, char *why)
{
    size_t used = snprintf(why, VBUF_TEXT_SIZE, "no RDMA port can be used.");
    for (const struct vbuf_port_info *port = ports; port < ports + count && used < VBUF_TEXT_SIZE;
         port++)
        used += snprintf(why + used, VBUF_TEXT_SIZE - used, " %s:%u is %s.", port->name,
                         port->number, vbuf_port_fault_text(port));
}

/* A port that is down but has an address may come up. Until then it counts as fast as the best. */
static bool is_worth_opening(const struct verbs_link *verbs, struct vbuf_port_info *port)
{
    if (port->fault != VBUF_PORT_DOWN || !port->addresses || !verbs->link.rails)
        return port->fault == VBUF_PORT_USABLE;
    port->speed = verbs->rails[0].port.speed;
    return true;
}

/* NULL if the port has become a rail, or else why not. `why` gets what a user has to be told. */
static const char *open_rail(struct verbs_link *verbs, struct vbuf_port_info *port,
                             unsigned most_rails, char *why)
{
    struct vbuf_link *link = &verbs->link;
    if (!is_worth_opening(verbs, port))
        return vbuf_port_fault_text(port);
    if (link->rails == VBUF_MAX_RAILS)
        return "behind the four that a rank can use";
    if (link->rails == most_rails)
        return "beyond the budget for pinned memory";
    if (!verbs_rail_open(verbs, link->rails, port)) {
        snprintf(why, VBUF_TEXT_SIZE,
                 "%s:%u cannot be opened: %m. Check the rights to /dev/infiniband, and run vbufctl "
                 "info.",
                 port->name, port->number);
        verbs_rail_close(verbs, link->rails);
        return why;
    }
    verbs->address.rails = ++link->rails;
    return NULL;
}

static void open_rails(struct verbs_link *verbs, struct vbuf_port_info *ports, unsigned count,
                       char *why)
{
    const struct vbuf_config *config = verbs->link.host->config;
    unsigned most_rails = verbs_plan_capacity(verbs, ports, count, why);
    if (most_rails)
        vbuf_ports_keep_common(ports, count, most_rails);
    for (struct vbuf_port_info *port = ports; port < ports + count; port++) {
        const char *obstacle = open_rail(verbs, port, most_rails, why);
        if (obstacle)
            VBUF_LOG(config, VBUF_LOG_SETUP, "%s:%u is not used: %s", port->name, port->number,
                     obstacle);
        else
            VBUF_LOG(config, VBUF_LOG_SETUP,
                     "%s:%u is rail %u, by speed and nearness: %s on %s, %u Mb/s, distance %u%s",
                     port->name, port->number, verbs->link.rails - 1,
                     vbuf_fabric_name(port->fabric),
                     vbuf_port_has_ip(port) ? port->address[0].interface : "its GID", port->speed,
                     port->distance, port->fault == VBUF_PORT_DOWN ? ", down for now" : "");
    }
    verbs->link.budget.set_aside = verbs_least_budget(verbs, ports, verbs->link.rails);
}

static struct verbs_link *create(struct vbuf_link_host *host)
{
    struct verbs_link *verbs = calloc(1, sizeof *verbs);
    if (!verbs)
        return NULL;
    verbs->page_size = (size_t)sysconf(_SC_PAGESIZE);
    verbs->qp_cost = vbuf_round_up(VERBS_QP_COST, verbs->page_size);
    vbuf_packer_init(&verbs->peer_blocks, &verbs->link, sizeof(struct verbs_page), VBUF_ESSENTIAL);
    vbuf_packer_init(&verbs->receive_blocks, &verbs->link, VERBS_MORE_RECEIVES * VBUF_SLOT_SIZE,
                     VBUF_OPTIONAL);
    verbs->link = (struct vbuf_link){.doorbell = &verbs->cq_count,
                                     .ops = &ops,
                                     .host = host,
                                     .medium = VBUF_VERBS,
                                     .patience_us = 100,
                                     .most_doublings = 7,
                                     .budget = {.level = &host->counters->pinned_bytes,
                                                .peak = &host->counters->pinned_peak_bytes}};
    vbuf_list_init(&verbs->peers);
    vbuf_list_init(&verbs->pending);
    vbuf_list_init(&verbs->queued);
    vbuf_list_init(&verbs->unadmitted);
    vbuf_list_init(&verbs->abandoned);
    return verbs;
}

struct vbuf_link *vbuf_verbs_open(struct vbuf_link_host *host, void *address,
                                  char why[VBUF_TEXT_SIZE])
{
    /*
     * Before Linux 5.12 a fork can take pinned pages from the parent unless they are hidden. With
     * irdma it is too late to ask for that once a device has been opened.
     */
#ifndef VBUF_RDMA_CORE_BEFORE_35
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
#endif
        ibv_fork_init();
    struct vbuf_port_info *ports = calloc(VBUF_MAX_PORTS, sizeof *ports);
    unsigned count = ports ? vbuf_ports_find(host->config, ports) : 0;
    struct verbs_link *verbs = count ? create(host) : NULL;
    if (verbs) {
        rank_ports(verbs, ports, count);
        explain_ports(ports, count, why);
        if ((verbs->events = rdma_create_event_channel()))
            open_rails(verbs, ports, count, why);
    }
    free(ports);
    if (!verbs || !verbs->link.rails) {
        /* librdmacm then reports no device, and binds to no address. */
        if (vbuf_is_short_of_descriptors() && (count || access("/dev/infiniband", F_OK) == 0))
            snprintf(why, VBUF_TEXT_SIZE, "RDMA cannot be set up: %s.", vbuf_shortage_text(EMFILE));
        if (verbs)
            destroy(&verbs->link);
        return NULL;
    }
    vbuf_close_in_children(&verbs->unshared_events, verbs->events->fd);
    vbuf_link_listen(host, verbs->events->fd);
    memcpy(address, &verbs->address, sizeof verbs->address);
    return &verbs->link;
}
