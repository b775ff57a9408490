/*
 * The link between processes of one host. Each has one nameless segment, which it hands to its
 * peers over a Unix socket, so nothing is left behind and no stranger can open it. A peer costs no
 * descriptor, and only as much address space as we use of its segment.
 */
#ifndef VBUF_SHM_H
#define VBUF_SHM_H

#include "transport/transport.h"
#include "util/fork.h"

#include <pthread.h>
#include <sys/types.h>

enum {
    SHM_DOORBELL_WORDS = 63,
    SHM_MAX_PEERS = 64 * SHM_DOORBELL_WORDS,
    SHM_JOBS = 3,
};
#define SHM_OWN_DOORBELL \
    (UINT64_C(1) << SHM_DOORBELL_WORDS) /* in the summary: we have copying to do */

/* Starts a segment. A peer rings by setting its bit in a word, then the word's in the summary. */
struct shm_head {
    _Alignas(VBUF_LINE) _Atomic uint64_t summary;
    _Atomic uint64_t words[SHM_DOORBELL_WORDS];
    _Alignas(VBUF_LINE) _Atomic bool armed;
    /* Robust, and held by the owner's service thread, so the kernel marks it when that ends. */
    _Alignas(VBUF_LINE) pthread_mutex_t alive;
};

/* A copy that both processes may work on: its owner from the front, the peer from the back. */
struct shm_job {
    _Alignas(VBUF_LINE) _Atomic uint64_t unclaimed; /* the first part, and above it the end */
    _Atomic uint32_t helped;                        /* parts that the peer has finished */
    _Atomic bool spoiled;                           /* one of those failed */
    bool owner_writes;
    uint64_t at_owner, at_helper, size, part_size; /* read only after claiming a part */
};

/* The page of a segment that one peer writes to. */
struct shm_inlet {
    char slots[VBUF_SLOTS][VBUF_SLOT_SIZE];
    struct vbuf_mailbox mailbox;
    _Atomic uint32_t posted[2]; /* data slots, and control slots */
    _Atomic uint64_t closed_by; /* its socket, since the page may have passed to another mate */
    struct shm_job jobs[SHM_JOBS];
};

_Static_assert(sizeof(struct shm_inlet) == 4096, "one page for each peer");

struct shm_address {
    char boot[40];    /* the kernel's boot id */
    uint64_t network; /* abstract sockets belong to a network namespace */
    uint64_t socket;
};

enum shm_connect_kind { SHM_CALL, SHM_ANSWER, SHM_REFUSAL };

/* All but a refusal come with the sender's segment. */
struct shm_connect_data {
    uint32_t version;
    uint32_t kind;
    uint32_t index;        /* the receiver's doorbell bit in the sender's segment */
    uint32_t caller_index; /* unless this is the call: the index that the call gave */
    uint64_t secret;       /* of the side that was called */
    uint64_t name;
    uint64_t socket;
    uint64_t inlet;
    uint64_t token, token_address; /* to try cross-memory attach on; 0 if it is not wanted */
};

/* A connection from a process of our own user, whose connect request we have yet to read. */
struct shm_visitor {
    struct vbuf_list node;
    int fd;
    pid_t pid;
    uint64_t since;
    struct vbuf_unshared unshared;
};

/* What we know of a job of ours without trusting shared memory. */
struct shm_own_job {
    struct vbuf_rdma *rdma; /* NULL if the job is free */
    uint32_t part_size, parts, copied;
    bool failed;
};

struct shm_peer {
    struct vbuf_conn *conn;
    struct shm_inlet *inlet, *outlet; /* in our segment, and in its */
    struct shm_head *head;            /* the start of its segment, which may move; NULL until up */
    size_t viewed, segment_size;      /* what we have mapped from there, and the most there is */
    char *ring;
    size_t ring_size;
    uint64_t socket;
    uint32_t index, remote_index;
    uint32_t posted[2], seen[2];
    struct vbuf_block block;
    struct vbuf_list node;
    enum shm_connect_kind our_kind;
    bool request_sent;    /* our connect request has been sent */
    uint64_t tried_since; /* since when we try to */
    const char *cause;    /* set once it has ended */
    uint64_t ends_at;

    pid_t pid;                /* 0 unless cross-memory attach works */
    struct vbuf_list copying; /* on the link's list while either side has a job */
    struct vbuf_list waiting; /* our transfers that have no job yet */
    struct shm_own_job jobs[SHM_JOBS];
    unsigned current_job;
};

