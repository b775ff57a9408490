/*
 * A queue of posted receives or of unexpected messages, searched by MPI's rules at a cost that does
 * not grow with its length. The oldest entry is tried first. Only if that is not the one are
 * entries hashed, each once for each shape of pattern, so traffic that comes in order pays for no
 * hashing.
 */
#ifndef VBUF_MATCH_H
#define VBUF_MATCH_H

#include "util/list.h"

#include <string.h>

enum { VBUF_ANY = -1 };

/* A receive's source and tag may be VBUF_ANY, which matches no negative tag. */
struct vbuf_envelope {
    int32_t source, tag;
    uint32_t context;
};

/* The source and the tag in one store: a load of both, as for a hash, would stall behind two. */
VBUF_INLINE void vbuf_envelope_store(struct vbuf_envelope *to, struct vbuf_envelope envelope)
{
    typedef int32_t pair __attribute__((vector_size(8)));
    memcpy(to, &(pair){envelope.source, envelope.tag}, sizeof(pair));
    to->context = envelope.context;
}

/* Which parts of an envelope a pattern leaves open. */
enum { VBUF_ANY_SOURCE_SHAPE = 1, VBUF_ANY_TAG_SHAPE = 2, VBUF_SHAPES = 4 };

/* A bucket holds only the oldest entry with each key, so that equal keys make no long chain. */
struct vbuf_match_link {
    struct vbuf_list same_key;
    struct vbuf_match_link *next, **previous; /* the second is NULL for all but the oldest */
};

struct vbuf_match_entry {
    struct vbuf_list order;
    struct vbuf_envelope envelope;
    uint32_t hashed;   /* a bit for each shape */
    uint64_t sequence; /* of a hashed receive */
    struct vbuf_match_link links[VBUF_SHAPES];
};

struct vbuf_match_table {
    struct vbuf_match_link **buckets, *only_bucket;
    size_t mask, keys;
};

struct vbuf_match_queue {
    struct vbuf_list order; /* oldest first */
    uint64_t sequence;
    struct vbuf_match_table tables[VBUF_SHAPES];
};

void vbuf_match_init(struct vbuf_match_queue *queue);
void vbuf_match_destroy(struct vbuf_match_queue *queue);
/* For the inline functions below. */
void vbuf_match_unhash(struct vbuf_match_queue *queue, struct vbuf_match_entry *entry);
struct vbuf_match_entry *vbuf_match_search_receives(struct vbuf_match_queue *posted,
                                                    const struct vbuf_envelope *envelope);
struct vbuf_match_entry *vbuf_match_search_messages(struct vbuf_match_queue *unexpected,
                                                    const struct vbuf_envelope *pattern);

VBUF_INLINE bool vbuf_matches(const struct vbuf_envelope *pattern,
                              const struct vbuf_envelope *envelope)
{
    return pattern->context == envelope->context &&
           (pattern->source == envelope->source || pattern->source == VBUF_ANY) &&
           (pattern->tag == VBUF_ANY ? envelope->tag >= 0 : pattern->tag == envelope->tag);
}

VBUF_INLINE struct vbuf_match_entry *vbuf_match_entry_at(struct vbuf_list *node)
{
    return VBUF_OWNER(node, struct vbuf_match_entry, order);
}

VBUF_INLINE void vbuf_match_append(struct vbuf_match_queue *queue, struct vbuf_match_entry *entry)
{
    entry->hashed = 0;
    vbuf_list_append(&queue->order, &entry->order);
}

VBUF_INLINE void vbuf_match_remove(struct vbuf_match_queue *queue, struct vbuf_match_entry *entry)
{
    vbuf_list_remove(&entry->order);
    if (VBUF_UNLIKELY(entry->hashed))
        vbuf_match_unhash(queue, entry);
}

/* The oldest receive that takes a message with this envelope, or NULL. It stays in the queue. */
VBUF_INLINE struct vbuf_match_entry *vbuf_match_receive(struct vbuf_match_queue *posted,
                                                        const struct vbuf_envelope *envelope)
{
    if (vbuf_list_empty(&posted->order))
        return NULL;
    struct vbuf_match_entry *oldest = vbuf_match_entry_at(posted->order.next);
    return VBUF_LIKELY(vbuf_matches(&oldest->envelope, envelope))
               ? oldest
               : vbuf_match_search_receives(posted, envelope);
}

/* Likewise the oldest message that fits this pattern. */
VBUF_INLINE struct vbuf_match_entry *vbuf_match_message(struct vbuf_match_queue *unexpected,
                                                        const struct vbuf_envelope *pattern)
{
    if (VBUF_LIKELY(vbuf_list_empty(&unexpected->order)))
        return NULL;
    struct vbuf_match_entry *oldest = vbuf_match_entry_at(unexpected->order.next);
    return vbuf_matches(pattern, &oldest->envelope)
               ? oldest
               : vbuf_match_search_messages(unexpected, pattern);
}

#endif
