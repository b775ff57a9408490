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
#include <sys/utsname.h>
#include <unistd.h>

/* For headers from before Linux 5.13, as on RHEL 8. The kernel that runs may be newer. */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFDIO_CONTINUE
struct uffdio_continue {
    struct uffdio_range range;
    uint64_t mode;
    int64_t mapped;
};
#define UFFDIO_CONTINUE _IOWR(UFFDIO, 0x07, struct uffdio_continue)
#endif

enum { REPORTS = 256, REFUSALS = 8, REFUSAL_USES = 64 };
/* A watched mapping merges with no neighbour, and the kernel allows a process about 65,000. */
enum { MOST_WATCHED = 2048, RECOUNT_EVERY = 256 };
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

struct vbuf_monitor {
    int fd; /* -1 in a trusting monitor */
    int stop_fd;
    size_t page;
    pthread_t reader;
    struct vbuf_unshared unshared;
    _Atomic bool reading; /* an event may have been read and not yet reported */
    _Atomic bool pending, overflowed;
    struct report reports[REPORTS];
    pthread_mutex_t adding; /* guards the rest */
    struct refusal refusals[REFUSALS];
    unsigned next_refusal;
    unsigned watched; /* mappings at the last count, and those added since */
    unsigned adds_since_count;
};

void vbuf_monitor_report(struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end)
{
    if (end <= start)
        return;
    struct report *report = monitor->reports;
    for (; report < monitor->reports + REPORTS; report++)
        if (report->state == EMPTY &&
            atomic_compare_exchange_strong(&report->state, &(enum report_state){EMPTY}, FILLING))
            break;
    if (report == monitor->reports + REPORTS) {
        monitor->overflowed = true;
    } else {
        report->start = start;
        report->end = end;
        report->state = FULL;
    }
    monitor->pending = true;
}

void vbuf_monitor_collect(struct vbuf_monitor *monitor, vbuf_release_fn *released, void *user)
{
    if (!monitor->pending)
        return;
    monitor->pending = false;
    if (atomic_exchange(&monitor->overflowed, false))
        released(user, 0, UINTPTR_MAX);
    for (struct report *report = monitor->reports; report < monitor->reports + REPORTS; report++)
        if (report->state == FULL) {
            released(user, report->start, report->end);
            report->state = EMPTY;
        }
}

/* The releasing thread waits for us, perhaps inside free(): never allocate or lock here. */
static void *read_events(void *argument)
{
    struct vbuf_monitor *monitor = argument;
    struct pollfd waits[] = {{monitor->fd, POLLIN, 0}, {monitor->stop_fd, POLLIN, 0}};
    struct uffd_msg event;
    while (poll(waits, 2, -1) < 0 || !waits[1].revents) {
        monitor->reading = true; /* first, since that thread resumes as soon as we have read */
        bool got = read(monitor->fd, &event, sizeof event) == sizeof event;
        if (got && event.event == UFFD_EVENT_REMAP) {
            uintptr_t from = event.arg.remap.from, to = event.arg.remap.to;
            vbuf_monitor_report(monitor, from, from + event.arg.remap.len);
            vbuf_monitor_report(monitor, to, to + event.arg.remap.len);
        } else if (got) {
            vbuf_monitor_report(monitor, event.arg.remove.start, event.arg.remove.end);
        }
        monitor->reading = false;
    }
    /* This ends all watching, before our own stack is released. */
    close(monitor->fd);
    return NULL;
}

/*
 * UFFDIO_CONTINUE does nothing to anonymous memory, but how it fails tells all: EAGAIN while an
 * event is pending, ENOENT unless one watched mapping holds the range, and otherwise EINVAL. So it
 * also notices shmat(SHM_REMAP), which raises no event.
 */
static bool in_one_watched_mapping(const struct vbuf_monitor *monitor, uintptr_t start,
                                   uintptr_t end)
{
    struct uffdio_continue probe = {.range = {start, end - start}};
    while (ioctl(monitor->fd, UFFDIO_CONTINUE, &probe) != 0) {
        if (errno != EAGAIN)
            return errno == EINVAL;
        sched_yield();
    }
    return false;
}

static bool in_watched_mappings(const struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end)
{
    if (in_one_watched_mapping(monitor, start, end))
        return true;
    uintptr_t middle = start + ((end - start) / 2 & ~(monitor->page - 1));
    return middle > start && in_one_watched_mapping(monitor, start, start + monitor->page) &&
           in_watched_mappings(monitor, start, middle) && in_watched_mappings(monitor, middle, end);
}

bool vbuf_monitor_covers(struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end)
{
    bool covered = monitor->fd < 0 || in_watched_mappings(monitor, start, end);
    while (monitor->reading)
        sched_yield();
    return covered;
}

