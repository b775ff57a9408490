/*
 * What InfiniBand's subnet manager says of the way to a port. All ranks of a job ask at once, so a
 * rail has one query under way, and its answer serves every rank behind that port.
 */
#ifndef VBUF_VERBS_PATH_RECORDS_H
#define VBUF_VERBS_PATH_RECORDS_H

#include "transport/verbs/types.h"

enum verbs_lookup { VERBS_PATH_KNOWN, VERBS_PATH_NONE, VERBS_PATH_PENDING };

/*
 * For an attempt whose address is resolved. To ask, the rail takes over qp->id and leaves NULL.
 * That may suspend the lock.
 */
enum verbs_lookup verbs_path_record_find(struct verbs_qp *qp, struct ibv_path_data *data);
/* It may be stale: a subnet manager that restarts can give out other LIDs. */
void verbs_path_record_forget(struct verbs_peer *peer, const struct verbs_path *path);
/* Takes an event if it is for a query. */
bool verbs_path_query_ended(struct verbs_link *verbs, const struct rdma_cm_event *event);
void verbs_path_records_destroy(struct verbs_link *verbs);

/* Whether a query has gone unanswered for long enough to prefer another rail. */
bool verbs_manager_is_slow(const struct verbs_link *verbs, unsigned rail);

#endif
