/* How the front ends reach Open MPI's one-sided components, and the calls of their windows. */
#ifndef VBUF_OMPI_COMMON_OSC_H
#define VBUF_OMPI_COMMON_OSC_H

#include "ompi_config.h"

#include "ompi/mca/osc/osc.h"

#if OMPI_MAJOR_VERSION >= 6
typedef ptrdiff_t btl_vbuf_unit_t;
#else
typedef int btl_vbuf_unit_t;
#endif

#pragma GCC visibility push(hidden)

/* NULL if the job does not have it. */
ompi_osc_base_component_t *btl_vbuf_find_osc(const char *name);
/* Whether the running Open MPI lays a window out as our headers do. */
bool btl_vbuf_knows_windows(void);
/* A new window's own table of calls, for the caller to change. `original` keeps what it held. */
ompi_osc_base_module_t *btl_vbuf_osc_table(struct ompi_win_t *window,
                                           ompi_osc_base_module_t *original);

#pragma GCC visibility pop

#endif
