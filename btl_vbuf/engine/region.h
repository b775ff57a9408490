/* Memory that peers may reach: registered where the budget allows, and always known by handle. */
#ifndef VBUF_REGION_H
#define VBUF_REGION_H

#include "engine/peer.h"

enum { VBUF_STRIPE_FROM = 256 * 1024 };

/* vbuf_register and vbuf_deregister for a caller that holds the lock. The first may suspend it. */
struct vbuf_remote_key *vbuf_region_open(struct vbuf_peer *peer, void *base, size_t size,
                                         enum vbuf_access access);
void vbuf_region_close(struct vbuf_remote_key *remote_key);
/* Registered memory that a peer asks for. NULL, with the peer failed, if it has no right to it. */
void *vbuf_region_reach(struct vbuf_peer *peer, uint32_t region, uint64_t address, uint64_t size,
                        enum vbuf_access access);
void vbuf_regions_destroy(struct vbuf_context *context);

#endif
