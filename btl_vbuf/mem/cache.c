#include "mem/cache.h"
#include "util/log.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    FLEETING_AFTER = 8, /* wasted ranges */
    WATCH_ONE_IN = 32,  /* new mappings from then on */
};

static struct vbuf_registration *of_range(struct vbuf_range *range)
{
    return VBUF_OWNER(range, struct vbuf_registration, range);
}

static size_t extent(const struct vbuf_registration *registration)
{
    return registration->range.end - registration->range.start;
}

static void deregister(struct vbuf_caches *caches, struct vbuf_registration *registration)
{
    VBUF_ASSERT(!registration->users && !registration->tree);
    caches->link->ops->unpin(&registration->mr);
    caches->registrations--;
    vbuf_budget_give(&caches->link->budget, extent(registration), VBUF_OPTIONAL);
    free(registration);
}

static void leave_idle(struct vbuf_caches *caches, struct vbuf_registration *registration)
{
    vbuf_list_remove(&registration->idle);
    caches->idle_bytes -= extent(registration);
}

static void forget(struct vbuf_caches *caches, struct vbuf_registration *registration)
{
    vbuf_ranges_remove(registration->tree, &registration->range);
    registration->tree = NULL;
    if (!registration->users) {
        leave_idle(caches, registration);
        deregister(caches, registration);
    }
}

static bool evict(void *owner)
{
    struct vbuf_caches *caches = owner;
    if (vbuf_list_empty(&caches->idle))
        return false;
    caches->link->host->counters->cache_evictions++;
    forget(caches, VBUF_OWNER(caches->idle.next, struct vbuf_registration, idle));
    return true;
}

static void invalidate(void *owner, uintptr_t start, uintptr_t end)
{
    struct vbuf_caches *caches = owner;
    bool was_cached = false, had_hit = false;
    for (unsigned rail = 0; rail < caches->link->rails; rail++)
        for (unsigned kind = 0; kind < VBUF_ACCESS_ALL; kind++) {
            struct vbuf_range *range;
            while ((range = vbuf_ranges_furthest(caches->trees[rail][kind], end - 1)) &&
                   range->end > start) {
                caches->link->host->counters->cache_invalidations++;
                was_cached = true;
                had_hit |= of_range(range)->had_hit;
                forget(caches, of_range(range));
            }
        }
    caches->wasted += was_cached && !had_hit;
}

void vbuf_caches_refresh(struct vbuf_caches *caches)
{
    if (caches->monitor)
        vbuf_monitor_collect(caches->monitor, invalidate, caches);
}

void vbuf_caches_init(struct vbuf_caches *caches, struct vbuf_link *link, bool wants_monitor)
{
    *caches = (struct vbuf_caches){
        .link = link, .wants_monitor = wants_monitor, .page = (size_t)sysconf(_SC_PAGESIZE)};
    vbuf_list_init(&caches->idle);
    link->budget.reclaim = evict;
    link->budget.owner = caches;
}

void vbuf_caches_destroy(struct vbuf_caches *caches)
{
    VBUF_LIST_EACH (node, &caches->idle)
        forget(caches, VBUF_OWNER(node, struct vbuf_registration, idle));
    if (caches->monitor)
        vbuf_monitor_close(caches->monitor);
    caches->monitor = NULL;
}

/* A registration with these rights that holds [start, end). */
static struct vbuf_registration *find(struct vbuf_caches *caches, unsigned rail, uintptr_t start,
                                      uintptr_t end, enum vbuf_access access)
{
    struct vbuf_range *range = vbuf_ranges_furthest(caches->trees[rail][access - 1], start);
    if (range && range->end >= end && !of_range(range)->is_pending)
        return of_range(range);
    return access == VBUF_ACCESS_ALL ? NULL : find(caches, rail, start, end, VBUF_ACCESS_ALL);
}

/* Overlapping registrations each count in full, so those inside a new one only waste the budget. */
static void drop_covered(struct vbuf_caches *caches, struct vbuf_range **tree, uintptr_t start,
                         uintptr_t end)
{
    struct vbuf_range *range;
    while ((range = vbuf_ranges_next(*tree, start)) && range->end <= end)
        forget(caches, of_range(range));
}

/* Registrations that are in use leave an eighth of the budget, so that pools can still grow. */
static size_t headroom(const struct vbuf_caches *caches)
{
    const struct vbuf_budget *budget = &caches->link->budget;
    size_t share = vbuf_budget_optional(budget) / 8 * 7;
    return share - vbuf_min(budget->taken[VBUF_OPTIONAL] - caches->idle_bytes, share);
}

static struct vbuf_registration *reserve(struct vbuf_caches *caches, struct vbuf_range **tree,
                                         uintptr_t start, uintptr_t end)
{
    struct vbuf_registration *registration = malloc(sizeof *registration);
    if (!registration || !vbuf_budget_take(&caches->link->budget, end - start, VBUF_OPTIONAL)) {
        free(registration);
        return NULL;
    }
    *registration = (struct vbuf_registration){
        .range = {.start = start, .end = end}, .tree = tree, .users = 1, .is_pending = true};
    if (tree)
        vbuf_ranges_insert(tree, &registration->range);
    return registration;
}

