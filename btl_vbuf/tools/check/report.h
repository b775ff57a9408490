/* The result of a check: a matrix for a few hosts, a summary for many, or JSON. */
#ifndef VBUF_CTL_CHECK_REPORT_H
#define VBUF_CTL_CHECK_REPORT_H

#include "tools/check/fabric.h"

/* Returns whether the fabric is free of faults. */
bool report_print(const struct fabric *fabric, bool as_json);

#endif
