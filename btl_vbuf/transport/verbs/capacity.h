/* How many rails a rank opens, and how many peers it is connected to at once. */
#ifndef VBUF_VERBS_CAPACITY_H
#define VBUF_VERBS_CAPACITY_H

#include "transport/verbs/types.h"

/* Sets the limits, for ports in their order. Returns how many rails they allow; if 0, with `why`.
 */
unsigned verbs_plan_capacity(struct verbs_link *verbs, const struct vbuf_port_info *ports,
                             unsigned count, char why[VBUF_TEXT_SIZE]);
/* What the planned connections, and one pull, need of the budget. */
size_t verbs_least_budget(const struct verbs_link *verbs, const struct vbuf_port_info *ports,
                          unsigned rails);

#endif
