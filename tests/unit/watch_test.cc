#include <gtest/gtest.h>

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

namespace
{
const size_t page = sysconf(_SC_PAGESIZE), size = 16 * page;

char *map(void *at, size_t length, int flags = MAP_PRIVATE)
{
    flags |= MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    return static_cast<char *>(mmap(at, length, PROT_READ | PROT_WRITE, flags, -1, 0));
}

class Watch : public testing::Test
{
  protected:
    void SetUp() override
    {
        const char *cure = "";
        if (!(watch = shim_watch_open(&cure)))
            GTEST_SKIP() << "memory cannot be watched: " << cure;
        ASSERT_TRUE(shim_watch_add(watch, memory, size));
        ASSERT_TRUE(shim_watch_covers(watch, memory + page, page));
        ASSERT_FALSE(shim_watch_saw_release(watch, memory, size));
    }

    ~Watch() override
    {
        if (watch)
            shim_watch_close(watch);
        munmap(memory, size);
    }

    vbuf_monitor *watch = nullptr;
    char *memory = map(nullptr, size);
};

TEST_F(Watch, SeesEveryWayToReplaceAPage)
{
    const std::pair<const char *, void (*)(char *)> ways[] = {
        {"munmap", [](char *at) { munmap(at, page), map(at, page); }},
        {"raw munmap", [](char *at) { syscall(SYS_munmap, at, page), map(at, page); }},
        {"madvise", [](char *at) { madvise(at, page, MADV_DONTNEED); }},
        {"raw madvise", [](char *at) { syscall(SYS_madvise, at, page, MADV_DONTNEED); }},
        {"MAP_FIXED", [](char *at) { map(at, page); }},
        {"MREMAP_FIXED", [](char *at) {
             mremap(map(nullptr, page), page, page, MREMAP_MAYMOVE | MREMAP_FIXED, at);
         }}};
    char *at = memory;
    for (auto [name, replace] : ways) {
        replace(at += 2 * page);
        EXPECT_TRUE(shim_watch_saw_release(watch, at, page)) << name;
    }
}

TEST_F(Watch, ForgetsAnUnmappedRange)
{
    map(memory, size);
    shim_watch_saw_release(watch, memory, size);
    EXPECT_FALSE(shim_watch_covers(watch, memory, size));
}

TEST_F(Watch, LosesNothingInABurstOfReleases)
{
    for (int i = 0; i < 3000; i++)
        madvise(memory, page, MADV_DONTNEED);
    madvise(memory + 5 * page, page, MADV_DONTNEED);
    EXPECT_TRUE(shim_watch_saw_release(watch, memory + 5 * page, page));
}

TEST_F(Watch, DeclinesSharedMemory)
{
    char *shared = map(nullptr, size, MAP_SHARED);
    EXPECT_FALSE(shim_watch_add(watch, shared, size));
    munmap(shared, size);
}

// As malloc does, it writes to each new mapping before that is sent from.
TEST_F(Watch, KeepsOnlySoManyMappingsFromMerging)
{
    const size_t count = 3000;
    char *arena = static_cast<char *>(
        mmap(nullptr, count * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    size_t watched = 0;
    for (char *at = arena + (count - 1) * page; at > arena; at -= page) {
        *map(at, page) = 1;
        watched += shim_watch_add(watch, at, page);
    }
    EXPECT_GT(watched, 2000U);
    EXPECT_LE(watched, 2048U);

    map(arena, count * page);
    int tries = 0;
    while (tries < 1000 && !shim_watch_add(watch, arena, page))
        tries++;
    EXPECT_LT(tries, 1000) << "released mappings have made no room";
    munmap(arena, count * page);
}

// Returns whether the registration stayed in the cache.
bool send_from(shim_cache *cache, const char *buffer)
{
    shim_pin given{}, wanted{uintptr_t(buffer), uintptr_t(buffer + size), 0, SHIM_READ, 0};
    shim_cache_release(cache, shim_cache_acquire(cache, wanted, false, &given));
    return shim_cache_state(cache).pinned_bytes >= size;
}

TEST_F(Watch, SparesMappingsThatAreUsedOnceUntilOneLasts)
{
    shim_cache *cache = shim_cache_create(100 * size, false);
    shim_cache_ask_the_kernel(cache);
    char *arena =
        static_cast<char *>(mmap(nullptr, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *buffer = arena + size;
    int cached = 0;
    for (int i = 0; i < 400; i++)
        cached += send_from(cache, map(buffer, size));
    EXPECT_GT(cached, 8);
    EXPECT_LT(cached, 40);

    uint64_t misses = shim_cache_state(cache).misses;
    for (int i = 0; i < 400; i++)
        send_from(cache, buffer);
    EXPECT_LT(shim_cache_state(cache).misses - misses, 100U);
    EXPECT_TRUE(send_from(cache, map(buffer, size))) << "a hit has ended the sparing";
    EXPECT_EQ(shim_cache_destroy(cache), 0U);
    munmap(arena, 3 * size);
}
} // namespace
