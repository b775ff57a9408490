#include "tools/vendor_fabric.h"

#include "tools/text.h"

#include <glob.h>

#define NO_VERBS "vbuf cannot use it, so jobs between nodes fall back to TCP"
#define SLOW_VERBS "vbuf uses its verbs, which the driver runs on the host's processors"

/* By driver, since udev renames the devices. Its folder lists those that it has bound. */
static const struct adapter {
    const char *path, *name, *loss;
} adapters[] = {
    {"/sys/bus/pci/drivers/efa/*:*", "an EFA adapter", NO_VERBS},
    {"/sys/bus/pci/drivers/hfi1/*:*", "an Omni-Path adapter", SLOW_VERBS},
    {"/sys/bus/pci/drivers/ib_qib/*:*", "a True Scale adapter", SLOW_VERBS},
    {"/sys/class/cxi/cxi*", "a Slingshot adapter", NO_VERBS},
};

static bool is_present(const struct adapter *adapter)
{
    glob_t found;
    if (glob(adapter->path, 0, NULL, &found) != 0)
        return false;
    globfree(&found);
    return true;
}

const char *vendor_fabric_loss(const struct ompi *ompi)
{
    for (const struct adapter *adapter = adapters; adapter < adapters + VBUF_COUNT(adapters);
         adapter++)
        if (is_present(adapter) && ompi_has_component(ompi, "pml", "cm"))
            return format("this node has %s, which Open MPI drives through pml/cm. %s",
                          adapter->name, adapter->loss);
    return NULL;
}
