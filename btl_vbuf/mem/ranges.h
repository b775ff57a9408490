/* A set of address ranges that may overlap, in a treap. Every operation is logarithmic. */
#ifndef VBUF_RANGES_H
#define VBUF_RANGES_H

#include "util/common.h"

struct vbuf_range {
    uintptr_t start, end;
    struct vbuf_range *child[2];
    struct vbuf_range *furthest; /* the range of this subtree that ends last */
};

void vbuf_ranges_insert(struct vbuf_range **root, struct vbuf_range *range);
void vbuf_ranges_remove(struct vbuf_range **root, struct vbuf_range *range);
/* Of the ranges that start at or before `address`, the one that ends last; NULL if none does. */
struct vbuf_range *vbuf_ranges_furthest(struct vbuf_range *root, uintptr_t address);
/* The first range that starts at or after `address`, or NULL. */
struct vbuf_range *vbuf_ranges_next(struct vbuf_range *root, uintptr_t address);

#endif
