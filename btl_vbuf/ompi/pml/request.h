/* A request of Open MPI's around one of the engine's: made, started, completed and recycled. */
#ifndef VBUF_OMPI_PML_REQUEST_H
#define VBUF_OMPI_PML_REQUEST_H

#include "ompi/pml/pml.h"

#pragma GCC visibility push(hidden)

extern opal_free_list_t pml_vbuf_requests; /* makes them, and gets them back only at the end */
extern struct pml_vbuf_request *pml_vbuf_spare_requests;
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
/* Lets go of one hold. The last recycles it. */
void pml_vbuf_request_release(struct pml_vbuf_request *request);

#pragma GCC visibility pop

/* Open MPI's lock-free list would cost an atomic operation, and our lock usually takes none. */
VBUF_INLINE struct pml_vbuf_request *pml_vbuf_request_take(void)
{
    bool has_threads = opal_using_threads();
    if (has_threads)
        vbuf_lock_by_exchange(&pml_vbuf_requests_lock);
    struct pml_vbuf_request *request = pml_vbuf_spare_requests;
    if (VBUF_LIKELY(request))
        pml_vbuf_spare_requests = request->next_spare;
    else
        request = (struct pml_vbuf_request *)opal_free_list_get_st(&pml_vbuf_requests);
    if (has_threads)
        vbuf_unlock_exchanged(&pml_vbuf_requests_lock);
    return request;
}

/* What every request has, as for a plain buffer. */
VBUF_INLINE void pml_vbuf_request_init(struct pml_vbuf_request *request, const void *buffer,
                                       size_t count, const ompi_datatype_t *datatype,
                                       struct vbuf_peer *peer, struct vbuf_envelope envelope,
                                       ompi_communicator_t *comm, bool persistent)
{
    OBJ_RETAIN(comm);
    request->engine.buffer = pml_vbuf_first_byte(buffer, datatype);
    request->engine.size = count * datatype->super.size;
    request->engine.is_awaited = false;
    vbuf_envelope_store(&request->engine.match.envelope, envelope);
    request->peer = peer;
    OMPI_REQUEST_INIT(&request->base, persistent)
    request->base.req_mpi_object.comm = comm;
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
    pml_vbuf_request_init(request, buffer, count, datatype, peer, envelope, comm, persistent);
    vbuf_envelope_store(&request->envelope, envelope);
    request->holders = 1;
    return pml_vbuf_is_plain(datatype, count) ||
                   pml_vbuf_request_convert(request, buffer, count, datatype)
               ? request
               : NULL;
}

VBUF_INLINE void pml_vbuf_keep_spare(struct pml_vbuf_request *request)
{
    request->next_spare = pml_vbuf_spare_requests;
    pml_vbuf_spare_requests = request;
}

/* The user's hold. Usually it is the last, and nothing else ends with it, which needs no call. */
VBUF_INLINE void pml_vbuf_request_free(struct pml_vbuf_request *request)
{
    opal_object_t *comm = (opal_object_t *)request->base.req_mpi_object.comm;
    if (VBUF_UNLIKELY(opal_using_threads() || request->holders != 1 || request->datatype ||
                      request->base.req_f_to_c_index != MPI_UNDEFINED ||
                      comm->obj_reference_count == 1)) {
        pml_vbuf_request_release(request);
        return;
    }
    OPAL_THREAD_ADD_FETCH32(&comm->obj_reference_count, -1);
    request->base.req_state = OMPI_REQUEST_INVALID;
    pml_vbuf_keep_spare(request);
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
