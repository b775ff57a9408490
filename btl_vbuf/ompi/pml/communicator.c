/*
 * Which communicators are ours. Each member decides from what all members have published, and from
 * nothing else, so they cannot disagree.
 */
#include "ompi/pml/pml.h"

#include <stdlib.h>

#define TERMS_KEY "pml.vbuf.terms"

struct terms {
    uint32_t version; /* 0 if the process cannot use the PML */
    uint32_t has_rdma;
    uint64_t host;
};

/* What holds for all members that have been looked at. */
struct tally {
    bool take_part, have_rdma, share_host;
};

struct vbuf_peer **pml_vbuf_peers[PML_VBUF_CONTEXTS];

static struct terms own_terms;
static bool has_world; /* so all of this job suits, and need not be looked up again */

void pml_vbuf_announce(bool takes_part)
{
    own_terms = (struct terms){0};
    has_world = false;
    if (takes_part) {
        const struct vbuf_address *address = vbuf_own_address(btl_vbuf.context);
        own_terms = (struct terms){VBUF_WIRE_VERSION, address->links >> VBUF_VERBS & 1,
                                   vbuf_hash_text(address->host)};
    }
    btl_vbuf_put_key(TERMS_KEY, &own_terms, sizeof own_terms);
}

/* Without making a process structure for a distant member. */
static opal_process_name_t name_at(ompi_group_t *group, int rank)
{
    ompi_proc_t *proc = ompi_group_peer_lookup_existing(group, rank);
    return proc ? proc->super.proc_name
                : ompi_proc_sentinel_to_name((uintptr_t)group->grp_proc_pointers[rank]);
}

static bool is_within_job(ompi_group_t *group)
{
    for (int rank = 0; rank < group->grp_proc_count; rank++)
        if (name_at(group, rank).jobid != OPAL_PROC_MY_NAME.jobid)
            return false;
    return true;
}

static void look_up(ompi_group_t *group, struct tally *tally)
{
    for (int rank = 0; rank < group->grp_proc_count && tally->take_part; rank++) {
        opal_process_name_t name = name_at(group, rank);
        size_t size = 0;
        if (btl_vbuf_name(name) == btl_vbuf_name(OPAL_PROC_MY_NAME))
            continue;
        struct terms *terms = btl_vbuf_get_key(name, TERMS_KEY, &size);
        tally->take_part = terms && size == sizeof *terms && terms->version == VBUF_WIRE_VERSION;
        tally->have_rdma &= tally->take_part && terms->has_rdma;
        tally->share_host &= tally->take_part && terms->host == own_terms.host;
        free(terms);
    }
}

/* Between hosts without RDMA, ob1 makes better use of TCP than our relay does. */
static bool suits(ompi_communicator_t *comm)
{
    struct tally tally = {own_terms.version != 0, own_terms.has_rdma, true};
#if OMPI_MAJOR_VERSION >= 5
    if (!OMPI_COMM_IS_GLOBAL_INDEX(comm)) /* its members know it by different numbers */
        return false;
#endif
    if (has_world && is_within_job(comm->c_local_group) && is_within_job(comm->c_remote_group))
        return true;
    look_up(comm->c_local_group, &tally);
    if (OMPI_COMM_IS_INTER(comm))
        look_up(comm->c_remote_group, &tally);
    return tally.take_part && (tally.have_rdma || tally.share_host);
}

int pml_vbuf_add_comm(ompi_communicator_t *comm)
{
    int result = pml_vbuf_ob1.pml_add_comm(comm);
    bool is_ours = result == OMPI_SUCCESS && suits(comm);
    if (comm == MPI_COMM_WORLD)
        has_world = is_ours;
    if (comm == MPI_COMM_WORLD && is_ours)
        pml_vbuf_rest_shared_memory();
    if (comm == MPI_COMM_WORLD && own_terms.version)
        pml_vbuf_prefer_osc_sm();
    struct vbuf_peer ***peers = &pml_vbuf_peers[pml_vbuf_context_id(comm)];
    free(*peers); /* of a communicator that a request kept from ending in an earlier session */
    *peers =
        is_ours ? calloc(comm->c_remote_group->grp_proc_count, sizeof(struct vbuf_peer *)) : NULL;
    if (is_ours && !*peers)
        return OMPI_ERR_OUT_OF_RESOURCE;
    __atomic_fetch_add(is_ours ? &btl_vbuf_counters.communicators
                               : &btl_vbuf_counters.ob1_communicators,
                       1, __ATOMIC_RELAXED);
    return result;
}

int pml_vbuf_del_comm(ompi_communicator_t *comm)
{
    struct vbuf_peer ***peers = &pml_vbuf_peers[pml_vbuf_context_id(comm)];
    if (*peers && btl_vbuf.context)
        vbuf_tagged_forget(pml_vbuf_engine(), pml_vbuf_context_id(comm));
    free(*peers);
    *peers = NULL;
    return pml_vbuf_ob1.pml_del_comm(comm);
}
