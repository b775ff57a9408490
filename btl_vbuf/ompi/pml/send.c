/* Sends in every mode: at once if the ring has room, and otherwise as a request. */
#include "ompi/pml/wait.h"

#include "ompi/mca/pml/base/pml_base_bsend.h"

#include <stdlib.h>

#if OMPI_MAJOR_VERSION >= 6
#define BSEND_ALLOC(comm, size) mca_pml_base_bsend_request_alloc_buf(comm, size)
#define BSEND_FREE(comm, buffer) mca_pml_base_bsend_request_free(comm, buffer)
#else
#define BSEND_ALLOC(comm, size) mca_pml_base_bsend_request_alloc_buf(size)
#define BSEND_FREE(comm, buffer) mca_pml_base_bsend_request_free(buffer)
#endif

/* Up to here, packing a blocking send on the stack costs less than a request that packs it. */
enum { LARGEST_PACKED = 1024 };
/* ob1 over TCP needs no attached buffer up to here, so programs get by with too small a one. */
enum { LARGEST_UNATTACHED = 64 * 1024 };

VBUF_INLINE struct vbuf_envelope envelope_of(const ompi_communicator_t *comm, int tag)
{
    return (struct vbuf_envelope){comm->c_my_rank, tag, pml_vbuf_context_id(comm)};
}

/* NULL if nothing reaches it. */
VBUF_INLINE struct vbuf_peer *peer_at(ompi_communicator_t *comm, int rank)
{
    struct vbuf_peer **peer = &pml_vbuf_peers[pml_vbuf_context_id(comm)][rank];
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    if (VBUF_UNLIKELY(!*peer))
        *peer = pml_vbuf_find_peer(ompi_comm_peer_lookup(comm, rank));
    return *peer;
}

static void start(struct pml_vbuf_request *request)
{
    request->engine.synchronous = request->mode == MCA_PML_BASE_SEND_SYNCHRONOUS;
    if (vbuf_tagged_send(request->peer, &request->engine))
        pml_vbuf_request_done(&request->engine);
    pml_vbuf_relay_if_any();
}

/* A failed allocation makes progress, which may free room. */
static bool allocate_copy(struct pml_vbuf_request *request)
{
    size_t size = request->engine.size;
    char *bytes = NULL;
    for (int tries = 2; !bytes && tries; tries--)
        bytes = BSEND_ALLOC(request->base.req_mpi_object.comm, size);
    if (bytes)
        request->copy = PML_VBUF_COPY_ATTACHED;
    else if (size <= LARGEST_UNATTACHED && (bytes = malloc(size)))
        request->copy = PML_VBUF_COPY_ON_HEAP;
    request->engine.buffer = bytes;
    return bytes != NULL;
}

void pml_vbuf_free_copy(struct pml_vbuf_request *request)
{
    if (request->copy == PML_VBUF_COPY_ATTACHED)
        BSEND_FREE(request->base.req_mpi_object.comm, request->engine.buffer);
    else
        free(request->engine.buffer);
    request->copy = PML_VBUF_NO_COPY;
}

/* The copy goes by a request of its own. */
static int send_copy(struct pml_vbuf_request *request)
{
    size_t size = request->engine.size;
    struct pml_vbuf_request *copy =
        pml_vbuf_request_make(NULL, size, MPI_BYTE, request->peer, request->envelope,
                              request->base.req_mpi_object.comm, false);
    if (!copy)
        return OMPI_ERR_OUT_OF_RESOURCE;
    bool has_room = !size || allocate_copy(copy);
    if (size && has_room && request->datatype)
        request->engine.convert(&request->engine, copy->engine.buffer, size);
    else if (size && has_room)
        memcpy(copy->engine.buffer, request->engine.buffer, size);
    if (has_room) {
        copy->mode = MCA_PML_BASE_SEND_STANDARD;
        pml_vbuf_request_activate(copy, true);
        start(copy);
    }
    ompi_request_free(&(ompi_request_t *){&copy->base});
    return has_room ? OMPI_SUCCESS : OMPI_ERR_BUFFER;
}

