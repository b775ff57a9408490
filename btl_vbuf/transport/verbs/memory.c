#include "transport/verbs/memory.h"

#include <sys/mman.h>

#define CANNOT_PIN \
    "no more memory can be pinned. Raise the memlock limit (ulimit -l) or btl_vbuf_max_pinned"

/* Older releases of rdma-core lack it. Newer ones drop it where the kernel does. */
#ifndef IBV_ACCESS_OPTIONAL_FIRST
#define IBV_ACCESS_RELAXED_ORDERING 0
#endif

static bool pin(struct vbuf_link *link, unsigned rail, uintptr_t start, size_t size,
                enum vbuf_access access, unsigned flags, struct vbuf_mr *mr)
{
    /* A send buffer may be read-only. On iWARP a read needs remote write where it lands. */
    flags |= (access & VBUF_ACCESS_READ ? IBV_ACCESS_REMOTE_READ : 0) |
             (access & VBUF_ACCESS_WRITE ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
    struct ibv_mr *region =
        ibv_reg_mr(verbs_link_of(link)->rails[rail].pd, (void *)start, size, flags);
    if (region)
        *mr = (struct vbuf_mr){region, region->lkey, region->rkey};
    return region != NULL;
}

/* Nobody polls the program's buffers: a completion tells that their data is there. */
bool verbs_pin(struct vbuf_link *link, unsigned rail, uintptr_t start, size_t size,
               enum vbuf_access access, struct vbuf_mr *mr)
{
    bool has_atomics =
        access == VBUF_ACCESS_ALL && verbs_rail_has_atomics(verbs_link_of(link), rail);
    return pin(link, rail, start, size, access,
               (link->host->config->relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0) |
                   (has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
               mr);
}

void verbs_unpin(struct vbuf_mr *mr)
{
    ibv_dereg_mr(mr->native);
}

/* Another library may have used up the memlock limit that our budget counted on. */
static bool pin_block(struct vbuf_link *link, struct vbuf_block *block, unsigned rail)
{
    while (!pin(link, rail, block->address, block->size, VBUF_ACCESS_ALL, 0, &block->mr[rail]))
        if (!vbuf_budget_reclaim(&link->budget))
            return false;
    block->key.rails |= 1U << rail;
    block->key.rkey[rail] = block->mr[rail].rkey;
    return true;
}

/* Whole pages of its own, so that fork and the program's heap never meet pinned memory. */
bool verbs_alloc(struct vbuf_link *link, struct vbuf_block *block, size_t size, enum vbuf_need need)
{
    struct verbs_link *verbs = verbs_link_of(link);
    size = vbuf_round_up(size, verbs->page_size);
    if (!vbuf_budget_take(&link->budget, size * link->rails, need)) {
        link->shortage = CANNOT_PIN;
        return false;
    }
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) {
        vbuf_budget_give(&link->budget, size * link->rails, need);
        return false;
    }
    madvise(base, size, MADV_DONTFORK); /* which also keeps it out of the program's mappings */
    hwloc_obj_t home = vbuf_port_home(&verbs->rails[0].port, verbs->topology);
    if (home)
        hwloc_set_area_membind(verbs->topology, base, size, home->nodeset, HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET);

    *block =
        (struct vbuf_block){.base = base, .size = size, .address = (uintptr_t)base, .need = need};
    for (unsigned rail = 0; rail < link->rails; rail++)
        if (!pin_block(link, block, rail)) {
            link->shortage = CANNOT_PIN;
            verbs_free(link, block);
            return false;
        }
    return true;
}

void verbs_free(struct vbuf_link *link, struct vbuf_block *block)
{
    for (unsigned rail = 0; block->key.rails >> rail; rail++)
        verbs_unpin(&block->mr[rail]);
    munmap(block->base, block->size);
    vbuf_budget_give(&link->budget, block->size * link->rails, block->need);
    block->base = NULL;
}
