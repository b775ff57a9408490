/* Makes tagged requests as a front end does, and checks how each one ends. */
#include "tagged.h"

#include "engine/fast_path.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTEXTS = 2, TAGS = 3, NEGATIVE_TAG = -7, MOST_NESTED = 3, GARBAGE = 0xdb };

/* Freed as soon as it is over, so that AddressSanitizer sees any later use. */
struct errand {
    struct vbuf_request request;
    struct rank *rank, *to; /* a receive has no `to` */
    struct letter *letter;
    struct claim *claim;
    struct slot *slot;
    char *memory;
    const char *first_bytes; /* what `memory` began with */
    size_t converted, element;
    TAILQ_ENTRY(errand) link;
};

static TAILQ_HEAD(, errand) errands = TAILQ_HEAD_INITIALIZER(errands);

/* Like Open MPI's convertor, it splits no element. */
static size_t pack(struct vbuf_request *request, void *bytes, size_t size)
{
    struct errand *send = VBUF_OWNER(request, struct errand, request);
    SIM_REQUIRE(size <= request->size - send->converted, "packing runs past the end");
    if (size < request->size - send->converted)
        size -= size % send->element;
    SIM_REQUIRE(size > 0, "packing was given no room for an element, and gets nowhere");
    memcpy(bytes, send->memory + send->converted, size);
    send->converted += size;
    return size;
}

static size_t unpack(struct vbuf_request *request, void *bytes, size_t size)
{
    struct errand *receive = VBUF_OWNER(request, struct errand, request);
    SIM_REQUIRE(size <= request->size - receive->converted, "unpacking runs past the end");
    memcpy(receive->memory + receive->converted, bytes, size);
    receive->converted += size;
    return size;
}

/* Requires that the engine wrote no more than the first bytes. */
static void release(struct errand *errand, size_t written)
{
    size_t size = errand->request.size;
    SIM_REQUIRE(!memcmp(errand->memory + written, errand->first_bytes + written, size - written),
                "rank %d: bytes that no message covers have changed", errand->rank->index);
    memset(errand->memory, GARBAGE, size);
    give_slot(errand->rank, errand->slot, errand->memory, size);
    TAILQ_REMOVE(&errands, errand, link);
    free(errand);
}

static void finish(struct errand *errand)
{
    const struct vbuf_request *request = &errand->request;
    struct rank *rank = errand->rank;
    size_t written = errand->to ? 0 : vbuf_min(request->length, request->size);
    sim_trace("rank %d: a %s of %zu bytes with tag %d is over", rank->index,
              errand->to ? "send" : "receive", request->size, request->match.envelope.tag);
    SIM_REQUIRE(vbuf_request_is_finished(request), "a request is over, but not finished");
    SIM_REQUIRE(!request->failed || rank->may_lose_peers, "rank %d: a request failed", rank->index);
    if (request->failed)
        rank->failed_requests++;
    else if (!errand->to)
        ledger_fulfil(errand->claim, request->match.envelope, request->length, errand->memory,
                      written);
    else if (request->synchronous)
        ledger_acknowledge(errand->to, errand->letter);
    count_awaited(rank, -1);
    release(errand, written);
}

static void on_done(struct vbuf_request *request)
{
    static int nested;
    struct errand *errand = VBUF_OWNER(request, struct errand, request);
    struct rank *rank = errand->rank;
    struct rank *other = errand->to ? errand->to : &job.ranks[request->match.envelope.source];
    SIM_REQUIRE(!rank->context->serving, "the service thread has called back");
    finish(errand);
    if (!sim_chance(job.reply_percent))
        return;
    start_any_tagged(rank, other);
    if (nested++ < MOST_NESTED)
        rank_progress(rank);
    nested--;
}

static bool try_done(struct vbuf_request *request)
{
    struct errand *errand = VBUF_OWNER(request, struct errand, request);
    SIM_REQUIRE(!errand->rank->context->serving, "the service thread has called back");
    if (sim_chance(50))
        return false;
    finish(errand);
    return true;
}

static struct errand *create(struct rank *rank, struct rank *to, struct vbuf_envelope envelope,
                             const char *bytes, size_t size, unsigned style)
{
    struct errand *errand = sim_alloc(sizeof *errand);
    *errand = (struct errand){.rank = rank,
                              .to = to,
                              .slot = take_slot(rank),
                              .first_bytes = bytes,
                              .element = (size_t)1 << sim_random(6)};
    errand->memory = lay_out(errand->slot, bytes, size, 1);
    TAILQ_INSERT_TAIL(&errands, errand, link);

    struct vbuf_request *request = &errand->request;
    memset(request, GARBAGE, sizeof *request); /* the rest is the engine's to set */
    request->buffer = style & CONVERTED ? NULL : errand->memory;
    request->size = size;
    request->convert = !(style & CONVERTED) ? NULL : to ? pack : unpack;
    request->done = style & CALLED_BACK ? on_done : NULL;
    request->try_done = sim_chance(50) ? try_done : NULL;
    request->synchronous = to && style & SYNCHRONOUS;
    request->is_awaited = style & AWAITED;
    request->match.envelope = envelope;
    return errand;
}

