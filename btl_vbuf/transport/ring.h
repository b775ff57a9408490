/*
 * How a ring is written and read. A mapped ring lies in the receiver's memory and is written by the
 * sender's CPU. Any other is written into a shadow, which the link sends on, and its records carry
 * credit. Most messages take this way, so their part is inline.
 */
#ifndef VBUF_RING_H
#define VBUF_RING_H

#include "transport/transport.h"
#include "util/copy.h"

/* Starts every record, in a slot, a ring or a pool buffer. */
struct vbuf_header {
    _Atomic uint64_t
        word; /* the size, and above it the engine's; never 0, and in a mapped ring stored last */
    uint32_t credit;         /* the low half of the position that the sender has consumed */
    uint32_t control_credit; /* likewise for control records; in slots only */
};

enum {
    VBUF_HEADER = sizeof(struct vbuf_header),
    VBUF_SLOT_PAYLOAD = VBUF_SLOT_SIZE - VBUF_HEADER,
    VBUF_CHECKSUM = 8,                                     /* a hash behind a tiny ring record */
    VBUF_TINY_PAYLOAD = 128 - VBUF_HEADER - VBUF_CHECKSUM, /* the most that carries one */
    VBUF_LEAST_CHECKSUMMED = 24,                           /* a shorter payload is padded to this */
    VBUF_RING_MARGIN = 2 * VBUF_LINE, /* kept free, so that coming headers can be cleared */
    VBUF_READ_AHEAD = 8 * VBUF_LINE,  /* in a stream of records */
};

/* In a data record's word: the sender may have no credit or room for another. */
#define VBUF_MAY_STALL (UINT64_C(1) << 43)
/* Stands for a record with impossible credit. No receiver takes a record of that size. */
#define VBUF_GARBLED_WORD UINT64_MAX

struct vbuf_ring_terms {
    uint64_t address;
    uint32_t size;
    uint32_t largest; /* payload; a record that starts near the end runs past it */
    uint32_t notifications;
    struct vbuf_key key;
};

static inline uint32_t vbuf_word_size(uint64_t word)
{
    return (uint32_t)word;
}

/* A 32-bit count from the wire as a distance from our own 64-bit one. */
static inline int32_t vbuf_ahead(uint32_t theirs, uint64_t ours)
{
    return (int32_t)(theirs - (uint32_t)ours);
}

/* A credit from a record's header. An old one is harmless; one for what we never sent is not. */
static inline bool vbuf_credit_accept(uint64_t *acknowledged, uint64_t sent, uint32_t credit)
{
    int32_t gain = vbuf_ahead(credit, *acknowledged);
    if (gain <= 0)
        return true;
    if (VBUF_UNLIKELY(*acknowledged + gain > sent))
        return false;
    *acknowledged += gain;
    return true;
}

/* The position that we can acknowledge. */
VBUF_INLINE uint64_t vbuf_credit_now(struct vbuf_incoming *in)
{
    if (VBUF_LIKELY(!in->withheld))
        in->credit = in->position;
    return in->credit;
}

/* Credit is to go as soon as everything before this position is consumed. */
static inline void vbuf_credit_promptly(struct vbuf_incoming *in, uint64_t position)
{
    in->mark = vbuf_max(in->mark, position);
    in->credit_due = 0;
}

/* The next send has to check credit and queues for itself. */
VBUF_INLINE void vbuf_fast_path_close(struct vbuf_conn *conn)
{
    conn->out.limit = 0;
}

VBUF_INLINE uint64_t vbuf_ring_span(const struct vbuf_conn *conn, size_t size)
{
    return (size + conn->out.overhead) & ~(uint64_t)(VBUF_LINE - 1);
}

/* ---- Setting up: the sender asks, and the receiver grants ---- */

/* The bytes that a ring on these terms takes; 0 if they are impossible. */
size_t vbuf_ring_bytes(const struct vbuf_ring_terms *terms);
/* Readies the memory of a first ring, if there is budget, so that early messages need not wait. */
void vbuf_ring_make_spare(struct vbuf_link *link, size_t size, size_t largest);
void vbuf_ring_drop_spare(struct vbuf_link *link);
/* Terms for a ring of about that size. False if there is no budget for our side of it. */
bool vbuf_ring_prepare(struct vbuf_conn *conn, size_t size, size_t largest,
                       struct vbuf_ring_terms *terms);
