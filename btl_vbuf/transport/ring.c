#include "transport/ring.h"

#include <errno.h>
#include <string.h>

/* What a record can run past the end of the ring. */
static size_t overhang(size_t largest)
{
    return vbuf_round_up(VBUF_HEADER + largest + VBUF_CHECKSUM, VBUF_LINE);
}

/* With less, a sender could be out of room while the receiver still collects a batch of credit. */
static size_t least_size(size_t largest)
{
    return 2 * (overhang(largest) + VBUF_RING_MARGIN);
}

/* Rings and shadows get half of what a link can spare. */
static size_t allowance(const struct vbuf_link *link)
{
    return vbuf_budget_optional(&link->budget) / vbuf_max(link->rails, 1) / 2;
}

static void ring_free(struct vbuf_link *link, struct vbuf_block *block)
{
    if (!block->base)
        return;
    link->ring_bytes -= block->size;
    link->ops->free(link, block);
    block->base = NULL;
}

static bool ring_alloc(struct vbuf_link *link, struct vbuf_block *block, size_t size)
{
    if (link->spare_ring.base && link->spare_ring_bytes == size) {
        *block = link->spare_ring;
        link->spare_ring.base = NULL;
        return true;
    }
    vbuf_ring_drop_spare(link);
    if (link->ring_bytes + size > allowance(link) ||
        !link->ops->alloc_ring(link, block, size, VBUF_OPTIONAL))
        return false;
    link->ring_bytes += block->size;
    return true;
}

size_t vbuf_ring_bytes(const struct vbuf_ring_terms *terms)
{
    bool possible = terms->largest <= VBUF_MAX_MESSAGE && terms->size <= VBUF_MAX_RING &&
                    terms->size >= least_size(terms->largest) && !(terms->size & (terms->size - 1));
    return possible ? terms->size + overhang(terms->largest) : 0;
}

static struct vbuf_ring_terms terms_for(const struct vbuf_link *link, size_t size, size_t largest)
{
    struct vbuf_ring_terms terms = {.size = VBUF_LINE, .largest = largest};
    if (link->crowding) /* the rings of several ranks share each core's cache */
        size /= 2;
    size = vbuf_max(vbuf_min(size, allowance(link) / 8), least_size(largest));
    while (terms.size < size)
        terms.size *= 2;
    return terms;
}

void vbuf_ring_make_spare(struct vbuf_link *link, size_t size, size_t largest)
{
    struct vbuf_ring_terms terms = terms_for(link, size, largest);
    link->spare_ring_bytes = vbuf_ring_bytes(&terms);
    struct vbuf_block block;
    if (!ring_alloc(link, &block, link->spare_ring_bytes))
        return;
    memset(block.base, 0, block.size); /* faults the pages in */
    link->spare_ring = block;
}

void vbuf_ring_drop_spare(struct vbuf_link *link)
{
    ring_free(link, &link->spare_ring);
}

bool vbuf_ring_prepare(struct vbuf_conn *conn, size_t size, size_t largest,
                       struct vbuf_ring_terms *terms)
{
    *terms = terms_for(conn->link, size, largest);
    return conn->mapped || ring_alloc(conn->link, &conn->shadow, vbuf_ring_bytes(terms));
}

bool vbuf_ring_open_incoming(struct vbuf_conn *conn, struct vbuf_ring_terms *terms)
{
    struct vbuf_incoming *in = &conn->in;
    if (!ring_alloc(conn->link, &in->block, vbuf_ring_bytes(terms)))
        return false;
    if (!conn->mapped && !(in->notification_window = conn->link->ops->open_notifications(conn))) {
        ring_free(conn->link, &in->block);
        return false;
    }
    in->ring = in->block.base;
    in->mask = terms->size - 1;
    in->largest = terms->largest;
    terms->address = in->block.address;
    terms->key = in->block.key;
    terms->notifications = in->notification_window;
    return true;
}

