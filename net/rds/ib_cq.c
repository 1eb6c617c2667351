// SPDX-License-Identifier: GPL-2.0
/*
 * Completions, dispatched by the range that their wr_id falls in.
 *
 * The wr_ids of a CQ are the addresses of one array of struct ib_cqe, which all
 * share one handler. So the RDMA core does the polling, and the markers of
 * ib_drain_qp(), which lie outside the array, run their own handler. A failed
 * completion is dispatched like any other, since its wr_id is always valid.
 */
#include "ib_cq.h"
#include "ib_stats.h"
#include "ib_trace.h"

static void dispatch(struct ib_cq *ib_cq, struct ib_wc *wc)
{
	struct rds_ib_cq *cq = ib_cq->cq_context;

	trace_rds_ib_completion(wc);
	rds_ib_count(completions);
	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++) {
		size_t index = wc->wr_cqe - cq->first[kind];

		if (index < cq->ranges[kind].count) {
			cq->ranges[kind].done(cq, index, wc);
			return;
		}
	}
	WARN_ON_ONCE(1);
}

/**
 * rds_ib_cq_open - create a CQ
 * @cq: zeroed but for its ranges
 * @device: the device
 * @depth: most completions outstanding, drain markers included
 * @owner: any number; consecutive ones get consecutive completion vectors
 * @wq: where the handlers run, or NULL for softirq
 *
 * ib_alloc_cq_any() would deal the vectors to send and receive CQs in turn, and
 * so leave all receiving to half of them.
 *
 * Context: Process; may sleep.
 * Return: 0 or an errno. Either way rds_ib_cq_close() undoes it.
 */
int rds_ib_cq_open(struct rds_ib_cq *cq, struct ib_device *device, u32 depth, u32 owner,
		   struct workqueue_struct *wq)
{
	struct ib_cq *ib_cq;
	struct ib_cqe *id;
	u32 total = 0;

	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++)
		total += cq->ranges[kind].count;
	id = kvcalloc(total, sizeof(*id), GFP_KERNEL);
	if (!id)
		return -ENOMEM;
	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++) {
		cq->first[kind] = id;
		for (u32 i = 0; i < cq->ranges[kind].count; i++)
			id++->done = dispatch;
	}

	ib_cq = ib_alloc_cq(device, cq, depth, owner % max(device->num_comp_vectors, 1),
			    wq ? IB_POLL_WORKQUEUE : IB_POLL_SOFTIRQ);
	if (IS_ERR(ib_cq))
		return PTR_ERR(ib_cq);
	/* In place of the core's. No completion can come before there is a QP. */
	ib_cq->comp_wq = wq;
	cq->cq = ib_cq;
	return 0;
}

/**
 * rds_ib_cq_close - free a CQ whose QPs are gone, and fell silent an RCU grace period ago
 * @cq: open, half open or zeroed
 *
 * ib_free_cq() waits neither for the last lines of its softirq poller, nor for
 * a tasklet in which a provider has yet to announce a completion that was polled
 * early, as soft-RoCE does on Linux 6.1. The grace period outlasts both.
 *
 * Context: Process; waits for a running handler.
 */
void rds_ib_cq_close(struct rds_ib_cq *cq)
{
	if (cq->cq)
		ib_free_cq(cq->cq);
	kvfree(cq->first[0]);
}

/**
 * rds_ib_cq_label_chain - give a chain the wr_ids for MRs, and signal its end
 * @cq: the CQ on which it will complete
 * @first: the chain
 *
 * Context: Any.
 */
void rds_ib_cq_label_chain(struct rds_ib_cq *cq, struct ib_send_wr *first)
{
	for (struct ib_send_wr *wr = first; wr; wr = wr->next) {
		wr->wr_cqe = rds_ib_cq_id(cq, RDS_IB_WR_MR,
					  wr->next ? RDS_IB_MR_INNER : RDS_IB_MR_LAST);
		wr->send_flags = wr->next ? 0 : IB_SEND_SIGNALED;
	}
}
