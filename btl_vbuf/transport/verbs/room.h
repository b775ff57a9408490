/*
 * Room for connections. A peer is admitted before it gets a queue pair, and then holds its pinned
 * page. When others wait for that, the engine is asked to close connections that are idle.
 */
#ifndef VBUF_VERBS_ROOM_H
#define VBUF_VERBS_ROOM_H

#include "transport/verbs/types.h"

/* True if it is admitted, or was before. Some room is kept for those that call us. */
bool verbs_admit(struct verbs_peer *peer, bool is_calling);
/* It has no queue pair. What its slots hold waits on the heap. */
void verbs_dismiss(struct verbs_peer *peer);
/* Whether the device has a queue pair left for us. */
bool verbs_may_make_qp(const struct verbs_link *verbs, enum verbs_role role);
/* Call it in each service call. Returns whether room is still wanted. */
bool verbs_make_room(struct verbs_link *verbs);

static inline bool verbs_has_room_to_call(const struct verbs_link *verbs)
{
    return verbs->admitted + verbs->kept_for_callers < verbs->most_admitted;
}

/* A connection has failed for want of memory or a queue pair. */
static inline void verbs_want_room(struct verbs_link *verbs)
{
    enum { WANTED_MS = 100 };
    verbs->wants_room_until = verbs->link.host->now + WANTED_MS;
}

#endif
