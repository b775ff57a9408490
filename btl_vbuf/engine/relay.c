/*
 * A peer that no link reaches. Its records stay in the outboxes until the front end takes them, and
 * those from it are parked. Each travels behind its word.
 */
#include "engine/directory.h"
#include "engine/failure.h"
#include "engine/inbox.h"
#include "engine/send.h"

#include <string.h>

struct vbuf_peer *vbuf_relay_open(struct vbuf_context *context, uint64_t name)
{
    vbuf_lock(&context->lock);
    struct vbuf_peer *peer = vbuf_peer_create(context, context->links[0], name, true);
    vbuf_unlock(&context->lock);
    return peer;
}

size_t vbuf_relay_take(struct vbuf_peer *peer, char record[VBUF_RELAY_RECORD])
{
    size_t size = 0;
    vbuf_lock(&peer->context->lock);
    struct vbuf_port *port = &peer->ports[VBUF_PORT_CONTROL];
    if (vbuf_list_empty(&port->outbox))
        port = &peer->ports[VBUF_PORT_TAGGED];
    if (!vbuf_list_empty(&port->outbox)) {
        struct vbuf_buffer *buffer = VBUF_OWNER(port->outbox.next, struct vbuf_buffer, node);
        uint64_t word = vbuf_word(VBUF_WHOLE, port->id, port->sent++, buffer->tag, buffer->size);
        size = sizeof word + buffer->size;
        memcpy(record, &word, sizeof word);
        memcpy(record + sizeof word, buffer->data, buffer->size);
        vbuf_outbox_remove(peer, buffer);
        vbuf_schedule(peer, VBUF_PORT_TAGGED);
        peer->context->counters->tagged_relayed++;
    }
    vbuf_unlock(&peer->context->lock);
    return size;
}

static bool is_sound(const struct vbuf_peer *peer, uint64_t word, size_t size)
{
    unsigned port = vbuf_word_port(word);
    return (port == VBUF_PORT_TAGGED ||
            (port == VBUF_PORT_CONTROL && vbuf_word_tag(word) == VBUF_TAG_THROTTLE)) &&
           sizeof word + vbuf_word_size(word) == size &&
           vbuf_word_sequence(word) == peer->ports[port].arrived;
}

void vbuf_relay_arrived(struct vbuf_peer *peer, const char *record, size_t size)
{
    uint64_t word = 0;
    memcpy(&word, record, vbuf_min(size, sizeof word));
    vbuf_lock(&peer->context->lock);
    if (is_sound(peer, word, size)) {
        struct vbuf_port *port = &peer->ports[vbuf_word_port(word)];
        port->arrived++;
        vbuf_inbox_append(peer, port, vbuf_inbox_park(peer, port, word, vbuf_word_size(word)),
                          record + sizeof word, vbuf_word_size(word));
    } else {
        vbuf_peer_garbled(peer);
    }
    vbuf_unlock(&peer->context->lock);
}
