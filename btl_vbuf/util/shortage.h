/* Names the limit that a failed system call has run into. */
#ifndef VBUF_SHORTAGE_H
#define VBUF_SHORTAGE_H

#include "util/common.h"

/* The cause and its cure, with no full stop. For an errno that is no shortage, its usual text. */
const char *vbuf_shortage_text(int error);
/* For a library that does not pass on why it failed. */
bool vbuf_is_short_of_descriptors(void);

#endif
