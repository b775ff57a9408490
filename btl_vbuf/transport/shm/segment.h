/* Our segment is sparse. Pages are reserved when a block is cut from it, so no store can SIGBUS. */
#ifndef VBUF_SHM_SEGMENT_H
#define VBUF_SHM_SEGMENT_H

#include "transport/shm/types.h"

bool shm_segment_create(struct shm_link *shm);
void shm_segment_destroy(struct shm_link *shm);
void *shm_map_file(int fd, uint64_t offset, size_t size);
bool shm_owner_is_alive(struct shm_head *head);

bool shm_alloc(struct vbuf_link *link, struct vbuf_block *block, size_t size, enum vbuf_need need);
/* From the far end of the segment. */
bool shm_alloc_apart(struct vbuf_link *link, struct vbuf_block *block, size_t size,
                     enum vbuf_need need);
void shm_free(struct vbuf_link *link, struct vbuf_block *block);

#endif
