/*
 * The structures of the link over reliable connections, for InfiniBand, RoCE and iWARP alike.
 *
 * rail   a port of ours, with its protection domain, listeners and completion queues
 * path   an address of a rail and an address of the peer's that may reach each other
 * epoch  the life of the queue pairs to a peer. One carries its frames; others only stripe reads
 *        and writes. Any fault ends all of them, at both ends, so that no late write can land after
 *        it has been repeated
 *
 * A module calls only those before it: ports, route, paths, memory, peer, room, rail, capacity,
 * post, rdma, connect, path_records, qp, resolve, handshake, poll, recovery, verbs.
 */
#ifndef VBUF_VERBS_TYPES_H
#define VBUF_VERBS_TYPES_H

#include "transport/packer.h"
#include "transport/verbs/wire.h"
#include "util/fork.h"
#include "util/handles.h"

#include <pthread.h>
#include <rdma/rdma_cma.h>

enum {
    VERBS_FRAMES = 24,      /* posted and not known to be complete; beyond, messages are packed */
    VERBS_SIGNAL_EVERY = 8, /* frames for one completion */
    VERBS_READ_DEPTH = 8,
    VERBS_FIRST_RECEIVES = VBUF_SLOTS + 1, /* one more, since credit can precede the repost */
    VERBS_MORE_RECEIVES = 38,              /* for notifications, once the peer has a ring */
    VERBS_RECEIVES = VERBS_FIRST_RECEIVES + VERBS_MORE_RECEIVES,
    VERBS_REPOST_BATCH = 8,
    VERBS_NOTIFICATIONS = VERBS_MORE_RECEIVES - VERBS_REPOST_BATCH - 2, /* 2 for a replay's */
    VERBS_MAX_PATHS = 16,
    VERBS_MAX_BREAKS = 5,      /* that are remembered; each halves the size of a chunk */
    VERBS_QP_COST = 12 * 1024, /* what a provider pins for one of our queue pairs, at a guess */
    VERBS_CQE_COST = 64,
    VERBS_RETRY_MS = 20, /* between service calls while a peer has work pending */
};

/* The registered memory of a quiet peer. */
struct verbs_page {
    char outgoing[VBUF_SLOTS][VBUF_SLOT_SIZE];
    char incoming[VERBS_FIRST_RECEIVES][VBUF_SLOT_SIZE];
    struct vbuf_mailbox mailbox;
    uint64_t credit[3];                   /* the source of a write to the peer's mailbox */
    uint64_t scratch;                     /* where probes land */
    uint64_t fetched;                     /* where the old value of an atomic lands */
    uint32_t notifications[VERBS_FRAMES]; /* the source of a notification on iWARP */
};

_Static_assert(sizeof(struct verbs_page) <= 8192, "two pages for each peer");

/* Failed completions wake as solicited ones do. */
enum verbs_arming { VERBS_UNARMED, VERBS_ARMED_SOLICITED, VERBS_ARMED_ALL };

struct verbs_cq {
    struct ibv_cq *cq;
    struct verbs_cq *next; /* in a circle, over all rails */
    struct verbs_rail *rail;
    uint32_t size, reserved;
    uint32_t retiring; /* of destroyed queue pairs, whose completions may still be in it */
    enum vbuf_need need;
    enum verbs_arming armed;
    bool dead;
};

/* InfiniBand's subnet manager, as one rail sees it. */
struct verbs_manager {
    struct rdma_cm_id *query; /* NULL if none is under way */
    struct verbs_path_record *record;
    uint64_t asked_at, answered_at;
    bool has_timed_out; /* the last query */
};

struct verbs_rail {
    struct vbuf_port_info port;
    /* Our own, since all users of librdmacm share port.device and its events. */
    struct ibv_context *async_context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *comp_channel;
    struct rdma_cm_id *ids[2 * VBUF_PORT_ADDRESSES]; /* listeners, and targets of host probes */
    uint32_t inline_size, read_depth, max_cqe;
    bool knows_inline_size; /* so a later failure is for want of something else */
    bool lacks_posting_api;
    uint32_t cq_entries; /* in all its queues */
    struct verbs_manager manager;
};

/* What the present outage has shown of a path. */
enum verbs_finding { VERBS_OPEN_QUESTION, VERBS_NO_LISTENER, VERBS_NO_HOST };

struct verbs_path {
    uint8_t rail, address, remote_rail, remote_address;
    uint8_t rank;        /* lower is better */
    bool emergency;      /* much slower than the best */
    bool was_down;       /* at either end, when that rank started */
    bool awaits_manager; /* the last attempt did, or still does */
    bool probe_host_next;
    bool probe_agreed; /* the last rejection was a probe's, and like that of the call before */
    bool has_failed;   /* once, in a way that a busy process does not explain */
    uint8_t failures;
    uint8_t finding;   /* enum verbs_finding */
    int16_t rejection; /* the status of the last, unless it was vbuf's */
    uint32_t speed;
    uint64_t retry_at;
};

/* Ours go from resolving to connecting to open, and a peer's from resolving to accepted to open. */
enum verbs_state { VERBS_RESOLVING, VERBS_CONNECTING, VERBS_ACCEPTED, VERBS_OPEN };

struct verbs_connect_request {
    struct verbs_connect_data connect_data;
    struct rdma_conn_param parameters;
    pthread_t thread;
    bool has_thread;
    bool unanswered; /* by any event of rdma_cm */
    _Atomic int error;
    uint64_t peer_name; /* outlives the peer */
};

