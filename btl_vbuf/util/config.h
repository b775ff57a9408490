/* The parameters, with their defaults, limits and explanations, and how their text is read. */
#ifndef VBUF_CONFIG_H
#define VBUF_CONFIG_H

#include "util/common.h"

enum vbuf_cache_mode { VBUF_CACHE_AUTO, VBUF_CACHE_HOOKS, VBUF_CACHE_OFF };
enum vbuf_fallback { VBUF_FALLBACK_ALLOW, VBUF_FALLBACK_ERROR };

enum {
    VBUF_MAX_MESSAGE = 1024 * 1024,  /* the most that max_send_size may be, here or at a peer */
    VBUF_MAX_RING = 4 * 1024 * 1024, /* one write may fill it, and Soft-RoCE takes 8 MiB */
    VBUF_FILTER_SIZE = 256,
};

struct vbuf_config {
    size_t links; /* a bit for each enum vbuf_medium */
    char if_include[VBUF_FILTER_SIZE];
    char if_exclude[VBUF_FILTER_SIZE];
    size_t eager_limit, max_send_size;
    size_t max_pinned; /* 0: follow RLIMIT_MEMLOCK */
    size_t max_shared, max_unexpected, stream_limit;
    size_t help_from; /* 0: never */
    size_t ring_size, max_rings;
    size_t max_connections; /* 0: as many as the device and the budget allow */
    size_t cache;           /* enum vbuf_cache_mode */
    size_t single_copy, relaxed_ordering, adapter_atomics;
    size_t recovery_timeout, probe_timeout;
    size_t service_level, traffic_class, ack_timeout, retry_count;
    size_t fallback; /* enum vbuf_fallback */
    size_t stats, verbose;

    /* Not parameters: what the caller knows about the job. */
    uint64_t name; /* job in the upper half, rank in the lower */
    const char *host;
    uint32_t job_size, local_size, local_rank;
    bool threads;        /* several threads may call at once */
    bool service_thread; /* if false, the caller calls vbuf_service */
};

enum vbuf_parameter_kind {
    VBUF_PARAMETER_NUMBER,
    VBUF_PARAMETER_SIZE,
    VBUF_PARAMETER_SWITCH,
    VBUF_PARAMETER_CHOICE, /* one of `words` */
    VBUF_PARAMETER_SET,    /* some of `words`, separated by commas */
    VBUF_PARAMETER_FILTER,
};

struct vbuf_parameter {
    const char *name;
    size_t offset;
    enum vbuf_parameter_kind kind;
    const char *preset;
    size_t least, most;
    const char *words;
    const char *help;
};

/* Ends with an entry whose name is NULL. */
extern const struct vbuf_parameter vbuf_parameters[];

void vbuf_config_init(struct vbuf_config *config);
/* Sets btl_vbuf_NAME from what a user typed. A bad value changes nothing and is explained. */
bool vbuf_config_set(struct vbuf_config *config, const char *name, const char *text,
                     char error[VBUF_TEXT_SIZE]);
/* Checks and adjusts the parameters that depend on each other. Call it after the last set. */
bool vbuf_config_finish(struct vbuf_config *config, char error[VBUF_TEXT_SIZE]);

/* Whether a comma-separated list holds a word, ignoring case and spaces. */
bool vbuf_words_contain(const char *list, const char *word);

#endif
