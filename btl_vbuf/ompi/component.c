/* The component's life: loaded, checked against its Open MPI, started and finalized. */
#include "ompi/btl_vbuf.h"
#include "ompi/enabling.h"

#include "opal/mca/btl/base/base.h"
#include "opal/mca/hwloc/base/base.h"
#include "opal/runtime/opal.h"
#include "opal/runtime/opal_progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct btl_vbuf_state btl_vbuf;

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
    .btl_add_procs = btl_vbuf_add_procs,
    .btl_del_procs = del_procs,
    .btl_finalize = btl_vbuf_finalize,
    .btl_alloc = btl_vbuf_alloc,
    .btl_free = btl_vbuf_free,
    .btl_prepare_src = btl_vbuf_prepare_src,
    .btl_send = btl_vbuf_send,
    .btl_sendi = btl_vbuf_sendi,
    .btl_dump = mca_btl_base_dump,
    .btl_register_error = register_error,
};

/* NULL, or how the running Open MPI differs from ours. Its loader checks none of this. */
static const char *mismatch(void)
{
    char series[16];
    int length = snprintf(series, sizeof series, "%d.%d.", OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION);
    if (strncmp(opal_version_string, series, length) != 0)
        return "";
    if (opal_convertor_t_class.cls_sizeof != sizeof(opal_convertor_t) ||
        opal_proc_t_class.cls_sizeof != sizeof(opal_proc_t))
        return " configured otherwise (debugging or GPU support)";
    return NULL;
}

static int decline(const char *difference, bool wanted)
{
    if (wanted && vbuf_speaks_for_node())
        btl_vbuf_say(
            "this component was built for Open MPI %d.%d.%d, but is loaded into %s%s. It is not "
            "used. Build it again, with --with-ompi naming this installation.",
            OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION, opal_version_string,
            difference);
    return OPAL_ERR_NOT_AVAILABLE;
}

static int register_component(void)
{
    btl_vbuf_register_enabled();
    if (mismatch())
        return decline(mismatch(), btl_vbuf_is_wanted());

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
    if (mismatch())
        return decline(mismatch(), true);
    btl_vbuf_enable_for_user();
    return OPAL_SUCCESS;
}

static struct hwloc_topology *topology(void)
{
    return opal_hwloc_base_get_topology() == OPAL_SUCCESS ? opal_hwloc_topology : NULL;
}

static void keep_warning(void *user, enum vbuf_medium medium, const char *message)
{
    (void)user, (void)medium;
    snprintf(btl_vbuf.warning, sizeof btl_vbuf.warning, "%s", message);
}

static mca_btl_base_module_t **init(int *count, bool progress_threads, bool threads)
{
    static const struct vbuf_callbacks callbacks = {.receive = btl_vbuf_receive,
                                                    .sent = btl_vbuf_sent,
                                                    .failed = btl_vbuf_failed,
                                                    .notice = btl_vbuf_notice,
                                                    .warn = keep_warning,
                                                    .topology = topology,
                                                    .buffer_extra =
                                                        sizeof(struct btl_vbuf_descriptor)};
    struct vbuf_address address = {.version = VBUF_WIRE_VERSION};
    mca_btl_base_module_t **modules =
        btl_vbuf_is_wanted() ? malloc(sizeof(mca_btl_base_module_t *)) : NULL;
    (void)progress_threads;
    if (modules && btl_vbuf_read_params()) {
        btl_vbuf_describe_job(&btl_vbuf_config);
        btl_vbuf_config.threads = threads || opal_using_threads();
        btl_vbuf.context = vbuf_open(&btl_vbuf_config, &callbacks, &btl_vbuf_counters, &address);
        btl_vbuf_outrank_shared_memory();
    }
    btl_vbuf_publish(&address);
    /* Even with no link the module stays, to explain or forbid each fallback. */
    *count = modules != NULL;
    if (modules)
        modules[0] = &btl_vbuf_module;
    return modules;
}

int btl_vbuf_finalize(mca_btl_base_module_t *module)
{
    (void)module;
    opal_progress_unregister(btl_vbuf_progress);
    btl_vbuf_hooks_stop();
    if (btl_vbuf.context)
        vbuf_drain(btl_vbuf.context);
    if (btl_vbuf_config.stats)
        btl_vbuf_print_stats();
    if (btl_vbuf.context)
        vbuf_close(btl_vbuf.context);
    memset(&btl_vbuf, 0, sizeof btl_vbuf);
    return OPAL_SUCCESS;
}

mca_btl_base_component_t mca_btl_vbuf_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("vbuf"), .mca_query_component = query,
                    .mca_register_component_params = register_component},
    .btl_init = init,
};
