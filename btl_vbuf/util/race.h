/*
 * Picks the faster of two ways to do one thing, where that depends on the machine and may change.
 * Now and then each way gets a few timed turns, and its best time counts.
 */
#ifndef VBUF_RACE_H
#define VBUF_RACE_H

#include "util/common.h"

enum {
    VBUF_RACE_HEATS = 4,           /* timed turns of each way */
    VBUF_RACE_FIRST_INTERVAL = 16, /* turns; few, since the first race meets cold memory */
};

/* All zero to begin with. */
struct vbuf_race {
    uint16_t best_ns[2];
    uint16_t turn, interval;
};

/* Whether this turn is to end with vbuf_race_record. If it does not, it is repeated. */
static inline bool vbuf_race_is_on(const struct vbuf_race *race)
{
    return race->turn < 2 * VBUF_RACE_HEATS;
}

/* Whether this turn goes the second way. The first wins a tie. Races end up `every` turns apart. */
static inline bool vbuf_race_takes_second(struct vbuf_race *race, uint16_t every)
{
    if (vbuf_race_is_on(race))
        return race->turn >= VBUF_RACE_HEATS;
    bool second_won = race->best_ns[1] < race->best_ns[0];
    uint16_t interval = vbuf_max(race->interval, VBUF_RACE_FIRST_INTERVAL);
    if (++race->turn >= interval) {
        race->turn = 0;
        race->interval = vbuf_min(4 * interval, every);
    }
    return second_won;
}

static inline void vbuf_race_record(struct vbuf_race *race, uint64_t ns)
{
    uint16_t *best = &race->best_ns[race->turn >= VBUF_RACE_HEATS];
    *best = vbuf_min(ns, race->turn % VBUF_RACE_HEATS ? *best : UINT16_MAX);
    race->turn++;
}

/* In place of that, where a way is fast only by luck: its mean time counts. */
static inline void vbuf_race_record_mean(struct vbuf_race *race, uint64_t ns)
{
    uint16_t *mean = &race->best_ns[race->turn >= VBUF_RACE_HEATS];
    *mean = vbuf_min(ns / VBUF_RACE_HEATS + (race->turn % VBUF_RACE_HEATS ? *mean : 0), UINT16_MAX);
    race->turn++;
}

#endif
