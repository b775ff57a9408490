#include "util/watch_advice.h"
#include "util/shortage.h"

#include <errno.h>
#include <string.h>

#define HOOKS "set btl_vbuf_cache=hooks, for programs that change mappings only through libc"

/* The processor and the release come first: where they fall short, no permission helps. */
struct vbuf_watch_advice vbuf_watch_advice(const char *machine, const char *release, int error)
{
    if (strncmp(machine, "ppc", 3) == 0)
        return (struct vbuf_watch_advice){"userfaultfd has no write-protect mode on POWER", HOOKS};
    if (strcmp(machine, "aarch64") == 0 && strverscmp(release, "6.10") < 0)
        return (struct vbuf_watch_advice){
            "on arm64, userfaultfd has no write-protect mode before Linux 6.10",
            "use Linux 6.10 or later, or " HOOKS};
    if (strcmp(machine, "x86_64") == 0 && strverscmp(release, "5.13") < 0)
        return (struct vbuf_watch_advice){"userfaultfd lacks what vbuf needs before Linux 5.13",
                                          "use Linux 5.13 or later, or " HOOKS};
    switch (error) {
    case EPERM:
    case EACCES:
        return (struct vbuf_watch_advice){
            "a seccomp filter, such as Docker's default, or a security module forbids userfaultfd",
            "allow userfaultfd in that profile, or " HOOKS};
    case ENOSYS:
        return (struct vbuf_watch_advice){
            "the kernel is built without userfaultfd, or a sandbox hides it",
            "use a kernel with CONFIG_USERFAULTFD and let the sandbox allow it, or " HOOKS};
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case EAGAIN:
        return (struct vbuf_watch_advice){"a limit has been reached", vbuf_shortage_text(error)};
    default:
        return (struct vbuf_watch_advice){
            "this kernel's userfaultfd cannot watch anonymous memory in write-protect mode", HOOKS};
    }
}
