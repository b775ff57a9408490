#include "transport/shm/cma.h"
#include "transport/shm/socket.h"

#include <errno.h>
#include <sys/uio.h>

enum {
    SHARE_FROM = 24 * 1024,
    LARGEST_PART = 512 * 1024,
    LARGEST_UNAIDED = 4 * LARGEST_PART, /* for a busy peer, fewer calls count for more */
    LARGEST_TRANSFER = 1024 * 1024 * 1024,
    PART_UNIT = 4096,
    HEAD_START = 32 * 1024,  /* while we copy this, a peer that polls finds its part */
    POLLS_FOR_HELPER = 2000, /* longer than most parts take, unless the helper has lost its core */
    LOOK_FOR_HELPER_MS = 1,
    MOST_DOUBLINGS = 5,
};

static bool copy(struct shm_peer *peer, bool write, uint64_t here, uint64_t there, size_t size)
{
    struct iovec local = {(void *)(uintptr_t)here, size}, remote = {(void *)(uintptr_t)there, size};
    if (!peer->pid)
        return false;
    const struct shm_link *shm = shm_link_of(peer->conn->link);
    atomic_store_explicit(&shm->head->would_help, false, memory_order_relaxed);
    ssize_t copied =
        (write ? process_vm_writev : process_vm_readv)(peer->pid, &local, 1, &remote, 1, 0);
    atomic_store_explicit(&shm->head->would_help, !shm->link.host->under_valgrind,
                          memory_order_relaxed);
    if (copied < 0 && errno != EFAULT)
        peer->pid = 0; /* forbidden since we probed */
    return (size_t)copied == size;
}

void shm_cma_probe(struct shm_peer *peer, pid_t pid, const struct shm_connect_data *connect_data)
{
    uint64_t token = 0;
    peer->pid = connect_data->token_address ? pid : 0;
    if (!copy(peer, false, (uintptr_t)&token, connect_data->token_address, sizeof token) ||
        token != connect_data->token)
        peer->pid = 0;
}

enum vbuf_lane_state shm_find_lane(struct vbuf_conn *conn, const struct vbuf_key *key, bool stripe,
                                   struct vbuf_lane *lane)
{
    const struct shm_peer *peer = conn->state;
    (void)key, (void)stripe;
    *lane = (struct vbuf_lane){.most = LARGEST_TRANSFER};
    return peer->pid ? VBUF_LANE_OPEN : VBUF_LANE_NONE;
}

/* After true, the caller copies all of it. */
static bool takes_one_copy(struct shm_peer *peer, const struct vbuf_rdma *rdma)
{
    if (rdma->size < SHARE_FROM || rdma->size > LARGEST_UNAIDED)
        return rdma->size < SHARE_FROM;
    if (!peer->copies_alone)
        return rdma->peer_is_busy;
    peer->copies_alone--;
    return true;
}

/*
 * A peer that has no core leaves us with twice the system calls. So on a crowded node, jobs come
 * half as often after one that we did alone, and twice as often after one that it helped with.
 */
static void note_help(struct shm_peer *peer, bool has_helped)
{
    if (!peer->conn->link->crowding)
        return;
    if (has_helped)
        peer->doublings -= peer->doublings > 0;
    else
        peer->doublings += peer->doublings < MOST_DOUBLINGS;
    peer->copies_alone = (1U << peer->doublings) - 1;
}

bool shm_copy_now(struct vbuf_conn *conn, const struct vbuf_rdma *rdma)
{
    return takes_one_copy(conn->state, rdma) &&
           copy(conn->state, rdma->write, (uintptr_t)rdma->local, rdma->remote, rdma->size);
}

static void start_copying(struct shm_link *shm, struct shm_peer *peer)
{
    if (vbuf_list_empty(&shm->copying))
        atomic_fetch_or_explicit(&shm->head->summary, SHM_OWN_DOORBELL, memory_order_relaxed);
    if (!vbuf_list_linked(&peer->copying))
        vbuf_list_append(&shm->copying, &peer->copying);
}

void shm_transfer(struct vbuf_conn *conn, const struct vbuf_lane *lane, struct vbuf_rdma *rdma)
{
    struct shm_peer *peer = conn->state;
    (void)lane;
    vbuf_list_append(&peer->waiting, &rdma->node);
    start_copying(shm_link_of(conn->link), peer);
    conn->link->has_more = true;
}

static uint32_t front(uint64_t unclaimed)
{
    return (uint32_t)unclaimed;
}

static uint32_t back(uint64_t unclaimed)
{
    return unclaimed >> 32;
}

static bool has_unclaimed(struct shm_job *job)
{
    uint64_t unclaimed = atomic_load_explicit(&job->unclaimed, memory_order_relaxed);
    return front(unclaimed) < back(unclaimed);
}

