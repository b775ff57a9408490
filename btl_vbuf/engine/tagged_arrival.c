#include "engine/tagged_arrival.h"
#include "engine/credit.h"
#include "engine/stall.h"
#include "engine/tagged_send.h"
#include "engine/unexpected.h"

enum { TRUSTED_RECEIVES = 32 };

/* The receive for a message, or NULL. It stays in the queue. */
VBUF_INLINE struct vbuf_request *match(struct vbuf_peer *peer, const struct vbuf_envelope *envelope)
{
    struct vbuf_match_entry *entry = vbuf_match_receive(&peer->context->posted, envelope);
    return entry ? VBUF_OWNER(entry, struct vbuf_request, match) : NULL;
}

static struct vbuf_request *take_receive(struct vbuf_request *receive, struct vbuf_peer *peer,
                                         const struct vbuf_announcement *announcement)
{
    vbuf_match_remove(&peer->context->posted, &receive->match);
    vbuf_stalls_note_unposted(peer->context, receive);
    vbuf_receive_bind(receive, peer, announcement);
    return receive;
}

static bool may_begin_message(const struct vbuf_peer *peer, const struct vbuf_envelope *envelope)
{
    return !peer->tagged.filling && !peer->tagged.storing && envelope->source >= 0;
}

static bool eager_arrived(struct vbuf_peer *peer, const struct vbuf_announcement *announcement,
                          const char *bytes, size_t size)
{
    if (!may_begin_message(peer, &announcement->envelope) || size > announcement->length ||
        announcement->length > VBUF_MAX_MESSAGE)
        return false;
    struct vbuf_request *receive = match(peer, &announcement->envelope);
    if (receive)
        vbuf_receive_eager(take_receive(receive, peer, announcement), bytes, size);
    else
        vbuf_unexpected_keep(peer, announcement, VBUF_TAGGED_FIRST, bytes, size);
    return true;
}

bool vbuf_tagged_whole_arrived(struct vbuf_peer *peer, struct vbuf_envelope envelope,
                               const char *bytes, size_t size)
{
    struct vbuf_announcement announcement = {.envelope = envelope, .length = size};
    if (!may_begin_message(peer, &envelope))
        return false;
    struct vbuf_request *receive = match(peer, &envelope);
    if (!receive)
        vbuf_unexpected_keep(peer, &announcement, VBUF_TAGGED_WHOLE, bytes, size);
    else if (vbuf_tagged_fits(receive, size))
        vbuf_tagged_deliver(peer->context, receive, envelope, bytes, size);
    else
        vbuf_receive_eager(take_receive(receive, peer, &announcement), bytes, size);
    return true;
}

bool vbuf_tagged_try_own(struct vbuf_peer *self, struct vbuf_envelope envelope, const char *bytes,
                         size_t size)
{
    struct vbuf_context *context = self->context;
    const struct vbuf_port *port = &self->ports[VBUF_PORT_TAGGED];
    if (sizeof envelope + size > context->config.eager_limit)
        return false;
    vbuf_lock(&context->lock);
    bool is_next = vbuf_list_empty(&self->tagged.sends) && vbuf_list_empty(&port->outbox) &&
                   vbuf_list_empty(&port->inbox);
    bool is_sent = is_next && !self->tagged.is_throttled &&
                   vbuf_tagged_whole_arrived(self, envelope, bytes, size);
    context->counters->tagged_sends += is_sent;
    vbuf_unlock(&context->lock);
    return is_sent;
}

/* For vbuf_tagged_take_lines. False leaves the record to the general path. */
static __attribute__((noinline)) bool take_line(struct vbuf_peer *peer, const char *payload,
                                                size_t length)
{
    struct vbuf_envelope envelope;
    memcpy(&envelope, payload, sizeof envelope);
    struct vbuf_request *receive = match(peer, &envelope);
    if (!may_begin_message(peer, &envelope) || (receive && !vbuf_tagged_fits(receive, length)))
        return false;
    if (receive)
        vbuf_tagged_deliver(peer->context, receive, envelope, payload + sizeof envelope, length);
    else
        vbuf_unexpected_keep(peer, &(struct vbuf_announcement){envelope, 0, length},
                             VBUF_TAGGED_WHOLE, payload + sizeof envelope, length);
    return true;
}

/* The ring's state stays in registers. A position that lags behind only delays credit. */
int vbuf_tagged_take_lines(struct vbuf_peer *peer, int most)
{
    enum { ENVELOPE = sizeof(struct vbuf_envelope), LARGEST = 32 /* for vbuf_copy_small */ };
    struct vbuf_context *context = peer->context;
    struct vbuf_incoming *in = &peer->conn.in;
    size_t offset = in->position & in->mask;
    const char *first = in->ring + offset, *line = first;
    const char *end = first + vbuf_min(most * VBUF_LINE, in->mask + 1 - offset);
    uint64_t empty = vbuf_word(VBUF_WHOLE, VBUF_PORT_TAGGED, peer->ports[VBUF_PORT_TAGGED].arrived,
                               VBUF_TAGGED_WHOLE, ENVELOPE);
    for (; line < end && !vbuf_list_empty(&context->posted.order);
         line += VBUF_LINE, empty += VBUF_WORD_SEQUENCE_STEP) {
        const struct vbuf_header *header = (const struct vbuf_header *)line;
        const char *payload = line + VBUF_HEADER;
        struct vbuf_request *oldest = vbuf_request_at(context->posted.order.next);
        /* Any other difference from the word of an empty message is far above LARGEST. */
        uint64_t length = atomic_load_explicit(&header->word, memory_order_acquire) - empty;
        if (length - 1 >= LARGEST)
            break;
        __builtin_prefetch(line + VBUF_READ_AHEAD);
        if (VBUF_LIKELY(!memcmp(&oldest->match.envelope, payload, ENVELOPE) &&
                        vbuf_tagged_fits(oldest, length))) {
            vbuf_match_remove(&context->posted, &oldest->match);
            oldest->length = length;
            vbuf_copy_small(oldest->buffer, payload + ENVELOPE, length);
            vbuf_tagged_finish(context, oldest, false);
        } else if (!take_line(peer, payload, length)) {
            break;
        }
    }
    int taken = (int)((line - first) / VBUF_LINE);
    peer->ports[VBUF_PORT_TAGGED].arrived += taken;
    in->position += line - first;
    return taken;
}

