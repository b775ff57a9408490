#include "shim.h"

#include <gtest/gtest.h>

#include <string>
#include <tuple>

namespace
{
TEST(Parameters, EveryDefaultIsAllowed)
{
    const char *name, *preset;
    size_t count = 0;
    for (; (name = shim_parameter(count, &preset)); count++)
        EXPECT_TRUE(shim_set(name, preset).accepted) << name;
    EXPECT_GT(count, 10U);
}

TEST(Parameters, AreReadAsPeopleTypeThem)
{
    const std::tuple<const char *, const char *, size_t> cases[] = {
        {"max_pinned", "65536", 65536},
        {"max_pinned", "64k", 65536},
        {"max_pinned", " 64 KB\r\n", 65536},
        {"max_pinned", "8M", 8 << 20},
        {"max_pinned", "\"1GiB\"", 1 << 30},
        {"max_pinned", "0x100", 256},
        {"max_pinned", "010", 10},
        {"max_pinned", "5g", size_t{5} << 30},
        {"links", "VERBS", 2},
        {"links", "verbs, shm,", 3},
        {"cache", " Off", 2},
        {"stats", "yes", 1},
        {"single_copy", "FALSE", 0},
        {"retry_count", "0", 0}};
    for (auto [name, text, expected] : cases) {
        shim_setting setting = shim_set(name, text);
        EXPECT_TRUE(setting.accepted) << setting.message;
        EXPECT_EQ(setting.number, expected) << name << '=' << text;
    }
    EXPECT_STREQ(shim_set("if_include", " mlx5_0:1,fd00::/8\n").message, "mlx5_0:1,fd00::/8");
}

TEST(Parameters, ABadValueIsNamedAndChangesNothing)
{
    const std::pair<const char *, const char *> cases[] = {{"max_pinned", ""},
                                                           {"max_pinned", "-1"},
                                                           {"max_pinned", "1.5G"},
                                                           {"max_pinned", "8 cats"},
                                                           {"max_pinned", "99999999T"},
                                                           {"max_pinned", "18446744073709551616"},
                                                           {"eager_limit", "255"},
                                                           {"eager_limit", "2M"},
                                                           {"retry_count", "7"},
                                                           {"max_rings", "1k"},
                                                           {"links", "tcp"},
                                                           {"links", ","},
                                                           {"cache", "auto,off"},
                                                           {"stats", "2"},
                                                           {"if_exclude", "10.0.0.0/33"},
                                                           {"if_include", "10.0.0/8"}};
    for (auto [name, text] : cases) {
        shim_setting setting = shim_set(name, text);
        std::string start = std::string("btl_vbuf_") + name + " is \"" + text + "\". Allowed: ";
        EXPECT_FALSE(setting.accepted) << start;
        EXPECT_EQ(std::string(setting.message).substr(0, start.size()), start);
        EXPECT_EQ(setting.number, shim_set(name, "/").number) << start;
    }
    EXPECT_FALSE(shim_set("if_include", std::string(5000, 'a').c_str()).accepted);
    EXPECT_FALSE(shim_set("eager", "1").accepted);
}

TEST(Networks, HoldTheHostsOfTheirPrefix)
{
    EXPECT_TRUE(shim_network_contains("10.1.0.0/17", "10.1.127.255/32"));
    EXPECT_FALSE(shim_network_contains("10.1.0.0/17", "10.1.128.0/32"));
    EXPECT_TRUE(shim_network_contains("0.0.0.0/0", "192.0.2.1/32"));
    EXPECT_TRUE(shim_network_contains("fd00:1::/32", "FD00:1::5/128"));
    EXPECT_FALSE(shim_network_contains("fd00:1::5/128", "fd00:1::4/128"));
    EXPECT_FALSE(shim_network_contains("::/0", "10.0.0.1/32"));
}
} // namespace