struct shm_link {
    struct vbuf_link link;
    struct shm_address address;
    struct shm_head *head;
    struct vbuf_block head_block;
    size_t segment_size, page;
    int segment_fd, listen_fd, wake_fd;
    struct vbuf_unshared unshared_listen, unshared_wake;
    bool holds_alive;
    bool deaf; /* connect requests wait, since we had no descriptor to take one with */
    uint64_t could_hear_at, next_roll_call_at, next_probe_at;
    bool *pages_taken;
    uint64_t token;
    struct vbuf_list visitors, known, copying; /* the second: all peers */
    struct shm_peer *peers[SHM_MAX_PEERS];
};

static inline struct shm_link *shm_link_of(struct vbuf_link *link)
{
    return VBUF_OWNER(link, struct shm_link, link);
}

/* Release: the peer sees what we wrote before it sees the doorbell. */
static inline void shm_ring_doorbell(struct shm_head *head, uint32_t index)
{
    atomic_fetch_or(&head->words[index / 64], UINT64_C(1) << index % 64);
    atomic_fetch_or(&head->summary, UINT64_C(1) << index / 64);
}

/* segment.c */
bool shm_segment_create(struct shm_link *shm);
void shm_segment_destroy(struct shm_link *shm);
void *shm_map_file(int fd, uint64_t offset, size_t size);
bool shm_alloc(struct vbuf_link *link, struct vbuf_block *block, size_t size, enum vbuf_need need);
/* From the far end of the segment. */
bool shm_alloc_apart(struct vbuf_link *link, struct vbuf_block *block, size_t size,
                     enum vbuf_need need);
void shm_free(struct vbuf_link *link, struct vbuf_block *block);

/* view.c */
/* Sets peer->head and peer->outlet, or errno. */
bool shm_view_open(struct shm_peer *peer, int fd, uint64_t inlet);
void shm_view_close(struct shm_peer *peer);
char *shm_map_ring(struct vbuf_conn *conn, uint64_t address, size_t size);
char *shm_map_buffer(struct vbuf_conn *conn, uint64_t address, size_t size);

/* socket.c. An int is 0 or an errno, of which ECONNREFUSED means that the process has ended. */
bool shm_listen(struct shm_link *shm);
/* Also once the listener is closed, since some may then call in vain. */
bool shm_has_visitors(const struct shm_link *shm);
void shm_close_listener(struct shm_link *shm);
void shm_stop_listening(struct shm_link *shm);
/* With no connect request it only finds out whether the process is there. */
int shm_send_connect_data(const struct shm_link *shm, uint64_t socket,
                          const struct shm_connect_data *connect_data);
int shm_accept_visitor(struct shm_link *shm);
/* The caller closes *segment_fd unless it is -1. After EAGAIN or EMFILE it may try again. */
int shm_read_connect_data(const struct shm_visitor *visitor, struct shm_connect_data *connect_data,
                          int *segment_fd);
void shm_dismiss(struct shm_visitor *visitor);
void shm_wake(const struct shm_link *shm, const struct shm_peer *peer);
void shm_take_wakes(const struct shm_link *shm);

/* meet.c */
bool shm_connect(struct vbuf_conn *conn);
/* Hears and sends connect requests. Returns the milliseconds until it is due again. */
unsigned shm_meet(struct shm_link *shm);

/* part.c */
bool shm_alive_init(struct shm_head *head);
/* The engine hears of it at the next service call, or after a grace if it comes unannounced. */
void shm_end(struct shm_peer *peer, const char *cause);
void shm_notice_ends(struct shm_link *shm);
void shm_close(struct vbuf_conn *conn);

#define SHM_UNANSWERED \
    "it does not take our call: its process has ended, or has no descriptors left (ulimit -n)"

/* attach.c */
/* Sets peer->pid if we can read the token there. */
void shm_attach_probe(struct shm_peer *peer, pid_t pid,
                      const struct shm_connect_data *connect_data);
enum vbuf_lane_state shm_find_lane(struct vbuf_conn *conn, const struct vbuf_key *key, bool stripe,
                                   struct vbuf_lane *lane);
void shm_transfer(struct vbuf_conn *conn, const struct vbuf_lane *lane, struct vbuf_rdma *rdma);
void shm_notice_jobs(struct shm_link *shm, struct shm_peer *peer);
int shm_copy(struct shm_link *shm, bool may_help);
void shm_cancel_transfers(struct shm_peer *peer);

#endif
