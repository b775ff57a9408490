#include "engine/tagged_receive.h"
#include "engine/credit.h"
#include "engine/region.h"
#include "engine/send.h"
#include "engine/tagged_send.h"

#include <stdlib.h>

/* A sender with less than this waiting is not throttled for what others have sent. */
enum { ALWAYS_WELCOME = 64 * 1024 };
/* The memory of so many messages of up to this size is kept for the next. */
enum { MOST_SPARES = 2048, SPARE_ROOM = 32 };

struct vbuf_unexpected {
    struct vbuf_peer *peer;
    uint64_t length;
    uint32_t send;
    uint32_t room, filled; /* of `bytes` */
    bool is_offer;         /* `bytes` is then its vbuf_remote_buffer */
    struct vbuf_match_entry match;
    _Alignas(8) char bytes[];
};

static struct vbuf_unexpected *unexpected_of(struct vbuf_match_entry *entry)
{
    return VBUF_OWNER(entry, struct vbuf_unexpected, match);
}

/* ---- A receive that has its message ---- */

static void bind(struct vbuf_request *receive, struct vbuf_peer *peer,
                 const struct vbuf_announcement *announcement)
{
    vbuf_list_init(&receive->match.order);
    receive->match.envelope = announcement->envelope;
    receive->length = receive->to_move = announcement->length;
    receive->peer = peer;
    receive->peer_handle = announcement->send;
    receive->moved = receive->handle = 0;
    receive->registered = NULL;
}

/* What does not fit is dropped. Returns whether that was the last. */
static bool store(struct vbuf_request *receive, const char *bytes, size_t size)
{
    size_t kept = vbuf_min(size, receive->size - vbuf_min(receive->moved, receive->size));
    if (kept && receive->convert)
        receive->convert(receive, (void *)bytes, kept);
    else if (kept)
        vbuf_copy(receive->buffer + receive->moved, bytes, kept);
    receive->moved += size;
    if (receive->moved < receive->to_move)
        return false;
    vbuf_request_end_both(receive);
    return true;
}

static void take_eager(struct vbuf_request *receive, const char *bytes, size_t size)
{
    struct vbuf_peer *peer = receive->peer;
    if (store(receive, bytes, size))
        return;
    vbuf_request_move(receive, &peer->tagged.waiting, VBUF_FILLING);
    peer->tagged.filling = receive;
    if (vbuf_peer_is_closed(peer)) {
        vbuf_peer_left_early(peer);
        vbuf_requests_abort(peer);
    }
}

/* If our program is not known to be waiting, the sender does the copying. */
static void take_offer(struct vbuf_request *receive, const struct vbuf_remote_buffer *source,
                       bool program_waits)
{
    struct vbuf_peer *peer = receive->peer;
    receive->to_move = vbuf_min(receive->length, receive->size);
    vbuf_request_enter(receive, VBUF_ACCEPTING); /* too late to cancel, should the lock be let go */
    if (!receive->to_move) {
        vbuf_request_end_both(receive);
        return;
    }
    if (!source->address) /* packing cannot stop inside an element, so we do the cutting off */
        receive->to_move = receive->length;
    bool is_direct = source->address && !receive->convert && !peer->relayed;
    if (is_direct && (program_waits || receive->to_move < VBUF_OVERLAP_FROM || peer->self)) {
        vbuf_request_transfer(receive, VBUF_GET, source);
        return;
    }
    if (is_direct)
        receive->registered =
            vbuf_region_open(peer, receive->buffer, receive->to_move, VBUF_ACCESS_WRITE);
    vbuf_tagged_accept(receive);
}

/* ---- Unexpected messages ---- */

static void throttle(struct vbuf_peer *peer, bool is_throttled)
{
    peer->tagged.is_throttled = is_throttled;
    peer->context->counters->throttles += is_throttled;
    vbuf_emit(peer, VBUF_PORT_CONTROL, VBUF_TAG_THROTTLE, &(uint64_t){is_throttled},
              sizeof(uint64_t), NULL, 0);
}

static struct vbuf_unexpected *allocate(struct vbuf_context *context, size_t room)
{
    struct vbuf_list *spare = room <= SPARE_ROOM ? vbuf_list_pop(&context->spare_messages) : NULL;
    if (!spare)
        return malloc(sizeof(struct vbuf_unexpected) + vbuf_max(room, SPARE_ROOM));
    context->spares--;
    return unexpected_of(vbuf_match_entry_at(spare));
}

static void release(struct vbuf_context *context, struct vbuf_unexpected *message)
{
    if (message->room > SPARE_ROOM || context->spares == MOST_SPARES) {
        free(message);
        return;
    }
    context->spares++;
    vbuf_list_prepend(&context->spare_messages, &message->match.order);
}

