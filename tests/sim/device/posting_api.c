/* The ibv_wr_* calls, for one request at a time. They build it, and post it as ibv_post_send does.
 */
#include "device.h"

#include <errno.h>

static struct sim_qp *qp_of(struct ibv_qp_ex *extended)
{
    return (struct sim_qp *)extended;
}

static void wr_start(struct ibv_qp_ex *extended)
{
    struct sim_batch *batch = &qp_of(extended)->batch;
    SIM_REQUIRE(!batch->is_open, "ibv_wr_start inside a batch");
    *batch = (struct sim_batch){.is_open = true};
}

/* The id and the flags are read now. */
static void wr_rdma_write(struct ibv_qp_ex *extended, uint32_t rkey, uint64_t remote)
{
    struct sim_batch *batch = &qp_of(extended)->batch;
    SIM_REQUIRE(batch->is_open && !batch->wr.sg_list, "a request outside a batch, or a second one");
    batch->wr = (struct ibv_send_wr){.wr_id = extended->wr_id,
                                     .sg_list = &batch->sge,
                                     .opcode = IBV_WR_RDMA_WRITE,
                                     .send_flags = extended->wr_flags,
                                     .wr.rdma = {remote, rkey}};
}

static void wr_set_sge(struct ibv_qp_ex *extended, uint32_t lkey, uint64_t address, uint32_t length)
{
    struct sim_batch *batch = &qp_of(extended)->batch;
    SIM_REQUIRE(batch->wr.sg_list && !batch->wr.num_sge++, "data without a request of its own");
    batch->sge = (struct ibv_sge){address, length, lkey};
}

static void wr_set_inline_data(struct ibv_qp_ex *extended, void *bytes, size_t length)
{
    wr_set_sge(extended, 0, (uintptr_t)bytes, (uint32_t)length);
    SIM_REQUIRE(qp_of(extended)->batch.wr.send_flags & IBV_SEND_INLINE,
                "rxe sends inline data only if the flags say so");
}

static int wr_complete(struct ibv_qp_ex *extended)
{
    struct sim_batch *batch = &qp_of(extended)->batch;
    struct ibv_send_wr *bad;
    SIM_REQUIRE(batch->is_open && batch->wr.num_sge, "a batch without a whole request");
    batch->is_open = false;
    qp_of(extended)->end->node->batches++;
    return sim_post_send(&extended->qp_base, &batch->wr, &bad);
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
    SIM_REQUIRE(attr->comp_mask == (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS),
                "these attributes are not simulated");
    if (!((struct sim_end *)id)->port->spec.profile->has_posting_api) {
        errno = EOPNOTSUPP;
        return -1;
    }
    if (rdma_create_qp(id, attr->pd, (struct ibv_qp_init_attr *)attr) != 0)
        return -1;
    struct sim_qp *qp = (struct sim_qp *)id->qp;
    qp->send_ops = attr->send_ops_flags;
    qp->extended.wr_start = wr_start;
    qp->extended.wr_rdma_write = wr_rdma_write;
    qp->extended.wr_set_sge = wr_set_sge;
    qp->extended.wr_set_inline_data = wr_set_inline_data;
    qp->extended.wr_complete = wr_complete;
    return 0;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *public)
{
    struct sim_qp *qp = (struct sim_qp *)public;
    return qp->send_ops ? &qp->extended : NULL;
}
