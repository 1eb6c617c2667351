// SPDX-License-Identifier: GPL-2.0
/*
 * A device's queue of registrations, and the barrier that messages wait at.
 *
 * Each registration gets the next number. A message notes the last number issued on its
 * device, and is posted only when all registrations up to that one have completed or stand
 * before it on its own send queue. So a key works wherever RDS carries it: on any
 * connection of the device, and even inside a payload.
 *
 * A connection whose send queue is empty claims the waiting REG_MRs, and posts them with
 * its frame right behind. Otherwise a worker runs them on the loopback QP. Either way a
 * REG_MR never stands behind a request that needs a peer. It completes at once whatever
 * peers do, and no retransmission repeats it.
 */
#include "ib_mr_priv.h"

/* The device's connections wait during a replay, so one batch may pause only this often. */
#define REPLAY_PAUSES		20

static struct rds_ib_reg_queue *rds_ib_reg_queue(struct rds_ib_device *dev)
{
	return &rds_ib_mr_device(dev)->regs;
}

/* Fill @batch from the front of the queue. Return false if the queue is empty. */
static bool rds_ib_reg_fill_batch(struct rds_ib_reg_queue *queue, struct rds_ib_reg_batch *batch,
				  u32 most)
{
	struct ib_send_wr **link = &batch->head;

	lockdep_assert_held(&queue->lock);
	INIT_LIST_HEAD(&batch->mrs);
	batch->first = queue->batched + 1;
	batch->count = 0;
	while (batch->count < most && !list_empty(&queue->queued)) {
		struct rds_ib_mr *mr = list_first_entry(&queue->queued, struct rds_ib_mr, reg_node);

		list_move_tail(&mr->reg_node, &batch->mrs);
		batch->tail = &mr->reg.wr;
		*link = batch->tail;
		link = &batch->tail->next;
		batch->count++;
	}
	queue->batched += batch->count;
	if (batch->count)
		list_add_tail(&batch->node, &queue->posted);
	return batch->count;
}

/**
 * rds_ib_reg_claim - take the next registrations, to post them on an empty send queue
 * @dev: that queue's device
 * @batch: an unused batch, which receives them
 * @most: how many fit
 *
 * None are given while earlier ones are outstanding on another QP. The caller must end
 * the batch with rds_ib_reg_complete() or rds_ib_reg_replay().
 *
 * Context: Process or softirq. Takes the queue's lock.
 * Return: whether there are any.
 */
bool rds_ib_reg_claim(struct rds_ib_device *dev, struct rds_ib_reg_batch *batch, u32 most)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);
	bool claimed;

	spin_lock_bh(&queue->lock);
	claimed = list_empty(&queue->posted) && rds_ib_reg_fill_batch(queue, batch, most);
	spin_unlock_bh(&queue->lock);
	rds_ib_count_n(frmr_pipelined, batch->count);
	return claimed;
}

/**
 * rds_ib_reg_complete - note that a batch's registrations are over
 * @dev: their device
 * @batch: the batch; it is unused afterwards, and its MRs may be gone
 *
 * Context: Process or softirq. Takes the queue's lock.
 */
void rds_ib_reg_complete(struct rds_ib_device *dev, struct rds_ib_reg_batch *batch)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);
	struct rds_ib_reg_waiter *waiter, *next;
	struct rds_ib_reg_batch *oldest;

	batch->count = 0;
	spin_lock_bh(&queue->lock);
	list_del(&batch->node);
	oldest = list_first_entry_or_null(&queue->posted, struct rds_ib_reg_batch, node);
	atomic64_set_release(&queue->completed, oldest ? oldest->first - 1 : queue->batched);
	list_for_each_entry_safe(waiter, next, &queue->waiters, node) {
		list_del_init(&waiter->node);
		queue_work(rds_ib_wq, waiter->work);
	}
	spin_unlock_bh(&queue->lock);
	if (wq_has_sleeper(&queue->sleepers))
		wake_up_all(&queue->sleepers);
}

/**
 * rds_ib_reg_replay - bring the keys of a failed batch to life, and then complete it
 * @dev: their device
 * @batch: a batch whose send queue has been drained
 *
 * Context: Process; sleeps.
 */
