/* A peer: its virtual ports, what waits on it, and its one state. */
#ifndef VBUF_PEER_H
#define VBUF_PEER_H

#include "engine/context.h"
#include "engine/wire.h"
#include "util/race.h"

enum { VBUF_PORTS = VBUF_PORT_CONTROL + 1 };

struct vbuf_port {
    struct vbuf_list inbox; /* arrivals that could not be delivered in place */
    uint16_t sent, arrived; /* sequence numbers */
    enum vbuf_port_id id;
    struct vbuf_list outbox; /* buffers that wait for credit */
    struct vbuf_list ready;  /* on the context's list while it has work */
};

/* Times a wait on the peer, which ends when `mark` changes. */
struct vbuf_wait {
    uint64_t mark, since_us;
    bool has_woken;
};

/* A ring that we have granted, or the shadow of one that we hold. Times are the ring clock's. */
struct vbuf_ring_use {
    struct vbuf_list node; /* on the context's list while it exists */
    bool is_shadow;
    uint64_t position, seen_at; /* when we last saw that it had moved */
    uint64_t refused_at;        /* when there was last no room for it */
};

enum vbuf_conn_state {
    VBUF_CONN_IDLE,       /* never connected, or closed for want of traffic */
    VBUF_CONN_ACCEPTING,  /* it has called, and we have had nothing to send */
    VBUF_CONN_CONNECTING, /* we have asked the link to connect */
    VBUF_CONN_CONNECTED,
    VBUF_CONN_DOWN,   /* the link connects again, unless the peer has left or ended */
    VBUF_CONN_FAILED, /* the service thread closes it once that has been reported */
    VBUF_CONN_CLOSED,
};

/* A run of blocking sends of one size to a node mate, whose bytes were all sent before. */
struct vbuf_repeats {
    uint64_t began_ns; /* the latest, if it is timed */
    uint32_t size;
    uint16_t heard;        /* how far the peer's records had come then */
    struct vbuf_race race; /* a get against the ring */
};

/* Each unfinished request that concerns a peer is on one of these lists, or has a transfer. */
struct vbuf_tagged_peer {
    struct vbuf_list sends;   /* in order, until the envelope and any eager bytes have gone */
    struct vbuf_list answers; /* rendezvous that have something to send, in any order */
    struct vbuf_list waiting; /* for the peer */
    /* Where the rest of its last eager message goes: one of these, or neither. */
    struct vbuf_request *filling;
    struct vbuf_unexpected *storing;
    size_t unexpected_bytes;
    uint64_t needs_reading;     /* the end of our last record that must not wait for its program */
    uint64_t acceptance_end;    /* of the last of those that was not an offer */
    uint16_t heard_at_stream;   /* how far its records had come when we last streamed a message */
    uint16_t sends_to_distrust; /* large ones that the program may leave as soon as they start */
    uint16_t receives_to_trust; /* large ones that it will wait for, it seems */
    uint16_t fresh_sends;
    uint64_t fingerprints[4]; /* of the latest of those */
    struct vbuf_repeats repeats;
    uint64_t large_send_ns; /* when the last one began, if there are more ranks than cores */
    bool has_paused;        /* before that */
    bool ring_is_cold;      /* by the last two pauses, and a single copy is to be had */
    bool is_throttled, throttles_us;
    bool overlaps; /* its program left the receive for our last large send, and will again */
};

enum {
    VBUF_POLLED_PIECE = 16384,             /* the most that one request moves */
    VBUF_LARGEST_STREAM = 8 * 1024 * 1024, /* more has left the caches, and one copy beats two */
};

/* See engine/polled_route.h. */
struct vbuf_update {
    enum { VBUF_NO_UPDATE, VBUF_FETCHED, VBUF_WRITTEN_BACK } stage;
    bool by_system_call;
    uint64_t address;
    size_t size;
    uint64_t get_ns; /* 0 unless that was timed, and is over */
};

struct vbuf_races {
    struct vbuf_race gets, puts, updates;
};

