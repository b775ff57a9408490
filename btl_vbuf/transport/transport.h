/*
 * The one seam between the engine and a medium. A link connects, moves bytes and reports what
 * arrived; it does not know what the bytes mean. All calls, in both directions, are made under the
 * engine's lock. Only `slot` and `notified` may release it for a while, and then other threads may
 * post and connect, but neither poll nor service.
 */
#ifndef VBUF_TRANSPORT_H
#define VBUF_TRANSPORT_H

#include "util/budget.h"
#include "util/config.h"
#include "util/counters.h"
#include "util/list.h"
#include "util/log.h"

enum {
    VBUF_SLOT_SIZE = 320,
    VBUF_DATA_SLOTS = 8,    /* slots 0 to 7, used in turn */
    VBUF_CONTROL_SLOTS = 4, /* the rest, likewise */
    VBUF_SLOTS = VBUF_DATA_SLOTS + VBUF_CONTROL_SLOTS,
    VBUF_RING_FRAGMENT = 8192,
    VBUF_LEAST_FILL = 2048,
    VBUF_MAX_NOTIFICATIONS = 32,
    VBUF_LINK_ADDRESS_SIZE = 472,
    VBUF_GRACE_MS = 3000, /* before a dead peer is reported: the launcher may know better why */
    VBUF_NEVER = 1000000, /* milliseconds: no timer is running */
};

enum vbuf_access { VBUF_ACCESS_READ = 1, VBUF_ACCESS_WRITE = 2, VBUF_ACCESS_ALL = 3 };

/* What a peer needs to reach a piece of memory. */
struct vbuf_key {
    uint32_t rails; /* a bit for each of the owner's rails that has a key */
    uint32_t rkey[VBUF_MAX_RAILS];
};

struct vbuf_mr {
    void *native;
    uint32_t lkey, rkey;
};

/* Zeroed memory from a link, which its peers can reach on every rail. */
struct vbuf_block {
    char *base;
    size_t size;
    uint64_t address; /* what a peer calls it */
    enum vbuf_need need;
    struct vbuf_key key;
    struct vbuf_mr mr[VBUF_MAX_RAILS];
    struct vbuf_packed_page *packed_in; /* NULL if it has pages of its own */
};

