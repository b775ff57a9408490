/*
 * What `vbufctl top` reads. About once a second a rank's service thread rewrites a memfd with a
 * vbuf_status, its peers and a vbuf_match_status. It is found under /proc/PID/fd, which only the
 * owner and root can open. A reader retries until `generation` is even, and the same before and
 * after its read.
 */
#ifndef VBUF_STATUS_H
#define VBUF_STATUS_H

#include "util/common.h"

#define VBUF_STATUS_NAME "vbuf-status"
enum { VBUF_STATUS_VERSION = 1 };

enum vbuf_peer_state {
    VBUF_PEER_IDLE,
    VBUF_PEER_CONNECTING,
    VBUF_PEER_UP,
    VBUF_PEER_RECOVERING,
    VBUF_PEER_GONE
};

struct vbuf_peer_status {
    uint64_t name;
    char host[64];
    char device[32];           /* ours */
    uint32_t medium;           /* enum vbuf_medium */
    uint32_t state;            /* enum vbuf_peer_state */
    uint32_t ring;             /* whether we send through a ring */
    uint32_t transfers;        /* gets, puts and atomics that are not finished */
    uint64_t credits;          /* free slots, or with a ring its free bytes */
    uint64_t queued_sends;     /* with the PML's requests that wait for the peer, up to a limit */
    uint64_t oldest_send_ms;   /* how long the oldest of those has waited */
    uint64_t last_progress_ms; /* since anything was sent, acknowledged or received */
};

struct vbuf_status {
    uint32_t version; /* always first */
    uint32_t peers;   /* entries that follow; only peers that were ever contacted */
    uint64_t generation;
    uint64_t name;
    uint64_t written_ms; /* CLOCK_MONOTONIC: the ages count from here. Old if the rank is stopped */
    uint64_t last_poll_ms; /* since the program last polled or sent */
    uint64_t pinned_bytes, shared_bytes;
};

/* No peer has this name. An older rank may have left an entry where a newer one writes this. */
#define VBUF_MATCH_STATUS_MARK UINT64_C(0x6d617463fffffff0)
enum { VBUF_UNMATCHED_SHOWN = 8 };

struct vbuf_unmatched {
    uint32_t count, has_more;
    struct vbuf_unmatched_entry {
        uint32_t context;
        int32_t source, tag; /* -1 for any */
    } oldest[VBUF_UNMATCHED_SHOWN];
};

struct vbuf_match_status {
    uint64_t mark;
    struct vbuf_unmatched receives, messages;
};

struct vbuf_context;
void vbuf_status_publish(struct vbuf_context *context);

#endif
