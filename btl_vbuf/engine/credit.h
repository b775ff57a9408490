/* When the peer is told what we have consumed. transport/stream.h has how. */
#ifndef VBUF_CREDIT_H
#define VBUF_CREDIT_H

#include "engine/failure.h"
#include "transport/stream.h"

static inline void vbuf_credit_owe(struct vbuf_peer *peer)
{
    peer->conn.in.owed = true;
    vbuf_schedule(peer, VBUF_PORT_CONTROL);
}

/* Call after consuming data. Credit goes on its own only once a batch of it has built up. */
static inline void vbuf_credit_earn(struct vbuf_peer *peer, uint64_t batch)
{
    struct vbuf_incoming *in = &peer->conn.in;
    if (VBUF_LIKELY(in->position < in->credit_due) || in->withheld)
        return;
    in->credit_due = vbuf_min(in->told + batch, in->told < in->mark ? in->mark : UINT64_MAX);
    if (vbuf_credit_now(in) >= in->credit_due)
        vbuf_credit_owe(peer);
}

static inline void vbuf_credit_read_mailbox(struct vbuf_peer *peer)
{
    if (!vbuf_stream_read_mailbox(&peer->conn))
        vbuf_peer_garbled(peer);
}

#endif
