/*
 * The common case of vbuf_progress: one thread, and the next message waiting in a ring. It is
 * inline so that a caller can have its receive function compiled into it.
 */
#ifndef VBUF_PROGRESS_H
#define VBUF_PROGRESS_H

#include "engine/receive.h"

enum { VBUF_VERBS_TURN = 8 };

/* The rest of a call that could not take the lock the quick way. */
int vbuf_progress_slowly(struct vbuf_context *context);
/* One round of all traffic that needs no callback. */
int vbuf_progress_quietly(struct vbuf_context *context);
int vbuf_do_pending_work(struct vbuf_context *context);

VBUF_INLINE bool vbuf_work_is_due(struct vbuf_context *context)
{
    return context->has_pending_work ||
           (VBUF_UNLIKELY(context->calls_until_work) && !--context->calls_until_work);
}

VBUF_INLINE int vbuf_link_poll(struct vbuf_context *context, enum vbuf_medium medium)
{
    if (!atomic_load_explicit(context->doorbells[medium], memory_order_relaxed))
        return 0;
    struct vbuf_link *link = context->media[medium].link;
    int events = link->ops->poll(link, context->serving);
    if (events && link->has_more)
        context->has_pending_work = true;
    return events;
}

/*
 * Callbacks run here with the biased lock still held, and a send inside one lets go of it. That is
 * safe, since no other thread of the program calls in, and `progressing` holds off the service
 * thread. `receive` is for the usual messages of that port. Requests are not called back.
 */
VBUF_INLINE int vbuf_progress_with(struct vbuf_context *context, enum vbuf_port_id port,
                                   vbuf_receive_fn *receive, void *user)
{
    if (!vbuf_lock_quickly(&context->lock) ||
        VBUF_UNLIKELY(atomic_load_explicit(&context->progressing, memory_order_relaxed)))
        return vbuf_progress_slowly(context);
    atomic_store_explicit(&context->progressing, true, memory_order_relaxed);
    context->was_polled = true;

    int events = 0;
    for (struct vbuf_peer **peer = context->rings; *peer; peer++)
        events += vbuf_ring_poll_once(*peer, port, receive, user);
    events += vbuf_link_poll(context, VBUF_SHM);
    /* With a lone message delivered the program comes first, and a completion queue can wait. */
    if (events != 1 || VBUF_UNLIKELY(!(++context->busy_calls % VBUF_VERBS_TURN)))
        events += vbuf_link_poll(context, VBUF_VERBS);
    if (VBUF_UNLIKELY(vbuf_work_is_due(context)))
        events += vbuf_do_pending_work(context);

    atomic_store_explicit(&context->progressing, false, memory_order_release);
    vbuf_unlock_quickly(&context->lock);
    return events;
}

#endif
