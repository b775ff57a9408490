/*
 * Gets and puts by cross-memory attach. A large one becomes a job in the peer's inbox, so that the
 * peer copies a share if it is inside MPI. If it is not, we claim every part ourselves, or for an
 * urgent job wake its service thread.
 */
#ifndef VBUF_SHM_CMA_H
#define VBUF_SHM_CMA_H

#include "transport/shm/types.h"

/* Sets peer->pid if we can read the token there. */
void shm_cma_probe(struct shm_peer *peer, pid_t pid, const struct shm_connect_data *connect_data);
enum vbuf_lane_state shm_find_lane(struct vbuf_conn *conn, const struct vbuf_key *key, bool stripe,
                                   struct vbuf_lane *lane);
void shm_transfer(struct vbuf_conn *conn, const struct vbuf_lane *lane, struct vbuf_rdma *rdma);
bool shm_copy_now(struct vbuf_conn *conn, const struct vbuf_rdma *rdma);
/* After a doorbell: the peer may have posted jobs for us to help with. */
void shm_check_jobs(struct shm_link *shm, struct shm_peer *peer);
/* Copies a part for each peer that has jobs, and returns how much got done. */
int shm_copy(struct shm_link *shm, bool is_serving);
/* For the service thread: in how many ms it is to look for the end of a part that a peer copies. */
unsigned shm_await_helpers(struct shm_link *shm);
void shm_cancel_transfers(struct shm_peer *peer);

#endif
