#include "seeds.h"
#include "shim.h"

#include <cstring>
#include <list>
#include <sys/mman.h>
#include <unistd.h>

namespace
{
const uintptr_t page = sysconf(_SC_PAGESIZE);

using Ranges = Seeded;

TEST_P(Ranges, AgreeWithAList)
{
    vbuf_range *root = nullptr;
    std::list<std::tuple<uintptr_t, uintptr_t, vbuf_range *>> model;
    for (int step = 0; step < 1000 || !model.empty(); step++) {
        if (step < 1000 && (model.empty() || below(3))) {
            uintptr_t start = 1 + below(300), end = start + 1 + (below(100) >> below(6));
            model.emplace_back(start, end, shim_ranges_insert(&root, start, end));
        } else {
            auto victim = any_of(model);
            shim_ranges_remove(&root, std::get<2>(*victim));
            model.erase(victim);
        }
        uintptr_t address = below(320), furthest = 0, next = 0;
        for (auto [start, end, range] : model) {
            furthest = start <= address ? std::max(furthest, end) : furthest;
            next = start >= address && (!next || start < next) ? start : next;
        }
        ASSERT_EQ(shim_ranges_furthest_end(root, address), furthest);
        ASSERT_EQ(shim_ranges_next_start(root, address), next);
    }
}

RUN_SEEDS(Ranges, 5);

using Caches = Seeded;

// The model knows, for each page, the last registration that was made before it was replaced.
TEST_P(Caches, GiveOnlyFreshRegistrationsWithTheRightsAskedFor)
{
    constexpr size_t pages = 400;
    const size_t budget = (GetParam() % 2 ? 100 : 100000) * page;
    shim_cache *cache = shim_cache_create(budget, true);
    std::vector<uint64_t> stale_up_to(pages + 64);
    std::list<vbuf_registration *> held;
    for (int step = 0; step < 3000; step++) {
        uintptr_t start = page + below(pages * page),
                  end = start + 1 + (below(60 * page) >> below(8));
        if (below(10) == 0) {
            shim_cache_unmap(cache, start / page * page, (end + page - 1) / page * page);
            std::fill(&stale_up_to[start / page], &stale_up_to[(end - 1) / page + 1],
                      shim_cache_state(cache).registrations);
        } else if (below(6) < held.size()) {
            auto victim = any_of(held);
            shim_cache_release(cache, *victim);
            held.erase(victim);
        } else {
            const bool partly = below(2);
            shim_pin wanted{start, end, unsigned(below(SHIM_RAILS)), unsigned(1 + below(3)), 0},
                given;
            vbuf_registration *registration = shim_cache_acquire(cache, wanted, partly, &given);
            ASSERT_TRUE(registration || !held.empty()) << "refused, with everything evictable";
            if (!registration)
                continue;
            held.push_back(registration);
            ASSERT_EQ(given.rail, wanted.rail);
            ASSERT_EQ(given.access & wanted.access, wanted.access);
            ASSERT_TRUE(given.start <= start && given.end >= (partly ? start + 1 : end));
            for (uintptr_t at = start / page; at * page < std::min(end, given.end); at++)
                ASSERT_GT(given.serial, stale_up_to[at]);
        }
        ASSERT_LE(shim_cache_state(cache).pinned_bytes, budget);
    }
    shim_cache_counts state = shim_cache_state(cache);
    EXPECT_LT(state.misses, state.operations);
    EXPECT_EQ(state.evictions > 0, budget < pages * page);
    for (vbuf_registration *registration : held)
        shim_cache_release(cache, registration);
    EXPECT_EQ(shim_cache_destroy(cache), 0U);
}

RUN_SEEDS(Caches, 10);

// Acquires and releases some pages, and returns the registration that served.
shim_pin use(shim_cache *cache, uintptr_t first, uintptr_t count, unsigned access = SHIM_READ)
{
    shim_pin given{}, wanted{first * page, (first + count) * page, 0, access, 0};
    shim_cache_release(cache, shim_cache_acquire(cache, wanted, false, &given));
    return given;
}

TEST(Cache, HitsOnAPieceAndAsksForNoMoreRightsThanNeeded)
{
    shim_cache *cache = shim_cache_create(1000 * page, true);
    uint64_t whole = use(cache, 10, 100, SHIM_READ | SHIM_WRITE).serial;
    EXPECT_EQ(use(cache, 50, 3).serial, whole);
    EXPECT_EQ(use(cache, 100, 20).access, SHIM_READ) << "its own pages may be read-only";
    EXPECT_EQ(shim_cache_destroy(cache), 0U);
}

TEST(Cache, EvictsTheLeastRecentlyUsed)
{
    shim_cache *cache = shim_cache_create(100 * page, true);
    uint64_t first = use(cache, 100, 40).serial, second = use(cache, 200, 40).serial;
    use(cache, 100, 40);
    use(cache, 300, 40);
    EXPECT_EQ(use(cache, 100, 40).serial, first);
    EXPECT_NE(use(cache, 200, 40).serial, second);
    EXPECT_EQ(shim_cache_destroy(cache), 0U);
}

TEST(Cache, KeepsNothingThatIsNotWatched)
{
    shim_cache *cache = shim_cache_create(100 * page, false);
    use(cache, 10, 10);
    EXPECT_EQ(shim_cache_state(cache).pinned_bytes, 0U);
    shim_cache_destroy(cache);
}

TEST(RealMemory, IsCachedOnlyWhereTheKernelWatchesIt)
{
    const char *cure = "";
    vbuf_monitor *watch = shim_watch_open(&cure);
    const bool can_watch = watch != nullptr;
    if (watch)
        shim_watch_close(watch);
#ifdef __aarch64__
    EXPECT_TRUE(can_watch || strstr(cure, "Linux 6.10") || strstr(cure, "allow")) << cure;
#endif
    shim_cache *cache = shim_cache_create(100 * page, false);
    shim_cache_ask_the_kernel(cache);
    const int rights = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    void *memory = mmap(nullptr, 10 * page, rights, flags, -1, 0);
    const uintptr_t first = reinterpret_cast<uintptr_t>(memory) / page;
    uint64_t once = use(cache, first, 10).serial, again = use(cache, first, 10).serial;
    EXPECT_EQ(again == once, can_watch);
    ASSERT_EQ(mmap(memory, 10 * page, rights, flags | MAP_FIXED, -1, 0), memory);
    EXPECT_GT(use(cache, first, 10).serial, again);
    EXPECT_EQ(shim_cache_destroy(cache), 0U);
    munmap(memory, 10 * page);
}

// A lookup walks one path down the tree, so the depth bounds its cost.
TEST(Cache, ALookupAmong100000EntriesIsLogarithmic)
{
    constexpr uintptr_t entries = 100000, log2_entries = 17;
    shim_cache *cache = shim_cache_create(SIZE_MAX, true);
    for (int pass = 0; pass < 2; pass++)
        for (uintptr_t i = 1; i <= entries; i++)
            ASSERT_EQ(use(cache, 2 * i, 1).serial, i);
    EXPECT_LE(shim_cache_state(cache).depth, 4 * log2_entries);
    EXPECT_EQ(shim_cache_destroy(cache), 0U);
}
} // namespace
