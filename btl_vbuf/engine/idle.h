/*
 * Closes an idle connection when the link needs room for another. One end asks, and the other
 * agrees once all that it has sent is acknowledged. The streams keep their positions, so the next
 * connection goes on as after a break, and an end that has sent more meanwhile just reconnects.
 */
#ifndef VBUF_IDLE_H
#define VBUF_IDLE_H

#include "engine/peer.h"

/* The link's `ask_to_close` event. */
bool vbuf_idle_ask(struct vbuf_conn *conn);
void vbuf_idle_asked(struct vbuf_peer *peer);
void vbuf_idle_agreed(struct vbuf_peer *peer);
/* Once the connection is down: whether it can stay so. */
bool vbuf_idle_stays_closed(const struct vbuf_peer *peer);
/*
 * A rank sends no FIN over a connection that it holds for closed, and a break can hide from us that
 * it does. Whether this one has ended, and can have done so in good order.
 */
bool vbuf_idle_may_have_left(const struct vbuf_peer *peer);

/* Whether we have ever asked it to close, or agreed. */
static inline bool vbuf_idle_has_talked(const struct vbuf_peer *peer)
{
    return peer->idle.talk_ends != 0;
}

#endif
