/* Registered memory: our own blocks, on every rail, and the program's, on one. */
#ifndef VBUF_VERBS_MEMORY_H
#define VBUF_VERBS_MEMORY_H

#include "transport/verbs/types.h"

bool verbs_alloc(struct vbuf_link *link, struct vbuf_block *block, size_t size,
                 enum vbuf_need need);
void verbs_free(struct vbuf_link *link, struct vbuf_block *block);
bool verbs_pin(struct vbuf_link *link, unsigned rail, uintptr_t start, size_t size,
               enum vbuf_access access, struct vbuf_mr *mr);
void verbs_unpin(struct vbuf_mr *mr);

#endif
