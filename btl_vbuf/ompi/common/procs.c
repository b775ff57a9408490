/* Addresses travel through the modex. A peer that no link reaches is left to another BTL. */
#include "ompi/common/common.h"
#include "transport/verbs/ports.h"
#include "util/clock.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
#else
#include "opal/mca/pmix/pmix.h"
#endif

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Not Open MPI's key for a component, which changes with its version. Releases share it. */
#define ADDRESS_KEY "btl.vbuf.card"

/*
 * PMIx may answer with the first value that a key ever had, which after a restart is the address of
 * an ended MPI session. The ranks of a job restart together, so among them each start has its own
 * key.
 */
static unsigned starts;
static char key_within_job[32];

static const char *key_for(opal_process_name_t proc)
{
    return starts > 1 && proc.jobid == OPAL_PROC_MY_NAME.jobid ? key_within_job : ADDRESS_KEY;
}

/* A launcher that serves a large job may take far longer than a fabric does. */
static uint64_t address_patience_s(void)
{
    return 5 * btl_vbuf_config.recovery_timeout;
}

#if OPAL_MAJOR_VERSION >= 5
#define GLOBAL_SCOPE PMIX_GLOBAL
enum { LONGEST_STEP_S = 16 };

static uint32_t job_size(void)
{
    return opal_process_info.num_procs;
}

/* Sets *late if it gave up after those seconds, rather than being told that there is no value. */
static void *fetch(opal_process_name_t proc, const char *key, int seconds, size_t *size, bool *late)
{
    pmix_proc_t name;
    pmix_info_t timeout;
    pmix_value_t *value = NULL;
    void *bytes = NULL;
    uint64_t start = vbuf_clock_ms();
    OPAL_PMIX_CONVERT_NAME(&name, &proc);
    PMIX_INFO_LOAD(&timeout, PMIX_TIMEOUT, &seconds, PMIX_INT);
    pmix_status_t status = PMIx_Get(&name, key, &timeout, 1, &value);
    if (status == PMIX_SUCCESS && value && value->type == PMIX_BYTE_OBJECT) {
        bytes = value->data.bo.bytes;
        *size = value->data.bo.size;
        value->data.bo.bytes = NULL;
    }
    if (value)
        PMIX_VALUE_RELEASE(value);
    /* PMIx may pass a timeout on as "not found". */
    *late = !bytes && (status == PMIX_ERR_TIMEOUT || vbuf_clock_ms() - start > seconds * 500ULL);
    return bytes;
}

static bool has_published(opal_process_name_t proc, const char *key)
{
    size_t size;
    bool late;
    void *bytes = fetch(proc, key, 1, &size, &late);
    free(bytes);
    return bytes != NULL;
}

/*
 * A rank's keys arrive together, so with tcp's or an address here, no other is on its way. That
 * holds for the first start only: what has arrived may be from an ended session.
 */
static bool has_sent_all_it_has(opal_process_name_t proc, const char *key)
{
    char tcp_key[32];
    snprintf(tcp_key, sizeof tcp_key, "btl.tcp.%d.%d", OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION);
    if (key == key_within_job)
        return has_published(proc, tcp_key) && !has_published(proc, ADDRESS_KEY);
    return has_published(proc, tcp_key) ||
           (strcmp(key, ADDRESS_KEY) != 0 && has_published(proc, ADDRESS_KEY));
}

/* Asking for what a rank on another node never published blocks, just as for what is late. */
static void *fetch_patiently(opal_process_name_t proc, const char *key, size_t *size, bool *late)
{
    uint64_t deadline = vbuf_clock_ms() + address_patience_s() * 1000;
    bool is_complete = false;
    for (int seconds = 1;; seconds = is_complete ? 1 : vbuf_min(2 * seconds, LONGEST_STEP_S)) {
        void *address = fetch(proc, key, seconds, size, late);
        *late = *late && !is_complete;
        if (!*late || vbuf_clock_ms() >= deadline)
            return address;
        is_complete = has_sent_all_it_has(proc, key);
    }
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

static void *fetch_patiently(opal_process_name_t proc, const char *key, size_t *size, bool *late)
{
    uint8_t *address = NULL;
    int result;
    *late = false;
    OPAL_MODEX_RECV_STRING(result, key, &proc, &address, size);
    return result == OPAL_SUCCESS ? address : NULL;
}

static char *host_of(opal_proc_t *proc)
{
    return strdup(opal_get_proc_hostname(proc));
}
#endif

void btl_vbuf_describe_job(struct vbuf_config *config)
{
    config->name = btl_vbuf_name(OPAL_PROC_MY_NAME);
    config->host = opal_process_info.nodename;
    config->job_size = job_size();
    config->local_size = opal_process_info.num_local_peers + 1;
    config->local_rank = opal_process_info.my_local_rank;
}

void btl_vbuf_put_key(const char *key, const void *value, size_t size)
{
    int result;
    OPAL_MODEX_SEND_STRING(result, GLOBAL_SCOPE, (char *)key, (void *)value, size);
    (void)result;
}

void *btl_vbuf_get_key(opal_process_name_t name, const char *key, size_t *size)
{
    return fetch_patiently(name, key, size, &(bool){false});
}

/* Also without a link, and then briefly: a peer must not be left to wait for our address. */
void btl_vbuf_publish(const struct vbuf_address *address)
{
    uint8_t packed[VBUF_PACKED_ADDRESS];
    size_t size = vbuf_address_pack(address, packed);
    VBUF_LOG(&btl_vbuf_config, VBUF_LOG_SETUP, "our address takes %zu bytes in the modex", size);
    btl_vbuf_put_key(ADDRESS_KEY, packed, size);
    snprintf(key_within_job, sizeof key_within_job, ADDRESS_KEY ".%u", ++starts);
    if (starts > 1)
        btl_vbuf_put_key(key_within_job, packed, size);
}

static bool allows_verbs(void)
{
    return btl_vbuf_config.links & 1U << VBUF_VERBS;
}

static bool has_active_port(void)
{
    static enum { UNKNOWN, YES, NO } answer;
    if (answer == UNKNOWN) {
        struct vbuf_config unfiltered;
        vbuf_config_init(&unfiltered);
        struct vbuf_port_info *ports = calloc(VBUF_MAX_PORTS, sizeof *ports);
        answer = NO;
        for (unsigned i = ports ? vbuf_ports_find(&unfiltered, ports) : 0; i > 0; i--)
            if (ports[i - 1].fault != VBUF_PORT_DOWN)
                answer = YES;
        free(ports);
    }
    return answer == YES;
}

/* On a node without RDMA, TCP is what people expect. */
static bool is_tcp_a_surprise(void)
{
    if (*btl_vbuf.warning ||
        (btl_vbuf.context && vbuf_own_address(btl_vbuf.context)->links >> VBUF_VERBS & 1))
        return true;
    return (allows_verbs() || !btl_vbuf_job_asks_for_tcp()) && has_active_port();
}

/* What keeps this rank from reaching the peer, whatever the peer has to offer, or NULL. */
static const char *own_obstacle(const opal_proc_t *proc)
{
    if (*btl_vbuf.warning)
        return btl_vbuf.warning;
    if (!allows_verbs() && !OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags))
        return "btl_vbuf_links leaves out verbs, so RDMA is not used.";
    if (btl_vbuf.context)
        return NULL;
    return !allows_verbs() || has_active_port()
               ? "vbuf could not start in this process."
               : "no link that btl_vbuf_links allows can be used: this node has no RDMA device.";
}

