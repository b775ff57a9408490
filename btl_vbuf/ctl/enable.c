/* Making a plain mpirun use vbuf: through a parameter file, or through a modulefile. */
#include "ctl/commands.h"
#include "ctl/node.h"
#include "ctl/param_file.h"
#include "ctl/text.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_COMPONENT_PATH "SYSTEM_DEFAULT:USER_DEFAULT"

struct setting {
    const char *name, *value;
};

/* vbuf serves node mates too, and tcp whatever vbuf cannot reach. osc/ucx would take windows
 * past vbuf, while osc/pt2pt, which Debian 12 excludes, is what carries them over tcp. */
static const struct setting selections[] = {
    {"pml", "ob1"}, {"btl", "self,vbuf,tcp"}, {"osc", "^ucx"}, {NULL, NULL}};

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
    if (!strstr(ompi_parameter(&extended, "mca_base_component_path", "value"), folder))
        die("Open MPI cannot be made to search %s: %s. Remove that setting, or add the folder to "
            "it",
            folder, ompi_describe_setting(&extended, "mca_base_component_path"));
    if (!ompi_loads_vbuf(&extended))
        die("Open MPI %s cannot load %s/mca_btl_vbuf.so. Build vbuf with --with-ompi=%s",
            ompi->version, folder, ompi->prefix);
    return folder;
}

static const char *component_path(const struct ompi *ompi, const char *folder, const char *before)
{
    if (!same_file(folder, ompi->own_components))
        return format("%s:%s", folder, before ? before : DEFAULT_COMPONENT_PATH);
    return before ? format("SYSTEM_DEFAULT:%s", before) : DEFAULT_COMPONENT_PATH;
}

/* The value that a parameter has without our block: the edited file's, else the site's. */
static const char *value_before(const struct param_file *file, const struct param_file *site,
                                const char *name)
{
    const char *value = param_file_own_value(file, name);
    return value ? value : param_file_own_value(site, name);
}

/* The long name would beat a block that sets the short one. */
static const char *path_name(const struct param_file *file, const struct param_file *site)
{
    return value_before(file, site, LONG_COMPONENT_PATH) ? LONG_COMPONENT_PATH
                                                         : "mca_base_component_path";
}

static const char *path_settings(const struct ompi *ompi, const char *folder, bool for_user,
                                 const struct param_file *file, const struct param_file *site)
{
    const char *name = path_name(file, site);
    const char *path = component_path(ompi, folder, value_before(file, site, name));
    const char *plain =
        strcmp(path, DEFAULT_COMPONENT_PATH) == 0 ? "" : format("%s = %s\n", name, path);
    if (!ompi_path_is_hidden_by_pmix(ompi))
        return plain;
    /* Only the long name, in the ranks' environment, beats PMIx without a warning in every job.
     * mpirun puts the user's file there by itself, but not the site's. */
    if (for_user)
        return format(LONG_COMPONENT_PATH " = %s\n", path);
    const char *list = param_file_own_value(file, "mca_base_env_list");
    const char *delimiter = param_file_own_value(file, "mca_base_env_list_delimiter");
    return format("%smca_base_env_list = %sOMPI_MCA_" LONG_COMPONENT_PATH "=%s\n", plain,
                  list ? format("%s%s", list, delimiter ? delimiter : ";") : "", path);
}

static void warn_if_ucx_is_displaced(const struct ompi *ompi, const char *pml_before)
{
    if (ompi_has_component(ompi, "pml", "ucx") &&
        ompi_selection_allows(pml_before ? pml_before : "", "ucx"))
        warn("this displaces UCX. vbuf copies GPU buffers through the host and has no GPU windows, "
             "so run such jobs with 'mpirun --mca pml ucx --mca osc ucx'");
}

static void explain_effects(const struct param_file *file, const struct options *options)
{
    for (const struct setting *setting = selections; setting->name; setting++) {
        const char *own = param_file_own_value(file, setting->name);
        if (own && strcmp(own, setting->value) != 0)
            printf("Your '%s = %s' stays, but the block overrides it.\n", setting->name, own);
    }
    if (strchr(file->own_text, '\r'))
        warn(format("%s has CR line endings. They are kept, but Open MPI reads a CR as part of "
                    "the value before it",
                    file->path));
    if (options->user)
        puts(
            "Every Open MPI that you run reads this file. With several, use 'vbufctl modulefile'.");
}

int enable_command(const struct options *options)
{
    struct ompi ompi = ompi_open(options->ompi);
    const char *folder = working_component(&ompi, options);
    struct param_file site = param_file_read(ompi.site_file, !options->user);
    struct param_file file = options->user ? param_file_read(ompi.user_file, true) : site;

    const char *settings = "";
    for (const struct setting *setting = selections; setting->name; setting++)
        settings = format("%s%s = %s\n", settings, setting->name, setting->value);
    settings = format("%s%s", settings, path_settings(&ompi, folder, options->user, &file, &site));
    const char *pml_before = value_before(&file, &site, "pml");

    if (param_file_set_block(&file, folder, settings, options->dry_run)) {
        explain_effects(&file, options);
        warn_if_ucx_is_displaced(&ompi, pml_before);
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
    return EXIT_SUCCESS;
}

/* Blocks that enable another copy of vbuf are not this installation's to remove. */
static void disable_before_uninstalling(const char *path, bool dry_run)
{
    struct param_file file = param_file_read(path, false);
    if (file.component && same_file(file.component, COMPONENT_DIR))
        param_file_remove_block(&file, dry_run);
}

int disable_command(const struct options *options)
{
    struct ompi ompi = ompi_open(options->ompi);
    if (options->uninstalling) {
        disable_before_uninstalling(ompi.site_file, options->dry_run);
        disable_before_uninstalling(ompi.user_file, options->dry_run);
        return EXIT_SUCCESS;
    }
    struct param_file file = param_file_read(options->user ? ompi.user_file : ompi.site_file, true);
    if (!param_file_remove_block(&file, options->dry_run))
        printf("vbuf is not enabled in %s.\n", file.path);
    else
        puts(options->dry_run ? "Dry run: nothing was written." : "The file is as it was before.");
    const char *other = options->user ? ompi.site_file : ompi.user_file;
    if (param_file_has_block(other))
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
    const char *path =
        component_path(&ompi, folder, param_file_own_value(&site, path_name(&site, &site)));

    printf("-- Written by 'vbufctl modulefile'.\n"
           "whatis(\"vbuf " VBUFCTL_VERSION ", an RDMA transport for Open MPI %s\")\n"
           "help(\"Makes a plain mpirun use vbuf, which copies GPU buffers through the host.\")\n"
           "family(\"vbuf\")\n",
           ompi.version);
    print_lua("prepend_path", "PATH", BIN_DIR);
    for (const struct setting *setting = selections; setting->name; setting++)
        print_lua("pushenv", format("OMPI_MCA_%s", setting->name), setting->value);
    print_lua("pushenv",
              ompi_path_is_hidden_by_pmix(&ompi) ? "OMPI_MCA_" LONG_COMPONENT_PATH
                                                 : "OMPI_MCA_mca_base_component_path",
              path);
    warn_if_ucx_is_displaced(&ompi, param_file_own_value(&site, "pml"));
    return EXIT_SUCCESS;
}
