/* A request of Open MPI's around one of the engine's: made, started, completed and recycled. */
#ifndef VBUF_OMPI_PML_REQUEST_H
#define VBUF_OMPI_PML_REQUEST_H

#include "ompi/pml/pml.h"

#pragma GCC visibility push(hidden)

extern opal_free_list_t pml_vbuf_requests;
extern struct vbuf_lock pml_vbuf_requests_lock;

int pml_vbuf_requests_start(void);
void pml_vbuf_requests_stop(void);
/* The module's pml_start. */
int pml_vbuf_start(size_t count, ompi_request_t **requests);
/* Frees the request if the heap is exhausted. */
bool pml_vbuf_request_convert(struct pml_vbuf_request *request, const void *buffer, size_t count,
                              ompi_datatype_t *datatype);
/* The engine's callback, and also for a start that was over at once. */
void pml_vbuf_request_done(struct vbuf_request *finished);
/* Waits for a request of a blocking call, and frees it. */
int pml_vbuf_request_wait(struct pml_vbuf_request *request, ompi_status_public_t *status);

#pragma GCC visibility pop

/* Open MPI's lock-free list would cost an atomic operation, and our lock usually takes none. */
VBUF_INLINE struct pml_vbuf_request *pml_vbuf_request_take(void)
{
    bool has_threads = opal_using_threads();
    if (has_threads)
        vbuf_lock_by_exchange(&pml_vbuf_requests_lock);
    opal_free_list_item_t *item = opal_free_list_get_st(&pml_vbuf_requests);
    if (has_threads)
        vbuf_unlock_exchanged(&pml_vbuf_requests_lock);
    return (struct pml_vbuf_request *)item;
}

/* An inactive request, which sends if there is a peer. NULL if the heap is exhausted. */
VBUF_INLINE struct pml_vbuf_request *
pml_vbuf_request_make(const void *buffer, size_t count, ompi_datatype_t *datatype,
                      struct vbuf_peer *peer, struct vbuf_envelope envelope,
                      ompi_communicator_t *comm, bool persistent)
{
    struct pml_vbuf_request *request = pml_vbuf_request_take();
    if (VBUF_UNLIKELY(!request))
        return NULL;
    OMPI_REQUEST_INIT(&request->base, persistent)
    OBJ_RETAIN(comm);
    request->base.req_mpi_object.comm = comm;
    vbuf_envelope_store(&request->envelope, envelope);
    vbuf_envelope_store(&request->engine.match.envelope, envelope);
    request->holders = 1;
    request->peer = peer;
    request->engine.buffer = pml_vbuf_first_byte(buffer, datatype);
    request->engine.size = count * datatype->super.size;
    request->engine.is_awaited = false;
    return pml_vbuf_is_plain(datatype, count) ||
                   pml_vbuf_request_convert(request, buffer, count, datatype)
               ? request
               : NULL;
}

/* Before each start. A new request is nobody else's yet. */
VBUF_INLINE void pml_vbuf_request_activate(struct pml_vbuf_request *request, bool is_new)
{
    request->base.req_complete = REQUEST_PENDING;
    request->base.req_state = OMPI_REQUEST_ACTIVE;
    request->base.req_status.MPI_ERROR = MPI_SUCCESS;
    request->base.req_status._cancelled = 0;
    if (is_new)
        request->holders = 2;
    else
        OPAL_THREAD_ADD_FETCH32(&request->holders, 1);
}

/* Fills in all but the error, which it returns. A message that was cut off counts as far as it
 * came. */
VBUF_INLINE int pml_vbuf_receive_status(const struct vbuf_request *receive,
                                        ompi_status_public_t *status)
{
    if (status != MPI_STATUS_IGNORE) {
        status->MPI_SOURCE = receive->match.envelope.source;
        status->MPI_TAG = receive->match.envelope.tag;
        status->_ucount = vbuf_min(receive->length, receive->size);
        status->_cancelled = 0;
    }
    if (VBUF_UNLIKELY(receive->failed))
        return MPI_ERR_INTERN;
    return VBUF_UNLIKELY(receive->length > receive->size) ? MPI_ERR_TRUNCATE : MPI_SUCCESS;
}

#endif
