#include "ompi/pml/strided.h"
#include "util/common.h"

#include "opal/datatype/opal_datatype_internal.h"

#include <string.h>

bool pml_vbuf_strided_init(struct pml_vbuf_strided *strided, const void *buffer, size_t count,
                           const opal_datatype_t *datatype)
{
    if (datatype->opt_desc.used != 1)
        return false;
    const ddt_elem_desc_t *element = &datatype->opt_desc.desc->elem;
    ptrdiff_t extent = datatype->ub - datatype->lb;
    bool is_one_row = element->count == 1;
    *strided = (struct pml_vbuf_strided){.first = (char *)((uintptr_t)buffer + element->disp),
                                         .block = datatype->size / element->count,
                                         .blocks_a_row = is_one_row ? count : element->count,
                                         .block_stride = is_one_row ? extent : element->extent,
                                         .row_stride = extent};
    return true;
}

VBUF_INLINE void copy_each(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                           size_t blocks, size_t block)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)blocks; i++)
        memcpy(to + i * to_stride, from + i * from_stride, block);
}

/* A constant size turns memcpy into one move. */
static void copy_blocks(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                        size_t blocks, size_t block)
{
    if (block == 8)
        copy_each(to, to_stride, from, from_stride, blocks, 8);
    else if (block == 4)
        copy_each(to, to_stride, from, from_stride, blocks, 4);
    else if (block == 16)
        copy_each(to, to_stride, from, from_stride, blocks, 16);
    else
        copy_each(to, to_stride, from, from_stride, blocks, block);
}

void pml_vbuf_strided_copy(struct pml_vbuf_strided *strided, char *packed, size_t size, bool packs)
{
    while (size) {
        size_t index = strided->done / strided->block, offset = strided->done % strided->block;
        size_t row = index / strided->blocks_a_row, column = index % strided->blocks_a_row;
        char *spread = strided->first + (ptrdiff_t)row * strided->row_stride +
                       (ptrdiff_t)column * strided->block_stride + offset;
        size_t block = vbuf_min(strided->block - offset, size);
        size_t blocks =
            block < strided->block ? 1 : vbuf_min(size / block, strided->blocks_a_row - column);
        if (packs)
            copy_blocks(packed, block, spread, strided->block_stride, blocks, block);
        else
            copy_blocks(spread, strided->block_stride, packed, block, blocks, block);
        packed += blocks * block;
        size -= blocks * block;
        strided->done += blocks * block;
    }
}
