/*
 * The service thread. It connects, reconnects and keeps time, and while the program computes it
 * stands in for it: it acknowledges, replays and serves one-sided requests. It runs no callback.
 */
#include "base/thread.h"
#include "core/engine.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum {
    TICK_MS = 100,
    TIDY_MS = 1000,
    HUSH_MS = 4, /* without wake-ups, after one that the program was about to make needless */
    LONGEST_STEP = 500, /* ms beyond a sleep that count: time while we are stopped does not */
    RETRY_US = 100,
    ROUNDS_BESIDE_PROGRAM = 2,
    ROUNDS_ALONE = 64,
};

uint64_t vbuf_clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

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
        struct vbuf_peer *peer = VBUF_OWNER(node, struct vbuf_peer, link);
        /* Closing tells the peer, whose report of that could hide ours of the cause. */
        if (peer->failed && peer->failure && !peer->reported && !context->leaving)
            context->peers_to_close = true;
        else if (peer->failed)
            vbuf_peer_close(peer);
    }
}

static void tidy(struct vbuf_context *context)
{
    context->next_tidy_at = context->host.now + TIDY_MS;
    for (struct vbuf_link **link = context->links; *link; link++)
        vbuf_pool_trim(&context->media[(*link)->medium].pool);
    if (context->config.service_thread)
        vbuf_status_publish(context);
}

/* Credit and completions wake nobody, so while work waits for them we look, ever less often. */
static unsigned patience(struct vbuf_context *context, bool program_polls, int events)
{
    if (program_polls || events)
        context->service_patience = 0;
    else
        context->service_patience = vbuf_min(2 * context->service_patience + 1, TICK_MS);
    if (program_polls)
        return TICK_MS;
    return events || !vbuf_list_empty(&context->ready) ? context->service_patience : TICK_MS;
}

static unsigned serve(struct vbuf_context *context, uint64_t now)
{
    bool program_polls = context->polled;
    bool hush = program_polls && now - context->last_service_at < HUSH_MS;
    int rounds = program_polls ? ROUNDS_BESIDE_PROGRAM : ROUNDS_ALONE;
    context->polled = false;
    context->host.now = context->last_service_at = now;
    if (program_polls)
        context->last_poll_at = now;

    /* What has arrived counts before a link judges a connection closed or silent. */
    int events = stand_in(context, rounds);
    unsigned due = hush ? HUSH_MS : VBUF_NEVER;
    for (struct vbuf_link **link = context->links; *link; link++) {
        due = vbuf_min(due, (*link)->ops->service(*link));
        if (!hush)
            (*link)->ops->arm(*link);
    }
    events += stand_in(context, rounds);

    if (context->peers_to_close)
        close_failed_peers(context);
    vbuf_caches_refresh(&context->caches);
    if (now >= context->next_tidy_at)
        tidy(context);
    return vbuf_min(due, patience(context, program_polls, events));
}

unsigned vbuf_service(struct vbuf_context *context, uint64_t now_ms)
{
    vbuf_lock_seize(&context->lock);
    /* A callback may be reading a slot or a ring that we could free. */
    unsigned due = context->progressing ? 0 : serve(context, now_ms);
    vbuf_lock_return(&context->lock);
    return due;
}

static void *run(void *argument)
{
    struct vbuf_context *context = argument;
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
    vbuf_link_listen(host, host->wake_fd);
    return host->sleep_fd >= 0 && host->wake_fd >= 0;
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
