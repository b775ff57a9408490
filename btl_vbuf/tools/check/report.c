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

static void write_rail_json(const struct fabric *fabric, const struct rail *rail)
{
    json_begin_object(NULL);
    json_string("name", rail->name);
    json_string("link", link_of(rail));
    json_string("network", rail->network);
    json_begin_array("tests");
    for (int from = 0; from < fabric->host_count; from++) {
        for (int to = 0; to < fabric->host_count; to++) {
            const struct result *result = fabric_result(fabric, rail, from, to);
            if (result->outcome == UNTESTED)
                continue;
            bool passed = result->outcome == PASSED;
            json_begin_object(NULL);
            json_string("from", fabric->hosts[from].name);
            json_string("to", fabric->hosts[to].name);
            json_string("outcome", outcome_names[result->outcome]);
            json_number("latency_us", passed ? result->latency_us : NAN);
            json_number("megabytes_per_s", passed ? result->megabytes_per_s : NAN);
            json_end_object();
        }
    }
    json_end_array();
    json_end_object();
}

static void write_json(const struct fabric *fabric, const struct finding *findings)
{
    json_begin_document();
    json_bool("ok", findings_count(findings, FAULT) == 0);
    json_integer("rounds", fabric_round_count(fabric));
    json_begin_array("hosts");
    for (int host = 0; host < (fabric->is_one_node ? 1 : fabric->host_count); host++)
        json_string(NULL, fabric->hosts[host].name);
    json_end_array();
    findings_write_json(findings);
    json_begin_array("rails");
    for (int i = 0; i < fabric->rail_count; i++)
        write_rail_json(fabric, &fabric->rails[i]);
    json_end_array();
    json_end_document();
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
