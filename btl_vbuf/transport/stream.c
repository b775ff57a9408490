#include "transport/stream.h"

#include <stdlib.h>
#include <string.h>

/* The records that are not acknowledged, one after the other in the order of their slots. */
struct vbuf_kept_slots {
    uint16_t sizes[VBUF_SLOTS];
    char bytes[];
};

void vbuf_stream_init(struct vbuf_conn *conn, struct vbuf_link *link, uint64_t name)
{
    *conn = (struct vbuf_conn){.link = link, .name = name, .mapped = link->mapped};
    conn->out.largest = VBUF_SLOT_PAYLOAD;
    conn->out.overhead = VBUF_HEADER + (link->mapped ? 0 : VBUF_CHECKSUM) + VBUF_LINE - 1;
}

void vbuf_stream_close(struct vbuf_conn *conn)
{
    if (conn->state)
        conn->link->ops->close(conn);
    vbuf_rings_close(conn);
    free(conn->kept_slots);
    *conn = (struct vbuf_conn){
        .out = conn->out, .in = conn->in, .link = conn->link, .name = conn->name};
}

static uint64_t mailbox_check(uint64_t data, uint64_t control)
{
    return vbuf_mix(vbuf_mix(0, ~data), control);
}

bool vbuf_stream_read_mailbox(struct vbuf_conn *conn)
{
    struct vbuf_outgoing *out = &conn->out;
    const struct vbuf_mailbox *mailbox = conn->mailbox;
    /* Acquire: the peer has finished reading what these let us overwrite. */
    uint64_t data = atomic_load_explicit(&mailbox->data, memory_order_acquire);
    uint64_t control = atomic_load_explicit(&mailbox->control, memory_order_acquire);
    if (atomic_load_explicit(&mailbox->check, memory_order_relaxed) != mailbox_check(data, control))
        return true;
    if (data > out->position || control > out->control)
        return false;
    out->acknowledged = vbuf_max(out->acknowledged, data);
    out->control_acknowledged = vbuf_max(out->control_acknowledged, control);
    return true;
}

bool vbuf_stream_read_slot(struct vbuf_conn *conn, const struct vbuf_header *header)
{
    struct vbuf_outgoing *out = &conn->out;
    return conn->mapped ||
           (vbuf_credit_accept(&out->acknowledged, out->position, header->credit) &&
            vbuf_credit_accept(&out->control_acknowledged, out->control, header->control_credit));
}

void vbuf_stream_pay(struct vbuf_conn *conn)
{
    struct vbuf_incoming *in = &conn->in;
    if (!in->owed || !conn->send_credits)
        return;
    uint64_t credit = vbuf_credit_now(in);
    VBUF_ASSERT(in->told <= credit && credit <= in->position);
    in->owed = false;
    if (in->told == credit && in->control_told == in->control)
        return; /* a record has taken it along meanwhile */
    in->told = credit;
    in->control_told = in->control;
    conn->link->ops->post_credit(conn, credit, in->control, mailbox_check(credit, in->control));
    if (conn->send_credits < 2)
        vbuf_fast_path_close(conn);
}

static unsigned data_slot(const struct vbuf_outgoing *out, uint64_t position)
{
    return (position - out->in_former_rings) / VBUF_LINE % VBUF_DATA_SLOTS;
}

static unsigned control_slot(uint64_t count)
{
    return VBUF_DATA_SLOTS + count % VBUF_CONTROL_SLOTS;
}

static struct vbuf_header *slot_header(const struct vbuf_conn *conn, unsigned slot)
{
    return (struct vbuf_header *)(conn->slots + slot * VBUF_SLOT_SIZE);
}

void vbuf_stream_prefetch_slot(const struct vbuf_conn *conn)
{
    __builtin_prefetch(conn->state);
    __builtin_prefetch(conn->mailbox);
    __builtin_prefetch(slot_header(conn, data_slot(&conn->out, conn->out.position)), 1);
}

static size_t slot_size(const struct vbuf_conn *conn, unsigned slot)
{
    return VBUF_HEADER + vbuf_word_size(atomic_load_explicit(&slot_header(conn, slot)->word,
                                                             memory_order_relaxed));
}

static uint64_t slots_end_at(const struct vbuf_outgoing *out)
{
    return out->ring ? out->ring_origin : out->position;
}

bool vbuf_stream_detach(struct vbuf_conn *conn)
{
    const struct vbuf_outgoing *out = &conn->out;
    uint16_t sizes[VBUF_SLOTS] = {0};
    size_t total = 0;
    for (uint64_t at = out->control_acknowledged; at < out->control; at++)
        total += sizes[control_slot(at)] = slot_size(conn, control_slot(at));
    for (uint64_t at = out->acknowledged; at < slots_end_at(out); at += VBUF_LINE)
        total += sizes[data_slot(out, at)] = slot_size(conn, data_slot(out, at));
    struct vbuf_kept_slots *kept = malloc(sizeof *kept + total);
    if (!kept)
        return false;
    memcpy(kept->sizes, sizes, sizeof sizes);
    for (size_t slot = 0, offset = 0; slot < VBUF_SLOTS; offset += sizes[slot++])
        memcpy(kept->bytes + offset, slot_header(conn, slot), sizes[slot]);
    conn->kept_slots = kept;
    conn->slots = NULL;
    conn->mailbox = NULL;
    return true;
}

