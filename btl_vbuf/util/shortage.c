#include "util/shortage.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

const char *vbuf_shortage_text(int error)
{
    switch (error) {
    case EMFILE:
    case ETOOMANYREFS:
        return "this rank has no file descriptors left. Raise ulimit -n";
    case ENFILE:
        return "this node has no file descriptors left. Raise fs.file-max";
    case ENOMEM:
        return "this rank has no memory or address space left. Raise ulimit -v";
    case EAGAIN:
        return "no more threads may be started. Raise ulimit -u, or the cgroup's pids.max";
    case EFBIG:
        return "the limit on file size is too low. Raise ulimit -f";
    default:
        return strerror(error);
    }
}

bool vbuf_is_short_of_descriptors(void)
{
    enum { ENOUGH = 8 };
    int fds[ENOUGH], count = 0;
    while (count < ENOUGH && (fds[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    for (int i = 0; i < count; i++)
        close(fds[i]);
    return count < ENOUGH;
}