bool vbuf_ring_open_outgoing(struct vbuf_conn *conn, const struct vbuf_ring_terms *terms)
{
    enum { FOR_A_REPLAY = 2 };
    struct vbuf_outgoing *out = &conn->out;
    errno = EINVAL;
    if (conn->mapped)
        out->ring = conn->link->ops->map_ring(conn, terms->address, vbuf_ring_bytes(terms));
    else if (terms->notifications >= 2 * FOR_A_REPLAY &&
             terms->notifications <= VBUF_MAX_NOTIFICATIONS)
        out->ring = conn->shadow.base;
    if (!out->ring)
        return false;
    conn->ring_address = terms->address;
    conn->ring_key = terms->key;
    out->notification_window = terms->notifications;
    out->mask = terms->size - 1;
    out->largest = terms->largest;
    out->ring_origin = out->posted = out->position;
    if (!conn->mapped && conn->is_up) /* otherwise the replay does it */
        conn->link->ops->aim_at_ring(conn);
    return true;
}

void vbuf_ring_refused(struct vbuf_conn *conn)
{
    ring_free(conn->link, &conn->shadow);
}

void vbuf_ring_close_outgoing(struct vbuf_conn *conn)
{
    if (conn->mapped)
        conn->link->ops->unmap_ring(conn);
    vbuf_fast_path_close(conn);
    conn->out.in_former_rings += conn->out.position - conn->out.ring_origin;
    conn->out.ring = NULL;
    conn->out.largest = VBUF_SLOT_PAYLOAD;
}

void vbuf_ring_close_incoming(struct vbuf_conn *conn)
{
    ring_free(conn->link, &conn->in.block);
    conn->in.ring = NULL;
    conn->in.credit_due = 0; /* slots earn it sooner */
}

void vbuf_rings_close(struct vbuf_conn *conn)
{
    vbuf_ring_close_incoming(conn);
    ring_free(conn->link, &conn->shadow);
    conn->out.ring = NULL;
}

static uint64_t room_ends_at(const struct vbuf_outgoing *out)
{
    return out->acknowledged + out->mask + 1 - VBUF_RING_MARGIN;
}

static bool same_lap(const struct vbuf_outgoing *out, uint64_t a, uint64_t b)
{
    return (a ^ b) <= out->mask;
}

/* Whether there is credit for that many frames, each with a notification. */
static bool may_start_frames(const struct vbuf_conn *conn, uint32_t count)
{
    const struct vbuf_outgoing *out = &conn->out;
    return conn->send_credits >= count &&
           (conn->mapped ||
            out->notification_ends[(out->notifications + count - 1 - out->notification_window) %
                                   VBUF_MAX_NOTIFICATIONS] <= out->acknowledged);
}

uint64_t vbuf_ring_easy_limit(const struct vbuf_conn *conn)
{
    return may_start_frames(conn, 2)
               ? room_ends_at(&conn->out) - vbuf_ring_span(conn, conn->out.largest)
               : 0;
}

static void post_with_notification(struct vbuf_conn *conn, uint64_t from, uint64_t to,
                                   unsigned flags)
{
    struct vbuf_outgoing *out = &conn->out;
    out->notification_ends[out->notifications++ % VBUF_MAX_NOTIFICATIONS] = to;
    conn->link->ops->post_ring(conn, from & out->mask, to - from, (uint32_t)to, flags);
    if (!may_start_frames(conn, 2))
        vbuf_fast_path_close(conn);
}

void vbuf_shadow_post(struct vbuf_conn *conn, struct vbuf_header *header, uint64_t word)
{
    uint64_t start = conn->out.position;
    vbuf_shadow_append(conn, header, word, vbuf_ring_span(conn, vbuf_word_size(word)));
    conn->out.posted = conn->out.position;
    if (vbuf_word_size(word) <= VBUF_TINY_PAYLOAD)
        vbuf_shadow_post_checksummed(conn, header, word, start);
    else
        post_with_notification(conn, start, conn->out.position, 0);
}

