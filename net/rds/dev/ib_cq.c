// SPDX-License-Identifier: GPL-2.0
/*
 * Completions, dispatched in softirq by the range that their wr_id falls in.
 *
 * The wr_ids of a CQ are the addresses of one array of struct ib_cqe, which all share
 * one handler. So the RDMA core does the polling, and the markers of ib_drain_qp(),
 * which lie outside the array, run their own handler. A failed completion is dispatched
 * like any other, since its wr_id is always valid.
 */
#include <linux/wait_bit.h>

#include "ib_dev.h"

static void rds_ib_cq_dispatch(struct ib_cq *ib_cq, struct ib_wc *wc)
{
	struct rds_ib_cq *cq = ib_cq->cq_context;

	if (READ_ONCE(cq->destroyed))
		return;
	trace_rds_ib_completion(cq->qp_num, wc);
	rds_ib_count(completions);
	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++) {
		const struct rds_ib_wr_range *range = &cq->ranges[kind];
		size_t index = wc->wr_cqe - cq->first[kind];

		if (index < range->count) {
			range->done(range->context, index, wc);
			return;
		}
	}
	WARN_ON_ONCE(1);
}

/**
 * rds_ib_cq_create - create a CQ
 * @dev: the device, whose removal waits until the CQ has been destroyed
 * @depth: most completions outstanding, drain markers included
 * @spread: any number; consecutive ones get consecutive completion vectors
 * @ranges: its wr_ids and their handlers
 *
 * Context: Process; may sleep.
 * Return: the CQ, or an ERR_PTR.
 */
struct rds_ib_cq *rds_ib_cq_create(struct rds_ib_device *dev, u32 depth, u32 spread,
				   const struct rds_ib_wr_range ranges[RDS_IB_WR_KINDS])
{
	struct rds_ib_cq *cq;
	struct ib_cqe *id;
	u32 total = 0;
	int ret;

	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++)
		total += ranges[kind].count;
	cq = kvzalloc(struct_size(cq, ids, total), GFP_KERNEL);
	if (!cq)
		return ERR_PTR(-ENOMEM);
	cq->dev = dev;
	id = cq->ids;
	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++) {
		cq->ranges[kind] = ranges[kind];
		cq->first[kind] = id;
		for (u32 i = 0; i < ranges[kind].count; i++)
			id++->done = rds_ib_cq_dispatch;
	}

	cq->ib = ib_alloc_cq(dev->ib, cq, depth, spread % max(dev->ib->num_comp_vectors, 1),
			     IB_POLL_SOFTIRQ);
	ret = PTR_ERR_OR_ZERO(cq->ib);
	if (!ret)
		return cq;
	kvfree(cq);
	return ERR_PTR(ret);
}

/* Name the CQ's QP for traces. A late completion may outlive the QP itself. Context: Any. */
void rds_ib_cq_set_qp(struct rds_ib_cq *cq, const struct ib_qp *qp)
{
	cq->qp_num = qp->qp_num;
}

static void rds_ib_cq_free_worker(struct work_struct *work)
{
	struct rds_ib_cq *cq = container_of(to_rcu_work(work), struct rds_ib_cq, free_work);
	atomic_t *closing = &cq->dev->closing_cqs;

	ib_free_cq(cq->ib);
	kvfree(cq);
	if (atomic_dec_and_test(closing))
		wake_up_var(closing);
}

/**
 * rds_ib_cq_destroy - have a CQ freed after an RCU grace period
 * @cq: a CQ whose QPs have been drained and destroyed
 *
 * A provider can flush a request behind the drain's marker. So a handler may still be
 * running, and its context must be freed by RCU too. No handler starts after this call.
 *
 * ib_free_cq() does not wait for the last lines of the core's softirq poller, which
 * rearm the CQ. The grace period outlasts them.
 *
 * Context: Any.
 */
void rds_ib_cq_destroy(struct rds_ib_cq *cq)
{
	WRITE_ONCE(cq->destroyed, true);
	atomic_inc(&cq->dev->closing_cqs);
	INIT_RCU_WORK(&cq->free_work, rds_ib_cq_free_worker);
	queue_rcu_work(rds_ib_wq, &cq->free_work);
}

/* Give a chain the wr_ids for MRs on @cq, and have its last request signalled. Context: Any. */
void rds_ib_cq_label_chain(struct rds_ib_cq *cq, struct ib_send_wr *first)
{
	for (struct ib_send_wr *wr = first; wr; wr = wr->next) {
		wr->wr_cqe = rds_ib_cq_id(cq, RDS_IB_WR_MR,
					  wr->next ? RDS_IB_MR_INNER : RDS_IB_MR_LAST);
		wr->send_flags = wr->next ? 0 : IB_SEND_SIGNALED;
	}
}
