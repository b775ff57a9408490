/* An address is mostly zeros, so for the modex each run of them becomes a zero and its length. */
#include "engine/vbuf.h"

#include <string.h>

enum { PLAIN = offsetof(struct vbuf_address, links) }; /* every release can read the version */

size_t vbuf_address_pack(const struct vbuf_address *address, uint8_t packed[VBUF_PACKED_ADDRESS])
{
    const uint8_t *bytes = (const uint8_t *)address;
    size_t end = address->links ? sizeof *address : PLAIN, size = PLAIN;
    while (end > PLAIN && !bytes[end - 1])
        end--;
    memcpy(packed, bytes, PLAIN);
    for (size_t at = PLAIN; at < end;) {
        uint8_t zeros = 0;
        while (zeros < UINT8_MAX && !bytes[at + zeros])
            zeros++;
        packed[size++] = bytes[at];
        if (zeros)
            packed[size++] = zeros;
        at += vbuf_max(zeros, 1);
    }
    return size;
}

struct vbuf_address vbuf_address_unpack(const uint8_t *packed, size_t size)
{
    struct vbuf_address address = {0};
    memcpy(&address, packed, vbuf_min(size, PLAIN));
    for (size_t from = PLAIN, to = PLAIN; from < size && to < sizeof address; from++) {
        ((uint8_t *)&address)[to] = packed[from];
        to += packed[from] || ++from == size ? 1 : packed[from];
    }
    return address;
}