static void keep(struct vbuf_peer *peer, const struct vbuf_announcement *announcement,
                 bool is_offer, const void *bytes, size_t size)
{
    struct vbuf_context *context = peer->context;
    size_t room = is_offer ? size : announcement->length;
    struct vbuf_unexpected *message = allocate(context, room);
    if (!message) {
        vbuf_out_of_memory(context);
        return;
    }
    message->peer = peer;
    message->length = announcement->length;
    message->send = announcement->send;
    message->room = room;
    message->filled = size;
    message->is_offer = is_offer;
    message->match.envelope = announcement->envelope;
    vbuf_copy(message->bytes, bytes, size);
    vbuf_match_append(&context->unexpected, &message->match);
    if (size < room)
        peer->tagged.storing = message;

    context->counters->tagged_unexpected++;
    context->counters->unexpected_bytes += sizeof *message + room;
    peer->tagged.unexpected_bytes += sizeof *message + room;
    if (context->counters->unexpected_bytes > context->config.max_unexpected &&
        peer->tagged.unexpected_bytes > ALWAYS_WELCOME && !peer->tagged.is_throttled)
        throttle(peer, true);
}

/* For one that is in no queue. */
static void discard(struct vbuf_unexpected *message)
{
    struct vbuf_peer *peer = message->peer;
    struct vbuf_context *context = peer->context;
    context->counters->unexpected_bytes -= sizeof *message + message->room;
    peer->tagged.unexpected_bytes -= sizeof *message + message->room;
    release(context, message);
    if (peer->tagged.is_throttled &&
        (context->counters->unexpected_bytes <= context->config.max_unexpected / 2 ||
         peer->tagged.unexpected_bytes <= ALWAYS_WELCOME / 2))
        throttle(peer, false);
}

static bool hand_over(struct vbuf_request *receive, struct vbuf_unexpected *message,
                      bool program_polls)
{
    struct vbuf_peer *peer = message->peer;
    if (!message->send && message->filled == message->length &&
        vbuf_tagged_fits(receive, message->length)) {
        receive->match.envelope = message->match.envelope;
        receive->length = message->length;
        vbuf_copy(receive->buffer, message->bytes, message->length);
        vbuf_request_enter(receive, VBUF_FINISHED);
        discard(message);
        return true;
    }
    /* No other thread may run the callback while the lock is suspended, and before we return. */
    void (*done)(struct vbuf_request *) = receive->done;
    receive->done = NULL;
    bind(receive, peer,
         &(struct vbuf_announcement){message->match.envelope, message->send, message->length});
    if (peer->tagged.storing == message)
        peer->tagged.storing = NULL;
    if (message->is_offer)
        take_offer(receive, (struct vbuf_remote_buffer *)message->bytes, program_polls);
    else
        take_eager(receive, message->bytes, message->filled);
    discard(message);
    receive->done = done;
    return vbuf_request_is_finished(receive);
}

bool vbuf_tagged_claim(struct vbuf_request *receive, struct vbuf_match_entry *message)
{
    struct vbuf_peer *peer = unexpected_of(message)->peer;
    vbuf_match_remove(&peer->context->unexpected, message);
    return hand_over(receive, unexpected_of(message),
                     receive->is_awaited || peer->conn.link->ring_fragment);
}

bool vbuf_tagged_receive_probed(struct vbuf_request *receive, struct vbuf_unexpected *message)
{
    struct vbuf_lock *lock = &message->peer->context->lock;
    receive->failed = false;
    vbuf_request_enter(receive, VBUF_POSTED);
    vbuf_lock(lock);
    bool is_over = hand_over(receive, message, receive->is_awaited);
    vbuf_unlock(lock);
    return is_over;
}

bool vbuf_tagged_probe(struct vbuf_context *context, struct vbuf_envelope pattern, bool take,
                       struct vbuf_probe *found)
{
    vbuf_lock(&context->lock);
    struct vbuf_match_entry *entry = vbuf_match_message(&context->unexpected, &pattern);
    if (entry)
        *found = (struct vbuf_probe){entry->envelope, unexpected_of(entry)->length,
                                     take ? unexpected_of(entry) : NULL};
    if (entry && take)
        vbuf_match_remove(&context->unexpected, entry);
    vbuf_unlock(&context->lock);
    return entry != NULL;
}

