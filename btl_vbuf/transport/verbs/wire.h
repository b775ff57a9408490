/* What the verbs link sends of its own: its address, and the private data of rdma_cm. */
#ifndef VBUF_VERBS_WIRE_H
#define VBUF_VERBS_WIRE_H

#include "transport/transport.h"
#include "transport/verbs/ports.h"

struct verbs_address {
    uint32_t rails;
    struct verbs_rail_address {
        char name[20];
        uint8_t number, fabric, addresses;
        uint8_t was_down; /* at the start; its speed is then a guess */
        uint32_t speed;
        struct verbs_listener {
            struct vbuf_network network;
            uint16_t port;
            uint16_t host_probe_port; /* bound but not listening, so the kernel itself rejects */
        } address[VBUF_PORT_ADDRESSES];
    } rail[VBUF_MAX_RAILS];
};

/* The first three are what a request asks for, the others why it is rejected. */
enum verbs_role {
    VERBS_MESSAGES = 1,
    VERBS_STRIPE,
    VERBS_HOST_PROBE,
    VERBS_LATER,
    VERBS_NEVER,
    VERBS_FULL
};

/* The private data of a request, of its acceptance and of its rejection. */
struct verbs_connect_data {
    /* With AF_IB the listener's kernel reads two bytes as an IP request's, and rejects others. */
    uint8_t zero;
    uint8_t role; /* below 64 */
    uint16_t version;
    uint32_t epoch;
    uint64_t secret; /* of the side that listens */
    uint64_t name;
    uint64_t mailbox;
    uint32_t mailbox_key;
    uint32_t max_transfer;
    uint32_t speed;
    uint16_t read_depth;
    uint8_t rail, has_atomics;
    struct vbuf_resume_state resume_state;
};

_Static_assert(sizeof(struct verbs_connect_data) == 56,
               "the most that a request can carry everywhere");
_Static_assert(sizeof(struct verbs_address) <= VBUF_LINK_ADDRESS_SIZE,
               "an address has room for it");

#endif
