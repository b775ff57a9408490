#include "seeds.h"
#include "shim.h"

#include <atomic>
#include <map>
#include <thread>

namespace
{
class Handles : public Seeded
{
  protected:
    ~Handles() override
    {
        shim_handles_destroy(table);
    }
    vbuf_handles *table = shim_handles_create();
};

void *object(uintptr_t number)
{
    return reinterpret_cast<void *>(number + 1);
}

TEST_P(Handles, AgreeWithAMap)
{
    std::map<uint32_t, void *> model;
    std::vector<uint32_t> removed{0};
    const uint64_t add_percent = 45 + 5 * GetParam();
    for (int step = 0; step < 6000; step++) {
        if (model.empty() || below(100) < add_percent) {
            uint32_t handle = shim_handles_add(table, object(step));
            ASSERT_NE(handle, 0U);
            ASSERT_TRUE(model.emplace(handle, object(step)).second);
        } else {
            auto victim = any_of(model);
            ASSERT_EQ(shim_handles_find(table, victim->first), victim->second);
            shim_handles_remove(table, victim->first);
            removed.push_back(victim->first);
            model.erase(victim);
        }
        ASSERT_EQ(shim_handles_find(table, *any_of(removed)), nullptr);
        auto guess = static_cast<uint32_t>(below(UINT32_MAX) >> below(32));
        ASSERT_EQ(shim_handles_find(table, guess), model.count(guess) ? model[guess] : nullptr);
    }
    for (auto [handle, expected] : model)
        ASSERT_EQ(shim_handles_find(table, handle), expected);
}

TEST_P(Handles, AreFoundWithoutALockWhileTheTableChanges)
{
    std::atomic<uint64_t> latest{0}; // a handle, and above it the number of its object
    std::atomic<bool> finished{false};
    std::thread reader([&] {
        while (!finished) {
            uint64_t pair = latest.load(std::memory_order_relaxed);
            void *found = shim_handles_find(table, static_cast<uint32_t>(pair));
            ASSERT_TRUE(!found || found == object(pair >> 32));
        }
    });
    for (uint64_t step = 0; step < 5000; step++) {
        uint32_t handle = shim_handles_add(table, object(step));
        latest.store(step << 32 | handle, std::memory_order_relaxed);
        if (below(2))
            shim_handles_remove(table, handle);
    }
    finished = true;
    reader.join();
}

RUN_SEEDS(Handles, 5);
} // namespace
