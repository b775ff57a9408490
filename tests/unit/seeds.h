// A property test runs once for each seed, which is the number at the end of its name.
#ifndef UNIT_SEEDS_H
#define UNIT_SEEDS_H

#include <gtest/gtest.h>

#include <iterator>
#include <random>

class Seeded : public testing::TestWithParam<int>
{
  protected:
    uint64_t below(uint64_t bound)
    {
        return random_() % bound;
    }

    template <typename Container> auto any_of(Container &items)
    {
        return std::next(items.begin(), below(items.size()));
    }

  private:
    std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
};

#define RUN_SEEDS(suite, count) INSTANTIATE_TEST_SUITE_P(Seed, suite, testing::Range(0, count))

#endif
