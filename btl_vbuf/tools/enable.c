/* Making a plain mpirun use vbuf: through a parameter file, or through a modulefile. */
#include "ompi/enabling.h"
#include "tools/commands.h"
#include "tools/node.h"
#include "tools/param_file.h"
#include "tools/text.h"
#include "tools/user_block.h"
#include "tools/vendor_fabric.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_COMPONENT_PATH "SYSTEM_DEFAULT:USER_DEFAULT"

static void warn(const char *message)
{
    fflush(stdout);
    fprintf(stderr, "vbufctl: warning: %s\n", message);
}

/* Naming a component that cannot be loaded would stop every job, so prove that it loads. */
static const char *working_component(const struct ompi *ompi, const struct options *options)
{
    const char *folder =
        options->component_dir ? options->component_dir : ompi_component_folder(ompi);
    if (!folder && same_file(ompi->info_command, OMPI_INFO))
        die("%s/mca_btl_vbuf.so is missing. Run 'make install' first", COMPONENT_DIR);
    if (!folder)
        die("this build is for the Open MPI of %s. Use the vbufctl that was configured with "
            "--with-ompi=%s, or name that build's component with --component-dir",
            OMPI_INFO, options->ompi);

    char resolved[PATH_MAX];
    if (access(format("%s/mca_btl_vbuf.so", folder), R_OK) != 0 || !realpath(folder, resolved))
        die("cannot read %s/mca_btl_vbuf.so: %m", folder);
    /* An absolute path is kept as given: a link such as "current" is how sites upgrade. */
    folder = *folder == '/' ? folder : format("%s", resolved);
    if (strpbrk(folder, ":;") || strcmp(folder, printable(folder)) != 0)
        die("Open MPI cannot search '%s': its name has a colon, a semicolon or a control character",
            printable(folder));
    struct ompi extended = ompi_with_component(ompi, folder);
    if (!strstr(ompi_parameter(&extended, COMPONENT_PATH, "value"), folder))
        die("Open MPI cannot be made to search %s: %s. Remove that setting, or add the folder to "
            "it",
            folder, ompi_describe_setting(&extended, COMPONENT_PATH));
    if (!ompi_loads_vbuf(&extended))
        die("Open MPI %s cannot load %s/mca_btl_vbuf.so. Build vbuf with --with-ompi=%s",
            ompi->version, folder, ompi->prefix);
    if (options->user && !*ompi_parameter(&extended, "btl_vbuf_links", "value"))
        die("Open MPI rejects a setting in %s, %s or the environment. '%s --all' shows which",
            ompi->user_file, ompi->site_file, ompi->info_command);
    if (options->user && !*ompi_parameter(&extended, "btl_vbuf_enabled", "value"))
        die("%s/mca_btl_vbuf.so is of an older release. Install this one, or use that release's "
            "vbufctl",
            folder);
    return folder;
}

static const char *component_path(const struct ompi *ompi, const char *folder, const char *before)
{
    if (!same_file(folder, ompi->own_components))
        return format("%s:%s", folder, before ? before : DEFAULT_COMPONENT_PATH);
    return before ? format("SYSTEM_DEFAULT:%s", before) : DEFAULT_COMPONENT_PATH;
}

/* The long name would beat a block that sets the short one. */
static const char *path_name(const struct param_file *site)
{
    return param_file_own_value(site, LONG_COMPONENT_PATH) ? LONG_COMPONENT_PATH : COMPONENT_PATH;
}

static const char *path_settings(const struct ompi *ompi, const char *folder,
                                 const struct param_file *site)
{
    const char *name = path_name(site);
    const char *path = component_path(ompi, folder, param_file_own_value(site, name));
    const char *plain =
        strcmp(path, DEFAULT_COMPONENT_PATH) == 0 ? "" : format("%s = %s\n", name, path);
    if (!ompi_path_is_hidden_by_pmix(ompi))
        return plain;
    /* Only the long name, in the ranks' environment, beats PMIx without a warning in every job.
     * mpirun puts the user's file there by itself, but not the site's. */
    const char *list = param_file_own_value(site, "mca_base_env_list");
    const char *delimiter = param_file_own_value(site, "mca_base_env_list_delimiter");
    return format("%smca_base_env_list = %sOMPI_MCA_" LONG_COMPONENT_PATH "=%s\n", plain,
                  list ? format("%s%s", list, delimiter ? delimiter : ";") : "", path);
}

