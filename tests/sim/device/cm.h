/* What librdmacm's calls share with the kernels behind them. */
#ifndef SIM_CM_H
#define SIM_CM_H

#include "device.h"

enum { CONNECT_DATA = 56, CONNECT_DATA_WITHOUT_IP = 92, REJECT_DATA = 148 };

struct channel {
    struct rdma_event_channel channel;
    struct sim_node *node;
    struct sim_events events;
    long ids;
};

static inline struct channel *channel_of(const struct sim_end *end)
{
    return (struct channel *)end->id.channel;
}

/* `sender`, if any, supplies the private data, which InfiniBand and RoCE pad to `padded` bytes. */
struct sim_event *cm_raise_event(struct sim_end *end, enum rdma_cm_event_type type, int status,
                                 const struct sim_end *sender, uint8_t padded);
void cm_become_ready(struct sim_end *end);
struct sim_end *cm_create_end(struct channel *channel, void *context);
void cm_attach(struct sim_end *end, struct sim_port *port, sa_family_t family, in_port_t service);

#endif