int pml_vbuf_start_send(struct pml_vbuf_request *request)
{
    int result = OMPI_SUCCESS;
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    if (request->mode == MCA_PML_BASE_SEND_SYNCHRONOUS || request->datatype ||
        !vbuf_tagged_try_send(request->peer, request->envelope, request->engine.buffer,
                              request->engine.size)) {
        if (request->mode != MCA_PML_BASE_SEND_BUFFERED) {
            start(request);
            return OMPI_SUCCESS;
        }
        result = send_copy(request);
    }
    request->engine.failed = false;
    pml_vbuf_request_done(&request->engine);
    return result;
}

static int make(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, bool persistent,
                struct pml_vbuf_request **made)
{
    struct vbuf_peer *peer = peer_at(comm, rank);
    if (!peer)
        return OMPI_ERR_UNREACH;
    *made = pml_vbuf_request_make(buffer, count, datatype, peer, envelope_of(comm, tag), comm,
                                  persistent);
    if (!*made)
        return OMPI_ERR_OUT_OF_RESOURCE;
    (*made)->mode = mode;
    return OMPI_SUCCESS;
}

static int isend_init(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                      int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                      ompi_request_t **request)
{
    struct pml_vbuf_request *made = NULL;
    if (!pml_vbuf_has(comm))
        return pml_vbuf_ob1.pml_isend_init(buffer, count, datatype, rank, tag, mode, comm, request);
    int result = make(buffer, count, datatype, rank, tag, mode, comm, true, &made);
    *request = made ? &made->base : MPI_REQUEST_NULL;
    return result;
}

/* Blocking if there is no place for the request. */
static int send_by_request(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                           int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                           ompi_request_t **request)
{
    struct pml_vbuf_request *made;
    int result = make(buffer, count, datatype, rank, tag, mode, comm, false, &made);
    if (result != OMPI_SUCCESS)
        return result;
    made->engine.is_awaited = !request;
    pml_vbuf_request_activate(made, true);
    if (mode == MCA_PML_BASE_SEND_BUFFERED)
        result = pml_vbuf_start_send(made);
    else
        start(made);
    if (request && result == OMPI_SUCCESS) {
        *request = &made->base;
        return OMPI_SUCCESS;
    }
    /* A program that only sends has to hear of credit and throttling too. */
    if (!request)
        pml_vbuf_progress();
    int error = pml_vbuf_request_wait(made, MPI_STATUS_IGNORE);
    return result != OMPI_SUCCESS ? result : error;
}

VBUF_INLINE bool sends_at_once(const void *buffer, size_t count, ompi_datatype_t *datatype,
                               struct vbuf_peer *peer, int tag, mca_pml_base_send_mode_t mode,
                               const ompi_communicator_t *comm)
{
    return peer && mode != MCA_PML_BASE_SEND_SYNCHRONOUS && pml_vbuf_is_plain(datatype, count) &&
           vbuf_tagged_try_send(peer, envelope_of(comm, tag), pml_vbuf_first_byte(buffer, datatype),
                                count * datatype->super.size);
}

VBUF_INLINE int send_and_wait(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                              int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    struct vbuf_peer *peer = peer_at(comm, rank);
    if (sends_at_once(buffer, count, datatype, peer, tag, mode, comm))
        return OMPI_SUCCESS;
    if (!peer || mode == MCA_PML_BASE_SEND_BUFFERED || !pml_vbuf_is_plain(datatype, count) ||
        opal_using_threads())
        return send_by_request(buffer, count, datatype, rank, tag, mode, comm, NULL);

    struct vbuf_request send;
    send.buffer = pml_vbuf_first_byte(buffer, datatype);
    send.size = count * datatype->super.size;
    send.convert = NULL;
    send.done = NULL;
    send.synchronous = mode == MCA_PML_BASE_SEND_SYNCHRONOUS;
    send.is_awaited = true;
    send.match.envelope = envelope_of(comm, tag);
    if (vbuf_tagged_send(peer, &send))
        pml_vbuf_progress();
    else
        pml_vbuf_wait(&send);
    return send.failed ? MPI_ERR_INTERN : OMPI_SUCCESS;
}

