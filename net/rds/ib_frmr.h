/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_FRMR_H
#define _RDS_IB_FRMR_H

#include <linux/workqueue.h>
#include <rdma/ib_verbs.h>

struct rds_ib_device;

/**
 * struct rds_ib_frmr_batch - registrations that are posted as one chain
 * @node: in the list of unsettled batches
 * @mrs: their MRs, in order
 * @count: how many; 0 if the batch is not in use
 * @first: the first one's ticket; the others follow without a gap
 * @head: the chain
 * @tail: its last request
 */
struct rds_ib_frmr_batch {
	struct list_head node;
	struct list_head mrs;
	u32 count;
	u64 first;
	struct ib_send_wr *head;
	struct ib_send_wr *tail;
};

/* Has @work queued when a batch settles. Its list node starts out empty. */
struct rds_ib_frmr_waiter {
	struct list_head node;
	struct work_struct *work;
};

u64 rds_ib_frmr_issued(void);
u64 rds_ib_frmr_settled(void);
bool rds_ib_frmr_claim(struct rds_ib_frmr_batch *batch, struct rds_ib_device *dev, u32 most);
void rds_ib_frmr_complete(struct rds_ib_frmr_batch *batch);
void rds_ib_frmr_replay(struct rds_ib_frmr_batch *batch);
bool rds_ib_frmr_await(struct rds_ib_frmr_waiter *waiter, u64 ticket);
void rds_ib_frmr_forget(struct rds_ib_frmr_waiter *waiter);
void rds_ib_frmr_exit(void);

#endif
