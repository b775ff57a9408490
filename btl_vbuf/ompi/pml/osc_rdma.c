/*
 * osc/rdma accumulates an eighth of its buffer at a time, and each part takes two round trips, so
 * we enlarge that buffer. It takes one for each window and never gives it back, so we also provide
 * their memory, and drop a buffer's pages when its window ends.
 */
#include "ompi/common/osc.h"
#include "ompi/pml/pml.h"

#include "opal/mca/mpool/base/base.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { BUFFER_SIZE = 1024 * 1024 };

/* A few buffers. */
struct slab {
    char *base;
    size_t size;
};

static void *slabs; /* a tsearch tree */
static pthread_mutex_t slabs_lock = PTHREAD_MUTEX_INITIALIZER;
static ompi_osc_base_component_init_fn_t init_of_rdma;

/* Those that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const struct slab *a = left, *b = right;
    return ((uintptr_t)a->base >= (uintptr_t)b->base + b->size) -
           ((uintptr_t)b->base >= (uintptr_t)a->base + a->size);
}

static struct slab *slab_of(void *address)
{
    struct slab **found = tfind(&(struct slab){address, 1}, &slabs, compare);
    return found ? *found : NULL;
}

static void *map_slab(mca_mpool_base_module_t *pool, size_t size, size_t alignment, uint32_t flags)
{
    (void)pool, (void)alignment, (void)flags;
    char *base = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return NULL;
    madvise(base, size, MADV_NOHUGEPAGE); /* most windows touch only a buffer's first page */
    struct slab *slab = malloc(sizeof *slab);
    if (slab)
        *slab = (struct slab){base, size};
    pthread_mutex_lock(&slabs_lock);
    if (slab && !tsearch(slab, &slabs, compare))
        free(slab); /* it then just stays */
    pthread_mutex_unlock(&slabs_lock);
    return base;
}

/* Only when osc/rdma ends. */
static void unmap_slab(mca_mpool_base_module_t *pool, void *base)
{
    (void)pool;
    struct slab *slab = slab_of(base);
    if (!slab)
        return;
    tdelete(slab, &slabs, compare);
    munmap(slab->base, slab->size);
    free(slab);
}

static void drop_if_buffer(void *base, size_t size)
{
    pthread_mutex_lock(&slabs_lock);
    if (size == BUFFER_SIZE && slab_of(base))
        madvise(base, size, MADV_DONTNEED);
    pthread_mutex_unlock(&slabs_lock);
}

/* osc/rdma sizes its buffers here, so after any later change it would overrun them. */
static int init_with_large_buffers(bool progress_threads, bool threads)
{
    static mca_mpool_base_module_t pool = {.mpool_alloc = map_slab, .mpool_free = unmap_slab};
    mca_mpool_base_module_t *default_pool = mca_mpool_base_default_module;
    btl_vbuf_find_osc("rdma")->osc_init = init_of_rdma;
    btl_vbuf_change_default(mca_base_var_find("ompi", "osc", "rdma", "buffer_size"), BUFFER_SIZE);
    btl_vbuf.window_ends = drop_if_buffer;
    mca_mpool_base_default_module = &pool; /* its list of buffers keeps the one that it finds */
    int result = init_of_rdma(progress_threads, threads);
    mca_mpool_base_default_module = default_pool;
    return result;
}

static bool is_limited(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

/* Across nodes every window would pin the larger buffer. Its address space is never freed. */
void pml_vbuf_lengthen_accumulates(void)
{
    ompi_osc_base_component_t *rdma = btl_vbuf_find_osc("rdma");
    if (!rdma || rdma->osc_init == init_with_large_buffers ||
        btl_vbuf_config.local_size < btl_vbuf_config.job_size || is_limited(RLIMIT_AS) ||
        is_limited(RLIMIT_DATA))
        return;
    init_of_rdma = rdma->osc_init;
    rdma->osc_init = init_with_large_buffers;
}
