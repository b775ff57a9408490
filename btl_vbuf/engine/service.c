#include "engine/service.h"
#include "engine/connection.h"
#include "engine/progress.h"
#include "engine/send.h"
#include "engine/status.h"
#include "util/clock.h"
#include "util/thread.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    TICK_MS = 100,
    IDLE_TICK_MS = 1000,
    TIDY_MS = 1000,
    HUSH_MS = 2, /* without wake-ups, after one that the program was about to make needless */
    LONGEST_STEP = 500, /* ms beyond a sleep that count: time while we are stopped does not */
    RETRY_US = 100,
    SLICE_NS = 100000,
    ROUNDS_BESIDE_PROGRAM = 2,
    ROUNDS_ALONE = 64,
};

static int stand_in(struct vbuf_context *context, int rounds)
{
    int events = 0;
    for (int found = 1; found && rounds; rounds--)
        events += found = vbuf_progress_quietly(context);
    return events;
}

static void close_failed_peers(struct vbuf_context *context)
{
    context->peers_to_close = false;
    VBUF_LIST_EACH (node, &context->peers) {
        struct vbuf_peer *peer = VBUF_OWNER(node, struct vbuf_peer, node);
        /* Closing tells the peer, whose report of that could hide ours of the cause. */
        if (peer->state != VBUF_CONN_FAILED)
            continue;
        if (peer->failure && !peer->reported && !context->host.is_leaving)
            context->peers_to_close = true;
        else
            vbuf_peer_close(peer);
    }
}

static void tidy(struct vbuf_context *context)
{
    context->next_tidy_at = context->host.now + TIDY_MS;
    if (context->links[0]->crowding)
        VBUF_LIST_EACH (node, &context->peers)
            vbuf_loans_check(VBUF_OWNER(node, struct vbuf_peer, node));
    for (struct vbuf_link **link = context->links; *link; link++)
        vbuf_pool_trim(&context->media[(*link)->medium].pool);
    if (context->config.service_thread)
        vbuf_status_publish(context);
}

static bool has_been_idle(struct vbuf_context *context)
{
    uint64_t before = context->messages_at_service;
    context->messages_at_service =
        context->counters->atomics + vbuf_messages_sent(context->counters, VBUF_ROUTE_COPY);
    return context->messages_at_service == before && vbuf_list_empty(&context->ready) &&
           !context->reminded && !context->peers_to_close && !context->host.is_leaving;
}

/* The ranks of a crowded node do not tick more often, for each core, than four would. */
static unsigned tick_beside_program(const struct vbuf_context *context)
{
    unsigned crowding = context->links[0]->crowding; /* shared memory is first */
    return vbuf_min(vbuf_max(TICK_MS, crowding * TICK_MS / 4), IDLE_TICK_MS);
}

/* A wake-up can be crowded out, so while work waits we also look by ourselves, ever less often. */
static unsigned patience(struct vbuf_context *context, bool alone, int events)
{
    if (!alone || events)
        context->service_patience = 0;
    else
        context->service_patience = vbuf_min(2 * context->service_patience + 1, TICK_MS);
    if (has_been_idle(context) && !events)
        return IDLE_TICK_MS;
    if (!alone)
        return context->reminded ? HUSH_MS : tick_beside_program(context);
    return events || !vbuf_list_empty(&context->ready) ? context->service_patience : TICK_MS;
}

static bool take(bool *flag)
{
    bool was_set = *flag;
    *flag = false;
    return was_set;
}

static unsigned serve(struct vbuf_context *context, uint64_t now)
{
    bool program_polls = take(&context->was_polled);
    bool hush = program_polls && now - context->last_service_at < HUSH_MS;
    bool was_reminded = take(&context->reminded);
    context->counters->service_runs++;
    context->service_is_near = true; /* the flags are looked at again below */
    context->host.now = context->last_service_at = now;
    if (program_polls)
        context->last_poll_at = now;

    /* What has arrived counts before a link judges a connection closed or silent. */
    int events = stand_in(context, ROUNDS_BESIDE_PROGRAM);
    bool alone = take(&context->summoned) || !program_polls;
    bool awaits_completions = alone && (events || !vbuf_list_empty(&context->ready));
    unsigned due = hush || (was_reminded && !alone) ? HUSH_MS : VBUF_NEVER;
    for (struct vbuf_link **link = context->links; *link; link++) {
        due = vbuf_min(due, (*link)->ops->service(*link));
        if (!hush)
            (*link)->ops->arm(*link, awaits_completions);
    }
    context->is_alone = alone;
    events += stand_in(context, alone ? ROUNDS_ALONE : ROUNDS_BESIDE_PROGRAM);
    context->is_alone = false;

    if (context->peers_to_close)
        close_failed_peers(context);
    vbuf_caches_refresh(&context->caches);
    if (now >= context->next_tidy_at)
        tidy(context);
    due = context->summoned ? 0 : vbuf_min(due, patience(context, alone, events));
    context->met_program = false;
    context->service_is_near = due <= HUSH_MS;
    context->reminded = context->reminded && context->service_is_near;
    return due;
}

unsigned vbuf_service(struct vbuf_context *context, uint64_t now_ms)
{
    bool was_held = vbuf_lock_seize(&context->lock);
    context->met_program |= was_held || context->progressing;
    /* A callback may be reading a slot or a ring that we could free. */
    unsigned due = context->progressing ? 0 : serve(context, now_ms);
    vbuf_lock_return(&context->lock);
    return due;
}

/*
 * We share a core with a program that computes. From Linux 6.12 a thread with a shorter slice runs
 * as soon as it wakes; earlier kernels ignore the request.
 */
static void ask_for_short_slices(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {.size = sizeof attributes};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void *run(void *argument)
{
    struct vbuf_context *context = argument;
    ask_for_short_slices();
    uint64_t now = 0, clock = vbuf_clock_ms();
    for (unsigned due = TICK_MS; !context->service_stopping; due = vbuf_service(context, now)) {
        struct epoll_event event;
        eventfd_t wakes;
        if (due)
            epoll_wait(context->host.sleep_fd, &event, 1, (int)due);
        else
            usleep(RETRY_US);
        eventfd_read(context->host.wake_fd, &wakes);
        uint64_t before = clock;
        clock = vbuf_clock_ms();
        now += vbuf_min(clock - before, due + LONGEST_STEP);
    }
    return NULL;
}

bool vbuf_service_prepare(struct vbuf_context *context)
{
    struct vbuf_link_host *host = &context->host;
    host->sleep_fd = epoll_create1(EPOLL_CLOEXEC);
    host->wake_fd = eventfd(0, EFD_CLOEXEC);
    if (host->sleep_fd < 0 || host->wake_fd < 0)
        return false;
    vbuf_link_listen(host, host->wake_fd);
    return true;
}

bool vbuf_service_start(struct vbuf_context *context)
{
    context->service_running =
        vbuf_thread_start(&context->service_thread, "vbuf-service", run, context);
    return context->service_running;
}

void vbuf_service_stop(struct vbuf_context *context)
{
    if (!context->service_running)
        return;
    context->service_stopping = true;
    vbuf_link_wake(&context->host);
    pthread_join(context->service_thread, NULL);
}
