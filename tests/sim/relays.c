/* Carries the records of relayed peers, as another transport would. */
#include "tagged.h"

#include <string.h>

enum { MOST_RANKS = 8 };

static struct vbuf_peer *relays[MOST_RANKS][MOST_RANKS];

struct vbuf_peer *relay_of(struct rank *rank, const struct rank *other)
{
    SIM_REQUIRE(job.size <= MOST_RANKS, "the test relays among %d ranks at most", MOST_RANKS);
    struct vbuf_context *context = rank_enter(rank);
    struct vbuf_peer **relay = &relays[rank->index][other->index];
    if (!*relay)
        *relay = vbuf_relay_open(context, other->config.name);
    return *relay;
}

bool relays_carry(struct rank *rank)
{
    static char record[VBUF_RELAY_RECORD];
    bool carried = false;
    EACH_RANK (other)
        for (uint64_t turns = 1 + sim_random(3); turns > 0 && other != rank; turns--) {
            size_t size = vbuf_relay_take(relay_of(rank, other), record);
            if (size && other->context)
                vbuf_relay_arrived(relay_of(other, rank), record, size);
            carried |= size > 0;
        }
    rank_enter(rank);
    return carried;
}

void relays_reset(void)
{
    memset(relays, 0, sizeof relays);
}
