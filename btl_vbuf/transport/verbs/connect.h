/*
 * Our request for a connection, from rdma_connect to its answer. On iWARP both ends of that can
 * block for as long as a dead rail takes to time out: siw makes its TCP connection inside
 * rdma_connect, and for every device the kernel lets no id be destroyed while its connect is
 * unanswered. Neither may happen under the engine's lock.
 */
#ifndef VBUF_VERBS_CONNECT_H
#define VBUF_VERBS_CONNECT_H

#include "transport/verbs/types.h"

void verbs_connect_start(struct verbs_qp *qp);
/* Why rdma_connect failed, or 0. No event tells of that. */
int verbs_connect_error(const struct verbs_qp *qp);
void verbs_connect_answered(struct verbs_qp *qp);
/* False if the queue pair and its id have to stay until the request is answered. */
bool verbs_connect_cancel(struct verbs_qp *qp);
/* Stripes do not count. */
bool verbs_has_abandoned_connect(const struct verbs_peer *peer);

#endif
