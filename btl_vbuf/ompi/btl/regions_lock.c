/*
 * Lets osc/rdma of Open MPI 4.1.1 to 4.1.4 out of a deadlock. To look up the regions of a dynamic
 * window it takes the target's lock exclusively, reads their count, and then waits to take the same
 * lock shared. Granting that is safe, since the thread holds the lock alone.
 *
 * A program's own atomics must never be taken for these steps. The read tells them apart: both its
 * buffer and its callback's context are on the stack. The only such read of a program's word is
 * followed by a compare-and-swap, which ends the watch.
 */
#include "ompi/btl/btl.h"

#include "opal/runtime/opal.h"

#include <stdlib.h>
#include <string.h>

#define EXCLUSIVE (UINT64_C(1) << 63)
enum { COUNT_OFFSET = 16, OSC_FRAMES_SIZE = 4096 };

static _Thread_local struct {
    const void *handle; /* NULL while no lock is watched */
    uint64_t address;
    bool count_read;
} lock;

bool btl_vbuf_is_early_4_1(void)
{
    if (strncmp(opal_version_string, "4.1.", 4) != 0)
        return false;
    long release = strtol(opal_version_string + 4, NULL, 10);
    return release >= 1 && release <= 4;
}

/* No heap object lies this close above a running function's frame. */
static bool is_in_callers_frame(const void *object)
{
    return (uintptr_t)object - (uintptr_t)__builtin_frame_address(0) < OSC_FRAMES_SIZE;
}

bool btl_vbuf_retakes_regions_lock(const struct vbuf_transfer *request, const void *remote_handle,
                                   const void *callback_context)
{
    if (request->opcode == VBUF_COMPARE_SWAP) {
        bool takes_lock = request->compare == 0 && request->operand == EXCLUSIVE;
        lock.handle = takes_lock && btl_vbuf_is_early_4_1() ? remote_handle : NULL;
        lock.address = request->remote;
        lock.count_read = false;
        return false;
    }
    /* Callbacks may start other requests between the steps. */
    if (!lock.handle || remote_handle != lock.handle)
        return false;
    if (request->opcode == VBUF_GET && request->remote == lock.address + COUNT_OFFSET) {
        lock.count_read = request->size == sizeof(uint64_t) &&
                          is_in_callers_frame(request->local) &&
                          is_in_callers_frame(callback_context);
        return false;
    }
    if (request->remote != lock.address)
        return false;
    lock.handle = NULL;
    return lock.count_read && request->opcode == VBUF_FETCH_ADD && request->operand == 1;
}
