/* Opens the shared-memory link, and carries slots and credit over it. */
#include "transport/shm/cma.h"
#include "transport/shm/fill.h"
#include "transport/shm/handshake.h"
#include "transport/shm/peer.h"
#include "transport/shm/segment.h"
#include "transport/shm/socket.h"
#include "transport/shm/view.h"
#include "util/copy.h"
#include "util/shortage.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TIME_SLICE_US = 2500 };

static void wake_if_armed(const struct shm_peer *peer)
{
    /* Pairs with the fence in arm(): either we see it armed, or it sees what we wrote. */
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&peer->head->armed, memory_order_relaxed) &&
        atomic_exchange(&peer->head->armed, false))
        shm_wake(shm_link_of(peer->conn->link), peer);
}

static void arm(struct vbuf_link *link, bool any_completion)
{
    (void)any_completion; /* we carry out our transfers ourselves */
    atomic_store_explicit(&shm_link_of(link)->head->armed, true, memory_order_relaxed);
    atomic_thread_fence(memory_order_seq_cst);
}

static void post_slot(struct vbuf_conn *conn, unsigned slot, size_t size, unsigned flags)
{
    struct shm_peer *peer = conn->state;
    bool control = slot >= VBUF_DATA_SLOTS;
    (void)size;
    __builtin_prefetch(&peer->head->summary, 1); /* while the slot's stores drain */
    __builtin_prefetch(&peer->head->armed);
    atomic_store_explicit(&peer->remote_inbox->posted[control], ++peer->posted[control],
                          memory_order_release);
    shm_ring_doorbell(peer->head, peer->remote_index);
    if (flags & VBUF_POST_URGENT)
        wake_if_armed(peer);
}

static void post_ring(struct vbuf_conn *conn, size_t offset, size_t size, uint32_t position,
                      unsigned flags)
{
    (void)offset, (void)size, (void)position;
    if (flags & VBUF_POST_URGENT)
        wake_if_armed(conn->state);
}

static void post_credit(struct vbuf_conn *conn, uint64_t data, uint64_t control, uint64_t check)
{
    struct vbuf_mailbox *mailbox = &((struct shm_peer *)conn->state)->remote_inbox->mailbox;
    /* Release: we have finished reading what these let the peer overwrite. */
    atomic_store_explicit(&mailbox->data, data, memory_order_release);
    atomic_store_explicit(&mailbox->control, control, memory_order_release);
    atomic_store_explicit(&mailbox->check, check, memory_order_relaxed);
}

static bool peer_lacks_receives(const struct vbuf_conn *conn)
{
    const struct shm_peer *peer = conn->state;
    return atomic_load_explicit(&peer->head->lacks_receives, memory_order_relaxed);
}

static bool claim(struct vbuf_conn *conn, uint32_t request)
{
    const struct shm_peer *peer = conn->state;
    return atomic_compare_exchange_strong(&peer->inbox->unclaimed, &request, request + 1);
}

static uint32_t withdraw(struct vbuf_conn *conn, uint32_t end)
{
    const struct shm_peer *peer = conn->state;
    return atomic_exchange(&peer->remote_inbox->unclaimed, end);
}

/* Credit keeps a peer from being more than one round of slots ahead. */
static int take_slots(struct shm_link *shm, struct shm_peer *peer, bool control, uint32_t posted)
{
    uint32_t count = control ? VBUF_CONTROL_SLOTS : VBUF_DATA_SLOTS;
    uint32_t fresh = vbuf_min(posted - peer->seen[control], count);
    for (uint32_t i = 0; i < fresh; i++) {
        unsigned slot = (control ? VBUF_DATA_SLOTS : 0) + peer->seen[control]++ % count;
        shm->link.host->events->slot(peer->conn, peer->inbox->slots[slot], VBUF_SLOT_SIZE);
    }
    return (int)fresh;
}

