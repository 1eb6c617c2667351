// SPDX-License-Identifier: GPL-2.0
/*
 * The pipelined backend: nobody sleeps for a registration.
 *
 * A registration draws a ticket and joins one queue. A message notes the last
 * ticket drawn before it, and leaves only when all up to that one have settled
 * or stand before it on its own send queue. So a key works wherever RDS carries
 * it, on any connection and even inside a payload.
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
#include "ib_frmr.h"
#include "ib_stats.h"
#include "ib_trace.h"

#define REPLAY_PAUSES		20
#define REPLAY_PAUSE_MS		10

static void post_on_loopback(struct work_struct *work);

/* Guards all below. Taken in process context only. */
static DEFINE_SPINLOCK(order_lock);
static LIST_HEAD(queued);		/* MRs not yet in a batch, by ticket */
static LIST_HEAD(unsettled);		/* batches, by ticket */
static LIST_HEAD(waiters);
static u64 batched;			/* the last ticket that went into a batch */
static atomic64_t issued;		/* the last ticket drawn; read without the lock */
static atomic64_t settled;		/* none up to this is outstanding; likewise */

static DECLARE_WAIT_QUEUE_HEAD(sleepers);
static DECLARE_DELAYED_WORK(poster, post_on_loopback);

/* The ticket that a message queued now must wait for. Context: Any. */
u64 rds_ib_frmr_issued(void)
{
	return atomic64_read(&issued);
}

/* All registrations up to this ticket are over. Context: Any. */
u64 rds_ib_frmr_settled(void)
{
	/* Pairs with rds_ib_frmr_complete(), so that mr->doubtful is seen. */
	return atomic64_read_acquire(&settled);
}

static struct rds_ib_mr *next_queued_locked(void)
{
	return list_first_entry_or_null(&queued, struct rds_ib_mr, reg_node);
}

/* Fill @batch from the front of the queue, while the MRs are of @dev. */
static bool take_locked(struct rds_ib_frmr_batch *batch, struct rds_ib_device *dev, u32 most)
{
	struct ib_send_wr **link = &batch->head;
	struct rds_ib_mr *mr;

	lockdep_assert_held(&order_lock);
	INIT_LIST_HEAD(&batch->mrs);
	batch->first = batched + 1;
	batch->count = 0;
	while (batch->count < most && (mr = next_queued_locked()) && mr->pool->dev == dev) {
		list_move_tail(&mr->reg_node, &batch->mrs);
		batch->tail = &mr->reg.wr;
		*link = batch->tail;
		link = &batch->tail->next;
		batch->count++;
	}
	batched += batch->count;
	if (batch->count)
		list_add_tail(&batch->node, &unsettled);
	return batch->count;
}

/**
 * rds_ib_frmr_claim - take the next registrations, to post on an empty send queue
 * @batch: an unused batch, which receives them
 * @dev: the queue's device
 * @most: how many fit
 *
 * Nothing is given while earlier ones are outstanding elsewhere. The caller must
 * end the batch with rds_ib_frmr_complete() or rds_ib_frmr_replay().
 *
 * Context: Process; does not sleep.
 * Return: whether there are any.
 */
bool rds_ib_frmr_claim(struct rds_ib_frmr_batch *batch, struct rds_ib_device *dev, u32 most)
{
	bool claimed;

	spin_lock(&order_lock);
	claimed = list_empty(&unsettled) && take_locked(batch, dev, most);
	spin_unlock(&order_lock);
	rds_ib_count_n(frmr_pipelined, batch->count);
	return claimed;
}

/**
 * rds_ib_frmr_complete - note that a batch's registrations are over
 * @batch: the batch; it is unused afterwards, and its MRs may be gone
 *
 * Context: Process; does not sleep.
 */
void rds_ib_frmr_complete(struct rds_ib_frmr_batch *batch)
{
	struct rds_ib_frmr_waiter *waiter, *next;
	struct rds_ib_frmr_batch *oldest;

	batch->count = 0;
	spin_lock(&order_lock);
	list_del(&batch->node);
	oldest = list_first_entry_or_null(&unsettled, struct rds_ib_frmr_batch, node);
	atomic64_set_release(&settled, oldest ? oldest->first - 1 : batched);
	list_for_each_entry_safe(waiter, next, &waiters, node) {
		list_del_init(&waiter->node);
		queue_work(rds_ib_wq, waiter->work);
	}
	spin_unlock(&order_lock);
	if (wq_has_sleeper(&sleepers))
		wake_up_all(&sleepers);
}

