#include "mem/monitor.h"
#include "util/fork.h"
#include "util/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REPORTS = 256, REFUSALS = 8, REFUSAL_USES = 64 };
enum report_state { EMPTY, FILLING, FULL };

struct report {
    _Atomic enum report_state state;
    uintptr_t start, end;
};

/* A mapping that cannot be watched, remembered for a while to spare reading /proc/self/maps. */
struct refusal {
    uintptr_t start, end;
    unsigned uses_left;
};

struct vbuf_watch {
    int fd; /* -1 in a trusting watch */
    int stop_fd;
    size_t page;
    pthread_t reader;
    struct vbuf_unshared unshared;
    _Atomic bool reading; /* an event may have been read and not yet reported */
    _Atomic bool pending, overflowed;
    struct report reports[REPORTS];
    pthread_mutex_t adding; /* guards the refusals */
    struct refusal refusals[REFUSALS];
    unsigned next_refusal;
};

void vbuf_watch_report(struct vbuf_watch *watch, uintptr_t start, uintptr_t end)
{
    if (end <= start)
        return;
    struct report *report = watch->reports;
    for (; report < watch->reports + REPORTS; report++)
        if (report->state == EMPTY &&
            atomic_compare_exchange_strong(&report->state, &(enum report_state){EMPTY}, FILLING))
            break;
    if (report == watch->reports + REPORTS) {
        watch->overflowed = true;
    } else {
        report->start = start;
        report->end = end;
        report->state = FULL;
    }
    watch->pending = true;
}

void vbuf_watch_collect(struct vbuf_watch *watch, vbuf_release_fn *released, void *user)
{
    if (!watch->pending)
        return;
    watch->pending = false;
    if (atomic_exchange(&watch->overflowed, false))
        released(user, 0, UINTPTR_MAX);
    for (struct report *report = watch->reports; report < watch->reports + REPORTS; report++)
        if (report->state == FULL) {
            released(user, report->start, report->end);
            report->state = EMPTY;
        }
}

/* The releasing thread waits for us, perhaps inside free(): never allocate or lock here. */
static void *read_events(void *argument)
{
    struct vbuf_watch *watch = argument;
    struct pollfd waits[] = {{watch->fd, POLLIN, 0}, {watch->stop_fd, POLLIN, 0}};
    struct uffd_msg event;
    while (poll(waits, 2, -1) < 0 || !waits[1].revents) {
        watch->reading = true; /* first, since that thread resumes as soon as we have read */
        bool got = read(watch->fd, &event, sizeof event) == sizeof event;
        if (got && event.event == UFFD_EVENT_REMAP) {
            uintptr_t from = event.arg.remap.from, to = event.arg.remap.to;
            vbuf_watch_report(watch, from, from + event.arg.remap.len);
            vbuf_watch_report(watch, to, to + event.arg.remap.len);
        } else if (got) {
            vbuf_watch_report(watch, event.arg.remove.start, event.arg.remove.end);
        }
        watch->reading = false;
    }
    /* This ends all watching, before our own stack is released. */
    close(watch->fd);
    return NULL;
}

/*
 * UFFDIO_CONTINUE does nothing to anonymous memory, but how it fails tells all: EAGAIN while an
 * event is pending, ENOENT unless one watched mapping holds the range, and otherwise EINVAL. So it
 * also notices shmat(SHM_REMAP), which raises no event.
 */
static bool in_one_watched_mapping(const struct vbuf_watch *watch, uintptr_t start, uintptr_t end)
{
    struct uffdio_continue probe = {.range = {start, end - start}};
    while (ioctl(watch->fd, UFFDIO_CONTINUE, &probe) != 0) {
        if (errno != EAGAIN)
            return errno == EINVAL;
        sched_yield();
    }
    return false;
}

static bool in_watched_mappings(const struct vbuf_watch *watch, uintptr_t start, uintptr_t end)
{
    if (in_one_watched_mapping(watch, start, end))
        return true;
    uintptr_t middle = start + ((end - start) / 2 & ~(watch->page - 1));
    return middle > start && in_one_watched_mapping(watch, start, start + watch->page) &&
           in_watched_mappings(watch, start, middle) && in_watched_mappings(watch, middle, end);
}

bool vbuf_watch_covers(struct vbuf_watch *watch, uintptr_t start, uintptr_t end)
{
    bool covered = watch->fd < 0 || in_watched_mappings(watch, start, end);
    while (watch->reading)
        sched_yield();
    return covered;
}

/* Changes nothing where we watch already, and fails where the program's own userfaultfd does. */
static bool subscribe(const struct vbuf_watch *watch, uintptr_t start, uintptr_t end)
{
    struct uffdio_register request = {.range = {start, end - start},
                                      .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(watch->fd, UFFDIO_REGISTER, &request) == 0;
}

struct mapping {
    uintptr_t start, end;
    bool anonymous; /* and private: truncating or punching a file raises no event */
};

static bool next_mapping(FILE *maps, struct mapping *mapping)
{
    char rights[5], inode[24];
    if (!maps || fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s %*s %*s %23s%*[^\n]", &mapping->start,
                        &mapping->end, rights, inode) != 4)
        return false;
    mapping->anonymous = rights[3] == 'p' && inode[0] == '0';
    return true;
}

