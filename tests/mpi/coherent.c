/* Preloaded, it makes every device claim that its atomics are coherent with the processors'. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    int (*query)(struct ibv_context *, struct ibv_device_attr *) =
        dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), "ibv_query_device");
    int result = query(context, attributes);
    attributes->atomic_cap = IBV_ATOMIC_GLOB;
    return result;
}
