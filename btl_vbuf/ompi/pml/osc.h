/* Steers Open MPI's one-sided components, where their defaults are slow within a node. */
#ifndef VBUF_OMPI_PML_OSC_H
#define VBUF_OMPI_PML_OSC_H

#include "ompi/pml/pml.h"

#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/osc/osc.h"

#include <string.h>

#pragma GCC visibility push(hidden)

/* osc_rdma.c */
void pml_vbuf_lengthen_accumulates(void);

/* osc_sm.c */
void pml_vbuf_prefer_osc_sm(void);

#pragma GCC visibility pop

static inline ompi_osc_base_component_t *pml_vbuf_find_osc(const char *name)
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

#endif
