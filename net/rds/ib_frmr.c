// SPDX-License-Identifier: GPL-2.0
/*
 * The pipelined backend: nobody sleeps for a registration.
 *
 * A registration draws a ticket and joins its device's queue. A message notes the
 * last ticket drawn before it on its own device, and leaves only when all up to that
 * one have settled or stand before it on its own send queue. So a key works wherever
 * RDS carries it, on any connection that it can serve and even inside a payload.
 *
 * A connection whose send queue is empty claims the waiting REG_MRs and posts
 * them with its frame right behind. Otherwise the poster runs them on the
 * loopback QP. Either way a REG_MR is never behind a request that needs a peer:
 * it settles at once whatever peers do, and no retransmission repeats it.
 *
 * The socket layer resends a message with the same key, so the key must survive
 * its QP. A flushed REG_MR may or may not have run. It is replayed alone on a
 * throwaway QP, where success and "already valid" both leave the key alive, and
 * the MR is destroyed after this use.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/delay.h>

#include "ib_device.h"
#include "ib_stats.h"
#include "ib_trace.h"

#define REPLAY_PAUSES		20
#define REPLAY_PAUSE_MS		10

/* The ticket that a message queued now on @dev must wait for. Context: Any. */
u64 rds_ib_frmr_issued(const struct rds_ib_device *dev)
{
	return atomic64_read(&dev->frmrs.issued);
}

/* All registrations up to this ticket are over. Context: Any. */
u64 rds_ib_frmr_settled(const struct rds_ib_device *dev)
{
	/* Pairs with rds_ib_frmr_complete(), so that mr->doubtful is seen. */
	return atomic64_read_acquire(&dev->frmrs.settled);
}

/* Fill @batch from the front of the queue. */
static bool take_locked(struct rds_ib_frmr_queue *queue, struct rds_ib_frmr_batch *batch, u32 most)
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
		list_add_tail(&batch->node, &queue->unsettled);
	return batch->count;
}

/**
 * rds_ib_frmr_claim - take the next registrations, to post on an empty send queue
 * @dev: that queue's device
 * @batch: an unused batch, which receives them
 * @most: how many fit
 *
 * Nothing is given while earlier ones are outstanding elsewhere. The caller must
 * end the batch with rds_ib_frmr_complete() or rds_ib_frmr_replay().
 *
 * Context: Process; does not sleep.
 * Return: whether there are any.
 */
bool rds_ib_frmr_claim(struct rds_ib_device *dev, struct rds_ib_frmr_batch *batch, u32 most)
{
	struct rds_ib_frmr_queue *queue = &dev->frmrs;
	bool claimed;

	spin_lock(&queue->lock);
	claimed = list_empty(&queue->unsettled) && take_locked(queue, batch, most);
	spin_unlock(&queue->lock);
	rds_ib_count_n(frmr_pipelined, batch->count);
	return claimed;
}

/**
 * rds_ib_frmr_complete - note that a batch's registrations are over
 * @dev: their device
 * @batch: the batch; it is unused afterwards, and its MRs may be gone
 *
 * Context: Process; does not sleep.
 */
void rds_ib_frmr_complete(struct rds_ib_device *dev, struct rds_ib_frmr_batch *batch)
{
	struct rds_ib_frmr_queue *queue = &dev->frmrs;
	struct rds_ib_frmr_waiter *waiter, *next;
	struct rds_ib_frmr_batch *oldest;

	batch->count = 0;
	spin_lock(&queue->lock);
	list_del(&batch->node);
	oldest = list_first_entry_or_null(&queue->unsettled, struct rds_ib_frmr_batch, node);
	atomic64_set_release(&queue->settled, oldest ? oldest->first - 1 : queue->batched);
	list_for_each_entry_safe(waiter, next, &queue->waiters, node) {
		list_del_init(&waiter->node);
		queue_work(rds_ib_wq, waiter->work);
	}
	spin_unlock(&queue->lock);
	if (wq_has_sleeper(&queue->sleepers))
		wake_up_all(&queue->sleepers);
}

/* The loss of the MR's address may be just what has flushed its registration. */
static bool try_replay(struct rds_ib_device *dev, struct rds_ib_mr *mr)
{
	return rds_ib_selfqp_run_once(dev, &mr->addr, &mr->reg.wr) != -EAGAIN ||
	       rds_ib_selfqp_run_once(dev, NULL, &mr->reg.wr) != -EAGAIN;
}

/* The device's connections wait meanwhile, so a batch has only so many @pauses. */
static void replay_one(struct rds_ib_device *dev, struct rds_ib_mr *mr, int *pauses)
{
	trace_rds_ib_mr_replay(mr);
	rds_ib_count(frmr_replayed);
	mr->doubtful = true;
	mr->reg.wr.next = NULL;
	while (!READ_ONCE(dev->removing) && !try_replay(dev, mr)) {
		if (--*pauses < 0) {
			pr_warn_ratelimited("%s does no work: peers may find a new key dead\n",
					    dev_name(&dev->ib->dev));
			/* A peer that asks is told so, and does not try the key for ever. */
			WRITE_ONCE(mr->end, 0);
			return;
		}
		msleep(REPLAY_PAUSE_MS);
	}
}

