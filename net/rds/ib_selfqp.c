// SPDX-License-Identifier: GPL-2.0
/*
 * A QP whose other end is on the same port, so that nothing on it ever waits
 * for a peer. It runs one chain of work requests at a time.
 *
 * On InfiniBand and RoCE it is connected to itself, which needs no CM and no
 * working link. iWARP cannot do that, and leaves connecting to ib_selfcm.c.
 */
#include <linux/wait_bit.h>
#include <rdma/ib_cache.h>

#include "ib_cq.h"
#include "ib_device.h"
#include "ib_selfcm.h"
#include "ib_selfqp.h"
#include "ib_verbs.h"

#define CHAIN_TIMEOUT_MS	5000
#define ACK_TIMEOUT_67_MS	14

struct rds_ib_selfqp {
	struct rds_ib_device *dev;
	struct rds_ib_cq cq;
	struct ib_qp *qp;

	struct completion chain_done;
	enum ib_wc_status chain_status;

	struct rds_ib_selfcm cm;	/* iWARP only; it then owns @qp */
	struct rcu_work free_work;
};

/* The longest chain that a QP on @dev takes. Context: Any. */
u32 rds_ib_selfqp_depth(const struct rds_ib_device *dev)
{
	return min(RDS_IB_SELFQP_DEPTH, dev->limits.queue);
}

static void chain_done(struct rds_ib_cq *cq, u32 index, struct ib_wc *wc)
{
	struct rds_ib_selfqp *self = container_of(cq, struct rds_ib_selfqp, cq);

	if (!self->chain_status)
		self->chain_status = wc->status;
	if (index == RDS_IB_MR_LAST)
		complete(&self->chain_done);
}

