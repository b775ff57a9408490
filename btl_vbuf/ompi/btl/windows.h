/*
 * Stands in front of osc/rdma's windows. That component counts on a BTL whose gets and puts end
 * within their call, and that acts only inside MPI, as Open MPI's own do on a node.
 */
#ifndef VBUF_OMPI_BTL_WINDOWS_H
#define VBUF_OMPI_BTL_WINDOWS_H

#include "ompi/btl/btl.h"
#include "ompi/common/osc.h"

#include "ompi/win/win.h"

#pragma GCC visibility push(hidden)

/* windows.c: the calls of osc/rdma, which are the same for all of its windows. */
extern ompi_osc_base_module_t btl_vbuf_osc_rdma;

/* accumulates.c */
void btl_vbuf_guard_accumulates(ompi_osc_base_module_t *module);

#pragma GCC visibility pop

#endif