/* See engine/polled.h. */
struct vbuf_polled {
    struct vbuf_list unanswered;  /* our transfers, oldest first */
    struct vbuf_transfer *unsent; /* the first of those that has pieces left to request, or NULL */
    uint32_t atomics, in_pieces, requests; /* among those */
    uint32_t issued, arrived;              /* requests, in either direction */
    uint32_t skips, penalty;
    uint32_t silent_turns;
    uint64_t silent_since_us;
    struct vbuf_update update;
    struct vbuf_races races[11]; /* by size */
};

/* See engine/idle.h. */
struct vbuf_idle {
    uint64_t seen, since;            /* a mark of the traffic, and when it was first seen */
    uint64_t agreed_at;              /* such a mark */
    uint64_t talk_starts, talk_ends; /* our latest run of control records about closing */
    bool has_asked, is_agreed;       /* until the next connection is up */
};

struct vbuf_peer {
    struct vbuf_context *context;
    struct vbuf_traffic *traffic; /* our link's counters, by route */
    bool self;
    bool relayed; /* it has no connection: the front end carries its records */
    enum vbuf_conn_state state;
    bool has_our_address;        /* it has called us, or been told */
    bool fin_received, fin_sent; /* each direction ends by itself */
    struct vbuf_conn conn;
    struct vbuf_port ports[VBUF_PORTS];
    size_t fragment; /* the largest record of a tagged message, while there is a ring */
    struct vbuf_tagged_peer tagged;
    struct vbuf_polled polled;
    struct vbuf_idle idle;

    uint64_t ask_at; /* the position at which to ask for a ring */
    uint32_t asked;  /* the size of ring that we await, or 0 */
    struct vbuf_ring_use ring_in, ring_out;
    struct {
        uint64_t own, all; /* its slots since it last asked, and `slots_taken` at the first */
    } slots_mark;
    uint64_t stalls_at;         /* the end of its last record with VBUF_MAY_STALL, or 0 */
    struct vbuf_wait data_wait; /* for what follows that */
    struct vbuf_wait credit_wait;
    uint64_t data_ends_at; /* the position that its FIN names */
    size_t parked_bytes;
    struct vbuf_list unlanded; /* arrivals that we are pulling, in stream order */

    struct vbuf_list loans;     /* pool buffers that the peer is to pull, in stream order */
    struct vbuf_list transfers; /* ours that have something left to issue */
    struct vbuf_list pulls;   /* likewise; apart, since those may need the credit that these free */
    struct vbuf_list atomics; /* likewise; apart, since they must not wait for the target */
    struct vbuf_list streams; /* the peer's gets that we serve by copying */
    size_t pool_bytes;        /* in its outboxes and loans */
    size_t queued_sends;
    struct vbuf_list open;     /* all transfers that are not finished, but for pulls */
    size_t registered_buffers; /* to it alone */
    struct vbuf_backlog backlog;
    uint64_t needless_wake_at; /* the latest that we sent */
    uint32_t needless_wakes;   /* of late; each doubles our patience */
    bool wake_has_halved;   /* our latest wake-up took a doubling off, until it proves needless */
    uint32_t pinned_chunks; /* under way, each holding a registration */
    bool awaits_adapter;    /* which has an atomic of ours */
    bool awaits_chunk;      /* the budget has no room until one of those ends */

    struct vbuf_link_address *link_address; /* valid once conn.address is set */
    uint32_t address_bytes;                 /* received so far */
    char *failure;
    char *quiet_loss;          /* the cause, if it was lost with nothing under way */
    const char *trial_trouble; /* why it was left to another transport */
    _Atomic bool reported;     /* its failure has been taken for the callback */
    struct vbuf_list node;     /* among all peers */
    struct vbuf_list report;   /* among those whose failure is not reported yet */
    uint64_t last_activity, last_active_at;
};

/* The state changes here and nowhere else. docs/internals/design.md has the diagram. */
void vbuf_peer_enter(struct vbuf_peer *peer, enum vbuf_conn_state state);
const char *vbuf_peer_host(const struct vbuf_peer *peer, const char *if_unknown);

