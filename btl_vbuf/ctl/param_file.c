#include "ctl/param_file.h"

#include "base/common.h"
#include "ctl/text.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The stored format, described in docs/install.md. Every later release has to read it. */
enum { BLOCK_FORMAT = 1 };
#define BEGIN_MARK "# BEGIN vbufctl"
#define END_MARK "# END vbufctl"
#define NOTICE "# 'vbufctl disable' removes this block. Keep your own settings outside it."
#define COMPONENT_MARK "# component: "
static const char *const origin_names[] = {"lines", "unterminated", "no-file", "no-folder"};
static const char *const block_parameters[] = {"pml",
                                               "btl",
                                               "osc",
                                               "mca_base_component_path",
                                               "opal_mca_base_component_path",
                                               "mca_base_env_list"};

#define BLANKS " \t\f\v\r"

static char *trimmed(const char *line)
{
    line += strspn(line, BLANKS);
    int length = (int)strcspn(line, "\n");
    while (length > 0 && strchr(BLANKS, line[length - 1]))
        length--;
    return format("%.*s", length, line);
}

static const char *unquoted(const char *value)
{
    int length = (int)strlen(value);
    bool quoted = length > 1 && strchr("\"'", *value) && value[length - 1] == *value;
    return quoted ? format("%.*s", length - 2, value + 1) : value;
}

/* Open MPI accepts both "name = value" and "--mca name value", and quotes in the second. */
static const char *value_on_line(const char *line, const char *name)
{
    line = trimmed(line);
    bool as_option = starts_with(line, "--mca") || starts_with(line, "-mca");
    if (as_option)
        line = trimmed(line + strcspn(line, BLANKS));
    if (!starts_with(line, name))
        return NULL;
    line += strlen(name);
    if (as_option)
        return strspn(line, BLANKS) ? unquoted(trimmed(line)) : NULL;
    line += strspn(line, BLANKS);
    return *line == '=' ? trimmed(line + 1) : NULL;
}

const char *param_file_own_value(const struct param_file *file, const char *name)
{
    const char *value = NULL;
    for (const char *line = file->own_text; *line; line = next_line(line)) {
        if (starts_with(trimmed(line), "/*") && !(line = strstr(line, "*/")))
            die("%s has a /* comment that never ends; close it with */", file->path);
        const char *found = value_on_line(line, name);
        if (found)
            value = *found ? found : NULL;
    }
    return value;
}

static bool written_by_us(const char *line)
{
    for (size_t i = 0; i < VBUF_COUNT(block_parameters); i++)
        if (value_on_line(line, block_parameters[i]))
            return true;
    return starts_with(line, BEGIN_MARK) || starts_with(line, END_MARK) ||
           starts_with(line, COMPONENT_MARK) || strcmp(line, NOTICE) == 0;
}

static const char *begin_line(enum param_file_origin origin)
{
    return format(BEGIN_MARK " format=%d before=%s", BLOCK_FORMAT, origin_names[origin]);
}

static enum param_file_origin parse_begin_line(const char *path, int number, const char *line)
{
    for (enum param_file_origin origin = 0; origin < VBUF_COUNT(origin_names); origin++)
        if (strcmp(line, begin_line(origin)) == 0)
            return origin;
    die("%s:%d: this vbufctl reads format %d, and cannot read '%s'. Use the release that wrote "
        "the block, or delete it by hand",
        path, number, BLOCK_FORMAT, printable(line));
}

/* A line that the owner has added inside the block stays the owner's. */
static void separate_block(struct param_file *file)
{
    char *own = scratch(strlen(file->text) + 1, 1), *own_end = own;
    char *block = scratch(strlen(file->text) + 1, 1), *block_end = block;
    const char *own_end_at_block = NULL;
    int number = 1, open_since = 0;
    for (const char *line = file->text; *line; line = next_line(line), number++) {
        const char *content = trimmed(line);
        if (!open_since && starts_with(content, BEGIN_MARK)) {
            file->origin = parse_begin_line(file->path, number, content);
            own_end_at_block = own_end;
            open_since = number;
        }
        if (!open_since && starts_with(content, END_MARK))
            die("%s:%d: '" END_MARK "' has no beginning. Delete what is left of the block by hand",
                file->path, number);
        if (open_since && starts_with(content, COMPONENT_MARK))
            file->component = content + strlen(COMPONENT_MARK);
        char **end = open_since && written_by_us(content) ? &block_end : &own_end;
        *end = mempcpy(*end, line, next_line(line) - line);
        if (starts_with(content, END_MARK))
            open_since = 0;
    }
    if (open_since)
        die("%s:%d: the block has no end. Add the line '" END_MARK "' after its last setting",
            file->path, open_since);
    /* Take back the line ending that we added, which an editor may since have made CRLF. */
    if (file->origin == ORIGIN_UNTERMINATED && own_end == own_end_at_block && own_end > own) {
        *--own_end = '\0';
        if (own_end > own && own_end[-1] == '\r' && strchr(block, '\r'))
            own_end[-1] = '\0';
    }
    file->own_text = own;
    file->block = block;
}

