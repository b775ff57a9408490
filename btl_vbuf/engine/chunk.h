/*
 * Our side of a part of a transfer: the program's memory, registered just before the part is
 * posted, or else a pool buffer.
 */
#ifndef VBUF_CHUNK_H
#define VBUF_CHUNK_H

#include "engine/region.h"

#include <stdlib.h>

/* Gives a chunk memory that the device can use, and may shorten it. False: try again later. */
bool vbuf_chunk_back(struct vbuf_chunk *chunk, struct vbuf_lane *lane);
/* For one that has been with the link. */
void vbuf_chunk_free(struct vbuf_chunk *chunk);

/* For one that holds no memory. */
static inline void vbuf_chunk_forget(struct vbuf_chunk *chunk)
{
    if (chunk == &chunk->transfer->own_chunk)
        chunk->transfer = NULL;
    else
        free(chunk);
}

static inline enum vbuf_lane_state vbuf_find_lane(struct vbuf_transfer *transfer,
                                                  struct vbuf_lane *lane)
{
    struct vbuf_conn *conn = &transfer->peer->conn;
    bool stripe = transfer->size >= VBUF_STRIPE_FROM && !transfer->is_pull;
    return conn->link->ops->find_lane(conn, &transfer->remote_key.key, stripe, lane);
}

#endif
