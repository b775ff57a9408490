#include "transport/shm/view.h"
#include "transport/shm/segment.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14 */
#endif

enum { GROWTH_UNIT = 256 * 1024 };

static size_t page_of(const struct shm_peer *peer)
{
    return shm_link_of(peer->conn->link)->page;
}

static bool is_in_segment(const struct shm_peer *peer, uint64_t address, size_t size, size_t unit)
{
    if (address % unit == 0 && address && vbuf_within(address, size, 0, peer->segment_size))
        return true;
    errno = EINVAL;
    return false;
}

bool shm_view_open(struct shm_peer *peer, int fd, uint64_t inbox)
{
    struct stat status;
    size_t page = page_of(peer);
    if (fstat(fd, &status) != 0)
        return false;
    peer->segment_size = (size_t)status.st_size;
    peer->viewed = page;
    if (!is_in_segment(peer, inbox - inbox % page, page, page) ||
        !is_in_segment(peer, inbox, sizeof(struct shm_inbox), sizeof(struct shm_inbox)) ||
        !(peer->inbox_page = shm_map_file(fd, inbox - inbox % page, page)))
        return false;
    if (!(peer->head = shm_map_file(fd, 0, page))) {
        munmap(peer->inbox_page, page);
        return false;
    }
    peer->remote_inbox = (struct shm_inbox *)(peer->inbox_page + inbox % page);
    return true;
}

void shm_unmap_ring(struct vbuf_conn *conn)
{
    struct shm_peer *peer = conn->state;
    if (peer->ring)
        munmap(peer->ring, peer->ring_size);
    peer->ring = NULL;
}

void shm_view_close(struct shm_peer *peer)
{
    if (!peer->head)
        return;
    munmap(peer->head, peer->viewed);
    munmap(peer->inbox_page, page_of(peer));
    shm_unmap_ring(peer->conn);
}

static bool resize(struct shm_peer *peer, size_t size)
{
    void *moved = mremap(peer->head, peer->viewed, size, MREMAP_MAYMOVE);
    if (moved == MAP_FAILED) {
        errno = ENOMEM;
        return false;
    }
    peer->head = moved;
    peer->viewed = size;
    return true;
}

char *shm_map_buffer(struct vbuf_conn *conn, uint64_t address, size_t size)
{
    struct shm_peer *peer = conn->state;
    if (!is_in_segment(peer, address, size, VBUF_LINE) ||
        (address + size > peer->viewed &&
         !resize(peer, vbuf_min(vbuf_round_up(address + size, GROWTH_UNIT), peer->segment_size))))
        return NULL;
    return (char *)peer->head + address;
}

/*
 * Each page that nobody has touched would fault on both sides. The owner has touched those of a
 * spare ring, and mapping them all would only delay a job's first messages.
 */
static void fault_in_ring(const struct shm_peer *peer)
{
    unsigned char residence = 0;
    mincore(peer->ring + peer->ring_size - page_of(peer), page_of(peer), &residence);
    if (!(residence & 1))
        madvise(peer->ring, peer->ring_size, MADV_POPULATE_READ);
    /* The kernel maps the pages around one that is read, and only the one that is written. */
    (void)*(volatile char *)peer->ring;
}

/* Grows the mapping to the ring's end, and unmaps what lies between the two. */
char *shm_map_ring(struct vbuf_conn *conn, uint64_t address, size_t size)
{
    struct shm_peer *peer = conn->state;
    size_t kept = vbuf_min(peer->viewed, address);
    size = vbuf_round_up(size, page_of(peer));
    if (!is_in_segment(peer, address, size, page_of(peer)) || !resize(peer, address + size))
        return NULL;
    if (address > kept)
        munmap((char *)peer->head + kept, address - kept);
    peer->viewed = kept;
    peer->ring_size = size;
    peer->ring = (char *)peer->head + address;
    fault_in_ring(peer);
    return peer->ring;
}
