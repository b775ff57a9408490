/* Our segment is sparse. Pages are reserved when a block is cut from it, so no store can SIGBUS. */
#include "link/shm/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void *map_segment(int fd, size_t size)
{
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        return NULL;
    madvise(base, size, MADV_DONTFORK);
    madvise(base, size, MADV_DONTDUMP);
    return base;
}

bool shm_segment_create(struct shm_link *shm)
{
    /* Twice the budget, against fragmentation, and room for inlets beyond it. */
    enum { SPARE_INLETS = 1024 };
    size_t size = vbuf_round_up(2 * shm->link.budget.limit, shm->page) + SPARE_INLETS * shm->page;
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
           (shm->head = map_segment(shm->segment_fd, shm->segment_size)) &&
           shm_alloc(&shm->link, &shm->head_block, sizeof *shm->head, VBUF_ESSENTIAL);
}

void shm_segment_destroy(struct shm_link *shm)
{
    if (shm->head_block.base)
        shm_free(&shm->link, &shm->head_block);
    if (shm->head)
        munmap(shm->head, shm->segment_size);
    if (shm->segment_fd >= 0)
        close(shm->segment_fd);
    free(shm->pages_taken);
}

bool shm_segment_attach(struct shm_peer *peer, int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || (size_t)status.st_size < sizeof(struct shm_head))
        return false;
    peer->segment_size = (size_t)status.st_size;
    peer->head = map_segment(fd, peer->segment_size);
    return peer->head != NULL;
}

/* The first of `count` free pages in a row, or SIZE_MAX. */
static size_t find_pages(const struct shm_link *shm, size_t count)
{
    for (size_t page = 0, run = 0; page < shm->segment_size / shm->page; page++)
        if ((run = shm->pages_taken[page] ? 0 : run + 1) == count)
            return page + 1 - count;
    return SIZE_MAX;
}

bool shm_alloc(struct vbuf_link *link, struct vbuf_block *block, size_t size, enum vbuf_need need)
{
    struct shm_link *shm = shm_link_of(link);
    struct vbuf_budget *budget = &link->budget;
    size = vbuf_round_up(size, shm->page);
    /* More node mates than expected, as after a spawn, each still get their page. */
    if (need == VBUF_ESSENTIAL)
        budget->limit = vbuf_max(budget->limit, *budget->level + size);
    if (!vbuf_budget_take(budget, size, need))
        return false;
    size_t first = find_pages(shm, size / shm->page), offset = first * shm->page;
    if (first == SIZE_MAX ||
        TEMP_FAILURE_RETRY(fallocate(shm->segment_fd, 0, (off_t)offset, (off_t)size)) != 0) {
        vbuf_budget_give(budget, size, need);
        return false;
    }
    memset(shm->pages_taken + first, true, size / shm->page);
    *block = (struct vbuf_block){
        .base = (char *)shm->head + offset, .size = size, .address = offset, .need = need};
    return true;
}

void shm_free(struct vbuf_link *link, struct vbuf_block *block)
{
    struct shm_link *shm = shm_link_of(link);
    vbuf_budget_give(&link->budget, block->size, block->need);
    /* Pages that were not zeroed must not be given out again. */
    if (fallocate(shm->segment_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)block->address, (off_t)block->size) == 0)
        memset(shm->pages_taken + block->address / shm->page, false, block->size / shm->page);
}

char *shm_map(struct vbuf_conn *conn, uint64_t address, size_t size)
{
    const struct shm_peer *peer = conn->state;
    if (address % VBUF_LINE || !vbuf_within(address, size, 0, peer->segment_size))
        return NULL;
    return (char *)peer->head + address;
}
