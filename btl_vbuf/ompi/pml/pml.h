/*
 * The PML. It lies over ob1, and takes each communicator whose members can all use it. Matching and
 * the protocols are the engine's; requests, datatypes and communicators are ours.
 */
#ifndef VBUF_OMPI_PML_PML_H
#define VBUF_OMPI_PML_PML_H

#include "ompi/common/common.h"
#include "ompi/pml/strided.h"

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/request/request.h"
#include "opal/runtime/opal_progress.h"

#pragma GCC visibility push(hidden)

_Static_assert(MPI_ANY_SOURCE == VBUF_ANY && MPI_ANY_TAG == VBUF_ANY, "passed on as they are");

#if OMPI_MAJOR_VERSION >= 5
typedef opal_atomic_int32_t pml_vbuf_count_t;
#else
typedef int32_t pml_vbuf_count_t;
#endif

/* For a datatype with gaps. One of the two is in use. */
struct pml_vbuf_packing {
    struct pml_vbuf_strided strided;
    opal_convertor_t convertor;
    const void *buffer; /* as the program gave them */
    size_t count;
};

/* Where a buffered send's own copy lies. */
enum pml_vbuf_copy { PML_VBUF_NO_COPY, PML_VBUF_COPY_ATTACHED, PML_VBUF_COPY_ON_HEAP };

struct pml_vbuf_request {
    ompi_request_t base;
    struct vbuf_envelope envelope; /* for each start */
    pml_vbuf_count_t holders; /* the user until it is freed, and the engine during each start */
    struct pml_vbuf_request *next_spare;
    struct vbuf_peer *peer;    /* NULL for a receive */
    ompi_datatype_t *datatype; /* NULL for a plain buffer */
    mca_pml_base_send_mode_t mode;
    enum pml_vbuf_copy copy;
    struct vbuf_request engine;
    struct pml_vbuf_packing *packing; /* made when first needed, and kept for later uses */
};

enum { PML_VBUF_CONTEXTS = UINT16_MAX + 1 };

/* By context: a communicator's peers by rank, each NULL until first used. NULL if ob1 has it. */
extern struct vbuf_peer **pml_vbuf_peers[PML_VBUF_CONTEXTS];
extern mca_pml_base_module_t pml_vbuf_ob1;
extern _Atomic bool pml_vbuf_has_relays;

VBUF_INLINE uint16_t pml_vbuf_context_id(const ompi_communicator_t *comm)
{
#if OMPI_MAJOR_VERSION >= 5
    return comm->c_index;
#else
    return comm->c_contextid;
#endif
}

VBUF_INLINE bool pml_vbuf_has(const ompi_communicator_t *comm)
{
    return pml_vbuf_peers[pml_vbuf_context_id(comm)] != NULL;
}

/* For a call that may be the first after a session has asked for threads. */
VBUF_INLINE struct vbuf_context *pml_vbuf_engine(void)
{
    btl_vbuf_follow_thread_level(btl_vbuf.context);
    return btl_vbuf.context;
}

/* Whether the data is one run of bytes. It then starts at pml_vbuf_first_byte. */
VBUF_INLINE bool pml_vbuf_is_plain(const ompi_datatype_t *datatype, size_t count)
{
    return VBUF_LIKELY(datatype->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) || !count ||
           !datatype->super.size ||
           (count == 1 && datatype->super.flags & OPAL_DATATYPE_FLAG_CONTIGUOUS);
}

/* As an integer, since the buffer may be MPI_BOTTOM. */
VBUF_INLINE char *pml_vbuf_first_byte(const void *buffer, const ompi_datatype_t *datatype)
{
    return (char *)((uintptr_t)buffer + datatype->super.true_lb);
}

/* communicator.c */
/* Publishes whether this process can use the PML. */
void pml_vbuf_announce(bool takes_part);
int pml_vbuf_add_comm(ompi_communicator_t *comm);
int pml_vbuf_del_comm(ompi_communicator_t *comm);

/* peers.c */
void pml_vbuf_peers_start(void);
void pml_vbuf_peers_stop(void);
/* Once ob1 has its BTLs for all node mates. */
void pml_vbuf_rest_shared_memory(void);
/* NULL if no BTL reaches it either. */
struct vbuf_peer *pml_vbuf_find_peer(ompi_proc_t *proc);
/* Hands another BTL what waits for relayed peers. */
int pml_vbuf_relay_records(void);

/* osc_rdma.c */
void pml_vbuf_lengthen_accumulates(void);

/* osc_sm.c */
void pml_vbuf_prefer_osc_sm(void);

/* receive.c */
void pml_vbuf_start_receive(struct pml_vbuf_request *request);
void pml_vbuf_offer_receives(mca_pml_base_module_t *module);

/* send.c */
int pml_vbuf_start_send(struct pml_vbuf_request *request);
void pml_vbuf_free_copy(struct pml_vbuf_request *request);
void pml_vbuf_offer_sends(mca_pml_base_module_t *module);

#pragma GCC visibility pop

/* Before a call returns to the program, since the service thread cannot relay what it has left. */
VBUF_INLINE int pml_vbuf_relay_if_any(void)
{
    return VBUF_UNLIKELY(atomic_load_explicit(&pml_vbuf_has_relays, memory_order_relaxed))
               ? pml_vbuf_relay_records()
               : 0;
}

#endif
