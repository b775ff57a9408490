/*
 * Packs and unpacks the commonest datatype with gaps: equal blocks at equal distances, as in a
 * matrix's column. Open MPI's convertor calls memcpy for each block.
 */
#ifndef VBUF_OMPI_PML_STRIDED_H
#define VBUF_OMPI_PML_STRIDED_H

#include "opal_config.h"

#include "opal/datatype/opal_datatype.h"

#include <stdbool.h>
#include <stddef.h>

/* Rows of blocks. A row is one element of the datatype. */
struct pml_vbuf_strided {
    char *first;
    size_t block, blocks_a_row;
    ptrdiff_t block_stride, row_stride;
    size_t done; /* bytes */
};

#pragma GCC visibility push(hidden)

/* False if the datatype has another shape. */
bool pml_vbuf_strided_init(struct pml_vbuf_strided *strided, const void *buffer, size_t count,
                           const opal_datatype_t *datatype);
/* The next bytes, which may begin and end inside a block. */
void pml_vbuf_strided_copy(struct pml_vbuf_strided *strided, char *packed, size_t size, bool packs);

#pragma GCC visibility pop

#endif
