#include "ompi/pml/request.h"

#include <stdlib.h>

enum { REQUESTS_AT_A_TIME = 64 };

opal_free_list_t pml_vbuf_requests;
struct pml_vbuf_request *pml_vbuf_spare_requests;
struct vbuf_lock pml_vbuf_requests_lock;

static struct pml_vbuf_request *request_of(struct vbuf_request *engine)
{
    return VBUF_OWNER(engine, struct pml_vbuf_request, engine);
}

static size_t convert(struct vbuf_request *engine, void *bytes, size_t size)
{
    struct pml_vbuf_request *request = request_of(engine);
    (request->peer ? opal_convertor_pack : opal_convertor_unpack)(
        &request->packing->convertor, &(struct iovec){bytes, size}, &(uint32_t){1}, &size);
    return size;
}

static size_t convert_strided(struct vbuf_request *engine, void *bytes, size_t size)
{
    struct pml_vbuf_request *request = request_of(engine);
    pml_vbuf_strided_copy(&request->packing->strided, bytes, size, request->peer != NULL);
    return size;
}

static void stop_converting(struct pml_vbuf_request *request)
{
    opal_convertor_cleanup(&request->packing->convertor);
    OMPI_DATATYPE_RELEASE(request->datatype);
    request->datatype = NULL;
    request->engine.convert = NULL;
}

static __attribute__((noinline)) void recycle(struct pml_vbuf_request *request)
{
    ompi_communicator_t *comm = request->base.req_mpi_object.comm;
    if (VBUF_UNLIKELY(request->datatype))
        stop_converting(request);
    OMPI_REQUEST_FINI(&request->base)
    bool has_threads = opal_using_threads();
    if (has_threads)
        vbuf_lock_by_exchange(&pml_vbuf_requests_lock);
    pml_vbuf_keep_spare(request);
    if (has_threads)
        vbuf_unlock_exchanged(&pml_vbuf_requests_lock);
    OBJ_RELEASE(comm);
}

bool pml_vbuf_request_convert(struct pml_vbuf_request *request, const void *buffer, size_t count,
                              ompi_datatype_t *datatype)
{
    if (!request->packing && (request->packing = malloc(sizeof *request->packing)))
        OBJ_CONSTRUCT(&request->packing->convertor, opal_convertor_t);
    struct pml_vbuf_packing *packing = request->packing;
    if (!packing) {
        recycle(request);
        return false;
    }
    OMPI_DATATYPE_RETAIN(datatype);
    packing->buffer = buffer;
    packing->count = count;
    request->datatype = datatype;
    request->engine.convert = convert_strided;
    if (pml_vbuf_strided_init(&packing->strided, buffer, count, &datatype->super))
        return true;
    request->engine.convert = convert;
    if (request->peer)
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &datatype->super, count,
                                                 buffer, 0, &packing->convertor);
    else
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &datatype->super, count,
                                                 buffer, 0, &packing->convertor);
    return true;
}

/* A sole holder needs no atomic operation. */
VBUF_INLINE void release(struct pml_vbuf_request *request)
{
    if (request->holders == 1)
        opal_atomic_rmb();
    else if (OPAL_THREAD_ADD_FETCH32(&request->holders, -1))
        return;
    recycle(request);
}

void pml_vbuf_request_release(struct pml_vbuf_request *request)
{
    release(request);
}

static int free_request(ompi_request_t **request)
{
    struct pml_vbuf_request *ours = (struct pml_vbuf_request *)*request;
    *request = MPI_REQUEST_NULL;
    pml_vbuf_request_free(ours);
    return OMPI_SUCCESS;
}

/* Its own callback may free it or start it again, so we keep our hold until that has returned. */
VBUF_INLINE void complete(struct pml_vbuf_request *request)
{
    ompi_request_complete(&request->base, true);
    release(request);
}

static __attribute__((noinline)) void complete_any(struct vbuf_request *finished)
{
    struct pml_vbuf_request *request = request_of(finished);
    ompi_status_public_t *status = &request->base.req_status;
    if (!request->peer) {
        status->MPI_ERROR = pml_vbuf_receive_status(finished, status);
    } else {
        status->MPI_SOURCE = request->envelope.source;
        status->MPI_TAG = request->envelope.tag;
        status->_ucount = finished->size;
        status->MPI_ERROR = finished->failed ? MPI_ERR_INTERN : MPI_SUCCESS;
        if (request->copy)
            pml_vbuf_free_copy(request);
    }
    complete(request);
}

/* For a receive with no callback. It takes one atomic operation less than Open MPI 4's own way. */
static void complete_receive(struct pml_vbuf_request *request)
{
    ompi_request_t *base = &request->base;
    int error = base->req_status.MPI_ERROR =
        pml_vbuf_receive_status(&request->engine, &base->req_status);
    void *waiter = (void *)base->req_complete;
    if (opal_using_threads())
        waiter =
            (void *)__atomic_exchange_n(&base->req_complete, REQUEST_COMPLETED, __ATOMIC_ACQ_REL);
    else
        base->req_complete = REQUEST_COMPLETED;
    if (waiter != REQUEST_PENDING)
        wait_sync_update(waiter, 1, error);
}

static __attribute__((noinline)) bool tell_waiter(void *waiter)
{
    wait_sync_update(waiter, 1, MPI_SUCCESS);
    return true;
}

/* The common case: a receive that the program's one thread still holds. Its start cleared the rest.
 */
