/* Adapters that Open MPI drives through pml/cm, which enabling leaves out. */
#ifndef VBUF_CTL_VENDOR_FABRIC_H
#define VBUF_CTL_VENDOR_FABRIC_H

#include "tools/ompi.h"

#define VENDOR_FABRIC_FIX \
    "leave vbuf disabled on such nodes, or run their jobs with 'mpirun --mca pml cm'"

/* What jobs on this node lose without pml/cm, or NULL if it has no such adapter. */
const char *vendor_fabric_loss(const struct ompi *ompi);

#endif
