/*
 * The link between processes of one host. Each has one nameless segment, which it hands to its
 * peers over a Unix socket, so nothing is left behind and no stranger can open it. The socket stays
 * open, to tell of the peer's end and to wake its service thread.
 */
#ifndef VBUF_SHM_H
#define VBUF_SHM_H

#include "base/fork.h"
#include "link/link.h"

#include <sys/types.h>

enum {
    SHM_BELL_WORDS = 63,
    SHM_MAX_PEERS = 64 * SHM_BELL_WORDS,
    SHM_JOBS = 3,
};
#define SHM_OWN_BELL (UINT64_C(1) << SHM_BELL_WORDS) /* in the summary: we have copying to do */

/* Starts a segment. A peer rings by setting its bit in a word, then the word's in the summary. */
struct shm_head {
    _Alignas(VBUF_LINE) _Atomic uint64_t summary;
    _Atomic uint64_t words[SHM_BELL_WORDS];
    _Alignas(VBUF_LINE) _Atomic bool armed;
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
    struct shm_job jobs[SHM_JOBS];
};

_Static_assert(sizeof(struct shm_inlet) == 4096, "one page for each peer");

struct shm_card {
    char boot[40];    /* the kernel's boot id */
    uint64_t network; /* abstract sockets belong to a network namespace */
    uint64_t socket;
};

struct shm_hello {
    uint32_t version;
    uint32_t index; /* the receiver's bell bit in the sender's segment */
    uint64_t secret;
    uint64_t name;
    uint64_t inlet;
    uint64_t token, token_address; /* to try cross-memory attach on; 0 if it is not wanted */
};

struct shm_socket {
    struct vbuf_list link; /* among the peer's, or the strangers */
    struct vbuf_list retry;
    int fd;
    struct vbuf_unshared unshared;
    struct shm_peer *peer; /* NULL until a caller has said who it is */
    bool ours, dialled, greeted, heard;
    uint64_t since;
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
    struct shm_head *head;            /* its segment; NULL until up */
    size_t segment_size;
    uint32_t index, remote_index;
    uint32_t posted[2], seen[2];
    struct vbuf_block block;
    struct vbuf_list sockets;
    struct vbuf_list ending; /* once its last socket has closed */
    uint64_t ends_at;
    const char *cause;

    pid_t pid;                /* 0 unless cross-memory attach works */
    struct vbuf_list copying; /* on the link's list while either side has a job */
    struct vbuf_list waiting; /* our transfers that have no job yet */
    struct shm_own_job jobs[SHM_JOBS];
    unsigned current_job;
};

struct shm_link {
    struct vbuf_link link;
    struct shm_card card;
    struct shm_head *head;
    struct vbuf_block head_block;
    size_t segment_size, page;
    int segment_fd, listen_fd, poll_fd;
    struct vbuf_unshared listener;
    bool deaf; /* calls wait, since we had no descriptor to take one with */
    uint64_t could_answer_at;
    bool *pages_taken;
    uint64_t token;
    struct vbuf_list strangers, retries, endings, copying;
    struct shm_peer *peers[SHM_MAX_PEERS];
};

static inline struct shm_link *shm_link_of(struct vbuf_link *link)
{
    return VBUF_OWNER(link, struct shm_link, link);
}

/* Release: the peer sees what we wrote before it sees the bell. */
static inline void shm_ring_bell(struct shm_head *head, uint32_t index)
{
    atomic_fetch_or(&head->words[index / 64], UINT64_C(1) << index % 64);
    atomic_fetch_or(&head->summary, UINT64_C(1) << index / 64);
}

/* segment.c */
bool shm_segment_create(struct shm_link *shm);
void shm_segment_destroy(struct shm_link *shm);
bool shm_segment_attach(struct shm_peer *peer, int fd);
bool shm_alloc(struct vbuf_link *link, struct vbuf_block *block, size_t size, enum vbuf_need need);
void shm_free(struct vbuf_link *link, struct vbuf_block *block);
char *shm_map(struct vbuf_conn *conn, uint64_t address, size_t size);

/* meet.c */
bool shm_listen(struct shm_link *shm);
void shm_stop_listening(struct shm_link *shm);
bool shm_connect(struct vbuf_conn *conn);
void shm_close(struct vbuf_conn *conn);
unsigned shm_service(struct vbuf_link *link);

/* attach.c */
/* Sets peer->pid if we can read the token there. */
void shm_attach_probe(struct shm_peer *peer, pid_t pid, const struct shm_hello *hello);
enum vbuf_way_state shm_find_way(struct vbuf_conn *conn, const struct vbuf_key *key, bool stripe,
                                 struct vbuf_way *way);
void shm_transfer(struct vbuf_conn *conn, const struct vbuf_way *way, struct vbuf_rdma *rdma);
void shm_notice_jobs(struct shm_link *shm, struct shm_peer *peer);
int shm_copy(struct shm_link *shm, bool may_help);
void shm_cancel_transfers(struct shm_peer *peer);

#endif
