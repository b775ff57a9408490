#include "engine/polled_route.h"
#include "engine/grant.h"
#include "util/clock.h"

enum {
    LARGEST_IN_A_BURST = 32 * 1024, /* of larger ones, each rank can copy some by itself */
    RACE_EVERY = 1024,              /* operations */
};

bool vbuf_route_note_update(const struct vbuf_transfer *transfer)
{
    struct vbuf_update *update = &transfer->peer->polled.update;
    if (transfer->opcode == VBUF_GET) {
        bool follows_update = update->stage == VBUF_WRITTEN_BACK;
        *update = (struct vbuf_update){
            .stage = VBUF_FETCHED, .address = transfer->remote, .size = transfer->size};
        return follows_update;
    }
    bool writes_back = update->stage == VBUF_FETCHED && update->address == transfer->remote &&
                       update->size == transfer->size;
    update->stage = writes_back ? VBUF_WRITTEN_BACK : VBUF_NO_UPDATE;
    return writes_back;
}

/* Pieces need both ranks to run. Without attach, the copy port streams with fewer records. */
static bool suits_ring(const struct vbuf_transfer *transfer)
{
    struct vbuf_peer *peer = transfer->peer;
    if (sizeof(struct vbuf_polled_request) + vbuf_min(transfer->size, VBUF_POLLED_PIECE) >
        vbuf_ring_payload(&peer->context->config))
        return false;
    return transfer->size <= VBUF_POLLED_PIECE ||
           (transfer->size <= VBUF_LARGEST_STREAM && !peer->conn.link->crowding &&
            vbuf_peer_is_up(peer) && vbuf_can_copy_once(peer));
}

static struct vbuf_race *race_of(const struct vbuf_transfer *transfer)
{
    struct vbuf_polled *polled = &transfer->peer->polled;
    size_t size_class = vbuf_min(31 - __builtin_clz((transfer->size - 1) / VBUF_RACED_ABOVE | 1),
                                 VBUF_COUNT(polled->races) - 1);
    struct vbuf_races *races = &polled->races[size_class];
    if (transfer->is_update)
        return &races->updates;
    return transfer->opcode == VBUF_GET ? &races->gets : &races->puts;
}

static void start_timing(struct vbuf_transfer *transfer, struct vbuf_race *race, uint64_t spent_ns)
{
    transfer->race = race;
    transfer->started_ns = vbuf_clock_ns() - spent_ns;
}

bool vbuf_route_takes_system_call(struct vbuf_transfer *transfer)
{
    struct vbuf_update *update = &transfer->peer->polled.update;
    if (!suits_ring(transfer))
        return true;
    if (!transfer->is_update && transfer->peer->backlog.transfers > 1)
        return transfer->size > LARGEST_IN_A_BURST;
    struct vbuf_race *race = race_of(transfer);
    if (transfer->is_update && transfer->opcode == VBUF_PUT) {
        if (update->get_ns)
            start_timing(transfer, race, update->get_ns);
        return update->by_system_call;
    }
    if (vbuf_race_is_on(race))
        start_timing(transfer, race, 0);
    return update->by_system_call = vbuf_race_takes_second(race, RACE_EVERY);
}

void vbuf_route_record_time(const struct vbuf_transfer *transfer)
{
    uint64_t ns = vbuf_clock_ns() - transfer->started_ns;
    if (transfer->is_update && transfer->opcode == VBUF_GET)
        transfer->peer->polled.update.get_ns = ns;
    else if (transfer->peer->conn.link->crowding)
        vbuf_race_record_mean(transfer->race, ns);
    else /* by the piece, since one race serves all large sizes */
        vbuf_race_record(transfer->race,
                         ns * VBUF_POLLED_PIECE / vbuf_max(transfer->size, VBUF_POLLED_PIECE));
}
