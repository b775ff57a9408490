/* Which BTLs take part in this job, as the `btl` parameter has it. */
#ifndef BTL_VBUF_SELECTION_H
#define BTL_VBUF_SELECTION_H

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/* Whether `btl` asks for a component by name. */
bool btl_vbuf_is_named(const char *component);
/* Whether `btl` lets it take part: it is named, is not excluded, or there is no list. */
bool btl_vbuf_is_selected(const char *component);

#pragma GCC visibility pop

#endif
