/*
 * The engine: active and tagged messages, gets, puts and atomics between processes, over whichever
 * link reaches a peer. It knows nothing of Open MPI. Callbacks run only inside vbuf_progress, and
 * may call anything here but vbuf_leave and vbuf_close.
 */
#ifndef VBUF_H
#define VBUF_H

#include "engine/match.h"
#include "mem/pool.h"
#include "transport/transport.h"

#include <sys/uio.h>

struct vbuf_context;
struct vbuf_peer;

/* Messages keep their order within a port, and a backlog on one port does not block another. */
enum vbuf_port_id {
    VBUF_PORT_MESSAGE,
    VBUF_PORT_BULK,
    VBUF_PORT_TAGGED,
    VBUF_PORT_POLLED,
    VBUF_PORT_COPY,
    VBUF_PORT_CONTROL
};

/* What a process publishes so that others can reach it. */
struct vbuf_address {
    uint32_t version; /* always first */
    uint32_t links;   /* a bit for each enum vbuf_medium */
    uint64_t name;
    uint64_t secret;
    char host[64];
    _Alignas(8) char link[VBUF_MEDIA][VBUF_LINK_ADDRESS_SIZE];
};

enum { VBUF_PACKED_ADDRESS = 2 * sizeof(struct vbuf_address) }; /* the most that one takes */

/* The short form that is published. Any bytes unpack, and vbuf_peer_add judges the result. */
size_t vbuf_address_pack(const struct vbuf_address *address, uint8_t packed[VBUF_PACKED_ADDRESS]);
struct vbuf_address vbuf_address_unpack(const uint8_t *packed, size_t size);

/* The bytes are 8-byte aligned, and the engine's again on return. */
typedef void vbuf_receive_fn(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes,
                             size_t size);

struct vbuf_callbacks {
    vbuf_receive_fn *receive;
    /* A send that had to queue has gone. The buffer is the caller's again. */
    void (*sent)(void *user, struct vbuf_buffer *buffer);
    /* A peer is lost for good, or, with NULL, memory ran out. */
    void (*failed)(void *user, struct vbuf_peer *peer, const char *message);
    /* Optional. A rank of another job is lost, but nothing was under way. Only the first is told.
     */
    void (*notice)(void *user, const char *message);
    /* A link could not be opened, for a reason that the user should know. */
    void (*warn)(void *user, enum vbuf_medium medium, const char *message);
    struct hwloc_topology *(*topology)(void); /* optional */
    size_t buffer_extra;                      /* bytes of vbuf_buffer.extra */
    void *user;
};

/*
 * Fills in the address, also when no link can be opened and the result is NULL. The counters must
 * outlive the context.
 */
struct vbuf_context *vbuf_open(const struct vbuf_config *config,
                               const struct vbuf_callbacks *callbacks,
                               struct vbuf_counters *counters, struct vbuf_address *address);
/* Sends a FIN to all peers. From here on there are no callbacks, and nothing new is started. */
void vbuf_leave(struct vbuf_context *context);
/* Whether every peer has acknowledged all that we sent, or is gone. */
bool vbuf_has_left(struct vbuf_context *context);
/* Leaves, and waits for that for recovery_timeout at most. Needs the service thread. */
void vbuf_drain(struct vbuf_context *context);
void vbuf_close(struct vbuf_context *context);
/* What vbuf_open filled in. */
const struct vbuf_address *vbuf_own_address(const struct vbuf_context *context);

/* Returns the number of events handled. While a callback runs, other calls return 0 at once. */
int vbuf_progress(struct vbuf_context *context);
/*
 * What the service thread does when it wakes: connection events, timers, and all traffic that
 * needs no callback. Returns the milliseconds until it is next due.
 */
unsigned vbuf_service(struct vbuf_context *context, uint64_t now_ms);

/*
 * The peer with that address, the same one if it has connected to us already; our own address gives
 * a peer too. NULL, with the reason, if no link reaches it. Peers last until vbuf_close.
 */
struct vbuf_peer *vbuf_peer_add(struct vbuf_context *context, const struct vbuf_address *address,
                                char why[VBUF_TEXT_SIZE]);
/* The peer of that name if we have its address, from vbuf_peer_add or from its call, or NULL. */
struct vbuf_peer *vbuf_peer_known(struct vbuf_context *context, uint64_t name);
uint64_t vbuf_peer_name(const struct vbuf_peer *peer);

enum vbuf_trial { VBUF_TRIAL_RUNS, VBUF_TRIAL_PASSED, VBUF_TRIAL_FAILED };

/*
 * Before the first use of a peer: starts to find out whether RDMA reaches its host, or tells how
 * that stands. After a failure, which comes with the reason, the peer must not be used.
 */
enum vbuf_trial vbuf_peer_try(struct vbuf_peer *peer, char why[VBUF_TEXT_SIZE]);
/* Waits for the outcome. Needs the service thread. */
bool vbuf_peer_connects(struct vbuf_peer *peer, char why[VBUF_TEXT_SIZE]);

