/* The strict simulated fabric, as a test drives it. The files of this folder define the symbols of
 * libibverbs and librdmacm. Nothing moves until sim_step(), and every choice comes from the seed.
 * A call that real hardware would punish ends the test through sim_fail(). */
#ifndef SIM_FABRIC_H
#define SIM_FABRIC_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/socket.h>

enum { SIM_MAX_PORTS = 8 };
enum sim_medium { SIM_INFINIBAND, SIM_ROCE, SIM_IWARP };

struct sim_profile {
    const char *name;
    enum sim_medium medium;
    uint32_t max_inline;
    uint32_t max_message;
    int max_cqe;
    int max_read_depth;
    bool trims_inline;     /* grants less inline space than asked for, instead of failing */
    bool purges_cq;        /* destroying a queue pair removes its completions */
    bool sends_pass_reads; /* a later send may complete before an earlier read */
    bool has_posting_api;  /* ibv_wr_* */
    bool hides_refusals;   /* a request that the peer turns down is only flushed */
};

enum {
    SIM_MLX5_IB,
    SIM_MLX5_ROCE,
    SIM_IRDMA_ROCE,
    SIM_BNXT_RE,
    SIM_RXE,
    SIM_MEAGRE,
    SIM_IRDMA_IWARP,
    SIM_CXGB4,
    SIM_SIW,
    SIM_PROFILES
};
extern const struct sim_profile sim_profiles[SIM_PROFILES];

struct sim_port_spec {
    const struct sim_profile *profile;
    int network; /* ports reach each other when they are on one network; also the IP subnet */
    int cable;   /* a port with another cable number has the subnet's address, but is cut off */
    int gbps;    /* 2, 10, 25, 50, 100 or 200 */
    sa_family_t family;           /* AF_UNSPEC: no IP address */
    bool second_port;             /* of the previous port's device */
    enum ibv_atomic_cap atomics;  /* of its device */
    bool same_address_everywhere; /* like a container bridge */
};

struct sim_port {
    struct sim_port_spec spec;
    struct sim_node *node;
    struct sim_device *device;
    uint8_t number;
    bool down; /* the host knows; set it with sim_port_set_down() */
    bool cut;  /* packets vanish and nobody is told */
    char interface[16];
    struct sockaddr_storage address, netmask;
    struct sockaddr_storage gid; /* on InfiniBand, as AF_IB has it */
    uint16_t lid;
    bool is_misaddressed;   /* ARP sends its address's requests to a port that has no listener */
    uint64_t payload_bytes; /* moved by requests posted here */
    uint64_t relaxed_bytes; /* written to or read from regions here with relaxed ordering */
};

struct sim_options {
    uint8_t service_level, traffic_class, ack_timeout, retry_count;
};

/* One process. Those of a host share its addresses and its queue pairs, and nothing else. */
struct sim_node {
    int index;
    int port_count;
    struct sim_port ports[SIM_MAX_PORTS];
    LIST_HEAD(, sim_end) ends;
    uint16_t last_service;
    bool killed;
    bool may_block;               /* its rank is closing, so nobody waits for the engine's lock */
    struct sim_options last_call; /* of the connection that it last asked for */

    unsigned failure_percent; /* of the calls that can fail for want of resources */
    size_t memlock_limit;
    int max_backlog;      /* of connection requests, as net.rdma_ucm.max_backlog */
    bool refuses_atomics; /* when they are posted, whatever its devices advertise */
    const char *read_only;
    size_t read_only_length;
    /* These may change what it sends: payloads and immediate data, and rdma_cm's private data. */
    void (*tamper)(void *bytes, size_t size);
    void (*tamper_with_greeting)(void *bytes, size_t size);

    size_t registered_bytes, queue_bytes, peak_locked_bytes;
    long objects, queue_pairs, completion_queues; /* alive now */
    long host_queue_pairs;                        /* in its host's first node */
    long events;                                  /* unread, on any channel */
    uint64_t batches;                             /* posted by ibv_wr_complete */
    uint64_t control_calls;                       /* those that would enter the kernel */
};

struct sim_world {
    uint64_t now_ms;
    bool threaded;              /* take a lock in every call, and give channels real descriptors */
    bool has_liar;              /* a request that the peer turns down only breaks the connection */
    bool trace;                 /* print every event */
    int nodes_per_host, max_qp; /* set them before the first node is made */
    int max_mr;                 /* that devices advertise */
    long queue_pairs_refused;
    /* The subnet manager answers in turn, also queries whose askers have given up. */
    struct {
        uint64_t ms_per_query, busy_until, queries;
        int dead_network;
    } manager;
    /* Runs as that address is registered, or with NULL in rdma_create_qp and rdma_resolve_route. */
    void (*during_slow_call)(const void *address);
};
extern struct sim_world sim;

/* Whose code is running. Calls that take no object, such as getifaddrs(), answer for it. */
extern _Thread_local struct sim_node *sim_caller;

/* Frees all nodes and starts a new world. */
void sim_reset(uint64_t seed);
struct sim_node *sim_node_create(const struct sim_port_spec *ports, int count);

/* Does one piece of the fabric's work, picked at random. False if there is none until time passes.
 */
bool sim_step(void);
void sim_advance(uint64_t ms);

void sim_port_set_down(struct sim_port *port, bool down);
/* The pages are replaced: the regions that hold any of them must not be used again. */
void sim_release_pages(const void *base, size_t size);
/* Fails one of the node's connected queue pairs. False if it has none. */
bool sim_break_queue_pair(struct sim_node *node);
/* What the kernel does after SIGKILL. The node's objects stay valid, so that they can be freed. */
void sim_kill(struct sim_node *node);

/* Uniform in [0, bound). */
uint64_t sim_random(uint64_t bound);
bool sim_chance(unsigned percent);
void *sim_alloc(size_t size);
void sim_trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void sim_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define SIM_REQUIRE(condition, ...) ((condition) ? (void)0 : sim_fail(__VA_ARGS__))

#endif
