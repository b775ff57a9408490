/* Who gets a ring when there are too few. */
#include "scenarios.h"

#include "engine/peer.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LONG_SPELL = 1700 }; /* messages: enough for three requests */

static uint64_t by_ring(const struct rank *rank)
{
    return rank->counters.traffic[VBUF_SHM][VBUF_ROUTE_RING].messages +
           rank->counters.traffic[VBUF_VERBS][VBUF_ROUTE_RING].messages;
}

static void send_one(struct rank *from, struct rank *to)
{
    send_message(from, to, VBUF_PORT_MESSAGE, 8);
    job_complete(SECONDS);
}

static bool has_ring(struct rank *from, struct rank *to)
{
    uint64_t before = by_ring(from);
    send_one(from, to);
    return by_ring(from) > before;
}

void scenario_rings_follow(uint64_t seed)
{
    job_place_alike(5, seed);
    EACH_RANK (rank) {
        rank->config.max_rings = 2;
        rank_open(rank);
    }
    struct rank *hub = &job.ranks[0], *steady = &job.ranks[1];
    greet(steady, hub, 40);
    for (int spell = 0; spell < 5; spell++) {
        struct rank *busy = &job.ranks[2 + spell % 3];
        for (int i = 0; i < LONG_SPELL; i++) {
            send_one(busy, hub);
            SIM_REQUIRE(i % 100 || has_ring(steady, hub), "a ring that is in use was taken");
        }
        SIM_REQUIRE(has_ring(busy, hub), "rank %d got no ring in spell %d", busy->index, spell);
    }
    SIM_REQUIRE(hub->counters.rings == 2 && hub->counters.rings_reclaimed == 4,
                "%" PRIu64 " rings, and %" PRIu64 " reclaimed", hub->counters.rings,
                hub->counters.rings_reclaimed);
    job_finish();
}

void scenario_shadows_follow(uint64_t seed)
{
    job_place_alike(8, seed);
    struct rank *hub = &job.ranks[0], *last = &job.ranks[job.size - 1];
    hub->config.max_pinned = 1200 * KIB;
    EACH_RANK (rank)
        rank_open(rank);
    for (struct rank *rank = hub + 1; rank <= last; rank++)
        for (int i = 0; i < 40; i++)
            send_one(hub, rank);
    SIM_REQUIRE(has_ring(hub, hub + 1) && !has_ring(hub, last), "the budget is not short");
    for (int i = 0; i < LONG_SPELL; i++)
        send_one(hub, last);
    SIM_REQUIRE(has_ring(hub, last), "an idle shadow was kept");
    job_finish();
}

void scenario_rings_faulted_in(uint64_t seed)
{
    (void)seed;
    job_start_alike(3, ON_SHM);
    struct rank *hub = &job.ranks[0];
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (int i = 1; i < job.size; i++) { /* only one can get the spare ring */
        greet(&job.ranks[i], hub, 40);
        const struct vbuf_block *ring = &peer_of(hub, &job.ranks[i])->conn.in.block;
        SIM_REQUIRE(ring->base, "rank %d got no ring", i);
        for (size_t offset = 0; offset < ring->size; offset += page) {
            unsigned char residence = 0;
            mincore(ring->base + offset, page, &residence);
            SIM_REQUIRE(residence & 1, "the ring of rank %d is untouched at %zu", i, offset);
        }
    }
    job_finish();
}

void scenario_rings_without_cores(uint64_t seed)
{
    bool is_crowded = seed % 2;
    job_start_alike(2, ON_SHM);
    struct rank *from = &job.ranks[0], *to = &job.ranks[1];
    from->context->links[0]->crowding = is_crowded ? 4 : 0;
    const struct vbuf_outgoing *out = &peer_of(from, to)->conn.out;
    int sent = 0;
    for (; !out->ring && sent < 1000; sent++) {
        send_message(from, to, VBUF_PORT_MESSAGE, 8);
        job_complete(SECONDS);
    }
    SIM_REQUIRE(sent / 16 == (is_crowded ? 16 : 1), "a ring came after %d messages", sent);
    SIM_REQUIRE(out->mask + 1 == (is_crowded ? 128 : 256) * KIB, "it has %u bytes", out->mask + 1);
    job_finish();
}

void scenario_rings_in_crowd(uint64_t seed)
{
    (void)seed;
    job_start_alike(41, ON_SHM);
    struct rank *hub = &job.ranks[0];
    for (int round = 0; round < 30; round++) {
        for (int i = 1; i < job.size; i++)
            send_message(&job.ranks[i], hub, VBUF_PORT_MESSAGE, 8);
        job_complete(SECONDS);
    }
    SIM_REQUIRE(hub->counters.rings == 0, "%" PRIu64 " rings for a crowd", hub->counters.rings);
    for (int i = 0; i < LONG_SPELL; i++)
        send_one(hub + 1, hub);
    SIM_REQUIRE(has_ring(hub + 1, hub), "a peer that became busy got no ring");
    job_finish();
}