/* Opens the ring that the peer has asked for, and completes the terms. */
bool vbuf_ring_open_incoming(struct vbuf_conn *conn, struct vbuf_ring_terms *terms);
/* On false, errno is ENOMEM unless the terms are impossible. */
bool vbuf_ring_open_outgoing(struct vbuf_conn *conn, const struct vbuf_ring_terms *terms);
/* Frees what vbuf_ring_prepare took. */
void vbuf_ring_refused(struct vbuf_conn *conn);
/* For a ring whose records have all been consumed. Its shadow stays until vbuf_ring_refused. */
void vbuf_ring_close_outgoing(struct vbuf_conn *conn);
void vbuf_ring_close_incoming(struct vbuf_conn *conn);
void vbuf_rings_close(struct vbuf_conn *conn);

/* ---- Writing ---- */

/* Where a record of that size goes, or NULL. */
struct vbuf_header *vbuf_ring_place(struct vbuf_conn *conn, size_t size);
/* Up to here a record leaves room for another of any size. 0 if too few frames can be posted. */
uint64_t vbuf_ring_easy_limit(const struct vbuf_conn *conn);
/* Writes the record that was placed. It may wait for vbuf_ring_flush, to share a frame. */
void vbuf_ring_append(struct vbuf_conn *conn, uint64_t word, unsigned flags);
void vbuf_ring_flush(struct vbuf_conn *conn);
/* After a message of several records to a peer that answers: readies the place of another. */
void vbuf_ring_expect(struct vbuf_conn *conn, size_t size);
/* Sends all records from that position again. False if none starts there. */
bool vbuf_ring_replay(struct vbuf_conn *conn, uint64_t from);
/* For vbuf_ring_write. */
void vbuf_shadow_post(struct vbuf_conn *conn, struct vbuf_header *header, uint64_t word);

VBUF_INLINE struct vbuf_header *vbuf_ring_header(const struct vbuf_outgoing *out, uint64_t position)
{
    return (struct vbuf_header *)(out->ring + (position & out->mask));
}

