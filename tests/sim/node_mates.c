/* Ranks on the real shared-memory link, whose service threads are still the simulator's turns. */
#include "job.h"

#include "engine/context.h"
#include "transport/shm/view.h"

#include <poll.h>

/* NULL for a rank that has none, or that has a real service thread. */
static struct shm_link *link_of(const struct rank *rank)
{
    if (!rank->context || rank->config.service_thread || !rank->context->media[VBUF_SHM].link)
        return NULL;
    return shm_link_of(rank->context->media[VBUF_SHM].link);
}

static bool ring_leads(struct vbuf_conn *conn, size_t size)
{
    (void)conn, (void)size;
    return job.distance == MOVING ? sim_chance(70) : job.distance == DISTANT;
}

static char *map_ring(struct vbuf_conn *conn, uint64_t address, size_t size)
{
    conn->out.prefetch_takes_lines = sim_chance(30);
    return shm_map_ring(conn, address, size);
}

void mate_follow_job(const struct rank *rank)
{
    static struct vbuf_link_ops ops;
    struct shm_link *shm = link_of(rank);
    if (!shm)
        return;
    ops = *shm->link.ops;
    ops.ring_leads = ring_leads;
    ops.map_ring = map_ring;
    shm->link.ops = &ops;
    /* Not by this machine's cores, so that a seed runs alike everywhere. */
    shm->link.crowding = job.distance == MOVING && sim_chance(30) ? 4 : 0;
}

bool mate_is_called(const struct rank *rank)
{
    const struct shm_link *shm = link_of(rank);
    if (!shm)
        return false;
    struct pollfd sockets[] = {{shm->wake_fd, POLLIN, 0}, {shm->listen_fd, POLLIN, 0}};
    return poll(sockets, VBUF_COUNT(sockets), 0) > 0;
}

void mate_end_thread(const struct rank *rank)
{
    struct shm_link *shm = link_of(rank);
    if (shm && shm->holds_alive)
        pthread_mutex_unlock(&shm->head->alive);
    if (shm)
        shm->holds_alive = false;
}
