#include "transport/verbs/paths.h"
#include "transport/verbs/route.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_BACKOFF_MS = 4000 };
enum { SAME_NETWORK, ROUTED, LINK_LOCAL, UNREACHABLE };

static unsigned proximity(const struct vbuf_port_address *ours, const struct vbuf_network *theirs)
{
    bool link_local = vbuf_network_is_link_local(theirs);
    if (ours->network.version != theirs->version ||
        link_local != vbuf_network_is_link_local(&ours->network))
        return UNREACHABLE;
    if (link_local)
        return LINK_LOCAL;
    if (vbuf_network_contains(&ours->network, theirs))
        return SAME_NETWORK;
    return theirs->version != VBUF_GID && verbs_route_exists(ours, theirs) ? ROUTED : UNREACHABLE;
}

static int order(const void *first, const void *second)
{
    const struct verbs_path *a = first, *b = second;
    /* Rails are in order of preference already. */
    const uint8_t ours[] = {a->was_down, a->emergency,   a->rank / 2, a->rail,
                            a->rank,     a->remote_rail, a->address};
    const uint8_t theirs[] = {b->was_down, b->emergency,   b->rank / 2, b->rail,
                              b->rank,     b->remote_rail, b->address};
    return memcmp(ours, theirs, sizeof ours);
}

static unsigned between(const struct verbs_link *verbs, unsigned rail,
                        const struct verbs_address *address, unsigned remote_rail,
                        struct verbs_path *paths)
{
    const struct vbuf_port_info *ours = &verbs->rails[rail].port;
    const struct verbs_rail_address *theirs = &address->rail[remote_rail];
    if (theirs->fabric != ours->fabric || theirs->addresses > VBUF_PORT_ADDRESSES)
        return 0;
    /* Devices of one name are usually cabled to one switch. */
    bool same_name = !strncmp(theirs->name, ours->name, sizeof theirs->name - 1);
    /* Where both have IP addresses, those say best whether the two are on one subnet. */
    bool both_have_ip = vbuf_port_has_ip(ours) && theirs->address[0].network.version != VBUF_GID;
    unsigned count = 0;
    for (unsigned local = 0; local < ours->addresses; local++)
        for (unsigned remote = 0; remote < theirs->addresses; remote++) {
            unsigned nearness = proximity(&ours->address[local], &theirs->address[remote].network);
            if (nearness != UNREACHABLE &&
                !(both_have_ip && ours->address[local].network.version == VBUF_GID))
                paths[count++] = (struct verbs_path){
                    .rail = rail,
                    .address = local,
                    .remote_rail = remote_rail,
                    .remote_address = remote,
                    .rank = 2 * nearness + !same_name,
                    .was_down = verbs->address.rail[rail].was_down || theirs->was_down,
                    .speed = vbuf_min(ours->speed, theirs->speed)};
        }
    return count;
}

unsigned verbs_paths_find(const struct verbs_link *verbs, const struct verbs_address *address,
                          struct verbs_path paths[VERBS_MAX_PATHS])
{
    enum { ADDRESSES = VBUF_MAX_RAILS * VBUF_PORT_ADDRESSES };
    struct verbs_path all[ADDRESSES * ADDRESSES];
    unsigned count = 0;
    uint32_t fastest = 0;
    for (unsigned rail = 0; rail < verbs->link.rails; rail++)
        for (unsigned remote = 0; remote < vbuf_min(address->rails, VBUF_MAX_RAILS); remote++)
            count += between(verbs, rail, address, remote, all + count);
    for (unsigned i = 0; i < count; i++)
        fastest = vbuf_max(fastest, all[i].was_down ? 0 : all[i].speed);
    for (unsigned i = 0; i < count; i++)
        all[i].emergency = vbuf_much_slower(all[i].speed, fastest);
    qsort(all, count, sizeof *all, order);

    /* Too many: keep the best, and the last, which is the emergency rail if there is one. */
    if (count > VERBS_MAX_PATHS) {
        all[VERBS_MAX_PATHS - 1] = all[count - 1];
        count = VERBS_MAX_PATHS;
    }
    memcpy(paths, all, count * sizeof *all);
    return count;
}

void verbs_path_back_off(struct verbs_path *path, uint64_t now)
{
    path->retry_at =
        now + vbuf_min(100 * ((1U << vbuf_min(path->failures, 8)) - 1), LONGEST_BACKOFF_MS);
    path->failures += path->failures < UINT8_MAX;
}
