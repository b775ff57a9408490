/* What the parts of the simulated device share. Each object starts with its public structure. */
#ifndef SIM_DEVICE_H
#define SIM_DEVICE_H

#include "fabric.h"

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

enum {
    SIM_MAX_PRIVATE_DATA = 196,
    SIM_MAX_WRITE_PIECES = 4,
    SIM_PKEY = 0x8001,
    SIM_FIRST_SERVICE = 32768
};

struct sim_event {
    union {
        struct rdma_cm_event cm;
        struct ibv_async_event async;
    };
    void *subject; /* the end, queue pair or CQ whose destruction withdraws the event */
    TAILQ_ENTRY(sim_event) link;
    uint8_t private_data[SIM_MAX_PRIVATE_DATA];
};

struct sim_events {
    TAILQ_HEAD(, sim_event) queue;
    struct sim_node *node;
    int fd; /* readable while the queue holds an event; -1 without threads */
};

struct sim_device {
    struct ibv_context context; /* librdmacm's, which all its users share */
    struct ibv_device device;
    const struct sim_profile *profile;
    struct sim_node *node;
    struct sim_port *ports;
    uint8_t port_count;
    LIST_HEAD(, sim_opened) opened;
};

/* From ibv_open_device. Each gets its own copy of the ports' events. */
struct sim_opened {
    struct ibv_context context;
    struct sim_events events;
    LIST_ENTRY(sim_opened) link;
};

struct sim_pd {
    struct ibv_pd pd;
    long users;
};

struct sim_completion {
    struct ibv_wc wc;
    struct sim_end *end;
    uint64_t frees_sends; /* polling it frees the send slots up to this serial number */
    bool frees_receive;
};

struct sim_cq {
    struct ibv_cq cq;
    struct sim_completion *entries; /* a ring that grows on demand up to cq.cqe */
    int first, count, allocated;
    enum { SIM_UNARMED, SIM_ARMED_SOLICITED, SIM_ARMED } armed;
    long users, unacknowledged;
};

/* A send request is in its queue until it completes, and on the wire until it has landed. */
struct sim_request {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
    uint64_t serial;
    int holders;
    bool done;
    int pieces_left;
    struct sim_piece {
        uint32_t offset, length;
    } pieces[SIM_MAX_WRITE_PIECES];
    STAILQ_ENTRY(sim_request) in_queue, in_transit;
    char payload[];
};
STAILQ_HEAD(sim_requests, sim_request);

struct sim_receive {
    uint64_t wr_id;
    struct ibv_sge sge;
    STAILQ_ENTRY(sim_receive) link;
};

struct sim_batch {
    bool is_open;
    struct ibv_send_wr wr;
    struct ibv_sge sge;
};

struct sim_qp {
    union {
        struct ibv_qp qp;
        struct ibv_qp_ex extended;
    };
    uint64_t send_ops; /* all that it may post, if it has the ibv_wr_* calls */
    struct sim_batch batch;
    struct sim_end *end;
    struct ibv_qp_cap cap;
    bool signals_all, has_received, has_refused_atomic;
    struct sim_requests queue, reads; /* reads: those the responder has yet to answer */
    struct sim_request *unsent;
    STAILQ_HEAD(, sim_receive) receives;
    uint64_t sends_posted, sends_freed;
    uint32_t receives_held;
    int reads_out;
};

enum sim_cm_message { SIM_NOTHING, SIM_ADDRESS, SIM_ROUTE, SIM_REQUEST, SIM_REPLY, SIM_READY };

/* An rdma_cm id with its half of a connection. Its memory lasts until sim_reset(). */
struct sim_end {
    struct rdma_cm_id id;
    struct sim_node *node;
    struct sim_port *port;
    struct sim_end *peer;
    enum {
        SIM_IDLE,
        SIM_LISTENING,
        SIM_RESOLVING,
        SIM_ADDRESSED,
        SIM_ROUTED,
        SIM_CONNECTING,
        SIM_ASKED,
        SIM_ACCEPTED,
        SIM_CONNECTED,
        SIM_CLOSED
    } state;
    bool passive, rejects, destroyed;
    enum sim_cm_message outgoing;
    bool closing;         /* a rejection or disconnection follows `outgoing` */
    uint64_t cm_deadline; /* 0: not waiting */
    struct rdma_conn_param param;
    uint8_t private_data[SIM_MAX_PRIVATE_DATA];
    struct sim_options options;
    long unacknowledged, unfetched;
    uint64_t route_due; /* when the subnet manager answers; 0 if it has not been asked */
    struct ibv_sa_path_rec path;

