/* A peer's record, and its end: in good order by a flag in the inbox, or by a mutex left behind. */
#ifndef VBUF_SHM_PEER_H
#define VBUF_SHM_PEER_H

#include "transport/shm/types.h"

#define SHM_UNANSWERED \
    "it does not take our call: its process has ended, or has no descriptors left (ulimit -n)"

struct shm_peer *shm_peer_create(struct shm_link *shm, struct vbuf_conn *conn, uint64_t socket,
                                 enum shm_connect_kind our_kind);
/* The engine hears of it at the next service call, or after a grace if it comes unannounced. */
void shm_peer_down(struct shm_peer *peer, const char *cause);
/* Finds the peers that have ended, and reports those whose grace is over. */
unsigned shm_check_peers(struct shm_link *shm);
void shm_peer_close(struct vbuf_conn *conn);

#endif
