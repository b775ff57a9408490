#include "transport/packer.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { UNIT = 4096, MOST_PER_PAGE = 64 };

struct vbuf_packed_page {
    struct vbuf_list node;
    struct vbuf_block block;
    uint64_t free; /* a bit for each block */
};

static uint64_t all_free(const struct vbuf_packer *packer)
{
    return UINT64_MAX >> (MOST_PER_PAGE - packer->per_page);
}

void vbuf_packer_init(struct vbuf_packer *packer, struct vbuf_link *link, size_t size,
                      enum vbuf_need need)
{
    *packer = (struct vbuf_packer){.link = link,
                                   .size = vbuf_round_up(size, UNIT),
                                   .page = (size_t)sysconf(_SC_PAGESIZE),
                                   .need = need};
    if (packer->page >= 2 * packer->size)
        packer->per_page = vbuf_min(packer->page / packer->size, MOST_PER_PAGE);
    vbuf_list_init(&packer->roomy);
}

size_t vbuf_packer_cost(const struct vbuf_packer *packer, size_t blocks)
{
    if (!packer->per_page)
        return blocks * vbuf_round_up(packer->size, packer->page);
    return (blocks + packer->per_page - 1) / packer->per_page * packer->page;
}

static bool add_page(struct vbuf_packer *packer)
{
    struct vbuf_link *link = packer->link;
    struct vbuf_packed_page *page = calloc(1, sizeof *page);
    if (!page || !link->ops->alloc_ring(link, &page->block, packer->page, packer->need)) {
        free(page);
        return false;
    }
    page->free = all_free(packer);
    vbuf_list_append(&packer->roomy, &page->node);
    return true;
}

bool vbuf_packer_take(struct vbuf_packer *packer, struct vbuf_block *block)
{
    if (!packer->per_page)
        return packer->link->ops->alloc_ring(packer->link, block, packer->size, packer->need);
    if (vbuf_list_empty(&packer->roomy) && !add_page(packer))
        return false;
    struct vbuf_packed_page *page = VBUF_OWNER(packer->roomy.next, struct vbuf_packed_page, node);
    size_t offset = __builtin_ctzll(page->free) * packer->size;
    page->free &= page->free - 1;
    if (!page->free)
        vbuf_list_remove(&page->node);
    *block = page->block;
    block->base += offset;
    block->address += offset;
    block->size = packer->size;
    block->packed_in = page;
    memset(block->base, 0, block->size);
    return true;
}

void vbuf_packer_give(struct vbuf_packer *packer, struct vbuf_block *block)
{
    struct vbuf_packed_page *page = block->packed_in;
    if (!page) {
        packer->link->ops->free(packer->link, block);
        return;
    }
    if (!page->free)
        vbuf_list_append(&packer->roomy, &page->node);
    page->free |= UINT64_C(1) << (block->address - page->block.address) / packer->size;
    block->base = NULL;
    if (page->free != all_free(packer))
        return;
    vbuf_list_remove(&page->node);
    packer->link->ops->free(packer->link, &page->block);
    free(page);
}
