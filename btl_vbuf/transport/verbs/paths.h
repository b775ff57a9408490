/* Which of our addresses may reach which of a peer's. Only connecting shows which really do. */
#ifndef VBUF_VERBS_PATHS_H
#define VBUF_VERBS_PATHS_H

#include "transport/verbs/types.h"

/* Best first. Returns how many. */
unsigned verbs_paths_find(const struct verbs_link *verbs, const struct verbs_address *address,
                          struct verbs_path paths[VERBS_MAX_PATHS]);
/* Counts a failure, and puts off the next attempt. */
void verbs_path_back_off(struct verbs_path *path, uint64_t now);

#endif
