#include "engine/match.h"

#include <stdlib.h>

enum { FIRST_BUCKETS = 64, BUCKETS_A_LINE = VBUF_LINE / sizeof(void *) };

void vbuf_match_init(struct vbuf_match_queue *queue)
{
    *queue = (struct vbuf_match_queue){0};
    vbuf_list_init(&queue->order);
    for (unsigned shape = 0; shape < VBUF_SHAPES; shape++)
        queue->tables[shape].buckets = &queue->tables[shape].only_bucket;
}

void vbuf_match_destroy(struct vbuf_match_queue *queue)
{
    for (unsigned shape = 0; shape < VBUF_SHAPES; shape++)
        if (queue->tables[shape].mask)
            free(queue->tables[shape].buckets);
}

static unsigned shape_of(const struct vbuf_envelope *pattern)
{
    return (pattern->source == VBUF_ANY ? VBUF_ANY_SOURCE_SHAPE : 0) |
           (pattern->tag == VBUF_ANY ? VBUF_ANY_TAG_SHAPE : 0);
}

static bool can_fit(const struct vbuf_envelope *envelope, unsigned shape)
{
    return envelope->tag >= 0 || !(shape & VBUF_ANY_TAG_SHAPE);
}

/* The source and the tag, with what the shape leaves open blanked. */
static uint64_t key_of(const struct vbuf_envelope *envelope, unsigned shape)
{
    static const uint64_t blanks[VBUF_SHAPES] = {0, UINT32_MAX, ~(uint64_t)UINT32_MAX, UINT64_MAX};
    return ((uint64_t)envelope->tag << 32 | (uint32_t)envelope->source) | blanks[shape];
}

static struct vbuf_match_entry *entry_of(struct vbuf_match_link *link, unsigned shape)
{
    return VBUF_OWNER(link - shape, struct vbuf_match_entry, links);
}

VBUF_INLINE struct vbuf_match_link **bucket_of(const struct vbuf_match_table *table,
                                               const struct vbuf_envelope *envelope, unsigned shape)
{
    /*
     * With the golden ratio and the roots of 2 and 3, runs of tags or ranks hardly collide. Tags
     * that follow each other share a cache line of buckets.
     */
    uint64_t key = key_of(envelope, shape);
    uint32_t tag = key >> 32;
    uint32_t hash = tag / BUCKETS_A_LINE * 0x9E3779B9U + (uint32_t)key * 0x6A09E667U +
                    envelope->context * 0xBB67AE85U;
    return &table->buckets[((hash * (table->mask + 1) >> 32) ^ tag % BUCKETS_A_LINE) & table->mask];
}

VBUF_INLINE struct vbuf_match_entry *find_in(struct vbuf_match_link *link,
                                             const struct vbuf_envelope *envelope, unsigned shape)
{
    for (uint64_t key = key_of(envelope, shape); link; link = link->next) {
        struct vbuf_match_entry *entry = entry_of(link, shape);
        if (key_of(&entry->envelope, shape) == key && entry->envelope.context == envelope->context)
            return entry;
    }
    return NULL;
}

static void chain(struct vbuf_match_link **place, struct vbuf_match_link *link)
{
    link->previous = place;
    link->next = *place;
    if (link->next)
        link->next->previous = &link->next;
    *place = link;
}

/* Without memory for that, the chains only get longer. */
static void grow(struct vbuf_match_table *table, unsigned shape)
{
    struct vbuf_match_link **old = table->buckets;
    size_t old_count = table->mask + 1, count = vbuf_max(4 * old_count, FIRST_BUCKETS);
    struct vbuf_match_link **buckets = calloc(count, sizeof(struct vbuf_match_link *));
    if (!buckets)
        return;
    table->buckets = buckets;
    table->mask = count - 1;
    for (size_t i = 0; i < old_count; i++)
        for (struct vbuf_match_link *link = old[i], *next; link; link = next) {
            next = link->next;
            chain(bucket_of(table, &entry_of(link, shape)->envelope, shape), link);
        }
    if (old_count > 1)
        free(old);
}

