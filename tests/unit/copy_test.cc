// vbuf's own copies, at each alignment and around each size where their method changes.
#include <gtest/gtest.h>

#include <cstring>
#include <vector>

#include "shim.h"

namespace
{
constexpr size_t line = 64, margin = 4 * line;

void check_sizes(void (*copy)(char *, const char *, size_t), size_t least, size_t most)
{
    for (size_t size = least; size <= most; size++) {
        // It ends with its allocation, so that ASan sees a read beyond it.
        std::vector<char> source(1 + size);
        for (size_t i = 0; i < source.size(); i++)
            source[i] = static_cast<char>(1 + (i + size) % 251);
        const char *from = source.data() + 1;
        for (size_t offset = margin; offset < margin + line; offset++) {
            std::vector<char> target(offset + size + margin), expected(target);
            std::memcpy(&expected[offset], from, size);
            copy(&target[offset], from, size);
            ASSERT_EQ(std::memcmp(target.data(), expected.data(), target.size()), 0)
                << size << " bytes to offset " << offset;
        }
    }
}

TEST(Copy, MovesEveryByteAndNoOther)
{
    for (auto copy : {shim_copy, shim_copy_as_on_amd, shim_copy_as_on_zen5}) {
        check_sizes(copy, 0, 400);
        check_sizes(copy, 2040, 2180);
        check_sizes(copy, 8256, 8256);
    }
}

#ifdef __x86_64__
TEST(Copy, TheRingTakesLargeMessagesOnlyWhereItLeads)
{
    constexpr size_t kib = 1024;
    EXPECT_FALSE(shim_ring_leads_on_zen(0, 200 * kib));
    EXPECT_TRUE(shim_ring_leads_on_zen(3, 256 * kib));
    EXPECT_FALSE(shim_ring_leads_on_zen(3, 320 * kib));
    EXPECT_TRUE(shim_ring_leads_on_zen(5, 1024 * kib));
    EXPECT_FALSE(shim_ring_leads_on_zen(5, 2048 * kib));
}
#endif
} // namespace