/* The peer wakes our service thread unless it soon sees that we have read this record. */
static void acknowledge_step(struct vbuf_peer *peer, uint64_t size)
{
    if (size >= VBUF_OVERLAP_FROM)
        vbuf_credit_promptly(&peer->conn.in, peer->conn.in.position + VBUF_LINE);
}

/*
 * Over verbs, a service thread that had to wait for the program's call acts as that would have:
 * a put would cost a further round trip. On a node the sender's core does its share that way.
 */
static bool program_is_inside(const struct vbuf_peer *peer)
{
    const struct vbuf_context *context = peer->context;
    return !context->serving || (context->met_program && !peer->conn.mapped);
}

static bool offer_arrived(struct vbuf_peer *peer, enum vbuf_tagged_kind kind,
                          const struct vbuf_offer *offer)
{
    if (!may_begin_message(peer, &offer->announcement.envelope) || !offer->announcement.send)
        return false;
    acknowledge_step(peer, offer->announcement.length);
    struct vbuf_request *receive = match(peer, &offer->announcement.envelope);
    if (receive) {
        vbuf_receive_offer(take_receive(receive, peer, &offer->announcement), &offer->source, kind,
                           receive->is_awaited || program_is_inside(peer));
        return true;
    }
    vbuf_stalls_note_unposted(peer->context, NULL);
    vbuf_unexpected_keep(peer, &offer->announcement, kind, &offer->source, sizeof offer->source);
    return true;
}

static bool data_arrived(struct vbuf_peer *peer, uint32_t handle, const char *bytes, size_t size)
{
    struct vbuf_tagged_peer *tagged = &peer->tagged;
    struct vbuf_unexpected *message = handle ? NULL : tagged->storing;
    if (message) {
        if (size > message->room - message->filled)
            return false;
        vbuf_copy_bulk(message->bytes + message->filled, bytes, size);
        message->filled += size;
        if (message->filled == message->room)
            tagged->storing = NULL;
        return true;
    }
    struct vbuf_request *receive = handle ? vbuf_request_named(peer, handle) : tagged->filling;
    if (!receive || receive->state != VBUF_FILLING || size > receive->to_move - receive->moved)
        return false;
    if (vbuf_receive_store(receive, bytes, size) && !handle)
        tagged->filling = NULL;
    return true;
}

/* A synchronous send may be answered before we have seen its last bytes go. */
static bool finished_arrived(struct vbuf_peer *peer, uint32_t handle)
{
    struct vbuf_request *request = vbuf_request_named(peer, handle);
    if (!request || !(request->state == VBUF_OFFERED || request->state == VBUF_EXPOSED ||
                      (request->state == VBUF_EAGER && request->moved == request->to_move)))
        return false;
    if (request->state == VBUF_OFFERED && request->size >= VBUF_OVERLAP_FROM)
        peer->tagged.overlaps = false;
    /* Our program has waited, and had to wake the sender for a put. A get would have been over. */
    if (request->state == VBUF_EXPOSED && peer->credit_wait.has_woken && program_is_inside(peer))
        peer->tagged.receives_to_trust = TRUSTED_RECEIVES;
    vbuf_request_end(request, false);
    return true;
}

/* Copied, since a node mate could change the original after it has been checked. */
VBUF_INLINE bool take_head(void *head, size_t head_size, const char **bytes, size_t *size)
{
    if (*size < head_size)
        return false;
    memcpy(head, *bytes, head_size);
    *bytes += head_size;
    *size -= head_size;
    return true;
}

bool vbuf_tagged_arrived(struct vbuf_peer *peer, uint8_t kind, const char *bytes, size_t size)
{
    struct vbuf_offer offer;
    struct vbuf_announcement *announcement = &offer.announcement;
    struct vbuf_acceptance acceptance;
    struct vbuf_data_head data;
    uint32_t handle;
    switch ((enum vbuf_tagged_kind)kind) {
    case VBUF_TAGGED_WHOLE:
        return take_head(&announcement->envelope, sizeof announcement->envelope, &bytes, &size) &&
               vbuf_tagged_whole_arrived(peer, announcement->envelope, bytes, size);
    case VBUF_TAGGED_FIRST:
        return take_head(announcement, sizeof *announcement, &bytes, &size) &&
               eager_arrived(peer, announcement, bytes, size);
    case VBUF_TAGGED_OFFER:
    case VBUF_TAGGED_STREAM_OFFER:
        return take_head(&offer, sizeof offer, &bytes, &size) && offer_arrived(peer, kind, &offer);
    case VBUF_TAGGED_ACCEPT:
        if (!take_head(&acceptance, sizeof acceptance, &bytes, &size))
            return false;
        acknowledge_step(peer, acceptance.size);
        return vbuf_tagged_accepted(peer, &acceptance);
    case VBUF_TAGGED_DATA:
        return take_head(&data, sizeof data, &bytes, &size) &&
               data_arrived(peer, data.receive, bytes, size);
    case VBUF_TAGGED_FINISHED:
        return take_head(&handle, sizeof handle, &bytes, &size) && finished_arrived(peer, handle);
    }
    return false;
}
