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
 *
 * On a device without a loopback QP only connections can post. The worker then asks them in
 * turn. With none up, a registration stays queued, and no peer can use its key meanwhile.
 */
#include <linux/list_sort.h>

#include "ib_mr_priv.h"

/* The device's connections wait during a replay, so one batch may pause only this often. */
#define REPLAY_PAUSES		20
/* A registration waits this long for a connection to post it, if there is no loopback QP. */
#define CLAIM_WAIT		(HZ / 10)

static struct rds_ib_reg_queue *rds_ib_reg_queue(struct rds_ib_device *dev)
{
	return &rds_ib_mr_device(dev)->regs;
}

static struct rds_ib_mr *rds_ib_reg_first(struct rds_ib_reg_queue *queue)
{
	lockdep_assert_held(&queue->lock);
	return list_first_entry_or_null(&queue->queued, struct rds_ib_mr, reg_node);
}

/*
 * Fill @batch from the front of the queue. Return false if the queue is empty.
 * A REG_MR that is being replayed goes alone, since it fails if it has run before.
 */
static bool rds_ib_reg_fill_batch(struct rds_ib_reg_queue *queue, struct rds_ib_reg_batch *batch,
				  u32 most)
{
	struct ib_send_wr **link = &batch->head;
	struct rds_ib_mr *mr;

	*batch = (struct rds_ib_reg_batch){ .mrs = LIST_HEAD_INIT(batch->mrs) };
	while (batch->count < most && (mr = rds_ib_reg_first(queue))) {
		if (mr->needs_destroy && batch->count)
			break;
		if (mr->needs_destroy)
			most = 1;
		list_move_tail(&mr->reg_node, &batch->mrs);
		WRITE_ONCE(mr->reg_state, RDS_IB_REG_IN_BATCH);
		batch->tail = &mr->reg.wr;
		*link = batch->tail;
		link = &batch->tail->next;
		batch->first = batch->first ?: mr->reg_seq;
		batch->last = mr->reg_seq;
		batch->count++;
	}
	*link = NULL;
	if (batch->count)
		list_add_tail(&batch->node, &queue->posted);
	return batch->count;
}

/* Work out how far the registrations are over, and tell all who wait. */
static void rds_ib_reg_unlock_and_wake(struct rds_ib_reg_queue *queue)
	__releases(&queue->lock)
{
	struct rds_ib_mr *first = rds_ib_reg_first(queue);
	u64 completed = first ? first->reg_seq - 1 : atomic64_read(&queue->issued);
	struct rds_ib_reg_waiter *waiter, *next;
	struct rds_ib_reg_batch *batch;

	list_for_each_entry(batch, &queue->posted, node)
		completed = min(completed, batch->first - 1);
	atomic64_set_release(&queue->completed, completed);
	list_for_each_entry_safe(waiter, next, &queue->waiters, node) {
		list_del_init(&waiter->node);
		queue_work(rds_ib_wq, waiter->work);
	}
	spin_unlock_bh(&queue->lock);
	if (wq_has_sleeper(&queue->sleepers))
		wake_up_all(&queue->sleepers);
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
	struct rds_ib_mr *mr;

	batch->count = 0;
	spin_lock_bh(&queue->lock);
	list_del(&batch->node);
	list_for_each_entry(mr, &batch->mrs, reg_node)
		WRITE_ONCE(mr->reg_state, RDS_IB_REG_OVER);
	rds_ib_reg_unlock_and_wake(queue);
}

static int rds_ib_reg_compare(void *unused, const struct list_head *a, const struct list_head *b)
{
	return list_entry(a, struct rds_ib_mr, reg_node)->reg_seq >
	       list_entry(b, struct rds_ib_mr, reg_node)->reg_seq;
}

/* Put the MRs of a batch back into the queue, in order. The batch is unused afterwards. */
static void rds_ib_reg_requeue(struct rds_ib_reg_queue *queue, struct rds_ib_reg_batch *batch)
{
	struct rds_ib_mr *mr, *next;

	batch->count = 0;
	spin_lock_bh(&queue->lock);
	list_del(&batch->node);
	list_for_each_entry_safe(mr, next, &batch->mrs, reg_node) {
		WRITE_ONCE(mr->reg_state, mr->stillborn ? RDS_IB_REG_OVER : RDS_IB_REG_QUEUED);
		if (!mr->stillborn)
			list_move(&mr->reg_node, &queue->queued);
	}
	list_sort(NULL, &queue->queued, rds_ib_reg_compare);
	mod_delayed_work(rds_ib_wq, &queue->work, 0);
	rds_ib_reg_unlock_and_wake(queue);
}