void rds_ib_reg_replay(struct rds_ib_device *dev, struct rds_ib_reg_batch *batch)
{
	int pauses = REPLAY_PAUSES;
	struct rds_ib_mr *mr;

	list_for_each_entry(mr, &batch->mrs, reg_node)
		mr->ops->replay(mr, &pauses);
	rds_ib_reg_complete(dev, batch);
}

static void rds_ib_reg_worker(struct work_struct *work)
{
	struct rds_ib_mr_device *mr_dev = container_of(work, typeof(*mr_dev), regs.work.work);
	struct rds_ib_device *dev = mr_dev->pools[RDS_IB_POOL_8K].dev;
	struct rds_ib_reg_queue *queue = &mr_dev->regs;
	struct rds_ib_reg_batch batch;

	for (;;) {
		spin_lock_bh(&queue->lock);
		rds_ib_reg_fill_batch(queue, &batch, rds_ib_loopback_depth(dev));
		spin_unlock_bh(&queue->lock);
		if (!batch.count)
			break;
		if (rds_ib_loopback_run(dev, batch.head))
			rds_ib_reg_replay(dev, &batch);
		else
			rds_ib_reg_complete(dev, &batch);
	}
}

/* Have the worker run now, unless registration @reg_seq is with the device already. */
static void rds_ib_reg_expedite(struct rds_ib_reg_queue *queue, u64 reg_seq)
{
	lockdep_assert_held(&queue->lock);
	if (reg_seq > queue->batched)
		mod_delayed_work(rds_ib_wq, &queue->work, 0);
}

/**
 * rds_ib_reg_await - have the registrations up to a number done soon
 * @dev: their device
 * @waiter: is told of the next batch that completes, and is then forgotten
 * @reg_seq: the number
 *
 * Context: Process or softirq. Takes the queue's lock.
 * Return: true if they are over already, and @waiter was not noted.
 */
bool rds_ib_reg_await(struct rds_ib_device *dev, struct rds_ib_reg_waiter *waiter, u64 reg_seq)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);
	bool over;

	spin_lock_bh(&queue->lock);
	over = rds_ib_reg_completed(dev) >= reg_seq;
	if (!over) {
		list_move_tail(&waiter->node, &queue->waiters);
		rds_ib_reg_expedite(queue, reg_seq);
	}
	spin_unlock_bh(&queue->lock);
	return over;
}

/* Forget a waiter, whose work is then not queued again. Context: Process or softirq. */
void rds_ib_reg_cancel_wait(struct rds_ib_device *dev, struct rds_ib_reg_waiter *waiter)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);

	spin_lock_bh(&queue->lock);
	list_del_init(&waiter->node);
	spin_unlock_bh(&queue->lock);
}

/* Give the REG_MR of a mapped MR the next number, and queue it. Context: Process. */
void rds_ib_reg_enqueue(struct rds_ib_mr *mr)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(mr->pool->dev);

	spin_lock_bh(&queue->lock);
	mr->reg_seq = atomic64_inc_return(&queue->issued);
	list_add_tail(&mr->reg_node, &queue->queued);
	spin_unlock_bh(&queue->lock);
	/* The key's message may be held up while the program passes the key some other way. */
	queue_delayed_work(rds_ib_wq, &queue->work, 1);
}

/* Sleep until the queued registration of @mr is over. Context: Process. */
void rds_ib_reg_wait(struct rds_ib_mr *mr)
{
	struct rds_ib_device *dev = mr->pool->dev;
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);

	spin_lock_bh(&queue->lock);
	rds_ib_reg_expedite(queue, mr->reg_seq);
	spin_unlock_bh(&queue->lock);
	wait_event(queue->sleepers, rds_ib_reg_completed(dev) >= mr->reg_seq);
}

/* Set up the queue of a new device. Context: Any. */
void rds_ib_reg_queue_init(struct rds_ib_device *dev)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);

	spin_lock_init(&queue->lock);
	INIT_LIST_HEAD(&queue->queued);
	INIT_LIST_HEAD(&queue->posted);
	INIT_LIST_HEAD(&queue->waiters);
	init_waitqueue_head(&queue->sleepers);
	INIT_DELAYED_WORK(&queue->work, rds_ib_reg_worker);
}

/* Stop the worker, once the device's pools are closed. Context: Process; sleeps. */
void rds_ib_reg_queue_exit(struct rds_ib_device *dev)
{
	cancel_delayed_work_sync(&rds_ib_reg_queue(dev)->work);
}
