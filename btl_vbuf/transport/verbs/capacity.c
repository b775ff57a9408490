#include "transport/verbs/capacity.h"
#include "transport/verbs/rail.h"
#include "util/memlock.h"

#include <stdio.h>
#include <unistd.h>

enum {
    FEWEST_CONNECTIONS = 4,
    KEPT_FOR_CALLERS = 8, /* one in so many connections, when not all peers can have one */
};

/* An eighth is left for the program, and for what providers pin unseen. */
static size_t budget_limit(const struct verbs_link *verbs)
{
    const struct vbuf_config *config = verbs->link.host->config;
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * verbs->page_size;
    return config->max_pinned ? config->max_pinned
                              : vbuf_min(vbuf_memlock_limit() / 8 * 7,
                                         memory / 2 / vbuf_max(config->local_size, 1));
}

size_t verbs_least_budget(const struct verbs_link *verbs, const struct vbuf_port_info *ports,
                          unsigned rails)
{
    bool iwarp = false;
    for (unsigned rail = 0; rail < rails; rail++)
        iwarp |= ports[rail].fabric == VBUF_IWARP;
    size_t peers = verbs->planned_peers;
    size_t largest = verbs->link.host->config->max_send_size + 2 * VBUF_LINE;
    size_t first_cq = verbs_first_cq_size(verbs, iwarp);
    size_t entries = peers * verbs_cq_need(VERBS_MESSAGES, iwarp);
    size_t more_cqs = entries > first_cq ? 2 * entries : 0;
    return rails * (vbuf_round_up(largest, verbs->page_size) + first_cq * VERBS_CQE_COST +
                    vbuf_packer_cost(&verbs->peer_blocks, peers)) +
           more_cqs * VERBS_CQE_COST + peers * verbs->qp_cost;
}

static void explain_budget(const struct verbs_link *verbs, size_t need, char *why)
{
    const struct vbuf_config *config = verbs->link.host->config;
    if (config->max_pinned)
        snprintf(why, VBUF_TEXT_SIZE,
                 "btl_vbuf_max_pinned is %zu KiB, and RDMA in this job needs %zu KiB. Raise it, or "
                 "set it to 0 to follow the memlock limit.",
                 config->max_pinned / VBUF_KIB, need / VBUF_KIB + 1);
    else if (need <= vbuf_memlock_limit() / 8 * 7)
        snprintf(why, VBUF_TEXT_SIZE,
                 "a rank's share of half this node's memory is %zu KiB, and RDMA in this job needs "
                 "%zu KiB. Set btl_vbuf_max_pinned to allow more.",
                 verbs->link.budget.limit / VBUF_KIB, need / VBUF_KIB + 1);
    else
        snprintf(why, VBUF_TEXT_SIZE,
                 "the memlock limit is %zu KiB, and RDMA in this job needs %zu KiB. Raise it: "
                 "\"* - memlock unlimited\" in /etc/security/limits.conf, LimitMEMLOCK=infinity in "
                 "the systemd unit that starts ranks, and under Slurm also "
                 "PropagateResourceLimitsExcept=MEMLOCK in slurm.conf.",
                 vbuf_memlock_limit() / VBUF_KIB, need / 7 * 8 / VBUF_KIB + 1);
}

/* A device's queue pairs serve the whole node. An eighth is left to storage and the kernel. */
static void plan_queue_pairs(struct verbs_link *verbs, const struct vbuf_port_info *ports,
                             unsigned usable, uint32_t peers)
{
    const struct vbuf_config *config = verbs->link.host->config;
    uint32_t max_qp = UINT32_MAX;
    for (unsigned i = 0; i < usable; i++)
        max_qp = vbuf_min(max_qp, ports[i].max_qp);
    uint32_t share = max_qp / 8 * 7 / vbuf_max(config->local_size, 1);
    uint32_t most = peers > share && usable > 1 ? share / 4 * 3 : share; /* the rest for stripes */
    if (config->max_connections)
        most = vbuf_min(most, config->max_connections);
    verbs->most_admitted = vbuf_max(most, FEWEST_CONNECTIONS);
    verbs->most_qps = vbuf_max(share, FEWEST_CONNECTIONS + 1);
    verbs->planned_peers = vbuf_min(peers, verbs->most_admitted);
}

/* A device's regions serve the whole node. Half are left for our own memory and for others. */
static uint32_t share_of_regions(const struct verbs_link *verbs, const struct vbuf_port_info *ports,
                                 unsigned usable)
{
    uint32_t max_mr = UINT32_MAX;
    for (unsigned i = 0; i < usable; i++)
        max_mr = vbuf_min(max_mr, ports[i].max_mr);
    return max_mr / 2 / vbuf_max(verbs->link.host->config->local_size, 1);
}

/* If not all fit, connections get half of the budget. False, with `why`, if too few do. */
static bool fit_into_budget(struct verbs_link *verbs, const struct vbuf_port_info *ports, char *why)
{
    size_t limit = verbs->link.budget.limit, for_all = verbs_least_budget(verbs, ports, 1);
    if (for_all <= limit)
        return true;
    size_t need = for_all;
    while (2 * need > limit && verbs->planned_peers > FEWEST_CONNECTIONS) {
        verbs->planned_peers -= vbuf_max(verbs->planned_peers / 64, 1);
        need = verbs_least_budget(verbs, ports, 1);
    }
    verbs->most_admitted = verbs->planned_peers;
    if (2 * need > limit)
        explain_budget(verbs, vbuf_min(for_all, 2 * need), why);
    return 2 * need <= limit;
}

unsigned verbs_plan_capacity(struct verbs_link *verbs, const struct vbuf_port_info *ports,
                             unsigned count, char why[VBUF_TEXT_SIZE])
{
    const struct vbuf_config *config = verbs->link.host->config;
    uint32_t by_other_means = config->links >> VBUF_SHM & 1 ? config->local_size : 1;
    uint32_t peers = vbuf_max(config->job_size, by_other_means + 1) - by_other_means;
    unsigned usable = 0, rails = 1;
    while (usable < count && ports[usable].fault == VBUF_PORT_USABLE)
        usable++;
    verbs->link.budget.limit = budget_limit(verbs);
    plan_queue_pairs(verbs, ports, usable, peers);
    verbs->link.most_registrations = share_of_regions(verbs, ports, usable);
    if (!usable || !fit_into_budget(verbs, ports, why))
        return 0;
    if (peers > verbs->most_admitted) {
        verbs->kept_for_callers = vbuf_max(verbs->most_admitted / KEPT_FOR_CALLERS, 1);
        VBUF_LOG(config, VBUF_LOG_SETUP, "at most %u of %u peers are connected over RDMA at once",
                 verbs->most_admitted, peers);
    }
    /* Each rail multiplies what is pinned, so a further one has to leave half of the budget. */
    while (rails < vbuf_min(count, VBUF_MAX_RAILS) &&
           2 * verbs_least_budget(verbs, ports, rails + 1) <= verbs->link.budget.limit)
        rails++;
    return rails;
}
