#include "seeds.h"
#include "shim.h"

#include <cstring>
#include <map>

namespace
{
constexpr size_t largest = 32896;

// Fills the header reserve and the payload, which is all that a holder may touch.
std::string_view whole(const shim_buffer &buffer, int fill = -1)
{
    char *start = buffer.data - buffer.header_reserve;
    size_t size = buffer.header_reserve + buffer.capacity;
    if (fill >= 0)
        memset(start, fill, size);
    return {start, size};
}

using Pools = Seeded;

TEST_P(Pools, HandOutSeparateBuffersWithinTheLimit)
{
    const size_t most = 256 + below(2 * largest), limit = (1 + below(8)) * 256 * 1024;
    shim_pool *pool = shim_pool_create(most, limit);
    std::map<char *, std::pair<shim_buffer, char>> held;
    int taken = 0;
    for (int step = 0; step < 1500 || !held.empty(); step++) {
        if (step < 1500 && (held.empty() || below(100) < (step / 300 % 2 ? 30U : 70U))) {
            size_t size = below(most + 1) >> below(8);
            shim_buffer buffer = shim_pool_take(pool, size);
            if (!buffer.buffer)
                continue;
            taken++;
            ASSERT_GE(buffer.capacity, size);
            ASSERT_EQ(reinterpret_cast<uintptr_t>(whole(buffer, step % 128).data()) % 64, 0U);
            ASSERT_TRUE(held.insert({buffer.data, {buffer, step % 128}}).second);
        } else {
            auto victim = any_of(held);
            auto [buffer, fill] = victim->second;
            ASSERT_EQ(whole(buffer), std::string(whole(buffer).size(), fill));
            ASSERT_TRUE(shim_pool_drop(buffer));
            held.erase(victim);
        }
        if (below(50) == 0)
            shim_pool_trim(pool);
        ASSERT_LE(shim_pool_link_bytes(pool), limit);
        ASSERT_EQ(shim_pool_buffers_in_use(pool), held.size());
    }
    EXPECT_GT(taken, 100);
    EXPECT_EQ(shim_pool_destroy(pool), 0U);
}

RUN_SEEDS(Pools, 10);

class Pool : public testing::Test
{
  protected:
    ~Pool() override
    {
        EXPECT_EQ(shim_pool_destroy(pool), 0U);
    }
    shim_pool *pool = shim_pool_create(largest, 64 << 20);
};

TEST_F(Pool, TheLastBufferFreedIsTheNextTaken)
{
    shim_buffer first = shim_pool_take(pool, 100), second = shim_pool_take(pool, 100);
    shim_pool_drop(second);
    shim_pool_drop(first);
    shim_buffer again = shim_pool_take(pool, 100);
    EXPECT_EQ(again.data, first.data);
    shim_pool_drop(again);
}

TEST_F(Pool, TheGuardWordShowsAnOverrun)
{
    shim_buffer buffer = shim_pool_take(pool, 100);
    buffer.data[buffer.capacity] ^= 1;
    EXPECT_FALSE(shim_pool_drop(buffer));
}

TEST_F(Pool, ShrinksAfterABurst)
{
    std::vector<shim_buffer> burst{shim_pool_take(pool, largest)};
    const size_t at_rest = shim_pool_link_bytes(pool);
    while (shim_pool_link_bytes(pool) < 10 * at_rest)
        burst.push_back(shim_pool_take(pool, largest));
    for (shim_buffer buffer : burst)
        shim_pool_drop(buffer);
    shim_pool_trim(pool);
    shim_pool_trim(pool);
    EXPECT_EQ(shim_pool_link_bytes(pool), at_rest);
}
} // namespace
