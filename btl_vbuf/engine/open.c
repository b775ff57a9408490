/* Opens, leaves and closes an engine. All its state hangs off the context, so a process may have
 * many. */
#include "engine/connection.h"
#include "engine/control.h"
#include "engine/credit.h"
#include "engine/grant.h"
#include "engine/inbox.h"
#include "engine/region.h"
#include "engine/request.h"
#include "engine/service.h"
#include "engine/trial.h"
#include "engine/unexpected.h"
#include "util/clock.h"
#include "util/memcheck.h"
#include "util/shortage.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    LARGEST_POOL = 64 * 1024 * 1024,
    POOL_FOR_A_MATE = 16 * 1024, /* two buffers of each size that an all-to-all sends eagerly */
};

static void open_link(struct vbuf_context *context, enum vbuf_medium medium)
{
    char why[VBUF_TEXT_SIZE] = "";
    struct vbuf_medium_state *state = &context->media[medium];
    static const _Atomic uint64_t silence;
    context->doorbells[medium] = &silence;
    if (!(context->config.links >> medium & 1))
        return;
    state->link = (medium == VBUF_SHM ? vbuf_shm_open : vbuf_verbs_open)(
        &context->host, context->address.link[medium], why);
    if (!state->link) {
        VBUF_LOG(&context->config, VBUF_LOG_SETUP, "%s is not used: %s", vbuf_medium_name(medium),
                 *why ? why : "this node has no device for it");
        if (*why && context->callbacks.warn)
            context->callbacks.warn(context->callbacks.user, medium, why);
        return;
    }
    size_t spare = vbuf_budget_optional(&state->link->budget) / vbuf_max(state->link->rails, 1);
    vbuf_pool_init(&state->pool, state->link, context->config.max_send_size,
                   context->callbacks.buffer_extra, vbuf_min(spare / 2, LARGEST_POOL));
    /* Each node mate would fault the pages in again, in every all-to-all that follows a pause. */
    if (state->link->mapped)
        state->pool.floor =
            vbuf_min(state->pool.limit / 2, (size_t)context->config.local_size * POOL_FOR_A_MATE);
    VBUF_LOG(&context->config, VBUF_LOG_SETUP,
             "%s has a budget of %zu KiB, with %zu KiB set aside for connections and at most %zu "
             "KiB for pools",
             vbuf_medium_name(medium), state->link->budget.limit / VBUF_KIB,
             state->link->budget.set_aside / VBUF_KIB, state->pool.limit / VBUF_KIB);
    context->links[context->links[0] != NULL] = state->link;
    context->doorbells[medium] = state->link->doorbell;
    if (state->link->lacks_receives)
        *state->link->lacks_receives = true;
    context->address.links |= 1U << medium;
}

static bool give_up(const struct vbuf_context *context)
{
    char why[VBUF_TEXT_SIZE];
    snprintf(why, sizeof why, "vbuf's service thread cannot start: %s.", vbuf_shortage_text(errno));
    for (enum vbuf_medium medium = 0; context->callbacks.warn && medium < VBUF_MEDIA; medium++)
        if (context->config.links >> medium & 1)
            context->callbacks.warn(context->callbacks.user, medium, why);
    return false;
}

static bool start(struct vbuf_context *context)
{
    const struct vbuf_config *config = &context->config;
    context->rings = calloc(config->max_rings + 1, sizeof(struct vbuf_peer *));
    if (!context->rings ||
        getrandom(&context->address.secret, sizeof(uint64_t), 0) != sizeof(uint64_t) ||
        (config->service_thread && !vbuf_service_prepare(context)))
        return give_up(context);
    context->host.secret = context->address.secret;
    open_link(context, VBUF_SHM);
    open_link(context, VBUF_VERBS);
    /* Among many node mates a ring is not sure to be wanted. */
    if (context->media[VBUF_SHM].link && config->local_size > 1 &&
        config->local_size <= config->max_rings + 1)
        vbuf_ring_make_spare(context->media[VBUF_SHM].link, config->ring_size,
                             vbuf_ring_payload(config));
    if (context->media[VBUF_VERBS].link) {
        vbuf_caches_init(&context->caches, context->media[VBUF_VERBS].link,
                         config->cache == VBUF_CACHE_AUTO);
        if (config->cache == VBUF_CACHE_HOOKS)
            context->hook_monitor = vbuf_monitor_open_trusting();
    }
    if (!context->links[0])
        return false;
    return !config->service_thread || vbuf_service_start(context) || give_up(context);
}

