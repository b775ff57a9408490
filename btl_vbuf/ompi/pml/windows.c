/* Steers Open MPI's one-sided components, where their defaults are slow within a node. */
#include "ompi/pml/pml.h"

#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/osc/osc.h"

#include <limits.h>
#include <string.h>

enum { OSC_RDMA_BUFFER = 1024 * 1024 };

static ompi_osc_base_component_t *find_osc(const char *name)
{
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        if (strcmp(item->cli_component->mca_component_name, name) == 0)
            return (ompi_osc_base_component_t *)item->cli_component;
    }
    return NULL;
}

static ompi_osc_base_component_init_fn_t init_of_rdma;

/* osc/rdma makes its buffers here, so at any later time it would overrun them. */
static int init_with_large_buffers(bool progress_threads, bool threads)
{
    find_osc("rdma")->osc_init = init_of_rdma;
    btl_vbuf_change_default(mca_base_var_find("ompi", "osc", "rdma", "buffer_size"),
                            OSC_RDMA_BUFFER);
    return init_of_rdma(progress_threads, threads);
}

/*
 * osc/rdma accumulates an eighth of its buffer at a time, and each part takes two round trips. In a
 * job on several nodes every window would pin the larger buffer.
 */
void pml_vbuf_lengthen_accumulates(void)
{
    ompi_osc_base_component_t *rdma = find_osc("rdma");
    if (!rdma || rdma->osc_init == init_with_large_buffers ||
        btl_vbuf_config.local_size < btl_vbuf_config.job_size)
        return;
    init_of_rdma = rdma->osc_init;
    rdma->osc_init = init_with_large_buffers;
}

#if OMPI_MAJOR_VERSION >= 5
void pml_vbuf_prefer_osc_sm(void)
{
}
#else
static ompi_osc_base_component_query_fn_t query_of_sm;

static int query(ompi_win_t *window, void **base, size_t size, int unit, ompi_communicator_t *comm,
                 opal_info_t *info, int flavor)
{
    int priority = query_of_sm(window, base, size, unit, comm, info, flavor);
    return priority >= 0 && pml_vbuf_has(comm) ? INT_MAX : priority;
}

static bool user_has_ranked_osc_rdma(void)
{
    int index = mca_base_var_find("ompi", "osc", "rdma", "priority");
    return index >= 0 && !btl_vbuf_is_at_default(index);
}

/*
 * A window that Open MPI allocates within one node needs no transport. Version 5 gives it to
 * osc/sm, and version 4.1 to the slower osc/rdma. On our communicators we follow version 5, and so
 * all members choose alike.
 */
void pml_vbuf_prefer_osc_sm(void)
{
    ompi_osc_base_component_t *sm = find_osc("sm");
    if (!sm || user_has_ranked_osc_rdma())
        return;
    query_of_sm = sm->osc_query;
    sm->osc_query = query;
}
#endif
