/*
 * What the BTL and the PML share: the one engine, its parameters, addresses, counters and messages.
 * Their names begin with btl_vbuf, whichever front end is in use.
 */
#ifndef VBUF_OMPI_COMMON_H
#define VBUF_OMPI_COMMON_H

#include "opal_config.h"

#include "opal/mca/btl/btl.h"
#include "opal/util/proc.h"

#include "engine/fast_path.h"
#include "ompi/common/selection.h"

/* So that these are reached without the global offset table. */
#pragma GCC visibility push(hidden)

/* Cleared by each finalize, since MPI sessions can start the component again. */
struct btl_vbuf_state {
    struct vbuf_context *context; /* NULL if vbuf has no link here */
    int (*progress)(void);        /* of the front end that most messages are for */
    void (*stop_pml)(void);       /* NULL without the PML; runs once the engine is closed */
    void (*window_ends)(void *base, size_t size); /* or NULL; also for osc/rdma's own memory */
    mca_btl_base_module_error_cb_fn_t on_error;
    char warning[VBUF_TEXT_SIZE];   /* why a link is missing; said once that matters */
    char fatal[2 * VBUF_TEXT_SIZE]; /* waits for Open MPI's error callback */
    bool started;
    bool told_of_fallback;
    bool hooked;
};

extern __attribute__((visibility("default"))) mca_btl_base_component_t mca_btl_vbuf_component;
extern mca_btl_base_module_t btl_vbuf_module;
extern struct btl_vbuf_state btl_vbuf;
extern struct vbuf_config btl_vbuf_config;
extern struct vbuf_counters btl_vbuf_counters;

/* Call before any operation starts: a later MPI session may ask for threads. */
VBUF_INLINE void btl_vbuf_follow_thread_level(struct vbuf_context *context)
{
    if (OPAL_MAJOR_VERSION >= 5 && VBUF_UNLIKELY(opal_using_threads()))
        vbuf_allow_threads(context);
}

/* engine.c */
/* NULL, or how the running Open MPI differs from ours. Its loader checks none of this. */
const char *btl_vbuf_mismatch(void);
/* Returns what a component's registration should. */
int btl_vbuf_decline(const char *difference, bool says_why);
/* Opens the engine if it can, and publishes our address in any case. */
void btl_vbuf_start(struct vbuf_callbacks callbacks, bool wanted, bool threads);
void btl_vbuf_stop(void);

/* params.c */
int btl_vbuf_register_params(void);
/* Fills in btl_vbuf_config. Says what is wrong, if anything is. */
bool btl_vbuf_read_params(void);

/* procs.c */
void btl_vbuf_describe_job(struct vbuf_config *config);
void btl_vbuf_publish(const struct vbuf_address *address);
void btl_vbuf_put_key(const char *key, const void *value, size_t size);
/* What that process has published, for the caller to free, or NULL. */
void *btl_vbuf_get_key(opal_process_name_t name, const char *key, size_t *size);
/* NULL if no link reaches it. The user is then told, where that is news. */
struct vbuf_peer *btl_vbuf_reach(opal_proc_t *proc);

static inline uint64_t btl_vbuf_name(opal_process_name_t name)
{
    return (uint64_t)name.jobid << 32 | name.vpid;
}

/* messages.c */
void btl_vbuf_say(const char *format, ...) VBUF_PRINTF(1);
/* Of the ranks on a node that say something on one topic, only the first is heard. */
void btl_vbuf_say_once(const char *topic, const char *format, ...) VBUF_PRINTF(2);
void btl_vbuf_notice(void *user, const char *message);
void btl_vbuf_failed(void *user, struct vbuf_peer *peer, const char *message);

/* hooks.c */
void btl_vbuf_hooks_start(void);
void btl_vbuf_hooks_stop(void);

/* stats.c */
void btl_vbuf_register_counters(void);
void btl_vbuf_print_stats(void);

#pragma GCC visibility pop

#endif
