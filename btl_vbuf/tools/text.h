/* Strings, errors and terminal output for a short-lived command. */
#ifndef VBUF_CTL_TEXT_H
#define VBUF_CTL_TEXT_H

#include "util/common.h"

#include <stdio.h>

enum { EXIT_USAGE = 2 };
enum colour { PLAIN = 0, BOLD = 1, RED = 31, GREEN = 32, YELLOW = 33 };

/* Ends the command with "vbufctl: MESSAGE" and EXIT_FAILURE. */
_Noreturn void die(const char *pattern, ...) VBUF_PRINTF(1);

/* Zeroed memory that lasts until scratch_release. Every string returned below lives there. */
void *scratch(size_t count, size_t size) __attribute__((returns_nonnull));
void scratch_release(void);

char *format(const char *pattern, ...) VBUF_PRINTF(1) __attribute__((returns_nonnull));
const char *format_bytes(uint64_t bytes);
const char *format_seconds(double seconds);
/* Control characters become '?', so that another process's text cannot drive the terminal. */
const char *printable(const char *text);
/* Colours the text if standard output is a terminal and NO_COLOR is not set. */
const char *paint(enum colour colour, const char *text);

/* Everything up to the end of the stream, NUL-terminated; NULL with errno on a read error. */
char *read_all(FILE *stream, size_t *length);
const char *next_line(const char *line);
bool starts_with(const char *text, const char *prefix);
bool same_file(const char *path, const char *other_path);
/* Finer than vbuf_clock_us, for round trips of less than a microsecond. */
double clock_seconds(void);

#endif
