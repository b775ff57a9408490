/* The engine's state, and what its files share. Everything here needs the lock. */
#ifndef VBUF_ENGINE_H
#define VBUF_ENGINE_H

#include "engine/wire.h"
#include "mem/cache.h"
#include "util/clock.h"
#include "util/handles.h"
#include "util/lock.h"

enum { VBUF_PORTS = VBUF_PORT_CONTROL + 1, VBUF_STRIPE_FROM = 256 * 1024 };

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

/*
 * Data records form a stream in each direction. A position in it advances by a cache line for a
 * slot, and by the record's span in a ring. Control records are counted apart, and always use
 * slots.
 */
struct vbuf_outgoing {
    uint64_t position;
    uint64_t limit; /* the message port may fill the ring up to here without asking */
    char *ring;     /* the peer's if the link is mapped, or else our shadow of it */
    uint32_t mask;
    uint32_t largest;  /* payload of one record: a slot's, or what was agreed for the ring */
    uint32_t overhead; /* what a ring record needs beyond its payload, before rounding */
    uint64_t acknowledged;
    uint64_t control, control_acknowledged;
    uint64_t posted;      /* shadow ring records from here on have not been given to the link */
    uint64_t ring_origin; /* data before this position went through slots */
    uint64_t ask_at;      /* the position at which to ask for a ring */
    uint32_t asked;       /* the size of ring that we await, or 0 */
    unsigned unposted_flags;
    uint32_t notification_window, notifications;
    uint64_t stall_told_at; /* the end of our last record with VBUF_MAY_STALL */
    struct vbuf_wait wait;  /* for credit */
    uint64_t notification_ends[VBUF_MAX_NOTIFICATIONS]; /* a notification's credit returns with its
                                                           data's */
};

struct vbuf_incoming {
    uint64_t position;
    char *ring;
    uint32_t mask, largest;
    uint64_t credit_due; /* before this position there is no need to look at credit */
    bool is_busy;        /* the last progress call found a record in the ring */
    bool withheld;       /* credit lags behind the position: see vbuf_credit_recount */
    bool owed;           /* the peer needs to hear of our credit now */
    uint64_t credit;     /* the position that we can acknowledge */
    uint64_t told;       /* the position that we have acknowledged */
    uint64_t mark;       /* acknowledge at once on reaching this */
    uint64_t announced;  /* ring records before this position are known to be whole */
    uint64_t control, control_told;
    uint32_t notification_window, untold_notifications;
    uint64_t stalls_at;    /* the end of its last record with VBUF_MAY_STALL, or 0 */
    struct vbuf_wait wait; /* for what follows that */
    size_t parked_bytes;
    struct vbuf_list pulls; /* that have not landed, in stream order */
    struct vbuf_block block;
};

enum vbuf_conn_state {
    VBUF_CONN_IDLE,
    VBUF_CONN_ACCEPTING,  /* it has called, and we have had nothing to send */
    VBUF_CONN_CONNECTING, /* we have asked the link to connect */
    VBUF_CONN_CONNECTED,
    VBUF_CONN_DOWN,   /* the link connects again, unless the peer has left or ended */
    VBUF_CONN_FAILED, /* the service thread closes it once that has been reported */
    VBUF_CONN_CLOSED,
};

/* What has been accepted and has not had its callback. */
struct vbuf_backlog {
    size_t send_bytes, transfers, atomics;
};

struct vbuf_peer {
    struct vbuf_context *context;
    struct vbuf_traffic *traffic; /* our link's counters, by route */
    bool mapped;
    bool self;
    enum vbuf_conn_state state;
    bool has_our_address;        /* it has called us */
    bool fin_received, fin_sent; /* each direction ends by itself */
    struct vbuf_outgoing out;
    struct vbuf_incoming in;
    struct vbuf_port ports[VBUF_PORTS];
    struct vbuf_conn conn;

