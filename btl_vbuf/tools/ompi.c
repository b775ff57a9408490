#include "tools/ompi.h"

#include "ompi/enabling.h"
#include "tools/param_file.h"
#include "tools/text.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pwd.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEBIAN_PMIX_FILES "/usr/lib/*/pmix2/share/pmix-mca-params.conf"

/* `setting` is NAME=VALUE for its environment, or NULL. */
static const char *run_ompi_info(const char *command, char *setting)
{
    char *arguments[] = {"env", setting, (char *)command, "--all", "--parsable", NULL};
    char **used = setting ? arguments : arguments + 2;
    int ends[2];
    pid_t child;
    posix_spawn_file_actions_t actions;
    if (pipe2(ends, O_CLOEXEC) != 0)
        die("cannot create a pipe: %m");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    /* It only repeats complaints about the parameter files that every job prints. */
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    errno = posix_spawnp(&child, used[0], &actions, NULL, used, environ);
    if (errno)
        die("cannot run %s: %m. --ompi takes the prefix of an Open MPI installation", command);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    size_t length;
    FILE *output = fdopen(ends[0], "r");
    const char *report = output ? read_all(output, &length) : NULL;
    if (!report)
        die("cannot read from %s: %m", command);
    fclose(output);
    /* Its status is of no use: the paths are printed even when a parameter file is broken. */
    waitpid(child, NULL, 0);
    return report;
}

static const char *rest_of_line(const struct ompi *ompi, const char *start)
{
    const char *line = strstr(ompi->report, start);
    if (!line)
        return "";
    line += strlen(start);
    int length = (int)strcspn(line, "\n");
    bool quoted = length > 1 && line[0] == '"' && line[length - 1] == '"';
    return quoted ? format("%.*s", length - 2, line + 1) : format("%.*s", length, line);
}

static const char *home_folder(void)
{
    const char *home = getenv("HOME");
    const struct passwd *account = home ? NULL : getpwuid(getuid());
    return home ? home : account ? account->pw_dir : "";
}

struct ompi ompi_open(const char *prefix)
{
    struct ompi ompi = {.info_command = prefix ? format("%s/bin/ompi_info", prefix) : OMPI_INFO};
    ompi.report = run_ompi_info(ompi.info_command, NULL);
    ompi.version = rest_of_line(&ompi, "\nompi:version:full:");
    ompi.prefix = rest_of_line(&ompi, "\npath:prefix:");
    ompi.own_components = rest_of_line(&ompi, "\npath:pkglibdir:");
    const char *configuration = rest_of_line(&ompi, "\npath:sysconfdir:");
    if (!*ompi.version || !*configuration)
        die("'%s --all' does not describe an Open MPI; run it to see why", ompi.info_command);
    ompi.site_file = format("%s/openmpi-mca-params.conf", configuration);
    ompi.user_file = format("%s/.openmpi/mca-params.conf", home_folder());
    ompi.user_components = format("%s/.openmpi/components", home_folder());
    return ompi;
}

struct ompi ompi_with_component(const struct ompi *ompi, const char *folder)
{
    struct ompi extended = *ompi;
    extended.report = run_ompi_info(
        ompi->info_command, format("OMPI_MCA_" LONG_COMPONENT_PATH "=%s:SYSTEM_DEFAULT", folder));
    return extended;
}

const char *ompi_component_folder(const struct ompi *ompi)
{
    const char *folder =
        same_file(ompi->info_command, OMPI_INFO) ? COMPONENT_DIR : ompi->own_components;
    return access(format("%s/mca_btl_vbuf.so", folder), R_OK) == 0 ? folder : NULL;
}

static const char *interface_version(const struct ompi *ompi, const char *framework,
                                     const char *name)
{
    return rest_of_line(ompi, format("\nmca:%s:%s:version:\"api:", framework, name));
}

bool ompi_has_component(const struct ompi *ompi, const char *framework, const char *name)
{
    return *interface_version(ompi, framework, name) != '\0';
}

bool ompi_loads_vbuf(const struct ompi *ompi)
{
    return ompi_has_component(ompi, "btl", "vbuf") &&
           strcmp(interface_version(ompi, "btl", "vbuf"), interface_version(ompi, "btl", "self")) ==
               0;
}

const char *ompi_parameter(const struct ompi *ompi, const char *name, const char *field)
{
    return rest_of_line(ompi, format(":param:%s:%s:", name, field));
}

const char *ompi_parameter_as_typed(const struct ompi *ompi, const char *name)
{
    const char *source = ompi_parameter(ompi, name, "source"), *line = strrchr(source, ':');
    const char *typed = getenv(format("OMPI_MCA_%s", name));
    if (line && strchr(source, '(')) { /* "file (PATH:LINE)" */
        const char *path = strchr(source, '(') + 1;
        struct param_file file = param_file_read(format("%.*s", (int)(line - path), path), false);
        typed = param_file_own_value(&file, name);
        return typed ? typed : "";
    }
    return typed;
}

