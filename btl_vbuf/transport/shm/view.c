#include "transport/shm/view.h"
#include "transport/shm/segment.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14 */
#endif

enum { GROWTH_UNIT = 256 * 1024, LONGEST_TAIL = 512 * 1024 };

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

/*
 * A spare ring lies behind the inboxes, and the peer has one if we have. Taking it along costs
 * nothing, whereas mapping it later would hold up a job's first messages.
 */
static size_t tail_size(const struct shm_peer *peer)
{
    size_t rest = peer->segment_size - peer->tail_address;
    return peer->conn->link->spare_ring_bytes && rest <= LONGEST_TAIL ? rest : page_of(peer);
}

bool shm_view_open(struct shm_peer *peer, int fd, uint64_t inbox)
{
    struct stat status;
    size_t page = page_of(peer);
    if (fstat(fd, &status) != 0)
        return false;
    peer->segment_size = (size_t)status.st_size;
    peer->viewed = page;
    peer->tail_address = inbox - inbox % page;
    if (!is_in_segment(peer, peer->tail_address, page, page) ||
        !is_in_segment(peer, inbox, sizeof(struct shm_inbox), sizeof(struct shm_inbox)))
        return false;
    peer->tail_size = tail_size(peer);
    if (!(peer->tail = shm_map_file(fd, peer->tail_address, peer->tail_size)))
        return false;
    if (!(peer->head = shm_map_file(fd, 0, page))) {
        munmap(peer->tail, peer->tail_size);
        return false;
    }
    peer->remote_inbox = (struct shm_inbox *)(peer->tail + inbox % page);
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
    munmap(peer->tail, peer->tail_size);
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
static void fault_in_ring(char *ring, size_t size, size_t page)
{
    unsigned char residence = 0;
    mincore(ring + size - page, page, &residence);
    if (!(residence & 1))
        madvise(ring, size, MADV_POPULATE_READ);
    /* The kernel maps the pages around one that is read, and only the one that is written. */
    (void)*(volatile char *)ring;
}

/* Grows the mapping to the ring's end, and unmaps what lies between the two. */
static char *map_apart(struct shm_peer *peer, uint64_t address, size_t size)
{
    size_t kept = vbuf_min(peer->viewed, address);
    if (!resize(peer, address + size))
        return NULL;
    if (address > kept)
        munmap((char *)peer->head + kept, address - kept);
    peer->viewed = kept;
    peer->ring_size = size;
    return peer->ring = (char *)peer->head + address;
}

char *shm_map_ring(struct vbuf_conn *conn, uint64_t address, size_t size)
{
    struct shm_peer *peer = conn->state;
    size = vbuf_round_up(size, page_of(peer));
    if (!is_in_segment(peer, address, size, page_of(peer)))
        return NULL;
    char *ring = vbuf_within(address, size, peer->tail_address, peer->tail_size)
                     ? peer->tail + (address - peer->tail_address)
                     : map_apart(peer, address, size);
    if (ring)
        fault_in_ring(ring, size, page_of(peer));
    return ring;
}