static bool try_done(struct vbuf_request *finished)
{
    struct pml_vbuf_request *request = request_of(finished);
    ompi_request_t *base = &request->base;
    if (VBUF_UNLIKELY(base->req_complete_cb || request->holders != 2 || opal_using_threads()))
        return false;
    void *waiter = (void *)base->req_complete;
    request->holders = 1;
    base->req_status.MPI_SOURCE = finished->match.envelope.source;
    base->req_status.MPI_TAG = finished->match.envelope.tag;
    base->req_status._ucount = finished->length;
    base->req_complete = REQUEST_COMPLETED;
    return VBUF_LIKELY(waiter == REQUEST_PENDING) || tell_waiter(waiter);
}

void pml_vbuf_request_done(struct vbuf_request *finished)
{
    struct pml_vbuf_request *request = request_of(finished);
    if (request->peer || request->base.req_complete_cb) {
        complete_any(finished);
        return;
    }
    complete_receive(request);
    release(request);
}

/* Sends, and receives that have been matched, run to their end. */
static int cancel(ompi_request_t *request, int flag)
{
    struct pml_vbuf_request *ours = (struct pml_vbuf_request *)request;
    (void)flag;
    if (ours->peer || REQUEST_COMPLETE(request) ||
        !vbuf_tagged_cancel(pml_vbuf_engine(), &ours->engine))
        return OMPI_SUCCESS;
    request->req_status = ompi_status_empty;
    request->req_status._cancelled = 1;
    complete(ours);
    return OMPI_SUCCESS;
}

/* Open MPI's partitioned sends may start one again that is under way. That then runs on alone. */
static bool replace_send(ompi_request_t **handle)
{
    struct pml_vbuf_request *old = (struct pml_vbuf_request *)*handle;
    struct pml_vbuf_request *send =
        pml_vbuf_request_make(old->datatype ? old->packing->buffer : old->engine.buffer,
                              old->datatype ? old->packing->count : old->engine.size,
                              old->datatype ? old->datatype : MPI_BYTE, old->peer, old->envelope,
                              old->base.req_mpi_object.comm, true);
    if (!send)
        return false;
    send->mode = old->mode;
    *handle = &send->base;
    release(old);
    return true;
}

static int restart(ompi_request_t **handle)
{
    if (((struct pml_vbuf_request *)*handle)->peer && VBUF_UNLIKELY(!REQUEST_COMPLETE(*handle)) &&
        !replace_send(handle))
        return OMPI_ERR_OUT_OF_RESOURCE;
    struct pml_vbuf_request *request = (struct pml_vbuf_request *)*handle;
    request->engine.match.envelope = request->envelope;
    if (request->engine.convert == convert_strided)
        request->packing->strided.done = 0;
    else if (request->engine.convert == convert)
        opal_convertor_set_position(&request->packing->convertor, &(size_t){0});
    pml_vbuf_request_activate(request, false);
    if (request->peer)
        return pml_vbuf_start_send(request);
    pml_vbuf_start_receive(request);
    return OMPI_SUCCESS;
}

/* Collectives call this for any request, also for those of ob1. */
int pml_vbuf_start(size_t count, ompi_request_t **requests)
{
    int result = OMPI_SUCCESS;
    for (size_t i = 0; i < count && result == OMPI_SUCCESS; i++)
        if (requests[i] && requests[i]->req_type == OMPI_REQUEST_PML)
            result = requests[i]->req_start == pml_vbuf_start
                         ? restart(&requests[i])
                         : pml_vbuf_ob1.pml_start(1, &requests[i]);
    return result;
}

static void construct(struct pml_vbuf_request *request)
{
    request->base.req_type = OMPI_REQUEST_PML;
    request->base.req_start = pml_vbuf_start;
    request->base.req_free = free_request;
    request->base.req_cancel = cancel;
    request->datatype = NULL;
    request->copy = PML_VBUF_NO_COPY;
    request->engine.convert = NULL;
    request->engine.done = pml_vbuf_request_done;
    request->engine.try_done = try_done;
    request->packing = NULL;
}

static void destruct(struct pml_vbuf_request *request)
{
    if (request->packing)
        OBJ_DESTRUCT(&request->packing->convertor);
    free(request->packing);
}

typedef struct pml_vbuf_request pml_vbuf_request_t;
static OBJ_CLASS_INSTANCE(pml_vbuf_request_t, ompi_request_t, construct, destruct);

int pml_vbuf_requests_start(void)
{
    vbuf_lock_init(&pml_vbuf_requests_lock, true);
    OBJ_CONSTRUCT(&pml_vbuf_requests, opal_free_list_t);
    return opal_free_list_init(&pml_vbuf_requests, sizeof(struct pml_vbuf_request), VBUF_LINE,
                               OBJ_CLASS(pml_vbuf_request_t), 0, 0, 0, -1, REQUESTS_AT_A_TIME, NULL,
                               0, NULL, NULL, NULL);
}

void pml_vbuf_requests_stop(void)
{
    for (; pml_vbuf_spare_requests; pml_vbuf_spare_requests = pml_vbuf_spare_requests->next_spare)
        opal_free_list_return_st(&pml_vbuf_requests, &pml_vbuf_spare_requests->base.super);
    OBJ_DESTRUCT(&pml_vbuf_requests);
    vbuf_lock_destroy(&pml_vbuf_requests_lock);
}