/* Whether the fast path takes it. If not, vbuf_ring_place may still find room. */
VBUF_INLINE bool vbuf_ring_fits(const struct vbuf_conn *conn, size_t size)
{
    return size <= conn->out.largest &&
           conn->out.position + vbuf_ring_span(conn, size) <= conn->out.limit;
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

/* The same for a processor that takes a shared line only by a store, if that much is free. */
VBUF_INLINE void vbuf_ring_clear_ahead(const struct vbuf_outgoing *out, uint64_t size)
{
    uint64_t from = out->position + VBUF_RING_MARGIN;
    char *ring = out->ring;
    uint32_t mask = out->mask;
    if (from + size > out->acknowledged + mask)
        return;
#pragma GCC unroll 8
    for (uint64_t offset = 0; offset < size; offset += VBUF_LINE)
        atomic_store_explicit((_Atomic uint64_t *)(ring + ((from + offset) & mask)), 0,
                              memory_order_relaxed);
}

/*
 * The waits of stores overlap if they follow closely, so one-line records clear a run at a time.
 * A stream of larger ones has no pause to do it in, and would only write each line twice.
 */
VBUF_INLINE void vbuf_ring_ready_next(struct vbuf_conn *conn, const struct vbuf_header *header,
                                      uint64_t span)
{
    enum { RUN = 8 * VBUF_LINE };
    const struct vbuf_outgoing *out = &conn->out;
    if (span >= VBUF_LEAST_FILL && out->overwrites_lines)
        return;
    if (out->prefetch_takes_lines)
        vbuf_ring_look_ahead(header, span);
    else if (span == VBUF_LINE && VBUF_UNLIKELY(out->position % RUN == 0))
        vbuf_ring_clear_ahead(out, RUN);
    else if (span != VBUF_LINE && vbuf_conn_is_answered(conn, &conn->out.heard_at_record))
        vbuf_ring_clear_ahead(out, span - VBUF_RING_MARGIN);
}

/*
 * The receiver of a mapped ring takes any word but 0 for a record, so the next header has to be
 * clear before this one is stored. Clearing a line further spares the next small record that wait.
 */
VBUF_INLINE void vbuf_ring_publish(struct vbuf_conn *conn, struct vbuf_header *header,
                                   uint64_t word, uint64_t span)
{
    struct vbuf_outgoing *out = &conn->out;
    uint64_t end = out->position + span;
    char *ring = out->ring;
    uint32_t mask = out->mask;
    out->position = end;
    if (span != VBUF_LINE)
        atomic_store_explicit((_Atomic uint64_t *)(ring + (end & mask)), 0, memory_order_relaxed);
    atomic_store_explicit(&header->word, word, memory_order_release);
    atomic_store_explicit((_Atomic uint64_t *)(ring + ((end + VBUF_LINE) & mask)), 0,
                          memory_order_relaxed);
    vbuf_ring_ready_next(conn, header, span);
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

VBUF_INLINE void vbuf_shadow_append(struct vbuf_conn *conn, struct vbuf_header *header,
                                    uint64_t word, uint64_t span)
{
    atomic_store_explicit(&header->word, word, memory_order_relaxed);
    header->credit = (uint32_t)(conn->in.told = vbuf_credit_now(&conn->in));
    conn->out.position += span;
}

VBUF_INLINE void vbuf_shadow_post_checksummed(struct vbuf_conn *conn, struct vbuf_header *header,
                                              uint64_t word, uint64_t position)
{
    uint64_t checksum;
    _Atomic uint64_t *end = vbuf_ring_checksum(header, word, position, &checksum);
    atomic_store_explicit(end, checksum, memory_order_relaxed);
    conn->out.posted = conn->out.position;
    if (conn->send_credits <= 2)
        vbuf_fast_path_close(conn);
    conn->link->ops->post_quietly(conn, (char *)header, (char *)(end + 1) - (char *)header);
}

/*
 * Copies a program's bytes into the record that has been placed, behind a head that is written
 * next. A node mate polls the record's first line, and takes it back whenever we wait for another.
 * So that line comes last, even after the next header.
 */
VBUF_INLINE void vbuf_ring_fill(struct vbuf_conn *conn, char *payload, size_t head_size,
                                const char *bytes, size_t size)
{
    char *to = payload + head_size;
    size_t first = VBUF_LINE - VBUF_HEADER - head_size;
    if (size <= first || !conn->mapped || !conn->out.ring) {
        vbuf_copy(to, bytes, size);
        return;
    }
    if (size >= VBUF_LEAST_FILL)
        conn->link->ops->fill_ring(conn, to + first, bytes + first, size - first);
    else
        memcpy(to + first, bytes + first, size - first);
    uint64_t end = conn->out.position + vbuf_ring_span(conn, head_size + size);
    atomic_store_explicit(&vbuf_ring_header(&conn->out, end)->word, 0, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    memcpy(to, bytes, first);
}

/* Sends a record that vbuf_ring_fits. */
VBUF_INLINE void vbuf_ring_write(struct vbuf_conn *conn, struct vbuf_header *header, uint64_t word,
                                 size_t size)
{
    if (conn->mapped)
        vbuf_ring_publish(conn, header, word, vbuf_ring_span(conn, size));
    else
        vbuf_shadow_post(conn, header, word);
}

/* The same for a record of one line, if that takes no call. After false, vbuf_ring_post_line. */
VBUF_INLINE bool vbuf_ring_store_line(struct vbuf_conn *conn, struct vbuf_header *header,
                                      uint64_t word)
{
    if (!conn->mapped)
        return false;
    vbuf_ring_publish(conn, header, word, VBUF_LINE);
    return true;
}

VBUF_INLINE void vbuf_ring_post_line(struct vbuf_conn *conn, struct vbuf_header *header,
                                     uint64_t word)
{
    uint64_t position = conn->out.position;
    vbuf_shadow_append(conn, header, word, VBUF_LINE);
    vbuf_shadow_post_checksummed(conn, header, word, position);
}

/* ---- Reading: look at the next record, use it where it lies, and pass it ---- */

/* The link's `notified` event. False if the position is impossible. */
bool vbuf_ring_announce(struct vbuf_conn *conn, uint32_t position);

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

/* The next record's word, or 0 until all of it is there. Takes the credit that it carries. */
VBUF_INLINE uint64_t vbuf_ring_peek(struct vbuf_conn *conn, struct vbuf_header *next)
{
    uint64_t word = atomic_load_explicit(&next->word, memory_order_acquire);
    if (!word || VBUF_LIKELY(conn->mapped))
        return word;
    if (!vbuf_ring_landed(&conn->in, next, word))
        return 0;
    return vbuf_credit_accept(&conn->out.acknowledged, conn->out.position, next->credit)
               ? word
               : VBUF_GARBLED_WORD;
}

/* Clearing the word spares the next lap from hashing it while the ring is idle. */
VBUF_INLINE void vbuf_ring_pass(struct vbuf_conn *conn, struct vbuf_header *header, size_t size)
{
    if (VBUF_UNLIKELY(!conn->mapped))
        atomic_store_explicit(&header->word, 0, memory_order_relaxed);
    atomic_store_explicit((_Atomic uint64_t *)&conn->in.position,
                          conn->in.position + vbuf_ring_span(conn, size), memory_order_relaxed);
}

/* Whether the one reader needs no lock: senders then only look at its position. */
VBUF_INLINE bool vbuf_ring_reads_alone(const struct vbuf_conn *conn)
{
    return conn->mapped;
}

#endif
