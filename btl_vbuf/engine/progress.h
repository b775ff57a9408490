/*
 * The common case of vbuf_progress: one thread, and the next message waiting in a ring. It is
 * inline so that a caller can have its receive function compiled into it.
 */
#ifndef VBUF_PROGRESS_H
#define VBUF_PROGRESS_H

#include "engine/ring.h"

enum { VBUF_VERBS_TURN = 8 };

/* The rest of a call that could not take the lock the quick way. */
int vbuf_progress_slowly(struct vbuf_context *context);
/* Takes a batch of records of any kind. */
int vbuf_ring_poll(struct vbuf_peer *peer);
int vbuf_do_pending_work(struct vbuf_context *context);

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

VBUF_INLINE struct vbuf_header *vbuf_ring_next(const struct vbuf_incoming *in)
{
    return (struct vbuf_header *)(in->ring + (in->position & in->mask));
}

/* For a ring that a device writes to: whether all of the record is there. */
VBUF_INLINE bool vbuf_ring_landed(const struct vbuf_incoming *in, struct vbuf_header *header,
                                  uint64_t word)
{
    if (in->position < in->announced)
        return true;
    if (vbuf_word_size(word) > VBUF_TINY_PAYLOAD)
        return false;
    uint64_t checksum;
    _Atomic uint64_t *stated = vbuf_ring_checksum(header, word, in->position, &checksum);
    if (atomic_load_explicit(stated, memory_order_relaxed) != checksum)
        return false;
    vbuf_device_read_barrier();
    return true;
}

/* Whether it is the next whole message of the message port, with nothing parked ahead of it. */
VBUF_INLINE bool vbuf_ring_is_usual(const struct vbuf_peer *peer, uint64_t word)
{
    const struct vbuf_port *port = &peer->ports[VBUF_PORT_MESSAGE];
    return word >> 40 == (uint32_t)(port->arrived << 8 | VBUF_PORT_MESSAGE << 4 | VBUF_WHOLE) &&
           vbuf_word_size(word) <= peer->in.largest && vbuf_list_empty(&port->inbox);
}

/* After delivery. Clearing the word spares the next lap from hashing it while the ring is idle. */
VBUF_INLINE void vbuf_ring_pass(struct vbuf_incoming *in, bool mapped, struct vbuf_header *header,
                                uint64_t end)
{
    if (!mapped)
        atomic_store_explicit(&header->word, 0, memory_order_relaxed);
    in->position = end;
}

/* Compiled twice, for `mapped` true and false. */
VBUF_INLINE int vbuf_ring_take(struct vbuf_peer *peer, bool mapped, struct vbuf_header *header,
                               uint64_t word, vbuf_receive_fn *receive, void *user)
{
    struct vbuf_incoming *in = &peer->in;
    if (VBUF_UNLIKELY(!vbuf_ring_is_usual(peer, word) ||
                      (!mapped && !vbuf_credit_accept(&peer->out.acknowledged, peer->out.position,
                                                      header->credit))))
        return vbuf_ring_poll(peer);
    peer->ports[VBUF_PORT_MESSAGE].arrived++;
    receive(user, peer, vbuf_word_tag(word), header + 1, vbuf_word_size(word));
    vbuf_ring_pass(in, mapped, header, in->position + vbuf_ring_span(peer, vbuf_word_size(word)));
    if (!mapped || VBUF_UNLIKELY(in->position >= in->credit_due))
        vbuf_credit_earn(peer, in->mask / 4);
    /*
     * Looking past a record means fetching a line from the sender's cache, which would delay the
     * program's answer. So we do that only when the last call found a record too.
     */
    if (in->is_busy && atomic_load_explicit(&vbuf_ring_next(in)->word, memory_order_relaxed))
        return 1 + vbuf_ring_poll(peer);
    in->is_busy = true;
    return 1;
}

VBUF_INLINE int vbuf_ring_poll_once(struct vbuf_peer *peer, vbuf_receive_fn *receive, void *user)
{
    struct vbuf_header *header = vbuf_ring_next(&peer->in);
    uint64_t word = atomic_load_explicit(&header->word, memory_order_acquire);
    if (word && VBUF_LIKELY(peer->mapped))
        return vbuf_ring_take(peer, true, header, word, receive, user);
    if (word && vbuf_ring_landed(&peer->in, header, word))
        return vbuf_ring_take(peer, false, header, word, receive, user);
    peer->in.is_busy = false;
    return 0;
}

/*
 * Callbacks run here with the biased lock still held, and a send inside one lets go of it. That is
 * safe, since no other thread of the program calls in, and `progressing` holds off the service
 * thread.
 */
VBUF_INLINE int vbuf_progress_with(struct vbuf_context *context, vbuf_receive_fn *receive,
                                   void *user)
{
    if (!vbuf_lock_quickly(&context->lock) ||
        VBUF_UNLIKELY(atomic_load_explicit(&context->progressing, memory_order_relaxed)))
        return vbuf_progress_slowly(context);
    atomic_store_explicit(&context->progressing, true, memory_order_relaxed);
    context->polled = true;

    int events = 0;
    for (struct vbuf_peer **peer = context->rings; *peer; peer++)
        events += vbuf_ring_poll_once(*peer, receive, user);
    events += vbuf_link_poll(context, VBUF_SHM);
    /* With a lone message delivered the program comes first, and a completion queue can wait. */
    if (events != 1 || VBUF_UNLIKELY(!(++context->busy_calls % VBUF_VERBS_TURN)))
        events += vbuf_link_poll(context, VBUF_VERBS);
    if (VBUF_UNLIKELY(context->has_pending_work))
        events += vbuf_do_pending_work(context);

    atomic_store_explicit(&context->progressing, false, memory_order_release);
    vbuf_unlock_quickly(&context->lock);
    return events;
}

#endif
