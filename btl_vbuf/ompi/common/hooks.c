/* btl_vbuf_cache=hooks: without userfaultfd, Open MPI's memory hooks may feed the cache. */
#include "ompi/common/common.h"

#include "opal/mca/memory/base/base.h"
#include "opal/memoryhooks/memory.h"

#include <sys/mman.h>
#include <unistd.h>

static _Atomic unsigned releases;

static void released(void *base, size_t size, void *context, bool from_allocator)
{
    (void)from_allocator;
    releases += size != 0;
    vbuf_memory_released(context, base, size);
}

/* Open MPI claims that they do even when UCX, by being loaded, has silenced them. */
static bool hooks_work(void)
{
    long page = sysconf(_SC_PAGESIZE);
    unsigned before = releases;
    void *mapped = mmap(NULL, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED || munmap(mapped, page) != 0 || releases == before)
        return false;
    before = releases;
    char *old_break = sbrk(page);
    /* If another thread's malloc has moved the break meanwhile, the page has to stay. */
    if (old_break != (char *)-1 && sbrk(0) == old_break + page)
        sbrk(-page);
    return releases != before;
}

void btl_vbuf_hooks_start(void)
{
    if (!vbuf_needs_hooks(btl_vbuf.context))
        return;
    btl_vbuf.hooked = mca_base_framework_open(&opal_memory_base_framework, 0) == OPAL_SUCCESS;
    if (btl_vbuf.hooked &&
        opal_mem_hooks_register_release(released, btl_vbuf.context) == OPAL_SUCCESS && hooks_work())
        vbuf_trust_hooks(btl_vbuf.context);
    else
        btl_vbuf_say_once("hooks",
                          "btl_vbuf_cache is hooks, but Open MPI's memory hooks do not work "
                          "in this process. Registrations are not cached. If UCX is "
                          "loaded, set UCX_MEM_EVENTS=no.");
}

void btl_vbuf_hooks_stop(void)
{
    if (!btl_vbuf.hooked)
        return;
    opal_mem_hooks_unregister_release(released);
    mca_base_framework_close(&opal_memory_base_framework);
}
