/* Pools, caches and ports need a link. This one has heap memory, and a queue for a wire. */
#include "shim.h"

#include "engine/directory.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_FRAMES = 64 };

struct frame {
    size_t size;
    bool control;
    _Alignas(8) char bytes[VBUF_SLOT_SIZE];
};

struct test_link {
    struct vbuf_link link;
    struct vbuf_link_host own_host;
    struct vbuf_counters counters;
    size_t allocated, pinned;
    uint64_t registrations;

    struct test_link *other;
    struct vbuf_conn *conn;
    struct vbuf_mailbox mailbox;
    _Alignas(8) char slots[VBUF_SLOTS * VBUF_SLOT_SIZE];
    struct frame arriving[MOST_FRAMES];
    unsigned first, end, may_take;
};

struct pin {
    struct shim_pin range;
    struct test_link *link;
};

static struct test_link *of_link(struct vbuf_link *link)
{
    return VBUF_OWNER(link, struct test_link, link);
}

/* A link that is part of a pair gives no pool, so that larger messages go in pieces. */
static bool alloc_block(struct vbuf_link *link, struct vbuf_block *block, size_t size,
                        enum vbuf_need need)
{
    if (of_link(link)->other && need == VBUF_OPTIONAL)
        return false;
    size = vbuf_round_up(size, sysconf(_SC_PAGESIZE));
    *block =
        (struct vbuf_block){.base = aligned_alloc(VBUF_LINE, size), .size = size, .need = need};
    of_link(link)->allocated += size;
    return true;
}

static void free_block(struct vbuf_link *link, struct vbuf_block *block)
{
    of_link(link)->allocated -= block->size;
    free(block->base);
}

static bool pin(struct vbuf_link *link, unsigned rail, uintptr_t start, size_t size,
                enum vbuf_access access, struct vbuf_mr *mr)
{
    struct pin *made = mr->native = malloc(sizeof *made);
    made->link = of_link(link);
    made->range = (struct shim_pin){start, start + size, rail, access, ++made->link->registrations};
    made->link->pinned += size;
    return true;
}

static void unpin(struct vbuf_mr *mr)
{
    struct pin *made = mr->native;
    made->link->pinned -= made->range.end - made->range.start;
    free(made);
}

static void destroy(struct vbuf_link *link)
{
    (void)link;
}

static bool reaches(struct vbuf_link *link, const void *address)
{
    return link && address;
}

static void bring_up(struct vbuf_conn *conn)
{
    struct test_link *link = of_link(conn->link);
    link->conn = conn;
    conn->slots = link->slots;
    conn->mailbox = &link->mailbox;
    conn->send_credits = MOST_FRAMES;
    conn->link->host->events->up(conn, (struct vbuf_resume_state){0});
}

static bool connect_now(struct vbuf_conn *conn)
{
    struct vbuf_link *other = &of_link(conn->link)->other->link;
    bring_up(other->host->events->accept(other, conn->link->host->config->name));
    bring_up(conn);
    return true;
}

static void post_slot(struct vbuf_conn *conn, unsigned slot, size_t size, unsigned flags)
{
    (void)flags;
    struct test_link *other = of_link(conn->link)->other;
    struct frame *frame = &other->arriving[other->end++ % MOST_FRAMES];
    frame->size = size;
    frame->control = slot >= VBUF_DATA_SLOTS;
    memcpy(frame->bytes, conn->slots + slot * VBUF_SLOT_SIZE, size);
}

static void post_credit(struct vbuf_conn *conn, uint64_t data, uint64_t control, uint64_t check)
{
    of_link(conn->link)->other->mailbox = (struct vbuf_mailbox){data, control, check};
}

static int take_frames(struct vbuf_link *base, bool all)
{
    (void)all;
    struct test_link *link = of_link(base);
    int taken = 0;
    for (; link->may_take > 0 && link->first != link->end; link->may_take--, taken++) {
        struct frame *frame = &link->arriving[link->first++ % MOST_FRAMES];
        base->host->events->slot(link->conn, frame->bytes, frame->size);
    }
    return taken;
}