/* With many peers all of these lines are cold, and the misses are best had at once. */
static void prefetch_inboxes(struct shm_peer *const *peers, uint64_t rung)
{
    for (uint64_t bits = rung; bits; bits &= bits - 1) {
        const struct shm_peer *peer = peers[__builtin_ctzll(bits)];
        if (!peer)
            continue;
        __builtin_prefetch(peer->inbox->posted);
        __builtin_prefetch(peer->inbox->slots[peer->seen[0] % VBUF_DATA_SLOTS]);
        __builtin_prefetch(peer->conn);
        __builtin_prefetch(&peer->conn->in);
        __builtin_prefetch(&peer->conn->link);
    }
}

static void announce_slot(struct shm_link *shm, struct shm_peer *peer)
{
    if (!peer || !peer->remote_inbox ||
        atomic_load_explicit(&peer->inbox->posted[0], memory_order_acquire) == peer->seen[0])
        return;
    __builtin_prefetch(&peer->jobs_seen);
    __builtin_prefetch(&peer->remote_inbox->mailbox, 1);
    shm->link.host->events->slot_is_next(peer->conn,
                                         peer->inbox->slots[peer->seen[0] % VBUF_DATA_SLOTS]);
}

static int poll_inbox(struct shm_link *shm, struct shm_peer *peer)
{
    if (!peer || !peer->remote_inbox)
        return 0;
    shm_check_jobs(shm, peer);
    /* In this order, so that no data overtakes the return of a ring. */
    uint32_t data = atomic_load_explicit(&peer->inbox->posted[0], memory_order_acquire);
    uint32_t control = atomic_load_explicit(&peer->inbox->posted[1], memory_order_acquire);
    int events = take_slots(shm, peer, true, control);
    return events + take_slots(shm, peer, false, data);
}

static int poll_doorbells(struct shm_link *shm)
{
    int events = 0;
    uint64_t summary = atomic_fetch_and(&shm->head->summary, SHM_OWN_DOORBELL) & ~SHM_OWN_DOORBELL;
    for (; summary; summary &= summary - 1) {
        int word = __builtin_ctzll(summary);
        struct shm_peer **peers = &shm->peers[64 * word];
        uint64_t bits = atomic_exchange(&shm->head->words[word], 0);
        prefetch_inboxes(peers, bits);
        while (bits) {
            struct shm_peer *peer = peers[__builtin_ctzll(bits)];
            if ((bits &= bits - 1))
                announce_slot(shm, peers[__builtin_ctzll(bits)]);
            events += poll_inbox(shm, peer);
        }
    }
    return events;
}

static int poll_link(struct vbuf_link *link, bool all)
{
    struct shm_link *shm = shm_link_of(link);
    int events = 0;
    if (atomic_load_explicit(&shm->head->summary, memory_order_relaxed) & ~SHM_OWN_DOORBELL)
        events = poll_doorbells(shm);
    if (atomic_load_explicit(&shm->head->summary, memory_order_relaxed) & SHM_OWN_DOORBELL)
        events += shm_copy(shm, all);
    return events;
}

static unsigned service(struct vbuf_link *link)
{
    struct shm_link *shm = shm_link_of(link);
    if (!shm->holds_alive)
        shm->holds_alive = pthread_mutex_trylock(&shm->head->alive) == 0;
    shm_take_wakes(shm);
    unsigned due = vbuf_min(shm_handshake(shm), shm_await_helpers(shm));
    return vbuf_min(due, shm_check_peers(shm));
}

static bool reaches(struct vbuf_link *link, const void *address)
{
    return !memcmp(address, &shm_link_of(link)->address, offsetof(struct shm_address, socket));
}

static void describe(const struct vbuf_conn *conn, bool remote, char *text, size_t size)
{
    (void)conn, (void)remote;
    snprintf(text, size, "shared memory");
}

static void destroy(struct vbuf_link *link)
{
    struct shm_link *shm = shm_link_of(link);
    shm_stop_listening(shm);
    shm_segment_destroy(shm);
    free(shm);
}