static const char *folder_of(const char *path)
{
    return dirname(format("%s", path));
}

struct param_file param_file_read(const char *path, bool to_edit)
{
    struct param_file file = {.path = path, .text = "", .origin = ORIGIN_NO_FILE};
    if (access(folder_of(path), F_OK) != 0)
        file.origin = ORIGIN_NO_FOLDER;

    FILE *stream = fopen(path, "re");
    if (!stream && to_edit && errno != ENOENT)
        die("cannot read %s: %m", path);
    if (stream) {
        size_t length;
        file.origin = ORIGIN_LINES;
        file.text = read_all(stream, &length);
        if (!file.text)
            die("cannot read %s: %m", path);
        if (strlen(file.text) != length)
            die("%s has NUL bytes, so Open MPI cannot read it. Save it as UTF-8, not UTF-16", path);
        fclose(stream);
    }
    separate_block(&file);
    return file;
}

bool param_file_has_block(const char *path)
{
    size_t length;
    FILE *stream = fopen(path, "re");
    const char *text = stream ? read_all(stream, &length) : NULL;
    if (stream)
        fclose(stream);
    return text && strstr(text, BEGIN_MARK);
}

/* Through a temporary file beside it, so that a starting job reads the old text or the new. */
static void replace_file(const char *path, const char *text)
{
    char target[PATH_MAX];
    struct stat old = {.st_mode = 0644, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1};
    if (lstat(path, &old) == 0) {
        if (!realpath(path, target) || stat(target, &old) != 0)
            die("cannot follow the link %s: %m", path);
        path = target;
    } else if (mkdir(folder_of(path), 0755) != 0 && errno != EEXIST) {
        die("cannot create %s: %m", folder_of(path));
    }
    char *temporary = format("%s.vbufctl-XXXXXX", path);
    int fd = mkstemp(temporary);
    if (fd < 0)
        die("cannot write in %s: %m. Without write access, use 'vbufctl enable --user' or "
            "'vbufctl modulefile'",
            folder_of(path));
    if (dprintf(fd, "%s", text) < 0 || fchown(fd, old.st_uid, old.st_gid) != 0 ||
        fchmod(fd, old.st_mode & ALLPERMS) != 0 || fsync(fd) != 0 || close(fd) != 0 ||
        rename(temporary, path) != 0) {
        const char *reason = strerror(errno);
        unlink(temporary);
        die("cannot write %s: %s. It is unchanged", path, reason);
    }
}

static void show_change(const struct param_file *file, const char *new_block)
{
    puts(paint(BOLD, file->path));
    for (const char *line = file->block; *line; line = next_line(line))
        puts(paint(RED, format("- %s", trimmed(line))));
    for (const char *line = new_block; *line; line = next_line(line))
        puts(paint(GREEN, format("+ %s", trimmed(line))));
}

/* The block has bare LFs even in a CRLF file: Open MPI would take a CR as part of the value. */
bool param_file_set_block(const struct param_file *file, const char *component,
                          const char *settings, bool dry_run)
{
    enum param_file_origin origin = file->origin;
    if (*file->own_text)
        origin = strchr(file->own_text, '\0')[-1] == '\n' ? ORIGIN_LINES : ORIGIN_UNTERMINATED;
    const char *block = format("%s\n" NOTICE "\n" COMPONENT_MARK "%s\n%s" END_MARK "\n",
                               begin_line(origin), component, settings);
    const char *text =
        format("%s%s%s", file->own_text, origin == ORIGIN_UNTERMINATED ? "\n" : "", block);
    if (strcmp(text, file->text) == 0)
        return false;
    if (!dry_run)
        replace_file(file->path, text);
    show_change(file, block);
    return true;
}

bool param_file_remove_block(const struct param_file *file, bool dry_run)
{
    if (!*file->block)
        return false;
    bool file_is_ours = !*file->own_text && file->origin >= ORIGIN_NO_FILE;
    if (!dry_run && !file_is_ours)
        replace_file(file->path, file->own_text);
    if (!dry_run && file_is_ours) {
        if (unlink(file->path) != 0)
            die("cannot remove %s: %m", file->path);
        if (file->origin == ORIGIN_NO_FOLDER)
            rmdir(folder_of(file->path)); /* stays if it holds anything else by now */
    }
    show_change(file, "");
    return true;
}
