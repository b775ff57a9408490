#include "tools/user_block.h"

#include "ompi/enabling.h"
#include "tools/files.h"
#include "tools/text.h"
#include "util/common.h"

#include <sys/statvfs.h>
#include <unistd.h>

#define LOADER "mca_allocator_vbuf.so"
/* Lies in a component folder that we made, and that may therefore go with the loader. */
#define FOLDER_MARK ".made-by-vbufctl"

enum field { SERIES, PKGLIBDIR, FOLDER, FIELDS };

enum path_name { SHORT_NAME, LONG_NAME, PATH_NAMES };
static const char *const path_names[PATH_NAMES] = {COMPONENT_PATH, LONG_COMPONENT_PATH};

static const char *joined(const char *list, const char *entry)
{
    return format("%s%s%s", list, *list ? ";" : "", entry);
}

static bool has_field(const char *entry, enum field field, const char *path)
{
    char *rest = format("%s", entry);
    const char *fields[FIELDS];
    for (enum field i = 0; i < FIELDS; i++)
        fields[i] = strsep(&rest, ":");
    return fields[field] && (strcmp(fields[field], path) == 0 || same_file(fields[field], path));
}

static const char *entries(const struct param_file *file, const char *name)
{
    const char *list = param_file_block_value(file, name);
    return list ? list : "";
}

/* Puts `replacement` in the place of the entries that have that path in that field, or at the end.
 * With NULL, it leaves them out. */
static const char *replace_entries(const char *old_list, enum field field, const char *path,
                                   const char *replacement)
{
    const char *list = "";
    char *rest = format("%s", old_list);
    for (const char *entry; (entry = strsep(&rest, ";"));) {
        if (has_field(entry, field, path)) {
            entry = replacement;
            replacement = NULL;
        }
        if (entry && *entry)
            list = joined(list, entry);
    }
    return replacement ? joined(list, replacement) : list;
}

static bool has_word(const char *path, const char *word)
{
    return strstr(format(":%s:", path), format(":%s:", word)) != NULL;
}

static bool reaches_loader(const struct ompi *ompi, const char *path)
{
    return has_word(path, "USER_DEFAULT") || has_word(path, "USR_DEFAULT") ||
           has_word(path, ompi->user_components) || has_word(path, "~/.openmpi/components");
}

/* Which name gives a file's own component path. */
static enum path_name own_path_name(const struct param_file *file)
{
    return param_file_own_value(file, path_names[LONG_NAME]) ? LONG_NAME : SHORT_NAME;
}

/* Sets a component path only where the ranks would not find the loader. The other Open MPIs get it
 * too, so it must not hold anything of this site's. */
static void lead_to_loader(const struct ompi *ompi, const struct param_file *file,
                           const struct param_file *site, const char *paths[PATH_NAMES])
{
    const char *site_name = path_names[own_path_name(site)];
    const char *sites = param_file_own_value(site, site_name);
    const char *users = param_file_own_value(file, path_names[own_path_name(file)]);
    if (users && !reaches_loader(ompi, users))
        users = paths[own_path_name(file)] = format("%s:USER_DEFAULT", users);
    if (ompi_path_is_hidden_by_pmix(ompi))
        paths[LONG_NAME] = users ? users : VBUF_DEFAULT_PATH;
    else if (!users && sites && !reaches_loader(ompi, sites))
        die("%s sets %s without USER_DEFAULT, so Open MPI does not search %s. Have that added, or "
            "use 'vbufctl modulefile'",
            site->path, site_name, ompi->user_components);
}

/* Replaces entries in both lists. The other installations keep the PML that they had. */
static bool write_block(const struct param_file *file, enum field field, const char *path,
                        const char *replacement, const char *const paths[PATH_NAMES], bool dry_run)
{
    static const char *const lists[] = {VBUF_INSTALLATIONS, VBUF_PML_INSTALLATIONS};
    const char *settings = "";
    for (size_t i = 0; i < VBUF_COUNT(lists); i++) {
        const char *list = replace_entries(entries(file, lists[i]), field, path, replacement);
        if (*list)
            settings = format("%s%s = %s\n", settings, lists[i], list);
    }
    for (size_t i = 0; i < PATH_NAMES; i++)
        if (paths[i])
            settings = format("%s%s = %s\n", settings, path_names[i], paths[i]);
    return param_file_set_block(file, NULL, settings, dry_run);
}

static void keep_paths(const struct param_file *file, const char *paths[PATH_NAMES])
{
    for (size_t i = 0; i < PATH_NAMES; i++)
        paths[i] = param_file_block_value(file, path_names[i]);
}

