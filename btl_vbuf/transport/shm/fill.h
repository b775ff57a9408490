/*
 * Copies a fragment into a node mate's ring. Between cores that share no cache, as on AMD EPYC,
 * taking each line from the reader's cache is several times slower than writing past the caches.
 * Elsewhere it is faster. Only timing both ways tells which holds for a pair of ranks.
 */
#ifndef VBUF_SHM_FILL_H
#define VBUF_SHM_FILL_H

#include "transport/shm/types.h"

void shm_fill_ring(struct vbuf_conn *conn, char *to, const char *from, size_t size);
/* Now and then it says so where it does not, so that the next copies are timed. */
bool shm_ring_leads(struct vbuf_conn *conn, size_t size);
bool shm_prefetch_takes_lines(void);
/* The size that best overlaps the copies of two ranks that have a core each. */
size_t shm_ring_fragment(void);

#endif
