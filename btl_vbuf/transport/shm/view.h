/*
 * What we map of a peer's segment: our inbox, our ring, and the start of it as far as its buffers
 * have reached. We keep no descriptor for it, so the last two come from growing the mapping,
 * unless the ring came with the inbox.
 */
#ifndef VBUF_SHM_VIEW_H
#define VBUF_SHM_VIEW_H

#include "transport/shm/types.h"

/* Sets peer->head and peer->remote_inbox, or errno. */
bool shm_view_open(struct shm_peer *peer, int fd, uint64_t inbox);
void shm_view_close(struct shm_peer *peer);
char *shm_map_ring(struct vbuf_conn *conn, uint64_t address, size_t size);
void shm_unmap_ring(struct vbuf_conn *conn);
char *shm_map_buffer(struct vbuf_conn *conn, uint64_t address, size_t size);

#endif
