/* Posts work requests: the frames that carry slots, rings and credit, and the receives for them. */
#ifndef VBUF_VERBS_POST_H
#define VBUF_VERBS_POST_H

#include "transport/verbs/peer.h"

enum verbs_wr_kind { VERBS_RECEIVE, VERBS_FRAME, VERBS_RDMA }; /* in bits 8 to 15 of an id */
enum { VERBS_NOTIFICATION_SIZE = sizeof(uint32_t) };

void verbs_post_slot(struct vbuf_conn *conn, unsigned slot, size_t size, unsigned flags);
void verbs_post_credit(struct vbuf_conn *conn, uint64_t data, uint64_t control, uint64_t check);
void verbs_aim_at_ring(struct vbuf_conn *conn);
void verbs_post_ring(struct vbuf_conn *conn, size_t offset, size_t size, uint32_t position,
                     unsigned flags);
void verbs_post_quietly(struct vbuf_conn *conn, const char *bytes, size_t size);
/* The active side's first send, before which the passive side must not send. */
void verbs_post_ready(struct verbs_qp *qp);

bool verbs_post_receives(struct verbs_qp *qp, unsigned first, unsigned end);
/* Posts the receives that qp->reposts lists. */
bool verbs_repost(struct verbs_qp *qp);
unsigned verbs_open_notifications(struct vbuf_conn *conn);

VBUF_INLINE bool verbs_try_post(struct verbs_qp *qp, struct ibv_send_wr *first, unsigned count)
{
    struct ibv_send_wr *bad;
    qp->counters->verbs_doorbells++;
    qp->counters->verbs_work_requests += count;
    return ibv_post_send(qp->native, first, &bad) == 0;
}

VBUF_INLINE void verbs_post(struct verbs_qp *qp, struct ibv_send_wr *first, unsigned count)
{
    if (VBUF_UNLIKELY(!verbs_try_post(qp, first, count)))
        verbs_break(qp->peer, qp, "our device refused a work request");
}

static inline char *verbs_receive_buffer(const struct verbs_peer *peer, unsigned index)
{
    return index < VERBS_FIRST_RECEIVES
               ? peer->page->incoming[index]
               : peer->more_receives.base + (index - VERBS_FIRST_RECEIVES) * VBUF_SLOT_SIZE;
}

#endif
