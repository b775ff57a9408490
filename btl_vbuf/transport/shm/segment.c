#include "transport/shm/segment.h"
#include "util/memcheck.h"
#include "util/shortage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

void *shm_map_file(int fd, uint64_t offset, size_t size)
{
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (base == MAP_FAILED)
        return NULL;
    madvise(base, size, MADV_DONTFORK);
    madvise(base, size, MADV_DONTDUMP);
    return base;
}

static bool init_alive(struct shm_head *head)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    int error = pthread_mutex_init(&head->alive, &kind);
    pthread_mutexattr_destroy(&kind);
    errno = error;
    return !error;
}

/* Its owner never lets go, so whoever can take it has outlived the owner. */
bool shm_owner_is_alive(struct shm_head *head)
{
    int error = pthread_mutex_trylock(&head->alive);
    if (error == EOWNERDEAD)
        pthread_mutex_consistent(&head->alive);
    if (error == EOWNERDEAD || !error)
        pthread_mutex_unlock(&head->alive);
    return error == EBUSY;
}

bool shm_segment_create(struct shm_link *shm)
{
    /* Twice the budget, against fragmentation, and room for inboxes beyond it. */
    enum { SPARE_INBOXES = 1024 };
    size_t size = vbuf_round_up(2 * shm->link.budget.limit, shm->page) +
                  vbuf_packer_cost(&shm->inboxes, SPARE_INBOXES);
    struct rlimit files;
    getrlimit(RLIMIT_FSIZE, &files); /* passing it would raise SIGXFSZ */
    shm->segment_size = vbuf_min(size, files.rlim_cur & ~(shm->page - 1));
    errno = EFBIG;
    if (shm->segment_size < shm->link.budget.set_aside)
        return false;
    shm->pages_taken = calloc(shm->segment_size / shm->page, sizeof(bool));
    shm->segment_fd = memfd_create("vbuf-segment", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return shm->pages_taken && shm->segment_fd >= 0 &&
           ftruncate(shm->segment_fd, (off_t)shm->segment_size) == 0 &&
           fcntl(shm->segment_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0 &&
           (shm->head = shm_map_file(shm->segment_fd, 0, shm->segment_size)) &&
           shm_alloc(&shm->link, &shm->head_block, sizeof *shm->head, VBUF_ESSENTIAL) &&
           init_alive(shm->head);
}

void shm_segment_destroy(struct shm_link *shm)
{
    if (shm->head_block.base) /* not wiped, since peers may still look at `alive` */
        vbuf_budget_give(&shm->link.budget, shm->head_block.size, VBUF_ESSENTIAL);
    if (shm->head)
        munmap(shm->head, shm->segment_size);
    if (shm->segment_fd >= 0)
        close(shm->segment_fd);
    free(shm->pages_taken);
}

/* The first of `count` free pages in a row, or SIZE_MAX. */
static size_t find_pages(const struct shm_link *shm, size_t count, bool from_end)
{
    size_t pages = shm->segment_size / shm->page;
    for (size_t step = 0, run = 0; step < pages; step++) {
        size_t page = from_end ? pages - 1 - step : step;
        if ((run = shm->pages_taken[page] ? 0 : run + 1) == count)
            return from_end ? page : page + 1 - count;
    }
    return SIZE_MAX;
}

static bool alloc(struct vbuf_link *link, struct vbuf_block *block, size_t size,
                  enum vbuf_need need, bool from_end)
{
    struct shm_link *shm = shm_link_of(link);
    struct vbuf_budget *budget = &link->budget;
    size = vbuf_round_up(size, shm->page);
    /* More local peers than expected, as after a spawn, each still get their inbox. */
    if (need == VBUF_ESSENTIAL)
        budget->limit = vbuf_max(budget->limit, *budget->level + size);
    if (!vbuf_budget_take(budget, size, need))
        return false;
    size_t first = find_pages(shm, size / shm->page, from_end), offset = first * shm->page;
    if (first == SIZE_MAX ||
        TEMP_FAILURE_RETRY(fallocate(shm->segment_fd, 0, (off_t)offset, (off_t)size)) != 0) {
        link->shortage = vbuf_shortage_text(first == SIZE_MAX ? EFBIG : ENOMEM);
        vbuf_budget_give(budget, size, need);
        return false;
    }
    memset(shm->pages_taken + first, true, size / shm->page);
    *block = (struct vbuf_block){
        .base = (char *)shm->head + offset, .size = size, .address = offset, .need = need};
    VBUF_MARK_DEFINED(block->base, size); /* whatever we stored in an earlier block here */
    return true;
}

bool shm_alloc(struct vbuf_link *link, struct vbuf_block *block, size_t size, enum vbuf_need need)
{
    return alloc(link, block, size, need, false);
}

bool shm_alloc_apart(struct vbuf_link *link, struct vbuf_block *block, size_t size,
                     enum vbuf_need need)
{
    return alloc(link, block, size, need, true);
}

void shm_free(struct vbuf_link *link, struct vbuf_block *block)
{
    struct shm_link *shm = shm_link_of(link);
    vbuf_budget_give(&link->budget, block->size, block->need);
    if (link->host->is_leaving) /* the pages go with the segment, at far less cost */
        return;
    /* Pages that were not zeroed must not be given out again. */
    if (fallocate(shm->segment_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)block->address, (off_t)block->size) == 0)
        memset(shm->pages_taken + block->address / shm->page, false, block->size / shm->page);
}