struct verbs_qp {
    struct ibv_qp *native;
    struct ibv_qp_ex *extended; /* for ibv_wr_*, or NULL if the provider lacks that */
    struct verbs_peer *peer;    /* NULL once it is abandoned */
    struct vbuf_counters *counters;
    uint64_t id_bits; /* its handle, placed for a work request id */
    uint32_t inline_size;
    uint8_t rail, remote_rail;
    bool iwarp;
    bool is_passive;               /* the peer made it */
    struct ibv_send_wr ring_write; /* filled in once, and changed as little as can be */
    struct ibv_sge ring_sge;
    uint64_t notifications; /* sent as messages of their own */
    uint32_t to_repost;
    uint8_t reposts[VERBS_REPOST_BATCH];

    struct vbuf_list rdmas; /* under way, oldest first */
    uint32_t rdma_count, rdma_window;
    size_t rdma_bytes;
    struct vbuf_rdma probe;
    struct vbuf_rdma *atomic; /* if one is among them */
    bool denied;              /* the peer's device refused a key */
    bool answered;            /* since the last sweep */
    uint64_t heard_at;        /* the sweep that last found it answering or idle */
    uint64_t probed_at;

    struct vbuf_list node;
    struct rdma_cm_id *id;
    struct verbs_cq *cq;
    uint32_t cq_entries;
    bool lacks_room; /* it got no queues, and soon could */
    bool awaits_manager;
    struct verbs_path *path; /* NULL for the passive side */
    enum verbs_role role;
    enum verbs_state state;
    uint64_t deadline;
    uint32_t speed;
    struct verbs_connect_request request;
    struct verbs_connect_data theirs;
};

struct verbs_peer {
    struct verbs_qp *primary; /* for frames; NULL between attempts */
    struct vbuf_conn *conn;
    struct verbs_link *verbs;
    struct verbs_page *page; /* NULL unless it is admitted */
    bool broken; /* its queue pairs are to be destroyed, and their completions no longer count */
    bool wanted, wants_stripes;
    bool rejected_by_vbuf;      /* the last rejection was vbuf's, and not its kernel's */
    bool has_disconnected;      /* its host ended the last connection, as when a process ends */
    bool host_probe_unanswered; /* the last one */
    uint8_t times_full;         /* it has had no room for us, in a row */
    bool in_outage;             /* until a read has come back over the new connection */
    uint64_t outage_since;
    uint64_t connect_at; /* a fault that returns with every connection must not make us spin */
    uint32_t epoch;
    uint32_t breaks; /* of late: each quiet probe interval forgives one */
    const char *last_error;
    struct vbuf_block block, more_receives;
    struct vbuf_list qps;
    struct verbs_path paths[VERBS_MAX_PATHS];
    unsigned path_count;
    struct vbuf_list node; /* among the admitted */
    struct vbuf_list work; /* on one of the link's other lists while it has work to do */
};

struct verbs_link {
    struct vbuf_link link;
    struct verbs_cq *next_cq; /* to poll */
    _Atomic uint64_t cq_count;
    struct verbs_rail rails[VBUF_MAX_RAILS];
    struct verbs_address address;
    struct rdma_event_channel *events;
    struct vbuf_unshared unshared_events;
    hwloc_topology_t topology;
    size_t page_size, qp_cost;
    struct vbuf_packer peer_blocks, receive_blocks;
    uint32_t planned_peers; /* that the budget and the queue pairs are set aside for */
    uint32_t admitted, most_admitted, kept_for_callers;
    uint32_t stripes, most_qps;
    uint32_t closing; /* connections that the engine is asking to close */
    uint64_t closing_until, wants_room_until;
    uint32_t attempts; /* our own queue pairs that are being connected */
    uint64_t next_sweep_at;
    struct vbuf_list peers;              /* admitted */
    struct vbuf_list pending;            /* for the next service call */
    struct vbuf_list queued, unadmitted; /* waiting their turn to connect, or for room */
    struct vbuf_list abandoned;          /* queue pairs whose connect could not be cancelled */
    struct vbuf_handles qps;
    void *path_records; /* a tsearch tree */
};

static inline struct verbs_link *verbs_link_of(struct vbuf_link *link)
{
    return VBUF_OWNER(link, struct verbs_link, link);
}

static inline struct verbs_qp *verbs_qp_at(struct vbuf_list *node)
{
    return VBUF_OWNER(node, struct verbs_qp, node);
}

/* For reads and writes on one queue pair. More would make its send queue a page longer. */
static inline uint32_t verbs_rdma_requests(bool iwarp)
{
    return iwarp ? 8 : 12;
}

/* Where ibacm runs, librdmacm waits for its answer. */
static inline bool verbs_ask_for_route(struct vbuf_link *link, struct rdma_cm_id *id,
                                       int timeout_ms)
{
    link->host->events->unlock(link);
    bool is_asked = rdma_resolve_route(id, timeout_ms) == 0;
    link->host->events->relock(link);
    return is_asked;
}

static inline bool verbs_rail_has_atomics(const struct verbs_link *verbs, unsigned rail)
{
    return verbs->link.host->config->adapter_atomics &&
           verbs->rails[rail].port.has_coherent_atomics;
}

/* It has been down ever since the start. */
static inline bool verbs_rail_never_up(const struct verbs_link *verbs, unsigned rail)
{
    return verbs->rails[rail].port.fault == VBUF_PORT_DOWN;
}

#endif
