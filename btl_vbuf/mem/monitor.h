/*
 * Learns from the kernel when pages are released, through a userfaultfd that never sees a fault.
 * Reports are queued without locks or allocation, since they are made from inside free().
 */
#ifndef VBUF_WATCH_H
#define VBUF_WATCH_H

#include "util/common.h"

struct vbuf_watch;
typedef void vbuf_release_fn(void *user, uintptr_t start, uintptr_t end);

/* NULL if memory cannot be watched here, with the reason in *why. */
struct vbuf_watch *vbuf_watch_open(const char **why);
/* A watch that takes all memory for watched, and knows only what vbuf_watch_report tells it. */
struct vbuf_watch *vbuf_watch_open_trusting(void);
void vbuf_watch_close(struct vbuf_watch *watch);

/* Ranges are page aligned. */
/*
 * Whether the range is watched. Once it returns, every earlier release of those pages can be
 * collected.
 */
bool vbuf_watch_covers(struct vbuf_watch *watch, uintptr_t start, uintptr_t end);
/*
 * Starts to watch the mappings that hold the range. Collect before trusting older registrations.
 * It may read /proc/self/maps, and needs no lock.
 */
bool vbuf_watch_add(struct vbuf_watch *watch, uintptr_t start, uintptr_t end);
void vbuf_watch_report(struct vbuf_watch *watch, uintptr_t start, uintptr_t end);
void vbuf_watch_collect(struct vbuf_watch *watch, vbuf_release_fn *released, void *user);

#endif
