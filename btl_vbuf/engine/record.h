/* Writes a record on a virtual port, where it takes the port's next sequence number. */
#ifndef VBUF_RECORD_H
#define VBUF_RECORD_H

#include "engine/peer.h"
#include "transport/stream.h"
#include "util/copy.h"

/* Where the payload goes, or NULL if there is no credit or it is too large. */
static inline char *vbuf_record_place(struct vbuf_peer *peer, enum vbuf_port_id port, size_t size)
{
    return vbuf_stream_place(&peer->conn, port == VBUF_PORT_CONTROL, size);
}

/* Only a rank that is sending cares for a ring, and nobody waits for the answer. */
static inline bool vbuf_record_is_urgent(enum vbuf_port_id port, uint8_t tag)
{
    return port >= VBUF_PORT_COPY && tag != VBUF_TAG_RING_ASK && tag != VBUF_TAG_RING_GRANT;
}

/* What is sealed may wait for vbuf_ring_flush. */
static inline void vbuf_record_seal(struct vbuf_peer *peer, enum vbuf_port_id port,
                                    enum vbuf_kind kind, uint8_t tag, size_t size)
{
    vbuf_stream_seal(&peer->conn, port == VBUF_PORT_CONTROL,
                     vbuf_word(kind, port, peer->ports[port].sent++, tag, size),
                     vbuf_record_is_urgent(port, tag) ? VBUF_POST_URGENT : 0);
}

static inline void vbuf_record_fill(char *to, const void *head, size_t head_size, const void *body,
                                    size_t body_size)
{
    if (head_size)
        memcpy(to, head, head_size);
    if (body_size)
        vbuf_copy_bulk(to + head_size, body, body_size);
}

/* Sends a message in two parts, unless it would have to wait. */
static inline bool vbuf_record_try(struct vbuf_peer *peer, enum vbuf_port_id port, uint8_t tag,
                                   const void *head, size_t head_size, const void *body,
                                   size_t body_size)
{
    char *payload = vbuf_list_empty(&peer->ports[port].outbox)
                        ? vbuf_record_place(peer, port, head_size + body_size)
                        : NULL;
    if (!payload)
        return false;
    vbuf_record_fill(payload, head, head_size, body, body_size);
    vbuf_record_seal(peer, port, VBUF_WHOLE, tag, head_size + body_size);
    vbuf_ring_flush(&peer->conn);
    return true;
}

#endif
