/* This node as a rank would find it. */
#ifndef VBUF_CTL_NODE_H
#define VBUF_CTL_NODE_H

#include "engine/vbuf.h"
#include "tools/ompi.h"
#include "transport/verbs/ports.h"
#include "util/memlock.h"

/* vbuf's parameters as Open MPI would give them. Returns NULL, or what is wrong with one. */
const char *node_read_config(const struct ompi *ompi, struct vbuf_config *config);
const char *node_name(void);
/* DEVICE:PORT, as btl_vbuf_if_include takes it. */
const char *node_port_name(const struct vbuf_port_info *port);

struct port_trial {
    const char *refusal; /* why vbuf cannot open the port, or NULL */
    bool short_of_memlock;
};

enum { LARGE_MESSAGE = 1 << 20 };

/* Opens the engine on a port, and pins one large message for each direction. */
struct port_trial node_try_port(struct vbuf_config config, const char *port_name);
/* Limits the engine to one port, or with NULL to shared memory. */
void node_select_port(struct vbuf_config *config, const char *port_name);

#endif