    struct vbuf_list loans;     /* pool buffers that the peer is to pull, in stream order */
    struct vbuf_list transfers; /* ours that have something left to issue */
    struct vbuf_list pulls;   /* likewise; apart, since those may need the credit that these free */
    struct vbuf_list atomics; /* likewise; apart, since they must not wait for the target */
    struct vbuf_list streams; /* the peer's gets that we serve by copying */
    size_t pool_bytes;        /* in its outboxes and loans */
    size_t queued_sends, open_transfers;
    size_t registered_buffers; /* to it alone */
    struct vbuf_backlog backlog;
    uint64_t needless_wake_at; /* the latest that we sent */
    uint32_t needless_wakes;   /* of late; each doubles our patience */
    uint32_t pinned_chunks;    /* under way, each holding a registration */
    bool awaits_chunk;         /* the budget has no room until one of those ends */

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

struct vbuf_medium_state {
    struct vbuf_link *link; /* NULL if the medium is not in use */
    struct vbuf_pool pool;
    struct vbuf_buffer *landing; /* kept back, so that a pull can always land */
    bool landing_busy;
    size_t ring_bytes;
};

struct vbuf_context {
    struct vbuf_lock lock;
    _Atomic bool progressing; /* a thread is inside vbuf_progress, perhaps in a callback */
    bool polled;              /* since the service thread last looked */
    bool serving;             /* the service thread is at work: no callbacks */
    bool leaving;
    uint8_t busy_calls;
    bool output_moved;         /* in this round */
    bool has_pending_work;     /* something may be on one of the next four lists */
    struct vbuf_list ready;    /* ports with work, in order of arrival */
    struct vbuf_list sent;     /* buffers that await their callback */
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

    uint64_t away_from_us;     /* while output is queued: when the next progress call is overdue */
    pthread_t progress_thread; /* the one that is `progressing`, unless the lock is biased */
    struct vbuf_backlog backlog;
    size_t parked_bytes;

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

