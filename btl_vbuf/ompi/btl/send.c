/* Sending: by descriptor, or at once. */
#include "ompi/btl/btl.h"

#include "ompi/btl/gpu.h"

enum {
    OB1_MATCH_TAG = MCA_BTL_TAG_PML + 1,    /* an eager message */
    OB1_FRAGMENT_TAG = MCA_BTL_TAG_PML + 6, /* a later part of a copied message */
};

static struct vbuf_buffer *buffer_of(mca_btl_base_descriptor_t *descriptor)
{
    return VBUF_OWNER(descriptor, struct vbuf_buffer, extra);
}

/*
 * ob1 sets the priority flag, and retries a refused message in every progress call. Its answers
 * must be taken: an ACK or a request for a put, which always want a callback, and a FIN, which has
 * an order. It retries those only when something completes, and version 5 garbles a retried ACK.
 *
 * The rest is Open MPI 5's emulation of one-sided operations. It spins until a request is taken,
 * retries the response to a get, and loses that to a compare-and-swap.
 */
static enum vbuf_refusal refusal_for(uint8_t order, size_t size, uint32_t flags)
{
    enum { LARGEST_ATOMIC_RESPONSE = 64 };
    if (flags & MCA_BTL_DES_FLAGS_PRIORITY)
        return flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK || order != MCA_BTL_NO_ORDER
                   ? VBUF_REFUSE_NEVER
                   : VBUF_REFUSE_WHEN_FULL;
    return flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP && size > LARGEST_ATOMIC_RESPONSE
               ? VBUF_REFUSE_WHEN_FULL
               : VBUF_REFUSE_OUTSIDE_CALLBACKS;
}

static mca_btl_base_descriptor_t *take_descriptor(struct vbuf_peer *peer, size_t size,
                                                  uint32_t flags, enum vbuf_refusal refusal)
{
    struct vbuf_buffer *buffer = vbuf_buffer_take(peer, size, refusal);
    if (!buffer)
        return NULL;
    struct btl_vbuf_descriptor *descriptor = (struct btl_vbuf_descriptor *)buffer->extra;
    descriptor->segment = (mca_btl_base_segment_t){.seg_addr.pval = buffer->data, .seg_len = size};
    descriptor->base.des_segments = &descriptor->segment;
    descriptor->base.des_segment_count = 1;
    descriptor->base.des_cbfunc = NULL;
    descriptor->base.des_flags = flags;
    descriptor->base.order = MCA_BTL_NO_ORDER;
    return &descriptor->base;
}

mca_btl_base_descriptor_t *btl_vbuf_alloc(mca_btl_base_module_t *module,
                                          struct mca_btl_base_endpoint_t *endpoint, uint8_t order,
                                          size_t size, uint32_t flags)
{
    (void)module;
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    return take_descriptor(btl_vbuf_peer(endpoint), size, flags, refusal_for(order, size, flags));
}

int btl_vbuf_free(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *descriptor)
{
    (void)module;
    vbuf_buffer_release(btl_vbuf.context, buffer_of(descriptor));
    return OPAL_SUCCESS;
}

/* Returns how much was packed, which a datatype's layout can make less than asked for. */
static size_t pack(opal_convertor_t *convertor, void *to, size_t size)
{
    if (size)
        opal_convertor_pack(convertor, &(struct iovec){to, size}, &(uint32_t){1}, &size);
    return size;
}

mca_btl_base_descriptor_t *btl_vbuf_prepare_src(mca_btl_base_module_t *module,
                                                struct mca_btl_base_endpoint_t *endpoint,
                                                opal_convertor_t *convertor, uint8_t order,
                                                size_t reserve, size_t *size, uint32_t flags)
{
    size_t total = vbuf_max(vbuf_min(reserve + *size, module->btl_max_send_size), reserve);
    (void)order;
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    mca_btl_base_descriptor_t *descriptor =
        take_descriptor(btl_vbuf_peer(endpoint), total, flags, VBUF_REFUSE_WHEN_FULL);
    if (!descriptor)
        return NULL;
    *size = pack(convertor, buffer_of(descriptor)->data + reserve, total - reserve);
    descriptor->des_segments->seg_len = reserve + *size;
    return descriptor;
}

