#include "engine/grant.h"
#include "engine/record.h"

#include <errno.h>

/* Moving a ring costs about as much as this many records lose without one. */
enum { ASK_AGAIN_AFTER = 512 * VBUF_LINE };
/* Where pool buffers are read in place, a ring is worth its memory only above this share. */
enum { LEAST_SHARE = 32 };

/* ---- Finding an idle ring. Sending and receiving keep no record for that ---- */

static struct vbuf_peer *user_of(struct vbuf_ring_use *use)
{
    return use->is_shadow ? VBUF_OWNER(use, struct vbuf_peer, ring_out)
                          : VBUF_OWNER(use, struct vbuf_peer, ring_in);
}

static uint64_t position_of(struct vbuf_ring_use *use)
{
    return use->is_shadow ? user_of(use)->conn.out.position : user_of(use)->conn.in.position;
}

static void note_use(struct vbuf_context *context, struct vbuf_ring_use *use)
{
    use->position = position_of(use);
    use->seen_at = ++context->ring_clock;
}

static void begin_use(struct vbuf_context *context, struct vbuf_ring_use *use)
{
    vbuf_list_append(&context->ring_uses, &use->node);
    note_use(context, use);
    use->refused_at = 0;
}

/* The link is the one whose budget is short, or NULL if only a ring that we poll will help. */
static void make_room(struct vbuf_context *context, struct vbuf_ring_use *wanted,
                      const struct vbuf_link *link)
{
    struct vbuf_ring_use *oldest = NULL;
    VBUF_LIST_EACH (node, &context->ring_uses) {
        struct vbuf_ring_use *use = VBUF_OWNER(node, struct vbuf_ring_use, node);
        if (link ? user_of(use)->conn.link != link : use->is_shadow)
            continue;
        if (use->position != position_of(use))
            note_use(context, use);
        if (!oldest || use->seen_at < oldest->seen_at)
            oldest = use;
    }
    if (oldest && oldest->seen_at <= wanted->refused_at) {
        note_use(context, oldest); /* should it not answer, another is next */
        if (oldest->is_shadow)
            vbuf_ring_give_up(user_of(oldest));
        else
            vbuf_ring_recall(user_of(oldest));
    }
    wanted->refused_at = context->ring_clock;
}

/* ---- The sender ---- */

void vbuf_ring_ask(struct vbuf_peer *peer)
{
    struct vbuf_conn *conn = &peer->conn;
    struct vbuf_ring_terms terms;
    if (conn->out.position < peer->ask_at || peer->asked || conn->out.ring || conn->parting ||
        !vbuf_list_empty(&peer->ports[VBUF_PORT_CONTROL].outbox) ||
        !vbuf_record_place(peer, VBUF_PORT_CONTROL, sizeof terms))
        return;
    peer->ask_at = conn->out.position + ASK_AGAIN_AFTER;
    if (!vbuf_ring_prepare(conn, peer->context->config.ring_size,
                           vbuf_ring_payload(&peer->context->config), &terms)) {
        make_room(peer->context, &peer->ring_out, conn->link);
        return;
    }
    peer->asked = terms.size;
    vbuf_record_try(peer, VBUF_PORT_CONTROL, VBUF_TAG_RING_ASK, &terms, sizeof terms, NULL, 0);
}

void vbuf_ring_give_up(struct vbuf_peer *peer)
{
    if (peer->conn.out.ring && !peer->conn.parting)
        vbuf_record_try(peer, VBUF_PORT_CONTROL, VBUF_TAG_RING_UNWANTED, NULL, 0, NULL, 0);
}

bool vbuf_ring_granted(struct vbuf_peer *peer, const struct vbuf_ring_terms *terms)
{
    uint32_t size = peer->asked;
    peer->asked = 0;
    if (size && !terms->size) {
        vbuf_ring_refused(&peer->conn);
        return true;
    }
    if (!size || terms->size != size || terms->largest != vbuf_ring_payload(&peer->context->config))
        return false;
    peer->ask_at = UINT64_MAX; /* with no address space for it, we keep to the slots */
    if (!vbuf_ring_open_outgoing(&peer->conn, terms))
        return errno == ENOMEM;
    if (peer->conn.shadow.base)
        begin_use(peer->context, &peer->ring_out);
    return true;
}

