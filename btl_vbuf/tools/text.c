#include "tools/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct allocation {
    struct allocation *next;
    max_align_t bytes[];
};

static struct allocation *allocations;

void die(const char *pattern, ...)
{
    va_list arguments;
    va_start(arguments, pattern);
    fflush(stdout);
    fputs("vbufctl: ", stderr);
    vfprintf(stderr, pattern, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void *scratch(size_t count, size_t size)
{
    struct allocation *allocation = calloc(1, sizeof *allocation + count * size);
    if (!allocation)
        die("out of memory");
    allocation->next = allocations;
    allocations = allocation;
    return allocation->bytes;
}

void scratch_release(void)
{
    while (allocations) {
        struct allocation *next = allocations->next;
        free(allocations);
        allocations = next;
    }
}

char *format(const char *pattern, ...)
{
    va_list arguments;
    char *formatted;
    va_start(arguments, pattern);
    int length = vasprintf(&formatted, pattern, arguments);
    va_end(arguments);
    if (length < 0)
        die("out of memory");
    char *text = memcpy(scratch(length + 1, 1), formatted, length);
    free(formatted);
    return text;
}

const char *format_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    unsigned unit = 0;
    while (bytes >> 10 * unit >= 1024)
        unit++;
    return format("%.4g %s", (double)bytes / (double)(UINT64_C(1) << 10 * unit), units[unit]);
}

const char *format_seconds(double seconds)
{
    if (seconds < 100)
        return format("%.1f s", seconds);
    return seconds < 6000 ? format("%.0f min", seconds / 60) : format("%.1f h", seconds / 3600);
}

const char *printable(const char *text)
{
    char *copy = format("%s", text);
    for (char *character = copy; *character; character++)
        if (iscntrl((unsigned char)*character))
            *character = '?';
    return copy;
}

const char *paint(enum colour colour, const char *text)
{
    const char *terminal = getenv("TERM"), *no_colour = getenv("NO_COLOR");
    if (colour == PLAIN || !isatty(STDOUT_FILENO) || (no_colour && *no_colour) ||
        (terminal && strcmp(terminal, "dumb") == 0))
        return text;
    return format("\033[%dm%s\033[0m", (int)colour, text);
}

char *read_all(FILE *stream, size_t *length)
{
    char *text = NULL;
    *length = 0;
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *larger = scratch(capacity + 1, 1);
        text = text ? memcpy(larger, text, *length) : larger;
        *length += fread(text + *length, 1, capacity - *length, stream);
        if (*length < capacity)
            return ferror(stream) ? NULL : text;
    }
}

const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool same_file(const char *path, const char *other_path)
{
    struct stat one, other;
    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