/* When a send may be refused. */
enum vbuf_refusal {
    VBUF_REFUSE_NEVER,
    VBUF_REFUSE_OUTSIDE_CALLBACKS, /* its sender makes progress until it is taken */
    VBUF_REFUSE_WHEN_FULL,
};

/*
 * A buffer whose `size` is set and may be lowered. NULL if the heap is exhausted, or while too much
 * waits for the peer; a `sent` callback then follows.
 */
struct vbuf_buffer *vbuf_buffer_take(struct vbuf_peer *peer, size_t size,
                                     enum vbuf_refusal refusal);
void vbuf_buffer_release(struct vbuf_context *context, struct vbuf_buffer *buffer);
/*
 * Sends on the message or bulk port, and never refuses. True: it has gone. False: `sent` follows.
 * After either, the caller releases the buffer; it may write to it again only if it has set
 * `reused`. engine/fast_path.h has a way to send without a buffer.
 */
bool vbuf_send(struct vbuf_peer *peer, enum vbuf_port_id port, uint8_t tag,
               struct vbuf_buffer *buffer);

/* What a peer needs to reach registered memory. Without any rail, its transfers are copied. */
struct vbuf_remote_key {
    uint32_t region;
    struct vbuf_key key;
};

/*
 * Lets one peer, or all if that is NULL, reach some memory. Fails only if the heap is exhausted.
 * The remote key itself is the token for vbuf_deregister.
 */
struct vbuf_remote_key *vbuf_register(struct vbuf_context *context, struct vbuf_peer *peer,
                                      void *base, size_t size, enum vbuf_access access);
/* Returns the memory if it was open to all peers, and otherwise a length of 0. */
struct iovec vbuf_deregister(struct vbuf_context *context, struct vbuf_remote_key *remote_key);
/* With btl_vbuf_cache=hooks: these pages are being released. Safe from anywhere, even malloc. */
void vbuf_memory_released(struct vbuf_context *context, void *base, size_t size);
/* Whether the cache is to be fed by the caller's hooks. */
bool vbuf_needs_hooks(const struct vbuf_context *context);
/* With btl_vbuf_cache=hooks: the caller has seen the hooks work, so caching may start. */
void vbuf_trust_hooks(struct vbuf_context *context);

enum vbuf_opcode {
    VBUF_GET,
    VBUF_PUT,
    /* Atomics on an aligned 64-bit word. The old value is stored at `local`. */
    VBUF_FETCH_ADD,
    VBUF_FETCH_AND,
    VBUF_FETCH_OR,
    VBUF_FETCH_XOR,
    VBUF_SWAP,
    VBUF_COMPARE_SWAP,
};

/* The engine's: a part of a transfer that is with the link. */
struct vbuf_chunk {
    struct vbuf_rdma rdma;
    struct vbuf_transfer *transfer; /* NULL while a transfer's own is free */
    size_t offset;
    unsigned rail;
    struct vbuf_registration *registration;
    struct vbuf_buffer *bounce;
};

/* The caller fills in the first part, and keeps the whole in place until `done`. */
struct vbuf_transfer {
    enum vbuf_opcode opcode;
    void *local; /* needs no registration */
    uint64_t remote;
    struct vbuf_remote_key remote_key;
    size_t size;
    uint64_t operand, compare;
    void (*done)(struct vbuf_transfer *transfer); /* a put's data is then at the target */
    bool failed; /* set for `done`: the peer is lost, which has been reported */

    uint32_t chunks; /* with the link */
    struct vbuf_list node, open;
    struct vbuf_chunk own_chunk; /* so that most need no allocation */
    struct vbuf_peer *peer;
    struct vbuf_race *race; /* if it is being timed */
    uint64_t started_ns;
    size_t issued, copy_received;
    uint32_t handle;   /* while the peer is to answer */
    uint16_t requests; /* that a polling node mate is to answer */
    uint8_t setbacks;  /* in a row: chunks that a break or a refusal made it go back to */
    bool internal;     /* the engine's own: `done` runs under the lock, on any thread */
    bool is_pull, emulated, bounced;
    bool is_update;   /* a put of what was just got, or the next get after one */
    bool was_refused; /* an atomic, by the adapter */
    bool registering; /* a thread does so for its next chunk, perhaps without the lock */
};

/*
 * Whether the caller should make progress before it starts another transfer: too many are open, or
 * it says that they hold too much. Never in a callback, where it could not.
 */
bool vbuf_one_sided_must_wait(struct vbuf_peer *peer, enum vbuf_opcode opcode, bool holds_too_much);
/* For a caller that cannot wait, but can have a message sent instead of getting it. */
bool vbuf_has_too_many_gets(struct vbuf_context *context);
/* Never refuses. After true, progress should follow at once: the next get wants the buffer. */
bool vbuf_transfer_start(struct vbuf_peer *peer, struct vbuf_transfer *transfer);
/* Carries one out at once, on memory that we can address ourselves. There is no callback. */
void vbuf_transfer_locally(const struct vbuf_transfer *transfer, void *target);

