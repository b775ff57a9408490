#include "seeds.h"
#include "shim.h"

#include <deque>

namespace
{
// The model is a queue for each port. A message's tag is its port.
class Ports : public Seeded
{
  protected:
    ~Ports() override
    {
        shim_pair_destroy(pair);
    }

    bool send(bool bulk, size_t size)
    {
        std::string bytes(size, 0);
        for (char &byte : bytes)
            byte = static_cast<char>(below(256));
        due[bulk].push_back(bytes);
        return shim_pair_send(pair, bulk, bulk, bytes.data(), size);
    }

    static void receive(void *user, uint8_t tag, const char *bytes, size_t size)
    {
        std::deque<std::string> &queue = static_cast<Ports *>(user)->due[tag];
        ASSERT_FALSE(queue.empty());
        ASSERT_EQ(queue.front(), std::string(bytes, size));
        queue.pop_front();
    }

    void run_both()
    {
        shim_pair_run_receiver(pair, 1 + below(12));
        shim_pair_run_sender(pair);
    }

    std::deque<std::string> due[2];
    shim_pair *pair = shim_pair_create(receive, this);
};

TEST_P(Ports, KeepTheirOrderAndNeverSendWithoutCredit)
{
    for (int step = 0; step < 3000; step++) {
        if (below(3) == 0)
            send(below(2), below(4) ? below(320) : below(2000));
        else if (below(2))
            shim_pair_run_sender(pair);
        else
            shim_pair_run_receiver(pair, below(12));
        ASSERT_LE(shim_pair_data_frames_under_way(pair), SHIM_DATA_SLOTS);
    }
    for (int round = 0; round < 3000; round++)
        run_both();
    EXPECT_TRUE(due[0].empty() && due[1].empty());
    EXPECT_FALSE(shim_pair_sender_has_ready_ports(pair));
}

TEST_P(Ports, UseEveryCreditBeforeTheyQueue)
{
    for (int i = 0; i < SHIM_DATA_SLOTS; i++)
        EXPECT_TRUE(send(below(2), below(300)));
    EXPECT_FALSE(send(below(2), 0));
    EXPECT_TRUE(shim_pair_sender_has_ready_ports(pair));
}

TEST_P(Ports, ABacklogOnOneDoesNotHoldUpTheOther)
{
    const bool crowded = GetParam() % 2;
    for (int i = 0; i < 400; i++)
        send(crowded, below(1000));
    send(!crowded, 8);
    for (int round = 0; round < 3000 && !due[!crowded].empty(); round++)
        run_both();
    EXPECT_GT(due[crowded].size(), 350U);
}

RUN_SEEDS(Ports, 6);
} // namespace