/* The peer answers as if it refused a request, and by then our device has let go of the shadow. */
bool vbuf_ring_recalled(struct vbuf_peer *peer, uint64_t position)
{
    struct vbuf_outgoing *out = &peer->conn.out;
    if (!out->ring || position != out->position || peer->conn.parting ||
        !vbuf_record_try(peer, VBUF_PORT_CONTROL, VBUF_TAG_RING_RETURN, &position, sizeof position,
                         NULL, 0))
        return position <= out->position;
    out->acknowledged = position;
    peer->asked = out->mask + 1;
    peer->ask_at = position + ASK_AGAIN_AFTER;
    vbuf_list_remove(&peer->ring_out.node);
    vbuf_ring_close_outgoing(&peer->conn);
    return true;
}

/* ---- The receiver ---- */

static bool is_worth_a_ring(struct vbuf_peer *peer)
{
    uint64_t all = peer->context->slots_taken - peer->slots_mark.all;
    uint64_t own = peer->slots_mark.own;
    peer->slots_mark.own = 0;
    return !peer->conn.link->ops->map_buffer || all <= own * LEAST_SHARE;
}

static bool grant(struct vbuf_peer *peer, struct vbuf_ring_terms *terms)
{
    struct vbuf_context *context = peer->context;
    size_t rings = 0;
    while (context->rings[rings])
        rings++;
    if (context->host.is_leaving || !is_worth_a_ring(peer))
        return false;
    bool is_full = rings >= context->config.max_rings;
    if (is_full || !vbuf_ring_open_incoming(&peer->conn, terms)) {
        make_room(context, &peer->ring_in, is_full ? NULL : peer->conn.link);
        return false;
    }
    context->rings[rings] = peer;
    context->counters->rings++;
    begin_use(context, &peer->ring_in);
    return true;
}

bool vbuf_ring_grant(struct vbuf_peer *peer, struct vbuf_ring_terms *terms)
{
    if (peer->conn.in.ring || !vbuf_ring_bytes(terms))
        return false;
    bool granted = grant(peer, terms);
    VBUF_LOG(&peer->context->config, VBUF_LOG_DETAIL, "rank %u is %s a ring of %u KiB",
             (uint32_t)peer->conn.name, granted ? "granted" : "refused", terms->size / 1024);
    if (!granted)
        terms->size = 0;
    return true;
}

void vbuf_ring_recall(struct vbuf_peer *peer)
{
    uint64_t consumed = vbuf_credit_now(&peer->conn.in);
    if (peer->conn.in.ring && !peer->conn.parting)
        vbuf_record_try(peer, VBUF_PORT_CONTROL, VBUF_TAG_RING_RECALL, &consumed, sizeof consumed,
                        NULL, 0);
}

static void stop_polling(struct vbuf_peer *peer)
{
    struct vbuf_peer **entry = peer->context->rings;
    while (*entry && *entry != peer)
        entry++;
    peer->context->counters->rings -= *entry != NULL;
    for (; *entry; entry++)
        *entry = entry[1];
    vbuf_list_remove(&peer->ring_in.node);
}

bool vbuf_ring_returned(struct vbuf_peer *peer, uint64_t position)
{
    if (!peer->conn.in.ring || position != peer->conn.in.position)
        return false;
    VBUF_LOG(&peer->context->config, VBUF_LOG_DETAIL, "rank %u has returned its idle ring",
             (uint32_t)peer->conn.name);
    peer->context->counters->rings_reclaimed++;
    peer->slots_mark.own = 0;
    stop_polling(peer);
    vbuf_ring_close_incoming(&peer->conn);
    return true;
}

void vbuf_rings_forget(struct vbuf_peer *peer)
{
    stop_polling(peer);
    vbuf_list_remove(&peer->ring_out.node);
}
