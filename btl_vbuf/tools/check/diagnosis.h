/* From the results of a check to who is at fault, and why. */
#ifndef VBUF_CTL_CHECK_DIAGNOSIS_H
#define VBUF_CTL_CHECK_DIAGNOSIS_H

#include "tools/check/fabric.h"
#include "tools/findings.h"

enum { EVERY_HOST = -1 };

/* NAN throughout if no test passed. */
struct spread {
    double lowest, median, highest;
};

/* Over the directed tests of a rail that involve a host. */
struct tally {
    int outcomes[SKIPPED + 1];
    struct spread latency_us, megabytes_per_s;
};

/* Sorts the values. */
struct spread spread_of(double *values, size_t count);
struct tally tally_results(const struct fabric *fabric, const struct rail *rail, int host);
int count_served_hosts(const struct fabric *fabric, const struct rail *rail);
struct finding *diagnose(const struct fabric *fabric);

#endif