static void hash(struct vbuf_match_queue *queue, struct vbuf_match_entry *entry, unsigned shape)
{
    struct vbuf_match_table *table = &queue->tables[shape];
    struct vbuf_match_link *link = &entry->links[shape];
    if (2 * table->keys > table->mask)
        grow(table, shape);
    struct vbuf_match_link **bucket = bucket_of(table, &entry->envelope, shape);
    struct vbuf_match_entry *oldest = find_in(*bucket, &entry->envelope, shape);
    if (oldest) {
        link->previous = NULL;
        vbuf_list_append(&oldest->links[shape].same_key, &link->same_key);
    } else {
        vbuf_list_init(&link->same_key);
        chain(bucket, link);
        table->keys++;
    }
}

void vbuf_match_unhash(struct vbuf_match_queue *queue, struct vbuf_match_entry *entry)
{
    for (unsigned shapes = entry->hashed; shapes; shapes &= shapes - 1) {
        unsigned shape = __builtin_ctz(shapes);
        struct vbuf_match_link *link = &entry->links[shape];
        if (link->previous) {
            *link->previous = link->next;
            if (link->next)
                link->next->previous = link->previous;
            if (vbuf_list_linked(&link->same_key))
                chain(link->previous,
                      VBUF_OWNER(link->same_key.next, struct vbuf_match_link, same_key));
            else
                queue->tables[shape].keys--;
        }
        vbuf_list_remove(&link->same_key);
    }
}

/* Entries are hashed in order, so those that are not lie at the end. The queue is not empty. */
static struct vbuf_list *first_unhashed(struct vbuf_match_queue *queue, unsigned shapes)
{
    struct vbuf_list *node = queue->order.prev;
    if (!(vbuf_match_entry_at(queue->order.next)->hashed & shapes))
        return queue->order.next;
    while (node != &queue->order && !(vbuf_match_entry_at(node)->hashed & shapes))
        node = node->prev;
    return node->next;
}

/* A receive is hashed under its own shape, and a message looks under all that are in use. */
struct vbuf_match_entry *vbuf_match_search_receives(struct vbuf_match_queue *posted,
                                                    const struct vbuf_envelope *envelope)
{
    if (posted->order.next == posted->order.prev)
        return NULL;
    for (struct vbuf_list *node = first_unhashed(posted, ~0U); node != &posted->order;
         node = node->next) {
        struct vbuf_match_entry *entry = vbuf_match_entry_at(node);
        entry->sequence = posted->sequence++;
        entry->hashed = 1U << shape_of(&entry->envelope);
        hash(posted, entry, shape_of(&entry->envelope));
    }
    struct vbuf_match_entry *oldest = NULL;
    for (unsigned shape = 0; shape < VBUF_SHAPES; shape++) {
        const struct vbuf_match_table *table = &posted->tables[shape];
        if (!table->keys || !can_fit(envelope, shape))
            continue;
        struct vbuf_match_entry *entry =
            find_in(*bucket_of(table, envelope, shape), envelope, shape);
        if (entry && (!oldest || entry->sequence < oldest->sequence))
            oldest = entry;
    }
    return oldest;
}

/* A message is hashed under each shape that a receive has looked for. */
struct vbuf_match_entry *vbuf_match_search_messages(struct vbuf_match_queue *unexpected,
                                                    const struct vbuf_envelope *pattern)
{
    unsigned shape = shape_of(pattern);
    if (unexpected->order.next == unexpected->order.prev)
        return NULL;
    for (struct vbuf_list *node = first_unhashed(unexpected, 1U << shape);
         node != &unexpected->order; node = node->next) {
        struct vbuf_match_entry *entry = vbuf_match_entry_at(node);
        entry->hashed |= 1U << shape;
        if (can_fit(&entry->envelope, shape)) {
            hash(unexpected, entry, shape);
        } else {
            entry->links[shape].previous = NULL;
            vbuf_list_init(&entry->links[shape].same_key);
        }
    }
    return find_in(*bucket_of(&unexpected->tables[shape], pattern, shape), pattern, shape);
}
