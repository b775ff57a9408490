/* The first steps of an attempt to connect: rdma_cm finds the peer's port, and a route to it. */
#ifndef VBUF_VERBS_RESOLVE_H
#define VBUF_VERBS_RESOLVE_H

#include "transport/verbs/types.h"

void verbs_qp_connect(struct verbs_peer *peer, struct verbs_path *path, enum verbs_role role);
/* Once the address is resolved, and again while qp->awaits_manager. The attempt may fail here. */
void verbs_resolve_route(struct verbs_qp *qp);
/* For either side's id. */
void verbs_set_options(struct verbs_qp *qp);

#endif
