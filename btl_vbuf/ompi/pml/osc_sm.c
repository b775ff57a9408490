/*
 * A window that Open MPI allocates within one node needs no transport. Version 5 gives it to
 * osc/sm, and version 4.1 to the slower osc/rdma. On our communicators we follow version 5, so all
 * members choose alike, and we add what a program could rely on under osc/rdma.
 */
#include "ompi/common/osc.h"
#include "ompi/pml/pml.h"

#if OMPI_MAJOR_VERSION >= 5
void pml_vbuf_prefer_osc_sm(void)
{
}
#else
#include "ompi/pml/wait.h"

#include "ompi/win/win.h"
#include "opal/mca/shmem/shmem_types.h"

#include <limits.h>

/* osc/sm cuts the bit for a rank's post down to 32 bits, so a later rank's is never seen. */
enum { MOST_RANKS = 32 };

static ompi_osc_base_component_query_fn_t query_of_sm;
static ompi_osc_base_component_select_fn_t select_of_sm;
static ompi_osc_base_module_t theirs; /* the same for all of its windows */

/* osc/sm makes no progress in the calls with which a program polls a window. */
#define WITH_TURN(call, parameters, ...)                  \
    static int call##_with_turn parameters                \
    {                                                     \
        pml_vbuf_give_turn_if_due(pml_vbuf_count_poll()); \
        return theirs.osc_##call(__VA_ARGS__);            \
    }

WITH_TURN(sync, (ompi_win_t * window), window)
WITH_TURN(flush, (int target, ompi_win_t *window), target, window)
WITH_TURN(flush_all, (ompi_win_t * window), window)
WITH_TURN(flush_local, (int target, ompi_win_t *window), target, window)
WITH_TURN(flush_local_all, (ompi_win_t * window), window)
WITH_TURN(test, (ompi_win_t * window, int *has_ended), window, has_ended)
/* Before a lock, since after one the turn would hold up those who wait for it. */
WITH_TURN(lock, (int type, int target, int modes, ompi_win_t *window), type, target, modes, window)
WITH_TURN(lock_all, (int modes, ompi_win_t *window), modes, window)

/* With MPI_MODE_NOCHECK, osc/sm takes the ends of the last epoch for those of this one. */
static int post_checked(ompi_group_t *group, int modes, ompi_win_t *window)
{
    return theirs.osc_post(group, modes & ~MPI_MODE_NOCHECK, window);
}

static int start_checked(ompi_group_t *group, int modes, ompi_win_t *window)
{
    return theirs.osc_start(group, modes & ~MPI_MODE_NOCHECK, window);
}

static void amend(ompi_win_t *window)
{
    ompi_osc_base_module_t *module = btl_vbuf_osc_table(window, &theirs);
    module->osc_sync = sync_with_turn;
    module->osc_flush = flush_with_turn;
    module->osc_flush_all = flush_all_with_turn;
    module->osc_flush_local = flush_local_with_turn;
    module->osc_flush_local_all = flush_local_all_with_turn;
    module->osc_test = test_with_turn;
    module->osc_lock = lock_with_turn;
    module->osc_lock_all = lock_all_with_turn;
    module->osc_post = post_checked;
    module->osc_start = start_checked;
}

static bool is_steered(const ompi_communicator_t *comm, int flavor)
{
    return flavor == MPI_WIN_FLAVOR_ALLOCATE && pml_vbuf_has(comm) &&
           comm->c_local_group->grp_proc_count <= MOST_RANKS;
}

/* osc/sm lays the ranks' parts end to end behind a header. All but the first then begin a line. */
static size_t padded(size_t size, ompi_communicator_t *comm)
{
    size_t header = ompi_comm_rank(comm) == 0 ? sizeof(opal_shmem_seg_hdr_t) : 0;
    return vbuf_round_up(header + size, VBUF_LINE) - header;
}

static int select_amended(ompi_win_t *window, void **base, size_t size, int unit,
                          ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
    if (!is_steered(comm, flavor))
        return select_of_sm(window, base, size, unit, comm, info, flavor, model);
    int result = select_of_sm(window, base, padded(size, comm), unit, comm, info, flavor, model);
    if (result == OMPI_SUCCESS)
        amend(window);
    return result;
}

static int query(ompi_win_t *window, void **base, size_t size, int unit, ompi_communicator_t *comm,
                 opal_info_t *info, int flavor)
{
    int priority = query_of_sm(window, base, size, unit, comm, info, flavor);
    return priority >= 0 && is_steered(comm, flavor) ? INT_MAX : priority;
}

static bool user_has_ranked_osc_rdma(void)
{
    int index = mca_base_var_find("ompi", "osc", "rdma", "priority");
    return index >= 0 && !btl_vbuf_is_at_default(index);
}

void pml_vbuf_prefer_osc_sm(void)
{
    ompi_osc_base_component_t *sm = btl_vbuf_find_osc("sm");
    if (!sm || !btl_vbuf_knows_windows() || user_has_ranked_osc_rdma())
        return;
    query_of_sm = sm->osc_query;
    select_of_sm = sm->osc_select;
    sm->osc_query = query;
    sm->osc_select = select_amended;
}
#endif
