/* What enabling means. vbufctl, the loader and the component have to agree on it. */
#ifndef BTL_VBUF_ENABLING_H
#define BTL_VBUF_ENABLING_H

#include <limits.h>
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
} vbuf_selections[] = {{"ompi", "pml", VBUF_ENABLED_PMLS},
                       {"opal", "btl", VBUF_ENABLED_BTLS},
                       {"ompi", "osc", "^ucx"},
                       {NULL, NULL, NULL}};

#define VBUF_BLOCK_MARK "# BEGIN vbufctl"

/* The loader's parameter: entries "SERIES:PKGLIBDIR:FOLDER", separated by semicolons. */
#define VBUF_INSTALLATIONS "allocator_vbuf_installations"
/* Those of its entries that get the PML. It is a list of its own, so that any loader reads the
 * first and an entry of format 2 keeps ob1. */
#define VBUF_PML_INSTALLATIONS "allocator_vbuf_pml_installations"
/* Open MPI's default component path, in a spelling by which the loader knows it for vbufctl's. */
#define VBUF_DEFAULT_PATH "SYS_DEFAULT:USR_DEFAULT"

/* The folder in the entry for that Open MPI, or NULL. Cuts up `list`. */
static inline const char *vbuf_find_installation(char *list, const char *version,
                                                 const char *pkglibdir)
{
    char theirs[PATH_MAX], ours[PATH_MAX];
    for (char *folder; (folder = strsep(&list, ";"));) {
        const char *series = strsep(&folder, ":"), *listed = strsep(&folder, ":");
        size_t length = strlen(series);
        if (!folder || strncmp(version, series, length) != 0 || version[length] != '.')
            continue;
        if (strcmp(listed, pkglibdir) == 0 ||
            (realpath(listed, theirs) && realpath(pkglibdir, ours) && strcmp(theirs, ours) == 0))
            return folder;
    }
    return NULL;
}

/* For a message from code that cannot trust Open MPI's structures to say who we are. */
static inline bool vbuf_speaks_for_node(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    rank = rank ? rank : getenv("SLURM_LOCALID");
    return !rank || strcmp(rank, "0") == 0;
}

#endif