/**
 * rds_ib_frmr_replay - bring the keys of a failed batch to life, then complete it
 * @dev: their device
 * @batch: a batch whose send queue has been drained
 *
 * Context: Process; sleeps.
 */
void rds_ib_frmr_replay(struct rds_ib_device *dev, struct rds_ib_frmr_batch *batch)
{
	int pauses = REPLAY_PAUSES;
	struct rds_ib_mr *mr;

	list_for_each_entry(mr, &batch->mrs, reg_node)
		replay_one(dev, mr, &pauses);
	rds_ib_frmr_complete(dev, batch);
}

static bool take_for_loopback(struct rds_ib_device *dev, struct rds_ib_frmr_batch *batch)
{
	bool taken;

	spin_lock(&dev->frmrs.lock);
	taken = take_locked(&dev->frmrs, batch, rds_ib_selfqp_depth(dev));
	spin_unlock(&dev->frmrs.lock);
	return taken;
}

static void post_on_loopback(struct work_struct *work)
{
	struct rds_ib_device *dev = container_of(work, struct rds_ib_device, frmrs.poster.work);
	struct rds_ib_frmr_batch batch;

	while (take_for_loopback(dev, &batch)) {
		if (rds_ib_loopback_run(dev, batch.head))
			rds_ib_frmr_replay(dev, &batch);
		else
			rds_ib_frmr_complete(dev, &batch);
	}
}

static void hurry_locked(struct rds_ib_frmr_queue *queue, u64 ticket)
{
	lockdep_assert_held(&queue->lock);
	if (ticket > queue->batched)
		mod_delayed_work(rds_ib_wq, &queue->poster, 0);
}

/**
 * rds_ib_frmr_await - have the registrations up to a ticket done soon
 * @dev: their device
 * @waiter: told at the next progress, and then forgotten
 * @ticket: the ticket
 *
 * Context: Process; does not sleep.
 * Return: true if they are over already, and @waiter was not noted.
 */
bool rds_ib_frmr_await(struct rds_ib_device *dev, struct rds_ib_frmr_waiter *waiter, u64 ticket)
{
	struct rds_ib_frmr_queue *queue = &dev->frmrs;
	bool over;

	spin_lock(&queue->lock);
	over = rds_ib_frmr_settled(dev) >= ticket;
	if (!over) {
		list_move_tail(&waiter->node, &queue->waiters);
		hurry_locked(queue, ticket);
	}
	spin_unlock(&queue->lock);
	return over;
}

/* Stop telling @waiter. Its work may still be pending. Context: Process. */
void rds_ib_frmr_forget(struct rds_ib_device *dev, struct rds_ib_frmr_waiter *waiter)
{
	spin_lock(&dev->frmrs.lock);
	list_del_init(&waiter->node);
	spin_unlock(&dev->frmrs.lock);
}

/* Set up the queue of a new device. Context: Any. */
void rds_ib_frmr_init(struct rds_ib_device *dev)
{
	struct rds_ib_frmr_queue *queue = &dev->frmrs;

	spin_lock_init(&queue->lock);
	INIT_LIST_HEAD(&queue->queued);
	INIT_LIST_HEAD(&queue->unsettled);
	INIT_LIST_HEAD(&queue->waiters);
	init_waitqueue_head(&queue->sleepers);
	INIT_DELAYED_WORK(&queue->poster, post_on_loopback);
}

/* Call when the device's pools are closed. Context: Process; sleeps. */
void rds_ib_frmr_exit(struct rds_ib_device *dev)
{
	cancel_delayed_work_sync(&dev->frmrs.poster);
}

static int frmr_reg(struct rds_ib_mr *mr)
{
	struct rds_ib_frmr_queue *queue = &mr->pool->dev->frmrs;

	spin_lock(&queue->lock);
	mr->ticket = atomic64_inc_return(&queue->issued);
	list_add_tail(&mr->reg_node, &queue->queued);
	spin_unlock(&queue->lock);
	/* In case the message is held up, and the program passes the key some other way */
	queue_delayed_work(rds_ib_wq, &queue->poster, 1);
	rds_ib_count(frmr_registrations);
	return 0;
}

static void frmr_settle(struct rds_ib_mr *mr)
{
	struct rds_ib_device *dev = mr->pool->dev;

	if (rds_ib_frmr_settled(dev) >= mr->ticket)
		return;
	spin_lock(&dev->frmrs.lock);
	hurry_locked(&dev->frmrs, mr->ticket);
	spin_unlock(&dev->frmrs.lock);
	wait_event(dev->frmrs.sleepers, rds_ib_frmr_settled(dev) >= mr->ticket);
}

const struct rds_ib_mr_backend rds_ib_frmr_backend = {
	.reg = frmr_reg,
	.settle = frmr_settle,
};
