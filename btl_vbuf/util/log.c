#include "util/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

/* In UTC, to compare between nodes, and in one write, so that the ranks' lines do not mix. */
void vbuf_log(const struct vbuf_config *config, const char *format, ...)
{
    char text[VBUF_TEXT_SIZE], time_of_day[16];
    struct timespec now;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(time_of_day, sizeof time_of_day, "%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    fprintf(stderr, "vbuf: %s.%06ldZ rank %u on %s: %s\n", time_of_day, now.tv_nsec / 1000,
            (uint32_t)config->name, config->host, text);
}
