#include "util/network.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t address_size(const struct vbuf_network *network)
{
    return network->version == 4 ? 4 : 16;
}

static int family(const struct vbuf_network *network)
{
    return network->version == 4 ? AF_INET : AF_INET6;
}

static size_t address_offset(const struct vbuf_network *network)
{
    return network->version == 4 ? offsetof(struct sockaddr_in, sin_addr)
                                 : offsetof(struct sockaddr_in6, sin6_addr);
}

bool vbuf_network_parse(struct vbuf_network *network, const char *text, size_t length)
{
    char copy[INET6_ADDRSTRLEN + 8], *rest;
    if (length >= sizeof copy)
        return false;
    snprintf(copy, sizeof copy, "%.*s", (int)length, text);
    char *slash = strchr(copy, '/');
    if (!slash || !isdigit((unsigned char)slash[1]))
        return false;
    *slash = '\0';
    unsigned long prefix = strtoul(slash + 1, &rest, 10);
    *network = (struct vbuf_network){.version = strchr(copy, ':') ? 6 : 4, .prefix = prefix};
    return !*rest && prefix <= 8 * address_size(network) &&
           inet_pton(family(network), copy, network->bytes) == 1;
}

bool vbuf_network_from_socket(struct vbuf_network *network, const struct sockaddr *address,
                              const struct sockaddr *mask)
{
    if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
        return false;
    *network = (struct vbuf_network){.version = address->sa_family == AF_INET ? 4 : 6};
    memcpy(network->bytes, (const char *)address + address_offset(network), address_size(network));
    for (size_t i = 0; i < address_size(network); i++)
        network->prefix +=
            mask ? __builtin_popcount(((const uint8_t *)mask)[address_offset(network) + i]) : 8;
    return true;
}

struct sockaddr_storage vbuf_network_to_socket(const struct vbuf_network *network, uint16_t port,
                                               unsigned interface)
{
    union {
        struct sockaddr_storage any;
        struct sockaddr_in6 v6; /* its family and port lie where IPv4 has them */
    } address;
    memset(&address, 0, sizeof address);
    address.v6.sin6_family = family(network);
    address.v6.sin6_port = htons(port);
    memcpy((char *)&address + address_offset(network), network->bytes, address_size(network));
    if (network->version == 6 && vbuf_network_is_link_local(network))
        address.v6.sin6_scope_id = interface;
    return address.any;
}

bool vbuf_network_contains(const struct vbuf_network *network, const struct vbuf_network *host)
{
    size_t bits = vbuf_min(network->prefix, 8 * address_size(network)), whole = bits / 8;
    return network->version == host->version && !memcmp(network->bytes, host->bytes, whole) &&
           (bits % 8 == 0 || !((network->bytes[whole] ^ host->bytes[whole]) >> (8 - bits % 8)));
}

bool vbuf_network_is_link_local(const struct vbuf_network *network)
{
    static const struct vbuf_network v4 = {{169, 254}, 4, 16}, v6 = {{0xfe, 0x80}, 6, 10};
    return vbuf_network_contains(&v4, network) || vbuf_network_contains(&v6, network);
}

const char *vbuf_network_format(const struct vbuf_network *network, char text[INET6_ADDRSTRLEN])
{
    return inet_ntop(family(network), network->bytes, text, INET6_ADDRSTRLEN);
}
