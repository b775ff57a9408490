#include "engine/tagged_route.h"
#include "util/clock.h"

#include <string.h>

enum {
    CROWD = 32 * 1024, /* bytes, if the pool buffers in use hold messages like this one */
    SAMPLES = 4,
    SENDS_AFTER_ABSENCE = 64,
    RACE_EVERY = 256,   /* sends */
    ROUND_UNIT_NS = 4,  /* so that a race tells rounds of up to 260 us apart */
    COLD_NS_A_BYTE = 4, /* a pause of several times the round of a pair that has its cores */
    COLD_COPY_FROM = 16 * 1024, /* below this, two copies cost less than a system call */
};

static bool has_mapped_ring(const struct vbuf_peer *peer)
{
    return peer->conn.mapped && peer->conn.out.ring;
}

/* Only speed depends on it, so a few words will do. */
static uint64_t fingerprint(const struct vbuf_request *send)
{
    uint64_t hash = vbuf_mix((uintptr_t)send->buffer, send->size), word;
    for (size_t i = 1; i <= SAMPLES; i++) {
        memcpy(&word, send->buffer + send->size / (SAMPLES + 1) * i, sizeof word);
        hash = vbuf_mix(hash, word);
    }
    return hash;
}

static bool fits_eager_limit(const struct vbuf_request *send)
{
    return send->size + sizeof(struct vbuf_envelope) <= send->peer->context->config.eager_limit;
}

static bool repeats_recent_send(const struct vbuf_request *send)
{
    struct vbuf_tagged_peer *tagged = &send->peer->tagged;
    uint64_t own = fingerprint(send);
    for (size_t i = 0; i < VBUF_COUNT(tagged->fingerprints); i++)
        if (tagged->fingerprints[i] == own)
            return true;
    tagged->fingerprints[tagged->fresh_sends++ % VBUF_COUNT(tagged->fingerprints)] = own;
    return false;
}

/*
 * A single copy of bytes that were sent before finds them in the copier's cache, but where system
 * calls are slow and the cores near, the ring is faster still. So we time the program's round from
 * one such send to the next. A round without an answer says nothing: the ring may just have filled.
 */
static bool ring_wins_repeats(const struct vbuf_request *send)
{
    struct vbuf_peer *peer = send->peer;
    struct vbuf_repeats *repeats = &peer->tagged.repeats;
    if (!send->is_awaited || send->size > peer->context->config.stream_limit)
        return false;
    if (repeats->size != send->size)
        *repeats = (struct vbuf_repeats){.size = (uint32_t)send->size};
    uint16_t heard = peer->ports[VBUF_PORT_TAGGED].arrived;
    uint64_t now_ns = vbuf_race_is_on(&repeats->race) ? vbuf_clock_ns() : 0;
    if (repeats->began_ns)
        vbuf_race_record(&repeats->race, heard == repeats->heard
                                             ? UINT64_MAX
                                             : (now_ns - repeats->began_ns) / ROUND_UNIT_NS);
    repeats->began_ns = vbuf_race_is_on(&repeats->race) ? now_ns : 0;
    repeats->heard = heard;
    return vbuf_race_takes_second(&repeats->race, RACE_EVERY);
}

/*
 * With more ranks than cores, a long pause between large sends means that others had our core. They
 * have then pushed the ring out of the caches, and its reader will hardly run while we write. One
 * short pause proves little: collectives often send to a peer twice in a row.
 */
static void note_pause(const struct vbuf_request *send)
{
    struct vbuf_tagged_peer *tagged = &send->peer->tagged;
    uint64_t now_ns = vbuf_clock_ns();
    bool had_paused = tagged->has_paused;
    tagged->has_paused = (now_ns - tagged->large_send_ns) / COLD_NS_A_BYTE > send->size;
    tagged->ring_is_cold = (tagged->has_paused || had_paused) && vbuf_can_copy_once(send->peer);
    tagged->large_send_ns = now_ns;
}

void vbuf_route_consider(struct vbuf_request *send)
{
    struct vbuf_peer *peer = send->peer;
    send->prefers_get = send->is_fleeting = send->prefers_stream = false;
    if (send->size > peer->fragment && has_mapped_ring(peer) && peer->conn.link->crowding)
        note_pause(send);
    if (fits_eager_limit(send) || !peer->conn.out.ring || send->convert)
        return;
    if (!peer->conn.mapped)
        send->is_fleeting = send->size < VBUF_OVERLAP_FROM &&
                            vbuf_cache_declines(&peer->context->caches, send->buffer, send->size);
    else if (!peer->context->host.under_valgrind) /* it would object to a choice by unset bytes */
        send->prefers_get = repeats_recent_send(send) && !ring_wins_repeats(send);
    peer->tagged.sends_to_distrust -= peer->tagged.sends_to_distrust > 0;
}

/*
 * Through a node mate's ring the two copies overlap, which for one message at a time beats a single
 * copy by the kernel. With many under way, the two ranks' shares of single copies add up to more.
 */
static bool could_gain_by_stream(const struct vbuf_request *send)
{
    const struct vbuf_peer *peer = send->peer;
    bool is_alone =
        send->is_awaited || peer->ports[VBUF_PORT_TAGGED].arrived != peer->tagged.heard_at_stream;
    return is_alone && !send->prefers_get && has_mapped_ring(peer) && !peer->tagged.ring_is_cold;
}

/* In an all-to-all on a node, copies in the pool would take its memory and gain nothing. */
static bool would_crowd_pool(const struct vbuf_request *send)
{
    const struct vbuf_peer *peer = send->peer;
    return !peer->conn.out.ring && send->size >= VBUF_CROWDS_FROM && !send->is_awaited &&
           peer->conn.mapped && peer->context->counters->pool_buffers * send->size >= CROWD;
}

/* A program that has posted no receive may be counting on this send to end without one. */
static bool exchanges_over_cold_ring(const struct vbuf_request *send)
{
    const struct vbuf_peer *peer = send->peer;
    return send->size >= COLD_COPY_FROM && peer->tagged.ring_is_cold && has_mapped_ring(peer) &&
           !send->is_awaited && !send->convert && !vbuf_list_empty(&peer->context->posted.order);
}

bool vbuf_route_is_eager(const struct vbuf_request *send)
{
    if (fits_eager_limit(send))
        return !would_crowd_pool(send) && !exchanges_over_cold_ring(send);
    return send->is_fleeting ||
           (send->size <= send->peer->context->config.stream_limit && could_gain_by_stream(send));
}

static bool prefers_stream(const struct vbuf_request *send)
{
    struct vbuf_peer *peer = send->peer;
    return send->registered && send->size <= VBUF_LARGEST_STREAM &&
           peer->context->config.stream_limit && could_gain_by_stream(send) &&
           (send->is_awaited || !peer->tagged.sends_to_distrust) && !peer->conn.link->crowding &&
           peer->conn.link->ops->ring_leads(&peer->conn, send->size);
}

void vbuf_route_note_stream(const struct vbuf_request *send)
{
    if (!fits_eager_limit(send))
        send->peer->tagged.heard_at_stream = send->peer->ports[VBUF_PORT_TAGGED].arrived;
}

void vbuf_route_consider_offer(struct vbuf_request *send)
{
    send->prefers_stream = prefers_stream(send);
    if (send->prefers_stream)
        vbuf_route_note_stream(send);
}

void vbuf_route_note_absence(struct vbuf_peer *peer)
{
    peer->tagged.sends_to_distrust = SENDS_AFTER_ABSENCE;
}
