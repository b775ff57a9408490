/*
 * Stands in front of osc/rdma's accumulates, which count on three things from a BTL on a node.
 * - A put ends within its call. Its callback frees the target's lock, for which others wait.
 * - No atomic arrives while a rank updates its own window, which it does with loads and stores.
 * - It has atomics for 4 bytes. Otherwise 4.1.1 to 4.1.4 leak a buffer in each small accumulate.
 */
#include "ompi/btl/btl.h"
#include "ompi/common/osc.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/win/win.h"
#include "opal/runtime/opal_progress.h"

#if OMPI_MAJOR_VERSION >= 6
typedef size_t count_t;
#else
typedef int count_t;
#endif

/* The default of osc_rdma_network_max_amo, up to which osc/rdma tries atomics. */
enum { MOST_ATOMICS = 32 };

_Thread_local _Atomic int *btl_vbuf_open_puts;

static ompi_osc_base_component_select_fn_t select_of_rdma;
static ompi_osc_base_module_t theirs; /* the same for all of its windows */
static bool leaks;

struct call {
    _Atomic int open_puts;
    _Atomic int *outer; /* of a call in whose progress this one is made */
    bool is_own;
};

VBUF_INLINE void begin(struct call *call, int target, const ompi_win_t *window)
{
    call->open_puts = 0;
    call->outer = btl_vbuf_open_puts;
    btl_vbuf_open_puts = &call->open_puts;
    call->is_own = target == window->w_group->grp_my_rank && btl_vbuf.context;
    if (call->is_own) {
        btl_vbuf_follow_thread_level(btl_vbuf.context);
        vbuf_count_own_updates(btl_vbuf.context, 1);
    }
}

VBUF_INLINE int end(struct call *call, int result)
{
    btl_vbuf_open_puts = call->outer;
    if (call->is_own)
        vbuf_count_own_updates(btl_vbuf.context, -1);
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
    begin(&call, target, window);
    if (would_leak(count, origin_type, type))
        return end(&call, theirs.osc_get_accumulate(origin, origin_count, origin_type, old, count,
                                                    type, target, at, count, type, op, window));
    return end(&call, theirs.osc_accumulate(origin, origin_count, origin_type, target, at, count,
                                            type, op, window));
}

static int raccumulate(const void *origin, count_t origin_count, ompi_datatype_t *origin_type,
                       int target, ptrdiff_t at, count_t count, ompi_datatype_t *type, MPI_Op op,
                       ompi_win_t *window, ompi_request_t **request)
{
    struct call call;
    uint64_t old[MOST_ATOMICS];
    begin(&call, target, window);
    if (would_leak(count, origin_type, type))
        return end(&call,
                   theirs.osc_rget_accumulate(origin, origin_count, origin_type, old, count, type,
                                              target, at, count, type, op, window, request));
    return end(&call, theirs.osc_raccumulate(origin, origin_count, origin_type, target, at, count,
                                             type, op, window, request));
}

static int get_accumulate(const void *origin, count_t origin_count, ompi_datatype_t *origin_type,
                          void *old, count_t old_count, ompi_datatype_t *old_type, int target,
                          ptrdiff_t at, count_t count, ompi_datatype_t *type, MPI_Op op,
                          ompi_win_t *window)
{
    struct call call;
    begin(&call, target, window);
    return end(&call, theirs.osc_get_accumulate(origin, origin_count, origin_type, old, old_count,
                                                old_type, target, at, count, type, op, window));
}

static int rget_accumulate(const void *origin, count_t origin_count, ompi_datatype_t *origin_type,
                           void *old, count_t old_count, ompi_datatype_t *old_type, int target,
                           ptrdiff_t at, count_t count, ompi_datatype_t *type, MPI_Op op,
                           ompi_win_t *window, ompi_request_t **request)
{
    struct call call;
    begin(&call, target, window);
    return end(&call,
               theirs.osc_rget_accumulate(origin, origin_count, origin_type, old, old_count,
                                          old_type, target, at, count, type, op, window, request));
}

static int fetch_and_op(const void *origin, void *old, ompi_datatype_t *type, int target,
                        ptrdiff_t at, MPI_Op op, ompi_win_t *window)
{
    struct call call;
    begin(&call, target, window);
    return end(&call, theirs.osc_fetch_and_op(origin, old, type, target, at, op, window));
}

static int compare_and_swap(const void *origin, const void *compare, void *old,
                            ompi_datatype_t *type, int target, ptrdiff_t at, ompi_win_t *window)
{
    struct call call;
    begin(&call, target, window);
    return end(&call, theirs.osc_compare_and_swap(origin, compare, old, type, target, at, window));
}

static int select_guarded(ompi_win_t *window, void **base, size_t size, btl_vbuf_unit_t unit,
                          ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
    int result = select_of_rdma(window, base, size, unit, comm, info, flavor, model);
    if (result != OMPI_SUCCESS)
        return result;
    ompi_osc_base_module_t *module = btl_vbuf_osc_table(window, &theirs);
    module->osc_accumulate = accumulate;
    module->osc_raccumulate = raccumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_rget_accumulate = rget_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
    return OMPI_SUCCESS;
}

void btl_vbuf_guard_accumulates(void)
{
    ompi_osc_base_component_t *rdma = btl_vbuf_find_osc("rdma");
    if (!rdma || rdma->osc_select == select_guarded || !btl_vbuf_knows_windows())
        return;
    leaks = btl_vbuf_is_early_4_1();
    select_of_rdma = rdma->osc_select;
    rdma->osc_select = select_guarded;
}