/* Frees the registration if the device refuses. */
static bool pin(struct vbuf_caches *caches, struct vbuf_registration *registration, unsigned rail,
                enum vbuf_access access, struct vbuf_lock *lock)
{
    struct vbuf_link *link = caches->link;
    while (caches->registrations >= link->most_registrations && vbuf_budget_reclaim(&link->budget))
        continue;
    bool suspended = lock && vbuf_lock_suspend(lock);
    bool pinned = link->ops->pin(link, rail, registration->range.start, extent(registration),
                                 access, &registration->mr);
    vbuf_lock_resume(lock, suspended);
    registration->is_pending = false;
    caches->registrations += pinned;
    if (pinned)
        return true;
    if (registration->tree)
        vbuf_ranges_remove(registration->tree, &registration->range);
    vbuf_budget_give(&link->budget, extent(registration), VBUF_OPTIONAL);
    free(registration);
    return false;
}

static void open_monitor(struct vbuf_caches *caches)
{
    struct vbuf_watch_advice advice;
    caches->wants_monitor = false;
    if (!(caches->monitor = vbuf_monitor_open(&advice)))
        VBUF_LOG(caches->link->host->config, VBUF_LOG_SETUP, "no registration is cached: %s; %s",
                 advice.cause, advice.cure);
}

/*
 * Watching a mapping costs more than registering it, and is lost on one that is used once. The
 * sample is irregular, so that no loop of the program keeps a lasting buffer out of it.
 */
static bool is_worth_watching(const struct vbuf_caches *caches)
{
    return caches->wasted < FLEETING_AFTER ||
           vbuf_mix(0, caches->new_mappings) <= UINT64_MAX / WATCH_ONE_IN;
}

static struct vbuf_range pages_of(const struct vbuf_caches *caches, const void *base, size_t size)
{
    return (struct vbuf_range){.start = (uintptr_t)base & ~(caches->page - 1),
                               .end = vbuf_round_up((uintptr_t)base + size, caches->page)};
}

bool vbuf_cache_declines(struct vbuf_caches *caches, const void *base, size_t size)
{
    struct vbuf_range pages = pages_of(caches, base, size);
    if (is_worth_watching(caches) || vbuf_monitor_covers(caches->monitor, pages.start, pages.end))
        return false;
    caches->new_mappings++;
    return true;
}

/* Before pinning, so that no release can fall between the two. */
static bool watch(struct vbuf_caches *caches, uintptr_t start, uintptr_t end,
                  struct vbuf_lock *lock)
{
    if (caches->wants_monitor)
        open_monitor(caches);
    struct vbuf_monitor *monitor = caches->monitor;
    bool suspended = lock && vbuf_lock_suspend(lock);
    bool watched = monitor && vbuf_monitor_add(monitor, start, end);
    vbuf_lock_resume(lock, suspended);
    vbuf_caches_refresh(caches);
    return watched;
}

static struct vbuf_registration *miss(struct vbuf_caches *caches, unsigned rail, uintptr_t start,
                                      uintptr_t end, enum vbuf_access access, bool wants_watch,
                                      struct vbuf_lock *lock)
{
    bool watched = wants_watch && watch(caches, start, end, lock);
    /*
     * What is cached for one rail will be wanted on the others. Pages beyond the caller's may be
     * going just now, so there must be no refresh from here until the new entry can hear of it.
     */
    for (unsigned other = 0; watched && other < caches->link->rails; other++) {
        const struct vbuf_registration *twin = find(caches, other, start, end, access);
        if (twin && extent(twin) <= headroom(caches) &&
            vbuf_monitor_covers(caches->monitor, twin->range.start, twin->range.end)) {
            start = twin->range.start;
            end = twin->range.end;
        }
    }
    struct vbuf_range **tree = &caches->trees[rail][access - 1];
    if (wants_watch) /* otherwise nothing takes their place */
        drop_covered(caches, tree, start, end);

    struct vbuf_registration *registration = reserve(caches, watched ? tree : NULL, start, end);
    if (!registration || !pin(caches, registration, rail, access, lock))
        return NULL;
    caches->link->host->counters->cache_unwatched += wants_watch && !watched;
    return registration;
}

struct vbuf_registration *vbuf_cache_acquire(struct vbuf_caches *caches, unsigned rail,
                                             const void *base, size_t size, enum vbuf_access access,
                                             bool partly, struct vbuf_lock *lock)
{
    enum { LEAST_PART = 64 * 1024 };
    struct vbuf_range pages = pages_of(caches, base, size);
    uintptr_t start = pages.start, end = pages.end;
    struct vbuf_counters *counters = caches->link->host->counters;
    counters->cache_operations++;

    bool watched = caches->monitor && vbuf_monitor_covers(caches->monitor, start, end);
    vbuf_caches_refresh(caches);
    struct vbuf_registration *registration =
        watched ? find(caches, rail, start, end, access) : NULL;
    /* A last page that a neighbour's registration happens to share is not worth a transfer. */
    if (!registration && watched && partly && end - start > 2 * caches->page)
        registration = find(caches, rail, start, start + 2 * caches->page, access);
    if (registration) {
        if (!registration->users++)
            leave_idle(caches, registration);
        if (!registration->had_hit)
            caches->wasted = 0;
        registration->had_hit = true;
        return registration;
    }

    counters->cache_misses++;
    size_t affordable = headroom(caches) & ~(caches->page - 1);
    if (end - start > affordable && (!partly || affordable < LEAST_PART))
        return NULL;
    end = start + vbuf_min(end - start, affordable);
    bool wants_watch = watched || is_worth_watching(caches);
    caches->new_mappings += !watched;
    return miss(caches, rail, start, end, access, wants_watch, lock);
}

void vbuf_cache_release(struct vbuf_caches *caches, struct vbuf_registration *registration)
{
    if (--registration->users)
        return;
    if (!registration->tree) {
        deregister(caches, registration);
        return;
    }
    vbuf_list_append(&caches->idle, &registration->idle);
    caches->idle_bytes += extent(registration);
}
