/*
 * Descriptors that a forked child must not keep. It would hide our death from peers, and make
 * munmap wait for a reader that has stopped.
 */
#ifndef VBUF_FORK_H
#define VBUF_FORK_H

#include "util/list.h"

struct vbuf_unshared {
    struct vbuf_list node;
    int fd;
};

void vbuf_close_in_children(struct vbuf_unshared *entry, int fd);
/* Call before closing it. A zeroed entry is ignored. */
void vbuf_stop_closing_in_children(struct vbuf_unshared *entry);

#endif
