#include "tools/param_file.h"

#include "ompi/enabling.h"
#include "tools/files.h"
#include "tools/ompi.h"
#include "tools/text.h"
#include "util/common.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The stored format, described in docs/install.md. Every later release has to read them all. */
enum { BLOCK_FORMAT = 3 };
#define BEGIN_MARK VBUF_BLOCK_MARK
#define END_MARK "# END vbufctl"
#define NOTICE "# 'vbufctl disable' removes this block. Keep your own settings outside it."
#define COMPONENT_MARK "# component: "
static const char *const origin_names[] = {"lines", "unterminated", "no-file", "no-folder"};
static const char *const enabling_parameters[] = {"pml",
                                                  "btl",
                                                  "osc",
                                                  "btl_vbuf_enabled",
                                                  COMPONENT_PATH,
                                                  LONG_COMPONENT_PATH,
                                                  "mca_base_env_list",
                                                  NULL};
static const char *const loader_parameters[] = {VBUF_INSTALLATIONS, VBUF_PML_INSTALLATIONS,
                                                COMPONENT_PATH, LONG_COMPONENT_PATH, NULL};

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

static const char *last_value(const struct param_file *file, const char *text, const char *name)
{
    const char *value = NULL;
    for (const char *line = text; *line; line = next_line(line)) {
        if (starts_with(trimmed(line), "/*") && !(line = strstr(line, "*/")))
            die("%s has a /* comment that never ends; close it with */", file->path);
        const char *found = value_on_line(line, name);
        if (found)
            value = *found ? found : NULL;
    }
    return value;
}

const char *param_file_own_value(const struct param_file *file, const char *name)
{
    return last_value(file, file->own_text, name);
}

const char *param_file_block_value(const struct param_file *file, const char *name)
{
    return last_value(file, file->block, name);
}

static bool written_by_us(const char *line, const char *const *parameters)
{
    for (; *parameters; parameters++)
        if (value_on_line(line, *parameters))
            return true;
    return starts_with(line, BEGIN_MARK) || starts_with(line, END_MARK) ||
           starts_with(line, COMPONENT_MARK) || strcmp(line, NOTICE) == 0;
}

/* Whether the block that starts here is a list for the loader, and so sets no selection itself. */
static bool lists_installations(const char *line)
{
    for (; *line && !starts_with(trimmed(line), END_MARK); line = next_line(line))
        if (value_on_line(line, VBUF_INSTALLATIONS))
            return true;
    return false;
}

static const char *begin_line(int block_format, enum param_file_origin origin)
{
    return format(BEGIN_MARK " format=%d before=%s", block_format, origin_names[origin]);
}

static void parse_begin_line(struct param_file *file, int number, const char *line)
{
    for (file->format = 1; file->format <= BLOCK_FORMAT; file->format++)
        for (file->origin = 0; file->origin < VBUF_COUNT(origin_names); file->origin++)
            if (strcmp(line, begin_line(file->format, file->origin)) == 0)
                return;
    die("%s:%d: this vbufctl reads formats up to %d, and cannot read '%s'. Use the release that "
        "wrote the block, or delete it by hand",
        file->path, number, BLOCK_FORMAT, printable(line));
}

/* A line that the owner has added inside the block stays the owner's. */
static void separate_block(struct param_file *file)
{
    char *own = scratch(strlen(file->text) + 1, 1), *own_end = own;
    char *block = scratch(strlen(file->text) + 1, 1), *block_end = block;
    const char *own_end_at_block = NULL;
    const char *const *parameters = enabling_parameters;
    int number = 1, open_since = 0;
    for (const char *line = file->text; *line; line = next_line(line), number++) {
        const char *content = trimmed(line);
        if (!open_since && starts_with(content, BEGIN_MARK)) {
            parse_begin_line(file, number, content);
            parameters = lists_installations(line) ? loader_parameters : enabling_parameters;
            own_end_at_block = own_end;
            open_since = number;
        }
        if (!open_since && starts_with(content, END_MARK))
            die("%s:%d: '" END_MARK "' has no beginning. Delete what is left of the block by hand",
                file->path, number);
        if (open_since && starts_with(content, COMPONENT_MARK))
            file->component = content + strlen(COMPONENT_MARK);
        char **end = open_since && written_by_us(content, parameters) ? &block_end : &own_end;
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

int param_file_block_format(const char *path)
{
    size_t length;
    const char *text = read_file(path, &length);
    const char *mark = text ? strstr(text, BEGIN_MARK " format=") : NULL;
    return mark ? (int)strtol(strchr(mark, '=') + 1, NULL, 10) : 0;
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
    const char *block =
        format("%s\n" NOTICE "\n%s%s" END_MARK "\n", begin_line(BLOCK_FORMAT, origin),
               component ? format(COMPONENT_MARK "%s\n", component) : "", settings);
    const char *text =
        format("%s%s%s", file->own_text, origin == ORIGIN_UNTERMINATED ? "\n" : "", block);
    if (strcmp(text, file->text) == 0)
        return false;
    if (!dry_run)
        replace_file(file->path, text, strlen(text));
    show_change(file, block);
    return true;
}

bool param_file_remove_block(const struct param_file *file, bool dry_run)
{
    if (!*file->block)
        return false;
    bool file_is_ours = !*file->own_text && file->origin >= ORIGIN_NO_FILE;
    if (!dry_run && !file_is_ours)
        replace_file(file->path, file->own_text, strlen(file->own_text));
    if (!dry_run && file_is_ours) {
        if (unlink(file->path) != 0)
            die("cannot remove %s: %m", file->path);
        if (file->origin == ORIGIN_NO_FOLDER)
            rmdir(folder_of(file->path)); /* stays if it holds anything else by now */
    }
    show_change(file, "");
    return true;
}