    struct vbuf_handles regions, transfers;
    struct vbuf_range *windows; /* the regions that are open to all peers */
};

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

static inline void vbuf_deliver(struct vbuf_peer *peer, uint8_t tag, char *bytes, size_t size)
{
    struct vbuf_context *context = peer->context;
    VBUF_ASSERT(context->progressing && !context->serving);
    bool suspended = vbuf_lock_suspend(&context->lock);
    context->callbacks.receive(context->callbacks.user, peer, tag, bytes, size);
    vbuf_lock_resume(&context->lock, suspended);
}

/* state.c */
void vbuf_peer_enter(struct vbuf_peer *peer, enum vbuf_conn_state state);

/* peer.c */
extern const struct vbuf_link_events vbuf_peer_events;
void vbuf_peer_contact(struct vbuf_peer *peer);
/* Its address has been filled in. */
void vbuf_peer_learn(struct vbuf_peer *peer);
void vbuf_peer_close(struct vbuf_peer *peer);
void vbuf_peers_destroy(struct vbuf_context *context);

/* failure.c: the next progress call reports it, and then the service thread closes the peer. */
void vbuf_peer_fail(struct vbuf_peer *peer, const char *cause);
/* For a rank of another job, which may long since have disconnected. Only a later use fails. */
void vbuf_peer_lose_quietly(struct vbuf_peer *peer, const char *cause);
void vbuf_peer_garbled(struct vbuf_peer *peer);
void vbuf_peer_left_early(struct vbuf_peer *peer);
void vbuf_fail(struct vbuf_context *context, const char *message);
void vbuf_out_of_memory(struct vbuf_context *context);

/* record.c: a record is placed, filled in and sealed; what is sealed is then flushed. */
char *vbuf_record_place(struct vbuf_peer *peer, enum vbuf_port_id port, size_t size);
void vbuf_record_seal(struct vbuf_peer *peer, enum vbuf_port_id port, enum vbuf_kind kind,
                      uint8_t tag, size_t size);
void vbuf_records_flush(struct vbuf_peer *peer);
/* Posts again what the peer lacks. False if its resume state is impossible. */
bool vbuf_records_replay(struct vbuf_peer *peer, struct vbuf_resume_state theirs);

/* send.c */
/* Sends a message of the engine's own, in two parts, or queues a copy of it. */
void vbuf_emit(struct vbuf_peer *peer, enum vbuf_port_id port, enum vbuf_tag tag, const void *head,
               size_t head_size, const void *body, size_t body_size);
int vbuf_outbox_drain(struct vbuf_peer *peer, struct vbuf_port *port);
int vbuf_loans_collect(struct vbuf_peer *peer);
void vbuf_buffer_put(struct vbuf_context *context, struct vbuf_buffer *buffer);

/* trial.c */
/* The trouble is NULL if the peer's host has answered. */
void vbuf_trial_end(struct vbuf_peer *peer, const char *trouble);
void vbuf_trials_destroy(struct vbuf_context *context);

/* backlog.c */
bool vbuf_is_in_callback(const struct vbuf_context *context);
void vbuf_backlog_add_send(struct vbuf_peer *peer, struct vbuf_buffer *buffer);
void vbuf_backlog_remove_send(const struct vbuf_buffer *buffer);
bool vbuf_backlog_refuses(const struct vbuf_peer *peer, enum vbuf_refusal refusal);
void vbuf_backlog_add_transfer(const struct vbuf_transfer *transfer);
void vbuf_backlog_remove_transfer(const struct vbuf_transfer *transfer);

/* receive.c */
void vbuf_slot_arrived(struct vbuf_conn *conn, char *bytes, size_t size);
/* Takes any record at the present position. False if it is garbled. */
bool vbuf_record_arrived(struct vbuf_peer *peer, uint64_t word, char *payload);
/* A message from ourselves. False if it has to wait until others have been delivered. */
bool vbuf_loop_back(struct vbuf_peer *peer, struct vbuf_port *port, uint8_t tag, const char *bytes,
                    size_t size);
int vbuf_inbox_deliver(struct vbuf_peer *peer, struct vbuf_port *port);
bool vbuf_inbox_has_whole(const struct vbuf_port *port);
/* Frees the arrivals that can never be delivered, or all of them. */
void vbuf_inbox_discard(struct vbuf_peer *peer, struct vbuf_port *port, bool all);
void vbuf_credit_recount(struct vbuf_peer *peer);

/* credit.c */
void vbuf_credit_owe(struct vbuf_peer *peer);
void vbuf_credit_pay(struct vbuf_peer *peer);
void vbuf_credit_read_mailbox(struct vbuf_peer *peer);
void vbuf_credit_notified(struct vbuf_conn *conn, uint32_t position);

/* A credit from a record's header. An old one is harmless; one for what we never sent is not. */
static inline bool vbuf_credit_accept(uint64_t *acknowledged, uint64_t sent, uint32_t credit)
{
    int32_t gain = vbuf_ahead(credit, *acknowledged);
    if (gain <= 0)
        return true;
    if (VBUF_UNLIKELY(*acknowledged + gain > sent))
        return false;
    *acknowledged += gain;
    return true;
}

/* Call after consuming data. Credit goes on its own only once a batch of it has built up. */
static inline void vbuf_credit_earn(struct vbuf_peer *peer, uint64_t batch)
{
    struct vbuf_incoming *in = &peer->in;
    if (VBUF_UNLIKELY(in->withheld))
        return;
    in->credit = in->position;
    if (VBUF_LIKELY(in->credit < in->credit_due))
        return;
    in->credit_due = vbuf_min(in->told + batch, in->told < in->mark ? in->mark : UINT64_MAX);
    if (in->credit >= in->credit_due)
        vbuf_credit_owe(peer);
}

/* Credit is to go as soon as everything before this position is consumed. */
static inline void vbuf_credit_promptly(struct vbuf_peer *peer, uint64_t position)
{
    peer->in.mark = vbuf_max(peer->in.mark, position);
    peer->in.credit_due = 0;
}

/* stall.c */
/* Output has been queued for the peer. */
void vbuf_stall_begin(struct vbuf_peer *peer);
/* The record at the present position, of that span, says VBUF_MAY_STALL. */
void vbuf_stall_expect(struct vbuf_peer *peer, uint64_t span);
bool vbuf_peer_may_be_stalled(const struct vbuf_peer *peer);
void vbuf_wake_arrived(struct vbuf_peer *peer);
void vbuf_wake_was_needless(struct vbuf_peer *peer);
/* Before the ready ports have their turn in a progress call, and after any turn. */
void vbuf_stalls_note_return(struct vbuf_context *context);
void vbuf_stalls_watch(struct vbuf_context *context);

/* grant.c */
void vbuf_ring_ask(struct vbuf_peer *peer);
bool vbuf_ring_asked(struct vbuf_peer *peer, const struct vbuf_ring_terms *terms);
bool vbuf_ring_granted(struct vbuf_peer *peer, const struct vbuf_ring_terms *terms);
void vbuf_rings_free(struct vbuf_peer *peer);

/* control.c: acts on a message of the control or copy port. False if it is garbled. */
bool vbuf_control_arrived(struct vbuf_peer *peer, uint8_t tag, const char *bytes, size_t size);
void vbuf_introduce(struct vbuf_peer *peer);
void vbuf_send_fin_when_drained(struct vbuf_peer *peer);

/* transfer.c */
void vbuf_transfer_queue(struct vbuf_peer *peer, struct vbuf_transfer *transfer);
int vbuf_transfers_advance(struct vbuf_peer *peer);
void vbuf_transfer_finish(struct vbuf_transfer *transfer);
void vbuf_chunk_transferred(struct vbuf_rdma *rdma, enum vbuf_outcome outcome);

/* emulated.c: transfers that the target's CPU carries out. Those that receive tell if all is well.
 */
bool vbuf_emulated_issue(struct vbuf_transfer *transfer);
int vbuf_streams_advance(struct vbuf_peer *peer);
void vbuf_streams_discard(struct vbuf_peer *peer);
bool vbuf_emulated_atomic(struct vbuf_peer *peer, const struct vbuf_request *request);
bool vbuf_emulated_fetch(struct vbuf_peer *peer, const struct vbuf_request *request);
bool vbuf_emulated_answer(struct vbuf_peer *peer, const struct vbuf_answer *answer);
bool vbuf_emulated_store(struct vbuf_peer *peer, const struct vbuf_rma_range *range,
                         const char *bytes, size_t size);
bool vbuf_emulated_fetched(struct vbuf_peer *peer, const struct vbuf_rma_range *range,
                           const char *bytes, size_t size);
void vbuf_emulated_locally(struct vbuf_transfer *transfer);

/* region.c */
/* Registered memory that a peer asks for. NULL, with the peer failed, if it has no right to it. */
void *vbuf_region_reach(struct vbuf_peer *peer, uint32_t region, uint64_t address, uint64_t size,
                        enum vbuf_access access);
void vbuf_regions_destroy(struct vbuf_context *context);

/* progress.c */
bool vbuf_port_has_output(const struct vbuf_peer *peer, const struct vbuf_port *port);
/* Parks what is left in the ring of a peer that is about to be closed. */
void vbuf_ring_drain(struct vbuf_peer *peer);
/* One round of all traffic that needs no callback. */
int vbuf_progress_quietly(struct vbuf_context *context);

/* service.c, status.c */
bool vbuf_service_prepare(struct vbuf_context *context);
bool vbuf_service_start(struct vbuf_context *context);
void vbuf_service_stop(struct vbuf_context *context);
void vbuf_service_unlock(struct vbuf_link *link);
void vbuf_service_relock(struct vbuf_link *link);
/* Has it look soon at `summoned` and `reminded`. */
void vbuf_service_call(struct vbuf_context *context);
void vbuf_status_publish(struct vbuf_context *context);

#endif