/* Orders later reads after one that saw what a device wrote. */
static inline void vbuf_device_read_barrier(void)
{
#if defined(__aarch64__)
    __asm__ volatile("dmb oshld" ::: "memory");
#elif defined(__x86_64__)
    atomic_signal_fence(memory_order_seq_cst);
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Where a peer writes how much of our traffic it has consumed. It may be read half written. */
struct vbuf_mailbox {
    _Atomic uint64_t data, control, check;
};

/* How much has arrived from the other side, exchanged with every (re)connection. */
struct vbuf_resume_state {
    uint32_t data, control;
};

/*
 * Data records form a stream in each direction. A position in it advances by a cache line for a
 * slot, and by the record's span in a ring. Control records are counted apart, and always use
 * slots.
 */
struct vbuf_outgoing {
    uint64_t position;
    uint64_t limit; /* the fast path may fill the ring up to here without asking */
    char *ring;     /* the peer's if the link is mapped, or else our shadow of it */
    uint32_t mask;
    uint32_t largest;  /* payload of one record: a slot's, or what was agreed for the ring */
    uint32_t overhead; /* what a ring record needs beyond its payload, before rounding */
    uint64_t acknowledged;
    uint64_t control, control_acknowledged;
    uint64_t posted;          /* shadow ring records from here on have not been given to the link */
    uint64_t ring_origin;     /* the data just before this position went through slots */
    uint64_t in_former_rings; /* positions that took no slot */
    bool prefetch_takes_lines; /* on this processor, from a cache that shares them */
    bool overwrites_lines;     /* set by fill_ring: the next fragment needs no lines fetched */
    uint32_t heard_at_record, heard_at_message; /* for vbuf_conn_is_answered */
    unsigned unposted_flags;
    uint32_t notification_window, notifications;
    uint64_t stall_told_at; /* the end of our last record with VBUF_MAY_STALL */
    /* A notification's credit returns with its data's. */
    uint64_t notification_ends[VBUF_MAX_NOTIFICATIONS];
};

struct vbuf_incoming {
    uint64_t position;
    char *ring;
    uint32_t mask, largest;
    uint64_t credit_due; /* before this position there is no need to look at credit */
    bool is_busy;        /* the last progress call found a record in the ring */
    bool withheld;       /* credit stays behind the position */
    bool owed;           /* the peer needs to hear of our credit now */
    uint64_t credit;     /* a position that we can acknowledge; see vbuf_credit_now */
    uint64_t told;       /* the position that we have acknowledged */
    uint64_t mark;       /* acknowledge at once on reaching this */
    uint64_t announced;  /* ring records before this position are known to be whole */
    uint64_t control, control_told;
    uint32_t notification_window, untold_notifications;
    struct vbuf_block block;
};

/* What the engine and the link both know of a peer. */
struct vbuf_conn {
    bool mapped;           /* as its link is */
    bool is_up;            /* between the events `up` and `down` */
    uint32_t send_credits; /* frames that can be posted now; 0 while the connection is down */
    struct vbuf_outgoing out;
    struct vbuf_incoming in;
    struct vbuf_link *link;
    void *state; /* the link's, from connect or accept until close */
    uint64_t name;
    uint64_t secret;     /* with the address: proves to the peer that we belong to its job */
    const void *address; /* the link's part of the peer's address; NULL until known */
    bool parting;        /* one side has sent a FIN: do not try hard to reconnect */
    bool has_parted;     /* both have, and the peer has had all credit, so it waits for nothing */
    bool on_trial;       /* give up once every way has failed */
    bool host_answers;   /* the link has heard from its host, whether or not it has connected */
    bool process_ended;  /* for certain, unlike after an outage */
    char *slots;         /* once up: where outgoing slots are built, and stay until acknowledged */
    struct vbuf_mailbox *mailbox;
    struct vbuf_kept_slots *kept_slots; /* in their place, while the link has taken both away */
    struct vbuf_block shadow; /* our copy of the ring that the peer granted, unless mapped */
    uint64_t ring_address;
    struct vbuf_key ring_key;
};

/* Whether the peer has written to us since `heard` was set here. If so, we may wait for it next. */
VBUF_INLINE bool vbuf_conn_is_answered(struct vbuf_conn *conn, uint32_t *heard)
{
    uint32_t heard_before = *heard;
    *heard = /* the reader may be moving it without the lock */
        (uint32_t)atomic_load_explicit((_Atomic uint64_t *)&conn->in.position,
                                       memory_order_relaxed);
    return *heard != heard_before;
}

/* A way to the peer's memory, good until the link is next polled or serviced. */
struct vbuf_lane {
    void *qp;
    unsigned rail;
    size_t most;      /* bytes in one transfer */
    bool striped;     /* there are others beside it */
    bool has_atomics; /* that are coherent with the peer's processors */
};

enum vbuf_lane_state { VBUF_LANE_OPEN, VBUF_LANE_BUSY, VBUF_LANE_NONE };
enum vbuf_outcome { VBUF_DONE, VBUF_INTERRUPTED, VBUF_REFUSED };

/* One read or write of a peer's memory. The link owns it until `transferred`. */
struct vbuf_rdma {
    struct vbuf_list node;
    bool write;
    bool peer_is_busy; /* or has no core, so it is unlikely to help with this transfer */
    bool is_urgent;    /* worth taking the core from a peer that computes */
    char *local;
    uint32_t lkey;
    uint64_t remote;
    const struct vbuf_key *key;
    size_t size;
};

/* A flag for a post: it wakes the receiver's service thread, if that is armed. */
enum { VBUF_POST_URGENT = 1 };

/* What becomes of a connection that is down. After VBUF_PEER_HAS_LEFT, `lost` is next. */
enum vbuf_sequel { VBUF_RECONNECT, VBUF_STAY_CLOSED, VBUF_PEER_HAS_LEFT };

struct vbuf_link_events {
    /* A process with our secret wants to connect. NULL refuses it. */
    struct vbuf_conn *(*accept)(struct vbuf_link *link, uint64_t name);
    struct vbuf_resume_state (*resume_state)(struct vbuf_conn *conn);
    void (*up)(struct vbuf_conn *conn, struct vbuf_resume_state theirs);
    /* Nothing more arrives until `up`. */
    enum vbuf_sequel (*down)(struct vbuf_conn *conn);
    /* The link needs room. Returns whether a step was taken towards `hang_up`. */
    bool (*ask_to_close)(struct vbuf_conn *conn);
    /* While it is down, the link takes the slots and the mailbox away. False forbids that. */
    bool (*detach)(struct vbuf_conn *conn);
    /* It brings them, or new ones, before any connection. */
    void (*attach)(struct vbuf_conn *conn, char *slots, struct vbuf_mailbox *mailbox);
    /* The link has given up. The engine calls `close` before it returns. */
    void (*lost)(struct vbuf_conn *conn, const char *cause);
    void (*slot)(struct vbuf_conn *conn, char *bytes, size_t size);
    /* A hint: this slot will be handed over after those of another peer. */
    void (*slot_is_next)(struct vbuf_conn *conn, const char *bytes);
    void (*notified)(struct vbuf_conn *conn, uint32_t position);
    void (*transferred)(struct vbuf_rdma *rdma, enum vbuf_outcome outcome);
    /* Around a slow call inside `service`. In between, other threads may do all but service. */
    void (*unlock)(struct vbuf_link *link);
    void (*relock)(struct vbuf_link *link);
};

struct hwloc_topology;

/* What the engine lends to its links. */
struct vbuf_link_host {
    const struct vbuf_config *config;
    struct vbuf_counters *counters;
    const struct vbuf_link_events *events;
    struct hwloc_topology *(*topology)(void); /* may be NULL, or give NULL */
    uint64_t secret;
    uint64_t now; /* milliseconds, as of the last service call; stands still while we do */
    bool under_valgrind;
    bool is_leaving; /* the link will soon be destroyed */
    int sleep_fd;    /* the epoll set that the service thread sleeps on, or -1 */
    int wake_fd;     /* an eventfd in that set, or -1 */
};

struct vbuf_link_ops {
    void (*destroy)(struct vbuf_link *link);
    /* Judged from the address alone, without traffic. */
    bool (*reaches)(struct vbuf_link *link, const void *address);
    /* Starts to connect, or keeps trying if the peer has. False when out of memory. */
    bool (*connect)(struct vbuf_conn *conn);
    /* Ends all access to our memory. Transfers come back as interrupted. */
    void (*close)(struct vbuf_conn *conn);
    /* The devices at both ends, for people. */
    void (*describe)(const struct vbuf_conn *conn, bool remote, char *text, size_t size);

    bool (*alloc)(struct vbuf_link *link, struct vbuf_block *block, size_t size,
                  enum vbuf_need need);
    /* Apart, since a peer maps a ring by itself, and all other blocks as one. */
    bool (*alloc_ring)(struct vbuf_link *link, struct vbuf_block *block, size_t size,
                       enum vbuf_need need);
    void (*free)(struct vbuf_link *link, struct vbuf_block *block);

    /* Each post takes one of conn->send_credits. None fails: a fault shows as `down`, later. */
    void (*post_slot)(struct vbuf_conn *conn, unsigned slot, size_t size, unsigned flags);
    void (*post_credit)(struct vbuf_conn *conn, uint64_t data, uint64_t control, uint64_t check);
    /*
     * Sends a part of the shadow ring, which ends at `position`, and then a notification, which
     * uses a notification credit. A mapped link only heeds the flags.
     */
    void (*post_ring)(struct vbuf_conn *conn, size_t offset, size_t size, uint32_t position,
                      unsigned flags);

    enum vbuf_lane_state (*find_lane)(struct vbuf_conn *conn, const struct vbuf_key *key,
                                      bool stripe, struct vbuf_lane *lane);
    void (*transfer)(struct vbuf_conn *conn, const struct vbuf_lane *lane, struct vbuf_rdma *rdma);

    /* Reports arrivals and completions, and returns how many. The service thread asks for `all`. */
    int (*poll)(struct vbuf_link *link, bool all);
    /* Asks that the next urgent frame, or any completion, wake the service thread. Then poll. */
    void (*arm)(struct vbuf_link *link, bool any_completion);
    /* Connection events and timers. Returns the milliseconds until the next timer. */
    unsigned (*service)(struct vbuf_link *link);

    /*
     * Mapped links only. The peer's memory at that address: a ring until it is unmapped, and a
     * buffer until either is called again. On NULL, errno is ENOMEM unless there is no such memory.
     */
    char *(*map_ring)(struct vbuf_conn *conn, uint64_t address, size_t size);
    void (*unmap_ring)(struct vbuf_conn *conn);
    char *(*map_buffer)(struct vbuf_conn *conn, uint64_t address, size_t size);
    /* A memcpy into the peer's ring, of about VBUF_LEAST_FILL bytes or more. */
    void (*fill_ring)(struct vbuf_conn *conn, char *to, const char *from, size_t size);
    /* Does a get or put that is not worth sharing with the peer. If false, it is still to do. */
    bool (*copy_now)(struct vbuf_conn *conn, const struct vbuf_rdma *rdma);
    /* Whether that many fresh bytes reach the peer much sooner by fill_ring than by a transfer. */
    bool (*ring_leads)(struct vbuf_conn *conn, size_t size);
    /* The peer's `lacks_receives`. */
    bool (*peer_lacks_receives)(const struct vbuf_conn *conn);
    /*
     * Optional. Each direction numbers some requests, and exactly one side gets each: the target if
     * it claims it, or the origin by withdrawing all before `end`. That returns the first it got.
     */
    bool (*claim)(struct vbuf_conn *conn, uint32_t request);
    uint32_t (*withdraw)(struct vbuf_conn *conn, uint32_t end);

    /* Other links only. */
    /*
     * Adds the operand to a word, or with `compare` swaps it in. One at a time for each peer. False
     * if our device would not take it, and the lane then has no atomics.
     */
    bool (*atomic)(const struct vbuf_lane *lane, struct vbuf_rdma *rdma, uint64_t operand,
                   const uint64_t *compare);
    /* Ends a connection that both ends have agreed to close. `down` follows. */
    void (*hang_up)(struct vbuf_conn *conn);
    /* Before the first post from the shadow ring, and again after each `up`. */
    void (*aim_at_ring)(struct vbuf_conn *conn);
    /* Sends a part of the shadow ring with no notification. */
    void (*post_quietly)(struct vbuf_conn *conn, const char *bytes, size_t size);
    /* Posts receives for notifications, and returns how many the peer may have under way, or 0. */
    unsigned (*open_notifications)(struct vbuf_conn *conn);
    /* The rails on which the peer may come for a buffer, large enough to stripe or not. */
    unsigned (*rails_to)(struct vbuf_conn *conn, bool stripe);
    /* Needs no lock. */
    bool (*pin)(struct vbuf_link *link, unsigned rail, uintptr_t start, size_t size,
                enum vbuf_access access, struct vbuf_mr *mr);
    void (*unpin)(struct vbuf_mr *mr);
};

struct vbuf_link {
    const _Atomic uint64_t *doorbell; /* polling is pointless while this is 0 */
    /* Optional. A hint of the engine's to peers: waking us for a large offer would gain nothing. */
    _Atomic bool *lacks_receives;
    const struct vbuf_link_ops *ops;
    struct vbuf_link_host *host;
    enum vbuf_medium medium;
    bool mapped;          /* the peer's blocks are in our address space, and nothing is ever lost */
    bool has_more;        /* polling again at once would get something done */
    unsigned crowding;    /* ranks for each core, or 0 if none has to wait for one */
    unsigned patience_us; /* a peer that is inside MPI answers well within this */
    unsigned most_doublings; /* of that, for one that does not */
    size_t
        ring_fragment; /* if not 0: in parts this size, a ring's writer and reader work at once */
    unsigned rails;    /* protection domains that memory has to be registered with */
    uint32_t most_registrations; /* that are worth keeping, on all rails together */
    struct vbuf_budget budget;
    size_t ring_bytes; /* of that, in rings and shadows */
    struct vbuf_block spare_ring;
    size_t spare_ring_bytes;
    const char *shortage; /* set by an alloc that fails for another reason than lack of memory */
};

/*
 * Each fills in its part of our address. On NULL, `why` is empty if the medium is simply absent,
 * and otherwise has a message for the user.
 */
struct vbuf_link *vbuf_shm_open(struct vbuf_link_host *host, void *address,
                                char why[VBUF_TEXT_SIZE]);
struct vbuf_link *vbuf_verbs_open(struct vbuf_link_host *host, void *address,
                                  char why[VBUF_TEXT_SIZE]);

/* Makes the service thread wake when a descriptor is readable. It becomes non-blocking. */
void vbuf_link_listen(const struct vbuf_link_host *host, int fd);
void vbuf_link_ignore(const struct vbuf_link_host *host, int fd);
void vbuf_link_wake(const struct vbuf_link_host *host);

#endif
