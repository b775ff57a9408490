/* The log that btl_vbuf_verbose turns on. Nothing on the path of a message writes to it. */
#ifndef VBUF_LOG_H
#define VBUF_LOG_H

#include "util/config.h"

/* On the scale of btl_base_verbose. */
enum vbuf_log_level {
    VBUF_LOG_SETUP = 1,   /* links, ports and budgets */
    VBUF_LOG_PEERS = 20,  /* each peer's changes of state, and their causes */
    VBUF_LOG_DETAIL = 40, /* queue pairs and rings */
};

/* The arguments are evaluated only if the line is wanted. */
#define VBUF_LOG(config, level, ...) \
    (VBUF_UNLIKELY((config)->verbose >= (level)) ? vbuf_log(config, __VA_ARGS__) : (void)0)

/* Prints one line to stderr, at any level. */
void vbuf_say(const char *text);
void vbuf_log(const struct vbuf_config *config, const char *format, ...) VBUF_PRINTF(2);

#endif
