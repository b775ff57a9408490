/*
 * Learns from the kernel when pages are released, through a userfaultfd that never sees a fault.
 * Reports are queued without locks or allocation, since they are made from inside free().
 */
#ifndef VBUF_MONITOR_H
#define VBUF_MONITOR_H

#include "util/common.h"
#include "util/watch_advice.h"

struct vbuf_monitor;
typedef void vbuf_release_fn(void *user, uintptr_t start, uintptr_t end);

/* NULL if memory cannot be watched here, and then with advice. */
struct vbuf_monitor *vbuf_monitor_open(struct vbuf_watch_advice *advice);
/* A monitor that takes all memory for watched, and knows only what vbuf_monitor_report tells it. */
struct vbuf_monitor *vbuf_monitor_open_trusting(void);
void vbuf_monitor_close(struct vbuf_monitor *monitor);

/*
 * Whether the range is watched. Once it returns, every earlier release of those pages can be
 * collected. Here and below, ranges are page aligned.
 */
bool vbuf_monitor_covers(struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end);
/*
 * Starts to watch the mappings that hold the range. Collect before trusting older registrations.
 * It may read /proc/self/maps, and needs no lock.
 */
bool vbuf_monitor_add(struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end);
void vbuf_monitor_report(struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end);
void vbuf_monitor_collect(struct vbuf_monitor *monitor, vbuf_release_fn *released, void *user);

#endif
