#include "tools/check/report.h"

#include "tools/check/diagnosis.h"
#include "tools/json.h"
#include "tools/text.h"

#include <math.h>
#include <string.h>

enum { MAX_MATRIX_HOSTS = 6, SUMMARY_FINDINGS = 4, SUMMARY_NAMES_WIDTH = 120 };

static const char *const outcome_names[] = {[UNTESTED] = "untested",
                                            [PASSED] = "passed",
                                            [FAILED] = "failed",
                                            [CORRUPT] = "corrupt",
                                            [SKIPPED] = "skipped"};

static const char *link_of(const struct rail *rail)
{
    return rail->is_shm ? "shm" : "verbs";
}

static const char *figure(double value)
{
    return isnan(value) ? "-" : format(value < 100 ? "%.3g" : "%.0f", value);
}

static const char *cell(const struct result *result)
{
    if (result->outcome == PASSED)
        return format("%s/%s", figure(result->latency_us), figure(result->megabytes_per_s));
    return result->outcome == UNTESTED ? "-" : outcome_names[result->outcome];
}

static void print_matrix(const struct fabric *fabric, const struct rail *rail)
{
    int width = 0;
    for (int host = 0; host < fabric->host_count; host++)
        if ((int)strlen(fabric->hosts[host].name) > width)
            width = (int)strlen(fabric->hosts[host].name);
    printf("%s (link %s%s%s): latency in us / bandwidth in MB/s\n%*s", rail->name, link_of(rail),
           *rail->network ? ", " : "", rail->network, width + 4, "");
    for (int to = 0; to < fabric->host_count; to++)
        printf(" %11s", format("to %d", to));
    for (int from = 0; from < fabric->host_count; from++) {
        printf("\n  %d %-*s", from, width, fabric->hosts[from].name);
        for (int to = 0; to < fabric->host_count; to++)
            printf(" %11s", cell(fabric_result(fabric, rail, from, to)));
    }
    puts("\n");
}

static const char *format_spread(struct spread spread)
{
    return format("%s/%s/%s", figure(spread.lowest), figure(spread.median), figure(spread.highest));
}

static void print_summary(const struct fabric *fabric)
{
    printf("%-12s %-5s %5s %7s %6s %18s %20s\n", "rail", "link", "hosts", "passed", "failed",
           "us min/median/max", "MB/s min/median/max");
    for (const struct rail *rail = fabric->rails; rail < fabric->rails + fabric->rail_count;
         rail++) {
        struct tally tally = tally_results(fabric, rail, EVERY_HOST);
        printf("%-12s %-5s %5d %7d %6d %18s %20s\n", rail->name, link_of(rail),
               count_served_hosts(fabric, rail), tally.outcomes[PASSED],
               tally.outcomes[FAILED] + tally.outcomes[CORRUPT], format_spread(tally.latency_us),
               format_spread(tally.megabytes_per_s));
    }
}

static bool is_at_fault(const struct finding *findings, const struct host *host)
{
    for (; findings && findings->severity == FAULT; findings = findings->next)
        if (findings->host == host->name)
            return true;
    return false;
}

static void print_verdict(const struct fabric *fabric, const struct finding *findings)
{
    size_t faults = findings_count(findings, FAULT);
    int unnamed = 0;
    const char *names = "";
    for (const struct host *host = fabric->hosts; host < fabric->hosts + fabric->host_count;
         host++) {
        if (!is_at_fault(findings, host))
            continue;
        if (strlen(names) < SUMMARY_NAMES_WIDTH)
            names = format("%s %s", *names ? names : "; look at", host->name);
        else
            unnamed++;
    }
    const char *where = fabric->is_one_node ? format("on %s", fabric->hosts[0].name)
                                            : format("among %d hosts", fabric->host_count);
    if (faults == 0)
        printf("No faults %s\n", where);
    else
        printf("%zu fault%s %s%s%s\n", faults, faults == 1 ? "" : "s", where, names,
               unnamed ? format(" and %d more", unnamed) : "");
}

static json_t *test_json(const struct result *result, const char *from, const char *to)
{
    bool passed = result->outcome == PASSED;
    return OBJECT_JSON({"from", text_json(from)}, {"to", text_json(to)},
                       {"outcome", text_json(outcome_names[result->outcome])},
                       {"latency_us", figure_json(passed ? result->latency_us : NAN)},
                       {"megabytes_per_s", figure_json(passed ? result->megabytes_per_s : NAN)});
}

/* One test at a time: as a tree, those of a thousand hosts would take gigabytes. */
static void write_rail_json(const struct fabric *fabric, const struct rail *rail)
{
    const char *comma = "";
    print_json("{",
               OBJECT_JSON({"name", text_json(rail->name)}, {"link", text_json(link_of(rail))},
                           {"network", text_json(rail->network)}),
               JSON_EMBED);
    printf(",\"tests\":[");
    for (int from = 0; from < fabric->host_count; from++) {
        for (int to = 0; to < fabric->host_count; to++) {
            const struct result *result = fabric_result(fabric, rail, from, to);
            if (result->outcome == UNTESTED)
                continue;
            print_json(comma, test_json(result, fabric->hosts[from].name, fabric->hosts[to].name),
                       0);
            comma = ",";
        }
    }
    printf("]}");
}

static void write_json(const struct fabric *fabric, const struct finding *findings)
{
    json_t *hosts = json_array();
    for (int host = 0; host < fabric_node_count(fabric); host++)
        append_json(hosts, text_json(fabric->hosts[host].name));
    json_t *head = OBJECT_JSON({"format", count_json(JSON_FORMAT)},
                               {"ok", json_boolean(findings_count(findings, FAULT) == 0)},
                               {"rounds", count_json(fabric_round_count(fabric))}, {"hosts", hosts},
                               {"problems", findings_json(findings)});
    print_json("{", head, JSON_EMBED);
    printf(",\"rails\":[");
    for (int i = 0; i < fabric->rail_count; i++) {
        fputs(i > 0 ? "," : "", stdout);
        write_rail_json(fabric, &fabric->rails[i]);
    }
    puts("]}");
}

bool report_print(const struct fabric *fabric, bool as_json)
{
    const struct finding *findings = diagnose(fabric);
    if (as_json) {
        write_json(fabric, findings);
    } else if (fabric->host_count <= MAX_MATRIX_HOSTS) {
        for (int i = 0; i < fabric->rail_count; i++)
            print_matrix(fabric, &fabric->rails[i]);
        findings_print(findings, SIZE_MAX);
        print_verdict(fabric, findings);
    } else {
        print_summary(fabric);
        findings_print(findings, SUMMARY_FINDINGS);
        print_verdict(fabric, findings);
    }
    return findings_count(findings, FAULT) == 0;
}