/* Whole mappings, since mremap cannot grow one that is partly watched. */
static bool subscribe_mappings(struct vbuf_watch *watch, uintptr_t start, uintptr_t end)
{
    struct mapping mapping;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (start < end && next_mapping(maps, &mapping)) {
        if (mapping.end <= start)
            continue;
        /*
         * Whatever was cached here belongs to a mapping that left without an event. That is
         * reported first, since another thread trusts the cache as soon as the mapping is watched.
         */
        if (mapping.anonymous && !in_one_watched_mapping(watch, start, start + watch->page))
            vbuf_watch_report(watch, mapping.start, mapping.end);
        if (mapping.start > start || !mapping.anonymous ||
            !subscribe(watch, mapping.start, mapping.end)) {
            watch->refusals[watch->next_refusal++ % REFUSALS] =
                (struct refusal){mapping.start, mapping.end, REFUSAL_USES};
            break;
        }
        start = mapping.end;
    }
    if (maps)
        fclose(maps);
    return start >= end;
}

static bool was_refused(struct vbuf_watch *watch, uintptr_t start, uintptr_t end)
{
    for (struct refusal *refusal = watch->refusals; refusal < watch->refusals + REFUSALS; refusal++)
        if (refusal->uses_left && start < refusal->end && end > refusal->start) {
            refusal->uses_left--;
            return true;
        }
    return false;
}

bool vbuf_watch_add(struct vbuf_watch *watch, uintptr_t start, uintptr_t end)
{
    if (watch->fd < 0)
        return true;
    if (vbuf_watch_covers(watch, start, end))
        return subscribe(watch, start, end);
    pthread_mutex_lock(&watch->adding);
    bool added = !was_refused(watch, start, end) && subscribe_mappings(watch, start, end);
    pthread_mutex_unlock(&watch->adding);
    return added;
}

static void note_release(void *seen, uintptr_t start, uintptr_t end)
{
    *(bool *)seen = end > start;
}

static bool passes_self_test(struct vbuf_watch *watch)
{
    void *page =
        mmap(NULL, watch->page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return false;
    uintptr_t start = (uintptr_t)page, end = start + watch->page;
    bool seen = false, works = !vbuf_watch_covers(watch, start, end) &&
                               subscribe(watch, start, end) && vbuf_watch_covers(watch, start, end);
    munmap(page, watch->page);
    works = works && !vbuf_watch_covers(watch, start, end);
    vbuf_watch_collect(watch, note_release, &seen);
    return works && seen;
}

struct vbuf_watch *vbuf_watch_open_trusting(void)
{
    struct vbuf_watch *watch = calloc(1, sizeof *watch);
    if (watch)
        *watch = (struct vbuf_watch){.fd = -1, .adding = PTHREAD_MUTEX_INITIALIZER};
    return watch;
}

struct vbuf_watch *vbuf_watch_open(const char **why)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};
    *why =
        "userfaultfd is forbidden or missing; it needs Linux 5.13 and no seccomp rule against it";
    struct vbuf_watch *watch = vbuf_watch_open_trusting();
    if (!watch)
        return NULL;
    watch->page = (size_t)sysconf(_SC_PAGESIZE);
    watch->stop_fd = eventfd(0, EFD_CLOEXEC);
    watch->fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    bool started = watch->stop_fd >= 0 && watch->fd >= 0 &&
                   ioctl(watch->fd, UFFDIO_API, &api) == 0 &&
                   vbuf_thread_start(&watch->reader, "vbuf-watch", read_events, watch);
    if (!started) {
        if (watch->fd >= 0)
            close(watch->fd);
        if (watch->stop_fd >= 0)
            close(watch->stop_fd);
        free(watch);
        return NULL;
    }
    vbuf_close_in_children(&watch->unshared, watch->fd);
    if (passes_self_test(watch))
        return watch;
    *why = "this kernel's userfaultfd cannot watch anonymous memory in write-protect mode";
    vbuf_watch_close(watch);
    return NULL;
}

/* Closing is not enough if a child that was not made by fork() has the descriptor too. */
static void unsubscribe_all(const struct vbuf_watch *watch)
{
    struct mapping mapping;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (next_mapping(maps, &mapping))
        if (mapping.anonymous && in_one_watched_mapping(watch, mapping.start, mapping.end) &&
            subscribe(watch, mapping.start, mapping.end))
            ioctl(watch->fd, UFFDIO_UNREGISTER,
                  &(struct uffdio_range){mapping.start, mapping.end - mapping.start});
    if (maps)
        fclose(maps);
}

void vbuf_watch_close(struct vbuf_watch *watch)
{
    if (watch->fd >= 0) {
        unsubscribe_all(watch);
        vbuf_stop_closing_in_children(&watch->unshared);
        eventfd_write(watch->stop_fd, 1);
        pthread_join(watch->reader, NULL);
        close(watch->stop_fd);
    }
    free(watch);
}
