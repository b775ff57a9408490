// two_sockets.xml has CPUs 0 and 1 with mlx5_0 and mlx5_1, and CPUs 2 and 3 with mlx5_2 and mlx5_3.
#include "shim.h"

#include <gtest/gtest.h>

namespace
{
constexpr unsigned long first_socket = 0x1, second_socket = 0x8, unbound = 0xf;

std::string best(std::vector<shim_port> ports, unsigned long cpus, unsigned local_rank = 0)
{
    EXPECT_TRUE(shim_rank_ports(ports.data(), ports.size(), TWO_SOCKETS_XML, cpus, local_rank));
    return ports[0].name;
}

TEST(DeviceChoice, TakesTheDeviceOnTheRanksSocket)
{
    std::vector<shim_port> ports{{"mlx5_0", 100, false}, {"mlx5_2", 100, false}};
    for (unsigned local_rank : {0, 1}) {
        EXPECT_EQ(best(ports, first_socket, local_rank), "mlx5_0");
        EXPECT_EQ(best(ports, second_socket, local_rank), "mlx5_2");
    }
}

TEST(DeviceChoice, NearBeatsALittleFasterButNotMuchFaster)
{
    EXPECT_EQ(best({{"mlx5_0", 200, false}, {"mlx5_2", 100, false}}, second_socket), "mlx5_2");
    EXPECT_EQ(best({{"mlx5_2", 10, false}, {"mlx5_0", 200, false}}, second_socket), "mlx5_0");
}

TEST(DeviceChoice, APortThatIsDownComesLast)
{
    EXPECT_EQ(best({{"mlx5_0", 200, true}, {"mlx5_2", 10, false}}, first_socket), "mlx5_2");
}

TEST(DeviceChoice, RanksTakeEqualDevicesInTurn)
{
    std::vector<shim_port> ports{
        {"mlx5_0", 100, false}, {"mlx5_2", 100, false}, {"mlx5_3", 100, false}};
    EXPECT_EQ(best(ports, second_socket, 0), "mlx5_2");
    EXPECT_EQ(best(ports, second_socket, 1), "mlx5_3");
    ports.pop_back();
    EXPECT_NE(best(ports, unbound, 0), best(ports, unbound, 1));
}
} // namespace
