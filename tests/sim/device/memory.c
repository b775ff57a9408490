/* Protection domains and regions, and the checks of each access to them. */
#include "device.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#undef ibv_reg_mr

enum { REMOTE_KEY = 0x40000000 };

struct region {
    struct ibv_mr mr;
    unsigned access;
    bool stale;
};

/* Keys are never used twice, so a stale one is always caught. */
static struct region **regions;
static uint32_t region_count, region_capacity;

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    SIM_LOCKED();
    struct sim_pd *pd = sim_create_object(context, sizeof(*pd));
    pd->pd.context = context;
    return &pd->pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    SIM_LOCKED();
    SIM_REQUIRE(((struct sim_pd *)pd)->users == 0, "a protection domain was freed while in use");
    return sim_destroy_object(pd->context, pd);
}

size_t sim_whole_pages(const void *address, size_t length)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return ((uintptr_t)address % page + length + page - 1) / page * page;
}

/* As in the kernel, overlapping regions each count in full. */
bool sim_lock_pages(struct sim_node *node, size_t *account, size_t bytes)
{
    size_t locked = node->registered_bytes + node->queue_bytes + bytes;
    if (locked > node->memlock_limit) {
        errno = ENOMEM;
        return false;
    }
    *account += bytes;
    if (locked > node->peak_locked_bytes)
        node->peak_locked_bytes = locked;
    return true;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
    if (sim.during_slow_call)
        sim.during_slow_call(address);
    SIM_LOCKED();
    struct sim_node *node = sim_node_of(pd->context);
    SIM_REQUIRE(length > 0, "registration of no bytes");
    SIM_REQUIRE(!(access & IBV_ACCESS_REMOTE_WRITE) || access & IBV_ACCESS_LOCAL_WRITE,
                "remote write access needs local write access");
    uintptr_t start = (uintptr_t)address, read_only = (uintptr_t)node->read_only;
    if (access & IBV_ACCESS_LOCAL_WRITE && start < read_only + node->read_only_length &&
        start + length > read_only) {
        errno = EFAULT;
        return NULL;
    }
    if (sim_call_fails(node) ||
        !sim_lock_pages(node, &node->registered_bytes, sim_whole_pages(address, length)))
        return NULL;
    if (region_count == region_capacity) {
        region_capacity = 2 * region_capacity + 64;
        regions = reallocarray(regions, region_capacity, sizeof(struct region *));
        SIM_REQUIRE(regions, "out of memory");
    }
    struct region *region = regions[region_count++] =
        sim_create_object(pd->context, sizeof(*region));
    region->mr = (struct ibv_mr){
        pd->context, pd, address, length, region_count, region_count, region_count ^ REMOTE_KEY};
    region->access = access;
    ((struct sim_pd *)pd)->users++;
    return &region->mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                unsigned access)
{
    SIM_REQUIRE(iova == (uintptr_t)address, "offset regions are not simulated");
    return ibv_reg_mr(pd, address, length, (int)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    SIM_LOCKED();
    struct sim_end *end;
    LIST_FOREACH (end, &sim_node_of(mr->context)->ends, of_node)
        sim_drain_adapter(end);
    regions[mr->handle - 1] = NULL;
    sim_node_of(mr->context)->registered_bytes -= sim_whole_pages(mr->addr, mr->length);
    ((struct sim_pd *)mr->pd)->users--;
    return sim_destroy_object(mr->context, mr);
}

void sim_release_pages(const void *base, size_t size)
{
    for (uint32_t i = 0; i < region_count; i++) {
        struct region *region = regions[i];
        if (region && (uintptr_t)region->mr.addr < (uintptr_t)base + size &&
            (uintptr_t)base < (uintptr_t)region->mr.addr + region->mr.length)
            region->stale = true;
    }
}

void sim_forget_regions(void)
{
    region_count = 0;
}

/* What is wrong with an access, or NULL. */
static const char *access_fault(const struct ibv_pd *pd, struct ibv_sge range, unsigned access)
{
    const struct region *region = range.lkey - 1 < region_count ? regions[range.lkey - 1] : NULL;
    if (range.length == 0)
        return NULL;
    if (!region || region->mr.pd != pd)
        return "with a key that is not registered in its domain";
    if (region->stale)
        return "to pages that were replaced";
    uint64_t offset = range.addr - (uintptr_t)region->mr.addr;
    if (offset > region->mr.length || range.length > region->mr.length - offset)
        return "outside the region";
    return (region->access & access) == access ? NULL : "without the right to it";
}

void *sim_local_memory(const struct ibv_pd *pd, const struct ibv_sge *sge, unsigned access)
{
    const char *fault = access_fault(pd, *sge, access);
    SIM_REQUIRE(!fault, "node %d: local access %s", sim_node_of(pd->context)->index, fault);
    return (void *)sge->addr;
}

const char *sim_remote_fault(const struct ibv_pd *pd, const struct sim_request *request)
{
    struct ibv_sge range = {request->wr.wr.rdma.remote_addr, request->sge.length,
                            request->wr.wr.rdma.rkey ^ REMOTE_KEY};
    bool is_read = request->wr.opcode == IBV_WR_RDMA_READ;
    if (sim_is_atomic(&request->wr)) {
        range.lkey = request->wr.wr.atomic.rkey ^ REMOTE_KEY;
        return access_fault(pd, range, IBV_ACCESS_REMOTE_ATOMIC);
    }
    return access_fault(pd, range, is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
}

bool sim_is_relaxed(const struct sim_request *request)
{
    uint32_t index = (request->wr.wr.rdma.rkey ^ REMOTE_KEY) - 1;
    return request->wr.opcode != IBV_WR_SEND && index < region_count && regions[index] &&
           regions[index]->access & IBV_ACCESS_RELAXED_ORDERING;
}
