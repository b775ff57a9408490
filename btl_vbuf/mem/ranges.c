#include "mem/ranges.h"

static uint64_t priority(const struct vbuf_range *range)
{
    return vbuf_mix(vbuf_mix(0, (uintptr_t)range), range->start);
}

/* Ranges with one start are ordered by where they lie in memory. */
static bool follows(const struct vbuf_range *range, const struct vbuf_range *other)
{
    return range->start != other->start ? range->start > other->start
                                        : (uintptr_t)range > (uintptr_t)other;
}

static struct vbuf_range *further(struct vbuf_range *best, struct vbuf_range *other)
{
    return !best || other->end > best->end ? other : best;
}

static struct vbuf_range *summed_up(struct vbuf_range *node)
{
    node->furthest = node;
    for (int side = 0; side < 2; side++)
        if (node->child[side])
            node->furthest = further(node->furthest, node->child[side]->furthest);
    return node;
}

void vbuf_ranges_insert(struct vbuf_range **root, struct vbuf_range *range)
{
    struct vbuf_range *node = *root;
    if (!node) {
        range->child[0] = range->child[1] = NULL;
        *root = summed_up(range);
        return;
    }
    int side = follows(range, node);
    vbuf_ranges_insert(&node->child[side], range);
    struct vbuf_range *child = node->child[side];
    if (priority(child) > priority(node)) {
        node->child[side] = child->child[!side];
        child->child[!side] = summed_up(node);
        node = child;
    }
    *root = summed_up(node);
}

static struct vbuf_range *joined(struct vbuf_range *low, struct vbuf_range *high)
{
    if (!low || !high)
        return low ? low : high;
    if (priority(low) > priority(high)) {
        low->child[1] = joined(low->child[1], high);
        return summed_up(low);
    }
    high->child[0] = joined(low, high->child[0]);
    return summed_up(high);
}

void vbuf_ranges_remove(struct vbuf_range **root, struct vbuf_range *range)
{
    struct vbuf_range *node = *root;
    if (node == range) {
        *root = joined(node->child[0], node->child[1]);
        return;
    }
    vbuf_ranges_remove(&node->child[follows(range, node)], range);
    summed_up(node);
}

struct vbuf_range *vbuf_ranges_furthest(struct vbuf_range *root, uintptr_t address)
{
    struct vbuf_range *best = NULL;
    for (struct vbuf_range *node = root; node; node = node->child[node->start <= address]) {
        if (node->start > address)
            continue;
        best = further(best, node);
        if (node->child[0])
            best = further(best, node->child[0]->furthest);
    }
    return best;
}

struct vbuf_range *vbuf_ranges_next(struct vbuf_range *root, uintptr_t address)
{
    struct vbuf_range *best = NULL;
    for (struct vbuf_range *node = root; node; node = node->child[node->start < address])
        if (node->start >= address)
            best = node;
    return best;
}
