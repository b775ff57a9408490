/*
 * How node mates meet and part. The caller sends a hello with its segment, and the other answers
 * with its own. Calls that cross need no tie-break, since both hellos say the same.
 */
#include "link/shm/shm.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { RETRY_MS = 2, STRANGER_MS = 1000, EVENTS = 32 };

#define ENDED "its process has ended without MPI_Finalize. Its own output should say why"
#define UNANSWERED \
    "it does not take our call: its process has ended, or has no descriptors left (ulimit -n)"
#define NO_RESOURCES                                                                               \
    "we have no descriptors or memory left to connect to it. Raise the limits (ulimit -n, ulimit " \
    "-v)"

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

static socklen_t socket_address(const struct shm_card *card, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "vbuf-%016" PRIx64,
                          card->socket);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static bool watch(const struct shm_link *shm, int fd, struct shm_socket *socket)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = socket};
    return epoll_ctl(shm->poll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

bool shm_listen(struct shm_link *shm)
{
    struct sockaddr_un address;
    socklen_t length = socket_address(&shm->card, &address);
    shm->poll_fd = epoll_create1(EPOLL_CLOEXEC);
    shm->listen_fd = new_socket();
    vbuf_close_in_children(&shm->listener, shm->listen_fd);
    vbuf_link_listen(shm->link.host, shm->poll_fd);
    return bind(shm->listen_fd, (struct sockaddr *)&address, length) == 0 &&
           listen(shm->listen_fd, SHM_MAX_PEERS) == 0 && watch(shm, shm->listen_fd, NULL);
}

static struct shm_socket *socket_create(struct shm_link *shm, int fd, struct vbuf_list *list)
{
    struct shm_socket *socket = fd < 0 ? NULL : calloc(1, sizeof *socket);
    if (!socket) {
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    socket->fd = fd;
    vbuf_close_in_children(&socket->unshared, fd);
    socket->since = shm->link.host->now;
    vbuf_list_init(&socket->retry);
    vbuf_list_append(list, &socket->link);
    return socket;
}

/* A child about to exec holds it too, so closing alone may tell neither epoll nor the peer. */
static void socket_destroy(struct shm_link *shm, struct shm_socket *socket)
{
    epoll_ctl(shm->poll_fd, EPOLL_CTL_DEL, socket->fd, NULL);
    vbuf_stop_closing_in_children(&socket->unshared);
    shutdown(socket->fd, SHUT_RDWR);
    close(socket->fd);
    vbuf_list_remove(&socket->link);
    vbuf_list_remove(&socket->retry);
    free(socket);
}

static void close_listener(struct shm_link *shm)
{
    vbuf_stop_closing_in_children(&shm->listener);
    if (shm->listen_fd >= 0)
        close(shm->listen_fd);
    shm->listen_fd = -1;
}

void shm_stop_listening(struct shm_link *shm)
{
    VBUF_LIST_EACH (node, &shm->strangers)
        socket_destroy(shm, VBUF_OWNER(node, struct shm_socket, link));
    close_listener(shm);
    if (shm->poll_fd >= 0)
        close(shm->poll_fd);
}

/* A peer that has no socket left has ended. The cause is NULL unless it lies with us. */
static void hang_up(struct shm_link *shm, struct shm_socket *socket, const char *cause)
{
    struct shm_peer *peer = socket->peer;
    socket_destroy(shm, socket);
    if (!peer || !vbuf_list_empty(&peer->sockets) || vbuf_list_linked(&peer->ending))
        return;
    peer->conn->room = 0;
    peer->pid = 0; /* it may be somebody else's soon */
    bool unexpected = shm->link.host->events->down(peer->conn);
    peer->cause = cause ? cause : peer->outlet ? ENDED : UNANSWERED;
    peer->ends_at = shm->link.host->now + (unexpected && !peer->conn->parting ? VBUF_GRACE_MS : 0);
    vbuf_list_append(&shm->endings, &peer->ending);
}

static struct shm_peer *peer_for(struct shm_link *shm, struct vbuf_conn *conn)
{
    if (conn->state)
        return conn->state;
    uint32_t index = 0;
    while (index < SHM_MAX_PEERS && shm->peers[index])
        index++;
    struct shm_peer *peer = index < SHM_MAX_PEERS ? calloc(1, sizeof *peer) : NULL;
    if (!peer || !shm_alloc(&shm->link, &peer->block, sizeof *peer->inlet, VBUF_ESSENTIAL)) {
        free(peer);
        return NULL;
    }
    peer->conn = conn;
    peer->index = index;
    peer->inlet = (struct shm_inlet *)peer->block.base;
    vbuf_list_init(&peer->sockets);
    vbuf_list_init(&peer->ending);
    vbuf_list_init(&peer->copying);
    vbuf_list_init(&peer->waiting);
    conn->mailbox = &peer->inlet->mailbox;
    return conn->state = shm->peers[index] = peer;
}

static struct ucred credentials(const struct shm_socket *socket)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(socket->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}

static bool dial(struct shm_link *shm, struct shm_socket *socket)
{
    struct sockaddr_un address;
    socklen_t length = socket_address(socket->peer->conn->card, &address);
    if (connect(socket->fd, (struct sockaddr *)&address, length) != 0)
        return false;
    /* Once the peer has ended anybody may bind its name, and must not get our segment. */
    errno = ECONNREFUSED;
    return socket->dialled = credentials(socket).uid == geteuid() && watch(shm, socket->fd, socket);
}

static bool send_hello(struct shm_link *shm, const struct shm_socket *socket)
{
    const struct vbuf_link_host *host = shm->link.host;
    struct shm_hello hello = {.version = VBUF_WIRE_VERSION,
                              .index = socket->peer->index,
                              .secret = socket->ours ? socket->peer->conn->secret : host->secret,
                              .name = host->config->name,
                              .inlet = socket->peer->block.address,
                              .token = shm->token,
                              .token_address =
                                  host->config->single_copy ? (uintptr_t)&shm->token : 0};
    union rights rights = {.space = {0}};
    rights.header.cmsg_len = CMSG_LEN(sizeof(int));
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&rights.header), &shm->segment_fd, sizeof(int));
    struct msghdr message = {.msg_iov = &(struct iovec){&hello, sizeof hello},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    return sendmsg(socket->fd, &message, MSG_NOSIGNAL) == sizeof hello;
}

/* A full backlog, or too many descriptors in flight, passes. False if the socket is of no use. */
static bool speak(struct shm_link *shm, struct shm_socket *socket)
{
    if ((!socket->ours || socket->dialled || dial(shm, socket)) && send_hello(shm, socket)) {
        socket->greeted = true;
        return true;
    }
    if (errno != EAGAIN && errno != ETOOMANYREFS && errno != ENOBUFS)
        return false;
    vbuf_list_append(&shm->retries, &socket->retry);
    return true;
}

bool shm_connect(struct vbuf_conn *conn)
{
    struct shm_link *shm = shm_link_of(conn->link);
    if (conn->state)
        return true;
    struct shm_peer *peer = peer_for(shm, conn);
    struct shm_socket *socket = peer ? socket_create(shm, new_socket(), &peer->sockets) : NULL;
    if (!socket)
        return false;
    socket->peer = peer;
    socket->ours = true;
    if (!speak(shm, socket))
        hang_up(shm, socket, NULL);
    if (!vbuf_list_empty(&shm->retries))
        vbuf_link_wake(conn->link->host);
    return true;
}

static bool bring_up(struct shm_link *shm, struct shm_socket *socket, const struct shm_hello *hello,
                     int fd)
{
    struct shm_peer *peer = socket->peer;
    struct vbuf_conn *conn = peer->conn;
    if (peer->head)
        return peer->outlet != NULL;
    if (hello->index >= SHM_MAX_PEERS || !shm_segment_attach(peer, fd) ||
        !(peer->outlet = (struct shm_inlet *)shm_map(conn, hello->inlet, sizeof *peer->outlet)))
        return false;
    peer->remote_index = hello->index;
    if (shm->link.host->config->single_copy)
        shm_attach_probe(peer, credentials(socket).pid, hello);
    conn->slots = peer->outlet->slots[0];
    conn->room = UINT32_MAX;
    shm->link.host->events->up(conn, (struct vbuf_greeting){0, 0});
    /* It may have rung before we could listen. */
    shm_ring_bell(shm->head, peer->index);
    return true;
}

static bool admit(struct shm_link *shm, struct shm_socket *socket, const struct shm_hello *hello)
{
    struct vbuf_conn *conn = shm->link.host->events->accept(&shm->link, hello->name);
    socket->peer = conn ? peer_for(shm, conn) : NULL;
    if (!socket->peer)
        return false;
    vbuf_list_remove(&socket->link);
    vbuf_list_append(&socket->peer->sockets, &socket->link);
    return speak(shm, socket);
}

/* After crossed calls the higher name closes its own, once the peer must know of the other. */
static void drop_spare(struct shm_link *shm, struct shm_peer *peer)
{
    struct shm_socket *first = VBUF_OWNER(peer->sockets.next, struct shm_socket, link);
    struct shm_socket *last = VBUF_OWNER(peer->sockets.prev, struct shm_socket, link);
    if (first != last && first->heard && last->heard && last->greeted &&
        shm->link.host->config->name > peer->conn->name)
        socket_destroy(shm, first);
}

static void hear_hello(struct shm_link *shm, struct shm_socket *socket)
{
    struct shm_hello hello;
    union rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){&hello, sizeof hello},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t size = recvmsg(socket->fd, &message, MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN)
        return;
    int fd = -1;
    if (size >= 0 && CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(&rights.header), sizeof fd);

    uint64_t secret = socket->ours ? socket->peer->conn->secret : shm->link.host->secret;
    if (size != sizeof hello || hello.version != VBUF_WIRE_VERSION || hello.secret != secret) {
        shm->link.host->counters->refused_connections += size > 0;
        hang_up(shm, socket, NULL);
    } else if ((socket->ours || admit(shm, socket, &hello)) && bring_up(shm, socket, &hello, fd)) {
        socket->heard = true;
        drop_spare(shm, socket->peer);
    } else {
        hang_up(shm, socket, NO_RESOURCES);
    }
    if (fd >= 0)
        close(fd);
}