static void link_init(struct test_link *link, size_t budget)
{
    static const _Atomic uint64_t ringing = 1;
    static const struct vbuf_link_ops ops = {.destroy = destroy,
                                             .reaches = reaches,
                                             .connect = connect_now,
                                             .alloc = alloc_block,
                                             .free = free_block,
                                             .post_slot = post_slot,
                                             .post_credit = post_credit,
                                             .poll = take_frames,
                                             .pin = pin,
                                             .unpin = unpin};
    link->own_host.counters = &link->counters;
    link->link = (struct vbuf_link){.doorbell = &ringing,
                                    .ops = &ops,
                                    .host = &link->own_host,
                                    .medium = VBUF_VERBS,
                                    .patience_us = UINT32_MAX, /* no frame depends on the clock */
                                    .rails = SHIM_RAILS,
                                    .budget = {.limit = budget,
                                               .level = &link->counters.pinned_bytes,
                                               .peak = &link->counters.pinned_peak_bytes}};
}

/* ---- Pools ---- */

struct shim_pool {
    struct test_link link;
    struct vbuf_pool pool;
};

struct shim_pool *shim_pool_create(size_t largest, size_t limit)
{
    struct shim_pool *pool = calloc(1, sizeof *pool);
    link_init(&pool->link, SIZE_MAX);
    vbuf_pool_init(&pool->pool, &pool->link.link, largest, 24, limit);
    return pool;
}

size_t shim_pool_destroy(struct shim_pool *pool)
{
    vbuf_pool_destroy(&pool->pool);
    size_t left = pool->link.allocated;
    free(pool);
    return left;
}

struct shim_buffer shim_pool_take(struct shim_pool *pool, size_t size)
{
    struct vbuf_class *class = vbuf_pool_class(&pool->pool, size);
    if (!vbuf_class_replenish(class, VBUF_OPTIONAL))
        return (struct shim_buffer){0};
    struct vbuf_buffer *buffer = vbuf_class_take(class);
    return (struct shim_buffer){buffer, buffer->data, buffer->capacity, VBUF_HEADER_RESERVE};
}

bool shim_pool_drop(struct shim_buffer buffer)
{
    return vbuf_buffer_drop(buffer.buffer);
}

void shim_pool_trim(struct shim_pool *pool)
{
    vbuf_pool_trim(&pool->pool);
}

size_t shim_pool_link_bytes(const struct shim_pool *pool)
{
    return pool->link.allocated;
}

uint64_t shim_pool_buffers_in_use(const struct shim_pool *pool)
{
    return pool->link.counters.pool_buffers;
}

/* ---- The registration cache ---- */

struct shim_cache {
    struct test_link link;
    struct vbuf_caches caches;
};

struct shim_cache *shim_cache_create(size_t budget, bool watched)
{
    struct shim_cache *cache = calloc(1, sizeof *cache);
    link_init(&cache->link, budget);
    cache->link.link.most_registrations = UINT32_MAX;
    vbuf_caches_init(&cache->caches, &cache->link.link, false);
    cache->caches.monitor = watched ? vbuf_monitor_open_trusting() : NULL;
    return cache;
}

void shim_cache_ask_the_kernel(struct shim_cache *cache)
{
    static const struct vbuf_config quiet;
    cache->link.own_host.config = &quiet;
    cache->caches.wants_monitor = true;
}

size_t shim_cache_destroy(struct shim_cache *cache)
{
    vbuf_caches_destroy(&cache->caches);
    size_t left = cache->link.pinned;
    free(cache);
    return left;
}

struct vbuf_registration *shim_cache_acquire(struct shim_cache *cache, struct shim_pin wanted,
                                             bool partly, struct shim_pin *given)
{
    struct vbuf_registration *registration =
        vbuf_cache_acquire(&cache->caches, wanted.rail, (void *)wanted.start,
                           wanted.end - wanted.start, wanted.access, partly, NULL);
    if (registration)
        *given = ((struct pin *)registration->mr.native)->range;
    return registration;
}

void shim_cache_release(struct shim_cache *cache, struct vbuf_registration *registration)
{
    vbuf_cache_release(&cache->caches, registration);
}

void shim_cache_unmap(struct shim_cache *cache, uintptr_t start, uintptr_t end)
{
    vbuf_monitor_report(cache->caches.monitor, start, end);
}

static unsigned depth(const struct vbuf_range *node)
{
    return node ? 1 + vbuf_max(depth(node->child[0]), depth(node->child[1])) : 0;
}

