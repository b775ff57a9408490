#include "ompi/common/common.h"
#include "ompi/enabling.h"

#include "opal/mca/btl/base/base.h"
#include "opal/mca/installdirs/installdirs.h"
#include "opal/util/opal_environ.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define SHARED_MEMORY (OPAL_MAJOR_VERSION >= 5 ? "sm" : "vader")

static bool enabled, pml_is_named;
static int enabled_index = -1;

static const char *selection(void)
{
    const char *text = opal_btl_base_framework.framework_selection;
    return text ? text : "";
}

static bool is_list_of_names(const char *text)
{
    return *text && *text != '^';
}

bool btl_vbuf_names(const char *text, const char *component)
{
    return is_list_of_names(text) && vbuf_words_contain(text, component);
}

bool btl_vbuf_is_named(const char *component)
{
    return btl_vbuf_names(selection(), component);
}

/* The flags of a first registration stay, so these are a framework's. */
int btl_vbuf_register_selection(const char *project, const char *framework, char **text)
{
    return mca_base_var_register(project, framework, NULL, NULL,
                                 "The components to use, or after a ^ those to leave out",
                                 MCA_BASE_VAR_TYPE_STRING, NULL, 0, MCA_BASE_VAR_FLAG_SETTABLE,
                                 OPAL_INFO_LVL_2, MCA_BASE_VAR_SCOPE_ALL_EQ, text);
}

bool btl_vbuf_is_selected(const char *component)
{
    const char *text = selection();
    return vbuf_words_contain(text + strspn(text, "^"), component) == is_list_of_names(text);
}

struct mca_btl_base_module_t *btl_vbuf_shared_memory(void)
{
    const mca_btl_base_selected_module_t *selected;
    OPAL_LIST_FOREACH(selected, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (strcmp(selected->btl_component->btl_version.mca_component_name, SHARED_MEMORY) == 0)
            return selected->btl_module;
    }
    return NULL;
}

int btl_vbuf_register_enabled(void)
{
    enabled = false;
    enabled_index = mca_base_component_var_register(
        &mca_btl_vbuf_component.btl_version, "enabled",
        "Whether vbuf also takes part when the btl parameter is empty, or excludes only others. "
        "vbufctl enable sets it",
        MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_READONLY, &enabled);
    return enabled_index;
}

bool btl_vbuf_is_another_file(void)
{
    return enabled_index < 0 && mca_base_var_find(NULL, "btl", "vbuf", "enabled") >= 0;
}

bool btl_vbuf_is_at_default(int index)
{
    mca_base_var_source_t source;
    return mca_base_var_get_value(index, NULL, &source, NULL) == OPAL_SUCCESS &&
           source == MCA_BASE_VAR_SOURCE_DEFAULT;
}

/* mpirun 5 reads some files for the ranks, and then sets the variable `passed_on`. */
static bool is_in_effect(const char *path, const char *passed_on)
{
    const char *const *files = NULL;
    mca_base_var_get_value(mca_base_var_find("opal", "mca", "base", "param_files"), (void *)&files,
                           NULL, NULL);
    return getenv(passed_on) || (files && *files && strstr(*files, path));
}

static bool has_block_of_format_1(const char *folder, const char *name, const char *passed_on)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s/%s", folder ? folder : "", name);
    FILE *file = is_in_effect(text, passed_on) ? fopen(text, "re") : NULL;
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(text, sizeof text, file))
        found = strstr(text, VBUF_BLOCK_MARK " format=1 ") == text + strspn(text, " \t");
    fclose(file);
    return found;
}

/* Format 1 sets no parameter that would outlast the job's own `btl`. */
static bool is_enabled(void)
{
    if (!btl_vbuf_is_at_default(enabled_index))
        return enabled;
    return has_block_of_format_1(opal_install_dirs.sysconfdir, "openmpi-mca-params.conf",
                                 "OPAL_SYS_PARAMS_GIVEN") ||
           has_block_of_format_1(opal_home_directory(), ".openmpi/mca-params.conf",
                                 "OPAL_USER_PARAMS_GIVEN");
}

/* Open MPI 4 starts the BTLs before it has registered this variable. */
static bool job_names_our_pml(void)
{
    static char *unregistered;
    const char *const *text = NULL;
    int known = mca_base_var_find("ompi", "pml", NULL, NULL);
    int index = known >= 0 ? known : btl_vbuf_register_selection("ompi", "pml", &unregistered);
    mca_base_var_get_value(index, (void *)&text, NULL, NULL);
    bool is_named = text && *text && btl_vbuf_names(*text, "vbuf");
    if (known < 0)
        mca_base_var_deregister(index);
    return is_named;
}

void btl_vbuf_note_pml(bool is_named)
{
    pml_is_named = is_named;
}

bool btl_vbuf_is_wanted(void)
{
    return btl_vbuf_is_named("vbuf") ||
           (btl_vbuf_is_selected("vbuf") && (is_enabled() || pml_is_named || job_names_our_pml()));
}

bool btl_vbuf_has_enabled_btls(void)
{
    return strcmp(selection(), VBUF_ENABLED_BTLS) == 0 && is_enabled();
}

bool btl_vbuf_job_asks_for_tcp(void)
{
    return btl_vbuf_is_named("tcp") && !btl_vbuf_has_enabled_btls();
}

void btl_vbuf_change_default(int index, uint32_t value)
{
    if (!btl_vbuf_is_at_default(index))
        return;
    mca_base_var_set_flag(index, MCA_BASE_VAR_FLAG_SETTABLE, true);
    mca_base_var_set_value(index, &value, sizeof value, MCA_BASE_VAR_SOURCE_SET, NULL);
    mca_base_var_set_flag(index, MCA_BASE_VAR_FLAG_SETTABLE, false);
}

/* Unless somebody has chosen its value or ours. */
static void set_for_shared_memory(const char *parameter, uint32_t value)
{
    if (btl_vbuf_is_at_default(mca_base_var_find(NULL, "btl", "vbuf", parameter)))
        btl_vbuf_change_default(mca_base_var_find(NULL, "btl", SHARED_MEMORY, parameter), value);
}

/*
 * It is lowered, since above it vbuf would also outrank self. It still serves a node mate that vbuf
 * cannot reach. Messages go by exclusivity, and windows by latency.
 */
void btl_vbuf_outrank_shared_memory(void)
{
    if (btl_vbuf_is_named("vbuf"))
        return;
    set_for_shared_memory("exclusivity", btl_vbuf_module.btl_exclusivity - 1);
    set_for_shared_memory("latency", btl_vbuf_module.btl_latency + 1);
}
