#include "util/memlock.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/*
 * CAP_IPC_LOCK lifts the limit, but not from inside a user namespace, where capget still shows it.
 * A locked mapping meets the same test as a registration, and without access it takes no page.
 */
static bool may_exceed(size_t limit)
{
    size_t size = limit + (size_t)sysconf(_SC_PAGESIZE);
    void *probe =
        size < limit ? MAP_FAILED
                     : mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
    return probe != MAP_FAILED && munmap(probe, size) == 0;
}

/* The siw of Linux 6.1 does its own accounting, which knows of no capability. */
static bool has_software_iwarp(void)
{
    return access("/sys/module/siw", F_OK) == 0;
}

size_t vbuf_memlock_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY || (may_exceed(limit.rlim_cur) && !has_software_iwarp()))
        return SIZE_MAX;
    return limit.rlim_cur;
}
