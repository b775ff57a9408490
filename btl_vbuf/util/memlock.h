#ifndef VBUF_MEMLOCK_H
#define VBUF_MEMLOCK_H

#include "util/common.h"

/* The memlock limit that the kernel holds this process to, or SIZE_MAX if there is none. */
size_t vbuf_memlock_limit(void);

#endif