/**
 * rds_ib_reg_replay - have the keys of a failed batch brought to life
 * @dev: their device
 * @batch: a batch whose send queue has been drained; it is unused afterwards
 *
 * Context: Process; sleeps.
 */
void rds_ib_reg_replay(struct rds_ib_device *dev, struct rds_ib_reg_batch *batch)
{
	bool by_connection = rds_ib_loopback_is_missing(dev);
	int pauses = REPLAY_PAUSES;
	struct rds_ib_mr *mr;

	/* The device refuses a replay if the key is valid already. */
	if (batch->refused && list_first_entry(&batch->mrs, typeof(*mr), reg_node)->needs_destroy) {
		rds_ib_reg_complete(dev, batch);
		return;
	}
	list_for_each_entry(mr, &batch->mrs, reg_node) {
		rds_ib_mr_trace(replay, mr);
		rds_ib_count(frmr_replayed);
		if (!by_connection)
			mr->ops->replay(mr, &pauses);
		else if (!rds_ib_mr_prepare_replay(mr))
			rds_ib_mr_give_up(mr);
	}
	if (by_connection)
		rds_ib_reg_requeue(rds_ib_reg_queue(dev), batch);
	else
		rds_ib_reg_complete(dev, batch);
}

/*
 * Ask the next sender to claim the queue. If it is not idle, another is asked a tick later.
 * With no sender, the worker looks again in a while, as the loopback QP may be back.
 */
static void rds_ib_reg_ask_sender(struct rds_ib_reg_queue *queue)
{
	struct rds_ib_reg_waiter *sender;

	spin_lock_bh(&queue->lock);
	sender = list_first_entry_or_null(&queue->senders, struct rds_ib_reg_waiter, sender_node);
	if (sender && rds_ib_reg_first(queue)) {
		list_rotate_left(&queue->senders);
		queue_work(rds_ib_wq, sender->work);
	}
	if (rds_ib_reg_first(queue))
		queue_delayed_work(rds_ib_wq, &queue->work, sender ? 1 : HZ);
	spin_unlock_bh(&queue->lock);
	/* They may have gone to sleep before the loopback QP was found missing. */
	wake_up_all(&queue->sleepers);
}

static void rds_ib_reg_worker(struct work_struct *work)
{
	struct rds_ib_mr_device *mr_dev = container_of(work, typeof(*mr_dev), regs.work.work);
	struct rds_ib_device *dev = mr_dev->pools[RDS_IB_POOL_8K].dev;
	struct rds_ib_reg_queue *queue = &mr_dev->regs;
	struct rds_ib_reg_batch batch;
	int ret;

	while (!rds_ib_loopback_is_missing(dev)) {
		spin_lock_bh(&queue->lock);
		rds_ib_reg_fill_batch(queue, &batch, rds_ib_loopback_depth(dev));
		spin_unlock_bh(&queue->lock);
		if (!batch.count)
			return;
		ret = rds_ib_loopback_run(dev, batch.head);
		if (ret == -EOPNOTSUPP)
			rds_ib_reg_requeue(queue, &batch);
		else if (ret)
			rds_ib_reg_replay(dev, &batch);
		else
			rds_ib_reg_complete(dev, &batch);
	}
	rds_ib_reg_ask_sender(queue);
}

/* Have the worker run now, unless registration @reg_seq is with the device already. */
static void rds_ib_reg_expedite(struct rds_ib_device *dev, u64 reg_seq)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);
	struct rds_ib_mr *first = rds_ib_reg_first(queue);

	if (first && first->reg_seq <= reg_seq)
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
		/* Without a loopback QP the sender claims them itself, once its queue is idle. */
		if (!rds_ib_loopback_is_missing(dev))
			rds_ib_reg_expedite(dev, reg_seq);
	}
	spin_unlock_bh(&queue->lock);
	return over;
}