/* ---- Sends ---- */

static bool send_without_request(struct vbuf_peer *peer, struct vbuf_envelope envelope,
                                 const char *bytes, size_t size)
{
    if (size > 0 && size <= VBUF_TAGGED_LINE && vbuf_line_begin(peer))
        return vbuf_tagged_line_send(peer, envelope, bytes, size) == 0;
    return vbuf_tagged_try_send(peer, envelope, bytes, size);
}

static void send_envelope(struct rank *from, struct rank *to, struct vbuf_envelope envelope,
                          size_t size, unsigned style)
{
    struct vbuf_peer *peer = job.is_relayed && from != to ? relay_of(from, to) : peer_of(from, to);
    const char *bytes = some_noise(size);
    struct letter *letter = ledger_send(to, envelope, bytes, size);
    sim_trace("rank %d sends %zu bytes to rank %d, tag %d, context %u, style %u", from->index, size,
              to->index, envelope.tag, envelope.context, style);
    job.has_tagged_traffic = true;
    count_awaited(to, 1);
    if (!(style & (CONVERTED | SYNCHRONOUS)) && sim_chance(70) &&
        send_without_request(peer, envelope, bytes, size))
        return;
    struct errand *send = create(from, to, envelope, bytes, size, style);
    send->letter = letter;
    count_awaited(from, 1);
    if (vbuf_tagged_send(peer, &send->request))
        finish(send);
}

void tagged_send(struct rank *from, struct rank *to, int tag, size_t size, unsigned style)
{
    send_envelope(from, to, (struct vbuf_envelope){from->index, tag, 0}, size, style);
}

/* ---- Receives; it is the message that counts as awaited ---- */

static struct errand *create_receive(struct rank *rank, struct vbuf_envelope pattern, size_t size,
                                     unsigned style)
{
    sim_trace("rank %d receives %zu bytes from rank %d, tag %d, context %u, style %u", rank->index,
              size, pattern.source, pattern.tag, pattern.context, style);
    struct errand *receive = create(rank, NULL, pattern, some_noise(size), size, style);
    receive->claim = ledger_claim(rank, pattern, true);
    job.has_tagged_traffic = true;
    return receive;
}

static void post(struct rank *rank, struct vbuf_envelope pattern, size_t size, unsigned style)
{
    struct errand *receive = create_receive(rank, pattern, size, style);
    struct vbuf_context *context = rank_enter(rank);
    if (sim_chance(50) && vbuf_tagged_post_begin(context))
        vbuf_tagged_post(context, &receive->request);
    else if (vbuf_tagged_receive(context, &receive->request))
        finish(receive);
}

void tagged_receive(struct rank *rank, int source, int tag, size_t size, unsigned style)
{
    post(rank, (struct vbuf_envelope){source, tag, 0}, size, style);
}

static size_t any_room(size_t length)
{
    if (sim_chance(15))
        return sim_chance(20) ? 0 : sim_random(length + 1);
    return vbuf_min(length + (sim_chance(50) ? sim_random(300) : 0), job.largest_transfer);
}

static bool probe(struct rank *rank, struct vbuf_envelope pattern, bool takes)
{
    struct vbuf_probe found;
    if (!vbuf_tagged_probe(rank_enter(rank), pattern, takes, &found))
        return false;
    ledger_fulfil(ledger_claim(rank, pattern, false), found.envelope, found.length, "", 0);
    if (!takes)
        return true;
    struct errand *receive =
        create_receive(rank, pattern, any_room(found.length), sim_random(STYLES));
    if (vbuf_tagged_receive_probed(&receive->request, found.message))
        finish(receive);
    return true;
}

static void cancel_some(struct rank *rank, unsigned percent)
{
    for (struct errand *errand = TAILQ_FIRST(&errands), *next; errand; errand = next) {
        next = TAILQ_NEXT(errand, link);
        if (errand->rank != rank || errand->to || !sim_chance(percent) ||
            !vbuf_tagged_cancel(rank_enter(rank), &errand->request))
            continue;
        sim_trace("rank %d cancels a receive of %zu bytes", rank->index, errand->request.size);
        ledger_withdraw(errand->claim);
        release(errand, 0);
    }
}

/* ---- Random traffic ---- */

static struct vbuf_envelope any_pattern(struct vbuf_envelope envelope)
{
    if (sim_chance(25))
        envelope.source = VBUF_ANY;
    if (sim_chance(25))
        envelope.tag = VBUF_ANY;
    return envelope;
}

