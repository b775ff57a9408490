// Budgets under each page size that Linux has on 64-bit servers.
#include <gtest/gtest.h>

#include <unistd.h>

#include "shim.h"

namespace
{
constexpr size_t kib = 1024;

class Pages : public testing::TestWithParam<size_t>
{
  protected:
    Pages()
    {
        shim_pretend_page_size(GetParam());
        page = sysconf(_SC_PAGESIZE);
    }
    ~Pages() override
    {
        shim_pretend_page_size(0);
    }
    size_t page;
};

TEST_P(Pages, OnAFullNodeARankStartsWithAPageAndAMateCosts4KiB)
{
    constexpr uint64_t senders = 20, squares = senders * (senders + 1) * (2 * senders + 1) / 6;
    shim_gathering rank = shim_gather_on_node(288, senders, squares);
    EXPECT_EQ(rank.received, squares);
    EXPECT_EQ(rank.shared_at_start, page);
    EXPECT_LT(rank.shared_peak - rank.shared_at_start, senders * 4 * kib + page);
    EXPECT_EQ(rank.shared_at_end, 0U);
}

TEST_P(Pages, AmongFewMatesTheFirstRingIsReadyAtTheStart)
{
    size_t ring = sysconf(_SC_NPROCESSORS_ONLN) < 33 ? 128 * kib : 256 * kib;
    EXPECT_GE(shim_gather_on_node(33, 1, 1).shared_at_start, ring);
}

TEST_P(Pages, PoolsFillThemAndKeepTheirLimit)
{
    constexpr size_t largest = 32896, limit = 1000 * kib;
    for (size_t size : {size_t{512}, 2 * kib, 4 * kib, 8 * kib, largest}) {
        shim_pool *pool = shim_pool_create(largest, limit);
        size_t capacity = 0;
        for (shim_buffer buffer; (buffer = shim_pool_take(pool, size)).buffer;)
            capacity += buffer.capacity;
        EXPECT_LE(shim_pool_link_bytes(pool), limit) << size;
        EXPECT_GE(capacity, shim_pool_link_bytes(pool) * 3 / 4) << size;
        EXPECT_GT(capacity, limit / 2) << size;
        EXPECT_EQ(shim_pool_destroy(pool), 0U);
    }
}

INSTANTIATE_TEST_SUITE_P(Sizes, Pages, testing::Values(4 * kib, 16 * kib, 64 * kib));
} // namespace
