/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_FRMR_H
#define _RDS_IB_FRMR_H

#include <linux/workqueue.h>
#include <rdma/ib_verbs.h>

struct rds_ib_device;

/**
 * struct rds_ib_frmr_queue - a device's pipelined registrations, in the order of their tickets
 * @lock: guards the lists and all changes; taken in process context only
 * @queued: the MRs that are not yet in a batch
 * @unsettled: the batches that are with the device
 * @waiters: told when one of those settles
 * @batched: the last ticket that went into a batch
 * @issued: the last ticket drawn
 * @settled: no ticket up to this one is outstanding
 * @sleepers: those who wait for that to grow
 * @poster: runs on the loopback QP what no connection has claimed
 */
struct rds_ib_frmr_queue {
	spinlock_t lock;	/* see above */
	struct list_head queued;
	struct list_head unsettled;
	struct list_head waiters;
	u64 batched;
	atomic64_t issued;
	atomic64_t settled;
	wait_queue_head_t sleepers;
	struct delayed_work poster;
};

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

void rds_ib_frmr_init(struct rds_ib_device *dev);
void rds_ib_frmr_exit(struct rds_ib_device *dev);
u64 rds_ib_frmr_issued(const struct rds_ib_device *dev);
u64 rds_ib_frmr_settled(const struct rds_ib_device *dev);
bool rds_ib_frmr_claim(struct rds_ib_device *dev, struct rds_ib_frmr_batch *batch, u32 most);
void rds_ib_frmr_complete(struct rds_ib_device *dev, struct rds_ib_frmr_batch *batch);
void rds_ib_frmr_replay(struct rds_ib_device *dev, struct rds_ib_frmr_batch *batch);
bool rds_ib_frmr_await(struct rds_ib_device *dev, struct rds_ib_frmr_waiter *waiter, u64 ticket);
void rds_ib_frmr_forget(struct rds_ib_device *dev, struct rds_ib_frmr_waiter *waiter);

#endif
