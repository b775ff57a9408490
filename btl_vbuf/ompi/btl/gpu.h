/*
 * GPU memory is never registered or read with memcpy. Messages go through the convertor. From
 * version 5 on, osc/rdma also hands a GPU buffer at the origin straight to a get or put.
 */
#ifndef BTL_VBUF_GPU_H
#define BTL_VBUF_GPU_H

#include "ompi/btl/btl.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/accelerator/accelerator.h"

#define BTL_VBUF_GPU_MEMORY (CONVERTOR_ACCELERATOR | CONVERTOR_ACCELERATOR_UNIFIED)

static inline bool btl_vbuf_on_gpu(const void *address)
{
    return opal_accelerator.check_addr(address, &(int){0}, &(uint64_t){0}) > 0;
}

static inline int btl_vbuf_gpu_copy(void *to, const void *from, size_t size)
{
    return opal_accelerator.mem_copy(MCA_ACCELERATOR_NO_DEVICE_ID, MCA_ACCELERATOR_NO_DEVICE_ID, to,
                                     from, size, MCA_ACCELERATOR_TRANSFER_UNSPEC);
}
#else
#define BTL_VBUF_GPU_MEMORY (CONVERTOR_CUDA | CONVERTOR_CUDA_UNIFIED)

/* Version 4 has no one-sided operations on GPU memory. */
static inline bool btl_vbuf_on_gpu(const void *address)
{
    (void)address;
    return false;
}

static inline int btl_vbuf_gpu_copy(void *to, const void *from, size_t size)
{
    (void)to, (void)from, (void)size;
    return OPAL_ERR_NOT_SUPPORTED;
}
#endif

#endif
