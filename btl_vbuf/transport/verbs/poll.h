/* Polls and arms the completion queues, and acts on each completion. */
#ifndef VBUF_VERBS_POLL_H
#define VBUF_VERBS_POLL_H

#include "transport/verbs/types.h"

int verbs_poll(struct vbuf_link *link, bool all);
void verbs_arm(struct vbuf_link *link, bool any_completion);

#endif
