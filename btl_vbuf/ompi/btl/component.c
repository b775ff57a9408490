/* The BTL's component and module. Open MPI starts and stops the engine through them. */
#include "ompi/btl/btl.h"
#include "ompi/enabling.h"

#include "opal/mca/btl/base/base.h"
#include "opal/runtime/opal_progress.h"

#include <stdlib.h>

static int add_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    (void)module;
    btl_vbuf_withdraw_user_settings();
    if (btl_vbuf.context)
        btl_vbuf_follow_thread_level(btl_vbuf.context);
    if (btl_vbuf.context && !btl_vbuf.started) {
        btl_vbuf.started = true;
        btl_vbuf_hooks_start();
        btl_vbuf_guard_windows();
        /* Left to Open MPI, a rank that only receives would be polled every eighth time. */
        opal_progress_register(btl_vbuf.progress);
    }
    for (size_t i = 0; i < count; i++) {
        endpoints[i] = (struct mca_btl_base_endpoint_t *)btl_vbuf_reach(procs[i]);
        if (endpoints[i] && reachable)
            opal_bitmap_set_bit(reachable, (int)i);
    }
    return OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t *module)
{
    (void)module;
    btl_vbuf_stop();
    return OPAL_SUCCESS;
}

static int del_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **endpoints)
{
    /* A peer may still call or be owed a FIN, and costs little while unconnected. */
    (void)module, (void)count, (void)procs, (void)endpoints;
    return OPAL_SUCCESS;
}

static int register_error(mca_btl_base_module_t *module, mca_btl_base_module_error_cb_fn_t callback)
{
    (void)module;
    btl_vbuf.on_error = callback;
    if (*btl_vbuf.fatal)
        btl_vbuf_failed(NULL, NULL, btl_vbuf.fatal);
    return OPAL_SUCCESS;
}

mca_btl_base_module_t btl_vbuf_module = {
    .btl_component = &mca_btl_vbuf_component,
    .btl_add_procs = add_procs,
    .btl_del_procs = del_procs,
    .btl_finalize = finalize,
    .btl_alloc = btl_vbuf_alloc,
    .btl_free = btl_vbuf_free,
    .btl_prepare_src = btl_vbuf_prepare_src,
    .btl_send = btl_vbuf_send,
    .btl_sendi = btl_vbuf_sendi,
    .btl_dump = mca_btl_base_dump,
    .btl_register_error = register_error,
};

static int decline(const char *difference, bool wanted)
{
    return btl_vbuf_decline(difference, wanted && vbuf_speaks_for_node());
}

static int register_component(void)
{
    btl_vbuf_register_enabled();
    if (btl_vbuf_mismatch())
        return decline(btl_vbuf_mismatch(), btl_vbuf_is_wanted());

    btl_vbuf_module.btl_flags = MCA_BTL_FLAGS_SEND;
    btl_vbuf_offer_rdma(&btl_vbuf_module);
    int result = btl_vbuf_register_params();
    /* GPUDirect support moves fields of the module, and shows in this parameter. */
    const char *gpu_direct = OPAL_MAJOR_VERSION >= 5 ? "accelerator_rdma_limit" : "cuda_rdma_limit";
    if ((mca_base_var_find(NULL, "btl", "vbuf", gpu_direct) >= 0) != OPAL_CUDA_GDR_SUPPORT)
        return decline(" configured otherwise (GPUDirect support)", btl_vbuf_is_wanted());
    btl_vbuf_register_counters();
    return result;
}

/* Open MPI queries no BTL. This is how the loader calls in, without a second exported symbol. */
static int query(mca_base_module_t **module, int *priority)
{
    *module = NULL;
    *priority = 0;
    if (btl_vbuf_mismatch())
        return decline(btl_vbuf_mismatch(), true);
    btl_vbuf_enable_for_user();
    return OPAL_SUCCESS;
}

static mca_btl_base_module_t **init(int *count, bool progress_threads, bool threads)
{
    mca_btl_base_module_t **modules =
        btl_vbuf_is_wanted() ? malloc(sizeof(mca_btl_base_module_t *)) : NULL;
    (void)progress_threads;
    btl_vbuf.progress = btl_vbuf_progress;
    btl_vbuf_start((struct vbuf_callbacks){.receive = btl_vbuf_receive,
                                           .sent = btl_vbuf_sent,
                                           .buffer_extra = sizeof(struct btl_vbuf_descriptor)},
                   modules != NULL, threads);
    /* Even with no link the module stays, to explain or forbid each fallback. */
    *count = modules != NULL;
    if (modules)
        modules[0] = &btl_vbuf_module;
    return modules;
}

#if OPAL_MAJOR_VERSION == 4
#define BTL_INTERFACE MCA_BTL_BASE_VERSION_3_1_0
#else
#define BTL_INTERFACE                                                                          \
    OPAL_MCA_BASE_VERSION_2_1_0("btl", MCA_BTL_BASE_MAJOR_VERSION, MCA_BTL_BASE_MINOR_VERSION, \
                                MCA_BTL_BASE_PATCH_VERSION)
#endif

mca_btl_base_component_t mca_btl_vbuf_component = {
    .btl_version = {BTL_INTERFACE, .mca_component_name = "vbuf",
                    MCA_BASE_MAKE_VERSION(component, VBUF_MAJOR, VBUF_MINOR, VBUF_RELEASE),
                    .mca_query_component = query,
                    .mca_register_component_params = register_component},
    .btl_init = init,
};
