// SPDX-License-Identifier: GPL-2.0
/*
 * A QP whose other end is on the same port, so that nothing on it waits for a peer.
 *
 * Half of its send queue is for one chain that a caller sleeps for. The other half is
 * for chains that end in a callback. They all complete in the order of posting.
 * After the first failure the QP takes nothing more, and all that it has fails.
 */
#include <rdma/ib_cache.h>

#include "ib_dev_priv.h"

#define ACK_TIMEOUT_67_MS	14

struct rds_ib_loopback_qp {
	struct rds_ib_device *dev;
	struct rds_ib_cq *cq;
	struct ib_qp *qp;
	struct rds_ib_loopback_cm cm;	/* owns @qp unless the device can connect it itself */
	struct rcu_head rcu;

	spinlock_t lock;		/* guards this group; taken with BHs off */
	struct list_head posted;
	u32 nr_posted;			/* work requests in the chains with a callback */
	int error;			/* the first one */

	/* The chain that a caller sleeps for */
	struct rds_ib_loopback_req chain;
	struct completion chain_done;
	int chain_error;
};

/* Call back the oldest posted request. Return false if there is none. */
static bool rds_ib_loopback_qp_finish_one(struct rds_ib_loopback_qp *lqp)
{
	struct rds_ib_loopback_req *req;
	int error;

	spin_lock_bh(&lqp->lock);
	req = list_first_entry_or_null(&lqp->posted, struct rds_ib_loopback_req, node);
	if (req) {
		list_del(&req->node);
		lqp->nr_posted -= req->length;
	}
	error = lqp->error;
	spin_unlock_bh(&lqp->lock);
	if (req)
		req->done(req, error);
	return req;
}

static void rds_ib_loopback_qp_fail(struct rds_ib_loopback_qp *lqp, int error)
{
	spin_lock_bh(&lqp->lock);
	WRITE_ONCE(lqp->error, lqp->error ?: error);
	spin_unlock_bh(&lqp->lock);
}

static void rds_ib_loopback_qp_done(void *context, struct ib_wc *wcs, u32 count)
{
	struct rds_ib_loopback_qp *lqp = context;

	for (const struct ib_wc *wc = wcs; wc < wcs + count; wc++) {
		if (wc->status == IB_WC_WR_FLUSH_ERR || wc->status == IB_WC_RETRY_EXC_ERR)
			rds_ib_loopback_qp_fail(lqp, -EAGAIN);
		else if (wc->status != IB_WC_SUCCESS)
			rds_ib_loopback_qp_fail(lqp, -EIO);
		if (rds_ib_wc_index(wc) == RDS_IB_MR_LAST)
			rds_ib_loopback_qp_finish_one(lqp);
	}
}

static void rds_ib_loopback_chain_done(struct rds_ib_loopback_req *req, int err)
{
	struct rds_ib_loopback_qp *lqp = container_of(req, struct rds_ib_loopback_qp, chain);

	lqp->chain_error = err;
	complete(&lqp->chain_done);
}

static int rds_ib_path_to_self(struct rdma_ah_attr *path, const struct ib_gid_attr *gid)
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

static int rds_ib_connect_qp_to_self(struct ib_qp *qp, const struct rds_ib_address *addr,
				     const struct ib_gid_attr *gid)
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
		.pkey_index = addr ? rds_ib_address_pkey_index(addr, gid) : 0,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE,
		.path_mtu = IB_MTU_256,
		.dest_qp_num = qp->qp_num,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.timeout = ACK_TIMEOUT_67_MS,
		.retry_cnt = 3,
	};
	int ret = rds_ib_path_to_self(&attr.ah_attr, gid);

	if (qp->device->attrs.atomic_cap != IB_ATOMIC_NONE)
		attr.qp_access_flags |= IB_ACCESS_REMOTE_ATOMIC;
	for (int state = IB_QPS_INIT; !ret && state <= IB_QPS_RTS; state++) {
		attr.qp_state = state;
		ret = ib_modify_qp(qp, &attr, IB_QP_STATE | masks[state]);
	}
	return ret;
}

