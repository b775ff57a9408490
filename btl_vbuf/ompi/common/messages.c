/* What vbuf prints. The texts are in the binary, since Open MPI 6 reads no outside help file. */
#include "ompi/common/common.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

static void say(const char *format, va_list arguments)
{
    char text[3 * VBUF_TEXT_SIZE];
    vsnprintf(text, sizeof text, format, arguments);
    vbuf_say(text);
}

void btl_vbuf_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

/* The launcher makes the job's folder on each node, and removes it. */
static bool is_first_on_node(const char *topic)
{
    char path[PATH_MAX];
    uint64_t hash = vbuf_mix(vbuf_hash_text(topic), OPAL_PROC_MY_NAME.jobid);
    if (!opal_process_info.job_session_dir)
        return true;
    snprintf(path, sizeof path, "%s/vbuf-said-%016" PRIx64, opal_process_info.job_session_dir,
             hash);
    /* Unlike open, this works when the news is that no descriptor is left. */
    return mknod(path, S_IFREG | 0600, 0) == 0 || errno != EEXIST;
}

void btl_vbuf_say_once(const char *topic, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (is_first_on_node(topic))
        say(format, arguments);
    va_end(arguments);
}

void btl_vbuf_notice(void *user, const char *message)
{
    (void)user;
    btl_vbuf_say_once("notice", "%s", message);
}

void btl_vbuf_failed(void *user, struct vbuf_peer *peer, const char *message)
{
    (void)user;
    if (!btl_vbuf.on_error) {
        snprintf(btl_vbuf.fatal, sizeof btl_vbuf.fatal, "%s", message);
        return;
    }
    btl_vbuf_say_once("failure", "%s", message);
    uint64_t name = peer ? vbuf_peer_name(peer) : 0;
    opal_proc_t *proc =
        peer
            ? opal_proc_for_name((opal_process_name_t){.jobid = name >> 32, .vpid = (uint32_t)name})
            : NULL;
    btl_vbuf.on_error(&btl_vbuf_module, MCA_BTL_ERROR_FLAGS_FATAL, proc, NULL);
}