static bool has_better_btl(const opal_proc_t *proc)
{
    return OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags) && btl_vbuf_shared_memory();
}

/* A fault of the peer's own is told in any case, and ahead of ours. */
static void step_aside(opal_proc_t *proc, const char *why, bool peer_is_at_fault)
{
    bool forbidden = btl_vbuf_config.fallback == VBUF_FALLBACK_ERROR;
    if (has_better_btl(proc) || btl_vbuf.told_of_fallback ||
        !(forbidden || peer_is_at_fault || is_tcp_a_surprise()))
        return;
    btl_vbuf.told_of_fallback = true;

    char text[2 * VBUF_TEXT_SIZE], *host = host_of(proc);
    const char *obstacle = peer_is_at_fault ? NULL : own_obstacle(proc);
    snprintf(text, sizeof text, "rank %u on %s cannot reach rank %u on %s: %s %s",
             OPAL_PROC_MY_NAME.vpid, opal_process_info.nodename, proc->proc_name.vpid, host,
             obstacle ? obstacle : why,
             forbidden ? "The job ends, since btl_vbuf_fallback is error."
                       : "Another transport, such as TCP, has to carry that traffic.");
    free(host);
    if (forbidden)
        btl_vbuf_failed(NULL, NULL, text);
    else
        btl_vbuf_say_once("fallback", "%s", text);
}

/* Only where failing it would help: TCP can take over, and no better BTL is going to. */
static bool needs_trial(const opal_proc_t *proc)
{
    return btl_vbuf_config.fallback == VBUF_FALLBACK_ALLOW && btl_vbuf_is_selected("tcp") &&
           !has_better_btl(proc);
}

/* NULL, with the reason, if it has published none that a link of ours reaches. */
static struct vbuf_peer *add_from_modex(opal_process_name_t name, char why[VBUF_TEXT_SIZE],
                                        bool *peer_is_at_fault)
{
    size_t size = 0;
    bool late = false;
    uint8_t *packed = fetch_patiently(name, key_for(name), &size, &late);
    if (late)
        snprintf(why, VBUF_TEXT_SIZE,
                 "the launcher has not delivered its address in %" PRIu64 " s. Either that rank or "
                 "the launcher is stuck, or the rank has neither vbuf nor tcp.",
                 address_patience_s());
    *peer_is_at_fault = late;
    if (!packed)
        return NULL;
    struct vbuf_address address = vbuf_address_unpack(packed, size);
    free(packed);
    *peer_is_at_fault = address.version != VBUF_WIRE_VERSION;
    return vbuf_peer_add(btl_vbuf.context, &address, why);
}

struct vbuf_peer *btl_vbuf_reach(opal_proc_t *proc)
{
    struct vbuf_context *context = btl_vbuf.context;
    char why[VBUF_TEXT_SIZE] =
        "it has published no address, so vbuf is likely not installed there.";
    if (proc == opal_proc_local_get())
        return context ? vbuf_peer_add(context, vbuf_own_address(context), why) : NULL;

    /* Both front ends ask, and each look into the modex waits for another thread or node. */
    bool peer_is_at_fault = false;
    struct vbuf_peer *peer = NULL;
    if (context && !(peer = vbuf_peer_known(context, btl_vbuf_name(proc->proc_name))))
        peer = add_from_modex(proc->proc_name, why, &peer_is_at_fault);
    if (peer && (!needs_trial(proc) || vbuf_peer_connects(peer, why)))
        return peer;
    step_aside(proc, why, peer_is_at_fault || peer);
    return NULL;
}
