/* Buffers on their way out: chooses the route, and queues what cannot go yet. */
#ifndef VBUF_SEND_H
#define VBUF_SEND_H

#include "engine/peer.h"

/* Sends a message of the engine's own, in two parts, or queues a copy of it. */
void vbuf_emit(struct vbuf_peer *peer, enum vbuf_port_id port, uint8_t tag, const void *head,
               size_t head_size, const void *body, size_t body_size);
/* The same for a buffer from vbuf_buffer_get, which it gives back. */
void vbuf_emit_buffer(struct vbuf_peer *peer, enum vbuf_port_id port, uint8_t tag,
                      struct vbuf_buffer *buffer);
/* For one that has gone. */
void vbuf_outbox_remove(struct vbuf_peer *peer, struct vbuf_buffer *buffer);
int vbuf_outbox_drain(struct vbuf_peer *peer, struct vbuf_port *port);
int vbuf_loans_collect(struct vbuf_peer *peer);
/* From the pool, or else the heap. NULL if that is exhausted. */
struct vbuf_buffer *vbuf_buffer_get(struct vbuf_peer *peer, size_t size);
void vbuf_buffer_put(struct vbuf_context *context, struct vbuf_buffer *buffer);
/* Unless something is queued that a record could overtake. */
void vbuf_fast_path_open(struct vbuf_peer *peer);
/* Without a buffer: where the payload goes, in a slot or the ring. NULL if it has to take one. */
char *vbuf_claim(struct vbuf_peer *peer, size_t size);
void vbuf_commit(struct vbuf_peer *peer, uint8_t tag, size_t size);
/* On a crowded node, looks at the peer's credit and collects the loans that have returned. */
void vbuf_loans_check(struct vbuf_peer *peer);

/*
 * Whether progress calls look for loans. On a crowded node they are long away, and a small one
 * is left until the next send to that peer, which then gets the same buffer, or for a second.
 */
static inline bool vbuf_loans_are_watched(const struct vbuf_peer *peer)
{
    enum { SMALL = 6 * 1024 };
    return !vbuf_list_empty(&peer->loans) &&
           (!peer->conn.link->crowding || peer->pool_bytes > SMALL);
}

#endif
