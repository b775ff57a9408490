/* Everything that vbuf counts. The names are those of its MPI_T variables and never change. */
#ifndef VBUF_COUNTERS_H
#define VBUF_COUNTERS_H

#include "util/common.h"

enum vbuf_medium { VBUF_SHM, VBUF_VERBS, VBUF_MEDIA };

/* Gets, puts and copies are counted by the rank that starts them, the others by the sender. */
enum vbuf_route {
    VBUF_ROUTE_SLOT,
    VBUF_ROUTE_RING,
    VBUF_ROUTE_PULL,
    VBUF_ROUTE_PIECES,
    VBUF_ROUTE_GET,
    VBUF_ROUTE_PUT,
    VBUF_ROUTE_COPY,
    VBUF_ROUTES
};

#define VBUF_COUNTERS(X)                                                                       \
    X(packed_messages, "Messages that shared a work request with an earlier one")              \
    X(heap_buffers, "Sends that were given heap memory instead of a pool buffer")              \
    X(credit_stalls, "Times that a port had to start queueing")                                \
    X(refused_sends, "Times that Open MPI had to hold a send, since too much was queued")      \
    X(wakeups_sent, "Times that this rank waited on a peer and woke its service thread")       \
    X(service_runs, "Times that the service thread has run")                                   \
    X(atomics, "Atomic operations started")                                                    \
    X(atomics_by_adapter, "Those of them that the target's adapter applied")                   \
    X(atomics_served, "Atomic operations applied to this rank's memory")                       \
    X(polled_operations, "One-sided operations that a node mate carried out as it polled")     \
    X(rings_reclaimed, "Idle rings that peers have returned, to make room for busy ones")      \
    X(reconnections, "Connections made again after a break")                                   \
    X(idle_closes, "Idle connections that either end closed, to make room for others")         \
    X(path_queries, "Paths that the subnet manager was asked for")                             \
    X(refused_connections, "Requests refused for a wrong secret, version or format")           \
    X(shm_helped_bytes, "Bytes that this rank copied to speed up a node mate's transfer")      \
    X(cache_operations, "Lookups in the registration caches")                                  \
    X(cache_misses, "Lookups that had to register memory")                                     \
    X(cache_evictions, "Registrations dropped to make room")                                   \
    X(cache_invalidations, "Registrations dropped because their pages were released")          \
    X(cache_unwatched, "Registrations not cached because their memory cannot be watched")      \
    X(tagged_sends, "Messages sent through the PML")                                           \
    X(tagged_rendezvous, "Of those, the ones that waited for their receive before they moved") \
    X(tagged_unexpected, "Messages of the PML that arrived ahead of their receive")            \
    X(tagged_relayed,                                                                          \
      "Records of the PML that another BTL carried, since no link reaches the peer")           \
    X(throttles, "Times that this rank told a sender to use rendezvous only")                  \
    X(verbs_doorbells, "Calls to ibv_post_send")                                               \
    X(verbs_work_requests, "Work requests posted to send queues")                              \
    X(verbs_completions, "Completions polled")                                                 \
    X(verbs_crossings, "One-way trips on the wire: one for a frame, two for a read")           \
    X(verbs_wire_bytes, "Bytes sent, written or read, without the fabric's packet headers")

#define VBUF_LEVELS(X)                                                    \
    X(pinned_bytes, "Pinned memory charged to the budget")                \
    X(pinned_peak_bytes, "The most that pinned_bytes has been")           \
    X(shared_bytes, "Shared memory that this rank has allocated")         \
    X(shared_peak_bytes, "The most that shared_bytes has been")           \
    X(pool_bytes, "Memory in the buffer pools")                           \
    X(pool_buffers, "Pool buffers in use")                                \
    X(unexpected_bytes, "Memory in messages that wait for their receive") \
    X(communicators, "Communicators that the PML has taken")              \
    X(ob1_communicators, "Communicators that the PML has left to ob1")    \
    X(rings, "Rings granted to peers")                                    \
    X(connections, "Peers that are connected")                            \
    X(queue_pairs, "Queue pairs that exist")

struct vbuf_traffic {
    uint64_t messages, bytes;
};

struct vbuf_counters {
    struct vbuf_traffic traffic[VBUF_MEDIA][VBUF_ROUTES];
    uint64_t rail_bytes[VBUF_MAX_RAILS];
#define VBUF_DECLARE(name, help) uint64_t name;
    VBUF_COUNTERS(VBUF_DECLARE)
    VBUF_LEVELS(VBUF_DECLARE)
#undef VBUF_DECLARE
};

/* Over both links, by the routes up to that one. */
static inline uint64_t vbuf_messages_sent(const struct vbuf_counters *counters,
                                          enum vbuf_route last)
{
    uint64_t messages = 0;
    for (enum vbuf_medium medium = 0; medium < VBUF_MEDIA; medium++)
        for (enum vbuf_route route = 0; route <= last; route++)
            messages += counters->traffic[medium][route].messages;
    return messages;
}

static inline const char *vbuf_medium_name(enum vbuf_medium medium)
{
    return medium == VBUF_SHM ? "shm" : "verbs";
}

static inline const char *vbuf_route_name(enum vbuf_route route)
{
    static const char *const names[] = {"slot", "ring", "pull", "pieces", "get", "put", "copy"};
    return names[route];
}

#endif
