/* What info and check have to complain about, each with its fix. */
#ifndef VBUF_CTL_FINDINGS_H
#define VBUF_CTL_FINDINGS_H

#include "tools/json.h"

#define MEMLOCK_FIX                                                                              \
    "raise it: '* - memlock unlimited' in /etc/security/limits.conf, LimitMEMLOCK=infinity for " \
    "slurmd and other systemd services, PropagateResourceLimitsExcept=MEMLOCK in slurm.conf"
#define NO_DEVICE_FIX \
    "load the adapter's driver, install rdma-core's providers, and look at 'rdma link'"

enum severity { WARNING, FAULT };

struct finding {
    struct finding *next;
    enum severity severity;
    const char *kind; /* a stable name, for scripts */
    const char *host; /* NULL where none is to blame */
    const char *problem;
    const char *fix;
};

/* Faults come before warnings; otherwise the list keeps the order of adding. */
void findings_add(struct finding **list, enum severity severity, const char *kind, const char *host,
                  const char *problem, const char *fix);
size_t findings_count(const struct finding *list, enum severity severity);
void findings_print(const struct finding *list, size_t at_most);
json_t *findings_json(const struct finding *list);

#endif
