#include "ompi/pml/wait.h"

/* For one request of several, before Open MPI's own wait takes over. */
enum {
    MOST_POLLS = 16 * PML_VBUF_POLLS_A_TURN, /* that wait also sees a later request fail */
    MOST_POLLS_AMONG_THREADS = 256,          /* it also lets all threads but one sleep */
};

_Atomic unsigned pml_vbuf_polls, pml_vbuf_turns_owed;
static ompi_request_fns_t theirs;

int pml_vbuf_progress(void)
{
    int events = vbuf_tagged_progress(pml_vbuf_engine());
    return events + pml_vbuf_relay_if_any();
}

void pml_vbuf_wait(const struct vbuf_request *request)
{
    do
        pml_vbuf_poll(btl_vbuf.context);
    while (!vbuf_request_is_finished(request));
    pml_vbuf_relay_if_any();
}

static bool is_ours(const ompi_request_t *request)
{
    return request->req_start == pml_vbuf_start;
}

/* Another BTL brings a relayed peer's records, so those need all of opal_progress. */
static bool may_poll(void)
{
    return !atomic_load_explicit(&pml_vbuf_has_relays, memory_order_relaxed);
}

static __attribute__((noinline)) bool poll_until_complete(const ompi_request_t *request,
                                                          uint64_t most_polls)
{
    struct vbuf_context *context = pml_vbuf_engine();
    if (opal_using_threads())
        most_polls = MOST_POLLS_AMONG_THREADS;
    for (; most_polls && !REQUEST_COMPLETE(request) && may_poll(); most_polls--)
        pml_vbuf_poll(context);
    return REQUEST_COMPLETE(request);
}

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
    if (!REQUEST_COMPLETE(*request) && is_ours(*request))
        poll_until_complete(*request, UINT64_MAX);
    return theirs.req_wait(request, status);
}

int pml_vbuf_request_wait(struct pml_vbuf_request *request, ompi_status_public_t *status)
{
    ompi_request_t *handle = &request->base;
    int error = ompi_request_wait(&handle, status);
    if (error != MPI_SUCCESS) /* Open MPI then leaves it to us */
        pml_vbuf_request_release(request);
    return error;
}

/* Whether it has been freed. One that is persistent, has failed or is not ours is left as it is. */
VBUF_INLINE bool finish(ompi_request_t **handle, ompi_status_public_t *status)
{
    ompi_request_t *request = *handle;
    if (request != &ompi_request_empty &&
        (!is_ours(request) || request->req_persistent ||
         !(REQUEST_COMPLETE(request) || poll_until_complete(request, MOST_POLLS))))
        return false;
    /* Another thread may have written the status and the data, and then completed it. */
    atomic_thread_fence(memory_order_acquire);
    if (request->req_status.MPI_ERROR != MPI_SUCCESS)
        return false;
    if (status)
        *status = request->req_status;
    *handle = MPI_REQUEST_NULL;
    if (request != &ompi_request_empty)
        pml_vbuf_request_free((struct pml_vbuf_request *)request);
    return true;
}

static bool has_any_failed(size_t count, ompi_request_t *const *requests)
{
    for (size_t i = 0; i < count; i++)
        if (requests[i]->req_state != OMPI_REQUEST_INACTIVE && REQUEST_COMPLETE(requests[i]) &&
            requests[i]->req_status.MPI_ERROR != MPI_SUCCESS)
            return true;
    return false;
}

static int report_failure(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    for (size_t i = 0; i < count; i++) {
        ompi_status_public_t *status =
            statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[i];
        int is_complete;
        int error = theirs.req_test(&requests[i], &is_complete, status);
        if (status != MPI_STATUS_IGNORE)
            status->MPI_ERROR = is_complete ? error : MPI_ERR_PENDING;
    }
    return MPI_ERR_IN_STATUS;
}

static __attribute__((noinline)) int wait_for_rest(size_t count, ompi_request_t **requests,
                                                   ompi_status_public_t *statuses)
{
    /* Among threads, Open MPI 4 never returns if a request has failed already, as in our polls. */
    if (OMPI_MAJOR_VERSION < 5 && opal_using_threads() && has_any_failed(count, requests))
        return report_failure(count, requests, statuses);
    return theirs.req_wait_all(count, requests, statuses);
}

/* Early requests are freed while later ones are under way, and none needs a wait object. */
static int wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    for (; count && finish(requests, statuses); count--, requests++)
        if (statuses != MPI_STATUSES_IGNORE)
            statuses++;
    return count ? wait_for_rest(count, requests, statuses) : OMPI_SUCCESS;
}

void pml_vbuf_waits_start(void)
{
    theirs = ompi_request_functions;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_all = wait_all;
}

void pml_vbuf_waits_stop(void)
{
    ompi_request_functions.req_wait = theirs.req_wait;
    ompi_request_functions.req_wait_all = theirs.req_wait_all;
}
