/* Cards travel through Open MPI's modex. A peer that no link reaches is left to another BTL. */
#include "mca/btl_vbuf.h"

#include "opal/runtime/opal_progress.h"
#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
#else
#include "opal/mca/pmix/pmix.h"
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Not Open MPI's key for a component, which changes with its version. */
#define CARD_KEY "btl.vbuf.card"

/*
 * PMIx may answer with the first value that a key ever had, which after a restart is the card of an
 * ended MPI session. The ranks of a job restart together, so among them each start has its own key.
 */
static unsigned starts;
static char key_within_job[32];

static const char *key_for(const opal_proc_t *proc)
{
    return starts > 1 && proc->proc_name.jobid == OPAL_PROC_MY_NAME.jobid ? key_within_job
                                                                          : CARD_KEY;
}

#if OPAL_MAJOR_VERSION >= 5
#define GLOBAL_SCOPE PMIX_GLOBAL

static uint32_t job_size(void)
{
    return opal_process_info.num_procs;
}

/* Asking for what a rank on another node never published blocks, so this has a limit. */
static void *fetch_card(opal_proc_t *proc, size_t *size)
{
    int seconds = 20;
    pmix_proc_t name;
    pmix_info_t timeout;
    pmix_value_t *value = NULL;
    void *card = NULL;
    OPAL_PMIX_CONVERT_NAME(&name, &proc->proc_name);
    PMIX_INFO_LOAD(&timeout, PMIX_TIMEOUT, &seconds, PMIX_INT);
    if (PMIx_Get(&name, key_for(proc), &timeout, 1, &value) == PMIX_SUCCESS && value &&
        value->type == PMIX_BYTE_OBJECT) {
        card = value->data.bo.bytes;
        *size = value->data.bo.size;
        value->data.bo.bytes = NULL;
    }
    if (value)
        PMIX_VALUE_RELEASE(value);
    return card;
}

static char *host_of(opal_proc_t *proc)
{
    return opal_get_proc_hostname(proc);
}
#else
#define GLOBAL_SCOPE OPAL_PMIX_GLOBAL

static uint32_t job_size(void)
{
    opal_process_name_t job = {OPAL_PROC_MY_NAME.jobid, OPAL_VPID_WILDCARD};
    uint32_t size = 1, *at = &size;
    int result;
    OPAL_MODEX_RECV_VALUE(result, OPAL_PMIX_JOB_SIZE, &job, &at, OPAL_UINT32);
    return result == OPAL_SUCCESS ? size : 1;
}

static void *fetch_card(opal_proc_t *proc, size_t *size)
{
    uint8_t *card = NULL;
    int result;
    OPAL_MODEX_RECV_STRING(result, key_for(proc), &proc->proc_name, &card, size);
    return result == OPAL_SUCCESS ? card : NULL;
}

static char *host_of(opal_proc_t *proc)
{
    return strdup(opal_get_proc_hostname(proc));
}
#endif

void btl_vbuf_describe_job(struct vbuf_config *config)
{
    config->name = (uint64_t)OPAL_PROC_MY_NAME.jobid << 32 | OPAL_PROC_MY_NAME.vpid;
    config->host = opal_process_info.nodename;
    config->job_size = job_size();
    config->local_size = opal_process_info.num_local_peers + 1;
    config->local_rank = opal_process_info.my_local_rank;
}

/* Also without a link, and then briefly: a peer must not be left to wait for our card. */
static void publish(const char *key, const struct vbuf_card *card)
{
    int result;
    OPAL_MODEX_SEND_STRING(result, GLOBAL_SCOPE, (char *)key, (void *)card,
                           card->links ? sizeof *card : offsetof(struct vbuf_card, name));
    (void)result;
}

void btl_vbuf_publish(const struct vbuf_card *card)
{
    publish(CARD_KEY, card);
    snprintf(key_within_job, sizeof key_within_job, CARD_KEY ".%u", ++starts);
    if (starts > 1)
        publish(key_within_job, card);
}

static bool has_rdma_device(void)
{
    return *btl_vbuf.warning || (btl_vbuf.context && btl_vbuf.context->media[VBUF_VERBS].link);
}

static void step_aside(opal_proc_t *proc, const char *why, bool other_version)
{
    bool forbidden = btl_vbuf_config.fallback == VBUF_FALLBACK_ERROR;
    bool has_better = OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags) &&
                      (btl_vbuf_is_named("vader") || btl_vbuf_is_named("sm"));
    if (has_better || btl_vbuf.told_of_fallback ||
        !(forbidden || other_version || has_rdma_device()))
        return;
    btl_vbuf.told_of_fallback = true;

    char text[2 * VBUF_TEXT_SIZE], *host = host_of(proc);
    snprintf(text, sizeof text, "rank %u on %s cannot reach rank %u on %s: %s %s",
             OPAL_PROC_MY_NAME.vpid, opal_process_info.nodename, proc->proc_name.vpid, host,
             *btl_vbuf.warning && !other_version ? btl_vbuf.warning : why,
             forbidden ? "The job ends, since btl_vbuf_fallback is error."
                       : "Another transport, such as TCP, has to carry that traffic.");
    free(host);
    if (forbidden)
        btl_vbuf_failed(NULL, NULL, text);
    else
        btl_vbuf_say_once("fallback", "%s", text);
}

static struct vbuf_peer *add_proc(opal_proc_t *proc)
{
    struct vbuf_context *context = btl_vbuf.context;
    char why[VBUF_TEXT_SIZE] =
        "no link that btl_vbuf_links allows can be used: this node has no RDMA device.";
    struct vbuf_peer *peer = NULL;
    if (proc == opal_proc_local_get())
        return context ? vbuf_peer_add(context, &context->card, sizeof context->card, why) : NULL;

    size_t size = 0;
    struct vbuf_card *card = context ? fetch_card(proc, &size) : NULL;
    if (card)
        peer = vbuf_peer_add(context, card, size, why);
    else if (context)
        snprintf(why, sizeof why,
                 "it has published no address, so vbuf is likely not installed there.");
    if (!peer)
        step_aside(proc, why,
                   card && size >= sizeof card->version && card->version != VBUF_WIRE_VERSION);
    free(card);
    return peer;
}

int btl_vbuf_add_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                       struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    (void)module;
    if (btl_vbuf.context)
        btl_vbuf_follow_thread_level(btl_vbuf.context);
    if (btl_vbuf.context && !btl_vbuf.started) {
        btl_vbuf.started = true;
        btl_vbuf_hooks_start();
        /* Left to Open MPI, a rank that only receives would be polled every eighth time. */
        opal_progress_register(btl_vbuf_progress);
    }
    for (size_t i = 0; i < count; i++) {
        endpoints[i] = (struct mca_btl_base_endpoint_t *)add_proc(procs[i]);
        if (endpoints[i] && reachable)
            opal_bitmap_set_bit(reachable, (int)i);
    }
    return OPAL_SUCCESS;
}
