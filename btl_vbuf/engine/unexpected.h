/* The store of messages that arrive ahead of their receive. Throttling their senders bounds it. */
#ifndef VBUF_UNEXPECTED_H
#define VBUF_UNEXPECTED_H

#include "engine/peer.h"

struct vbuf_unexpected {
    struct vbuf_peer *peer;
    uint64_t length;
    uint32_t send;
    uint32_t room, filled;      /* of `bytes` */
    enum vbuf_tagged_kind kind; /* for an offer, `bytes` is its vbuf_remote_buffer */
    struct vbuf_match_entry match;
    _Alignas(8) char bytes[];
};

static inline struct vbuf_unexpected *vbuf_unexpected_of(struct vbuf_match_entry *entry)
{
    return VBUF_OWNER(entry, struct vbuf_unexpected, match);
}

/* The bytes are an offer's buffer, or the first of the message. */
void vbuf_unexpected_keep(struct vbuf_peer *peer, const struct vbuf_announcement *announcement,
                          enum vbuf_tagged_kind kind, const void *bytes, size_t size);
/* For one that is in no queue. */
void vbuf_unexpected_discard(struct vbuf_context *context, struct vbuf_unexpected *message);
void vbuf_unexpected_destroy(struct vbuf_context *context);

#endif
