/* What enabling means. vbufctl, the loader and the component have to agree on it. */
#ifndef BTL_VBUF_ENABLING_H
#define BTL_VBUF_ENABLING_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* vbuf serves node mates too, and tcp whatever vbuf cannot reach. */
#define VBUF_ENABLED_BTLS "self,vbuf,tcp"

/* It leaves ob1, the PML above that, and pml/monitoring. Unlike a list, it needs none installed. */
#define VBUF_ENABLED_PMLS "^ucx,cm,yalla"

/* osc/ucx would take windows past vbuf, while osc/pt2pt, which Debian 12 excludes, is what carries
 * them over tcp. */
static const struct vbuf_selection {
    const char *project, *framework, *value;
} vbuf_selections[] = {{"ompi", "pml", "ob1"},
                       {"opal", "btl", VBUF_ENABLED_BTLS},
                       {"ompi", "osc", "^ucx"},
                       {NULL, NULL, NULL}};

#define VBUF_BLOCK_MARK "# BEGIN vbufctl"

/* The loader's parameter: entries "SERIES:PKGLIBDIR:FOLDER", separated by semicolons. */
#define VBUF_INSTALLATIONS "allocator_vbuf_installations"
/* Open MPI's default component path, in a spelling by which the loader knows it for vbufctl's. */
#define VBUF_DEFAULT_PATH "SYS_DEFAULT:USR_DEFAULT"

/* For a message from code that cannot trust Open MPI's structures to say who we are. */
static inline bool vbuf_speaks_for_node(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    rank = rank ? rank : getenv("SLURM_LOCALID");
    return !rank || strcmp(rank, "0") == 0;
}

#endif