struct shim_cache_counts shim_cache_state(const struct shim_cache *cache)
{
    const struct test_link *link = &cache->link;
    return (struct shim_cache_counts){link->counters.cache_operations,
                                      link->counters.cache_misses,
                                      link->counters.cache_evictions,
                                      link->registrations,
                                      link->pinned,
                                      depth(cache->caches.trees[0][SHIM_READ - 1])};
}

/* ---- Virtual ports ---- */

enum { SENDER, RECEIVER };

struct shim_pair {
    struct test_link links[2];
    struct vbuf_context *contexts[2];
    struct vbuf_peer *peer;
    shim_receive_fn *receive;
    void *user;
};

/* The linker puts this in the place of the verbs link. */
struct vbuf_link *__wrap_vbuf_verbs_open(struct vbuf_link_host *host, void *address, char *why);
struct vbuf_link *__wrap_vbuf_verbs_open(struct vbuf_link_host *host, void *address, char *why)
{
    (void)address, (void)why;
    struct test_link *link = VBUF_OWNER(host->counters, struct test_link, counters);
    link->link.host = host;
    return &link->link;
}

static void on_receive(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size)
{
    (void)peer;
    const struct shim_pair *pair = user;
    pair->receive(pair->user, tag, bytes, size);
}

static void on_sent(void *user, struct vbuf_buffer *buffer)
{
    vbuf_buffer_release(((struct shim_pair *)user)->contexts[SENDER], buffer);
}

struct shim_pair *shim_pair_create(shim_receive_fn *receive, void *user)
{
    _Static_assert((int)SHIM_DATA_SLOTS == VBUF_DATA_SLOTS, "the model has the wrong window");
    struct shim_pair *pair = calloc(1, sizeof *pair);
    const struct vbuf_callbacks callbacks = {.receive = on_receive, .sent = on_sent, .user = pair};
    struct vbuf_address address;
    struct vbuf_config config;
    char why[VBUF_TEXT_SIZE];
    vbuf_config_init(&config);
    config.links = 1 << VBUF_VERBS;
    config.max_rings = 0;
    config.service_thread = false;
    pair->receive = receive;
    pair->user = user;
    for (int side = SENDER; side <= RECEIVER; side++) {
        link_init(&pair->links[side], SIZE_MAX);
        pair->links[side].other = &pair->links[!side];
        config.name = side;
        pair->contexts[side] =
            vbuf_open(&config, &callbacks, &pair->links[side].counters, &address);
    }
    pair->peer = vbuf_peer_add(pair->contexts[SENDER], &address, why);
    vbuf_peer_contact(pair->peer);
    return pair;
}

void shim_pair_destroy(struct shim_pair *pair)
{
    vbuf_close(pair->contexts[SENDER]);
    vbuf_close(pair->contexts[RECEIVER]);
    free(pair);
}

bool shim_pair_send(struct shim_pair *pair, bool bulk, uint8_t tag, const char *bytes, size_t size)
{
    struct vbuf_buffer *buffer = vbuf_buffer_take(pair->peer, size, VBUF_REFUSE_NEVER);
    memcpy(buffer->data, bytes, size);
    bool gone = vbuf_send(pair->peer, bulk ? VBUF_PORT_BULK : VBUF_PORT_MESSAGE, tag, buffer);
    if (gone)
        on_sent(pair, buffer);
    return gone;
}

void shim_pair_run_sender(struct shim_pair *pair)
{
    vbuf_progress(pair->contexts[SENDER]);
}

void shim_pair_run_receiver(struct shim_pair *pair, unsigned frames)
{
    pair->links[RECEIVER].may_take = frames;
    vbuf_progress(pair->contexts[RECEIVER]);
}

unsigned shim_pair_data_frames_under_way(const struct shim_pair *pair)
{
    const struct test_link *link = &pair->links[RECEIVER];
    unsigned count = 0;
    for (unsigned i = link->first; i != link->end; i++)
        count += !link->arriving[i % MOST_FRAMES].control;
    return count;
}

bool shim_pair_sender_has_ready_ports(const struct shim_pair *pair)
{
    return !vbuf_list_empty(&pair->contexts[SENDER]->ready);
}
