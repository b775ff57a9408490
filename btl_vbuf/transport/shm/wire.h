/* What processes of one host share: the layout of a segment, an address, and a connect request. */
#ifndef VBUF_SHM_WIRE_H
#define VBUF_SHM_WIRE_H

#include "transport/transport.h"

#include <pthread.h>

enum {
    SHM_DOORBELL_WORDS = 63,
    SHM_MAX_PEERS = 64 * SHM_DOORBELL_WORDS,
    SHM_JOBS = 3,
};

/* In the summary: we have copying to do. */
#define SHM_OWN_DOORBELL (UINT64_C(1) << SHM_DOORBELL_WORDS)

/* Starts a segment. A peer rings by setting its bit in a word, then the word's in the summary. */
struct shm_head {
    _Alignas(VBUF_LINE) _Atomic uint64_t summary;
    _Atomic uint64_t words[SHM_DOORBELL_WORDS];
    _Alignas(VBUF_LINE) _Atomic bool armed;
    _Atomic bool would_help;     /* if woken; a hint, which is false while it copies */
    _Atomic bool lacks_receives; /* see struct vbuf_link */
    _Atomic bool was_left;       /* by a peer that has set `closed_by` without parting */
    /* Robust, and held by the owner's service thread, so the kernel marks it when that ends. */
    _Alignas(VBUF_LINE) pthread_mutex_t alive;
};

/* A copy that both processes may work on: its owner from the front, the peer from the back. */
struct shm_job {
    _Alignas(VBUF_LINE) _Atomic uint64_t unclaimed; /* the first part, and above it the end */
    _Atomic uint32_t helped;                        /* parts that the peer has finished */
    _Atomic bool helper_failed;                     /* one of those failed */
    bool owner_writes;
    _Atomic bool is_urgent;                        /* the peer's service thread helps too */
    uint64_t at_owner, at_helper, size, part_size; /* read only after claiming a part */
};

/* The part of a segment that one peer writes to. */
struct shm_inbox {
    char slots[VBUF_SLOTS][VBUF_SLOT_SIZE];
    struct vbuf_mailbox mailbox;
    _Atomic uint32_t posted[2];   /* data slots, and control slots */
    _Atomic uint64_t closed_by;   /* its socket, since the inbox may have passed to another peer */
    _Atomic uint32_t unclaimed;   /* its first request that neither side has taken */
    _Atomic uint32_t jobs_posted; /* so that a doorbell for a slot costs no look at the jobs */
    struct shm_job jobs[SHM_JOBS];
};

_Static_assert(sizeof(struct shm_inbox) == 4096, "inboxes fill pages of any size");

struct shm_address {
    uint64_t boot;    /* a hash of the kernel's boot id */
    uint64_t network; /* abstract sockets belong to a network namespace */
    uint64_t socket;
};

_Static_assert(sizeof(struct shm_address) <= VBUF_LINK_ADDRESS_SIZE, "an address has room for it");

enum shm_connect_kind { SHM_REQUEST, SHM_REPLY, SHM_REJECT };

/* All but a rejection come with the sender's segment. */
struct shm_connect_data {
    uint32_t version;
    uint32_t kind;
    uint32_t index;         /* the receiver's doorbell bit in the sender's segment */
    uint32_t request_index; /* in a reply or rejection: the index that the request gave */
    uint64_t secret;        /* of the passive side */
    uint64_t name;
    uint64_t socket;
    uint64_t inbox;
    uint64_t token, token_address; /* to try cross-memory attach on; 0 if it is not wanted */
};

/* Release: the peer sees what we wrote before it sees the doorbell. */
static inline void shm_ring_doorbell(struct shm_head *head, uint32_t index)
{
    atomic_fetch_or(&head->words[index / 64], UINT64_C(1) << index % 64);
    atomic_fetch_or(&head->summary, UINT64_C(1) << index / 64);
}

#endif
