/*
 * Sending on the message port without a buffer. Under the lock: claim, fill in the payload, commit.
 * The ring versions are inline, since most messages take that way.
 */
#ifndef VBUF_RING_H
#define VBUF_RING_H

#include "engine/engine.h"

#include <string.h>

/* Where the payload goes, in a slot or the ring. NULL if the message has to take a buffer. */
char *vbuf_claim(struct vbuf_peer *peer, size_t size);
void vbuf_commit(struct vbuf_peer *peer, uint8_t tag, size_t size);

VBUF_INLINE uint64_t vbuf_ring_span(const struct vbuf_peer *peer, size_t size)
{
    return (size + peer->out.overhead) & ~(uint64_t)(VBUF_LINE - 1);
}

VBUF_INLINE struct vbuf_header *vbuf_ring_header(const struct vbuf_outgoing *out, uint64_t position)
{
    return (struct vbuf_header *)(out->ring + (position & out->mask));
}

/* If false, vbuf_claim may still find a place. */
VBUF_INLINE bool vbuf_ring_fits(const struct vbuf_peer *peer, size_t size)
{
    return size <= peer->out.largest &&
           peer->out.position + vbuf_ring_span(peer, size) <= peer->out.limit;
}

/*
 * The receiver still shares the lines of the last lap. Fetching them early keeps a stream of
 * one-line records from stalling on each, and readies the place of the next larger one.
 */
VBUF_INLINE void vbuf_ring_look_ahead(const struct vbuf_header *header, uint64_t span)
{
    enum { LEAD = 6 * VBUF_LINE, MOST = 4096 };
    const char *next = (const char *)header + span;
    if (span == VBUF_LINE)
        vbuf_prefetch_for_write(next + LEAD - VBUF_LINE);
    for (uint64_t offset = 2 * VBUF_LINE; offset < vbuf_min(span, MOST); offset += VBUF_LINE)
        vbuf_prefetch_for_write(next + offset);
}

/*
 * The receiver of a mapped ring takes any word but 0 for a record, so the next header has to be
 * clear before this one is stored. Clearing a line further spares the next small record that wait.
 */
VBUF_INLINE void vbuf_ring_publish(struct vbuf_outgoing *out, struct vbuf_header *header,
                                   uint64_t word, uint64_t span)
{
    uint64_t end = out->position + span;
    char *ring = out->ring;
    uint32_t mask = out->mask;
    out->position = end;
    if (span != VBUF_LINE)
        atomic_store_explicit((_Atomic uint64_t *)(ring + (end & mask)), 0, memory_order_relaxed);
    atomic_store_explicit(&header->word, word, memory_order_release);
    atomic_store_explicit((_Atomic uint64_t *)(ring + ((end + VBUF_LINE) & mask)), 0,
                          memory_order_relaxed);
    vbuf_ring_look_ahead(header, span);
}

/*
 * The bytes of an RDMA write may land in any order, so a tiny record that comes without a
 * notification is followed by this hash of its words and its position. Returns where that goes.
 */
VBUF_INLINE _Atomic uint64_t *vbuf_ring_checksum(struct vbuf_header *header, uint64_t word,
                                                 uint64_t position, uint64_t *checksum)
{
    _Atomic uint64_t *at = &header->word + 1;
    uint64_t hash = vbuf_mix(~position, word);
#pragma GCC unroll 4
    for (size_t i = 0; i < 1 + VBUF_LEAST_CHECKSUMMED / 8; i++)
        hash = vbuf_mix(hash, atomic_load_explicit(at++, memory_order_relaxed));
    for (size_t covered = VBUF_LEAST_CHECKSUMMED; covered < vbuf_word_size(word); covered += 8)
        hash = vbuf_mix(hash, atomic_load_explicit(at++, memory_order_relaxed));
    *checksum = hash;
    return at;
}

VBUF_INLINE void vbuf_shadow_append(struct vbuf_peer *peer, struct vbuf_header *header,
                                    uint64_t word, uint64_t span)
{
    atomic_store_explicit(&header->word, word, memory_order_relaxed);
    header->credit = (uint32_t)(peer->in.told = peer->in.credit);
    peer->out.position += span;
}

VBUF_INLINE void vbuf_shadow_post_checksummed(struct vbuf_peer *peer, struct vbuf_header *header,
                                              uint64_t word, uint64_t position)
{
    uint64_t checksum;
    _Atomic uint64_t *end = vbuf_ring_checksum(header, word, position, &checksum);
    atomic_store_explicit(end, checksum, memory_order_relaxed);
    peer->out.posted = peer->out.position;
    if (peer->conn.send_credits <= 2)
        peer->out.limit = 0;
    peer->conn.link->ops->post_quietly(&peer->conn, (char *)header,
                                       (char *)(end + 1) - (char *)header);
}

/* Posts the shadow ring's newest record, which is the only one not posted yet. */
void vbuf_ring_post(struct vbuf_peer *peer, struct vbuf_header *header, uint64_t word);

/* Counts a message that takes the ring, and returns its word. */
VBUF_INLINE uint64_t vbuf_ring_count(struct vbuf_peer *peer, uint8_t tag, size_t size)
{
    VBUF_ASSERT(vbuf_list_empty(&peer->ports[VBUF_PORT_MESSAGE].outbox)); /* nothing overtakes */
    VBUF_ASSERT(peer->out.position + vbuf_ring_span(peer, size) <=
                peer->out.acknowledged + peer->out.mask);
    vbuf_count(peer, VBUF_ROUTE_RING, size);
    return vbuf_word(VBUF_WHOLE, VBUF_PORT_MESSAGE, peer->ports[VBUF_PORT_MESSAGE].sent++, tag,
                     size);
}

/* For a message that vbuf_ring_fits. */
VBUF_INLINE void vbuf_ring_commit(struct vbuf_peer *peer, struct vbuf_header *header, uint8_t tag,
                                  size_t size)
{
    uint64_t word = vbuf_ring_count(peer, tag, size);
    if (peer->mapped)
        vbuf_ring_publish(&peer->out, header, word, vbuf_ring_span(peer, size));
    else
        vbuf_ring_post(peer, header, word);
}

/* Copies from `width` to twice as many bytes, without a call or a branch. */
VBUF_INLINE void vbuf_copy_ends(char *to, const char *from, size_t size, size_t width)
{
    memcpy(to, from, width);
    memcpy(to + size - width, from + size - width, width);
}

/* From 1 to 32 bytes. */
VBUF_INLINE void vbuf_copy_small(char *to, const char *from, size_t size)
{
    if (VBUF_LIKELY(size - 8 <= 8))
        vbuf_copy_ends(to, from, size, 8);
    else if (size > 16)
        vbuf_copy_ends(to, from, size, 16);
    else if (size >= 4)
        vbuf_copy_ends(to, from, size, 4);
    else if (size >= 2)
        vbuf_copy_ends(to, from, size, 2);
    else
        *to = *from;
}

#endif
