/* Why userfaultfd cannot watch memory on a system, and what would help there. */
#ifndef VBUF_WATCH_ADVICE_H
#define VBUF_WATCH_ADVICE_H

struct vbuf_watch_advice {
    const char *cause, *cure;
};

/*
 * The machine and the release are uname's. The error is that of the call that failed, or 0 if all
 * succeeded and the watch still did not work.
 */
struct vbuf_watch_advice vbuf_watch_advice(const char *machine, const char *release, int error);

#endif
