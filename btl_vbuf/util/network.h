/* An IPv4 or IPv6 address, or a GID, with the length of its network prefix. Also a wire format. */
#ifndef VBUF_NETWORK_H
#define VBUF_NETWORK_H

#include "util/common.h"

#include <netinet/in.h>

enum { VBUF_GID = 1 }; /* in place of an IP version. It is written as IPv6 is */

struct vbuf_network {
    uint8_t bytes[16];
    uint8_t version; /* 4, 6 or VBUF_GID */
    uint8_t prefix;
};

/* Reads CIDR notation from the first `length` characters. */
bool vbuf_network_parse(struct vbuf_network *network, const char *text, size_t length);
/* False for other families than IPv4 and IPv6. The mask may be NULL. */
bool vbuf_network_from_socket(struct vbuf_network *network, const struct sockaddr *address,
                              const struct sockaddr *mask);
struct sockaddr_storage vbuf_network_to_socket(const struct vbuf_network *network, uint16_t port,
                                               unsigned interface);
bool vbuf_network_contains(const struct vbuf_network *network, const struct vbuf_network *host);
bool vbuf_network_is_link_local(const struct vbuf_network *network);
const char *vbuf_network_format(const struct vbuf_network *network, char text[INET6_ADDRSTRLEN]);

#endif