/* Every connection waits meanwhile, so a batch has only so many @pauses. */
static void replay_one(struct rds_ib_mr *mr, int *pauses)
{
	struct rds_ib_device *dev = mr->pool->dev;

	trace_rds_ib_mr_replay(mr);
	rds_ib_count(frmr_replayed);
	mr->doubtful = true;
	mr->reg.wr.next = NULL;
	while (!READ_ONCE(dev->removing) &&
	       rds_ib_selfqp_run_once(dev, &mr->addr, &mr->reg.wr) == -EAGAIN) {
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
 * @batch: a batch whose send queue has been drained
 *
 * Context: Process; sleeps.
 */
void rds_ib_frmr_replay(struct rds_ib_frmr_batch *batch)
{
	int pauses = REPLAY_PAUSES;
	struct rds_ib_mr *mr;

	list_for_each_entry(mr, &batch->mrs, reg_node)
		replay_one(mr, &pauses);
	rds_ib_frmr_complete(batch);
}

static struct rds_ib_device *take_any(struct rds_ib_frmr_batch *batch)
{
	struct rds_ib_device *dev = NULL;
	struct rds_ib_mr *mr;

	spin_lock(&order_lock);
	mr = next_queued_locked();
	if (mr) {
		dev = mr->pool->dev;
		take_locked(batch, dev, rds_ib_selfqp_depth(dev));
	}
	spin_unlock(&order_lock);
	return dev;
}

static void post_on_loopback(struct work_struct *work)
{
	struct rds_ib_frmr_batch batch;
	struct rds_ib_device *dev;

	while ((dev = take_any(&batch))) {
		if (rds_ib_loopback_run(dev, batch.head))
			rds_ib_frmr_replay(&batch);
		else
			rds_ib_frmr_complete(&batch);
	}
}

static void hurry_locked(u64 ticket)
{
	lockdep_assert_held(&order_lock);
	if (ticket > batched)
		mod_delayed_work(rds_ib_wq, &poster, 0);
}

/**
 * rds_ib_frmr_await - have the registrations up to a ticket done soon
 * @waiter: told at the next progress, and then forgotten
 * @ticket: the ticket
 *
 * Context: Process; does not sleep.
 * Return: true if they are over already, and @waiter was not noted.
 */
bool rds_ib_frmr_await(struct rds_ib_frmr_waiter *waiter, u64 ticket)
{
	bool over;

	spin_lock(&order_lock);
	over = rds_ib_frmr_settled() >= ticket;
	if (!over) {
		list_move_tail(&waiter->node, &waiters);
		hurry_locked(ticket);
	}
	spin_unlock(&order_lock);
	return over;
}

/* Stop telling @waiter. Its work may still be pending. Context: Process. */
void rds_ib_frmr_forget(struct rds_ib_frmr_waiter *waiter)
{
	spin_lock(&order_lock);
	list_del_init(&waiter->node);
	spin_unlock(&order_lock);
}

/* Call when the last device is gone. Context: Process; sleeps. */
void rds_ib_frmr_exit(void)
{
	cancel_delayed_work_sync(&poster);
}

static int frmr_reg(struct rds_ib_mr *mr)
{
	spin_lock(&order_lock);
	mr->ticket = atomic64_inc_return(&issued);
	list_add_tail(&mr->reg_node, &queued);
	spin_unlock(&order_lock);
	/* In case the message is held up, and the program passes the key some other way */
	queue_delayed_work(rds_ib_wq, &poster, 1);
	rds_ib_count(frmr_registrations);
	return 0;
}

static void frmr_settle(struct rds_ib_mr *mr)
{
	if (rds_ib_frmr_settled() >= mr->ticket)
		return;
	spin_lock(&order_lock);
	hurry_locked(mr->ticket);
	spin_unlock(&order_lock);
	wait_event(sleepers, rds_ib_frmr_settled() >= mr->ticket);
}

const struct rds_ib_mr_backend rds_ib_frmr_backend = {
	.reg = frmr_reg,
	.settle = frmr_settle,
};
