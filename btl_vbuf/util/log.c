#include "util/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

/* fprintf may write a long line in parts, and the ranks' lines would mix. */
void vbuf_say(const char *text)
{
    char line[4 * VBUF_TEXT_SIZE];
    snprintf(line, sizeof line, "vbuf: %s\n", text);
    fputs(line, stderr);
}

/* In UTC, to compare between nodes. */
void vbuf_log(const struct vbuf_config *config, const char *format, ...)
{
    char text[VBUF_TEXT_SIZE], line[2 * VBUF_TEXT_SIZE], time_of_day[16];
    struct timespec now;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(time_of_day, sizeof time_of_day, "%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    snprintf(line, sizeof line, "%s.%06ldZ rank %u on %s: %s", time_of_day, now.tv_nsec / 1000,
             (uint32_t)config->name, config->host, text);
    vbuf_say(line);
}