static int rds_ib_loopback_qp_connect(struct rds_ib_loopback_qp *lqp,
				      const struct rds_ib_address *addr,
				      const struct ib_gid_attr *gid)
{
	struct ib_qp_init_attr attr = {
		.send_cq = lqp->cq->ib,
		.recv_cq = lqp->cq->ib,
		.cap.max_send_wr = 2 * rds_ib_loopback_depth(lqp->dev) + 1,
		.cap.max_recv_wr = 1,
		.cap.max_send_sge = 1,
		.cap.max_recv_sge = 1,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	struct ib_qp *qp;
	int ret;

	if (!rds_ib_device_has(lqp->dev, RDS_IB_CAP_SELF_CONNECT)) {
		ret = rds_ib_loopback_cm_connect(&lqp->cm, lqp->dev->pd, &attr, addr);
		if (!ret)
			lqp->qp = lqp->cm.active->qp;
		return ret;
	}
	qp = ib_create_qp(lqp->dev->pd, &attr);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	ret = rds_ib_connect_qp_to_self(qp, addr, gid);
	if (ret)
		ib_destroy_qp(qp);
	else
		lqp->qp = qp;
	return ret;
}

static int rds_ib_loopback_qp_build(struct rds_ib_loopback_qp *lqp,
				    const struct rds_ib_address *addr)
{
	const struct rds_ib_wr_range ranges[RDS_IB_WR_KINDS] = {
		[RDS_IB_WR_MR] = { RDS_IB_MR_IDS, rds_ib_loopback_qp_done, lqp },
	};
	struct rds_ib_device *dev = lqp->dev;
	const struct ib_gid_attr *gid = NULL;
	struct rds_ib_cq *cq;
	int ret;

	cq = rds_ib_cq_create(dev, 2 * rds_ib_loopback_depth(dev) + 1, rds_ib_my_shard(), ranges);
	if (IS_ERR(cq))
		return PTR_ERR(cq);
	lqp->cq = cq;
	if (addr)
		gid = rds_ib_address_gid(addr, dev->ib);
	else if (rds_ib_device_has(dev, RDS_IB_CAP_SELF_CONNECT))
		gid = rdma_get_gid_attr(dev->ib, rdma_start_port(dev->ib), 0);
	if (IS_ERR_OR_NULL(gid))
		return -EADDRNOTAVAIL;
	ret = rds_ib_loopback_qp_connect(lqp, addr, gid);
	rdma_put_gid_attr(gid);
	if (!ret)
		rds_ib_cq_set_qp(cq, lqp->qp);
	return ret;
}

/**
 * rds_ib_loopback_qp_create - make a QP that is connected within a device
 * @dev: the device
 * @addr: as for rds_ib_loopback_run_once()
 *
 * Context: Process; sleeps. Not in a CM handler.
 * Return: the QP, ready to send, or an ERR_PTR.
 */
struct rds_ib_loopback_qp *rds_ib_loopback_qp_create(struct rds_ib_device *dev,
						     const struct rds_ib_address *addr)
{
	struct rds_ib_loopback_qp *lqp = kzalloc(sizeof(*lqp), GFP_KERNEL);
	int ret;

	if (!lqp)
		return ERR_PTR(-ENOMEM);
	lqp->dev = dev;
	spin_lock_init(&lqp->lock);
	INIT_LIST_HEAD(&lqp->posted);
	lqp->chain.done = rds_ib_loopback_chain_done;
	init_completion(&lqp->chain_done);
	ret = rds_ib_loopback_qp_build(lqp, addr);
	if (!ret)
		return lqp;
	rds_ib_loopback_qp_destroy(lqp);
	return ERR_PTR(ret);
}

static int rds_ib_loopback_qp_post_locked(struct rds_ib_loopback_qp *lqp, struct ib_send_wr *first,
					  struct rds_ib_loopback_req *req)
{
	int ret;

	lockdep_assert_held(&lqp->lock);
	if (lqp->error)
		return -EAGAIN;
	rds_ib_cq_label_chain(lqp->cq, first);
	ret = rds_ib_post_send(lqp->qp, first);
	if (ret) {
		WRITE_ONCE(lqp->error, ret == -ENOMEM || ret == -ENOTCONN ? -EAGAIN : -EINVAL);
		return lqp->error;
	}
	req->posted_at = jiffies;
	list_add_tail(&req->node, &lqp->posted);
	lqp->nr_posted += req->length;
	return 0;
}

/**
 * rds_ib_loopback_qp_run - post a chain and wait for its end
 * @lqp: the QP, on which nobody else calls this meanwhile
 * @first: the chain; its wr_ids and flags are filled in
 *
 * After a failure any part of the chain may have run or may still be running, until
 * the caller has destroyed the QP.
 *
 * Context: Process; sleeps.
 * Return: as for rds_ib_loopback_run_once().
 */
int rds_ib_loopback_qp_run(struct rds_ib_loopback_qp *lqp, struct ib_send_wr *first)
{
	int ret;

	rds_ib_inject_flush(lqp->qp, true);
	spin_lock_bh(&lqp->lock);
	ret = rds_ib_loopback_qp_post_locked(lqp, first, &lqp->chain);
	spin_unlock_bh(&lqp->lock);
	rds_ib_inject_flush(lqp->qp, true);
	if (ret)
		return ret;
	if (!wait_for_completion_timeout(&lqp->chain_done, RDS_IB_LOOPBACK_TIMEOUT))
		return -EAGAIN;
	return lqp->chain_error;
}

/* This is rds_ib_loopback_post() for one QP. Context: Under RCU, with BHs off. */
int rds_ib_loopback_qp_post(struct rds_ib_loopback_qp *lqp, struct ib_send_wr *first,
			    struct rds_ib_loopback_req *req)
{
	int ret = -EBUSY;

	if (rds_ib_inject_flush_must_sleep(lqp->qp))
		return ret;
	spin_lock(&lqp->lock);
	if (!lqp->error && lqp->nr_posted + req->length <= rds_ib_loopback_depth(lqp->dev)) {
		rds_ib_inject_flush(lqp->qp, false);
		ret = rds_ib_loopback_qp_post_locked(lqp, first, req);
		rds_ib_inject_flush(lqp->qp, false);
	}
	spin_unlock(&lqp->lock);
	return ret;
}

/* Tell whether a request is outstanding, and in @overdue whether for too long. Context: Process. */
bool rds_ib_loopback_qp_is_busy(struct rds_ib_loopback_qp *lqp, bool *overdue)
{
	struct rds_ib_loopback_req *oldest;

	spin_lock_bh(&lqp->lock);
	oldest = list_first_entry_or_null(&lqp->posted, struct rds_ib_loopback_req, node);
	*overdue = oldest && !rds_ib_is_within(oldest->posted_at, RDS_IB_LOOPBACK_TIMEOUT);
	spin_unlock_bh(&lqp->lock);
	return oldest;
}

/* Tell whether the QP takes no more requests. Context: Any. */
bool rds_ib_loopback_qp_has_failed(const struct rds_ib_loopback_qp *lqp)
{
	return READ_ONCE(lqp->error);
}

/* End all work on the QP, and free it. Context: Process; sleeps. Not in a CM handler. */
void rds_ib_loopback_qp_destroy(struct rds_ib_loopback_qp *lqp)
{
	rds_ib_loopback_qp_fail(lqp, -EAGAIN);
	if (lqp->qp && rds_ib_fail_qp(lqp->qp))
		ib_drain_sq(lqp->qp);
	if (!rds_ib_device_has(lqp->dev, RDS_IB_CAP_SELF_CONNECT))
		rds_ib_loopback_cm_close(&lqp->cm);
	else if (lqp->qp)
		ib_destroy_qp(lqp->qp);
	/* Requests are left if the device has refused the drain. */
	while (rds_ib_loopback_qp_finish_one(lqp))
		;
	if (lqp->cq)
		rds_ib_cq_destroy(lqp->cq);
	kfree_rcu(lqp, rcu);
}
