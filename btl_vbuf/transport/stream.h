/*
 * The stream of records to a peer: through slots, or through a ring once there is one, as far as
 * credit allows. Credit is also the acknowledgement. It rides in record headers, and otherwise is
 * written into the peer's mailbox, which takes no receive buffer and so is never blocked by data.
 */
#ifndef VBUF_STREAM_H
#define VBUF_STREAM_H

#include "transport/ring.h"

void vbuf_stream_init(struct vbuf_conn *conn, struct vbuf_link *link, uint64_t name);
/* Ends all access to our memory, and frees the rings. The positions stay. */
void vbuf_stream_close(struct vbuf_conn *conn);
/* The link's `detach` and `attach` events. What is not acknowledged waits on the heap. */
bool vbuf_stream_detach(struct vbuf_conn *conn);
void vbuf_stream_attach(struct vbuf_conn *conn, char *slots, struct vbuf_mailbox *mailbox);

/* A record is placed, filled in and sealed; what is sealed is then flushed with vbuf_ring_flush. */
char *vbuf_stream_place(struct vbuf_conn *conn, bool control, size_t size);
/* For a mapped connection that is up: what the next data slot will touch outside `conn`. */
void vbuf_stream_prefetch_slot(const struct vbuf_conn *conn);
void vbuf_stream_seal(struct vbuf_conn *conn, bool control, uint64_t word, unsigned flags);
/* Posts again what the peer lacks. False if its resume state is impossible. */
bool vbuf_stream_replay(struct vbuf_conn *conn, struct vbuf_resume_state theirs);

/* These take credit, and return false if it is for something that we never sent. */
bool vbuf_stream_read_mailbox(struct vbuf_conn *conn);
bool vbuf_stream_read_slot(struct vbuf_conn *conn, const struct vbuf_header *header);
/* Tells the peer what we owe it, if a frame can be posted. */
void vbuf_stream_pay(struct vbuf_conn *conn);

#endif
