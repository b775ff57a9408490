/*
 * Timing decides which sender a wildcard gets, and nothing else. So receives are judged in the
 * order of their posting: each must have the oldest message of its sender that fits and is still
 * there.
 */
#include "tagged.h"

#include <stdlib.h>
#include <string.h>

struct letter {
    struct vbuf_envelope envelope;
    const char *bytes;
    size_t length;
    uint64_t claims_when_acknowledged;
    bool is_picked, is_taken;
    STAILQ_ENTRY(letter) link;
};

struct claim {
    struct ledger *ledger;
    uint64_t number;
    struct vbuf_envelope pattern, envelope;
    bool takes, is_fulfilled;
    size_t length, kept;
    char *bytes;
    TAILQ_ENTRY(claim) link;
};

struct ledger {
    int rank;
    uint64_t claims_made;
    STAILQ_HEAD(, letter) letters;
    TAILQ_HEAD(, claim) claims; /* not yet judged */
};

static struct ledger *ledgers;

static struct ledger *ledger_of(const struct rank *rank)
{
    if (!ledgers) {
        ledgers = sim_alloc(job.size * sizeof *ledgers);
        for (int i = 0; i < job.size; i++) {
            ledgers[i].rank = i;
            STAILQ_INIT(&ledgers[i].letters);
            TAILQ_INIT(&ledgers[i].claims);
        }
    }
    return &ledgers[rank->index];
}

static bool fits(struct vbuf_envelope pattern, struct vbuf_envelope envelope)
{
    if (pattern.context != envelope.context)
        return false;
    if (pattern.source != VBUF_ANY && pattern.source != envelope.source)
        return false;
    return pattern.tag == VBUF_ANY ? envelope.tag >= 0 : pattern.tag == envelope.tag;
}

struct letter *ledger_send(const struct rank *to, struct vbuf_envelope envelope, const char *bytes,
                           size_t length)
{
    struct ledger *ledger = ledger_of(to);
    struct letter *letter = sim_alloc(sizeof *letter);
    *letter = (struct letter){.envelope = envelope,
                              .bytes = bytes,
                              .length = length,
                              .claims_when_acknowledged = UINT64_MAX};
    STAILQ_INSERT_TAIL(&ledger->letters, letter, link);
    return letter;
}

void ledger_acknowledge(const struct rank *to, struct letter *letter)
{
    letter->claims_when_acknowledged = ledger_of(to)->claims_made;
}

bool ledger_pick(const struct rank *rank, struct vbuf_envelope *envelope, size_t *length)
{
    struct letter *letter, *picked = NULL;
    uint64_t seen = 0;
    STAILQ_FOREACH (letter, &ledger_of(rank)->letters, link)
        if (!letter->is_picked && !letter->is_taken && sim_random(++seen) == 0)
            picked = letter;
    if (!picked)
        return false;
    picked->is_picked = true;
    *envelope = picked->envelope;
    *length = picked->length;
    return true;
}

struct claim *ledger_claim(const struct rank *rank, struct vbuf_envelope pattern, bool takes)
{
    struct ledger *ledger = ledger_of(rank);
    struct claim *claim = sim_alloc(sizeof *claim);
    *claim = (struct claim){
        .ledger = ledger, .number = ledger->claims_made++, .pattern = pattern, .takes = takes};
    TAILQ_INSERT_TAIL(&ledger->claims, claim, link);
    return claim;
}

static void judge(const struct claim *claim)
{
    const struct vbuf_envelope *got = &claim->envelope;
    const int rank = claim->ledger->rank;
    struct letter *due;
    STAILQ_FOREACH (due, &claim->ledger->letters, link)
        if (!due->is_taken && due->envelope.source == got->source &&
            fits(claim->pattern, due->envelope))
            break;
    SIM_REQUIRE(due, "rank %d: tag %d from %d came twice, or to a receive that it does not fit",
                rank, got->tag, got->source);
    SIM_REQUIRE(due->envelope.tag == got->tag && due->envelope.context == got->context &&
                    due->length == claim->length,
                "rank %d: out of order: %zu bytes with tag %d from %d, where %zu with tag %d were "
                "due",
                rank, claim->length, got->tag, got->source, due->length, due->envelope.tag);
    SIM_REQUIRE(!memcmp(claim->bytes, due->bytes, claim->kept),
                "rank %d: wrong bytes among %zu with tag %d from %d", rank, claim->kept, got->tag,
                got->source);
    SIM_REQUIRE(claim->number < due->claims_when_acknowledged,
                "a synchronous send of rank %d was over before its receive", got->source);
    due->is_taken = claim->takes;
}

static void drop(struct claim *claim)
{
    TAILQ_REMOVE(&claim->ledger->claims, claim, link);
    free(claim->bytes);
    free(claim);
}

static void judge_oldest(struct ledger *ledger)
{
    for (struct claim *claim = TAILQ_FIRST(&ledger->claims), *next; claim && claim->is_fulfilled;
         claim = next) {
        next = TAILQ_NEXT(claim, link);
        judge(claim);
        drop(claim);
    }
}

void ledger_fulfil(struct claim *claim, struct vbuf_envelope envelope, size_t length,
                   const char *bytes, size_t kept)
{
    claim->is_fulfilled = true;
    claim->envelope = envelope;
    claim->length = length;
    claim->kept = kept;
    claim->bytes = memcpy(sim_alloc(kept + 1), bytes, kept);
    judge_oldest(claim->ledger);
}

void ledger_withdraw(struct claim *claim)
{
    struct ledger *ledger = claim->ledger;
    for (const struct claim *later = claim; later; later = TAILQ_NEXT(later, link))
        SIM_REQUIRE(!later->is_fulfilled || !fits(claim->pattern, later->envelope),
                    "rank %d: a message passed over a receive that it fits", ledger->rank);
    drop(claim);
    judge_oldest(ledger);
}

void ledger_require_empty(const struct rank *rank)
{
    const struct letter *letter;
    STAILQ_FOREACH (letter, &ledger_of(rank)->letters, link)
        SIM_REQUIRE(letter->is_taken, "rank %d never got tag %d from %d", rank->index,
                    letter->envelope.tag, letter->envelope.source);
}

void ledger_reset(void)
{
    for (struct ledger *ledger = ledgers; ledgers && ledger < ledgers + job.size; ledger++) {
        for (struct letter *letter; (letter = STAILQ_FIRST(&ledger->letters)); free(letter))
            STAILQ_REMOVE_HEAD(&ledger->letters, link);
        for (struct claim *claim = TAILQ_FIRST(&ledger->claims), *next; claim; claim = next) {
            next = TAILQ_NEXT(claim, link);
            drop(claim);
        }
    }
    free(ledgers);
    ledgers = NULL;
}