bool ompi_selection_allows(const char *selection, const char *name)
{
    bool listed = strstr(format(",%s,", selection + strspn(selection, "^")), format(",%s,", name));
    return !*selection || listed != (*selection == '^');
}

/* As conda-forge's has, and a build with the bundled one. */
static bool has_own_pmix(const struct ompi *ompi)
{
    char library[PATH_MAX];
    return realpath(format("%s/libpmix.so.2", rest_of_line(ompi, "\npath:libdir:")), library) &&
           !starts_with(library, "/usr/lib/");
}

bool ompi_path_is_hidden_by_pmix(const struct ompi *ompi)
{
    glob_t files;
    if (strtol(ompi->version, NULL, 10) < 5 || has_own_pmix(ompi) ||
        glob(DEBIAN_PMIX_FILES, 0, NULL, &files) != 0)
        return false;
    struct param_file file = param_file_read(format("%s", files.gl_pathv[0]), false);
    globfree(&files);
    return param_file_own_value(&file, COMPONENT_PATH) != NULL;
}

static bool ranks_get_component_path(const struct ompi *ompi)
{
    return !ompi_path_is_hidden_by_pmix(ompi) || getenv("OMPI_MCA_" LONG_COMPONENT_PATH) ||
           getenv("OMPI_MCA_" COMPONENT_PATH) ||
           strstr(ompi_parameter(ompi, "mca_base_env_list", "value"), LONG_COMPONENT_PATH) ||
           strstr(param_file_read(ompi->user_file, false).text, LONG_COMPONENT_PATH);
}

const char *ompi_describe_setting(const struct ompi *ompi, const char *name)
{
    return format("%s is '%s', from the %s", name, printable(ompi_parameter(ompi, name, "value")),
                  ompi_parameter(ompi, name, "source"));
}

/* As the component decides it. */
static bool is_enabled(const struct ompi *ompi)
{
    if (strcmp(ompi_parameter(ompi, "btl_vbuf_enabled", "source"), "default") != 0)
        return strcmp(ompi_parameter(ompi, "btl_vbuf_enabled", "value"), "true") == 0;
    return param_file_block_format(ompi->site_file) == 1 ||
           param_file_block_format(ompi->user_file) == 1;
}

static bool names_our_pml(const struct ompi *ompi)
{
    const char *pml = ompi_parameter(ompi, "pml", "value");
    return *pml && *pml != '^' && ompi_selection_allows(pml, "vbuf");
}

const char *ompi_why_not_vbuf(const struct ompi *ompi)
{
    const char *btl = ompi_parameter(ompi, "btl", "value");
    const char *pml = ompi_parameter(ompi, "pml", "value");
    if (!ompi_loads_vbuf(ompi))
        return "Open MPI finds no mca_btl_vbuf.so that was built for it";
    if (!ompi_selection_allows(btl, "vbuf"))
        return format("%s, and leaves out vbuf", ompi_describe_setting(ompi, "btl"));
    if ((!*btl || *btl == '^') && !is_enabled(ompi) && !names_our_pml(ompi))
        return format("%s, and does not name vbuf", ompi_describe_setting(ompi, "btl"));
    if (names_our_pml(ompi) && !ompi_has_component(ompi, "pml", "vbuf"))
        return format("%s, but Open MPI finds no mca_pml_vbuf.so",
                      ompi_describe_setting(ompi, "pml"));
    if (!ompi_selection_allows(pml, "ob1") && strcmp(pml, "vbuf") != 0)
        return format("%s, and vbuf needs ob1", ompi_describe_setting(ompi, "pml"));
    if (ompi_selection_allows(pml, "ucx") && ompi_has_component(ompi, "pml", "ucx"))
        return format("%s, which lets UCX take over", ompi_describe_setting(ompi, "pml"));
    if (!ranks_get_component_path(ompi))
        return "PMIx's component path hides Open MPI's from the ranks";
    return NULL;
}

const char *ompi_why_not_pml(const struct ompi *ompi)
{
    if (!ompi_has_component(ompi, "pml", "vbuf"))
        return "Open MPI finds no mca_pml_vbuf.so";
    if (names_our_pml(ompi))
        return NULL;
    if (strcmp(ompi_parameter(ompi, "pml", "value"), VBUF_ENABLED_PMLS) != 0)
        return ompi_describe_setting(ompi, "pml");
    if (strcmp(ompi_parameter(ompi, "btl", "value"), VBUF_ENABLED_BTLS) != 0)
        return ompi_describe_setting(ompi, "btl");
    return is_enabled(ompi) ? NULL : ompi_describe_setting(ompi, "btl_vbuf_enabled");
}
