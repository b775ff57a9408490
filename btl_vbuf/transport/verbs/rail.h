/* What a rail owns: its protection domain, listeners and completion queues, and its events. */
#ifndef VBUF_VERBS_RAIL_H
#define VBUF_VERBS_RAIL_H

#include "transport/verbs/types.h"

bool verbs_rail_open(struct verbs_link *verbs, unsigned index, const struct vbuf_port_info *port);
void verbs_rail_close(struct verbs_link *verbs, unsigned index);
void verbs_read_device_events(struct verbs_link *verbs);
void verbs_rail_removed(struct verbs_link *verbs, struct rdma_cm_id *id);

uint32_t verbs_first_cq_size(const struct verbs_link *verbs, bool iwarp);
/* With NULL, *draining may be set: a queue will have space once it has been polled. */
struct verbs_cq *verbs_cq_reserve(struct verbs_link *verbs, struct verbs_rail *rail,
                                  uint32_t entries, enum vbuf_need need, bool *draining);
void verbs_cqs_destroy(struct verbs_link *verbs);

/* Completions that one queue pair can have outstanding. Failed requests complete too. */
static inline uint32_t verbs_cq_need(enum verbs_role role, bool iwarp)
{
    return verbs_rdma_requests(iwarp) +
           (role == VERBS_MESSAGES ? VERBS_FRAMES * (1 + iwarp) + VERBS_RECEIVES : 1);
}

#endif
