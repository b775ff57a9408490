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
} // namespace