static const struct vbuf_link_ops ops = {
    .destroy = destroy,
    .reaches = reaches,
    .connect = shm_connect,
    .close = shm_peer_close,
    .describe = describe,
    .alloc = shm_alloc,
    .alloc_ring = shm_alloc_apart,
    .free = shm_free,
    .post_slot = post_slot,
    .post_credit = post_credit,
    .post_ring = post_ring,
    .find_lane = shm_find_lane,
    .transfer = shm_transfer,
    .poll = poll_link,
    .arm = arm,
    .service = service,
    .map_ring = shm_map_ring,
    .unmap_ring = shm_unmap_ring,
    .map_buffer = shm_map_buffer,
    .fill_ring = shm_fill_ring,
    .copy_now = shm_copy_now,
    .ring_leads = shm_ring_leads,
    .peer_lacks_receives = peer_lacks_receives,
    .claim = claim,
    .withdraw = withdraw,
};

static bool write_address(struct shm_link *shm)
{
    struct stat network;
    char boot_id[40] = "";
    FILE *boot = fopen("/proc/sys/kernel/random/boot_id", "re");
    bool known =
        boot && fgets(boot_id, sizeof boot_id, boot) && stat("/proc/self/ns/net", &network) == 0;
    if (boot)
        fclose(boot);
    shm->address.boot = vbuf_hash_text(boot_id);
    shm->address.network = known ? network.st_ino : 0;
    return known && getrandom(&shm->address.socket, sizeof(uint64_t), 0) == sizeof(uint64_t) &&
           getrandom(&shm->token, sizeof(uint64_t), 0) == sizeof(uint64_t);
}

struct vbuf_link *vbuf_shm_open(struct vbuf_link_host *host, void *address,
                                char why[VBUF_TEXT_SIZE])
{
    struct shm_link *shm = calloc(1, sizeof *shm);
    if (!shm)
        return NULL;
    shm->page = (size_t)sysconf(_SC_PAGESIZE);
    vbuf_packer_init(&shm->inboxes, &shm->link, sizeof(struct shm_inbox), VBUF_ESSENTIAL);
    size_t set_aside = shm->page + vbuf_packer_cost(&shm->inboxes, host->config->local_size);
    size_t cores = (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    size_t ranks = host->config->local_size;
    unsigned crowding = ranks > cores ? (ranks + cores - 1) / cores : 0;
    size_t fragment = crowding ? VBUF_RING_FRAGMENT : shm_ring_fragment();
    if (crowding)
        vbuf_copies_expect_cold();
    shm->link =
        (struct vbuf_link){.ops = &ops,
                           .host = host,
                           .medium = VBUF_SHM,
                           .mapped = true,
                           .crowding = crowding,
                           .patience_us = crowding ? crowding * TIME_SLICE_US : 50,
                           .most_doublings = 5,
                           .ring_fragment = fragment + VBUF_LINE,
                           .budget = {.limit = vbuf_max(host->config->max_shared, set_aside),
                                      .set_aside = set_aside,
                                      .level = &host->counters->shared_bytes,
                                      .peak = &host->counters->shared_peak_bytes}};
    shm->segment_fd = shm->listen_fd = shm->wake_fd = -1;
    vbuf_list_init(&shm->incoming);
    vbuf_list_init(&shm->peer_list);
    vbuf_list_init(&shm->unsettled);
    vbuf_list_init(&shm->copying);
    if (!write_address(shm) || !shm_segment_create(shm) || !shm_listen(shm)) {
        bool is_missing = errno == ENOENT || errno == EPERM || errno == EACCES || errno == ENOSYS;
        snprintf(why, VBUF_TEXT_SIZE, "shared memory cannot be set up: %s.%s",
                 vbuf_shortage_text(errno),
                 is_missing ? " It needs /proc, memfd_create and Unix sockets." : "");
        destroy(&shm->link);
        return NULL;
    }
    /* Under Yama only ancestors may attach, and ranks are siblings. Other users still cannot. */
    if (host->config->single_copy && host->config->local_size > 1)
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    vbuf_link_wake(host); /* to take `alive` */
    shm->link.doorbell = &shm->head->summary;
    shm->link.lacks_receives = &shm->head->lacks_receives;
    memcpy(address, &shm->address, sizeof shm->address);
    return &shm->link;
}
