/* Registrations, gets, puts and atomics. A registration handle is the engine's remote key. */
#include "ompi/btl/btl.h"

#include "ompi/btl/gpu.h"

#include <stdlib.h>
#include <string.h>

typedef struct mca_btl_base_endpoint_t endpoint_t;
typedef mca_btl_base_registration_handle_t handle_t;

struct completion {
    handle_t *local_handle;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
};

/* What the caller wants: the first fields of a vbuf_transfer. */
struct wanted {
    enum vbuf_opcode opcode;
    void *local;
    uint64_t remote;
    size_t size;
    uint64_t operand, compare;
};

struct operation {
    struct vbuf_transfer transfer;
    struct completion completion;
    void *local;            /* as the caller gave it */
    size_t staged;          /* bytes of GPU memory */
    _Atomic int *open_puts; /* of the accumulate that waits for it, or NULL */
    bool is_get;
    uint64_t staging[]; /* stands in if that is on a GPU, or NULL since no result is wanted */
};

/*
 * The engine registers our side of a transfer by itself, as it goes. Only ob1 asks for a local
 * handle, so these two also tell its transfers from those of osc/rdma.
 */
static struct vbuf_remote_key put_source, get_landing;

enum { MOST_STAGED = 16 * 1024 * 1024 };
static _Atomic size_t staged_bytes; /* copies of GPU memory */

static handle_t *register_mem(mca_btl_base_module_t *module, endpoint_t *endpoint, void *base,
                              size_t size, uint32_t flags)
{
    (void)module;
    enum vbuf_access access = (flags & MCA_BTL_REG_FLAG_REMOTE_READ ? VBUF_ACCESS_READ : 0) |
                              (flags & MCA_BTL_REG_FLAG_REMOTE_WRITE ? VBUF_ACCESS_WRITE : 0);
    /* ob1 asks for remote write for the landing of its own get, and then for local write too. */
    if (flags == (MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE))
        return (handle_t *)&get_landing;
    if (!access)
        return (handle_t *)&put_source;
    if (size && btl_vbuf_on_gpu(base))
        return NULL;
    if (endpoint == MCA_BTL_ENDPOINT_ANY && size) {
        /* osc/rdma may swap the whole word around a smaller element at a window's edge. */
        size_t lead = (uintptr_t)base % sizeof(uint64_t);
        base = (char *)base - lead;
        size = vbuf_round_up(lead + size, sizeof(uint64_t));
    }
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    return (handle_t *)vbuf_register(
        btl_vbuf.context, endpoint == MCA_BTL_ENDPOINT_ANY ? NULL : btl_vbuf_peer(endpoint), base,
        size, access);
}

static int deregister_mem(mca_btl_base_module_t *module, handle_t *handle)
{
    (void)module;
    if (handle == (handle_t *)&put_source || handle == (handle_t *)&get_landing)
        return OPAL_SUCCESS;
    struct iovec window = vbuf_deregister(btl_vbuf.context, (struct vbuf_remote_key *)handle);
    if (window.iov_len && btl_vbuf.window_ends)
        btl_vbuf.window_ends(window.iov_base, window.iov_len);
    return OPAL_SUCCESS;
}

static void done(struct vbuf_transfer *transfer)
{
    struct operation *operation = VBUF_OWNER(transfer, struct operation, transfer);
    const struct completion *completion = &operation->completion;
    int status = transfer->failed ? OPAL_ERR_UNREACH : OPAL_SUCCESS;
    if (operation->staged) {
        staged_bytes -= operation->staged;
        if (operation->is_get && !transfer->failed)
            status = btl_vbuf_gpu_copy(operation->local, transfer->local, operation->staged);
    }
    if (completion->callback)
        completion->callback(&btl_vbuf_module, (endpoint_t *)transfer->peer, operation->local,
                             completion->local_handle, completion->context, completion->data,
                             status);
    if (operation->open_puts)
        --*operation->open_puts;
    free(operation);
}

/* osc/rdma makes progress and asks again. ob1 has a refused get copied, and mishandles a put. */
static bool must_refuse(struct vbuf_peer *peer, const handle_t *local_handle,
                        enum vbuf_opcode opcode, bool on_gpu)
{
    if (local_handle == (handle_t *)&put_source)
        return false;
    if (local_handle == (handle_t *)&get_landing)
        return vbuf_has_too_many_gets(btl_vbuf.context);
    return vbuf_one_sided_must_wait(peer, opcode, on_gpu && staged_bytes > MOST_STAGED);
}

/*
 * Calls ob1 back only later, since it misreads an operation that is finished on return. Inline,
 * since copying the structures that its caller has just written would stall.
 */
