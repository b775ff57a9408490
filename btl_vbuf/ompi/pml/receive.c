/* Receives and probes. */
#include "ompi/pml/wait.h"

#include "ompi/message/message.h"

VBUF_INLINE struct vbuf_envelope pattern_of(const ompi_communicator_t *comm, int rank, int tag)
{
    return (struct vbuf_envelope){rank, tag, pml_vbuf_context_id(comm)};
}

VBUF_INLINE void start(struct pml_vbuf_request *request)
{
    if (vbuf_tagged_receive(pml_vbuf_engine(), &request->engine))
        pml_vbuf_request_done(&request->engine);
    pml_vbuf_relay_if_any();
}

/* osc/pt2pt applies its messages in the order of their callbacks, and earlier ones may be due. */
void pml_vbuf_start_receive(struct pml_vbuf_request *request)
{
    if (!request->base.req_complete_cb)
        start(request);
    else if (vbuf_tagged_receive(pml_vbuf_engine(), &request->engine))
        vbuf_tagged_call_back_in_turn(btl_vbuf.context, &request->engine);
}

static int irecv_init(void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                      ompi_communicator_t *comm, ompi_request_t **request)
{
    if (!pml_vbuf_has(comm))
        return pml_vbuf_ob1.pml_irecv_init(buffer, count, datatype, rank, tag, comm, request);
    *request = (ompi_request_t *)pml_vbuf_request_make(buffer, count, datatype, NULL,
                                                       pattern_of(comm, rank, tag), comm, true);
    return *request ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}

static __attribute__((noinline)) int irecv_any(void *buffer, size_t count,
                                               ompi_datatype_t *datatype, int rank, int tag,
                                               ompi_communicator_t *comm, ompi_request_t **request)
{
    if (!pml_vbuf_has(comm))
        return pml_vbuf_ob1.pml_irecv(buffer, count, datatype, rank, tag, comm, request);
    struct pml_vbuf_request *made = pml_vbuf_request_make(buffer, count, datatype, NULL,
                                                          pattern_of(comm, rank, tag), comm, false);
    if (VBUF_UNLIKELY(!made))
        return OMPI_ERR_OUT_OF_RESOURCE;
    *request = &made->base;
    pml_vbuf_request_activate(made, true);
    start(made);
    return OMPI_SUCCESS;
}

/* The common case needs no call: one thread, a plain buffer, and no message ahead of it. */
static int irecv(void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                 ompi_communicator_t *comm, ompi_request_t **request)
{
    struct vbuf_context *context = btl_vbuf.context;
    struct pml_vbuf_request *made;
    pml_vbuf_note_receive(tag);
    if (VBUF_UNLIKELY(opal_using_threads() || !pml_vbuf_has(comm) ||
                      !(datatype->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
                      !(made = pml_vbuf_spare_requests) || !vbuf_tagged_post_begin(context)))
        return irecv_any(buffer, count, datatype, rank, tag, comm, request);
    pml_vbuf_spare_requests = made->next_spare;
    pml_vbuf_request_init(made, buffer, count, datatype, NULL, pattern_of(comm, rank, tag), comm,
                          false);
    pml_vbuf_request_activate(made, true);
    *request = &made->base;
    vbuf_tagged_post(context, &made->engine);
    return OMPI_SUCCESS;
}

static __attribute__((noinline)) int receive_any(void *buffer, size_t count,
                                                 ompi_datatype_t *datatype, int rank, int tag,
                                                 ompi_communicator_t *comm,
                                                 ompi_status_public_t *status)
{
    if (!pml_vbuf_has(comm))
        return pml_vbuf_ob1.pml_recv(buffer, count, datatype, rank, tag, comm, status);
    struct pml_vbuf_request *made = pml_vbuf_request_make(buffer, count, datatype, NULL,
                                                          pattern_of(comm, rank, tag), comm, false);
    if (!made)
        return OMPI_ERR_OUT_OF_RESOURCE;
    made->engine.is_awaited = true;
    pml_vbuf_request_activate(made, true);
    start(made);
    return pml_vbuf_request_wait(made, status);
}

/* With one thread and a plain buffer, the engine's request on the stack is all that it takes. */
static int blocking_receive(void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                            int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    if (VBUF_UNLIKELY(!pml_vbuf_has(comm) || !pml_vbuf_is_plain(datatype, count) ||
                      opal_using_threads()))
        return receive_any(buffer, count, datatype, rank, tag, comm, status);
    struct vbuf_context *context = btl_vbuf.context;
    struct vbuf_request receive;
    receive.buffer = pml_vbuf_first_byte(buffer, datatype);
    receive.size = count * datatype->super.size;
    receive.convert = NULL;
    receive.done = NULL;
    receive.is_awaited = true;
    vbuf_envelope_store(&receive.match.envelope, pattern_of(comm, rank, tag));
    if (!vbuf_tagged_receive(context, &receive))
        do
            pml_vbuf_poll(context);
        while (!vbuf_request_is_finished(&receive));
    pml_vbuf_relay_if_any();
    return pml_vbuf_receive_status(&receive, status);
}

/* ---- Probes. With a place for a message, they take what they find ---- */

VBUF_INLINE bool find(int rank, int tag, ompi_communicator_t *comm, bool take,
                      struct vbuf_probe *found)
{
    struct vbuf_context *context = pml_vbuf_engine();
    return (opal_using_threads() || !vbuf_tagged_none_waits(context)) &&
           vbuf_tagged_probe(context, pattern_of(comm, rank, tag), take, found);
}

VBUF_INLINE int look(int rank, int tag, ompi_communicator_t *comm, int *matched,
                     ompi_message_t **message, ompi_status_public_t *status)
{
    struct vbuf_probe found;
    ompi_message_t *taken = message ? ompi_message_alloc() : NULL;
    if (message && !taken)
        return OMPI_ERR_OUT_OF_RESOURCE;
    *matched = find(rank, tag, comm, taken, &found);
    if (!*matched) {
        opal_progress();
        *matched = find(rank, tag, comm, taken, &found);
    }
    if (*matched && status != MPI_STATUS_IGNORE) {
        status->MPI_SOURCE = found.envelope.source;
        status->MPI_TAG = found.envelope.tag;
        status->_ucount = found.length;
        status->_cancelled = 0;
    }
    if (taken && *matched) {
        OBJ_RETAIN(comm);
        taken->comm = comm;
        taken->req_ptr = found.message;
        taken->peer = found.envelope.source;
        taken->count = found.length;
        *message = taken;
    } else if (taken) {
        ompi_message_return(taken);
        *message = MPI_MESSAGE_NULL;
    }
    return OMPI_SUCCESS;
}

static int look_until_found(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                            ompi_status_public_t *status)
{
    int result = OMPI_SUCCESS;
    for (int matched = 0; !matched && result == OMPI_SUCCESS;)
        result = look(rank, tag, comm, &matched, message, status);
    return result;
}

static int iprobe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                  ompi_status_public_t *status)
{
    return pml_vbuf_has(comm) ? look(rank, tag, comm, matched, NULL, status)
                              : pml_vbuf_ob1.pml_iprobe(rank, tag, comm, matched, status);
}

