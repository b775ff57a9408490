/* Runs the check's schedule and report on made-up hosts with two rails, to test both at sizes that
 * no lab has. Fails with status 3 if the schedule misses or repeats a pair.
 *
 *   made-up-fabric HOSTS text|json [FLAW:HOST]...
 */
#include "tools/check/report.h"
#include "tools/text.h"

#include <stdlib.h>
#include <string.h>

static const char *flaws = " ";

static bool has_flaw(const char *flaw, int host)
{
    return strstr(flaws, format(" %s:%d ", flaw, host)) || strstr(flaws, format(" %s:all ", flaw));
}

static void make_host(struct host *host, int index)
{
    *host = (struct host){.wants_verbs = true, .memlock = 65536};
    host->has_component = !has_flaw("uninstalled", index);
    snprintf(host->name, sizeof host->name, "node%03d", index);
    host->port_count = has_flaw("bare", index) ? 0 : has_flaw("missing", index) ? 1 : 2;
    for (int rail = 0; rail < host->port_count; rail++) {
        /* An odd host has other device names, in the other order. */
        bool is_odd = has_flaw("odd", index);
        struct host_port *port = &host->ports[is_odd ? 1 - rail : rail];
        *port = (struct host_port){.mtu = 4096, .failure = "the connection timed out"};
        snprintf(port->name, sizeof port->name, "%s%d:1", is_odd ? "irdma" : "mlx5_", rail);
        snprintf(port->network, sizeof port->network, "10.%d.0.0/16", rail);
        port->megabits = has_flaw("slow", index) ? 25000 : 100000;
        port->short_of_memlock = has_flaw("memlock", index);
        if (port->short_of_memlock || (rail == 1 && has_flaw("down", index)))
            snprintf(port->unusable, sizeof port->unusable, "the port is down");
    }
}

static struct result run_test(const struct rail *rail, int host, int partner, int dead_below)
{
    const struct host_port *mine = rail->members[host].port, *theirs = rail->members[partner].port;
    if (strcmp(mine->network, theirs->network) != 0 || host < dead_below || partner < dead_below ||
        has_flaw("dead", host) || has_flaw("dead", partner) ||
        (has_flaw("apart", host) && has_flaw("apart", partner)))
        return (struct result){.outcome = FAILED};
    uint32_t megabits = mine->megabits < theirs->megabits ? mine->megabits : theirs->megabits;
    return (struct result){has_flaw("corrupt", host) ? CORRUPT : PASSED, 1.5F,
                           (float)megabits / 9 + (float)((host + partner) % 97)};
}

int main(int argc, char **argv)
{
    int count = (int)strtol(argv[1], NULL, 10), dead_below = 0;
    for (int i = 3; i < argc; i++) {
        flaws = format("%s%s ", flaws, argv[i]);
        if (starts_with(argv[i], "dead-below:"))
            dead_below = (int)strtol(strchr(argv[i], ':') + 1, NULL, 10);
    }
    struct host *hosts = scratch(count, sizeof *hosts);
    for (int host = 0; host < count; host++)
        make_host(&hosts[host], host);
    struct fabric fabric = {.hosts = hosts, .host_count = count};
    fabric_find_rails(&fabric, true);

    int *meetings = scratch((size_t)count * count, sizeof *meetings);
    struct result *seen = scratch(count, sizeof *seen);
    for (int round = 0; round < fabric_round_count(&fabric); round++) {
        for (struct rail *rail = fabric.rails; rail < fabric.rails + fabric.rail_count; rail++) {
            for (int host = 0; host < count; host++) {
                int partner = fabric_partner(&fabric, round, host);
                seen[host] = (struct result){.outcome = fabric_plan(rail, host, partner)};
                if (seen[host].outcome == PLANNED)
                    seen[host] = run_test(rail, host, partner, dead_below);
                if (partner != NOBODY && fabric_partner(&fabric, round, partner) == host)
                    meetings[host * count + partner]++;
            }
            fabric_record(&fabric, rail, round, seen);
        }
    }
    for (int i = 0; i < count * count; i++)
        if (meetings[i] != (i / count == i % count ? 0 : fabric.rail_count))
            return 3;
    return report_print(&fabric, strcmp(argv[2], "json") == 0) ? EXIT_SUCCESS : EXIT_FAILURE;
}
