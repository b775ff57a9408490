/* The engine's life in an Open MPI process: checked against that Open MPI, started and stopped. */
#include "ompi/common/common.h"
#include "ompi/enabling.h"
#include "transport/verbs/ports.h"

#include "opal/mca/hwloc/base/base.h"
#include "opal/runtime/opal.h"
#include "opal/runtime/opal_progress.h"

#include <stdio.h>
#include <string.h>

struct btl_vbuf_state btl_vbuf;

const char *btl_vbuf_mismatch(void)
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

int btl_vbuf_decline(const char *difference, bool says_why)
{
    if (says_why)
        btl_vbuf_say(
            "this component was built for Open MPI %d.%d.%d, but is loaded into %s%s. It is not "
            "used. Build it again, with --with-ompi naming this installation.",
            OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION, opal_version_string,
            difference);
    return OPAL_ERR_NOT_AVAILABLE;
}

static struct hwloc_topology *topology(void)
{
#if VBUF_OPAL_HAS_OWN_HWLOC /* whose structures are not those of our hwloc */
    static struct hwloc_topology *own;
    return own = own ? own : vbuf_topology_load();
#else
    return opal_hwloc_base_get_topology() == OPAL_SUCCESS ? opal_hwloc_topology : NULL;
#endif
}

static void keep_warning(void *user, enum vbuf_medium medium, const char *message)
{
    (void)user, (void)medium;
    snprintf(btl_vbuf.warning, sizeof btl_vbuf.warning, "%s", message);
}

void btl_vbuf_start(struct vbuf_callbacks callbacks, bool wanted, bool threads)
{
    struct vbuf_address address = {.version = VBUF_WIRE_VERSION};
    callbacks.failed = btl_vbuf_failed;
    callbacks.notice = btl_vbuf_notice;
    callbacks.warn = keep_warning;
    callbacks.topology = topology;
    if (wanted && btl_vbuf_read_params()) {
        btl_vbuf_describe_job(&btl_vbuf_config);
        btl_vbuf_config.threads = threads || opal_using_threads();
        btl_vbuf.context = vbuf_open(&btl_vbuf_config, &callbacks, &btl_vbuf_counters, &address);
        btl_vbuf_outrank_shared_memory();
    }
    btl_vbuf_publish(&address);
}

void btl_vbuf_stop(void)
{
    if (btl_vbuf.started)
        opal_progress_unregister(btl_vbuf.progress);
    btl_vbuf_hooks_stop();
    if (btl_vbuf.context)
        vbuf_drain(btl_vbuf.context);
    if (btl_vbuf_config.stats)
        btl_vbuf_print_stats();
    if (btl_vbuf.context)
        vbuf_close(btl_vbuf.context);
    if (btl_vbuf.stop_pml)
        btl_vbuf.stop_pml();
    memset(&btl_vbuf, 0, sizeof btl_vbuf);
}
