/* Creates queue pairs, keeps account of what they hold, and destroys one or a whole epoch. */
#ifndef VBUF_VERBS_QP_H
#define VBUF_VERBS_QP_H

#include "transport/verbs/types.h"

struct verbs_qp *verbs_qp_create(struct verbs_peer *peer, enum verbs_role role, unsigned rail);
/* Gives it its queues on the device and its receives, once its id is bound. */
bool verbs_qp_create_queues(struct verbs_qp *qp);
/* Its state changes here and nowhere else. */
void verbs_qp_enter(struct verbs_qp *qp, enum verbs_state state);
/* Its reads and writes come back unfinished. */
void verbs_qp_destroy(struct verbs_qp *qp);
/* For an abandoned one. It blocks if the connect request is still unanswered. */
void verbs_qp_release(struct verbs_link *verbs, struct verbs_qp *qp);
/* Destroys one that never opened, and holds that against its path. */
void verbs_attempt_failed(struct verbs_qp *qp, const char *reason);

void verbs_destroy_qps(struct verbs_peer *peer);
/* Ends a broken epoch now. False if the peer has left, and has been closed. */
bool verbs_end_epoch(struct verbs_peer *peer);

#endif