static unsigned any_send_style(void)
{
    return sim_random(STYLES) & ~(sim_chance(50) ? CONVERTED | SYNCHRONOUS : 0);
}

static void receive_any(struct rank *rank)
{
    struct vbuf_envelope envelope;
    size_t length;
    if (!ledger_pick(rank, &envelope, &length))
        return;
    if (sim_chance(30))
        probe(rank, any_pattern(envelope), false);
    if (sim_chance(70) || !probe(rank, any_pattern(envelope), true))
        post(rank, any_pattern(envelope), any_room(length), sim_random(STYLES));
}

void start_any_tagged(struct rank *from, struct rank *to)
{
    to = sim_chance(8) ? from : to;
    struct vbuf_envelope envelope = {
        from->index, sim_chance(15) ? NEGATIVE_TAG : (int)sim_random(TAGS), sim_random(CONTEXTS)};
    size_t size =
        sim_chance(12) ? sim_random(job.largest_transfer) : any_size(job.largest_transfer);
    send_envelope(from, to, envelope, size, any_send_style());
    if (sim_chance(50) && rank_is_in_mpi(to))
        receive_any(to);
    if (sim_chance(50))
        receive_any(from);
    if (sim_chance(5))
        cancel_some(from, 30);
    rank_enter(from);
}

/* Takes a message that no receive was posted for. */
static bool sweep(struct rank *rank)
{
    for (uint32_t context = 0; context < CONTEXTS; context++)
        if (probe(rank, (struct vbuf_envelope){VBUF_ANY, NEGATIVE_TAG, context}, true) ||
            probe(rank, (struct vbuf_envelope){VBUF_ANY, VBUF_ANY, context}, true))
            return true;
    return false;
}

/* A program that sees a request fail may abort at once, and nobody would learn the cause. */
static void require_report_before_failure(const struct rank *rank)
{
    const struct errand *errand;
    if (!rank->may_lose_peers || rank->failures)
        return;
    TAILQ_FOREACH (errand, &errands, link)
        SIM_REQUIRE(errand->rank != rank || !vbuf_request_is_finished(&errand->request) ||
                        !errand->request.failed,
                    "rank %d: a request failed before the cause was reported", rank->index);
}

/* Otherwise a sender would wait for this rank's computing to end. */
static void require_large_receives_are_shown(const struct rank *rank)
{
    const struct vbuf_link *shm = rank->context->media[VBUF_SHM].link;
    const struct errand *errand;
    if (!shm || !*shm->lacks_receives)
        return;
    TAILQ_FOREACH (errand, &errands, link)
        SIM_REQUIRE(errand->rank != rank || errand->request.state != VBUF_POSTED ||
                        errand->request.is_awaited || errand->request.size < VBUF_OVERLAP_FROM,
                    "rank %d hides a large receive from its node mates", rank->index);
}

bool tagged_progress(struct rank *rank)
{
    require_report_before_failure(rank);
    require_large_receives_are_shown(rank);
    struct vbuf_context *context = rank_enter(rank);
    bool busy = (sim_chance(80) ? vbuf_tagged_progress(context) : vbuf_progress(context)) > 0;
    for (struct errand *errand = TAILQ_FIRST(&errands), *next; errand; errand = next) {
        next = TAILQ_NEXT(errand, link);
        if (errand->rank == rank && !errand->request.done &&
            vbuf_request_is_finished(&errand->request)) {
            finish(errand);
            busy = true;
        }
    }
    if (job.is_relayed)
        busy |= relays_carry(rank);
    return (job.sweeps && !rank->leaving && sweep(rank)) || busy;
}

/* ---- The end ---- */

void tagged_close(struct rank *rank)
{
    if (!job.has_tagged_traffic || !rank->context)
        return;
    cancel_some(rank, 100);
    if (rank->awaited > 0 || rank->failures)
        return;
    ledger_require_empty(rank);
    SIM_REQUIRE(rank->counters.unexpected_bytes == 0, "rank %d still counts unexpected messages",
                rank->index);
}

void tagged_print_outstanding(void)
{
    const struct errand *errand;
    TAILQ_FOREACH (errand, &errands, link)
        fprintf(stderr, "rank %d has a %s of %zu bytes with tag %d in state %d\n",
                errand->rank->index, errand->to ? "send" : "receive", errand->request.size,
                errand->request.match.envelope.tag, errand->request.state);
}

void tagged_reset(void)
{
    for (struct errand *errand = TAILQ_FIRST(&errands), *next; errand; errand = next) {
        next = TAILQ_NEXT(errand, link);
        free(errand);
    }
    TAILQ_INIT(&errands);
    ledger_reset();
    relays_reset();
}
