#include <gtest/gtest.h>

#include <cerrno>

extern "C" {
#include "util/watch_advice.h"
}

namespace
{
TEST(WatchAdvice, NamesTheCureThatWorksOnThatSystem)
{
    const struct {
        const char *machine, *release;
        int error;
        std::string cure;
    } systems[] = {{"aarch64", "6.8.0-1009-nvidia-64k", 0, "use Linux 6.10"},
                   {"aarch64", "5.14.0-427.el9.aarch64", EPERM, "use Linux 6.10"},
                   {"aarch64", "6.10.0", EPERM, "allow userfaultfd"},
                   {"ppc64le", "6.12.0", 0, "set btl_vbuf_cache=hooks"},
                   {"ppc64le", "4.18.0", EPERM, "set btl_vbuf_cache=hooks"},
                   {"x86_64", "4.18.0-553.el8_10.x86_64", EPERM, "use Linux 5.13"},
                   {"x86_64", "5.4.0", EINVAL, "use Linux 5.13"},
                   {"x86_64", "5.13.0", EPERM, "allow userfaultfd"},
                   {"x86_64", "6.1.0", ENOSYS, "use a kernel with CONFIG_USERFAULTFD"},
                   {"x86_64", "6.1.0", EMFILE, "this rank has no file descriptors left"},
                   {"s390x", "6.1.0", 0, "set btl_vbuf_cache=hooks"}};
    for (const auto &[machine, release, error, cure] : systems)
        EXPECT_EQ(
            std::string(vbuf_watch_advice(machine, release, error).cure).substr(0, cure.size()),
            cure)
            << machine << ' ' << release;
}
} // namespace
