/* What the check knows about the hosts, the rails between them and the results so far.
 * No MPI and no engine here: this decides who tests with whom. */
#ifndef VBUF_CTL_CHECK_FABRIC_H
#define VBUF_CTL_CHECK_FABRIC_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_PORTS = 16, MAX_RAILS = MAX_PORTS + 1, REASON_SIZE = 320, NOBODY = -1 };

/* These two travel between hosts as bytes. */
struct host_port {
    char name[72];              /* device:port */
    char network[56];           /* empty without an address */
    char unusable[REASON_SIZE]; /* empty if it works */
    char failure[REASON_SIZE];  /* why its first failed test failed */
    uint32_t mtu;
    uint32_t megabits;
    bool short_of_memlock;
};

struct host {
    char name[72];
    bool has_component;
    bool wants_verbs;
    bool wants_shm;
    char shm_failure[REASON_SIZE];
    uint64_t memlock; /* UINT64_MAX for no limit */
    int port_count;
    struct host_port ports[MAX_PORTS];
};

enum outcome { UNTESTED, PASSED, FAILED, CORRUPT, SKIPPED, PLANNED };

/* A test as its receiving end saw it. */
struct result {
    enum outcome outcome;
    float latency_us;
    float megabytes_per_s;
};

struct rail_member {
    struct host_port *port; /* NULL if the host has none on this rail */
    bool has_passed;
    int strikes;
};

/* One port of each host, or shared memory. */
struct rail {
    const char *name;
    const char *network;
    bool is_shm;
    bool has_passed;
    struct rail_member *members;
    struct result *results; /* [from][to]; only where the report is made */
};

struct fabric {
    struct host *hosts;
    int host_count;
    bool is_one_node; /* the "hosts" are two ranks of one node */
    struct rail rails[MAX_RAILS];
    int rail_count;
};

/* Groups the hosts' ports into rails. */
void fabric_find_rails(struct fabric *fabric, bool keep_results);
/* The two ranks of a one-node check share their node's ports and limits. */
int fabric_node_count(const struct fabric *fabric);
bool rail_serves(const struct rail *rail, int host);
struct result *fabric_result(const struct fabric *fabric, const struct rail *rail, int from,
                             int to);

/* Every pair meets in exactly one round, and a host has at most one partner in a round. */
int fabric_round_count(const struct fabric *fabric);
int fabric_partner(const struct fabric *fabric, int round, int host);
/* UNTESTED if one of the two is not on the rail, SKIPPED if one has been given up on. */
enum outcome fabric_plan(const struct rail *rail, int host, int partner);
/* Takes in what every host saw in a round. */
void fabric_record(struct fabric *fabric, struct rail *rail, int round, const struct result *seen);

#endif