/* Every Open MPI would complain of a loader that it finds and cannot map. */
static void require_executable_home(const struct ompi *ompi)
{
    struct statvfs system;
    const char *folder = ompi->user_components;
    while (access(folder, F_OK) != 0 && strcmp(folder, folder_of(folder)) != 0)
        folder = folder_of(folder);
    if (statvfs(folder, &system) == 0 && system.f_flag & ST_NOEXEC)
        die("%s is mounted noexec, so Open MPI cannot load anything from it. Use 'vbufctl "
            "modulefile'",
            folder);
}

/* A copy, since a link that is left dangling would hide the user's other components. */
static bool copy_loader(const struct ompi *ompi, const char *bytes, size_t length, bool dry_run)
{
    size_t old_length;
    const char *path = format("%s/" LOADER, ompi->user_components);
    const char *old = read_file(path, &old_length);
    if (old && old_length == length && memcmp(old, bytes, length) == 0)
        return false;
    if (!dry_run && access(ompi->user_components, F_OK) != 0)
        replace_file(format("%s/" FOLDER_MARK, ompi->user_components), "", 0);
    if (!dry_run)
        replace_file(path, bytes, length);
    puts(paint(GREEN, format("+ the file %s", path)));
    return true;
}

bool user_block_add(const struct ompi *ompi, const char *folder, const struct param_file *file,
                    const struct param_file *site, bool dry_run)
{
    size_t length;
    const char *loader = read_file(private_file(LOADER), &length);
    if (!loader)
        die("cannot read %s: %m. Run 'make install' first", private_file(LOADER));
    if (strpbrk(ompi->own_components, ":;"))
        die("the Open MPI of '%s' cannot be listed: that name has a colon or a semicolon",
            ompi->own_components);
    require_executable_home(ompi);

    const char *paths[PATH_NAMES] = {NULL};
    if (*replace_entries(entries(file, VBUF_INSTALLATIONS), PKGLIBDIR, ompi->own_components, NULL))
        keep_paths(file, paths);
    lead_to_loader(ompi, file, site, paths);

    const char *minor = strchr(ompi->version, '.');
    int series = minor ? (int)(strchrnul(minor + 1, '.') - ompi->version) : 0;
    const char *entry = format("%.*s:%s:%s", series, ompi->version, ompi->own_components, folder);
    bool changed = write_block(file, PKGLIBDIR, ompi->own_components, entry, paths, dry_run);
    return copy_loader(ompi, loader, length, dry_run) || changed;
}

static bool remove_loader(const struct ompi *ompi, bool dry_run)
{
    const char *path = format("%s/" LOADER, ompi->user_components);
    if (access(path, F_OK) != 0)
        return false;
    if (!dry_run && unlink(path) != 0)
        die("cannot remove %s: %m", path);
    if (!dry_run && unlink(format("%s/" FOLDER_MARK, ompi->user_components)) == 0)
        rmdir(ompi->user_components); /* stays if it holds anything else by now */
    puts(paint(RED, format("- the file %s", path)));
    return true;
}

bool user_block_remove(const struct ompi *ompi, const struct param_file *file, bool dry_run)
{
    bool had_loader = remove_loader(ompi, dry_run);
    return param_file_remove_block(file, dry_run) || had_loader;
}

static bool remove_entries(const struct ompi *ompi, const struct param_file *file, enum field field,
                           const char *path, bool dry_run)
{
    const char *paths[PATH_NAMES], *list = entries(file, VBUF_INSTALLATIONS);
    const char *rest = replace_entries(list, field, path, NULL);
    if (strcmp(rest, list) == 0)
        return false;
    keep_paths(file, paths);
    return *rest ? write_block(file, field, path, NULL, paths, dry_run)
                 : user_block_remove(ompi, file, dry_run);
}

/* A block of format 1 has no list, and is for every installation. */
bool user_block_remove_installation(const struct ompi *ompi, const struct param_file *file,
                                    bool dry_run)
{
    return *entries(file, VBUF_INSTALLATIONS)
               ? remove_entries(ompi, file, PKGLIBDIR, ompi->own_components, dry_run)
               : user_block_remove(ompi, file, dry_run);
}

bool user_block_remove_folder(const struct ompi *ompi, const struct param_file *file,
                              const char *folder, bool dry_run)
{
    if (file->component)
        return same_file(file->component, folder) && user_block_remove(ompi, file, dry_run);
    return remove_entries(ompi, file, FOLDER, folder, dry_run);
}
