#include "engine/trial.h"
#include "engine/backlog.h"
#include "engine/directory.h"
#include "engine/idle.h"
#include "util/clock.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NAP_US = 100, STUCK_MS = 1000 };

struct verdict {
    char host[sizeof((struct vbuf_link_address *)0)->host];
    char trouble[]; /* empty if it answered */
};

static int compare_hosts(const void *a, const void *b)
{
    return strcmp(a, b);
}

static const struct verdict *find_verdict(const struct vbuf_peer *peer)
{
    struct verdict **found =
        tfind(peer->link_address->host, &peer->context->verdicts, compare_hosts);
    return found ? *found : NULL;
}

static void keep_verdict(struct vbuf_peer *peer, const char *trouble)
{
    struct verdict *verdict = malloc(sizeof *verdict + strlen(trouble) + 1);
    if (!verdict)
        return;
    memcpy(verdict->host, peer->link_address->host, sizeof verdict->host);
    memcpy(verdict->trouble, trouble, strlen(trouble) + 1);
    if (!tsearch(verdict, &peer->context->verdicts, compare_hosts))
        free(verdict);
}

/* A refusal says nothing of the host's other ranks. */
void vbuf_trial_end(struct vbuf_peer *peer, const char *trouble)
{
    bool refused = trouble && peer->conn.host_answers;
    VBUF_LOG(&peer->context->config, VBUF_LOG_PEERS, "trial of %s: %s", peer->link_address->host,
             trouble ? trouble : "passed");
    peer->conn.on_trial = false;
    if (!refused && !find_verdict(peer))
        keep_verdict(peer, trouble ? trouble : "");
    const struct verdict *verdict = find_verdict(peer);
    if (trouble)
        peer->trial_trouble =
            verdict && *verdict->trouble ? verdict->trouble : "it does not take our calls";
}

void vbuf_trials_destroy(struct vbuf_context *context)
{
    tdestroy(context->verdicts, free);
}

/* It is closed, so that its own trial of us fails too: ob1 needs both ends to use one BTL. */
static void shun(struct vbuf_peer *peer, const char *trouble)
{
    peer->trial_trouble = trouble;
    vbuf_peer_enter(peer, VBUF_CONN_FAILED);
}

static void begin(struct vbuf_peer *peer)
{
    if (peer->conn.link->medium != VBUF_VERBS || peer->self || peer->state > VBUF_CONN_ACCEPTING ||
        vbuf_idle_has_talked(peer))
        return;
    const struct verdict *verdict = find_verdict(peer);
    /* One that is calling us may be about to prove the verdict wrong. */
    if (!verdict || (*verdict->trouble && peer->state == VBUF_CONN_ACCEPTING)) {
        peer->conn.on_trial = true;
        vbuf_peer_contact(peer);
    } else if (*verdict->trouble) {
        shun(peer, verdict->trouble);
    }
}

enum vbuf_trial vbuf_peer_try(struct vbuf_peer *peer, char why[VBUF_TEXT_SIZE])
{
    vbuf_lock(&peer->context->lock);
    begin(peer);
    bool has_connected = vbuf_peer_is_up(peer) || peer->state == VBUF_CONN_DOWN;
    if (peer->conn.on_trial && (has_connected || peer->conn.host_answers))
        vbuf_trial_end(peer, NULL);
    bool runs = peer->conn.on_trial && !vbuf_peer_has_ended(peer);
    const char *trouble = peer->trial_trouble;
    vbuf_unlock(&peer->context->lock);
    if (!trouble)
        return runs ? VBUF_TRIAL_RUNS : VBUF_TRIAL_PASSED;
    snprintf(why, VBUF_TEXT_SIZE,
             "no RDMA connection to its host could be made (%s). Run vbufctl check.", trouble);
    return VBUF_TRIAL_FAILED;
}

/* The service thread cannot connect while a callback runs, and that may be waiting for us. */
static bool is_stuck(struct vbuf_context *context, uint64_t *runs, uint64_t *since)
{
    if (context->counters->service_runs != *runs) {
        *runs = context->counters->service_runs;
        *since = vbuf_clock_ms();
    }
    return vbuf_is_in_callback(context) ||
           (context->progressing && vbuf_clock_ms() - *since > STUCK_MS);
}

bool vbuf_peer_connects(struct vbuf_peer *peer, char why[VBUF_TEXT_SIZE])
{
    enum vbuf_trial trial;
    uint64_t runs = 0, since = vbuf_clock_ms();
    while ((trial = vbuf_peer_try(peer, why)) == VBUF_TRIAL_RUNS) {
        vbuf_lock(&peer->context->lock);
        bool stuck = is_stuck(peer->context, &runs, &since);
        peer->conn.on_trial &= !stuck; /* it is then taken on trust */
        vbuf_unlock(&peer->context->lock);
        if (!stuck)
            usleep(NAP_US);
    }
    return trial == VBUF_TRIAL_PASSED;
}