/* Note a sender that has become live. Context: Process or softirq. Takes the queue's lock. */
void rds_ib_senders_add(struct rds_ib_device *dev, struct rds_ib_reg_waiter *waiter)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);

	spin_lock_bh(&queue->lock);
	list_add(&waiter->sender_node, &queue->senders);
	rds_ib_reg_expedite(dev, U64_MAX);
	spin_unlock_bh(&queue->lock);
}

/* Forget a sender, whose work is then not queued again. Context: As above. */
void rds_ib_senders_remove(struct rds_ib_device *dev, struct rds_ib_reg_waiter *waiter)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);

	spin_lock_bh(&queue->lock);
	list_del_init(&waiter->node);
	list_del_init(&waiter->sender_node);
	spin_unlock_bh(&queue->lock);
}

/* Have all live senders on the device push. Context: As above. */
void rds_ib_senders_wake(struct rds_ib_device *dev)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);
	struct rds_ib_reg_waiter *sender;

	spin_lock_bh(&queue->lock);
	list_for_each_entry(sender, &queue->senders, sender_node)
		queue_work(rds_ib_wq, sender->work);
	spin_unlock_bh(&queue->lock);
}

/* Give the REG_MR of a mapped MR the next number, and queue it. Context: Process. */
void rds_ib_reg_enqueue(struct rds_ib_mr *mr)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(mr->pool->dev);

	spin_lock_bh(&queue->lock);
	mr->reg_seq = atomic64_inc_return(&queue->issued);
	WRITE_ONCE(mr->reg_state, RDS_IB_REG_QUEUED);
	list_add_tail(&mr->reg_node, &queue->queued);
	spin_unlock_bh(&queue->lock);
	/* The key's message may be held up while the program passes the key some other way. */
	queue_delayed_work(rds_ib_wq, &queue->work, 1);
}

/* Take a registration out of the queue if it is there. Return false if it is with the device. */
static bool rds_ib_reg_withdraw(struct rds_ib_reg_queue *queue, struct rds_ib_mr *mr)
{
	enum rds_ib_reg_state state;

	spin_lock_bh(&queue->lock);
	state = mr->reg_state;
	if (state == RDS_IB_REG_QUEUED) {
		list_del(&mr->reg_node);
		WRITE_ONCE(mr->reg_state, RDS_IB_REG_OVER);
		mr->needs_destroy = true;
	}
	rds_ib_reg_unlock_and_wake(queue);
	return state != RDS_IB_REG_IN_BATCH;
}

/* This is the @wait of struct rds_ib_mr_ops for a queued registration. Context: Process. */
void rds_ib_reg_wait(struct rds_ib_mr *mr, bool abandon)
{
	struct rds_ib_device *dev = mr->pool->dev;
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);

	spin_lock_bh(&queue->lock);
	rds_ib_reg_expedite(dev, mr->reg_seq);
	spin_unlock_bh(&queue->lock);
	wait_event(queue->sleepers, mr->ops->is_done(mr) || rds_ib_loopback_is_missing(dev));
	if (abandon) {
		while (!mr->ops->is_done(mr) && !rds_ib_reg_withdraw(queue, mr))
			wait_event(queue->sleepers,
				   READ_ONCE(mr->reg_state) != RDS_IB_REG_IN_BATCH);
	} else if (!list_empty(&queue->senders)) {
		wait_event_timeout(queue->sleepers, mr->ops->is_done(mr), CLAIM_WAIT);
	}
}

/* Set up the queue of a new device. Context: Any. */
void rds_ib_reg_queue_init(struct rds_ib_device *dev)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue(dev);

	spin_lock_init(&queue->lock);
	INIT_LIST_HEAD(&queue->queued);
	INIT_LIST_HEAD(&queue->posted);
	INIT_LIST_HEAD(&queue->waiters);
	INIT_LIST_HEAD(&queue->senders);
	init_waitqueue_head(&queue->sleepers);
	INIT_DELAYED_WORK(&queue->work, rds_ib_reg_worker);
}

/* Stop the worker, once the device's pools are closed. Context: Process; sleeps. */
void rds_ib_reg_queue_exit(struct rds_ib_device *dev)
{
	cancel_delayed_work_sync(&rds_ib_reg_queue(dev)->work);
}