static struct ib_qp_init_attr qp_attributes(struct rds_ib_selfqp *self)
{
	return (struct ib_qp_init_attr){
		.send_cq = self->cq.cq,
		.recv_cq = self->cq.cq,
		.cap.max_send_wr = rds_ib_selfqp_depth(self->dev) + 1,
		.cap.max_recv_wr = 1,
		.cap.max_send_sge = 1,
		.cap.max_recv_sge = 1,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
}

static int path_to_self(struct rdma_ah_attr *path, const struct ib_gid_attr *gid)
{
	union ib_gid own = gid->gid;
	struct ib_port_attr port;
	int ret;

	path->type = rdma_ah_find_type(gid->device, gid->port_num);
	rdma_ah_set_port_num(path, gid->port_num);
	rdma_ah_set_grh(path, &own, 0, gid->index, 1, 0);
	if (path->type == RDMA_AH_ATTR_TYPE_ROCE)
		return rdma_read_gid_l2_fields(gid, NULL, rdma_ah_retrieve_dmac(path));

	ret = ib_query_port(gid->device, gid->port_num, &port);
	if (!ret)
		rdma_ah_set_dlid(path, port.lid);
	return ret;
}

static int make_ready(struct ib_qp *qp, const struct ib_gid_attr *gid)
{
	static const int masks[] = {
		[IB_QPS_INIT] = IB_QP_PORT | IB_QP_PKEY_INDEX | IB_QP_ACCESS_FLAGS,
		[IB_QPS_RTR] = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			       IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
		[IB_QPS_RTS] = IB_QP_SQ_PSN | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
			       IB_QP_MAX_QP_RD_ATOMIC,
	};
	struct ib_qp_attr attr = {
		.port_num = gid->port_num,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC,
		.path_mtu = IB_MTU_256,
		.dest_qp_num = qp->qp_num,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.timeout = ACK_TIMEOUT_67_MS,
		.retry_cnt = 3,
	};
	int ret = path_to_self(&attr.ah_attr, gid);

	for (int state = IB_QPS_INIT; !ret && state <= IB_QPS_RTS; state++) {
		attr.qp_state = state;
		ret = ib_modify_qp(qp, &attr, IB_QP_STATE | masks[state]);
	}
	return ret;
}

static int connect_directly(struct rds_ib_selfqp *self, const struct ib_gid_attr *gid)
{
	struct ib_qp_init_attr attr = qp_attributes(self);
	struct ib_qp *qp = ib_create_qp(self->dev->pd, &attr);
	int ret;

	if (IS_ERR(qp))
		return PTR_ERR(qp);
	ret = make_ready(qp, gid);
	if (ret)
		ib_destroy_qp(qp);
	else
		self->qp = qp;
	return ret;
}

static int connect_by_cm(struct rds_ib_selfqp *self, const struct rds_ib_address *addr)
{
	struct ib_qp_init_attr attr = qp_attributes(self);
	int ret = rds_ib_selfcm_connect(&self->cm, self->dev->pd, &attr, addr);

	if (!ret)
		self->qp = self->cm.active->qp;
	return ret;
}

static int connect_qp(struct rds_ib_selfqp *self, const struct rds_ib_address *addr)
{
	struct ib_device *ib = self->dev->ib;
	const struct ib_gid_attr *gid = NULL;
	int ret;

	if (addr)
		gid = rds_ib_address_gid(addr, ib);
	else if (!self->dev->iwarp)
		gid = rdma_get_gid_attr(ib, rdma_start_port(ib), 0);
	if (IS_ERR_OR_NULL(gid))
		return -EADDRNOTAVAIL;
	ret = self->dev->iwarp ? connect_by_cm(self, addr) : connect_directly(self, gid);
	rdma_put_gid_attr(gid);
	return ret;
}

/**
 * rds_ib_selfqp_create - make a QP that is connected within a device
 * @dev: the device
 * @addr: one of its addresses; or NULL for its first GID, which need not carry packets
 *
 * Context: Process; sleeps. Not in a CM handler.
 * Return: the QP, ready to send, or an ERR_PTR.
 */
struct rds_ib_selfqp *rds_ib_selfqp_create(struct rds_ib_device *dev,
					   const struct rds_ib_address *addr)
{
	struct rds_ib_selfqp *self = kzalloc(sizeof(*self), GFP_KERNEL);
	int ret;

	if (!self)
		return ERR_PTR(-ENOMEM);
	self->dev = dev;
	init_completion(&self->chain_done);
	self->cq.ranges[RDS_IB_WR_MR] = (struct rds_ib_wr_range){ RDS_IB_MR_IDS, chain_done };

	/* In softirq, so that no blocked worker can hold up a completion */
	ret = rds_ib_cq_open(&self->cq, dev->ib, rds_ib_selfqp_depth(dev) + 1, 0, NULL) ?:
	      connect_qp(self, addr);
	if (ret) {
		rds_ib_selfqp_destroy(self);
		return ERR_PTR(ret);
	}
	return self;
}

/**
 * rds_ib_selfqp_run - post a chain and wait for its end
 * @self: the QP, which the caller has to itself
 * @first: the chain; wr_ids and flags are filled in
 *
 * After a failure any part of the chain may have run or may still be running,
 * until the caller has destroyed the QP.
 *
 * Context: Process; sleeps.
 * Return: 0; -EIO if the device refused or failed a request; -EAGAIN if the QP
 * broke or fell silent for some other reason.
 */
int rds_ib_selfqp_run(struct rds_ib_selfqp *self, struct ib_send_wr *first)
{
	int ret;

	rds_ib_cq_label_chain(&self->cq, first);
	ret = rds_ib_post_mr_work(self->qp, first);
	if (ret)
		return ret == -ENOMEM || ret == -ENOTCONN ? -EAGAIN : -EIO;
	if (!wait_for_completion_timeout(&self->chain_done, msecs_to_jiffies(CHAIN_TIMEOUT_MS)))
		return -EAGAIN;

	switch (self->chain_status) {
	case IB_WC_SUCCESS:
		return 0;
	case IB_WC_WR_FLUSH_ERR:
	case IB_WC_RETRY_EXC_ERR:
		return -EAGAIN;
	default:
		return -EIO;
	}
}

static void free_worker(struct work_struct *work)
{
	struct rds_ib_selfqp *self = container_of(to_rcu_work(work), typeof(*self), free_work);
	atomic_t *spent = &self->dev->loopback.spent;

	rds_ib_cq_close(&self->cq);
	kfree(self);
	if (atomic_dec_and_test(spent))
		wake_up_var(spent);
}

/**
 * rds_ib_selfqp_destroy - end all work on the QP and free it
 * @self: the QP. Its CQ goes later, which rds_ib_loopback_close() waits for.
 *
 * Context: Process; sleeps. Not in a CM handler.
 */
void rds_ib_selfqp_destroy(struct rds_ib_selfqp *self)
{
	if (self->qp)
		ib_drain_sq(self->qp);
	if (self->dev->iwarp)
		rds_ib_selfcm_close(&self->cm);
	else if (self->qp)
		ib_destroy_qp(self->qp);
	/* The CQ needs a grace period, and every connection may be waiting for the caller. */
	atomic_inc(&self->dev->loopback.spent);
	INIT_RCU_WORK(&self->free_work, free_worker);
	queue_rcu_work(rds_ib_wq, &self->free_work);
}

/**
 * rds_ib_selfqp_run_once - run a chain that may well fail, on a throwaway QP
 * @dev: the device
 * @addr: as for rds_ib_selfqp_create()
 * @first: the chain; none of it runs any more on return
 *
 * Context: Process; sleeps. Not in a CM handler.
 * Return: as rds_ib_selfqp_run().
 */
int rds_ib_selfqp_run_once(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			   struct ib_send_wr *first)
{
	struct rds_ib_selfqp *self = rds_ib_selfqp_create(dev, addr);
	int ret;

	if (IS_ERR(self))
		return -EAGAIN;
	ret = rds_ib_selfqp_run(self, first);
	rds_ib_selfqp_destroy(self);
	return ret;
}
