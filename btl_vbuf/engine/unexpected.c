#include "engine/unexpected.h"
#include "engine/failure.h"
#include "engine/send.h"
#include "util/copy.h"

#include <stdlib.h>

/* A sender with less than this waiting is not throttled for what others have sent. */
enum { ALWAYS_WELCOME = 64 * 1024 };
/* Memory is kept for the next messages. The heap would give a burst's pages back each time. */
enum { MOST_SPARE_BYTES = 512 * 1024, SMALL_ROOM = 32 };

static size_t footprint(size_t room)
{
    return sizeof(struct vbuf_unexpected) + vbuf_max(room, SMALL_ROOM);
}

static void throttle(struct vbuf_peer *peer, bool is_throttled)
{
    peer->tagged.is_throttled = is_throttled;
    peer->context->counters->throttles += is_throttled;
    if (peer->self) /* a record would wait for a progress call, while the sends go on */
        peer->tagged.throttles_us = is_throttled;
    else
        vbuf_emit(peer, VBUF_PORT_CONTROL, VBUF_TAG_THROTTLE, &(uint64_t){is_throttled},
                  sizeof(uint64_t), NULL, 0);
}

static struct vbuf_unexpected *pop_spare(struct vbuf_spares *spares)
{
    struct vbuf_list *node = vbuf_list_pop(&spares->messages);
    if (!node)
        return NULL;
    struct vbuf_unexpected *message = vbuf_unexpected_of(vbuf_match_entry_at(node));
    spares->bytes -= footprint(message->room);
    return message;
}

/* A spare of another size is freed, so that those of an earlier phase give way. */
static struct vbuf_unexpected *allocate(struct vbuf_context *context, size_t room)
{
    struct vbuf_unexpected *spare = pop_spare(&context->spares[room > SMALL_ROOM]);
    if (spare && footprint(spare->room) == footprint(room))
        return spare;
    free(spare);
    return malloc(footprint(room));
}

static void release(struct vbuf_context *context, struct vbuf_unexpected *message)
{
    struct vbuf_spares *spares = &context->spares[message->room > SMALL_ROOM];
    if (spares->bytes + footprint(message->room) > MOST_SPARE_BYTES) {
        free(message);
        return;
    }
    spares->bytes += footprint(message->room);
    vbuf_list_prepend(&spares->messages, &message->match.order);
}

void vbuf_unexpected_keep(struct vbuf_peer *peer, const struct vbuf_announcement *announcement,
                          enum vbuf_tagged_kind kind, const void *bytes, size_t size)
{
    struct vbuf_context *context = peer->context;
    size_t room = vbuf_is_offer(kind) ? size : announcement->length;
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
    message->kind = kind;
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

void vbuf_unexpected_discard(struct vbuf_context *context, struct vbuf_unexpected *message)
{
    struct vbuf_peer *peer = message->peer;
    size_t bytes = sizeof *message + message->room;
    context->counters->unexpected_bytes -= bytes;
    peer->tagged.unexpected_bytes -= bytes;
    release(context, message);
    if (peer->tagged.is_throttled &&
        (context->counters->unexpected_bytes <= context->config.max_unexpected / 2 ||
         peer->tagged.unexpected_bytes <= ALWAYS_WELCOME / 2))
        throttle(peer, false);
}

bool vbuf_tagged_probe(struct vbuf_context *context, struct vbuf_envelope pattern, bool take,
                       struct vbuf_probe *found)
{
    vbuf_lock(&context->lock);
    struct vbuf_match_entry *entry = vbuf_match_message(&context->unexpected, &pattern);
    if (entry)
        *found = (struct vbuf_probe){entry->envelope, vbuf_unexpected_of(entry)->length,
                                     take ? vbuf_unexpected_of(entry) : NULL};
    if (entry && take)
        vbuf_match_remove(&context->unexpected, entry);
    vbuf_unlock(&context->lock);
    return entry != NULL;
}

/* One that is still arriving gets a context that no communicator has. */
void vbuf_tagged_forget(struct vbuf_context *context, uint32_t tag_context)
{
    vbuf_lock(&context->lock);
    VBUF_LIST_EACH (node, &context->unexpected.order) {
        struct vbuf_unexpected *message = vbuf_unexpected_of(vbuf_match_entry_at(node));
        if (message->match.envelope.context != tag_context)
            continue;
        vbuf_match_remove(&context->unexpected, &message->match);
        if (message == message->peer->tagged.storing) {
            message->match.envelope.context = UINT32_MAX;
            vbuf_match_append(&context->unexpected, &message->match);
        } else {
            vbuf_unexpected_discard(context, message);
        }
    }
    vbuf_unlock(&context->lock);
}

void vbuf_unexpected_destroy(struct vbuf_context *context)
{
    VBUF_LIST_EACH (node, &context->unexpected.order)
        free(vbuf_unexpected_of(vbuf_match_entry_at(node)));
    for (size_t i = 0; i < VBUF_COUNT(context->spares); i++)
        while (context->spares[i].bytes)
            free(pop_spare(&context->spares[i]));
    context->counters->unexpected_bytes = 0;
}
