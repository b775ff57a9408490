/* Waits that poll the engine themselves, which finds a message sooner than opal_progress does. */
#ifndef VBUF_OMPI_PML_WAIT_H
#define VBUF_OMPI_PML_WAIT_H

#include "ompi/pml/request.h"
#include "util/thread.h"

#include "ompi/mca/coll/base/coll_tags.h"

#pragma GCC visibility push(hidden)

/* It runs on from wait to wait, so that many short ones starve nothing. Threads may lose counts. */
extern _Atomic unsigned pml_vbuf_polls;
extern _Atomic unsigned pml_vbuf_turns_owed; /* in a row, to the rest of Open MPI */

int pml_vbuf_progress(void);
/* For a program with one thread in MPI. */
void pml_vbuf_wait(const struct vbuf_request *request);
/* Waits for a request of a blocking call, and frees it. */
int pml_vbuf_request_wait(struct pml_vbuf_request *request, ompi_status_public_t *status);
/* Puts ours in front of Open MPI's MPI_Wait and MPI_Waitall, and takes them away again. */
void pml_vbuf_waits_start(void);
void pml_vbuf_waits_stop(void);

#pragma GCC visibility pop

/* The rest of Open MPI has one turn in this many. Yields may take long, so fewer of those. */
enum { PML_VBUF_POLLS_A_TURN = 64, PML_VBUF_YIELDS_A_TURN = 8 };

VBUF_INLINE void pml_vbuf_owe_turns(unsigned turns)
{
    atomic_store_explicit(&pml_vbuf_turns_owed, turns, memory_order_relaxed);
    atomic_store_explicit(&pml_vbuf_polls, PML_VBUF_POLLS_A_TURN - 1, memory_order_relaxed);
}

/* A nonblocking collective advances only in opal_progress, and other ranks may wait for it. */
VBUF_INLINE void pml_vbuf_note_receive(int tag)
{
    enum { TURNS_FOR_A_ROUND = 256 };
    if (VBUF_UNLIKELY(tag <= MCA_COLL_BASE_TAG_NONBLOCKING_BASE) &&
        tag >= MCA_COLL_BASE_TAG_NONBLOCKING_END)
        pml_vbuf_owe_turns(TURNS_FOR_A_ROUND);
}

VBUF_INLINE unsigned pml_vbuf_count_poll(void)
{
    unsigned polls = atomic_load_explicit(&pml_vbuf_polls, memory_order_relaxed) + 1;
    atomic_store_explicit(&pml_vbuf_polls, polls, memory_order_relaxed);
    return polls;
}

VBUF_INLINE bool pml_vbuf_give_turn_if_due(unsigned polls)
{
    if (VBUF_LIKELY(polls % PML_VBUF_POLLS_A_TURN))
        return false;
    unsigned owed = atomic_load_explicit(&pml_vbuf_turns_owed, memory_order_relaxed);
    if (owed)
        pml_vbuf_owe_turns(owed - 1);
    opal_progress();
    return true;
}

VBUF_INLINE void pml_vbuf_poll(struct vbuf_context *context)
{
    unsigned polls = pml_vbuf_count_poll();
    if (!pml_vbuf_give_turn_if_due(polls) && !vbuf_tagged_progress(context) &&
        opal_progress_yield_when_idle) {
        if (polls % PML_VBUF_YIELDS_A_TURN)
            vbuf_yield();
        else
            opal_progress(); /* which yields too */
    }
}

#endif
