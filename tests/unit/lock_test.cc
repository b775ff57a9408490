// Without ThreadSanitizer a fault shows only as a lost increment.
#include "shim.h"

#include <gtest/gtest.h>

#include <atomic>
#include <sys/resource.h>
#include <thread>

namespace
{
class Lock : public testing::Test
{
  protected:
    void count(bool as_service_thread)
    {
        shim_lock_enter(lock, as_service_thread);
        long before = counted;
        if (before % 64 == 0)
            std::this_thread::yield();
        counted = before + 1;
        shim_lock_leave(lock, as_service_thread);
        expected.fetch_add(1, std::memory_order_relaxed);
    }

    // The program's threads count for as long as the service thread does.
    void compete(int program_threads)
    {
        std::atomic<bool> finished{false};
        std::vector<std::thread> program(program_threads);
        for (std::thread &thread : program)
            thread = std::thread([&] {
                while (!finished.load(std::memory_order_relaxed))
                    count(false);
            });
        // The lock is not fair, so with few cores a turn can take long to come.
        auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
        for (int turn = 0; turn < 300 && std::chrono::steady_clock::now() < deadline; turn++) {
            count(true);
            std::this_thread::sleep_for(std::chrono::microseconds(20));
        }
        finished = true;
        for (std::thread &thread : program)
            thread.join();
        EXPECT_EQ(counted, expected);
    }

    ~Lock() override
    {
        shim_lock_destroy(lock);
    }

    vbuf_lock *lock = nullptr;
    long counted = 0;
    std::atomic<long> expected{0};
};

TEST_F(Lock, BiasedExcludesTheServiceThread)
{
    lock = shim_lock_create(false);
    compete(1);
}

TEST_F(Lock, ExcludesManyThreads)
{
    lock = shim_lock_create(true);
    compete(4);
}

TEST_F(Lock, AFavouriteExcludesTheServiceThread)
{
    lock = shim_lock_create(true);
    compete(1);
}

// More threads than the lock remembers each earn the favour, and are then disturbed.
TEST_F(Lock, AFavouriteExcludesOtherThreads)
{
    lock = shim_lock_create(true);
    std::vector<std::thread> finished(20);
    for (std::thread &thread : finished) {
        long favoured_at = expected + 600;
        thread = std::thread([&] {
            for (int turn = 0; turn < 1200; turn++)
                count(false);
        });
        while (expected < favoured_at)
            std::this_thread::yield();
        count(false);
    }
    for (std::thread &thread : finished)
        thread.join();
    EXPECT_EQ(counted, expected);
}

TEST_F(Lock, AdmitsManyThreadsOnceUnbiased)
{
    lock = shim_lock_create(false);
    shim_lock_unbias(lock);
    compete(4);
}

// The two share a core, so each look interrupts a holder that is in a long call.
TEST_F(Lock, TheServiceThreadLooksSeldomDuringALongHold)
{
    using namespace std::chrono;
    lock = shim_lock_create(false);
    rusage usage{};
    auto start = steady_clock::now();
    shim_lock_enter(lock, false);
    std::thread service([&] {
        count(true);
        getrusage(RUSAGE_THREAD, &usage);
    });
    std::this_thread::sleep_for(milliseconds(200));
    EXPECT_EQ(counted, 0);
    shim_lock_leave(lock, false); // and never comes back to wake it
    service.join();
    EXPECT_EQ(counted, 1);
    EXPECT_LT(usage.ru_nvcsw, 100 + (steady_clock::now() - start) / milliseconds(1));
}
} // namespace