static bool claim(struct shm_job *job, bool helper, uint32_t *part)
{
    uint64_t seen = atomic_load_explicit(&job->unclaimed, memory_order_relaxed);
    while (front(seen) < back(seen))
        if (atomic_compare_exchange_weak(&job->unclaimed, &seen,
                                         helper ? seen - (UINT64_C(1) << 32) : seen + 1)) {
            *part = helper ? back(seen) - 1 : front(seen);
            return true;
        }
    return false;
}

/* A lone transfer is halved. With more to do, for any peer, whole ones make fewer system calls. */
static void post_job(struct shm_peer *peer, unsigned index, struct vbuf_rdma *rdma, bool lone)
{
    struct shm_job *job = &peer->remote_inbox->jobs[index];
    size_t share = lone ? vbuf_round_up((rdma->size + 1) / 2, PART_UNIT) : rdma->size;
    size_t part_size = vbuf_min(share, rdma->peer_is_busy ? LARGEST_UNAIDED : LARGEST_PART);
    uint64_t parts = (rdma->size + part_size - 1) / part_size;
    peer->jobs[index] = (struct shm_own_job){rdma, part_size, parts, 0, false};
    job->owner_writes = rdma->write;
    job->at_owner = (uintptr_t)rdma->local;
    job->at_helper = rdma->remote;
    job->size = rdma->size;
    job->part_size = part_size;
    atomic_store_explicit(&job->is_urgent, lone && rdma->is_urgent, memory_order_relaxed);
    atomic_store_explicit(&job->helped, 0, memory_order_relaxed);
    atomic_store_explicit(&job->helper_failed, false, memory_order_relaxed);
    atomic_store_explicit(&job->unclaimed, parts << 32, memory_order_release);
}

static void finish(struct shm_peer *peer, struct vbuf_rdma *rdma, bool copied)
{
    peer->conn->link->host->events->transferred(rdma, copied ? VBUF_DONE : VBUF_REFUSED);
}

static bool copy_own(struct shm_peer *peer, const struct vbuf_rdma *rdma, size_t offset,
                     size_t size)
{
    return offset < rdma->size && copy(peer, rdma->write, (uintptr_t)rdma->local + offset,
                                       rdma->remote + offset, vbuf_min(size, rdma->size - offset));
}

static int post_jobs(struct shm_link *shm, struct shm_peer *peer)
{
    bool only_peer = shm->copying.next == shm->copying.prev;
    int posted = 0, finished = 0;
    for (unsigned index = 0; index < SHM_JOBS && !vbuf_list_empty(&peer->waiting); index++) {
        if (peer->jobs[index].rdma)
            continue;
        struct vbuf_rdma *rdma = VBUF_OWNER(vbuf_list_pop(&peer->waiting), struct vbuf_rdma, node);
        if (takes_one_copy(peer, rdma)) {
            finish(peer, rdma, copy_own(peer, rdma, 0, rdma->size));
            finished++;
        } else {
            post_job(peer, index, rdma, only_peer && vbuf_list_empty(&peer->waiting));
            posted++;
        }
    }
    if (posted) {
        atomic_store_explicit(&peer->remote_inbox->jobs_posted, peer->jobs_posted += posted,
                              memory_order_release);
        shm_ring_doorbell(peer->head, peer->remote_index);
    }
    return finished;
}

static bool lacks_helper(const struct shm_peer *peer, struct shm_job *job)
{
    return atomic_load_explicit(&job->is_urgent, memory_order_relaxed) && has_unclaimed(job) &&
           atomic_load_explicit(&peer->head->would_help, memory_order_relaxed);
}

static bool copy_part(struct shm_link *shm, struct shm_peer *peer, unsigned index, uint32_t part)
{
    const struct shm_own_job *own = &peer->jobs[index];
    struct shm_job *job = &peer->remote_inbox->jobs[index];
    size_t offset = (size_t)part * own->part_size;
    if (own->part_size <= HEAD_START || !lacks_helper(peer, job))
        return copy_own(peer, own->rdma, offset, own->part_size);
    bool is_copied = copy_own(peer, own->rdma, offset, HEAD_START);
    if (lacks_helper(peer, job)) {
        shm_wake(shm, peer);
        shm->link.host->counters->wakeups_sent++;
    }
    return is_copied && copy_own(peer, own->rdma, offset + HEAD_START, own->part_size - HEAD_START);
}

/* Copies one part of our own jobs, in turn so that none starves. */
static bool work(struct shm_link *shm, struct shm_peer *peer)
{
    for (unsigned tried = 0; tried < SHM_JOBS; tried++) {
        unsigned index = (peer->current_job + tried) % SHM_JOBS;
        struct shm_own_job *own = &peer->jobs[index];
        uint32_t part;
        if (!own->rdma || own->copied == own->parts ||
            !claim(&peer->remote_inbox->jobs[index], false, &part))
            continue;
        own->copied++;
        if (!copy_part(shm, peer, index, part))
            own->failed = true;
        peer->current_job = index + !has_unclaimed(&peer->remote_inbox->jobs[index]);
        return true;
    }
    return false;
}

