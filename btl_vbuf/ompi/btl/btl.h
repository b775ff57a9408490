/* The BTL. There is one module, and an endpoint is the engine's peer. */
#ifndef VBUF_OMPI_BTL_BTL_H
#define VBUF_OMPI_BTL_BTL_H

#include "ompi/common/common.h"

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

static inline struct vbuf_peer *btl_vbuf_peer(struct mca_btl_base_endpoint_t *endpoint)
{
    return (struct vbuf_peer *)endpoint;
}

/* windows.c */
void btl_vbuf_guard_windows(void);

/* accumulates.c */
/* While this thread is inside an accumulate: the count of its puts that have not been called back.
 */
extern _Thread_local _Atomic int *btl_vbuf_open_puts;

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

/* regions_lock.c */
/* Whether 4.1.1 to 4.1.4 is running. A component outlives updates within its series. */
bool btl_vbuf_is_early_4_1(void);
/* Sees every request. True for the one that has to fetch 0. */
bool btl_vbuf_retakes_regions_lock(const struct vbuf_transfer *request, const void *remote_handle,
                                   const void *callback_context);

#pragma GCC visibility pop

#endif
