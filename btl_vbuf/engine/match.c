#include "engine/match.h"

#include <stdlib.h>

/* The shape without wildcards is the common one, and gets code of its own by being a constant. */
enum { EXACT = 0 };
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
static __attribute__((noinline)) void grow(struct vbuf_match_table *table, unsigned shape)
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

VBUF_INLINE void hash(struct vbuf_match_queue *queue, struct vbuf_match_entry *entry,
                      unsigned shape)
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

VBUF_INLINE void unhash(struct vbuf_match_table *table, struct vbuf_match_link *link)
{
    bool has_twins = vbuf_list_linked(&link->same_key);
    if (link->previous) {
        *link->previous = link->next;
        if (link->next)
            link->next->previous = link->previous;
        if (has_twins)
            chain(link->previous,
                  VBUF_OWNER(link->same_key.next, struct vbuf_match_link, same_key));
        else
            table->keys--;
    }
    if (has_twins)
        vbuf_list_remove(&link->same_key);
}

void vbuf_match_unhash(struct vbuf_match_queue *queue, struct vbuf_match_entry *entry)
{
    if (entry->hashed == 1U << EXACT) {
        unhash(&queue->tables[EXACT], &entry->links[EXACT]);
        return;
    }
    for (unsigned shape = 0; shape < VBUF_SHAPES; shape++)
        if (entry->hashed >> shape & 1)
            unhash(&queue->tables[shape], &entry->links[shape]);
}

VBUF_INLINE struct vbuf_match_entry *find(const struct vbuf_match_queue *queue,
                                          const struct vbuf_envelope *envelope, unsigned shape)
{
    return find_in(*bucket_of(&queue->tables[shape], envelope, shape), envelope, shape);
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

VBUF_INLINE bool is_all_hashed(const struct vbuf_match_queue *queue, unsigned shapes)
{
    return vbuf_match_entry_at(queue->order.prev)->hashed & shapes;
}

/* ---- A receive is hashed under its own shape, and a message looks under all that are in use ----
 */

static void hash_receives(struct vbuf_match_queue *posted)
{
    for (struct vbuf_list *node = first_unhashed(posted, ~0U); node != &posted->order;
         node = node->next) {
        struct vbuf_match_entry *entry = vbuf_match_entry_at(node);
        unsigned shape = shape_of(&entry->envelope);
        entry->sequence = posted->sequence++;
        entry->hashed = 1U << shape;
        if (shape == EXACT)
            hash(posted, entry, EXACT);
        else
            hash(posted, entry, shape);
    }
}

static __attribute__((noinline)) struct vbuf_match_entry *
search_all_shapes(struct vbuf_match_queue *posted, const struct vbuf_envelope *envelope)
{
    struct vbuf_match_entry *oldest = NULL;
    hash_receives(posted);
    for (unsigned shape = 0; shape < VBUF_SHAPES; shape++) {
        if (!posted->tables[shape].keys || !can_fit(envelope, shape))
            continue;
        struct vbuf_match_entry *entry = find(posted, envelope, shape);
        if (entry && (!oldest || entry->sequence < oldest->sequence))
            oldest = entry;
    }
    return oldest;
}

struct vbuf_match_entry *vbuf_match_search_receives(struct vbuf_match_queue *posted,
                                                    const struct vbuf_envelope *envelope)
{
    size_t wildcards = 0;
    if (posted->order.next == posted->order.prev)
        return NULL;
    for (unsigned shape = EXACT + 1; shape < VBUF_SHAPES; shape++)
        wildcards |= posted->tables[shape].keys;
    return !wildcards && is_all_hashed(posted, ~0U) ? find(posted, envelope, EXACT)
                                                    : search_all_shapes(posted, envelope);
}

/* ---- A message is hashed under each shape that a receive has looked for ---- */

static __attribute__((noinline)) struct vbuf_match_entry *
search_any_shape(struct vbuf_match_queue *unexpected, const struct vbuf_envelope *pattern)
{
    unsigned shape = shape_of(pattern);
    for (struct vbuf_list *node = first_unhashed(unexpected, 1U << shape);
         node != &unexpected->order; node = node->next) {
        struct vbuf_match_entry *entry = vbuf_match_entry_at(node);
        entry->hashed |= 1U << shape;
        if (shape == EXACT) {
            hash(unexpected, entry, EXACT);
        } else if (can_fit(&entry->envelope, shape)) {
            hash(unexpected, entry, shape);
        } else {
            entry->links[shape].previous = NULL;
            vbuf_list_init(&entry->links[shape].same_key);
        }
    }
    return find(unexpected, pattern, shape);
}

struct vbuf_match_entry *vbuf_match_search_messages(struct vbuf_match_queue *unexpected,
                                                    const struct vbuf_envelope *pattern)
{
    if (unexpected->order.next == unexpected->order.prev)
        return NULL;
    return shape_of(pattern) == EXACT && is_all_hashed(unexpected, 1U << EXACT)
               ? find(unexpected, pattern, EXACT)
               : search_any_shape(unexpected, pattern);
}
