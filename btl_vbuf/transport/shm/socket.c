#include "transport/shm/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { WAKE_BATCH = 64 };

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

struct address {
    struct sockaddr_un name;
    socklen_t length;
};

/* Sockets of different types may have the same abstract name. */
static struct address address_of(uint64_t socket)
{
    struct address address = {.name.sun_family = AF_UNIX};
    int length = snprintf(address.name.sun_path + 1, sizeof address.name.sun_path - 1,
                          "vbuf-%016" PRIx64, socket);
    address.length = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    return address;
}

static int new_socket(int type)
{
    return socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static bool open_own(struct shm_link *shm, int type, int *fd, struct vbuf_unshared *unshared)
{
    struct address address = address_of(shm->address.socket);
    if ((*fd = new_socket(type)) < 0)
        return false;
    vbuf_close_in_children(unshared, *fd);
    vbuf_link_listen(shm->link.host, *fd);
    return bind(*fd, (struct sockaddr *)&address.name, address.length) == 0;
}

static void close_own(const struct shm_link *shm, int *fd, struct vbuf_unshared *unshared)
{
    if (*fd < 0)
        return;
    /* A child about to exec holds it too, so closing alone might not tell epoll. */
    vbuf_link_ignore(shm->link.host, *fd);
    vbuf_stop_closing_in_children(unshared);
    close(*fd);
    *fd = -1;
}

bool shm_listen(struct shm_link *shm)
{
    return open_own(shm, SOCK_DGRAM, &shm->wake_fd, &shm->unshared_wake) &&
           open_own(shm, SOCK_SEQPACKET, &shm->listen_fd, &shm->unshared_listen) &&
           listen(shm->listen_fd, SHM_MAX_PEERS) == 0;
}

void shm_close_listener(struct shm_link *shm)
{
    VBUF_LIST_EACH (node, &shm->incoming)
        shm_close_incoming(VBUF_OWNER(node, struct shm_incoming, node));
    close_own(shm, &shm->listen_fd, &shm->unshared_listen);
}

void shm_stop_listening(struct shm_link *shm)
{
    shm_close_listener(shm);
    close_own(shm, &shm->wake_fd, &shm->unshared_wake);
}

static struct ucred credentials(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}

static int send_connect_data(const struct shm_link *shm, int fd,
                             const struct shm_connect_data *connect_data)
{
    union rights rights = {.space = {0}};
    rights.header.cmsg_len = CMSG_LEN(sizeof(int));
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&rights.header), &shm->segment_fd, sizeof(int));
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)connect_data, sizeof *connect_data},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen =
                                 connect_data->kind == SHM_REJECT ? 0 : sizeof rights};
    if (sendmsg(fd, &message, MSG_NOSIGNAL) == sizeof *connect_data)
        return 0;
    return errno == EPIPE || errno == ECONNRESET ? ECONNREFUSED : errno;
}

int shm_send_connect_data(const struct shm_link *shm, uint64_t socket,
                          const struct shm_connect_data *connect_data)
{
    struct address address = address_of(socket);
    int error = 0, fd = new_socket(SOCK_SEQPACKET);
    if (fd < 0)
        return errno;
    if (connect(fd, (struct sockaddr *)&address.name, address.length) != 0)
        error = errno;
    else if (credentials(fd).uid != geteuid()) /* once a process has ended, its name is free */
        error = ECONNREFUSED;
    else if (connect_data)
        error = send_connect_data(shm, fd, connect_data);
    close(fd);
    return error;
}

int shm_accept(struct shm_link *shm)
{
    /* Even with nobody waiting, accept4 makes a socket first, and fails if it cannot. */
    if (poll(&(struct pollfd){shm->listen_fd, POLLIN, 0}, 1, 0) == 0)
        return EAGAIN;
    int fd = accept4(shm->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return errno;
    struct ucred sender = credentials(fd);
    struct shm_incoming *incoming = sender.uid == geteuid() ? calloc(1, sizeof *incoming) : NULL;
    if (!incoming) {
        shm->link.host->counters->refused_connections++;
        close(fd);
        return 0;
    }
    *incoming = (struct shm_incoming){.fd = fd, .pid = sender.pid, .since = shm->link.host->now};
    vbuf_close_in_children(&incoming->unshared, fd);
    vbuf_list_append(&shm->incoming, &incoming->node);
    return 0;
}

/* Only peeks, so that the data is still there if we have no descriptor for its segment. */
int shm_read_connect_data(const struct shm_incoming *incoming,
                          struct shm_connect_data *connect_data, int *segment_fd)
{
    union rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){connect_data, sizeof *connect_data},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t size = recvmsg(incoming->fd, &message, MSG_PEEK | MSG_CMSG_CLOEXEC);
    *segment_fd = -1;
    if (size <= 0)
        return size < 0 ? errno : ECONNRESET;
    if (CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(segment_fd, CMSG_DATA(&rights.header), sizeof(int));
    if (size != sizeof *connect_data || connect_data->version != VBUF_WIRE_VERSION)
        return EPROTO;
    return *segment_fd < 0 && message.msg_flags & MSG_CTRUNC ? EMFILE : 0;
}

void shm_close_incoming(struct shm_incoming *incoming)
{
    vbuf_stop_closing_in_children(&incoming->unshared);
    close(incoming->fd);
    vbuf_list_remove(&incoming->node);
    free(incoming);
}

/* It fails if the peer has ended, or has wakes waiting already. */
void shm_wake(const struct shm_link *shm, const struct shm_peer *peer)
{
    struct address address = address_of(peer->socket);
    sendto(shm->wake_fd, "", 0, MSG_NOSIGNAL, (struct sockaddr *)&address.name, address.length);
}

void shm_take_wakes(const struct shm_link *shm)
{
    for (int turn = 0; turn < WAKE_BATCH && recv(shm->wake_fd, NULL, 0, 0) == 0; turn++)
        continue;
}
