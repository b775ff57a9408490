#include "transport/verbs/path_records.h"
#include "transport/verbs/peer.h"

#include <endian.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

enum { NO_PATH_HOLDS_MS = 100 }; /* long enough for all attempts that wait to hear of it */

struct key {
    uint8_t rail, address;
    struct vbuf_network to;
};

struct verbs_path_record {
    struct key key;
    bool is_known;
    uint64_t no_path_until;
    struct ibv_path_record path;
};

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct key));
}

/* Adds a blank one if need be. NULL if the heap is exhausted. */
static struct verbs_path_record *record_for(struct verbs_peer *peer, const struct verbs_path *path)
{
    void **tree = &peer->verbs->path_records;
    struct key key = {path->rail, path->address, verbs_listener_of(peer, path)->network};
    struct verbs_path_record **found = tfind(&key, tree, compare_keys);
    if (found)
        return *found;
    struct verbs_path_record *record = malloc(sizeof *record);
    if (!record)
        return NULL;
    *record = (struct verbs_path_record){.key = key};
    if (tsearch(record, tree, compare_keys))
        return record;
    free(record);
    return NULL;
}

/* A query that timed out would only be asked again, so it gets all the time that the job has. */
static bool ask(struct verbs_qp *qp, struct verbs_path_record *record)
{
    struct vbuf_link *link = &qp->peer->verbs->link;
    struct verbs_manager *manager = &qp->peer->verbs->rails[qp->rail].manager;
    if (!verbs_ask_for_route(link, qp->id, 1000 * link->host->config->recovery_timeout))
        return false;
    link->host->counters->path_queries++;
    manager->query = qp->id;
    manager->query->context = NULL;
    manager->record = record;
    manager->asked_at = link->host->now;
    qp->id = NULL;
    return true;
}

enum verbs_lookup verbs_path_record_find(struct verbs_qp *qp, struct ibv_path_data *data)
{
    struct verbs_link *verbs = qp->peer->verbs;
    struct verbs_path_record *record = record_for(qp->peer, qp->path);
    if (!record || verbs_now(qp->peer) < record->no_path_until)
        return VERBS_PATH_NONE;
    if (!record->is_known)
        return verbs->rails[qp->rail].manager.query || (qp->id && ask(qp, record))
                   ? VERBS_PATH_PENDING
                   : VERBS_PATH_NONE;
    *data = (struct ibv_path_data){.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY |
                                            IBV_PATH_FLAG_BIDIRECTIONAL,
                                   .path = record->path};
    if (verbs->link.host->config->service_level)
        data->path.qosclass_sl = htobe16(verbs->link.host->config->service_level);
    return VERBS_PATH_KNOWN;
}

void verbs_path_record_forget(struct verbs_peer *peer, const struct verbs_path *path)
{
    struct verbs_path_record *record = peer->verbs->rails[path->rail].port.fabric == VBUF_INFINIBAND
                                           ? record_for(peer, path)
                                           : NULL;
    if (record)
        record->is_known = false;
}

/* librdmacm unpacks a path that it is given, and takes one only as it is on the wire. */
static struct ibv_path_record packed(const struct ibv_sa_path_rec *path)
{
    return (struct ibv_path_record){
        .dgid = path->dgid,
        .sgid = path->sgid,
        .dlid = path->dlid,
        .slid = path->slid,
        .flowlabel_hoplimit = htobe32(be32toh(path->flow_label) << 8 | path->hop_limit),
        .tclass = path->traffic_class,
        .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
        .pkey = path->pkey,
        .qosclass_sl = htobe16(path->sl),
        .mtu = path->mtu_selector << 6 | path->mtu,
        .rate = path->rate_selector << 6 | path->rate,
        .packetlifetime = path->packet_life_time_selector << 6 | path->packet_life_time,
        .preference = path->preference};
}

static void end_query(struct verbs_manager *manager, const struct rdma_cm_event *event,
                      uint64_t now)
{
    const struct rdma_route *route = &manager->query->route;
    struct verbs_path_record *record = manager->record;
    record->is_known = event->event == RDMA_CM_EVENT_ROUTE_RESOLVED && route->num_paths;
    if (record->is_known)
        record->path = packed(route->path_rec);
    else
        record->no_path_until = now + NO_PATH_HOLDS_MS;
    manager->has_timed_out = event->status == -ETIMEDOUT;
    if (!manager->has_timed_out)
        manager->answered_at = now;
    rdma_destroy_id(manager->query);
    manager->query = NULL;
}

bool verbs_path_query_ended(struct verbs_link *verbs, const struct rdma_cm_event *event)
{
    for (struct verbs_rail *rail = verbs->rails; rail < verbs->rails + verbs->link.rails; rail++)
        if (rail->manager.query == event->id) {
            end_query(&rail->manager, event, verbs->link.host->now);
            return true;
        }
    return false;
}

void verbs_path_records_destroy(struct verbs_link *verbs)
{
    for (struct verbs_rail *rail = verbs->rails; rail < verbs->rails + verbs->link.rails; rail++)
        if (rail->manager.query)
            rdma_destroy_id(rail->manager.query);
    tdestroy(verbs->path_records, free);
}

bool verbs_manager_is_slow(const struct verbs_link *verbs, unsigned rail)
{
    const struct verbs_manager *manager = &verbs->rails[rail].manager;
    const struct vbuf_link_host *host = verbs->link.host;
    return manager->has_timed_out ||
           (manager->query && host->now - manager->asked_at >= 500 * host->config->probe_timeout);
}
