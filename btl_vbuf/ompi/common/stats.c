/* The counters, as MPI_T performance variables and as the report of btl_vbuf_stats. */
#include "ompi/common/common.h"

#include "opal/mca/base/mca_base_pvar.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct vbuf_counters btl_vbuf_counters;

_Static_assert(sizeof(uint64_t) == sizeof(unsigned long long), "MPI_T reads counters in place");

static void publish(const char *name, const char *help, int class, uint64_t *counter)
{
    mca_base_component_pvar_register(
        &mca_btl_vbuf_component.btl_version, name, help, OPAL_INFO_LVL_4, class,
        MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL, MCA_BASE_VAR_BIND_NO_OBJECT,
        MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, NULL, NULL, NULL, counter);
}

static void publish_traffic(enum vbuf_medium medium, enum vbuf_route route, const char *unit,
                            uint64_t *counter)
{
    char name[64], help[128];
    snprintf(name, sizeof name, "%s_%s_%s", vbuf_medium_name(medium), vbuf_route_name(route), unit);
    snprintf(help, sizeof help, "The %s that this rank moved over %s by the %s route", unit,
             vbuf_medium_name(medium), vbuf_route_name(route));
    publish(name, help, MCA_BASE_PVAR_CLASS_COUNTER, counter);
}

void btl_vbuf_register_counters(void)
{
    struct vbuf_counters *counters = &btl_vbuf_counters;
    for (enum vbuf_medium medium = 0; medium < VBUF_MEDIA; medium++)
        for (enum vbuf_route route = 0; route < VBUF_ROUTES; route++) {
            publish_traffic(medium, route, "messages", &counters->traffic[medium][route].messages);
            publish_traffic(medium, route, "bytes", &counters->traffic[medium][route].bytes);
        }
    for (unsigned rail = 0; rail < VBUF_MAX_RAILS; rail++) {
        char name[32];
        snprintf(name, sizeof name, "rail%u_bytes", rail);
        publish(name,
                "Bytes that this rank read or wrote without a copy on this rail; 0 is the "
                "preferred one",
                MCA_BASE_PVAR_CLASS_COUNTER, &counters->rail_bytes[rail]);
    }
#define COUNTER(name, help) publish(#name, help, MCA_BASE_PVAR_CLASS_COUNTER, &counters->name);
#define LEVEL(name, help) publish(#name, help, MCA_BASE_PVAR_CLASS_LEVEL, &counters->name);
    VBUF_COUNTERS(COUNTER)
    VBUF_LEVELS(LEVEL)
}

static void report_traffic(FILE *report, const struct vbuf_counters *counters)
{
    bool any = false;
    for (enum vbuf_medium medium = 0; medium < VBUF_MEDIA; medium++)
        for (enum vbuf_route route = 0; route < VBUF_ROUTES; route++) {
            const struct vbuf_traffic *traffic = &counters->traffic[medium][route];
            if (traffic->messages)
                fprintf(report, "vbuf:   %s %-6s %12" PRIu64 " messages %15" PRIu64 " bytes\n",
                        vbuf_medium_name(medium), vbuf_route_name(route), traffic->messages,
                        traffic->bytes);
            any = any || traffic->messages;
        }
    if (!any)
        fprintf(report, "vbuf:   nothing was sent over vbuf\n");
}

static void report_pml(FILE *report, const struct vbuf_counters *counters)
{
    if (counters->communicators || counters->ob1_communicators)
        fprintf(report,
                "vbuf:   pml: %" PRIu64 " messages on %" PRIu64 " communicators, and %" PRIu64
                " left to ob1\n",
                counters->tagged_sends, counters->communicators, counters->ob1_communicators);
    if (counters->tagged_relayed)
        fprintf(report,
                "vbuf:   pml: another BTL carried %" PRIu64 " records to peers out of reach\n",
                counters->tagged_relayed);
}

static void report_memory(FILE *report, const struct vbuf_counters *counters)
{
    fprintf(report, "vbuf:   memory: at most %" PRIu64 " KiB pinned and %" PRIu64 " KiB shared\n",
            counters->pinned_peak_bytes / VBUF_KIB, counters->shared_peak_bytes / VBUF_KIB);
    if (counters->cache_operations)
        fprintf(report,
                "vbuf:   cache: %" PRIu64 " lookups, %" PRIu64 " misses, %" PRIu64
                " evictions, %" PRIu64 " not cached\n",
                counters->cache_operations, counters->cache_misses, counters->cache_evictions,
                counters->cache_unwatched);
}

static void advise(FILE *report, const struct vbuf_counters *counters)
{
    enum { ENOUGH_TO_JUDGE = 100 };
    const struct vbuf_traffic *shm = counters->traffic[VBUF_SHM],
                              *verbs = counters->traffic[VBUF_VERBS];
    const struct {
        bool called_for;
        const char *text;
    } advice[] = {
        {verbs[VBUF_ROUTE_COPY].messages || verbs[VBUF_ROUTE_PIECES].messages ||
             counters->cache_evictions * 10 > counters->cache_operations,
         "pinned memory ran short. Raise the memlock limit (ulimit -l) or btl_vbuf_max_pinned"},
        {counters->cache_unwatched * 10 > counters->cache_operations &&
             btl_vbuf_config.cache != VBUF_CACHE_OFF,
         "memory that cannot be watched was registered for each transfer. Only private anonymous "
         "memory is cached, and only where userfaultfd works: see vbufctl info"},
        {verbs[VBUF_ROUTE_PULL].messages > verbs[VBUF_ROUTE_RING].messages + 100 * ENOUGH_TO_JUDGE,
         "busy peers had no ring. Raise btl_vbuf_max_rings, or the memlock limit"},
        {shm[VBUF_ROUTE_COPY].messages && btl_vbuf_config.single_copy,
         "cross-memory attach is forbidden, so node mates copied twice: see vbufctl info"},
        {shm[VBUF_ROUTE_PIECES].messages > ENOUGH_TO_JUDGE,
         "shared memory ran short. Raise btl_vbuf_max_shared"},
        {counters->throttles > 0, "senders had to wait, since too many messages came ahead of "
                                  "their receives. Raise btl_vbuf_max_unexpected"},
        {counters->reconnections > 0, "connections broke and were made again. Run vbufctl check"},
    };
    for (size_t i = 0; i < VBUF_COUNT(advice); i++)
        if (advice[i].called_for)
            fprintf(report, "vbuf:   advice: %s\n", advice[i].text);
}

/* Built first and written at once, so that the ranks' reports do not mix. */
void btl_vbuf_print_stats(void)
{
    char *text;
    size_t size;
    FILE *report = open_memstream(&text, &size);
    if (!report)
        return;
    fprintf(report, "vbuf: what rank %u on %s sent or fetched\n", OPAL_PROC_MY_NAME.vpid,
            opal_process_info.nodename);
    report_traffic(report, &btl_vbuf_counters);
    report_pml(report, &btl_vbuf_counters);
    report_memory(report, &btl_vbuf_counters);
    advise(report, &btl_vbuf_counters);
    fclose(report);
    fputs(text, stderr);
    free(text);
}
