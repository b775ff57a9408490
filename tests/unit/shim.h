/* The product's headers are C11, which C++ cannot read. The tests see it through these calls. */
#ifndef UNIT_SHIM_H
#define UNIT_SHIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Handles ---- */
struct vbuf_handles *shim_handles_create(void);
void shim_handles_destroy(struct vbuf_handles *table);
uint32_t shim_handles_add(struct vbuf_handles *table, void *object);
void shim_handles_remove(struct vbuf_handles *table, uint32_t handle);
void *shim_handles_find(const struct vbuf_handles *table, uint32_t handle);

/* ---- Copies ---- */
void shim_copy(char *to, const char *from, size_t size);
/* By vectors on any processor that has them. */
void shim_copy_as_on_amd(char *to, const char *from, size_t size);
void shim_copy_as_on_zen5(char *to, const char *from, size_t size);
/* To a near core, on x86-64 only. Generation 0 is any other processor. */
bool shim_ring_leads_on_zen(int generation, size_t size);

/* ---- Matching ---- */
enum { SHIM_NO_ENTRY = -1 };
struct shim_envelope {
    int32_t source, tag;
    uint32_t context;
};
struct shim_chains {
    size_t keys, counted_keys; /* in the buckets, and by the tables' own count */
    size_t longest, steps;     /* the second to find each key once */
};
struct shim_queue *shim_queue_create(bool holds_receives, size_t entries);
void shim_queue_destroy(struct shim_queue *shim);
void shim_queue_append(struct shim_queue *shim, int entry, struct shim_envelope envelope);
void shim_queue_remove(struct shim_queue *shim, int entry);
int shim_queue_find(struct shim_queue *shim, struct shim_envelope envelope);
struct shim_chains shim_queue_chains(const struct shim_queue *shim);

/* ---- Parameters ---- */
struct shim_setting {
    bool accepted;
    size_t number;     /* the value afterwards, for all but filters */
    char message[768]; /* the error, or an accepted filter */
};
/* Sets one parameter of a default configuration. */
struct shim_setting shim_set(const char *name, const char *text);
/* NULL after the last. */
const char *shim_parameter(size_t index, const char **preset);
bool shim_network_contains(const char *network, const char *host);

/* ---- Pools ---- */
struct shim_buffer {
    struct vbuf_buffer *buffer; /* NULL if there is none */
    char *data;
    size_t capacity, header_reserve;
};
struct shim_pool *shim_pool_create(size_t largest, size_t limit);
/* Returns the bytes that were not given back to the link. */
size_t shim_pool_destroy(struct shim_pool *pool);
struct shim_buffer shim_pool_take(struct shim_pool *pool, size_t size);
bool shim_pool_drop(struct shim_buffer buffer);
void shim_pool_trim(struct shim_pool *pool);
size_t shim_pool_link_bytes(const struct shim_pool *pool);
uint64_t shim_pool_buffers_in_use(const struct shim_pool *pool);

/* ---- Page sizes ---- */
/* sysconf reports no smaller page from here on. */
void shim_pretend_page_size(size_t page);
struct shim_gathering {
    uint64_t received; /* the sum */
    size_t shared_at_start, shared_peak, shared_at_end;
};
/* Mate i sends i * i to the first rank of a node, which waits until that adds up to `sum`. */
struct shim_gathering shim_gather_on_node(unsigned node_size, unsigned senders, uint64_t sum);

/* ---- The range tree ---- */
struct vbuf_range *shim_ranges_insert(struct vbuf_range **root, uintptr_t start, uintptr_t end);
void shim_ranges_remove(struct vbuf_range **root, struct vbuf_range *range);
/* Both give 0 if there is no such range. */
uintptr_t shim_ranges_furthest_end(struct vbuf_range *root, uintptr_t address);
uintptr_t shim_ranges_next_start(struct vbuf_range *root, uintptr_t address);

/* ---- The registration cache; addresses are only numbers ---- */
enum { SHIM_READ = 1, SHIM_WRITE = 2, SHIM_RAILS = 2 };
struct shim_pin {
    uintptr_t start, end;
    unsigned rail, access;
    uint64_t serial; /* counts the registrations made */
};
struct shim_cache_counts {
    uint64_t operations, misses, evictions, registrations;
    size_t pinned_bytes; /* by the link's count */
    unsigned depth;      /* of the deepest tree */
};
struct shim_cache *shim_cache_create(size_t budget, bool watched);
/* As with btl_vbuf_cache=auto. The addresses then have to be real. */
void shim_cache_ask_the_kernel(struct shim_cache *cache);
/* Returns the bytes that stay pinned. */
size_t shim_cache_destroy(struct shim_cache *cache);
struct vbuf_registration *shim_cache_acquire(struct shim_cache *cache, struct shim_pin wanted,
                                             bool partly, struct shim_pin *given);
void shim_cache_release(struct shim_cache *cache, struct vbuf_registration *registration);
void shim_cache_unmap(struct shim_cache *cache, uintptr_t start, uintptr_t end);
struct shim_cache_counts shim_cache_state(const struct shim_cache *cache);

/* ---- The memory watch ---- */
struct vbuf_monitor *shim_watch_open(const char **cure);
void shim_watch_close(struct vbuf_monitor *watch);
bool shim_watch_add(struct vbuf_monitor *watch, const char *base, size_t size);
bool shim_watch_covers(struct vbuf_monitor *watch, const char *base, size_t size);
/* Collects all reports, and tells whether one of them touches the range. */
bool shim_watch_saw_release(struct vbuf_monitor *watch, const char *base, size_t size);

/* ---- The lock ---- */
struct vbuf_lock *shim_lock_create(bool threads);
void shim_lock_destroy(struct vbuf_lock *lock);
void shim_lock_unbias(struct vbuf_lock *lock);
void shim_lock_enter(struct vbuf_lock *lock, bool as_service_thread);
void shim_lock_leave(struct vbuf_lock *lock, bool as_service_thread);

/* ---- Virtual ports: a sender and a receiver, joined by a link that has only slots ---- */
enum { SHIM_DATA_SLOTS = 8 };
typedef void shim_receive_fn(void *user, uint8_t tag, const char *bytes, size_t size);
struct shim_pair *shim_pair_create(shim_receive_fn *receive, void *user);
void shim_pair_destroy(struct shim_pair *pair);
/* Whether it went without queueing. */
bool shim_pair_send(struct shim_pair *pair, bool bulk, uint8_t tag, const char *bytes, size_t size);
void shim_pair_run_sender(struct shim_pair *pair);
/* The receiver takes up to that many frames. */
void shim_pair_run_receiver(struct shim_pair *pair, unsigned frames);
unsigned shim_pair_data_frames_under_way(const struct shim_pair *pair);
bool shim_pair_sender_has_ready_ports(const struct shim_pair *pair);

/* ---- Device choice ---- */
struct shim_port {
    char name[64];
    uint32_t gbps;
    bool down;
};
/* Sorts the names for a rank that is bound to `cpus` of the machine in the XML file. */
bool shim_rank_ports(struct shim_port *ports, unsigned count, const char *xml, unsigned long cpus,
                     unsigned local_rank);

#ifdef __cplusplus
}
#endif
#endif
