/*
 * regions-lock VERSION: takes osc/rdma's steps towards its deadlock, in an Open MPI of that
 * version, and prints whether vbuf would grant the lock.
 */
#include "ompi/btl/btl.h"

#include <stdio.h>

/* Open MPI declares it constant. */
char running_version[64] __asm__("opal_version_string");

int main(int argc, char **argv)
{
    enum { LOCK = 4096, COUNT = LOCK + 16 };
    uint64_t count;
    bool done = false, granted = false;
    const struct vbuf_transfer steps[] = {
        {.opcode = VBUF_COMPARE_SWAP, .remote = LOCK, .operand = UINT64_C(1) << 63},
        {.opcode = VBUF_GET, .remote = COUNT, .local = &count, .size = sizeof count},
        {.opcode = VBUF_FETCH_ADD, .remote = LOCK, .operand = 1}};
    snprintf(running_version, sizeof running_version, "%s", argv[argc - 1]);
    for (size_t i = 0; i < VBUF_COUNT(steps); i++)
        granted = btl_vbuf_retakes_regions_lock(&steps[i], argv, &done);
    puts(granted ? "granted" : "left alone");
    return 0;
}
