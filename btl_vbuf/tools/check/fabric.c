#include "tools/check/fabric.h"

#include "tools/text.h"

#include <string.h>

/* A dead host would cost a timeout in every round, so it is given up on after a few. */
enum { MAX_STRIKES = 3 };

/* Hosts need not agree on device names, nor a routed rail on a network: best evidence first. */
enum likeness { SAME_NETWORK_AND_NAME, SAME_NETWORK, SAME_NAME, ANY_FREE_RAIL };

static bool is_alike(const struct rail *rail, const struct host_port *port, enum likeness likeness)
{
    bool same_network = *port->network && strcmp(rail->network, port->network) == 0;
    bool same_name = strcmp(rail->name, port->name) == 0;
    return likeness == ANY_FREE_RAIL || (likeness == SAME_NAME && same_name) ||
           (same_network && (same_name || likeness == SAME_NETWORK));
}

static struct rail *add_rail(struct fabric *fabric, const char *name)
{
    struct rail *rail = &fabric->rails[fabric->rail_count++];
    *rail = (struct rail){.name = name, .network = ""};
    rail->members = scratch(fabric->host_count, sizeof *rail->members);
    return rail;
}

static bool join_rail(struct fabric *fabric, int host, struct host_port *port,
                      enum likeness likeness)
{
    struct rail *rail = fabric->rails, *end = rail + fabric->rail_count;
    while (rail < end && (rail->members[host].port || !is_alike(rail, port, likeness)))
        rail++;
    if (rail == end && likeness != ANY_FREE_RAIL)
        return false;
    if (rail == end)
        add_rail(fabric, port->name);
    rail->members[host].port = port;
    if (!*rail->network)
        rail->network = port->network;
    return true;
}

void fabric_find_rails(struct fabric *fabric, bool keep_results)
{
    struct host *hosts = fabric->hosts;
    int host_count = fabric->host_count;
    for (int host = 0; host < host_count; host++) {
        bool placed[MAX_PORTS] = {false};
        for (enum likeness likeness = 0; likeness <= ANY_FREE_RAIL; likeness++)
            for (int i = 0; i < hosts[host].port_count; i++)
                placed[i] = placed[i] || join_rail(fabric, host, &hosts[host].ports[i], likeness);
    }
    if (fabric->is_one_node && hosts[0].wants_shm)
        add_rail(fabric, "shm")->is_shm = true;
    for (int i = 0; keep_results && i < fabric->rail_count; i++)
        fabric->rails[i].results = scratch((size_t)host_count * host_count, sizeof(struct result));
}

int fabric_node_count(const struct fabric *fabric)
{
    return fabric->is_one_node ? 1 : fabric->host_count;
}

bool rail_serves(const struct rail *rail, int host)
{
    const struct host_port *port = rail->members[host].port;
    return rail->is_shm || (port && !*port->unusable);
}

struct result *fabric_result(const struct fabric *fabric, const struct rail *rail, int from, int to)
{
    return &rail->results[(size_t)from * fabric->host_count + to];
}

int fabric_round_count(const struct fabric *fabric)
{
    return (fabric->host_count - 1) | 1;
}

/* A round-robin tournament: two hosts meet in the round that is their sum. The one who would meet
 * itself takes the last host of an even number, or rests. */
int fabric_partner(const struct fabric *fabric, int round, int host)
{
    int rounds = fabric_round_count(fabric);
    if (host == rounds)
        return (round % 2 ? round + rounds : round) / 2;
    int partner = (round - host + rounds) % rounds;
    if (partner != host)
        return partner;
    return rounds < fabric->host_count ? rounds : NOBODY;
}

enum outcome fabric_plan(const struct rail *rail, int host, int partner)
{
    if (partner == NOBODY || !rail_serves(rail, host) || !rail_serves(rail, partner))
        return UNTESTED;
    bool given_up =
        rail->members[host].strikes >= MAX_STRIKES || rail->members[partner].strikes >= MAX_STRIKES;
    return given_up ? SKIPPED : PLANNED;
}

void fabric_record(struct fabric *fabric, struct rail *rail, int round, const struct result *seen)
{
    for (int host = 0; host < fabric->host_count; host++)
        if (seen[host].outcome == PASSED)
            rail->has_passed = rail->members[host].has_passed = true;

    for (int host = 0; host < fabric->host_count; host++) {
        int partner = fabric_partner(fabric, round, host);
        if (partner == NOBODY)
            continue;
        if (rail->results)
            *fabric_result(fabric, rail, partner, host) = seen[host];
        /* A healthy host may meet several dead ones first: those failures say nothing about it. */
        bool is_evidence = rail->members[partner].has_passed || !rail->has_passed;
        struct rail_member *member = &rail->members[host];
        if (seen[host].outcome == FAILED && !member->has_passed && is_evidence)
            member->strikes++;
    }
}
