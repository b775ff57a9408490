/* forbid CALL COMMAND...: runs the command where that system call fails, as in a container. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int call_number(const char *name)
{
    if (strcmp(name, "userfaultfd") == 0)
        return SYS_userfaultfd;
    if (strcmp(name, "process_vm_readv") == 0)
        return SYS_process_vm_readv;
    return strcmp(name, "process_vm_writev") == 0 ? SYS_process_vm_writev : -1;
}

int main(int argc, char **argv)
{
    if (argc < 3 || call_number(argv[1]) < 0) {
        fputs("usage: forbid userfaultfd|process_vm_readv|process_vm_writev COMMAND...\n", stderr);
        return 2;
    }
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call_number(argv[1]), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof rules[0], rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0)
        execvp(argv[2], argv + 2);
    perror("forbid");
    return 1;
}
