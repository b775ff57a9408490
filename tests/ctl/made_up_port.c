/* Preloaded, it shows vbuf one active RDMA port, which has no address and so carries nothing. */
#include <rdma/rdma_cma.h>

/* A macro there wraps the function that the library exports. */
#undef ibv_query_port

static struct ibv_device device = {.transport_type = IBV_TRANSPORT_IB, .name = "made_up0"};
static struct ibv_context context = {.device = &device};

struct ibv_context **rdma_get_devices(int *count)
{
    static struct ibv_context *devices[] = {&context, NULL};
    if (count)
        *count = 1;
    return devices;
}

void rdma_free_devices(struct ibv_context **devices)
{
    (void)devices;
}

int ibv_query_device(struct ibv_context *asked, struct ibv_device_attr *attributes)
{
    *attributes = (struct ibv_device_attr){.phys_port_cnt = 1};
    return asked != &context;
}

int ibv_query_port(struct ibv_context *asked, uint8_t port,
                   struct _compat_ibv_port_attr *attributes)
{
    ((struct ibv_port_attr *)attributes)->state = IBV_PORT_ACTIVE;
    return asked != &context || port != 1;
}