void vbuf_ring_flush(struct vbuf_conn *conn)
{
    struct vbuf_outgoing *out = &conn->out;
    uint64_t start = out->posted;
    if (conn->mapped || !out->ring || start == out->position)
        return;
    struct vbuf_header *first = vbuf_ring_header(out, start);
    uint64_t word = atomic_load_explicit(&first->word, memory_order_relaxed);
    bool alone = start + vbuf_ring_span(conn, vbuf_word_size(word)) == out->position;
    if (alone && vbuf_word_size(word) <= VBUF_TINY_PAYLOAD && !out->unposted_flags)
        vbuf_shadow_post_checksummed(conn, first, word, start);
    else
        post_with_notification(conn, start, out->position, out->unposted_flags);
    out->posted = out->position;
    out->unposted_flags = 0;
}

struct vbuf_header *vbuf_ring_place(struct vbuf_conn *conn, size_t size)
{
    struct vbuf_outgoing *out = &conn->out;
    if (out->position + vbuf_ring_span(conn, size) > room_ends_at(out))
        return NULL;
    /* A frame is one range of the shadow ring. */
    if (!same_lap(out, out->posted, out->position))
        vbuf_ring_flush(conn);
    return may_start_frames(conn, 1) ? vbuf_ring_header(out, out->position) : NULL;
}

void vbuf_ring_append(struct vbuf_conn *conn, uint64_t word, unsigned flags)
{
    struct vbuf_outgoing *out = &conn->out;
    struct vbuf_header *header = vbuf_ring_header(out, out->position);
    uint64_t span = vbuf_ring_span(conn, vbuf_word_size(word));
    if (conn->mapped) {
        vbuf_ring_publish(conn, header, word, span);
        if (flags)
            conn->link->ops->post_ring(conn, 0, 0, 0, flags);
        return;
    }
    conn->link->host->counters->packed_messages += out->posted != out->position;
    out->unposted_flags |= flags;
    vbuf_shadow_append(conn, header, word, span);
}

void vbuf_ring_expect(struct vbuf_conn *conn, size_t size)
{
    const struct vbuf_outgoing *out = &conn->out;
    if (!conn->mapped || !out->ring || out->prefetch_takes_lines || out->overwrites_lines ||
        !vbuf_conn_is_answered(conn, &conn->out.heard_at_message))
        return;
    uint64_t end = room_ends_at(out) - VBUF_RING_MARGIN;
    vbuf_ring_clear_ahead(out, vbuf_min(size, end - vbuf_min(end, out->position)));
}

/* One frame for each lap. */
bool vbuf_ring_replay(struct vbuf_conn *conn, uint64_t from)
{
    struct vbuf_outgoing *out = &conn->out;
    memset(out->notification_ends, 0, sizeof out->notification_ends);
    conn->link->ops->aim_at_ring(conn);
    while (from < out->position) {
        uint64_t to = from;
        while (to < out->position && same_lap(out, from, to))
            to += vbuf_ring_span(conn, vbuf_word_size(vbuf_ring_header(out, to)->word));
        if (to > out->position || (from & out->mask) + (to - from) > conn->shadow.size)
            return false;
        post_with_notification(conn, from, to, VBUF_POST_URGENT);
        from = to;
    }
    return true;
}

bool vbuf_ring_announce(struct vbuf_conn *conn, uint32_t position)
{
    struct vbuf_incoming *in = &conn->in;
    int32_t ahead = vbuf_ahead(position, in->position);
    if (!in->ring || ahead > (int32_t)in->mask)
        return false;
    if (in->told >= in->announced)
        in->untold_notifications = 0;
    if (ahead > 0)
        in->announced = in->position + ahead;
    if (++in->untold_notifications >= in->notification_window / 2) {
        in->untold_notifications = 0;
        vbuf_credit_promptly(in, in->announced);
    }
    return true;
}
