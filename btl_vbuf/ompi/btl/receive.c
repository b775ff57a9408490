/* Progress, and handing each message that has arrived to Open MPI. */
#include "ompi/btl/btl.h"

VBUF_INLINE void receive(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size)
{
    const mca_btl_active_message_callback_t *trigger = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_segment_t segment = {.seg_addr.pval = bytes, .seg_len = size};
    if (VBUF_UNLIKELY(tag == MCA_BTL_TAG_MAX || !trigger->cbfunc)) {
        btl_vbuf_failed(user, peer,
                        "a peer sent a kind of message that this rank has no handler "
                        "for. The job ends. Use one Open MPI and one pml for all ranks.");
        return;
    }
#if OPAL_MAJOR_VERSION >= 5
    trigger->cbfunc(&btl_vbuf_module, &(mca_btl_base_receive_descriptor_t){
                                          .endpoint = (struct mca_btl_base_endpoint_t *)peer,
                                          .des_segments = &segment,
                                          .des_segment_count = 1,
                                          .tag = tag,
                                          .cbdata = trigger->cbdata});
#else
    mca_btl_base_descriptor_t descriptor; /* receivers read these two fields only */
    descriptor.des_segments = &segment;
    descriptor.des_segment_count = 1;
    trigger->cbfunc(&btl_vbuf_module, tag, &descriptor, trigger->cbdata);
#endif
}

void btl_vbuf_receive(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size)
{
    receive(user, peer, tag, bytes, size);
}

/* Registered by us, and only while there is a context. */
int btl_vbuf_progress(void)
{
    struct vbuf_context *context = btl_vbuf.context;
    btl_vbuf_follow_thread_level(context);
    return vbuf_progress_with(context, VBUF_PORT_MESSAGE, receive, NULL);
}
