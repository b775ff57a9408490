/* Connects one queue pair through rdma_cm, which settles GID, VLAN and route, from either side. */
#ifndef VBUF_VERBS_HANDSHAKE_H
#define VBUF_VERBS_HANDSHAKE_H

#include "transport/verbs/types.h"

void verbs_read_connection_events(struct verbs_link *verbs);
/* The two steps that no event of rdma_cm reports: the first receive, and rdma_connect's failure. */
void verbs_qp_opened(struct verbs_qp *qp);
void verbs_connect_failed(struct verbs_qp *qp, int error);

#endif
