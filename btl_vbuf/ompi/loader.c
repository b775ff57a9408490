/*
 * The loader. `vbufctl enable --user` copies it into ~/.openmpi/components, where every Open MPI of
 * that user finds it. In those that the user's block lists it starts the right mca_btl_vbuf.so,
 * and in all others it does nothing. So it links no Open MPI library, and uses only what has had
 * the same layout in every release.
 *
 * It poses as an allocator, since that framework is registered ahead of btl both by MPI_Init and by
 * MPI_T_init_thread, and never by mpirun. It always declines.
 */
#include "opal_config.h"

#include "ompi/enabling.h"

#include "opal/constants.h"
#include "opal/mca/base/mca_base_component_repository.h"
#include "opal/mca/base/mca_base_var.h"
#include "opal/mca/installdirs/installdirs.h"
#include "opal/util/keyval_parse.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

/* Of the Open MPI that has loaded us. A program may have kept its symbols local, as Python does. */
static struct {
    const char *version;
    const opal_install_dirs_t *dirs;
    char *const *component_path;
    __typeof__(mca_base_var_register) *register_variable;
    __typeof__(mca_base_component_repository_add) *add_path;
    __typeof__(opal_util_keyval_parse) *parse_file;
} opal;

/* As the library itself would: a program may hold the only live copy of a variable. */
static void *look_up(void *library, const char *name)
{
    void *global = dlsym(RTLD_DEFAULT, name);
    return global ? global : dlsym(library, name);
}

static bool find_opal(const void *caller)
{
    Dl_info place;
    void *library =
        dladdr(caller, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library)
        return false;
    opal.version = look_up(library, "opal_version_string");
    opal.dirs = look_up(library, "opal_install_dirs");
    opal.component_path = look_up(library, "mca_base_component_path");
    opal.register_variable = look_up(library, "mca_base_var_register");
    opal.add_path = look_up(library, "mca_base_component_repository_add");
    opal.parse_file = look_up(library, "opal_util_keyval_parse");
    dlclose(library);
    return opal.version && opal.dirs && opal.component_path && opal.register_variable &&
           opal.add_path && opal.parse_file;
}

static char site_path[PATH_MAX];

static void note_site_path(const char *name, const char *value)
{
    if (strcmp(name, "mca_base_component_path") == 0 ||
        strcmp(name, "opal_mca_base_component_path") == 0)
        snprintf(site_path, sizeof site_path, "%s", value ? value : "");
}

/* Where the user's block has to set the component path, it hides that of every site. */
static void restore_site_path(void)
{
    char file[PATH_MAX];
    if (!*opal.component_path || strcmp(*opal.component_path, VBUF_DEFAULT_PATH) != 0)
        return;
    snprintf(file, sizeof file, "%s/openmpi-mca-params.conf", opal.dirs->sysconfdir);
    opal.parse_file(file, note_site_path);
    if (site_path[strspn(site_path, ":")])
        opal.add_path(site_path);
}

static void start_component(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/mca_btl_vbuf.so", folder);
    void *library = dlopen(path, RTLD_LAZY);
    const mca_base_component_t *component =
        library ? dlsym(library, "mca_btl_vbuf_component") : NULL;
    mca_base_module_t *module;
    int priority;
    if (component && component->mca_query_component)
        component->mca_query_component(&module, &priority);
    else if (vbuf_speaks_for_node())
        fprintf(stderr,
                "vbuf: it is enabled in ~/.openmpi/mca-params.conf, but cannot be loaded: %s. The "
                "job runs without it. Install it again, or delete its block from that file.\n",
                component ? "it is of an older release" : dlerror());
    if (library)
        dlclose(library);
}

static int register_loader(void)
{
    static char *installations;
    if (!find_opal(__builtin_return_address(0)))
        return OPAL_ERR_NOT_AVAILABLE;
    restore_site_path();
    /* The flag has it forgotten before we are unloaded. */
    opal.register_variable("opal", "allocator", "vbuf", "installations",
                           "The Open MPIs that use vbuf, as written by vbufctl enable --user",
                           MCA_BASE_VAR_TYPE_STRING, NULL, 0, MCA_BASE_VAR_FLAG_DWG,
                           OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY, &installations);
    char *list = installations ? strdup(installations) : NULL;
    const char *folder = vbuf_find_installation(list, opal.version, opal.dirs->opallibdir);
    if (folder)
        start_component(folder);
    free(list);
    return OPAL_ERR_NOT_AVAILABLE;
}

__attribute__((visibility("default"))) const struct {
    mca_base_component_t version;
    mca_base_component_data_t data;
} mca_allocator_vbuf_component = {.version = {OPAL_MCA_BASE_VERSION_2_1_0("allocator", 2, 0, 0),
                                              .mca_component_name = "vbuf",
                                              .mca_register_component_params = register_loader}};
