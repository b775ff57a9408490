/* The queues behind event channels, completion channels and opened devices. */
#include "device.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

void sim_events_open(struct sim_events *events, struct sim_node *node)
{
    events->node = node;
    TAILQ_INIT(&events->queue);
    events->fd = sim.threaded ? eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE) : -1;
}

struct sim_event *sim_events_add(struct sim_events *events, void *subject)
{
    struct sim_event *event = sim_alloc(sizeof(*event));
    event->subject = subject;
    TAILQ_INSERT_TAIL(&events->queue, event, link);
    events->node->events++;
    if (events->fd >= 0)
        eventfd_write(events->fd, 1);
    return event;
}

static struct sim_event *unlink_event(struct sim_events *events, struct sim_event *event)
{
    eventfd_t one;
    if (events->fd >= 0)
        eventfd_read(events->fd, &one);
    TAILQ_REMOVE(&events->queue, event, link);
    events->node->events--;
    return event;
}

struct sim_event *sim_events_take(struct sim_events *events)
{
    if (!TAILQ_EMPTY(&events->queue))
        return unlink_event(events, TAILQ_FIRST(&events->queue));
    errno = EAGAIN;
    return NULL;
}

/* With no subject, withdraws them all. */
void sim_events_withdraw(struct sim_events *events, const void *subject)
{
    for (struct sim_event *event = TAILQ_FIRST(&events->queue), *next; event; event = next) {
        next = TAILQ_NEXT(event, link);
        if (!subject || event->subject == subject)
            free(unlink_event(events, event));
    }
}

void sim_events_close(struct sim_events *events)
{
    sim_events_withdraw(events, NULL);
    if (events->fd >= 0)
        close(events->fd);
}
