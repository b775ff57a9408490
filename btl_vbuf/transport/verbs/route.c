/*
 * Plain netlink, since libnl would not be shorter: rtnl_route_lookup takes no source address, so
 * the request would be built by hand there too.
 */
#include "transport/verbs/route.h"

#include <linux/rtnetlink.h>
#include <string.h>
#include <unistd.h>

struct message {
    struct nlmsghdr header;
    struct rtmsg route;
    char attributes[1024];
};

static void add_address(struct message *message, unsigned short type,
                        const struct vbuf_network *network)
{
    size_t size = network->version == 4 ? 4 : 16;
    struct rtattr attribute = {.rta_len = RTA_LENGTH(size), .rta_type = type};
    char *end = (char *)message + message->header.nlmsg_len;
    memcpy(end, &attribute, sizeof attribute);
    memcpy(end + sizeof attribute, network->bytes, size);
    message->header.nlmsg_len += attribute.rta_len;
}

bool verbs_route_exists(const struct vbuf_port_address *from, const struct vbuf_network *to)
{
    unsigned char bits = to->version == 4 ? 32 : 128;
    struct message message = {.header = {.nlmsg_len = offsetof(struct message, attributes),
                                         .nlmsg_type = RTM_GETROUTE,
                                         .nlmsg_flags = NLM_F_REQUEST},
                              .route = {.rtm_family = to->version == 4 ? AF_INET : AF_INET6,
                                        .rtm_dst_len = bits,
                                        .rtm_src_len = bits}};
    add_address(&message, RTA_SRC, &from->network);
    add_address(&message, RTA_DST, to);
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0)
        return false;
    ssize_t size = send(fd, &message, message.header.nlmsg_len, 0) > 0
                       ? recv(fd, &message, sizeof message, MSG_DONTWAIT)
                       : -1;
    close(fd);
    if (size < 0 || message.header.nlmsg_type != RTM_NEWROUTE)
        return false;

    size -= offsetof(struct message, attributes);
    for (struct rtattr *attribute = (struct rtattr *)message.attributes; RTA_OK(attribute, size);
         attribute = RTA_NEXT(attribute, size))
        if (attribute->rta_type == RTA_OIF)
            return *(const unsigned *)RTA_DATA(attribute) == if_nametoindex(from->interface);
    return false;
}
