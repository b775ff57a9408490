/* Tagged traffic that checks itself. A message's source is the index of its sender. */
#ifndef SIM_TAGGED_H
#define SIM_TAGGED_H

#include "job.h"

/* How a request is made. */
enum {
    AWAITED = 1,
    CONVERTED = 2,
    CALLED_BACK = 4,
    SYNCHRONOUS = 8,
    STYLES = 16,
};

/* ---- tagged.c ---- */

void tagged_send(struct rank *from, struct rank *to, int tag, size_t size, unsigned style);
void tagged_receive(struct rank *rank, int source, int tag, size_t size, unsigned style);
/* The receives that these post may never match, so such a job ends with `job.sweeps` set. */
void start_any_tagged(struct rank *from, struct rank *to);
/* A progress call, and what the program does after it. Returns whether anything happened. */
bool tagged_progress(struct rank *rank);
/* Cancels the receives that are still posted. */
void tagged_close(struct rank *rank);
void tagged_print_outstanding(void);
void tagged_reset(void);

/* ---- ledger.c: which message each receive must get, by MPI's rules ---- */

struct letter;
struct claim;

struct letter *ledger_send(const struct rank *to, struct vbuf_envelope envelope, const char *bytes,
                           size_t length);
/* A synchronous send is over, so its receive must have been posted. */
void ledger_acknowledge(const struct rank *to, struct letter *letter);
/* Picks a message to the rank that may still lack a receive. */
bool ledger_pick(const struct rank *rank, struct vbuf_envelope *envelope, size_t *length);
/* A receive or a probe takes its place in the rank's order. One of the next two ends it. */
struct claim *ledger_claim(const struct rank *rank, struct vbuf_envelope pattern, bool takes);
void ledger_fulfil(struct claim *claim, struct vbuf_envelope envelope, size_t length,
                   const char *bytes, size_t kept);
void ledger_withdraw(struct claim *claim);
void ledger_require_empty(const struct rank *rank);
void ledger_reset(void);

/* ---- relays.c: what a front end does for peers that no link reaches ---- */

struct vbuf_peer *relay_of(struct rank *rank, const struct rank *other);
/* Carries a few of the rank's records, and returns whether there were any. */
bool relays_carry(struct rank *rank);
void relays_reset(void);

#endif
