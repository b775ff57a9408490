/* Asks the kernel's routing table. */
#ifndef VBUF_VERBS_ROUTE_H
#define VBUF_VERBS_ROUTE_H

#include "transport/verbs/ports.h"

/* Whether the kernel would send from that address of ours out of its own interface. */
bool verbs_route_exists(const struct vbuf_port_address *from, const struct vbuf_network *to);

#endif
