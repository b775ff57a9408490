#include "tools/check/diagnosis.h"

#include "tools/text.h"

#include <math.h>
#include <stdlib.h>

#define PATH_FIX \
    "look at the cable, the switch port, the route and the firewall; try ping and rping"
#define CORRUPT_FIX "take the adapters and memory involved out of service, and report this"

/* One rail under examination. */
struct inquiry {
    const struct fabric *fabric;
    const struct rail *rail;
    struct finding **findings;
    struct tally whole;
    bool *blamed;
};

static int compare_doubles(const void *one, const void *other)
{
    double a = *(const double *)one, b = *(const double *)other;
    return (a > b) - (a < b);
}

struct spread spread_of(double *values, size_t count)
{
    if (count == 0)
        return (struct spread){NAN, NAN, NAN};
    qsort(values, count, sizeof *values, compare_doubles);
    return (struct spread){values[0], values[count / 2], values[count - 1]};
}

struct tally tally_results(const struct fabric *fabric, const struct rail *rail, int host)
{
    size_t hosts = fabric->host_count, passed = 0;
    size_t count = host == EVERY_HOST ? hosts * hosts : 2 * hosts;
    double *latencies = scratch(2 * count, sizeof(double)), *bandwidths = latencies + count;
    struct tally tally = {0};
    for (size_t i = 0; i < count; i++) {
        const struct result *result = host == EVERY_HOST ? &rail->results[i]
                                      : i < hosts
                                          ? fabric_result(fabric, rail, host, (int)i)
                                          : fabric_result(fabric, rail, (int)(i - hosts), host);
        tally.outcomes[result->outcome]++;
        if (result->outcome == PASSED) {
            latencies[passed] = result->latency_us;
            bandwidths[passed++] = result->megabytes_per_s;
        }
    }
    tally.latency_us = spread_of(latencies, passed);
    tally.megabytes_per_s = spread_of(bandwidths, passed);
    return tally;
}

int count_served_hosts(const struct fabric *fabric, const struct rail *rail)
{
    int count = 0;
    for (int host = 0; host < fabric->host_count; host++)
        count += rail_serves(rail, host);
    return count;
}

static bool has_usable_port(const struct host *host)
{
    for (int i = 0; i < host->port_count; i++)
        if (!*host->ports[i].unusable)
            return true;
    return false;
}

static void report(const struct inquiry *inquiry, enum severity severity, const char *kind,
                   int host, const char *problem, const char *fix)
{
    const char *name = host == NOBODY ? NULL : inquiry->fabric->hosts[host].name;
    findings_add(inquiry->findings, severity, kind, name,
                 format("%s: %s", inquiry->rail->name, problem), fix);
    if (host != NOBODY)
        inquiry->blamed[host] = true;
}

static const char *failure_of(const struct inquiry *inquiry, int host)
{
    return inquiry->rail->is_shm ? inquiry->fabric->hosts[host].shm_failure
                                 : inquiry->rail->members[host].port->failure;
}

/* A port that is down on most hosts is a spare, unless a host has no other. */
static void examine_absent_host(const struct inquiry *inquiry, int index, bool rail_is_common)
{
    const struct host *host = &inquiry->fabric->hosts[index];
    const struct host_port *port = inquiry->rail->members[index].port;
    if (port && !port->short_of_memlock && (rail_is_common || !has_usable_port(host)))
        report(inquiry, FAULT, "port_unusable", index, port->unusable,
               "'vbufctl info' on that host says what the port needs");
    if (!port && rail_is_common && host->port_count > 0)
        report(inquiry, FAULT, "port_missing", index, "this host has no port on the rail",
               NO_DEVICE_FIX);
}

/* It may as well be a dead switch, so it is not passed over in silence. */
static void mention_spare(const struct inquiry *inquiry, int nodes)
{
    int idle = 0;
    for (int host = 0; host < nodes; host++) {
        const struct host_port *port = inquiry->rail->members[host].port;
        idle += port && *port->unusable && !port->short_of_memlock && !inquiry->blamed[host];
    }
    if (idle)
        report(inquiry, WARNING, "port_unusable", NOBODY,
               format("unusable on %d of %d hosts, so taken for a spare", idle, nodes),
               "if it is one, name it in btl_vbuf_if_exclude; if not, look at its switch");
}

static const char *cause_of_slowness(const struct host_port *port, const struct host_port *typical)
{
    if (port->megabits < typical->megabits)
        return format("its link runs at %g Gb/s, not %g", port->megabits / 1e3,
                      typical->megabits / 1e3);
    if (port->mtu < typical->mtu)
        return format("its MTU is %u, not %u", port->mtu, typical->mtu);
    return "its link rate and MTU are normal, so suspect packet loss, the PCIe slot or other load";
}

