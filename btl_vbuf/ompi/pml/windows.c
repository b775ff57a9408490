/*
 * A window that Open MPI allocates within one node needs no transport. Version 5 gives it to
 * osc/sm, and version 4.1 to the slower osc/rdma. On our communicators we follow version 5, and so
 * all members choose alike.
 */
#include "ompi/pml/pml.h"

#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/osc/osc.h"

#include <limits.h>
#include <string.h>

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

void pml_vbuf_prefer_osc_sm(void)
{
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        ompi_osc_base_component_t *osc = (ompi_osc_base_component_t *)item->cli_component;
        if (strcmp(osc->osc_version.mca_component_name, "sm") != 0 || user_has_ranked_osc_rdma())
            continue;
        query_of_sm = osc->osc_query;
        osc->osc_query = query;
    }
}
#endif
