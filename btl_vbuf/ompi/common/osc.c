#include "ompi/common/osc.h"

#include "ompi/mca/osc/base/base.h"
#include "ompi/win/win.h"

#include <pthread.h>
#include <string.h>

ompi_osc_base_component_t *btl_vbuf_find_osc(const char *name)
{
    mca_base_component_list_item_t *item;
    if (!mca_base_framework_is_open(&ompi_osc_base_framework))
        return NULL;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        if (strcmp(item->cli_component->mca_component_name, name) == 0)
            return (ompi_osc_base_component_t *)item->cli_component;
    }
    return NULL;
}

bool btl_vbuf_knows_windows(void)
{
    return ompi_win_t_class.cls_sizeof == sizeof(ompi_win_t);
}

/* Other threads may be reading it, and it changes only if the component has been loaded anew. */
ompi_osc_base_module_t *btl_vbuf_osc_table(ompi_win_t *window, ompi_osc_base_module_t *original)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (original->osc_free != window->w_osc_module->osc_free)
        *original = *window->w_osc_module;
    pthread_mutex_unlock(&lock);
    return window->w_osc_module;
}
