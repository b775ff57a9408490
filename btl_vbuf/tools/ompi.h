/* An Open MPI installation, as its ompi_info describes it. */
#ifndef VBUF_CTL_OMPI_H
#define VBUF_CTL_OMPI_H

#include <stdbool.h>

#define COMPONENT_PATH "mca_base_component_path"
/* Open MPI also accepts a parameter under this longer name, and prefers it. */
#define LONG_COMPONENT_PATH "opal_mca_base_component_path"

struct ompi {
    const char *info_command;
    const char *report; /* what `ompi_info --all --parsable` printed */
    const char *version;
    const char *prefix;
    const char *own_components;
    const char *site_file;
    const char *user_file;
    const char *user_components;
};

/* With a NULL prefix, the installation that this build is for. */
struct ompi ompi_open(const char *prefix);
/* The same installation when it also looks for components in the folder. */
struct ompi ompi_with_component(const struct ompi *ompi, const char *folder);

/* The folder of the mca_btl_vbuf.so that belongs to the installation, or NULL if none is known. */
const char *ompi_component_folder(const struct ompi *ompi);
bool ompi_has_component(const struct ompi *ompi, const char *framework, const char *name);
/* Whether vbuf is there, and was built for this installation's BTL interface. */
bool ompi_loads_vbuf(const struct ompi *ompi);
/* A field ("value", "source") of a parameter; empty if it is unknown. */
const char *ompi_parameter(const struct ompi *ompi, const char *name, const char *field);
/* Its text in the environment or in a file, or NULL. ompi_info would show "1.5G" as 1. */
const char *ompi_parameter_as_typed(const struct ompi *ompi, const char *name);
/* "NAME is 'VALUE', from the SOURCE". */
const char *ompi_describe_setting(const struct ompi *ompi, const char *name);
/* Whether a selection such as "a,b" or "^a,b" lets a component take part. */
bool ompi_selection_allows(const char *selection, const char *name);

/* Debian's PMIx sets a component path of its own, which mpirun 5 and later pass to the ranks in
 * place of Open MPI's. ompi_info does not show it. */
bool ompi_path_is_hidden_by_pmix(const struct ompi *ompi);
/* NULL if a plain mpirun would use vbuf, else the reason. */
const char *ompi_why_not_vbuf(const struct ompi *ompi);
/* The same for vbuf's PML, given that it would use vbuf. */
const char *ompi_why_not_pml(const struct ompi *ompi);

#endif
