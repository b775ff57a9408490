/*
 * An accumulate returns only when its puts have ended, since their callback frees the target's
 * lock. Open MPI 4.1.1 to 4.1.4 also leak a buffer in each small one that the BTL has no atomic
 * for.
 */
#include "ompi/btl/windows.h"

#include "ompi/datatype/ompi_datatype.h"
#include "opal/runtime/opal_progress.h"

#if OMPI_MAJOR_VERSION >= 6
typedef size_t count_t;
#else
typedef int count_t;
#endif

/* The default of osc_rdma_network_max_amo, up to which osc/rdma tries atomics. */
enum { MOST_ATOMICS = 32 };

_Thread_local _Atomic int *btl_vbuf_open_puts;

static const ompi_osc_base_module_t *const theirs = &btl_vbuf_osc_rdma;
static _Atomic bool leaks;

struct call {
    _Atomic int open_puts;
    _Atomic int *outer; /* of a call in whose progress this one is made */
};

VBUF_INLINE void begin(struct call *call)
{
    call->open_puts = 0;
    call->outer = btl_vbuf_open_puts;
    btl_vbuf_open_puts = &call->open_puts;
}

VBUF_INLINE int end(struct call *call, int result)
{
    btl_vbuf_open_puts = call->outer;
    while (call->open_puts)
        opal_progress();
    return result;
}

/* The buffer that would leak is for old values that nobody has asked for. */
static bool would_leak(count_t count, ompi_datatype_t *origin_type, ompi_datatype_t *target_type)
{
    return leaks && count <= MOST_ATOMICS && origin_type == target_type &&
           ompi_datatype_is_predefined(target_type) &&
           target_type->super.ub - target_type->super.lb <= (ptrdiff_t)sizeof(uint64_t);
}

static int accumulate(const void *origin, count_t origin_count, ompi_datatype_t *origin_type,
                      int target, ptrdiff_t at, count_t count, ompi_datatype_t *type, MPI_Op op,
                      ompi_win_t *window)
{
    struct call call;
    uint64_t old[MOST_ATOMICS];
    begin(&call);
    if (would_leak(count, origin_type, type))
        return end(&call, theirs->osc_get_accumulate(origin, origin_count, origin_type, old, count,
                                                     type, target, at, count, type, op, window));
    return end(&call, theirs->osc_accumulate(origin, origin_count, origin_type, target, at, count,
                                             type, op, window));
}

static int raccumulate(const void *origin, count_t origin_count, ompi_datatype_t *origin_type,
                       int target, ptrdiff_t at, count_t count, ompi_datatype_t *type, MPI_Op op,
                       ompi_win_t *window, ompi_request_t **request)
{
    struct call call;
    uint64_t old[MOST_ATOMICS];
    begin(&call);
    if (would_leak(count, origin_type, type))
        return end(&call,
                   theirs->osc_rget_accumulate(origin, origin_count, origin_type, old, count, type,
                                               target, at, count, type, op, window, request));
    return end(&call, theirs->osc_raccumulate(origin, origin_count, origin_type, target, at, count,
                                              type, op, window, request));
}

static int get_accumulate(const void *origin, count_t origin_count, ompi_datatype_t *origin_type,
                          void *old, count_t old_count, ompi_datatype_t *old_type, int target,
                          ptrdiff_t at, count_t count, ompi_datatype_t *type, MPI_Op op,
                          ompi_win_t *window)
{
    struct call call;
    begin(&call);
    return end(&call, theirs->osc_get_accumulate(origin, origin_count, origin_type, old, old_count,
                                                 old_type, target, at, count, type, op, window));
}

static int rget_accumulate(const void *origin, count_t origin_count, ompi_datatype_t *origin_type,
                           void *old, count_t old_count, ompi_datatype_t *old_type, int target,
                           ptrdiff_t at, count_t count, ompi_datatype_t *type, MPI_Op op,
                           ompi_win_t *window, ompi_request_t **request)
{
    struct call call;
    begin(&call);
    return end(&call,
               theirs->osc_rget_accumulate(origin, origin_count, origin_type, old, old_count,
                                           old_type, target, at, count, type, op, window, request));
}

static int fetch_and_op(const void *origin, void *old, ompi_datatype_t *type, int target,
                        ptrdiff_t at, MPI_Op op, ompi_win_t *window)
{
    struct call call;
    begin(&call);
    return end(&call, theirs->osc_fetch_and_op(origin, old, type, target, at, op, window));
}

void btl_vbuf_guard_accumulates(ompi_osc_base_module_t *module)
{
    leaks = btl_vbuf_is_early_4_1();
    module->osc_accumulate = accumulate;
    module->osc_raccumulate = raccumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_rget_accumulate = rget_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
}