static bool enable_for_site(const struct ompi *ompi, const char *folder,
                            const struct param_file *site, bool dry_run)
{
    const char *settings = "";
    for (const struct vbuf_selection *wanted = vbuf_selections; wanted->framework; wanted++)
        settings = format("%s%s = %s\n", settings, wanted->framework, wanted->value);
    settings = format("%sbtl_vbuf_enabled = 1\n%s", settings, path_settings(ompi, folder, site));
    return param_file_set_block(site, folder, settings, dry_run);
}

static void warn_if_ucx_is_displaced(const struct ompi *ompi, const char *pml_before)
{
    if (ompi_has_component(ompi, "pml", "ucx") &&
        ompi_selection_allows(pml_before ? pml_before : "", "ucx"))
        warn("this displaces UCX. vbuf copies GPU buffers through the host and has no GPU windows, "
             "so run such jobs with 'mpirun --mca pml ucx --mca osc ucx'");
}

static bool names_components(const char *selection)
{
    return selection && *selection && *selection != '^';
}

/* A login node may lack the adapter, so a setting that asks for pml/cm counts too. */
static void warn_if_cm_is_displaced(const struct ompi *ompi, const char *pml_before)
{
    if (!ompi_selection_allows(pml_before ? pml_before : "", "cm"))
        return;
    const char *loss = vendor_fabric_loss(ompi);
    if (loss)
        warn(format("%s. Either " VENDOR_FABRIC_FIX, loss));
    else if (names_components(pml_before) || names_components(ompi_parameter(ompi, "mtl", "value")))
        warn("this displaces pml/cm, which your settings ask for, and which EFA, Omni-Path and "
             "Slingshot adapters need. Either " VENDOR_FABRIC_FIX);
}

static void explain_effects(const struct param_file *file, bool own_lines_win)
{
    for (const struct vbuf_selection *wanted = vbuf_selections; wanted->framework; wanted++) {
        const char *own = param_file_own_value(file, wanted->framework);
        if (own && strcmp(own, wanted->value) != 0)
            printf("Your '%s = %s' stays, %s.\n", wanted->framework, own,
                   own_lines_win ? "and wins: mpirun passes it on like an --mca option"
                                 : "but the block overrides it");
    }
    if (strchr(file->own_text, '\r'))
        warn(format("%s has CR line endings. They are kept, but Open MPI reads a CR as part of "
                    "the value before it",
                    file->path));
}

int enable_command(const struct options *options)
{
    struct ompi ompi = ompi_open(options->ompi);
    const char *folder = working_component(&ompi, options);
    struct param_file site = param_file_read(ompi.site_file, !options->user);
    struct param_file file = options->user ? param_file_read(ompi.user_file, true) : site;

    const char *pml_before = param_file_own_value(&file, "pml");
    if (!pml_before)
        pml_before = param_file_own_value(&site, "pml");

    if (options->user ? user_block_add(&ompi, folder, &file, &site, options->dry_run)
                      : enable_for_site(&ompi, folder, &site, options->dry_run)) {
        explain_effects(&file, options->user && strtol(ompi.version, NULL, 10) >= 5);
        warn_if_ucx_is_displaced(&ompi, pml_before);
        warn_if_cm_is_displaced(&ompi, pml_before);
    } else {
        printf("%s is up to date.\n", file.path);
    }
    if (options->dry_run) {
        puts("Dry run: nothing was written.");
        return EXIT_SUCCESS;
    }
    ompi = ompi_open(options->ompi);
    const char *obstacle = ompi_why_not_vbuf(&ompi);
    if (!obstacle)
        obstacle = node_read_config(&ompi, &(struct vbuf_config){0});
    if (obstacle)
        warn(format("your own mpirun still does not use vbuf: %s", obstacle));
    else
        printf("A plain mpirun of Open MPI %s now uses vbuf on this node.\n", ompi.version);
    if (!obstacle && ompi_why_not_pml(&ompi))
        warn(
            format("it uses ob1 over vbuf's BTL, and not vbuf's PML: %s", ompi_why_not_pml(&ompi)));
    return EXIT_SUCCESS;
}

