// SPDX-License-Identifier: GPL-2.0
/*
 * Completions, polled in softirq and dispatched by the range that their wr_id falls in.
 *
 * The wr_ids of a CQ are the addresses of one array of struct ib_cqe. The markers of
 * ib_drain_qp() lie outside that array, and run their own handler. A failed completion is
 * dispatched like any other, since its wr_id is always valid.
 *
 * The RDMA core could do the polling. But it would hand completions over one by one, and
 * would have mlx5 hold them back for up to 32 microseconds.
 */
#include <linux/wait_bit.h>

#include "ib_dev.h"

/* One CQ handles this many completions before others get their turn. */
#define POLL_BUDGET	256

/* Dispatch the first completion, with those of its kind that follow. Return how many that is. */
static u32 rds_ib_cq_dispatch(struct rds_ib_cq *cq, struct ib_wc *wcs, u32 most)
{
	const struct rds_ib_wr_range *range;
	int kind = RDS_IB_WR_KINDS - 1;
	u32 count = 0;

	if ((size_t)(wcs->wr_cqe - cq->ids) >= cq->nr_ids) {
		wcs->wr_cqe->done(cq->ib, wcs);
		return 1;
	}
	while (wcs->wr_cqe < cq->first[kind])
		kind--;
	range = &cq->ranges[kind];
	for (; count < most; count++) {
		size_t index = wcs[count].wr_cqe - cq->first[kind];

		if (index >= range->count)
			break;
		trace_rds_ib_completion(cq->qp_num, &wcs[count]);
		wcs[count].wr_id = index;
	}
	rds_ib_count_n(completions, count);
	range->done(range->context, wcs, count);
	return count;
}

static int rds_ib_cq_poll(struct irq_poll *poller, int budget)
{
	struct rds_ib_cq *cq = container_of(poller, struct ib_cq, iop)->cq_context;
	int total = 0, count;

	if (READ_ONCE(cq->destroyed)) {
		irq_poll_complete(poller);
		return 0;
	}
	do {
		count = max(ib_poll_cq(cq->ib, RDS_IB_POLL_BATCH, cq->wcs), 0);
		for (int i = 0; i < count;)
			i += rds_ib_cq_dispatch(cq, &cq->wcs[i], count - i);
		total += count;
		if (total >= budget)
			return budget;
	} while (count == RDS_IB_POLL_BATCH);

	irq_poll_complete(poller);
	if (ib_req_notify_cq(cq->ib, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) > 0)
		irq_poll_sched(poller);
	return total;
}

static void rds_ib_cq_own_interrupt(struct irq_work *work)
{
	struct rds_ib_cq *cq = container_of(work, struct rds_ib_cq, interrupt);

	if (!READ_ONCE(cq->destroyed))
		irq_poll_sched(&cq->ib->iop);
}

static void rds_ib_cq_interrupt(struct ib_cq *ib_cq, void *context)
{
	struct rds_ib_cq *cq = context;

	/* A software device calls from a thread, where raising a softirq would wake ksoftirqd. */
	if (!in_interrupt() && rds_ib_device_has(cq->dev, RDS_IB_QUIRK_NO_INTERRUPTS))
		irq_work_queue(&cq->interrupt);
	else
		irq_poll_sched(&ib_cq->iop);
}

/*
 * Return how many completion vectors to use. Drivers give their first vectors to the CPUs of
 * the device's NUMA node, so those are the ones. Context: Any.
 */
u32 rds_ib_device_vectors(const struct rds_ib_device *dev)
{
	int node = ibdev_to_node(dev->ib);
	u32 near = node == NUMA_NO_NODE ? 0 : nr_cpus_node(node);

	return max(min_not_zero(near, (u32)dev->ib->num_comp_vectors), 1U);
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
	const struct ib_cq_init_attr attr = {
		.cqe = depth,
		.comp_vector = spread % rds_ib_device_vectors(dev),
	};
	struct rds_ib_cq *cq;
	u32 total = 0;
	int ret;

	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++)
		total += ranges[kind].count;
	cq = kvzalloc(struct_size(cq, ids, total), GFP_KERNEL);
	if (!cq)
		return ERR_PTR(-ENOMEM);
	cq->dev = dev;
	cq->vector = attr.comp_vector;
	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++) {
		cq->ranges[kind] = ranges[kind];
		cq->first[kind] = &cq->ids[cq->nr_ids];
		cq->nr_ids += ranges[kind].count;
	}
	init_irq_work(&cq->interrupt, rds_ib_cq_own_interrupt);

	cq->ib = ib_create_cq(dev->ib, rds_ib_cq_interrupt, NULL, cq, &attr);
	ret = PTR_ERR_OR_ZERO(cq->ib);
	if (!ret) {
		/* It must be this poller: mlx5 waits for it when it drains a dead adapter. */
		irq_poll_init(&cq->ib->iop, POLL_BUDGET, rds_ib_cq_poll);
		ib_req_notify_cq(cq->ib, IB_CQ_NEXT_COMP);
		return cq;
	}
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

	irq_poll_disable(&cq->ib->iop);
	ib_destroy_cq(cq->ib);
	irq_work_sync(&cq->interrupt);
	kvfree(cq);
	if (atomic_dec_and_test(closing))
		wake_up_var(closing);
}

/**
 * rds_ib_cq_destroy - have a CQ freed after an RCU grace period
 * @cq: a CQ whose QPs have been drained and destroyed
 *
 * A provider can flush a request behind the drain's marker. So a poll may still be running,
 * and the handlers' contexts must be freed by RCU too. No poll starts after this call.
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
