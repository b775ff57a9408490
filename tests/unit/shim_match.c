/* A queue of the matcher, whose entries the tests know by number. */
#include "shim.h"

#include "engine/match.h"

#include <stdlib.h>

struct shim_queue {
    struct vbuf_match_queue queue;
    bool holds_receives;
    struct vbuf_match_entry entries[];
};

static struct vbuf_envelope envelope_of(struct shim_envelope envelope)
{
    return (struct vbuf_envelope){envelope.source, envelope.tag, envelope.context};
}

struct shim_queue *shim_queue_create(bool holds_receives, size_t entries)
{
    struct shim_queue *shim = malloc(sizeof *shim + entries * sizeof *shim->entries);
    shim->holds_receives = holds_receives;
    vbuf_match_init(&shim->queue);
    return shim;
}

void shim_queue_destroy(struct shim_queue *shim)
{
    vbuf_match_destroy(&shim->queue);
    free(shim);
}

void shim_queue_append(struct shim_queue *shim, int entry, struct shim_envelope envelope)
{
    shim->entries[entry].envelope = envelope_of(envelope);
    vbuf_match_append(&shim->queue, &shim->entries[entry]);
}

void shim_queue_remove(struct shim_queue *shim, int entry)
{
    vbuf_match_remove(&shim->queue, &shim->entries[entry]);
}

int shim_queue_find(struct shim_queue *shim, struct shim_envelope envelope)
{
    struct vbuf_envelope key = envelope_of(envelope);
    struct vbuf_match_entry *found = shim->holds_receives ? vbuf_match_receive(&shim->queue, &key)
                                                          : vbuf_match_message(&shim->queue, &key);
    return found ? (int)(found - shim->entries) : SHIM_NO_ENTRY;
}

struct shim_chains shim_queue_chains(const struct shim_queue *shim)
{
    struct shim_chains chains = {0};
    for (unsigned shape = 0; shape < VBUF_SHAPES; shape++) {
        const struct vbuf_match_table *table = &shim->queue.tables[shape];
        chains.counted_keys += table->keys;
        for (size_t i = 0; i <= table->mask; i++) {
            size_t length = 0;
            for (const struct vbuf_match_link *link = table->buckets[i]; link; link = link->next)
                chains.steps += ++length;
            chains.keys += length;
            chains.longest = vbuf_max(chains.longest, length);
        }
    }
    return chains;
}