static int probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return pml_vbuf_has(comm) ? look_until_found(rank, tag, comm, NULL, status)
                              : pml_vbuf_ob1.pml_probe(rank, tag, comm, status);
}

static int improbe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                   ompi_message_t **message, ompi_status_public_t *status)
{
    return pml_vbuf_has(comm) ? look(rank, tag, comm, matched, message, status)
                              : pml_vbuf_ob1.pml_improbe(rank, tag, comm, matched, message, status);
}

static int mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                  ompi_status_public_t *status)
{
    return pml_vbuf_has(comm) ? look_until_found(rank, tag, comm, message, status)
                              : pml_vbuf_ob1.pml_mprobe(rank, tag, comm, message, status);
}

static struct pml_vbuf_request *receive_probed(void *buffer, size_t count,
                                               ompi_datatype_t *datatype, ompi_message_t **message,
                                               bool is_awaited)
{
    ompi_communicator_t *comm = (*message)->comm;
    struct pml_vbuf_request *made =
        pml_vbuf_request_make(buffer, count, datatype, NULL,
                              pattern_of(comm, (*message)->peer, MPI_ANY_TAG), comm, false);
    if (!made)
        return NULL;
    made->engine.is_awaited = is_awaited;
    pml_vbuf_request_activate(made, true);
    if (vbuf_tagged_receive_probed(&made->engine, (*message)->req_ptr))
        pml_vbuf_request_done(&made->engine);
    pml_vbuf_relay_if_any();
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    OBJ_RELEASE(comm);
    return made;
}

static int imrecv(void *buffer, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
                  ompi_request_t **request)
{
    if (!pml_vbuf_has((*message)->comm))
        return pml_vbuf_ob1.pml_imrecv(buffer, count, datatype, message, request);
    *request = (ompi_request_t *)receive_probed(buffer, count, datatype, message, false);
    return *request ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}

static int mrecv(void *buffer, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
                 ompi_status_public_t *status)
{
    if (!pml_vbuf_has((*message)->comm))
        return pml_vbuf_ob1.pml_mrecv(buffer, count, datatype, message, status);
    struct pml_vbuf_request *made = receive_probed(buffer, count, datatype, message, true);
    return made ? pml_vbuf_request_wait(made, status) : OMPI_ERR_OUT_OF_RESOURCE;
}

void pml_vbuf_offer_receives(mca_pml_base_module_t *module)
{
    module->pml_recv = blocking_receive;
    module->pml_irecv = irecv;
    module->pml_irecv_init = irecv_init;
    module->pml_probe = probe;
    module->pml_iprobe = iprobe;
    module->pml_mprobe = mprobe;
    module->pml_improbe = improbe;
    module->pml_mrecv = mrecv;
    module->pml_imrecv = imrecv;
}