static void hear(struct shm_link *shm, struct shm_socket *socket)
{
    char wake;
    if (!socket->heard) {
        hear_hello(shm, socket);
        return;
    }
    ssize_t size = recv(socket->fd, &wake, sizeof wake, 0);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        hang_up(shm, socket, NULL);
}

static void answer_calls(struct shm_link *shm)
{
    int fd = accept4(shm->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    bool was_deaf = shm->deaf;
    shm->deaf = fd < 0 && (errno == EMFILE || errno == ENFILE);
    if (!was_deaf)
        shm->could_answer_at = shm->link.host->now;
    if (shm->deaf && !was_deaf) /* it would wake us without end; each tick tries again */
        epoll_ctl(shm->poll_fd, EPOLL_CTL_DEL, shm->listen_fd, NULL);
    else if (was_deaf && !shm->deaf)
        watch(shm, shm->listen_fd, NULL);
    if (shm->link.host->now - shm->could_answer_at >
        1000 * shm->link.host->config->recovery_timeout)
        close_listener(shm); /* so that callers end with a message */
    struct shm_socket *socket = socket_create(shm, fd, &shm->strangers);
    if (socket && !watch(shm, fd, socket))
        socket_destroy(shm, socket);
}

/* A caller of our own user may just be stopped. Anybody else gets a moment to show the secret. */
static void turn_away_the_silent(struct shm_link *shm)
{
    VBUF_LIST_EACH (node, &shm->strangers) {
        struct shm_socket *socket = VBUF_OWNER(node, struct shm_socket, link);
        if (shm->link.host->now - socket->since > STRANGER_MS &&
            credentials(socket).uid != geteuid())
            socket_destroy(shm, socket);
    }
}

unsigned shm_service(struct vbuf_link *link)
{
    struct shm_link *shm = shm_link_of(link);
    struct epoll_event event;
    /* One at a time, since handling an event may free another's socket. */
    for (int turn = 0; turn < EVENTS && epoll_wait(shm->poll_fd, &event, 1, 0) == 1; turn++)
        if (event.data.ptr)
            hear(shm, event.data.ptr);
        else
            answer_calls(shm);

    if (shm->deaf)
        answer_calls(shm);

    struct vbuf_list retries, *node;
    vbuf_list_move(&retries, &shm->retries);
    while ((node = vbuf_list_pop(&retries)))
        if (!speak(shm, VBUF_OWNER(node, struct shm_socket, retry)))
            hang_up(shm, VBUF_OWNER(node, struct shm_socket, retry), NULL);
    turn_away_the_silent(shm);

    VBUF_LIST_EACH (ending, &shm->endings) {
        struct shm_peer *peer = VBUF_OWNER(ending, struct shm_peer, ending);
        if (link->host->now >= peer->ends_at || peer->conn->parting)
            link->host->events->lost(peer->conn, peer->cause);
    }
    return vbuf_list_empty(&shm->retries) ? VBUF_NEVER : RETRY_MS;
}

void shm_close(struct vbuf_conn *conn)
{
    struct shm_link *shm = shm_link_of(conn->link);
    struct shm_peer *peer = conn->state;
    shm_cancel_transfers(peer);
    VBUF_LIST_EACH (node, &peer->sockets)
        socket_destroy(shm, VBUF_OWNER(node, struct shm_socket, link));
    if (peer->head)
        munmap(peer->head, peer->segment_size);
    vbuf_list_remove(&peer->ending);
    shm_free(conn->link, &peer->block);
    shm->peers[peer->index] = NULL;
    free(peer);
}
