/*
 * What two engines say to each other; docs/internals/protocol.md explains it. Integers are in the
 * sender's byte order, so the version check also turns away a peer with another one.
 */
#ifndef VBUF_WIRE_H
#define VBUF_WIRE_H

#include "engine/vbuf.h"
#include "transport/ring.h"

enum vbuf_kind { VBUF_WHOLE = 1, VBUF_PULL, VBUF_PIECE };

static inline uint64_t vbuf_word(enum vbuf_kind kind, enum vbuf_port_id port, uint16_t sequence,
                                 uint8_t tag, size_t size)
{
    return size | (uint64_t)tag << 32 | (uint64_t)(kind | port << 4) << 40 |
           (uint64_t)sequence << 48;
}

static inline uint8_t vbuf_word_tag(uint64_t word)
{
    return (uint8_t)(word >> 32);
}

static inline unsigned vbuf_word_kind(uint64_t word)
{
    return word >> 40 & 7;
}

static inline unsigned vbuf_word_port(uint64_t word)
{
    return word >> 44 & 15;
}

#define VBUF_WORD_SEQUENCE_STEP (UINT64_C(1) << 48)

static inline uint16_t vbuf_word_sequence(uint64_t word)
{
    return word >> 48;
}

/* Where the payload of a pull waits, behind a copy of the header that a whole record would have. */
struct vbuf_pull {
    uint64_t address;
    uint32_t size;
    struct vbuf_key key;
};

/* Precedes the bytes of a piece. */
struct vbuf_piece {
    uint32_t total, offset;
};

/* The tags of the control port, and of the copy port. */
enum vbuf_tag {
    VBUF_TAG_ADDRESS,    /* vbuf_piece and a part of our vbuf_link_address */
    VBUF_TAG_RING_ASK,   /* vbuf_ring_terms */
    VBUF_TAG_RING_GRANT, /* vbuf_ring_terms; refused if the size is 0 */
    VBUF_TAG_ATOMIC,     /* vbuf_rma_request */
    VBUF_TAG_FETCH,      /* vbuf_rma_request */
    VBUF_TAG_ANSWER,     /* vbuf_answer: an atomic is applied, or a put is stored */
    VBUF_TAG_FIN,        /* uint64_t: the position at which our data ends */
    VBUF_TAG_STORE,      /* vbuf_rma_range and bytes of a put */
    VBUF_TAG_FETCHED,    /* vbuf_rma_range and bytes of a get */
    VBUF_TAG_WAKE,       /* nothing: we wait for the peer, whose program seems to be outside MPI */
    VBUF_TAG_AWAKE,      /* nothing: ours was inside MPI, so the peer should be more patient */
    VBUF_TAG_THROTTLE,   /* uint64_t: whether the peer is to offer all tagged messages */
    VBUF_TAG_RING_UNWANTED, /* nothing: the peer is to recall our ring */
    VBUF_TAG_RING_RECALL,   /* uint64_t: the position that we have consumed */
    VBUF_TAG_RING_RETURN,   /* uint64_t: the position from which we use slots again */
    VBUF_TAG_CLOSE_ASK,     /* nothing: we need the room that this idle connection takes */
    VBUF_TAG_CLOSE_AGREE,   /* nothing: we will not reconnect unless more is sent */
};

/* The tags of the tagged port. */
enum vbuf_tagged_kind {
    VBUF_TAGGED_WHOLE,        /* vbuf_envelope and all of the bytes */
    VBUF_TAGGED_FIRST,        /* vbuf_announcement and the first bytes; the rest follow unasked */
    VBUF_TAGGED_OFFER,        /* vbuf_offer: ready to send */
    VBUF_TAGGED_ACCEPT,       /* vbuf_acceptance: clear to send */
    VBUF_TAGGED_DATA,         /* vbuf_data_head and the next bytes */
    VBUF_TAGGED_FINISHED,     /* uint32_t: a request of the peer's that is over */
    VBUF_TAGGED_STREAM_OFFER, /* an offer whose bytes come sooner as data records than by a get */
};

static inline bool vbuf_is_offer(enum vbuf_tagged_kind kind)
{
    return kind == VBUF_TAGGED_OFFER || kind == VBUF_TAGGED_STREAM_OFFER;
}

/* The tags of the polled port. Requests are answered in their order, unless they are withdrawn. */
enum vbuf_polled_kind {
    VBUF_POLLED_REQUEST, /* vbuf_polled_request, and a put's bytes or else two operands */
    VBUF_POLLED_ANSWER,  /* a get's bytes, an atomic's old value, or for a put nothing */
};

struct vbuf_polled_request {
    uint64_t address;
    uint32_t region;
    uint16_t opcode, size;
};

/* From this size on, a rendezvous goes on while either program computes. */
enum { VBUF_OVERLAP_FROM = 128 * 1024 };

struct vbuf_announcement {
    struct vbuf_envelope envelope;
    uint32_t send; /* its handle, or 0 if it awaits no answer */
    uint64_t length;
};

/* A plain buffer that the peer may get or put. The address is 0 if there is none. */
struct vbuf_remote_buffer {
    uint64_t address;
    struct vbuf_remote_key remote_key;
};

struct vbuf_offer {
    struct vbuf_announcement announcement;
    struct vbuf_remote_buffer source;
};

struct vbuf_acceptance {
    uint32_t send, receive;
    uint64_t size;
    struct vbuf_remote_buffer target;
};

struct vbuf_data_head {
    uint32_t receive; /* its handle, or 0 for the rest of the last VBUF_TAGGED_FIRST */
    uint32_t padding[3];
};

/* The part of an address that matters once the link is chosen. */
struct vbuf_link_address {
    uint64_t secret;
    char host[64];
    _Alignas(8) char link[VBUF_LINK_ADDRESS_SIZE];
};

struct vbuf_rma_request {
    uint64_t address;
    uint64_t operand; /* or the size of a fetch */
    uint64_t compare;
    uint32_t region, transfer;
    uint64_t opcode;
};

struct vbuf_answer {
    uint64_t value;
    uint64_t transfer;
};

struct vbuf_rma_range {
    uint64_t address;
    uint32_t region;
    uint32_t transfer; /* of a put, in the last range only */
};

_Static_assert(sizeof(struct vbuf_header) == VBUF_HEADER_RESERVE, "wire format");
_Static_assert(sizeof(struct vbuf_pull) == 32, "wire format");
_Static_assert(sizeof(struct vbuf_link_address) == 544, "wire format");
_Static_assert(sizeof(struct vbuf_ring_terms) == 40, "wire format");
_Static_assert(sizeof(struct vbuf_rma_request) == 40, "wire format");
_Static_assert(sizeof(struct vbuf_rma_range) == 16, "wire format");
_Static_assert(sizeof(struct vbuf_offer) == 56 && sizeof(struct vbuf_acceptance) == 48,
               "wire format");
_Static_assert(sizeof(struct vbuf_remote_key) == 24, "wire format");

#endif