void vbuf_stream_attach(struct vbuf_conn *conn, char *slots, struct vbuf_mailbox *mailbox)
{
    struct vbuf_kept_slots *kept = conn->kept_slots;
    conn->slots = slots;
    conn->mailbox = mailbox;
    for (size_t slot = 0, offset = 0; kept && slot < VBUF_SLOTS; offset += kept->sizes[slot++])
        memcpy(slot_header(conn, slot), kept->bytes + offset, kept->sizes[slot]);
    free(kept);
    conn->kept_slots = NULL;
}

static struct vbuf_header *place(struct vbuf_conn *conn, bool control, size_t size)
{
    const struct vbuf_outgoing *out = &conn->out;
    if (control)
        return out->control - out->control_acknowledged < VBUF_CONTROL_SLOTS
                   ? slot_header(conn, control_slot(out->control))
                   : NULL;
    if (out->ring)
        return vbuf_ring_place(conn, size);
    /* Garbled credit may end in the middle of a slot. */
    return out->position + VBUF_LINE - out->acknowledged <= VBUF_DATA_SLOTS * VBUF_LINE
               ? slot_header(conn, data_slot(out, out->position))
               : NULL;
}

/*
 * Over verbs, looking for credit before the next progress call would keep a stream from being
 * packed. Impossible credit is left for that call to find.
 */
static bool look_for_credit(struct vbuf_conn *conn)
{
    return conn->mapped && vbuf_stream_read_mailbox(conn);
}

char *vbuf_stream_place(struct vbuf_conn *conn, bool control, size_t size)
{
    if (!conn->send_credits || size > conn->out.largest)
        return NULL;
    struct vbuf_header *header = place(conn, control, size);
    if (!header && look_for_credit(conn))
        header = place(conn, control, size);
    return header ? (char *)(header + 1) : NULL;
}

static void post_slot(struct vbuf_conn *conn, unsigned slot, unsigned flags)
{
    struct vbuf_header *header = slot_header(conn, slot);
    /* A mapped link has the mailbox alone: a header could lie unread while its credit wraps. */
    if (!conn->mapped) {
        header->credit = (uint32_t)(conn->in.told = vbuf_credit_now(&conn->in));
        header->control_credit = (uint32_t)(conn->in.control_told = conn->in.control);
    }
    conn->link->ops->post_slot(conn, slot, slot_size(conn, slot), flags);
    if (conn->send_credits < 2)
        vbuf_fast_path_close(conn);
}

/* Whether another record can follow one that ends there. */
static bool leaves_room(const struct vbuf_conn *conn, uint64_t end)
{
    return conn->out.ring ? end <= vbuf_ring_easy_limit(conn)
                          : conn->send_credits > 1 &&
                                end - conn->out.acknowledged < VBUF_DATA_SLOTS * VBUF_LINE;
}

void vbuf_stream_seal(struct vbuf_conn *conn, bool control, uint64_t word, unsigned flags)
{
    struct vbuf_outgoing *out = &conn->out;
    uint64_t end =
        out->position + (out->ring ? vbuf_ring_span(conn, vbuf_word_size(word)) : VBUF_LINE);
    VBUF_ASSERT(vbuf_word_size(word) <= out->largest && conn->send_credits &&
                out->acknowledged <= out->position);
    if (!control && !leaves_room(conn, end) && !(look_for_credit(conn) && leaves_room(conn, end))) {
        word |= VBUF_MAY_STALL;
        out->stall_told_at = end;
    }
    if (!control && out->ring) {
        vbuf_ring_append(conn, word, flags);
        return;
    }
    unsigned slot = control ? control_slot(out->control++) : data_slot(out, out->position);
    out->position += control ? 0 : VBUF_LINE;
    atomic_store_explicit(&slot_header(conn, slot)->word, word, memory_order_relaxed);
    VBUF_ASSERT(out->control - out->control_acknowledged <= VBUF_CONTROL_SLOTS);
    VBUF_ASSERT(out->ring || out->position - out->acknowledged <= VBUF_DATA_SLOTS * VBUF_LINE);
    post_slot(conn, slot, flags);
}

bool vbuf_stream_replay(struct vbuf_conn *conn, struct vbuf_resume_state theirs)
{
    struct vbuf_outgoing *out = &conn->out;
    uint64_t data = out->acknowledged, control = out->control_acknowledged;
    if (!vbuf_credit_accept(&data, out->position, theirs.data) || data % VBUF_LINE ||
        !vbuf_credit_accept(&control, out->control, theirs.control))
        return false;
    for (; control < out->control; control++)
        post_slot(conn, control_slot(control), VBUF_POST_URGENT);
    for (; data < slots_end_at(out); data += VBUF_LINE)
        post_slot(conn, data_slot(out, data), VBUF_POST_URGENT);
    return !out->ring || vbuf_ring_replay(conn, data);
}