static inline struct vbuf_peer *vbuf_peer_of(struct vbuf_conn *conn)
{
    return VBUF_OWNER(conn, struct vbuf_peer, conn);
}

static inline struct vbuf_medium_state *vbuf_medium_of(const struct vbuf_peer *peer)
{
    return &peer->context->media[peer->conn.link->medium];
}

static inline void vbuf_count(struct vbuf_peer *peer, enum vbuf_route route, size_t bytes)
{
    peer->traffic[route].messages++;
    peer->traffic[route].bytes += bytes;
}

static inline bool vbuf_peer_is_up(const struct vbuf_peer *peer)
{
    return peer->state == VBUF_CONN_CONNECTED;
}

static inline bool vbuf_peer_is_closed(const struct vbuf_peer *peer)
{
    return peer->state == VBUF_CONN_CLOSED;
}

static inline bool vbuf_peer_has_ended(const struct vbuf_peer *peer)
{
    return peer->state >= VBUF_CONN_FAILED;
}

static inline bool vbuf_peer_is_of_another_job(const struct vbuf_peer *peer)
{
    return peer->conn.name >> 32 != peer->context->config.name >> 32;
}

static inline struct vbuf_peer *vbuf_port_peer(struct vbuf_port *port)
{
    return VBUF_OWNER(port - port->id, struct vbuf_peer, ports);
}

/* Puts a port on the ready list, unless it is there already. */
static inline void vbuf_schedule(struct vbuf_peer *peer, enum vbuf_port_id id)
{
    if (!vbuf_list_linked(&peer->ports[id].ready))
        vbuf_list_append(&peer->context->ready, &peer->ports[id].ready);
    peer->context->has_pending_work = true;
}

static inline bool vbuf_has_tagged_output(const struct vbuf_peer *peer)
{
    return !vbuf_list_empty(&peer->tagged.sends) || !vbuf_list_empty(&peer->tagged.answers);
}

static inline bool vbuf_port_has_output(const struct vbuf_peer *peer, const struct vbuf_port *port)
{
    return !vbuf_list_empty(&port->outbox) ||
           (port->id == VBUF_PORT_TAGGED && vbuf_has_tagged_output(peer)) ||
           (port->id == VBUF_PORT_COPY &&
            (!vbuf_list_empty(&peer->pulls) || !vbuf_list_empty(&peer->transfers) ||
             !vbuf_list_empty(&peer->atomics) || !vbuf_list_empty(&peer->streams)));
}

/* For one that is connected: whether cross-memory attach reaches it. */
static inline bool vbuf_can_copy_once(struct vbuf_peer *node_mate)
{
    struct vbuf_conn *conn = &node_mate->conn;
    struct vbuf_lane lane;
    return conn->link->ops->find_lane(conn, &(struct vbuf_key){0}, false, &lane) == VBUF_LANE_OPEN;
}

/*
 * The lines that a message through a slot reads here. Where many peers take turns on a core they
 * have all left its cache, and the misses are best had at once.
 */
static inline void vbuf_peer_prefetch(const struct vbuf_peer *peer)
{
    __builtin_prefetch(&peer->conn.out.control);
    __builtin_prefetch(&peer->conn.in.mark);
    __builtin_prefetch(&peer->conn.mailbox);
    __builtin_prefetch(&peer->ports[VBUF_PORT_TAGGED].arrived);
    __builtin_prefetch(&peer->ports[VBUF_PORT_TAGGED].outbox);
    __builtin_prefetch(&peer->ports[VBUF_PORT_CONTROL].ready);
    __builtin_prefetch(&peer->tagged.sends);
    __builtin_prefetch(&peer->tagged.throttles_us);
    __builtin_prefetch(&peer->ask_at);
    __builtin_prefetch(&peer->slots_mark);
    __builtin_prefetch(&peer->loans);
    __builtin_prefetch(&peer->pool_bytes);
}

#endif