VBUF_INLINE int start(endpoint_t *endpoint, const handle_t *remote_handle,
                      const struct wanted *wanted, struct completion completion)
{
    bool on_gpu = wanted->size && btl_vbuf_on_gpu(wanted->local);
    size_t staged = on_gpu ? wanted->size : 0;
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    if (must_refuse(btl_vbuf_peer(endpoint), completion.local_handle, wanted->opcode, on_gpu))
        return OPAL_ERR_OUT_OF_RESOURCE;
    struct operation *operation = malloc(sizeof *operation + vbuf_max(staged, sizeof(uint64_t)));
    if (!operation)
        return OPAL_ERR_OUT_OF_RESOURCE;
    struct vbuf_transfer *transfer = &operation->transfer;
    operation->completion = completion;
    operation->local = transfer->local = wanted->local;
    operation->staged = staged;
    operation->is_get = wanted->opcode == VBUF_GET;
    transfer->opcode = wanted->opcode;
    transfer->remote = wanted->remote;
    transfer->size = wanted->size;
    transfer->operand = wanted->operand;
    transfer->compare = wanted->compare;
    transfer->done = done;
    if (on_gpu || !wanted->local)
        transfer->local = operation->staging;
    if (OPAL_MAJOR_VERSION == 4 &&
        btl_vbuf_retakes_regions_lock(transfer, remote_handle, completion.context)) {
        *(uint64_t *)transfer->local = 0;
        transfer->local = operation->staging;
    }
    if (on_gpu && wanted->opcode == VBUF_PUT &&
        btl_vbuf_gpu_copy(transfer->local, wanted->local, wanted->size) != OPAL_SUCCESS) {
        free(operation);
        return OPAL_ERROR;
    }
    if (staged)
        staged_bytes += staged;
    bool is_one_sided_put =
        wanted->opcode == VBUF_PUT && completion.local_handle != (handle_t *)&put_source;
    if ((operation->open_puts = is_one_sided_put ? btl_vbuf_open_puts : NULL))
        ++*operation->open_puts;

    if (remote_handle) {
        memcpy(&transfer->remote_key, remote_handle, sizeof transfer->remote_key);
    } else {
        /* osc/rdma names a node mate's window that it has mapped by an address of our own. */
        vbuf_transfer_locally(transfer, (void *)(uintptr_t)wanted->remote);
        transfer->opcode = VBUF_PUT; /* an empty one, for its callback */
        transfer->size = 0;
    }
    if (vbuf_transfer_start(btl_vbuf_peer(endpoint), transfer) && is_one_sided_put)
        vbuf_progress(btl_vbuf.context);
    return OPAL_SUCCESS;
}

static int get(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local, uint64_t remote,
               handle_t *local_handle, handle_t *remote_handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    return start(
        endpoint, remote_handle,
        &(struct wanted){.opcode = VBUF_GET, .local = local, .remote = remote, .size = size},
        (struct completion){local_handle, callback, context, data});
}

static int put(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local, uint64_t remote,
               handle_t *local_handle, handle_t *remote_handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)module, (void)flags, (void)order;
    return start(
        endpoint, remote_handle,
        &(struct wanted){.opcode = VBUF_PUT, .local = local, .remote = remote, .size = size},
        (struct completion){local_handle, callback, context, data});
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
    static const enum vbuf_opcode opcodes[MCA_BTL_ATOMIC_LAST] = {
        [MCA_BTL_ATOMIC_ADD] = VBUF_FETCH_ADD, [MCA_BTL_ATOMIC_AND] = VBUF_FETCH_AND,
        [MCA_BTL_ATOMIC_OR] = VBUF_FETCH_OR,   [MCA_BTL_ATOMIC_XOR] = VBUF_FETCH_XOR,
        [MCA_BTL_ATOMIC_SWAP] = VBUF_SWAP,
    };
    (void)module, (void)order;
    if (!is_plain_word(remote, flags) || op >= MCA_BTL_ATOMIC_LAST || opcodes[op] == VBUF_GET)
        return OPAL_ERR_NOT_SUPPORTED;
    return start(endpoint, remote_handle,
                 &(struct wanted){
                     .opcode = opcodes[op], .local = local, .remote = remote, .operand = operand},
                 (struct completion){local_handle, callback, context, data});
}

/* Without this osc/rdma unlocks by fetch-and-op, and can wait for a buffer in our callback. */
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
                 &(struct wanted){.opcode = VBUF_COMPARE_SWAP,
                                  .local = local,
                                  .remote = remote,
                                  .operand = value,
                                  .compare = compare},
                 (struct completion){local_handle, callback, context, data});
}

void btl_vbuf_offer_rdma(mca_btl_base_module_t *module)
{
    module->btl_flags |= MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS |
                         BTL_VBUF_REMOTE_COMPLETION;
    module->btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND |
                               MCA_BTL_ATOMIC_SUPPORTS_OR | MCA_BTL_ATOMIC_SUPPORTS_XOR |
                               MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP;
    module->btl_registration_handle_size = sizeof(struct vbuf_remote_key);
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
