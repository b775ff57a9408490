#include "mem/pool.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GUARD UINT64_C(0x7662756647554152)

enum { SLAB_TARGET = 68 * 1024, MOST_PER_SLAB = 32 };

static void set_guard(struct vbuf_buffer *buffer)
{
    memcpy(buffer->data + buffer->capacity, &(uint64_t){GUARD}, sizeof(uint64_t));
}

/* The descriptors follow their slab on the heap, where no peer can reach them. */
static struct vbuf_buffer *slab_buffer(struct vbuf_slab *slab, size_t index)
{
    size_t first = vbuf_round_up(sizeof *slab, _Alignof(struct vbuf_buffer));
    return (struct vbuf_buffer *)((char *)slab + first + index * slab->class->pool->buffer_size);
}

void vbuf_pool_init(struct vbuf_pool *pool, struct vbuf_link *link, size_t largest, size_t extra,
                    size_t limit)
{
    /* A power of two and Open MPI's header fit each class. */
    const size_t payloads[VBUF_CLASSES] = {512 + 40, 2048 + 40, 4096 + 40, 8192 + 40, largest};
    *pool = (struct vbuf_pool){.link = link, .limit = limit, .page = (size_t)sysconf(_SC_PAGESIZE)};
    pool->buffer_size =
        vbuf_round_up(sizeof(struct vbuf_buffer) + extra, _Alignof(struct vbuf_buffer));
    for (size_t i = 0; i < VBUF_CLASSES; i++) {
        struct vbuf_class *class = &pool->classes[i];
        size_t overhead = VBUF_HEADER_RESERVE + sizeof(uint64_t);
        class->pool = pool;
        class->stride = vbuf_round_up(vbuf_min(payloads[i], largest) + overhead, VBUF_LINE);
        class->capacity = class->stride - overhead;
        size_t wanted = vbuf_min(vbuf_max(SLAB_TARGET / class->stride, 1), MOST_PER_SLAB);
        class->per_slab = vbuf_round_up(wanted * class->stride, pool->page) / class->stride;
        vbuf_list_init(&class->ready);
        vbuf_list_init(&class->slabs);
    }
}

struct vbuf_class *vbuf_pool_class(struct vbuf_pool *pool, size_t size)
{
    struct vbuf_class *class = pool->classes;
    while (class->capacity < size)
        class ++;
    return class;
}

struct vbuf_buffer *vbuf_class_take(struct vbuf_class *class)
{
    struct vbuf_list *node = vbuf_list_pop(&class->ready);
    if (!node)
        return NULL;
    struct vbuf_buffer *buffer = VBUF_OWNER(node, struct vbuf_buffer, node);
    buffer->holders = 1;
    buffer->reused = buffer->internal = false;
    buffer->slab->in_use++;
    buffer->slab->used = true;
    class->pool->link->host->counters->pool_buffers++;
    return buffer;
}

bool vbuf_class_replenish(struct vbuf_class *class, enum vbuf_need need)
{
    if (!vbuf_list_empty(&class->ready))
        return true;
    struct vbuf_pool *pool = class->pool;
    size_t count = need == VBUF_ESSENTIAL ? 1 : class->per_slab;
    size_t size = vbuf_round_up(count * class->stride, pool->page);
    if (need == VBUF_OPTIONAL && pool->bytes + size > pool->limit)
        return false;
    struct vbuf_slab *slab =
        calloc(1, sizeof *slab + _Alignof(struct vbuf_buffer) + count * pool->buffer_size);
    if (!slab || !pool->link->ops->alloc(pool->link, &slab->block, size, need)) {
        free(slab);
        return false;
    }
    slab->class = class;
    slab->count = count;
    slab->used = true;
    for (size_t i = 0; i < count; i++) {
        struct vbuf_buffer *buffer = slab_buffer(slab, i);
        buffer->slab = slab;
        buffer->data = slab->block.base + i * class->stride + VBUF_HEADER_RESERVE;
        buffer->capacity = class->capacity;
        set_guard(buffer);
        vbuf_list_append(&class->ready, &buffer->node);
    }
    vbuf_list_append(&class->slabs, &slab->node);
    pool->bytes += slab->block.size;
    pool->link->host->counters->pool_bytes += slab->block.size;
    return true;
}

static void slab_free(struct vbuf_slab *slab)
{
    struct vbuf_pool *pool = slab->class->pool;
    pool->bytes -= slab->block.size;
    pool->link->host->counters->pool_bytes -= slab->block.size;
    pool->link->host->counters->pool_buffers -= slab->in_use;
    pool->link->ops->free(pool->link, &slab->block);
    vbuf_list_remove(&slab->node);
    free(slab);
}

void vbuf_pool_trim(struct vbuf_pool *pool)
{
    for (size_t largest_first = VBUF_CLASSES; largest_first--;) {
        struct vbuf_class *class = &pool->classes[largest_first];
        VBUF_LIST_EACH (node, &class->slabs) {
            struct vbuf_slab *slab = VBUF_OWNER(node, struct vbuf_slab, node);
            bool kept = node == class->slabs.next || slab->block.need == VBUF_ESSENTIAL ||
                        pool->bytes <= pool->floor;
            if (kept || slab->used || slab->in_use) {
                slab->used = false;
                continue;
            }
            for (size_t i = 0; i < slab->count; i++)
                vbuf_list_remove(&slab_buffer(slab, i)->node);
            slab_free(slab);
        }
    }
}

void vbuf_pool_destroy(struct vbuf_pool *pool)
{
    for (size_t i = 0; i < VBUF_CLASSES; i++)
        VBUF_LIST_EACH (node, &pool->classes[i].slabs)
            slab_free(VBUF_OWNER(node, struct vbuf_slab, node));
}

struct vbuf_buffer *vbuf_buffer_from_heap(size_t size, size_t extra)
{
    size_t front = vbuf_round_up(sizeof(struct vbuf_buffer) + extra, VBUF_HEADER_RESERVE);
    struct vbuf_buffer *buffer = malloc(front + VBUF_HEADER_RESERVE + size + sizeof(uint64_t));
    if (!buffer)
        return NULL;
    memset(buffer, 0, front);
    vbuf_list_init(&buffer->node);
    buffer->data = (char *)buffer + front + VBUF_HEADER_RESERVE;
    buffer->capacity = size;
    buffer->holders = 1;
    set_guard(buffer);
    return buffer;
}

bool vbuf_buffer_drop(struct vbuf_buffer *buffer)
{
    /* The guard is for what a front end fills, and is likely to have left the cache. */
    bool intact = buffer->internal ||
                  !memcmp(buffer->data + buffer->capacity, &(uint64_t){GUARD}, sizeof(uint64_t));
    VBUF_ASSERT(buffer->holders > 0);
    if (--buffer->holders)
        return intact;
    struct vbuf_slab *slab = buffer->slab;
    if (!slab) {
        free(buffer);
        return intact;
    }
    slab->in_use--;
    slab->class->pool->link->host->counters->pool_buffers--;
    vbuf_list_prepend(&slab->class->ready, &buffer->node);
    return intact;
}
