/*
 * Our two abstract Unix sockets. One takes connect requests, each over a connection that lasts only
 * for it. The other takes the empty datagrams that wake the service thread.
 */
#ifndef VBUF_SHM_SOCKET_H
#define VBUF_SHM_SOCKET_H

#include "transport/shm/types.h"

/* A connection from a process of our own user, whose connect data we have yet to read. */
struct shm_incoming {
    struct vbuf_list node;
    int fd;
    pid_t pid;
    uint64_t since;
    struct vbuf_unshared unshared;
};

bool shm_listen(struct shm_link *shm);
void shm_close_listener(struct shm_link *shm);
void shm_stop_listening(struct shm_link *shm);

/* These three return 0 or an errno, of which ECONNREFUSED means that the process has ended. */
/* With no connect data it only finds out whether the process is there. */
int shm_send_connect_data(const struct shm_link *shm, uint64_t socket,
                          const struct shm_connect_data *connect_data);
int shm_accept(struct shm_link *shm);
/* The caller closes *segment_fd unless it is -1. After EAGAIN or EMFILE it may try again. */
int shm_read_connect_data(const struct shm_incoming *incoming,
                          struct shm_connect_data *connect_data, int *segment_fd);
void shm_close_incoming(struct shm_incoming *incoming);

void shm_wake(const struct shm_link *shm, const struct shm_peer *peer);
void shm_take_wakes(const struct shm_link *shm);

#endif
