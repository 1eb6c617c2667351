/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_CQ_H
#define _RDS_IB_CQ_H

#include <rdma/ib_verbs.h>

/* The ranges into which a CQ's wr_ids are divided */
enum rds_ib_wr_kind {
	RDS_IB_WR_SEND,
	RDS_IB_WR_RECV,
	RDS_IB_WR_MR,
	RDS_IB_WR_KINDS
};

/* The range for MRs: only the last request of a chain is signalled. */
enum {
	RDS_IB_MR_INNER,
	RDS_IB_MR_LAST,
	RDS_IB_MR_IDS
};

struct rds_ib_cq;

/**
 * struct rds_ib_wr_range - the wr_ids of one kind of work request
 * @count: how many there are
 * @done: called for each completion, with the wr_id's index in the range.
 *	Calls for one CQ never overlap.
 */
struct rds_ib_wr_range {
	u32 count;
	void (*done)(struct rds_ib_cq *cq, u32 index, struct ib_wc *wc);
};

/* The owner fills in @ranges before rds_ib_cq_open(), and zeroes the rest. */
struct rds_ib_cq {
	struct rds_ib_wr_range ranges[RDS_IB_WR_KINDS];
	struct ib_cqe *first[RDS_IB_WR_KINDS];
	struct ib_cq *cq;
};

/* What to put into the wr_cqe of a work request */
static inline struct ib_cqe *rds_ib_cq_id(struct rds_ib_cq *cq, enum rds_ib_wr_kind kind, u32 index)
{
	return cq->first[kind] + index;
}

int rds_ib_cq_open(struct rds_ib_cq *cq, struct ib_device *device, u32 depth, u32 owner,
		   struct workqueue_struct *wq);
void rds_ib_cq_close(struct rds_ib_cq *cq);
void rds_ib_cq_label_chain(struct rds_ib_cq *cq, struct ib_send_wr *first);

#endif