/* ---- Tagged messages, which the engine matches, also while the program computes ---- */

enum vbuf_request_state {
    VBUF_POSTED,    /* a receive that nothing has matched */
    VBUF_UNSENT,    /* a send whose envelope has not gone */
    VBUF_EAGER,     /* a send whose bytes follow its envelope unasked */
    VBUF_OFFERED,   /* a send that waits for its receive */
    VBUF_STREAMING, /* a send whose bytes have been asked for */
    VBUF_ACCEPTING, /* a receive that has yet to ask for them */
    VBUF_FILLING,   /* a receive whose bytes come in records */
    VBUF_EXPOSED,   /* a receive whose bytes the sender puts */
    VBUF_MOVING,    /* either, during its own get or put */
    VBUF_FAILING,   /* either, until a progress call has reported the cause */
    VBUF_FINISHED,
};

/* A send or a receive. The caller fills in the first part, and keeps the whole until it is over. */
struct vbuf_request {
    char *buffer;
    size_t size;
    /*
     * NULL for a plain buffer. Otherwise it packs or unpacks the next bytes, and returns how many;
     * packing may stop a little short. It runs under the lock, on any thread.
     */
    size_t (*convert)(struct vbuf_request *request, void *bytes, size_t size);
    /* Runs outside the engine, and may make progress. If NULL, ask vbuf_request_is_finished. */
    void (*done)(struct vbuf_request *request);
    /*
     * Optional: a quick `done` for a receive that has all of its message. It runs under the lock
     * and on a thread of the program, so it may not call the engine. If it returns false, `done`
     * follows.
     */
    bool (*try_done)(struct vbuf_request *request);
    bool synchronous;
    bool is_awaited; /* the caller makes progress until it is over */

    bool failed; /* the peer is lost, which has been reported */
    _Atomic enum vbuf_request_state state;
    size_t length; /* of the message that a receive has matched; beyond `size` it was cut off */
    /* The caller sets `envelope`. That of a receive becomes its message's. `order` is our node. */
    struct vbuf_match_entry match;

    bool prefers_get;    /* a large send whose bytes the peer still has in its cache */
    bool is_fleeting;    /* a send that is cheaper to copy than to register for this once */
    bool prefers_stream; /* an offer whose bytes come sooner through the ring than by a get */
    struct vbuf_peer *peer;
    size_t moved, to_move;
    uint32_t handle, peer_handle;
    struct vbuf_remote_key *registered;
};

/* A message that has arrived ahead of its receive. */
struct vbuf_unexpected;

struct vbuf_probe {
    struct vbuf_envelope envelope;
    size_t length;
    struct vbuf_unexpected *message; /* if it was taken */
};

VBUF_INLINE bool vbuf_request_is_finished(const struct vbuf_request *request)
{
    return atomic_load_explicit(&request->state, memory_order_acquire) == VBUF_FINISHED;
}

/*
 * These return true if the request is over, and `done` is then not called. engine/fast_path.h has
 * vbuf_tagged_receive, and a way to send without a request.
 */
bool vbuf_tagged_send(struct vbuf_peer *peer, struct vbuf_request *send);
bool vbuf_tagged_receive_probed(struct vbuf_request *receive, struct vbuf_unexpected *message);
/* Whether a message fits the pattern. If it is taken, only vbuf_tagged_receive_probed gets it. */
bool vbuf_tagged_probe(struct vbuf_context *context, struct vbuf_envelope pattern, bool take,
                       struct vbuf_probe *found);
/* For a receive that was over at once: a progress call runs `done`, after those that are due. */
void vbuf_tagged_call_back_in_turn(struct vbuf_context *context, struct vbuf_request *receive);
/* Whether the receive was still unmatched. It is then over, and `done` is not called. */
bool vbuf_tagged_cancel(struct vbuf_context *context, struct vbuf_request *receive);
/* Drops the unexpected messages of a context, so that its number can be used again. */
void vbuf_tagged_forget(struct vbuf_context *context, uint32_t tag_context);

/* ---- Tagged messages to a peer that no link reaches: the caller carries the records ---- */

enum { VBUF_RELAY_RECORD = 16 * 1024 + 64 }; /* the largest */

/* A new peer for each call, or NULL if the heap is exhausted. */
struct vbuf_peer *vbuf_relay_open(struct vbuf_context *context, uint64_t name);
/* Moves the next record for the peer to `record`, and returns its size, or 0. */
size_t vbuf_relay_take(struct vbuf_peer *peer, char record[VBUF_RELAY_RECORD]);
/* Records must be given in the order in which they were taken. */
void vbuf_relay_arrived(struct vbuf_peer *peer, const char *record, size_t size);

#endif
