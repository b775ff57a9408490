/*
 * Small blocks of one size, such as each peer has. A link gives out whole pages, so where those are
 * large, several blocks share one.
 */
#ifndef VBUF_PACKER_H
#define VBUF_PACKER_H

#include "transport/transport.h"

struct vbuf_packer {
    struct vbuf_link *link;
    struct vbuf_list roomy; /* the pages that have a free block */
    size_t size, page;
    unsigned per_page; /* 0 if a block has pages of its own */
    enum vbuf_need need;
};

void vbuf_packer_init(struct vbuf_packer *packer, struct vbuf_link *link, size_t size,
                      enum vbuf_need need);
/* The pages that so many blocks take, in bytes. */
size_t vbuf_packer_cost(const struct vbuf_packer *packer, size_t blocks);
/* A zeroed block, which lies among the link's rings. */
bool vbuf_packer_take(struct vbuf_packer *packer, struct vbuf_block *block);
void vbuf_packer_give(struct vbuf_packer *packer, struct vbuf_block *block);

#endif