static int finish_jobs(struct shm_peer *peer, bool *busy)
{
    int finished = 0;
    for (unsigned index = 0; index < SHM_JOBS; index++) {
        struct shm_own_job *own = &peer->jobs[index];
        struct shm_job *job = &peer->remote_inbox->jobs[index];
        struct vbuf_rdma *rdma = own->rdma;
        if (!rdma)
            continue;
        if (own->copied + atomic_load_explicit(&job->helped, memory_order_acquire) < own->parts) {
            *busy = true;
            continue;
        }
        /* The peer may be unable to reach us although we can reach it. */
        bool helper_failed = atomic_load_explicit(&job->helper_failed, memory_order_relaxed);
        own->rdma = NULL;
        note_help(peer, own->copied < own->parts);
        finish(peer, rdma, !own->failed && (!helper_failed || copy_own(peer, rdma, 0, rdma->size)));
        finished++;
    }
    return finished;
}

/*
 * The service thread takes the core from a program that computes, so it helps only when asked.
 * Under Valgrind nobody helps, since it would object to unset bytes that a program may well send.
 */
static bool help(struct shm_link *shm, struct shm_peer *peer, bool is_serving)
{
    if (shm->link.host->under_valgrind)
        return false;
    for (unsigned index = SHM_JOBS; peer->pid && index--;) {
        struct shm_job *job = &peer->inbox->jobs[index];
        uint32_t part;
        if ((is_serving && !atomic_load_explicit(&job->is_urgent, memory_order_relaxed)) ||
            !claim(job, true, &part))
            continue;
        uint64_t offset = part * job->part_size;
        size_t size = vbuf_min(job->part_size, job->size - offset);
        if (copy(peer, !job->owner_writes, job->at_helper + offset, job->at_owner + offset, size))
            shm->link.host->counters->shm_helped_bytes += size;
        else
            atomic_store_explicit(&job->helper_failed, true, memory_order_relaxed);
        atomic_fetch_add_explicit(&job->helped, 1, memory_order_release);
        return true;
    }
    return false;
}

void shm_check_jobs(struct shm_link *shm, struct shm_peer *peer)
{
    uint32_t posted = atomic_load_explicit(&peer->inbox->jobs_posted, memory_order_acquire);
    if (posted != peer->jobs_seen)
        start_copying(shm, peer);
    peer->jobs_seen = posted;
}

/* The program may not call again for long, and the helper is waiting for the end too. */
static bool keeps_waiting_for_helper(struct shm_link *shm, struct shm_peer *peer, bool waits)
{
    peer->polls_for_helper = waits ? peer->polls_for_helper + 1 : 0;
    if (peer->polls_for_helper == POLLS_FOR_HELPER)
        vbuf_link_wake(shm->link.host);
    return waits && peer->polls_for_helper < POLLS_FOR_HELPER;
}

/* A helper that finishes wakes nobody. */
unsigned shm_await_helpers(struct shm_link *shm)
{
    VBUF_LIST_EACH (node, &shm->copying)
        if (VBUF_OWNER(node, struct shm_peer, copying)->polls_for_helper >= POLLS_FOR_HELPER)
            return LOOK_FOR_HELPER_MS;
    return VBUF_NEVER;
}

int shm_copy(struct shm_link *shm, bool is_serving)
{
    int events = 0;
    shm->link.has_more = false;
    VBUF_LIST_EACH (node, &shm->copying) {
        struct shm_peer *peer = VBUF_OWNER(node, struct shm_peer, copying);
        int finished = post_jobs(shm, peer);
        bool copied = work(shm, peer), helped = !copied && help(shm, peer, is_serving);
        bool busy = helped;
        finished += finish_jobs(peer, &busy);
        events += copied + helped + finished;
        shm->link.has_more |= (copied || finished) && (busy || !vbuf_list_empty(&peer->waiting));
        if (keeps_waiting_for_helper(shm, peer, busy && !copied && !helped)) {
            shm->link.has_more = true;
            events++;
        }
        if (!busy && !copied && vbuf_list_empty(&peer->waiting))
            vbuf_list_remove(node);
    }
    if (vbuf_list_empty(&shm->copying))
        atomic_fetch_and_explicit(&shm->head->summary, ~SHM_OWN_DOORBELL, memory_order_relaxed);
    return events;
}

void shm_cancel_transfers(struct shm_peer *peer)
{
    const struct vbuf_link_events *events = peer->conn->link->host->events;
    for (unsigned index = 0; index < SHM_JOBS; index++)
        if (peer->jobs[index].rdma) {
            atomic_store(&peer->remote_inbox->jobs[index].unclaimed, 0);
            events->transferred(peer->jobs[index].rdma, VBUF_INTERRUPTED);
        }
    for (struct vbuf_list *node; (node = vbuf_list_pop(&peer->waiting));)
        events->transferred(VBUF_OWNER(node, struct vbuf_rdma, node), VBUF_INTERRUPTED);
    vbuf_list_remove(&peer->copying);
}