/* With fewer than three hosts on a rail nothing tells which end of a pair is to blame. */
static void examine_hosts(const struct inquiry *inquiry)
{
    int hosts = inquiry->fabric->host_count;
    size_t measured = 0;
    struct tally *tallies = scratch(hosts, sizeof *tallies);
    double *bandwidths = scratch(hosts, sizeof *bandwidths);
    for (int host = 0; host < hosts; host++) {
        tallies[host] = tally_results(inquiry->fabric, inquiry->rail, host);
        if (tallies[host].outcomes[PASSED])
            bandwidths[measured++] = tallies[host].megabytes_per_s.median;
    }
    double median = spread_of(bandwidths, measured).median;
    const struct host_port *typical = NULL;
    for (int host = 0; host < hosts && !typical; host++)
        if (tallies[host].megabytes_per_s.median >= median)
            typical = inquiry->rail->members[host].port;

    for (int host = 0; host < hosts; host++) {
        const int *outcomes = tallies[host].outcomes;
        const struct host_port *port = inquiry->rail->members[host].port;
        double bandwidth = tallies[host].megabytes_per_s.median;
        if (outcomes[CORRUPT] > 2)
            report(inquiry, FAULT, "corrupt", host, "wrong data arrived with several hosts",
                   CORRUPT_FIX);
        else if (!outcomes[PASSED] && outcomes[FAILED] > 2)
            report(inquiry, FAULT, "unreachable", host,
                   format("no other host reaches it: %s", failure_of(inquiry, host)), PATH_FIX);
        else if (port && typical && bandwidth < median / 2)
            report(inquiry, FAULT, "slow", host,
                   format("%.0f MB/s where the median is %.0f: %s", bandwidth, median,
                          cause_of_slowness(port, typical)),
                   "compare 'vbufctl info' and 'rdma statistic' there with another host's");
    }
}

static void examine_pair(const struct inquiry *inquiry, int one, int other)
{
    const struct fabric *fabric = inquiry->fabric;
    const struct result *there = fabric_result(fabric, inquiry->rail, one, other);
    const struct result *back = fabric_result(fabric, inquiry->rail, other, one);
    const char *a = fabric->hosts[one].name, *b = fabric->hosts[other].name;
    double slower = there->megabytes_per_s < back->megabytes_per_s ? there->megabytes_per_s
                                                                   : back->megabytes_per_s;
    if (there->outcome == CORRUPT || back->outcome == CORRUPT)
        report(inquiry, FAULT, "corrupt", NOBODY,
               format("wrong data arrived between %s and %s", a, b), CORRUPT_FIX);
    else if (there->outcome == FAILED || back->outcome == FAILED)
        report(inquiry, FAULT, "unreachable", NOBODY,
               format("%s and %s do not reach each other: %s", a, b,
                      failure_of(inquiry, back->outcome == FAILED ? one : other)),
               PATH_FIX);
    else if (there->outcome == PASSED && slower < inquiry->whole.megabytes_per_s.median / 2)
        report(inquiry, WARNING, "slow", NOBODY,
               format("%.0f MB/s between %s and %s where the median is %.0f", slower, a, b,
                      inquiry->whole.megabytes_per_s.median),
               "run the check again; if it stays, look at the switches between them");
}

static void examine_rail(const struct fabric *fabric, const struct rail *rail,
                         struct finding **findings)
{
    int hosts = fabric->host_count, served = count_served_hosts(fabric, rail);
    struct inquiry inquiry = {fabric, rail, findings, tally_results(fabric, rail, EVERY_HOST),
                              scratch(hosts, sizeof(bool))};
    for (int host = 0; host < fabric_node_count(fabric); host++)
        if (!rail_serves(rail, host))
            examine_absent_host(&inquiry, host, 2 * served >= hosts);
    mention_spare(&inquiry, fabric_node_count(fabric));
    if (served > 2 && !rail->has_passed) {
        int witness = 0;
        while (!rail_serves(rail, witness))
            witness++;
        report(&inquiry, FAULT, "unreachable", NOBODY,
               format("no test passed between any hosts: %s", failure_of(&inquiry, witness)),
               PATH_FIX);
        return;
    }
    if (served > 2)
        examine_hosts(&inquiry);
    for (int one = 0; one < hosts; one++)
        for (int other = one + 1; other < hosts; other++)
            if (!inquiry.blamed[one] && !inquiry.blamed[other])
                examine_pair(&inquiry, one, other);
}

static void examine_node(const struct fabric *fabric, const struct host *host,
                         struct finding **findings)
{
    if (host->port_count == 0 && (host->wants_verbs || !fabric->is_one_node))
        findings_add(findings, FAULT, "no_device", host->name, "no RDMA device that vbuf may use",
                     fabric->is_one_node ? NO_DEVICE_FIX
                         "; if it needs none, add --mca btl_vbuf_links shm"
                                         : NO_DEVICE_FIX);
    bool short_of_memlock = false;
    for (int i = 0; i < host->port_count; i++)
        short_of_memlock |= host->ports[i].short_of_memlock;
    if (short_of_memlock)
        findings_add(findings, FAULT, "memlock", host->name,
                     format("the memlock limit of %s is too low for zero-copy RDMA",
                            format_bytes(host->memlock)),
                     MEMLOCK_FIX);
}

struct finding *diagnose(const struct fabric *fabric)
{
    struct finding *findings = NULL;
    bool is_installed = false;
    for (int host = 0; host < fabric_node_count(fabric); host++) {
        examine_node(fabric, &fabric->hosts[host], &findings);
        is_installed |= fabric->hosts[host].has_component;
    }
    for (int host = 0; host < fabric_node_count(fabric) && is_installed; host++)
        if (!fabric->hosts[host].has_component)
            findings_add(&findings, FAULT, "not_installed", fabric->hosts[host].name,
                         "mca_btl_vbuf.so is missing, though other hosts have it",
                         "install vbuf on every node");
    for (int i = 0; i < fabric->rail_count; i++)
        examine_rail(fabric, &fabric->rails[i], &findings);
    return findings;
}
