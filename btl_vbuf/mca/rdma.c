/* Registrations, gets, puts and atomics. A registration handle is the engine's ticket. */
#include "mca/btl_vbuf.h"

#include <stdlib.h>
#include <string.h>

typedef struct mca_btl_base_endpoint_t endpoint_t;
typedef mca_btl_base_registration_handle_t handle_t;

struct operation {
    struct vbuf_transfer transfer;
    handle_t *local_handle;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
    uint64_t unwanted; /* the old value, if the caller has no place for it */
};

/* The engine registers our side of a transfer by itself, as it goes. */
static struct vbuf_ticket local_only;

static handle_t *register_mem(mca_btl_base_module_t *module, endpoint_t *endpoint, void *base,
                              size_t size, uint32_t flags)
{
    (void)module;
#if OPAL_CUDA_GDR_SUPPORT
    if (flags & MCA_BTL_REG_FLAG_CUDA_GPU_MEM)
        return NULL;
#endif
    enum vbuf_access access = (flags & MCA_BTL_REG_FLAG_REMOTE_READ ? VBUF_ACCESS_READ : 0) |
                              (flags & MCA_BTL_REG_FLAG_REMOTE_WRITE ? VBUF_ACCESS_WRITE : 0);
    /* ob1 asks for remote write for the landing of its own get, and then for local write too. */
    if (!access || flags == (MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE))
        return (handle_t *)&local_only;
    if (endpoint == MCA_BTL_ENDPOINT_ANY && size) {
        /* osc/rdma may swap the whole word around a smaller element at a window's edge. */
        size_t lead = (uintptr_t)base % sizeof(uint64_t);
        base = (char *)base - lead;
        size = vbuf_round_up(lead + size, sizeof(uint64_t));
    }
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    return (handle_t *)vbuf_expose(
        btl_vbuf.context, endpoint == MCA_BTL_ENDPOINT_ANY ? NULL : btl_vbuf_peer(endpoint), base,
        size, access);
}

static int deregister_mem(mca_btl_base_module_t *module, handle_t *handle)
{
    (void)module;
    if (handle != (handle_t *)&local_only)
        vbuf_conceal(btl_vbuf.context, (struct vbuf_ticket *)handle);
    return OPAL_SUCCESS;
}

static void done(struct vbuf_transfer *transfer)
{
    struct operation *operation = VBUF_OWNER(transfer, struct operation, transfer);
    if (operation->callback)
        operation->callback(&btl_vbuf_module, (endpoint_t *)transfer->peer, transfer->local,
                            operation->local_handle, operation->context, operation->data,
                            OPAL_SUCCESS);
    free(operation);
}

/* Always calls back later: ob1 misreads an operation that is finished on return. */
static int start(endpoint_t *endpoint, const handle_t *remote_handle,
                 const struct operation *wanted)
{
    struct operation *operation = malloc(sizeof *operation);
    if (!operation)
        return OPAL_ERR_OUT_OF_RESOURCE;
    *operation = *wanted;
    operation->transfer.done = done;
    if (!wanted->transfer.local)
        operation->transfer.local = &operation->unwanted;
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    if (remote_handle) {
        memcpy(&operation->transfer.ticket, remote_handle, sizeof(struct vbuf_ticket));
    } else {
        /* osc/rdma names a node mate's window that it has mapped by an address of our own. */
        vbuf_transfer_locally(&operation->transfer, (void *)(uintptr_t)wanted->transfer.remote);
        operation->transfer.verb = VBUF_GET;
        operation->transfer.size = 0;
    }
    vbuf_transfer_start(btl_vbuf_peer(endpoint), &operation->transfer);
    return OPAL_SUCCESS;
}

static int get(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local, uint64_t remote,
               handle_t *local_handle, handle_t *remote_handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    return start(
        endpoint, remote_handle,
        &(struct operation){{.verb = VBUF_GET, .local = local, .remote = remote, .size = size},
                            local_handle,
                            callback,
                            context,
                            data,
                            0});
}

static int put(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local, uint64_t remote,
               handle_t *local_handle, handle_t *remote_handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    return start(
        endpoint, remote_handle,
        &(struct operation){{.verb = VBUF_PUT, .local = local, .remote = remote, .size = size},
                            local_handle,
                            callback,
                            context,
                            data,
                            0});
}

/* For anything else osc/rdma takes the window's lock, and gets and puts. */
static bool is_plain_word(uint64_t address, int flags)
{
    return !flags && address % sizeof(uint64_t) == 0;
}

static int fetch_and_op(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local,
                        uint64_t remote, handle_t *local_handle, handle_t *remote_handle,
                        mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                        mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    static const enum vbuf_verb verbs[MCA_BTL_ATOMIC_LAST] = {
        [MCA_BTL_ATOMIC_ADD] = VBUF_FETCH_ADD, [MCA_BTL_ATOMIC_AND] = VBUF_FETCH_AND,
        [MCA_BTL_ATOMIC_OR] = VBUF_FETCH_OR,   [MCA_BTL_ATOMIC_XOR] = VBUF_FETCH_XOR,
        [MCA_BTL_ATOMIC_SWAP] = VBUF_SWAP,
    };
    (void)module, (void)order;
    if (!is_plain_word(remote, flags) || op >= MCA_BTL_ATOMIC_LAST || verbs[op] == VBUF_GET)
        return OPAL_ERR_NOT_SUPPORTED;
    return start(endpoint, remote_handle,
                 &(struct operation){
                     {.verb = verbs[op], .local = local, .remote = remote, .operand = operand},
                     local_handle,
                     callback,
                     context,
                     data,
                     0});
}

/* Without this osc/rdma unlocks by fetch-and-op, and can wait for its buffer inside our callback.
 */
static int atomic_op(mca_btl_base_module_t *module, endpoint_t *endpoint, uint64_t remote,
                     handle_t *remote_handle, mca_btl_base_atomic_op_t op, uint64_t operand,
                     int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
                     void *context, void *data)
{
    return fetch_and_op(module, endpoint, NULL, remote, NULL, remote_handle, op, operand, flags,
                        order, callback, context, data);
}

static int compare_and_swap(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local,
                            uint64_t remote, handle_t *local_handle, handle_t *remote_handle,
                            uint64_t compare, uint64_t value, int flags, int order,
                            mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)order;
    if (!is_plain_word(remote, flags))
        return OPAL_ERR_NOT_SUPPORTED;
    return start(endpoint, remote_handle,
                 &(struct operation){{.verb = VBUF_COMPARE_SWAP,
                                      .local = local,
                                      .remote = remote,
                                      .operand = value,
                                      .compare = compare},
                                     local_handle,
                                     callback,
                                     context,
                                     data,
                                     0});
}

void btl_vbuf_offer_rdma(mca_btl_base_module_t *module)
{
    module->btl_flags |= MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS |
                         BTL_VBUF_REMOTE_COMPLETION;
    module->btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND |
                               MCA_BTL_ATOMIC_SUPPORTS_OR | MCA_BTL_ATOMIC_SUPPORTS_XOR |
                               MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP;
    module->btl_registration_handle_size = sizeof(struct vbuf_ticket);
    module->btl_get_local_registration_threshold = SIZE_MAX;
    module->btl_put_local_registration_threshold = SIZE_MAX;
    module->btl_register_mem = register_mem;
    module->btl_deregister_mem = deregister_mem;
    module->btl_get = get;
    module->btl_put = put;
    module->btl_atomic_op = atomic_op;
    module->btl_atomic_fop = fetch_and_op;
    module->btl_atomic_cswap = compare_and_swap;
}
