/* The state of one engine. All modules share it, and everything in it needs the lock. */
#ifndef VBUF_CONTEXT_H
#define VBUF_CONTEXT_H

#include "engine/vbuf.h"
#include "mem/cache.h"
#include "util/handles.h"
#include "util/lock.h"

/* What has been accepted and has not had its callback. */
struct vbuf_backlog {
    size_t send_bytes, transfers, atomics;
};

struct vbuf_spares {
    struct vbuf_list messages;
    size_t bytes;
};

struct vbuf_medium_state {
    struct vbuf_link *link; /* NULL if the medium is not in use */
    struct vbuf_pool pool;
    struct vbuf_buffer *landing; /* kept back, so that a pull can always land */
    bool landing_busy;
};

struct vbuf_context {
    struct vbuf_lock lock;
    _Atomic bool progressing; /* a thread is inside vbuf_progress, perhaps in a callback */
    bool was_polled;          /* since the service thread last looked */
    bool serving;             /* the service thread is at work: no callbacks */
    uint8_t busy_calls;
    uint8_t calls_until_work; /* if not 0, `ready` has a port that can wait for so many */
    bool output_moved;        /* in this round */
    bool awaits_pieces;       /* likewise: from a node mate that has answered within microseconds */
    bool has_pending_work;    /* something may be on one of the next four lists */
    struct vbuf_list ready;   /* ports with work, in order of arrival */
    struct vbuf_list sent;    /* buffers that await their callback */
    struct vbuf_list finished; /* transfers that do */
    struct vbuf_list failures; /* peers that do */
    const char *own_failure;   /* likewise, with no peer to blame */
    char *notice;              /* likewise */
    bool own_failure_reported, notice_is_due;
    bool peers_to_close;
    bool has_refused; /* a send, since the backlog was last empty */
    const _Atomic uint64_t *doorbells[VBUF_MEDIA];
    struct vbuf_link *links[VBUF_MEDIA + 1]; /* those in use, then NULL */
    struct vbuf_peer **rings;                /* peers that have a ring here, then NULL */
    struct vbuf_callbacks callbacks;
    struct vbuf_counters *counters;
    struct vbuf_list finished_requests; /* that await their callback */
    _Atomic bool has_finished_requests; /* perhaps; read without the lock */
    struct vbuf_match_queue posted, unexpected;
    struct vbuf_spares spares[2]; /* for small unexpected messages, and for others */
    size_t large_receives;        /* at least as many as are posted, and may have been left */

    uint64_t away_from_us;     /* while output is queued: when the next progress call is overdue */
    pthread_t progress_thread; /* the one that is `progressing`, unless the lock is biased */
    struct vbuf_backlog backlog;
    size_t parked_bytes;
    struct vbuf_list failed_requests; /* not finished until the cause has been reported */
    struct vbuf_list ring_uses;
    uint64_t ring_clock;  /* orders what is seen of them */
    uint64_t slots_taken; /* data slots, from all peers */

    struct vbuf_medium_state media[VBUF_MEDIA];
    struct vbuf_caches caches;
    struct vbuf_monitor *hook_monitor;
    struct vbuf_list peers;
    void *peers_by_name; /* a tsearch tree */
    void *verdicts;      /* another, of trials by host */
    struct vbuf_config config;
    struct vbuf_link_host host;
    struct vbuf_address address;

    pthread_t service_thread;
    uint64_t last_service_at, last_poll_at, next_tidy_at;
    uint64_t sends_at_status; /* UINT64_MAX if some were queued then */
    uint64_t messages_at_service;
    unsigned service_patience;
    bool service_running;
    _Atomic bool service_stopping;
    bool service_is_near; /* it comes within a few milliseconds without being woken */
    bool is_alone;        /* it stands in for a program that is outside MPI */
    bool met_program;     /* it had to wait for the program to leave the engine */
    bool summoned;        /* the program is known to have left work behind */
    bool reminded;        /* it may have */
    int status_fd;
    uint64_t status_generation;

    struct vbuf_handles regions, transfers, requests;
    struct vbuf_range *windows; /* the regions that are open to all peers */
};

#endif