    struct sim_requests wire;
    struct sim_request *in_adapter; /* a write to us that is acknowledged, and not yet in memory */
    uint64_t wire_deadline;

    enum { SIM_RESTING, SIM_RUNNABLE, SIM_WAITING } activity;
    LIST_ENTRY(sim_end) of_node;
};

/* Holds the device's lock to the end of the block. */
#define SIM_LOCKED() __attribute__((cleanup(sim_unlock), unused)) const bool locked = sim_lock()
bool sim_lock(void);
void sim_unlock(const bool *locked);

/* fabric.c */
struct sim_end *sim_end_create(struct sim_node *node);
void sim_wake(struct sim_end *end);
struct sim_port *sim_port_at(struct sim_node *from, const struct sockaddr *address);
bool sim_path_works(const struct sim_port *from, const struct sim_port *to);
bool sim_call_fails(struct sim_node *node);
struct sim_node *sim_first_of_host(const struct sim_node *node);

/* events.c */
void sim_events_open(struct sim_events *events, struct sim_node *node);
void sim_events_close(struct sim_events *events);
struct sim_event *sim_events_add(struct sim_events *events, void *subject);
struct sim_event *sim_events_take(struct sim_events *events);
void sim_events_withdraw(struct sim_events *events, const void *subject);

/* devices.c; each object counts towards its node's leaks. */
void *sim_create_object(struct ibv_context *context, size_t size);
int sim_destroy_object(struct ibv_context *context, void *object);

/* memory.c */
void sim_forget_regions(void);
size_t sim_whole_pages(const void *address, size_t length);
bool sim_lock_pages(struct sim_node *node, size_t *account, size_t bytes);
void *sim_local_memory(const struct ibv_pd *pd, const struct ibv_sge *sge, unsigned access);
const char *sim_remote_fault(const struct ibv_pd *pd, const struct sim_request *request);
bool sim_is_relaxed(const struct sim_request *request);

/* completion_queue.c */
void sim_complete(struct ibv_cq *cq, struct sim_completion completion, bool solicited);
void sim_purge_completions(struct ibv_cq *cq, const struct sim_end *end);
extern const struct ibv_context_ops sim_context_ops;

/* queue_pair.c */
void sim_dma(void *to, const void *from, size_t length);
void sim_request_release(struct sim_request *request);
void sim_complete_send(struct sim_qp *qp, struct sim_request *request, enum ibv_wc_status status);
int sim_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int sim_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
void sim_qp_fail(struct sim_end *end, enum ibv_wc_status status);
void sim_drop_wire(struct sim_end *end);
bool sim_drain_adapter(struct sim_end *end);

/* data_path.c; false if nothing could be done. */
bool sim_data_step(struct sim_end *end);

/* cm.c */
void sim_hang_up(struct sim_end *end);
void sim_stream_broke(struct sim_end *end);

/* cm_kernel.c */
bool sim_cm_step(struct sim_end *end);

static inline struct sim_device *sim_device_of(struct ibv_context *context)
{
    return (struct sim_device *)context;
}

static inline struct sim_node *sim_node_of(struct ibv_context *context)
{
    return sim_device_of(context)->node;
}

static inline struct sim_qp *sim_qp_of(const struct sim_end *end)
{
    return (struct sim_qp *)end->id.qp;
}

/* The port number: at one place in both IP families, and at the end of a service id. */
static inline in_port_t *sim_service_of(const struct sockaddr *address)
{
    if (address->sa_family == AF_IB)
        return (in_port_t *)&((struct sockaddr_ib *)address)->sib_sid + 3;
    return &((struct sockaddr_in *)address)->sin_port;
}

/* Each node of a host has its own range of port numbers. */
static inline unsigned sim_services_per_node(void)
{
    return SIM_FIRST_SERVICE / sim.nodes_per_host;
}

static inline bool sim_is_infiniband(const struct sim_end *end)
{
    return end->port->spec.profile->medium == SIM_INFINIBAND;
}

static inline bool sim_is_atomic(const struct ibv_send_wr *wr)
{
    return wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

/* An atomic travels and is answered as a read is. */
static inline bool sim_fetches(const struct ibv_send_wr *wr)
{
    return wr->opcode == IBV_WR_RDMA_READ || sim_is_atomic(wr);
}

static inline bool sim_is_iwarp(const struct sim_end *end)
{
    return end->port->spec.profile->medium == SIM_IWARP;
}

#endif