/* Changes nothing where we watch already, and fails where the program's own userfaultfd does. */
static bool subscribe(const struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end)
{
    struct uffdio_register request = {.range = {start, end - start},
                                      .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(monitor->fd, UFFDIO_REGISTER, &request) == 0;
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

static bool is_watched(const struct vbuf_monitor *monitor, const struct mapping *mapping)
{
    return mapping->anonymous && in_one_watched_mapping(monitor, mapping->start, mapping->end);
}

static bool may_watch_more(struct vbuf_monitor *monitor)
{
    if (++monitor->adds_since_count >= RECOUNT_EVERY && monitor->watched >= MOST_WATCHED) {
        struct mapping mapping;
        FILE *maps = fopen("/proc/self/maps", "re");
        monitor->watched = monitor->adds_since_count = 0;
        while (next_mapping(maps, &mapping))
            monitor->watched += is_watched(monitor, &mapping);
        if (maps)
            fclose(maps);
    }
    return monitor->watched < MOST_WATCHED;
}

/* Whole mappings, since mremap cannot grow one that is partly watched. */
static bool subscribe_mappings(struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end)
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
        if (mapping.anonymous && !in_one_watched_mapping(monitor, start, start + monitor->page))
            vbuf_monitor_report(monitor, mapping.start, mapping.end);
        if (mapping.start > start || !mapping.anonymous ||
            !subscribe(monitor, mapping.start, mapping.end)) {
            monitor->refusals[monitor->next_refusal++ % REFUSALS] =
                (struct refusal){mapping.start, mapping.end, REFUSAL_USES};
            break;
        }
        monitor->watched++;
        start = mapping.end;
    }
    if (maps)
        fclose(maps);
    return start >= end;
}

static bool was_refused(struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end)
{
    for (struct refusal *refusal = monitor->refusals; refusal < monitor->refusals + REFUSALS;
         refusal++)
        if (refusal->uses_left && start < refusal->end && end > refusal->start) {
            refusal->uses_left--;
            return true;
        }
    return false;
}

bool vbuf_monitor_add(struct vbuf_monitor *monitor, uintptr_t start, uintptr_t end)
{
    if (monitor->fd < 0)
        return true;
    if (vbuf_monitor_covers(monitor, start, end))
        return subscribe(monitor, start, end);
    pthread_mutex_lock(&monitor->adding);
    bool added = !was_refused(monitor, start, end) && may_watch_more(monitor) &&
                 subscribe_mappings(monitor, start, end);
    pthread_mutex_unlock(&monitor->adding);
    return added;
}

static void note_release(void *seen, uintptr_t start, uintptr_t end)
{
    *(bool *)seen = end > start;
}

static bool passes_self_test(struct vbuf_monitor *monitor)
{
    void *page =
        mmap(NULL, monitor->page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return false;
    uintptr_t start = (uintptr_t)page, end = start + monitor->page;
    bool seen = false, works = !vbuf_monitor_covers(monitor, start, end) &&
                               subscribe(monitor, start, end) &&
                               vbuf_monitor_covers(monitor, start, end);
    munmap(page, monitor->page);
    works = works && !vbuf_monitor_covers(monitor, start, end);
    vbuf_monitor_collect(monitor, note_release, &seen);
    return works && seen;
}

struct vbuf_monitor *vbuf_monitor_open_trusting(void)
{
    struct vbuf_monitor *monitor = calloc(1, sizeof *monitor);
    if (monitor)
        *monitor = (struct vbuf_monitor){.fd = -1, .adding = PTHREAD_MUTEX_INITIALIZER};
    return monitor;
}

static struct vbuf_monitor *give_up(struct vbuf_watch_advice *advice, int error)
{
    struct utsname system;
    uname(&system);
    *advice = vbuf_watch_advice(system.machine, system.release, error);
    return NULL;
}

struct vbuf_monitor *vbuf_monitor_open(struct vbuf_watch_advice *advice)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};
    struct vbuf_monitor *monitor = vbuf_monitor_open_trusting();
    if (!monitor)
        return give_up(advice, ENOMEM);
    monitor->page = (size_t)sysconf(_SC_PAGESIZE);
    monitor->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (monitor->stop_fd >= 0)
        monitor->fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    bool started = monitor->fd >= 0 && ioctl(monitor->fd, UFFDIO_API, &api) == 0 &&
                   vbuf_thread_start(&monitor->reader, "vbuf-watch", read_events, monitor);
    if (!started) {
        int error = errno;
        if (monitor->fd >= 0)
            close(monitor->fd);
        if (monitor->stop_fd >= 0)
            close(monitor->stop_fd);
        free(monitor);
        return give_up(advice, error);
    }
    vbuf_close_in_children(&monitor->unshared, monitor->fd);
    if (passes_self_test(monitor))
        return monitor;
    vbuf_monitor_close(monitor);
    return give_up(advice, 0);
}

/* Closing is not enough if a child that was not made by fork() has the descriptor too. */
static void unsubscribe_all(const struct vbuf_monitor *monitor)
{
    struct mapping mapping;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (next_mapping(maps, &mapping))
        if (is_watched(monitor, &mapping) && subscribe(monitor, mapping.start, mapping.end))
            ioctl(monitor->fd, UFFDIO_UNREGISTER,
                  &(struct uffdio_range){mapping.start, mapping.end - mapping.start});
    if (maps)
        fclose(maps);
}

void vbuf_monitor_close(struct vbuf_monitor *monitor)
{
    if (monitor->fd >= 0) {
        unsubscribe_all(monitor);
        vbuf_stop_closing_in_children(&monitor->unshared);
        eventfd_write(monitor->stop_fd, 1);
        pthread_join(monitor->reader, NULL);
        close(monitor->stop_fd);
    }
    free(monitor);
}
