/*
 * A limit on pinned or shared memory. What connections need is set aside in advance, so that
 * rings, pools and registrations, which we can do without, never starve a new peer.
 */
#ifndef VBUF_BUDGET_H
#define VBUF_BUDGET_H

#include "util/common.h"

enum vbuf_need { VBUF_OPTIONAL, VBUF_ESSENTIAL };

struct vbuf_budget {
    size_t limit;
    size_t set_aside; /* for essential use */
    size_t taken[2];  /* by need */
    uint64_t *level;  /* counters that follow the total */
    uint64_t *peak;
    bool (*reclaim)(void *owner); /* frees some optional memory; false if there is none */
    void *owner;
};

/* What optional use may come to in all. */
static inline size_t vbuf_budget_optional(const struct vbuf_budget *budget)
{
    size_t essential = vbuf_max(budget->set_aside, budget->taken[VBUF_ESSENTIAL]);
    return budget->limit - vbuf_min(essential, budget->limit);
}

static inline bool vbuf_budget_reclaim(const struct vbuf_budget *budget)
{
    return budget->reclaim && budget->reclaim(budget->owner);
}

static inline bool vbuf_budget_take(struct vbuf_budget *budget, size_t size, enum vbuf_need need)
{
    size_t room = need == VBUF_OPTIONAL
                      ? vbuf_budget_optional(budget)
                      : budget->limit - vbuf_min(budget->taken[VBUF_ESSENTIAL], budget->limit);
    if (size > room)
        return false;
    while (budget->taken[VBUF_OPTIONAL] > room - size)
        if (!vbuf_budget_reclaim(budget))
            return false;
    budget->taken[need] += size;
    VBUF_ASSERT(budget->taken[VBUF_OPTIONAL] + budget->taken[VBUF_ESSENTIAL] <= budget->limit);
    *budget->level += size;
    *budget->peak = vbuf_max(*budget->peak, *budget->level);
    return true;
}

static inline void vbuf_budget_give(struct vbuf_budget *budget, size_t size, enum vbuf_need need)
{
    VBUF_ASSERT(budget->taken[need] >= size);
    budget->taken[need] -= size;
    *budget->level -= size;
}

#endif
