/* A job of many ranks in one process: the real engine and verbs link over the simulated fabric. */
#ifndef SIM_JOB_H
#define SIM_JOB_H

#include "device/fabric.h"
#include "engine/vbuf.h"

enum { SECONDS = 1000, KIB = 1024, MIB = 1024 * 1024 };

struct rank {
    int index;
    struct sim_node *node;
    struct vbuf_config config;
    struct vbuf_callbacks callbacks;
    struct vbuf_counters counters;
    struct vbuf_address address;
    struct vbuf_context *context; /* NULL before it opens and after it closes */
    char host[16];

    uint64_t computes_until; /* only its service thread runs */
    uint64_t stopped_until;  /* nothing of it runs */
    uint64_t service_due, serviced_at;
    uint64_t clock; /* as the service thread keeps it: all but stands still during a stop */
    bool leaving;

    long awaited; /* operations that keep a correct program from leaving */
    struct slot *free_slots;
    struct tally *tally;

    bool may_lose_peers;
    int failures, notices, warnings, failed_transfers, failed_requests;
    char message[2 * VBUF_TEXT_SIZE]; /* the last of them */
};

struct job {
    struct rank *ranks;
    int size;
    int skipped, unborn; /* so many after the first rank, and at the end, get no turns */
    long outstanding;
    unsigned reply_percent;  /* of messages, answered from within the callback */
    unsigned parting_breaks; /* queue pairs to break while the ranks leave */
    size_t largest_transfer;
    uint64_t spent_ns, step_ns;         /* the finest clock is ahead, and gains with each reading */
    uint64_t waited_us;                 /* by calls that spin */
    unsigned readings;                  /* of the coarser clock, since `entered` was */
    struct rank *entered, *runs_beside; /* the second makes progress while another's call spins */
    bool has_default_routes;            /* through their first interface, to nowhere */
    bool read_only_sources;             /* for one transfer at a time */
    bool has_tagged_traffic;
    bool is_relayed;                         /* its tagged messages take no link */
    bool sweeps;                             /* ranks receive whatever tagged message they find */
    enum { NEAR, DISTANT, MOVING } distance; /* of node mates' cores */
};
extern struct job job;

#define EACH_RANK(each) \
    for (struct rank * (each) = job.ranks; (each) < job.ranks + job.size; (each)++)

/* ---- job.c ---- */

void job_create(int size);
/* Closes what is still open, and checks that nothing is left on any device. */
void job_destroy(void);
/* Gives a rank its host and its default parameters. */
void rank_place(struct rank *rank, const struct sim_port_spec *ports, int count);
bool rank_try_open(struct rank *rank);
void rank_open(struct rank *rank);
void rank_close(struct rank *rank);
/* Creates a job of ranks that are all alike, and opens them. */
void job_start(int size, const struct sim_port_spec *ports, int count);
/* The seed picks a kind of device, or with ON_SHM shared memory. The first leaves them unopened. */
enum { ON_SHM = SIM_PROFILES };
void job_place_alike(int size, uint64_t seed);
void job_start_alike(int size, uint64_t seed);
struct sim_port_spec plain_port(int profile, int network, int gbps);
/* Its last message has to have that word. */
void require_mention(const struct rank *rank, const char *word);

/* The rank's context, for a call that the rank makes. */
struct vbuf_context *rank_enter(struct rank *rank);
bool rank_is_in_mpi(const struct rank *rank);
/* Each gives the rank a turn if it could run now, and returns whether anything happened. */
bool rank_progress(struct rank *rank);
bool rank_service(struct rank *rank);

/* Runs everything until all is still, without time passing. */
void job_settle(void);
void job_run_for(uint64_t ms);
/* Runs until every operation has completed; not doing so in time is a deadlock. */
void job_complete(uint64_t limit_ms);
/* Ranks leave as soon as a correct program might, and close as soon as the engine lets them. */
void job_finish(void);

/* ---- buffers.c ---- */

size_t any_size(size_t most);
const char *some_noise(size_t size);
/* Room for `job.largest_transfer` bytes. */
struct slot *take_slot(struct rank *rank);
/* Fences and fills a range of the slot. */
char *lay_out(const struct slot *slot, const char *bytes, size_t size, size_t alignment);
/* Checks the fences. */
void give_slot(struct rank *rank, struct slot *slot, const void *range, size_t size);
bool is_transfer_memory(const void *address);
void buffers_reset(void);

/* ---- node_mates.c: for ranks on the shared-memory link; others are left alone ---- */

/* Replaces what the link would learn from this machine's processor, so that a seed repeats. */
void mate_follow_job(const struct rank *rank);
/* Whether its service thread would wake for one of its sockets. */
bool mate_is_called(const struct rank *rank);
/* Lets go of the mutex by which its mates know that it lives. */
void mate_end_thread(const struct rank *rank);

/* ---- traffic.c: messages that check themselves ---- */

void traffic_reset(void);
void traffic_on_receive(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size);
void traffic_on_sent(void *user, struct vbuf_buffer *buffer);
void traffic_print_outstanding(void);

void count_awaited(struct rank *rank, int change);
struct vbuf_peer *peer_of(struct rank *rank, const struct rank *other);
void send_message(struct rank *from, struct rank *to, enum vbuf_port_id port, size_t size);
void start_any_operation(struct rank *from, struct rank *to);
/* Small messages to and fro, run to completion. */
void greet(struct rank *a, struct rank *b, int rounds);

/* ---- transfers.c: gets, puts and atomics that check themselves ---- */

void transfers_reset(void);
void transfers_close(struct rank *rank);
void transfers_print_outstanding(void);

/* A get, a put, or an atomic on a word of its own. */
void start_transfer(struct rank *from, struct rank *to, enum vbuf_opcode opcode, size_t size);
/* Adds 1 to the word that all ranks share at `to`. No two may fetch the same value. */
void add_to_tally(struct rank *from, struct rank *to);

/* These run to completion. */
/* Gets and puts of the largest size. */
void move_bulk(struct rank *from, struct rank *to);
/* The percentage of those that one of `from`'s ports carries, once all rails are connected. */
int share_of_bulk(struct rank *from, struct rank *to, const struct sim_port *port);

#endif
