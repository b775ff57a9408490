/* All that knows Open MPI. There is one module, and an endpoint is the engine's peer. */
#ifndef BTL_VBUF_H
#define BTL_VBUF_H

#include "opal_config.h"

#include "opal/mca/btl/btl.h"
#include "opal/util/proc.h"

#include "engine/fast_path.h"
#include "ompi/selection.h"

/* So that these are reached without the global offset table. */
#pragma GCC visibility push(hidden)

#if OPAL_MAJOR_VERSION >= 5
#define BTL_VBUF_REMOTE_COMPLETION MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION
#else
#define BTL_VBUF_REMOTE_COMPLETION 0
#endif

/* Lives in a buffer's extra bytes. */
struct btl_vbuf_descriptor {
    mca_btl_base_descriptor_t base;
    mca_btl_base_segment_t segment;
    struct mca_btl_base_endpoint_t *endpoint;
};

/* Cleared by each finalize, since MPI sessions can start the component again. */
struct btl_vbuf_state {
    struct vbuf_context *context; /* NULL if vbuf has no link here */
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

static inline struct vbuf_peer *btl_vbuf_peer(struct mca_btl_base_endpoint_t *endpoint)
{
    return (struct vbuf_peer *)endpoint;
}

/* Call before any operation starts: a later MPI session may ask for threads. */
VBUF_INLINE void btl_vbuf_follow_thread_level(struct vbuf_context *context)
{
    if (OPAL_MAJOR_VERSION >= 5 && VBUF_UNLIKELY(opal_using_threads()))
        vbuf_allow_threads(context);
}

/* component.c */
int btl_vbuf_finalize(mca_btl_base_module_t *module);

/* params.c */
int btl_vbuf_register_params(void);
/* Fills in btl_vbuf_config. Says what is wrong, if anything is. */
bool btl_vbuf_read_params(void);

/* procs.c */
void btl_vbuf_describe_job(struct vbuf_config *config);
void btl_vbuf_publish(const struct vbuf_address *address);
int btl_vbuf_add_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                       struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable);

/* messages.c */
void btl_vbuf_say(const char *format, ...) VBUF_PRINTF(1);
/* Of the ranks on a node that say something on one topic, only the first is heard. */
void btl_vbuf_say_once(const char *topic, const char *format, ...) VBUF_PRINTF(2);
void btl_vbuf_notice(void *user, const char *message);
void btl_vbuf_failed(void *user, struct vbuf_peer *peer, const char *message);

/* send.c */
mca_btl_base_descriptor_t *btl_vbuf_alloc(mca_btl_base_module_t *module,
                                          struct mca_btl_base_endpoint_t *endpoint, uint8_t order,
                                          size_t size, uint32_t flags);
int btl_vbuf_free(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *descriptor);
mca_btl_base_descriptor_t *btl_vbuf_prepare_src(mca_btl_base_module_t *module,
                                                struct mca_btl_base_endpoint_t *endpoint,
                                                opal_convertor_t *convertor, uint8_t order,
                                                size_t reserve, size_t *size, uint32_t flags);
int btl_vbuf_send(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                  mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag);
int btl_vbuf_sendi(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                   opal_convertor_t *convertor, void *header, size_t header_size,
                   size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                   mca_btl_base_descriptor_t **descriptor);
void btl_vbuf_sent(void *user, struct vbuf_buffer *buffer);

/* receive.c */
int btl_vbuf_progress(void);
void btl_vbuf_receive(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size);

/* rdma.c: fills in the module's part for registration, gets, puts and atomics. */
void btl_vbuf_offer_rdma(mca_btl_base_module_t *module);

/* regions_lock.c: sees every request. True for the one that has to fetch 0. */
bool btl_vbuf_retakes_regions_lock(const struct vbuf_transfer *request, const void *remote_handle,
                                   const void *callback_context);

/* hooks.c */
void btl_vbuf_hooks_start(void);
void btl_vbuf_hooks_stop(void);

/* stats.c */
void btl_vbuf_register_counters(void);
void btl_vbuf_print_stats(void);

#pragma GCC visibility pop

#endif