bool vbuf_tagged_cancel(struct vbuf_context *context, struct vbuf_request *receive)
{
    vbuf_lock(&context->lock);
    bool is_posted = receive->state == VBUF_POSTED;
    if (is_posted) {
        vbuf_match_remove(&context->posted, &receive->match);
        vbuf_request_enter(receive, VBUF_FINISHED);
    }
    vbuf_unlock(&context->lock);
    return is_posted;
}

/* One that is still arriving gets a context that no communicator has. */
void vbuf_tagged_forget(struct vbuf_context *context, uint32_t tag_context)
{
    vbuf_lock(&context->lock);
    VBUF_LIST_EACH (node, &context->unexpected.order) {
        struct vbuf_unexpected *message = unexpected_of(vbuf_match_entry_at(node));
        if (message->match.envelope.context != tag_context)
            continue;
        vbuf_match_remove(&context->unexpected, &message->match);
        if (message == message->peer->tagged.storing) {
            message->match.envelope.context = UINT32_MAX;
            vbuf_match_append(&context->unexpected, &message->match);
        } else {
            discard(message);
        }
    }
    vbuf_unlock(&context->lock);
}

void vbuf_unexpected_destroy(struct vbuf_context *context)
{
    VBUF_LIST_EACH (node, &context->unexpected.order)
        free(unexpected_of(vbuf_match_entry_at(node)));
    VBUF_LIST_EACH (node, &context->spare_messages)
        free(unexpected_of(vbuf_match_entry_at(node)));
    context->counters->unexpected_bytes = 0;
}

/* ---- Records ---- */

/* The receive for a message, bound to it, or NULL. */
static struct vbuf_request *match(struct vbuf_peer *peer,
                                  const struct vbuf_announcement *announcement)
{
    struct vbuf_match_queue *posted = &peer->context->posted;
    struct vbuf_match_entry *entry = vbuf_match_receive(posted, &announcement->envelope);
    if (!entry)
        return NULL;
    struct vbuf_request *receive = VBUF_OWNER(entry, struct vbuf_request, match);
    vbuf_match_remove(posted, entry);
    bind(receive, peer, announcement);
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
    struct vbuf_request *receive = match(peer, announcement);
    if (receive)
        take_eager(receive, bytes, size);
    else
        keep(peer, announcement, false, bytes, size);
    return true;
}

bool vbuf_tagged_whole_arrived(struct vbuf_peer *peer, struct vbuf_envelope envelope,
                               const char *bytes, size_t size)
{
    struct vbuf_announcement announcement = {.envelope = envelope, .length = size};
    if (!may_begin_message(peer, &envelope))
        return false;
    struct vbuf_match_entry *entry = vbuf_match_receive(&peer->context->posted, &envelope);
    if (!entry)
        keep(peer, &announcement, false, bytes, size);
    else if (vbuf_tagged_fits(vbuf_request_at(&entry->order), size))
        vbuf_tagged_deliver(peer->context, vbuf_request_at(&entry->order), envelope, bytes, size);
    else
        return eager_arrived(peer, &announcement, bytes, size);
    return true;
}

/* The peer wakes our service thread unless it soon sees that we have read this record. */
static void acknowledge_step(struct vbuf_peer *peer, uint64_t size)
{
    if (size >= VBUF_OVERLAP_FROM)
        vbuf_credit_promptly(&peer->conn.in, peer->conn.in.position + VBUF_LINE);
}

static bool offer_arrived(struct vbuf_peer *peer, const struct vbuf_offer *offer)
{
    if (!may_begin_message(peer, &offer->announcement.envelope) || !offer->announcement.send)
        return false;
    acknowledge_step(peer, offer->announcement.length);
    struct vbuf_request *receive = match(peer, &offer->announcement);
    if (receive)
        take_offer(receive, &offer->source, receive->is_awaited || !peer->context->serving);
    else
        keep(peer, &offer->announcement, true, &offer->source, sizeof offer->source);
    return true;
}

static bool data_arrived(struct vbuf_peer *peer, uint32_t handle, const char *bytes, size_t size)
{
    struct vbuf_tagged_peer *tagged = &peer->tagged;
    struct vbuf_unexpected *message = handle ? NULL : tagged->storing;
    if (message) {
        if (size > message->room - message->filled)
            return false;
        memcpy(message->bytes + message->filled, bytes, size);
        message->filled += size;
        if (message->filled == message->room)
            tagged->storing = NULL;
        return true;
    }
    struct vbuf_request *receive = handle ? vbuf_request_named(peer, handle) : tagged->filling;
    if (!receive || receive->state != VBUF_FILLING || size > receive->to_move - receive->moved)
        return false;
    if (store(receive, bytes, size) && !handle)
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
        return take_head(&offer, sizeof offer, &bytes, &size) && offer_arrived(peer, &offer);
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
