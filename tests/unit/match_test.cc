#include "seeds.h"
#include "shim.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

namespace
{
constexpr int32_t ANY = -1;
enum { ANY_SOURCE = 1, ANY_TAG = 2, SHAPES = 4 };

using Queue = std::unique_ptr<shim_queue, decltype(&shim_queue_destroy)>;

Queue make_queue(bool holds_receives, size_t entries)
{
    return {shim_queue_create(holds_receives, entries), shim_queue_destroy};
}

shim_envelope with_shape(shim_envelope envelope, uint64_t shape)
{
    return {shape & ANY_SOURCE ? ANY : envelope.source, shape & ANY_TAG ? ANY : envelope.tag,
            envelope.context};
}

bool fits(const shim_envelope &pattern, const shim_envelope &message)
{
    if (pattern.context != message.context)
        return false;
    if (pattern.source != ANY && pattern.source != message.source)
        return false;
    return pattern.tag == ANY ? message.tag >= 0 : pattern.tag == message.tag;
}

// The seed picks the kind of queue, its depth, and how many keys there are.
class Match : public Seeded
{
  protected:
    struct Entry {
        int number;
        shim_envelope envelope;
    };

    shim_envelope any_message()
    {
        auto tag = static_cast<int32_t>(below(tags));
        return {static_cast<int32_t>(below(sources)), below(5) ? tag : -2 - tag,
                static_cast<uint32_t>(below(3) << 15)};
    }

    shim_envelope any_pattern(const shim_envelope &like)
    {
        return with_shape(like, below(100) < wildcard_percent ? below(SHAPES) : 0);
    }

    void append()
    {
        Entry entry{spare.back(), holds_receives ? any_pattern(any_message()) : any_message()};
        spare.pop_back();
        shim_queue_append(queue.get(), entry.number, entry.envelope);
        list.push_back(entry);
    }

    void remove(std::vector<Entry>::iterator entry)
    {
        shim_queue_remove(queue.get(), entry->number);
        spare.push_back(entry->number);
        list.erase(entry);
    }

    // Half are aimed at an entry, since with many keys a guess finds none.
    shim_envelope any_question()
    {
        shim_envelope message = any_message();
        if (!list.empty() && below(2)) {
            shim_envelope aim = any_of(list)->envelope;
            message = {aim.source == ANY ? message.source : aim.source,
                       aim.tag == ANY ? message.tag : aim.tag, aim.context};
        }
        return holds_receives ? message : any_pattern(message);
    }

    void search(bool takes)
    {
        shim_envelope question = any_question();
        auto due = std::find_if(list.begin(), list.end(), [&](const Entry &entry) {
            return holds_receives ? fits(entry.envelope, question) : fits(question, entry.envelope);
        });
        ASSERT_EQ(shim_queue_find(queue.get(), question),
                  due == list.end() ? SHIM_NO_ENTRY : due->number);
        if (takes && due != list.end())
            remove(due);
    }

    void step(uint64_t append_percent)
    {
        if (!spare.empty() && below(100) < append_percent)
            append();
        else if (!list.empty() && below(4) == 0)
            remove(any_of(list));
        else
            search(below(4) != 0);
    }

    static constexpr size_t depths[] = {1, 2, 3, 40, 300, 2500};
    static constexpr uint64_t spreads[] = {2, 12, 5000};
    const bool holds_receives = GetParam() % 2;
    const size_t depth = depths[GetParam() / 2 % 6];
    const uint64_t tags = spreads[GetParam() / 12 % 3], sources = spreads[below(3)];
    const uint64_t wildcard_percent = below(2) ? 70 : 5;
    Queue queue = make_queue(holds_receives, depth);
    std::vector<Entry> list;
    std::vector<int> spare = std::vector<int>(depth);
};

TEST_P(Match, AgreesWithAList)
{
    std::iota(spare.begin(), spare.end(), 0);
    for (size_t rounds = 2 + 300 / depth; rounds > 0; rounds--) {
        while (!spare.empty() && !HasFatalFailure())
            step(80);
        while (!list.empty() && !HasFatalFailure())
            step(15);
        shim_chains chains = shim_queue_chains(queue.get());
        ASSERT_EQ(chains.keys + chains.counted_keys, 0U);
    }
}

RUN_SEEDS(Match, 36);

constexpr int DEEP = 100000;

void expect_short_chains(bool holds_receives, uint64_t shape, shim_envelope (*nth)(int))
{
    Queue queue = make_queue(holds_receives, DEEP);
    for (int i = 0; i < DEEP; i++)
        shim_queue_append(queue.get(), i, with_shape(nth(i), holds_receives ? shape : 0));
    shim_envelope stranger{0, 0, UINT32_MAX};
    ASSERT_EQ(shim_queue_find(queue.get(), with_shape(stranger, holds_receives ? 0 : shape)),
              SHIM_NO_ENTRY);
    shim_chains chains = shim_queue_chains(queue.get());
    EXPECT_GT(chains.keys, 0U);
    EXPECT_EQ(chains.keys, chains.counted_keys);
    EXPECT_LE(chains.longest, 10U);
    EXPECT_LE(chains.steps, chains.keys * 3 / 2);
}

void expect_short_chains(shim_envelope (*nth)(int))
{
    for (uint64_t shape = 0; shape < SHAPES; shape++) {
        SCOPED_TRACE(shape);
        expect_short_chains(shape % 2, shape, nth);
    }
    expect_short_chains(true, 0, nth);
}

TEST(MatchChains, StayShortOverTags)
{
    expect_short_chains([](int i) { return shim_envelope{1, i, 0}; });
}

TEST(MatchChains, StayShortOverTagsWithAStride)
{
    expect_short_chains([](int i) { return shim_envelope{1, i << 14, 0}; });
}

TEST(MatchChains, StayShortOverSources)
{
    expect_short_chains([](int i) { return shim_envelope{i, 7, 0}; });
}

TEST(MatchChains, StayShortOverContexts)
{
    expect_short_chains([](int i) { return shim_envelope{1, 7, static_cast<uint32_t>(i)}; });
}

TEST(MatchChains, StayShortOverAllThree)
{
    expect_short_chains([](int i) {
        return shim_envelope{i % 50, i / 50 % 50, static_cast<uint32_t>(i / 2500)};
    });
}

TEST(MatchChains, AreNotMadeForTrafficInOrder)
{
    for (bool holds_receives : {false, true}) {
        Queue queue = make_queue(holds_receives, 100);
        for (int i = 0; i < 100; i++)
            shim_queue_append(queue.get(), i, {1, i, 0});
        for (int i = 0; i < 100; i++) {
            ASSERT_EQ(shim_queue_find(queue.get(), {1, i, 0}), i);
            ASSERT_EQ(shim_queue_chains(queue.get()).keys, 0U);
            shim_queue_remove(queue.get(), i);
        }
    }
}
} // namespace