static void complete(struct vbuf_buffer *buffer, bool call_back)
{
    struct btl_vbuf_descriptor *descriptor = (struct btl_vbuf_descriptor *)buffer->extra;
    bool ours = !buffer->reused; /* read first: the callback may free or resend the others */
    if (call_back && descriptor->base.des_cbfunc)
        descriptor->base.des_cbfunc(&btl_vbuf_module, descriptor->endpoint, &descriptor->base,
                                    OPAL_SUCCESS);
    if (ours)
        vbuf_buffer_release(btl_vbuf.context, buffer);
}

void btl_vbuf_sent(void *user, struct vbuf_buffer *buffer)
{
    (void)user;
    complete(buffer, true);
}

int btl_vbuf_send(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                  mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag)
{
    enum { WILL_CALL_BACK = 0, GONE = 1 };
    struct vbuf_buffer *buffer = buffer_of(descriptor);
    (void)module;
    ((struct btl_vbuf_descriptor *)descriptor)->endpoint = endpoint;
    buffer->size = descriptor->des_segments->seg_len;
    buffer->reused = !(descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    if (!vbuf_send(btl_vbuf_peer(endpoint),
                   tag == OB1_FRAGMENT_TAG ? VBUF_PORT_BULK : VBUF_PORT_MESSAGE, tag, buffer))
        return WILL_CALL_BACK;
    complete(buffer, descriptor->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK);
    return GONE;
}

/* Contiguous, unconverted, and not on a GPU: nothing else may be read with memcpy. */
VBUF_INLINE bool is_plain(const opal_convertor_t *convertor)
{
    return (convertor->flags & (CONVERTOR_NO_OP | BTL_VBUF_GPU_MEMORY)) == CONVERTOR_NO_OP;
}

VBUF_INLINE const char *plain_bytes(const opal_convertor_t *convertor)
{
    void *bytes;
    opal_convertor_get_current_pointer(convertor, &bytes);
    return bytes;
}

static __attribute__((noinline)) int
send_any_size(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
              opal_convertor_t *convertor, void *header, size_t header_size, size_t payload_size,
              uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
              mca_btl_base_descriptor_t **descriptor)
{
    struct vbuf_peer *peer = btl_vbuf_peer(endpoint);
    size_t size = header_size + payload_size;
    (void)module, (void)order;
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    char *to = vbuf_direct_begin(peer, size);
    if (VBUF_UNLIKELY(!to)) {
        /* ob1 does not fall back to btl_alloc. */
        if (descriptor)
            *descriptor =
                take_descriptor(peer, size, flags,
                                tag == OB1_MATCH_TAG ? VBUF_REFUSE_WHEN_FULL : VBUF_REFUSE_NEVER);
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    /* With no payload the convertor must not be touched. */
    if (payload_size && is_plain(convertor))
        vbuf_copy_bulk(to + header_size, plain_bytes(convertor), payload_size);
    else
        size = header_size + pack(convertor, to + header_size, payload_size);
    memcpy(to, header, header_size);
    vbuf_direct_send(peer, to, tag, size);
    return OPAL_SUCCESS;
}

/* Straight through for a record of one cache line, with a header of 8 to 16 bytes. */
int btl_vbuf_sendi(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                   opal_convertor_t *convertor, void *header, size_t header_size,
                   size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                   mca_btl_base_descriptor_t **descriptor)
{
    _Static_assert(OPAL_SUCCESS == 0, "what vbuf_line_send returns");
    enum { MOST = VBUF_LINE_PAYLOAD - 16 };
    struct vbuf_peer *peer = btl_vbuf_peer(endpoint);
    if (header_size - 8 > 8 || payload_size - 1 >= MOST || !is_plain(convertor) ||
        (OPAL_MAJOR_VERSION >= 5 && opal_using_threads()) || !vbuf_line_begin(peer))
        return send_any_size(module, endpoint, convertor, header, header_size, payload_size, order,
                             flags, tag, descriptor);
    char *to = vbuf_line_payload(peer);
    vbuf_copy_ends(to, header, header_size, 8);
    vbuf_copy_small(to + header_size, plain_bytes(convertor), payload_size);
    return vbuf_line_send(peer, VBUF_PORT_MESSAGE, to, tag, header_size + payload_size);
}