static __attribute__((noinline)) int send_packed(const void *buffer, size_t count,
                                                 ompi_datatype_t *datatype, int rank, int tag,
                                                 mca_pml_base_send_mode_t mode,
                                                 ompi_communicator_t *comm)
{
    char packed[LARGEST_PACKED];
    struct pml_vbuf_strided strided;
    size_t size = count * datatype->super.size;
    int result = OMPI_SUCCESS;
    if (pml_vbuf_strided_init(&strided, buffer, count, &datatype->super))
        pml_vbuf_strided_copy(&strided, packed, size, true);
    else
        result = ompi_datatype_sndrcv(buffer, (int)count, datatype, packed, (int)size, MPI_PACKED);
    return result == OMPI_SUCCESS ? send_and_wait(packed, size, MPI_BYTE, rank, tag, mode, comm)
                                  : result;
}

static __attribute__((noinline)) int send_any(const void *buffer, size_t count,
                                              ompi_datatype_t *datatype, int rank, int tag,
                                              mca_pml_base_send_mode_t mode,
                                              ompi_communicator_t *comm)
{
    if (!pml_vbuf_has(comm))
        return pml_vbuf_ob1.pml_send(buffer, count, datatype, rank, tag, mode, comm);
    if (!pml_vbuf_is_plain(datatype, count) && count * datatype->super.size <= LARGEST_PACKED)
        return send_packed(buffer, count, datatype, rank, tag, mode, comm);
    return send_and_wait(buffer, count, datatype, rank, tag, mode, comm);
}

static __attribute__((noinline)) int isend_any(const void *buffer, size_t count,
                                               ompi_datatype_t *datatype, int rank, int tag,
                                               mca_pml_base_send_mode_t mode,
                                               ompi_communicator_t *comm, ompi_request_t **request)
{
    if (!pml_vbuf_has(comm))
        return pml_vbuf_ob1.pml_isend(buffer, count, datatype, rank, tag, mode, comm, request);
    if (!sends_at_once(buffer, count, datatype, peer_at(comm, rank), tag, mode, comm))
        return send_by_request(buffer, count, datatype, rank, tag, mode, comm, request);
    *request = &ompi_request_empty;
    return OMPI_SUCCESS;
}

/* The peer, with the line begun, if the message fits one cache line of its ring. */
VBUF_INLINE struct vbuf_peer *begin_line(size_t size, const ompi_datatype_t *datatype, int rank,
                                         mca_pml_base_send_mode_t mode,
                                         const ompi_communicator_t *comm)
{
    struct vbuf_peer **peers = pml_vbuf_peers[pml_vbuf_context_id(comm)];
    return peers && peers[rank] && size - 1 < VBUF_TAGGED_LINE &&
                   datatype->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS &&
                   mode != MCA_PML_BASE_SEND_SYNCHRONOUS &&
                   !(OMPI_MAJOR_VERSION >= 5 && opal_using_threads()) &&
                   vbuf_line_begin(peers[rank])
               ? peers[rank]
               : NULL;
}

static int blocking_send(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                         int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    size_t size = count * datatype->super.size;
    struct vbuf_peer *peer = begin_line(size, datatype, rank, mode, comm);
    if (!peer)
        return send_any(buffer, count, datatype, rank, tag, mode, comm);
    return vbuf_tagged_line_send(peer, envelope_of(comm, tag),
                                 pml_vbuf_first_byte(buffer, datatype), size);
}

static int isend(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                 mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **request)
{
    size_t size = count * datatype->super.size;
    struct vbuf_peer *peer = begin_line(size, datatype, rank, mode, comm);
    if (!peer)
        return isend_any(buffer, count, datatype, rank, tag, mode, comm, request);
    *request = &ompi_request_empty;
    return vbuf_tagged_line_send(peer, envelope_of(comm, tag),
                                 pml_vbuf_first_byte(buffer, datatype), size);
}

void pml_vbuf_offer_sends(mca_pml_base_module_t *module)
{
    module->pml_send = blocking_send;
    module->pml_isend = isend;
    module->pml_isend_init = isend_init;
}