struct vbuf_context *vbuf_open(const struct vbuf_config *config,
                               const struct vbuf_callbacks *callbacks,
                               struct vbuf_counters *counters, struct vbuf_address *address)
{
    *address = (struct vbuf_address){.version = VBUF_WIRE_VERSION, .name = config->name};
    snprintf(address->host, sizeof address->host, "%s", config->host);
    struct vbuf_context *context = calloc(1, sizeof *context);
    if (!context)
        return NULL;
    context->config = *config;
    context->config.host = context->address.host;
    context->callbacks = *callbacks;
    context->counters = counters;
    context->address = *address;
    context->status_fd = -1;
    context->host = (struct vbuf_link_host){.config = &context->config,
                                            .counters = counters,
                                            .events = &vbuf_peer_events,
                                            .topology = callbacks->topology,
                                            .under_valgrind = VBUF_UNDER_VALGRIND,
                                            .sleep_fd = -1,
                                            .wake_fd = -1};
    vbuf_lock_init(&context->lock, config->threads);
    vbuf_list_init(&context->ready);
    vbuf_list_init(&context->sent);
    vbuf_list_init(&context->finished);
    vbuf_list_init(&context->failures);
    vbuf_list_init(&context->finished_requests);
    vbuf_list_init(&context->failed_requests);
    vbuf_match_init(&context->posted);
    vbuf_match_init(&context->unexpected);
    for (size_t i = 0; i < VBUF_COUNT(context->spares); i++)
        vbuf_list_init(&context->spares[i].messages);
    vbuf_list_init(&context->peers);
    vbuf_list_init(&context->ring_uses);
    if (!start(context)) {
        vbuf_close(context);
        return NULL;
    }
    *address = context->address;
    return context;
}

const struct vbuf_address *vbuf_own_address(const struct vbuf_context *context)
{
    return &context->address;
}

void vbuf_leave(struct vbuf_context *context)
{
    /* So that the fast path need not ask whether we are leaving. */
    vbuf_lock_unbias(&context->lock);
    vbuf_lock(&context->lock);
    context->host.is_leaving = true;
    VBUF_LIST_EACH (node, &context->peers) {
        struct vbuf_peer *peer = VBUF_OWNER(node, struct vbuf_peer, node);
        peer->conn.parting = true;
        vbuf_requests_abort(peer); /* nobody can be waiting for them */
        vbuf_credit_recount(peer);
        vbuf_send_fin_when_drained(peer);
    }
    vbuf_unlock(&context->lock);
}

static bool settled(struct vbuf_peer *peer)
{
    const struct vbuf_outgoing *out = &peer->conn.out;
    bool has_connected = peer->state >= VBUF_CONN_CONNECTED;
    if (vbuf_peer_has_ended(peer) || peer->relayed || (!has_connected && !peer->queued_sends) ||
        (!vbuf_peer_is_up(peer) && !peer->conn.address))
        return true;
    if (has_connected && peer->conn.mailbox)
        vbuf_credit_read_mailbox(peer);
    return peer->fin_sent && !peer->queued_sends && out->acknowledged == out->position &&
           out->control_acknowledged == out->control;
}

bool vbuf_has_left(struct vbuf_context *context)
{
    bool left = true;
    vbuf_lock(&context->lock);
    VBUF_LIST_EACH (node, &context->peers)
        left = left && settled(VBUF_OWNER(node, struct vbuf_peer, node));
    vbuf_unlock(&context->lock);
    return left;
}

void vbuf_drain(struct vbuf_context *context)
{
    enum { NAP_US = 200 };
    uint64_t deadline = vbuf_clock_ms() + 1000 * context->config.recovery_timeout;
    vbuf_leave(context);
    while (!vbuf_has_left(context) && vbuf_clock_ms() < deadline)
        if (!vbuf_progress(context))
            usleep(NAP_US * (1 + context->links[0]->crowding));
}

void vbuf_close(struct vbuf_context *context)
{
    vbuf_service_stop(context);
    vbuf_peers_destroy(context);
    vbuf_trials_destroy(context);
    vbuf_unexpected_destroy(context);
    vbuf_match_destroy(&context->posted);
    vbuf_match_destroy(&context->unexpected);
    vbuf_handles_destroy(&context->requests, NULL);
    for (struct vbuf_list *node; (node = vbuf_list_pop(&context->sent));)
        vbuf_buffer_drop(VBUF_OWNER(node, struct vbuf_buffer, node));
    vbuf_regions_destroy(context);
    vbuf_handles_destroy(&context->transfers, NULL);
    if (context->hook_monitor)
        context->caches.monitor = context->hook_monitor;
    if (context->caches.link)
        vbuf_caches_destroy(&context->caches);
    for (struct vbuf_link **link = context->links; *link; link++) {
        vbuf_pool_destroy(&context->media[(*link)->medium].pool);
        vbuf_ring_drop_spare(*link);
        (*link)->ops->destroy(*link);
    }
    const int fds[] = {context->host.sleep_fd, context->host.wake_fd, context->status_fd};
    for (size_t i = 0; i < VBUF_COUNT(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    vbuf_lock_destroy(&context->lock);
    free(context->notice);
    free(context->rings);
    free(context);
}
