#include "ompi/btl/windows.h"

/* Up to so many ranks, osc/rdma keeps locks in an array, in which its flush of all does not look.
 */
enum { MOST_RANKS_IN_ARRAY = 256 };

ompi_osc_base_module_t btl_vbuf_osc_rdma;

static ompi_osc_base_component_select_fn_t select_of_rdma;

/* The flush of a rank that is not locked only returns an error. */
static int flush_each(ompi_win_t *window)
{
    int result = btl_vbuf_osc_rdma.osc_flush_all(window);
    for (int rank = 0; result == OMPI_SUCCESS && rank < window->w_group->grp_proc_count; rank++)
        btl_vbuf_osc_rdma.osc_flush(rank, window);
    return result;
}

/* For osc/rdma, a local flush is a whole one. */
static void flush_all_by(ompi_win_t *window, ompi_osc_base_module_flush_all_fn_t flush)
{
    window->w_osc_module->osc_flush_all = window->w_osc_module->osc_flush_local_all = flush;
}

static int lock_all(int modes, ompi_win_t *window)
{
    int result = btl_vbuf_osc_rdma.osc_lock_all(modes, window);
    if (result == OMPI_SUCCESS)
        flush_all_by(window, btl_vbuf_osc_rdma.osc_flush_all);
    return result;
}

static int unlock_all(ompi_win_t *window)
{
    flush_all_by(window, flush_each);
    return btl_vbuf_osc_rdma.osc_unlock_all(window);
}

static int select_guarded(ompi_win_t *window, void **base, size_t size, btl_vbuf_unit_t unit,
                          ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
    int result = select_of_rdma(window, base, size, unit, comm, info, flavor, model);
    if (result != OMPI_SUCCESS)
        return result;
    ompi_osc_base_module_t *module = btl_vbuf_osc_table(window, &btl_vbuf_osc_rdma);
    btl_vbuf_guard_accumulates(module);
    if (window->w_group->grp_proc_count <= MOST_RANKS_IN_ARRAY) {
        flush_all_by(window, flush_each);
        module->osc_lock_all = lock_all;
        module->osc_unlock_all = unlock_all;
    }
    /*
     * This makes a compare-and-swap take the target's lock, as the other atomics do. Otherwise it
     * could fall between the load and the store with which a rank updates its own window.
     */
    window->w_acc_ops = OMPI_WIN_ACCUMULATE_OPS_SAME_OP + 1;
    return OMPI_SUCCESS;
}

void btl_vbuf_guard_windows(void)
{
    ompi_osc_base_component_t *rdma = btl_vbuf_find_osc("rdma");
    if (!rdma || rdma->osc_select == select_guarded || !btl_vbuf_knows_windows())
        return;
    select_of_rdma = rdma->osc_select;
    rdma->osc_select = select_guarded;
}
