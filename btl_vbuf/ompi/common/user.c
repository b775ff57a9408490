/*
 * The component's part in `vbufctl enable --user`. The user's parameter file is read by every Open
 * MPI, so it cannot hold the settings. They are made here, in the one that the loader recognises.
 */
#include "ompi/common/common.h"
#include "ompi/enabling.h"

#include "opal/mca/base/mca_base_component_repository.h"
#include "opal/mca/base/mca_base_vari.h"
#include "opal/mca/installdirs/installdirs.h"
#include "opal/runtime/opal.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>

/* The selections and btl_vbuf_enabled. */
static char exported[VBUF_COUNT(vbuf_selections)][32];
static size_t exported_count;

/* The first file that Open MPI has found under a name counts, and that may be the site's copy. */
static void put_first(char *framework, const char *folder)
{
    opal_list_t *files;
    mca_base_component_repository_item_t *file;
    char *path;
    if (mca_base_component_repository_get_components(
            &(mca_base_framework_t){.framework_name = framework}, &files) != OPAL_SUCCESS)
        return;
    OPAL_LIST_FOREACH(file, files, mca_base_component_repository_item_t)
    {
        if (strcmp(file->ri_name, "vbuf") == 0 && asprintf(&path, "%s/mca_btl_vbuf", folder) > 0) {
            free(file->ri_path);
            file->ri_path = path;
        }
    }
}

/* The PML too, whatever the block selects: that of another file would not find our engine. */
static void put_this_file_first(void)
{
    Dl_info self;
    char path[PATH_MAX];
    if (!dladdr(&mca_btl_vbuf_component, &self))
        return;
    snprintf(path, sizeof path, "%s", self.dli_fname);
    const char *folder = dirname(path);
    mca_base_component_repository_add(folder);
    put_first("btl", folder);
    put_first("pml", folder);
}

static bool block_selects_pml(void)
{
    static char *installations;
    installations = NULL;
    int index = mca_base_var_register(
        "opal", "allocator", "vbuf", "pml_installations",
        "The Open MPIs that use vbuf's PML, as written by vbufctl enable --user",
        MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY,
        &installations);
    char *list = installations ? strdup(installations) : NULL;
    bool is_listed =
        vbuf_find_installation(list, opal_version_string, opal_install_dirs.opallibdir) != NULL;
    free(list);
    mca_base_var_deregister(index);
    return is_listed;
}

static const mca_base_var_file_value_t *line_of(int index)
{
    const mca_base_var_t *variable;
    return mca_base_var_get(index, &variable) == OPAL_SUCCESS &&
                   variable->mbv_source == MCA_BASE_VAR_SOURCE_FILE
               ? variable->mbv_file_value
               : NULL;
}

/*
 * The block beats the site's file, and the user's lines above it. mpirun 5 turns the user's lines
 * into variables that look like --mca options, so from that version on they all win.
 */
static bool block_beats(int index)
{
    mca_base_var_source_t source;
    if (mca_base_var_get_value(index, NULL, &source, NULL) != OPAL_SUCCESS)
        return false;
    const mca_base_var_file_value_t *line = line_of(index);
    if (!line)
        return source == MCA_BASE_VAR_SOURCE_DEFAULT;

    char site[PATH_MAX];
    snprintf(site, sizeof site, "%s/openmpi-mca-params.conf", opal_install_dirs.sysconfdir);
    const mca_base_var_file_value_t *block =
        line_of(mca_base_var_find(NULL, NULL, NULL, VBUF_INSTALLATIONS));
    return strcmp(line->mbvfv_file, site) == 0 ||
           (OPAL_MAJOR_VERSION < 5 && block && strcmp(line->mbvfv_file, block->mbvfv_file) == 0 &&
            line->mbvfv_lineno < block->mbvfv_lineno);
}

/* Only a registered variable shows where its value comes from. Its owner registers it anew. */
static void export_if_block_wins(int index, const char *name, const char *value)
{
    char *variable = exported[exported_count];
    if (block_beats(index)) {
        snprintf(variable, sizeof *exported, "OMPI_MCA_%s", name);
        exported_count += setenv(variable, value, false) == 0;
    }
    mca_base_var_deregister(index);
}

void btl_vbuf_enable_for_user(void)
{
    put_this_file_first();
    btl_vbuf_withdraw_user_settings();
    for (const struct vbuf_selection *wanted = vbuf_selections; wanted->framework; wanted++) {
        static char *text;
        int index = btl_vbuf_register_selection(wanted->project, wanted->framework, &text);
        bool keeps_ob1 = strcmp(wanted->framework, "pml") == 0 && !block_selects_pml();
        export_if_block_wins(index, wanted->framework, keeps_ob1 ? "ob1" : wanted->value);
    }
    export_if_block_wins(btl_vbuf_register_enabled(), "btl_vbuf_enabled", "1");
}

void btl_vbuf_withdraw_user_settings(void)
{
    while (exported_count > 0)
        unsetenv(exported[--exported_count]);
}
