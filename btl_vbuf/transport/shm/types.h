/*
 * The structures of the link between processes of one host. Each has one nameless segment, which it
 * hands to its peers over a Unix socket, so nothing is left behind and no stranger can open it. A
 * peer costs no descriptor, and only as much address space as we use of its segment.
 *
 * A module calls only those before it: segment, view, fill, socket, cma, peer, handshake, shm.
 */
#ifndef VBUF_SHM_TYPES_H
#define VBUF_SHM_TYPES_H

#include "transport/packer.h"
#include "transport/shm/wire.h"
#include "util/fork.h"

#include <sys/types.h>

/* What we know of a job of ours without trusting shared memory. */
struct shm_own_job {
    struct vbuf_rdma *rdma; /* NULL if the job is free */
    uint32_t part_size, parts, copied;
    bool failed;
};

/* See transport/shm/fill.h. */
struct shm_fill {
    uint64_t cycles[4];
    unsigned copies, questions;
    unsigned distant; /* for so many more timings */
    uint32_t heard;   /* for vbuf_conn_is_answered */
};

struct shm_peer {
    struct vbuf_conn *conn;
    struct shm_inbox *inbox, *remote_inbox; /* in our segment, and in its */
    struct shm_head *head; /* the start of its segment, which may move; NULL until up */
    char *tail;            /* the mapping that holds remote_inbox, and perhaps a ring */
    size_t tail_address, tail_size;
    size_t viewed, segment_size; /* what we have mapped from `head`, and the most there is */
    char *ring;                  /* if it has a mapping of its own */
    size_t ring_size;
    struct shm_fill fill;
    uint64_t socket;
    uint32_t index, remote_index;
    uint32_t posted[2], seen[2];
    struct vbuf_block block;
    struct vbuf_list node;
    struct vbuf_list unsettled; /* on the link's list while it connects, and once it has ended */
    enum shm_connect_kind our_kind;
    bool segment_sent;    /* in our request or reply */
    uint64_t tried_since; /* to send it */
    const char *cause;    /* set once it has ended */
    uint64_t report_at;

    pid_t pid;                /* 0 unless cross-memory attach works */
    struct vbuf_list copying; /* on the link's list while either side has a job */
    struct vbuf_list waiting; /* our transfers that have no job yet */
    struct shm_own_job jobs[SHM_JOBS];
    uint32_t jobs_posted, jobs_seen;
    unsigned current_job;
    unsigned copies_alone, doublings; /* until the next job, and of that interval */
    uint64_t polls_for_helper;
};

struct shm_link {
    struct vbuf_link link;
    struct shm_address address;
    struct shm_head *head;
    struct vbuf_block head_block;
    struct vbuf_packer inboxes;
    size_t segment_size, page;
    int segment_fd, listen_fd, wake_fd;
    struct vbuf_unshared unshared_listen, unshared_wake;
    bool holds_alive;
    bool out_of_fds;   /* connect requests wait, since we had no descriptor to take one with */
    unsigned pause_ms; /* while our user has too many descriptors in flight, and until when */
    uint64_t sends_again_at;
    uint64_t could_accept_at, next_liveness_at, next_probe_at;
    bool *pages_taken;
    uint64_t token;
    struct vbuf_list incoming, peer_list, unsettled, copying;
    struct shm_peer *peers[SHM_MAX_PEERS];
};

static inline struct shm_peer *shm_unsettled_at(struct vbuf_list *node)
{
    return VBUF_OWNER(node, struct shm_peer, unsettled);
}

static inline struct shm_link *shm_link_of(struct vbuf_link *link)
{
    return VBUF_OWNER(link, struct shm_link, link);
}

#endif