/* Blocks that enable another copy of vbuf are not this installation's to remove. */
static void disable_before_uninstalling(const struct ompi *ompi, bool dry_run)
{
    struct param_file site = param_file_read(ompi->site_file, false);
    struct param_file user = param_file_read(ompi->user_file, false);
    if (site.component && same_file(site.component, COMPONENT_DIR))
        param_file_remove_block(&site, dry_run);
    user_block_remove_folder(ompi, &user, COMPONENT_DIR, dry_run);
}

int disable_command(const struct options *options)
{
    struct ompi ompi = ompi_open(options->ompi);
    if (options->uninstalling) {
        disable_before_uninstalling(&ompi, options->dry_run);
        return EXIT_SUCCESS;
    }
    struct param_file file = param_file_read(options->user ? ompi.user_file : ompi.site_file, true);
    bool changed = !options->user  ? param_file_remove_block(&file, options->dry_run)
                   : options->ompi ? user_block_remove_installation(&ompi, &file, options->dry_run)
                                   : user_block_remove(&ompi, &file, options->dry_run);
    if (!changed)
        printf("vbuf is not enabled in %s%s.\n", file.path,
               file.format ? " for this Open MPI" : "");
    else if (options->dry_run)
        puts("Dry run: nothing was written.");
    else
        puts(param_file_block_format(file.path) ? "vbuf stays enabled for the other Open MPIs."
                                                : "The file is as it was before.");
    const char *other = options->user ? ompi.site_file : ompi.user_file;
    if (param_file_block_format(other))
        warn(format("vbuf is still enabled in %s. 'vbufctl disable%s' removes that", other,
                    options->user ? "" : " --user"));
    return EXIT_SUCCESS;
}

static void print_lua(const char *function, const char *name, const char *value)
{
    printf("%s(\"%s\", \"", function, name);
    for (; *value; value++)
        printf(*value == '"' || *value == '\\' ? "\\%c" : "%c", *value);
    puts("\")");
}

int modulefile_command(const struct options *options)
{
    struct ompi ompi = ompi_open(options->ompi);
    const char *folder = working_component(&ompi, options);
    struct param_file site = param_file_read(ompi.site_file, false);
    const char *path = component_path(&ompi, folder, param_file_own_value(&site, path_name(&site)));

    printf("-- Written by 'vbufctl modulefile'.\n"
           "whatis(\"vbuf " VBUFCTL_VERSION ", an RDMA transport for Open MPI %s\")\n"
           "help(\"Makes a plain mpirun use vbuf, which copies GPU buffers through the host.\")\n"
           "family(\"vbuf\")\n",
           ompi.version);
    print_lua("prepend_path", "PATH", BIN_DIR);
    for (const struct vbuf_selection *wanted = vbuf_selections; wanted->framework; wanted++)
        print_lua("pushenv", format("OMPI_MCA_%s", wanted->framework), wanted->value);
    print_lua("pushenv", "OMPI_MCA_btl_vbuf_enabled", "1");
    print_lua("pushenv",
              ompi_path_is_hidden_by_pmix(&ompi) ? "OMPI_MCA_" LONG_COMPONENT_PATH
                                                 : "OMPI_MCA_" COMPONENT_PATH,
              path);
    if (access(format("%s/mca_pml_vbuf.so", folder), R_OK) != 0)
        warn(format("%s/mca_pml_vbuf.so is missing, so jobs will use ob1 over vbuf's BTL", folder));
    warn_if_ucx_is_displaced(&ompi, param_file_own_value(&site, "pml"));
    warn_if_cm_is_displaced(&ompi, param_file_own_value(&site, "pml"));
    return EXIT_SUCCESS;
}
