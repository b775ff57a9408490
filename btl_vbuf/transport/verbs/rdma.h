/* Reads and writes of a peer's memory, spread over its queue pairs by their speed. */
#ifndef VBUF_VERBS_RDMA_H
#define VBUF_VERBS_RDMA_H

#include "transport/verbs/types.h"

enum vbuf_lane_state verbs_find_lane(struct vbuf_conn *conn, const struct vbuf_key *key,
                                     bool stripe, struct vbuf_lane *lane);
unsigned verbs_rails_to(struct vbuf_conn *conn, bool stripe);
bool verbs_atomic(const struct vbuf_lane *lane, struct vbuf_rdma *rdma, uint64_t operand,
                  const uint64_t *compare);
void verbs_transfer(struct vbuf_conn *conn, const struct vbuf_lane *lane, struct vbuf_rdma *rdma);
/* Reads the peer's mailbox, unless a read or write is under way already. */
void verbs_probe(struct verbs_qp *qp);
/* Ends the oldest one, since they complete in the order posted. */
void verbs_rdma_ended(struct verbs_qp *qp, enum vbuf_outcome outcome);

#endif
