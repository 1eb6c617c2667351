// SPDX-License-Identifier: GPL-2.0
/*
 * The queues of pipelined registrations, one for each shard of a device, and the barrier
 * that messages wait at.
 *
 * Each registration gets its device's next number. A message notes the last number issued,
 * and is posted only when all registrations up to that one have completed or stand before
 * it on its own send queue. So a key works wherever RDS carries it: on any connection of
 * the device, and even inside a payload.
 *
 * A connection whose send queue is empty claims the waiting REG_MRs. Otherwise they are
 * posted on the shard's loopback QP, and their completion resumes the waiting senders. Either
 * way a REG_MR never stands behind a request that needs a peer. It completes at once whatever
 * peers do, and no retransmission repeats it. Any number of batches run side by side.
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
#define NONE			S64_MAX

static struct rds_ib_reg_queue *rds_ib_reg_queue_of(const struct rds_ib_mr *mr)
{
	return &rds_ib_mr_device(mr->pool->dev)->regs[mr->shard->index];
}

static struct rds_ib_mr *rds_ib_reg_first(struct rds_ib_reg_queue *queue)
{
	lockdep_assert_held(&queue->lock);
	return list_first_entry_or_null(&queue->queued, struct rds_ib_mr, reg_node);
}

/* Once its registration is over, the MR may be reused or freed at any moment. */
static void rds_ib_reg_set_state(struct rds_ib_mr *mr, enum rds_ib_reg_state state)
{
	/* Pairs with rds_ib_frmr_is_done(). */
	smp_store_release(&mr->reg_state, state);
}

/* Return the lowest number that is outstanding in @queue, but for the batch @except; or NONE. */
static u64 rds_ib_reg_find_oldest(struct rds_ib_reg_queue *queue,
				  const struct rds_ib_reg_batch *except)
{
	struct rds_ib_mr *first = rds_ib_reg_first(queue);
	u64 oldest = first ? first->reg_seq : NONE;
	struct rds_ib_reg_batch *batch;

	list_for_each_entry(batch, &queue->posted, node)
		if (batch != except)
			return min(oldest, batch->first);
	return oldest;
}

static void rds_ib_reg_publish(struct rds_ib_reg_queue *queue)
{
	atomic64_set_release(&queue->oldest, rds_ib_reg_find_oldest(queue, NULL));
}

/* The posted batches are kept in order. Only a batch with a replay can come late. */
static void rds_ib_reg_insert_batch(struct rds_ib_reg_queue *queue, struct rds_ib_reg_batch *batch)
{
	struct rds_ib_reg_batch *earlier;
	struct list_head *place = &queue->posted;

	list_for_each_entry_reverse(earlier, &queue->posted, node) {
		if (earlier->first < batch->first)
			break;
		place = &earlier->node;
	}
	list_add_tail(&batch->node, place);
}

/*
 * Fill @batch from the front of a queue that is not empty. A REG_MR that is being replayed
 * goes alone, since it fails if it has run before.
 */
static void rds_ib_reg_fill_batch(struct rds_ib_reg_queue *queue, struct rds_ib_reg_batch *batch,
				  u32 most)
{
	struct rds_ib_mr *mr = rds_ib_reg_first(queue);
	struct ib_send_wr **link = &batch->head;

	*batch = (struct rds_ib_reg_batch){
		.queue = queue,
		.mrs = LIST_HEAD_INIT(batch->mrs),
		.first = mr->reg_seq,
	};
	if (mr->needs_destroy)
		most = 1;
	do {
		list_move_tail(&mr->reg_node, &batch->mrs);
		rds_ib_reg_set_state(mr, RDS_IB_REG_IN_BATCH);
		batch->tail = &mr->reg.wr;
		*link = batch->tail;
		link = &batch->tail->next;
	} while (++batch->count < most && (mr = rds_ib_reg_first(queue)) && !mr->needs_destroy);
	*link = NULL;
	rds_ib_reg_insert_batch(queue, batch);
}

/* The batch may be part of its first MR, so it is finished with before any MR is. */
static void rds_ib_reg_empty_batch(struct rds_ib_reg_batch *batch, struct list_head *mrs)
{
	batch->count = 0;
	list_del(&batch->node);
	list_splice(&batch->mrs, mrs);
}

/* Put the MRs of a batch back at the front of its queue, unless they are stillborn. */
static void rds_ib_reg_unfill_batch(struct rds_ib_reg_batch *batch)
{
	struct rds_ib_reg_queue *queue = batch->queue;
	struct rds_ib_mr *mr, *next;
	LIST_HEAD(mrs);

	rds_ib_reg_empty_batch(batch, &mrs);
	list_for_each_entry_safe_reverse(mr, next, &mrs, reg_node) {
		list_del(&mr->reg_node);
		if (!mr->stillborn)
			list_add(&mr->reg_node, &queue->queued);
		rds_ib_reg_set_state(mr, mr->stillborn ? RDS_IB_REG_OVER : RDS_IB_REG_QUEUED);
	}
}

static void rds_ib_reg_end_batch(struct rds_ib_reg_batch *batch)
{
	struct rds_ib_reg_queue *queue = batch->queue;
	struct rds_ib_mr *mr, *next;
	LIST_HEAD(mrs);

	rds_ib_reg_empty_batch(batch, &mrs);
	list_for_each_entry_safe(mr, next, &mrs, reg_node)
		rds_ib_reg_set_state(mr, RDS_IB_REG_OVER);
	rds_ib_reg_publish(queue);
}

static struct rds_ib_sender *rds_ib_reg_take_waiter(struct rds_ib_reg_queue *queue)
{
	struct rds_ib_sender *sender;

	spin_lock_bh(&queue->lock);
	sender = list_first_entry_or_null(&queue->waiters, struct rds_ib_sender, waiter.node);
	if (sender && sender->reg_seq < atomic64_read(&queue->oldest)) {
		list_del(&sender->waiter.node);
		/* Pairs with rds_ib_reg_await(), which may now link the sender elsewhere. */
		smp_store_release(&sender->queue, NULL);
	} else {
		sender = NULL;
	}
	spin_unlock_bh(&queue->lock);
	return sender;
}

/**
 * rds_ib_reg_wake - resume those who wait for registrations that are now over
 * @queue: from rds_ib_reg_complete()
 *
 * Context: Process or softirq, with no spinlock held. Takes send locks.
 */
void rds_ib_reg_wake(struct rds_ib_reg_queue *queue)
{
	struct rds_ib_sender *sender;

	if (wq_has_sleeper(&queue->sleepers))
		wake_up_all(&queue->sleepers);
	rcu_read_lock();
	while (!list_empty(&queue->waiters) && (sender = rds_ib_reg_take_waiter(queue)))
		sender->waiter.wake(&sender->waiter);
	rcu_read_unlock();
}

/**
 * rds_ib_reg_complete - note that a batch's registrations are over
 * @batch: the batch; it is unused afterwards, and its MRs may be gone
 *
 * Context: Process or softirq. Takes the queue's lock.
 * Return: the batch's queue, which the caller must pass to rds_ib_reg_wake().
 */
struct rds_ib_reg_queue *rds_ib_reg_complete(struct rds_ib_reg_batch *batch)
{
	struct rds_ib_reg_queue *queue = batch->queue;

	spin_lock_bh(&queue->lock);
	rds_ib_reg_end_batch(batch);
	spin_unlock_bh(&queue->lock);
	return queue;
}

static void rds_ib_reg_leave_to_worker(struct rds_ib_reg_queue *queue)
{
	mod_delayed_work(rds_ib_wq, &queue->work, 0);
}

static void rds_ib_reg_loopback_done(struct rds_ib_loopback_req *req, int err)
{
	struct rds_ib_reg_batch *batch = &container_of(req, struct rds_ib_mr, req)->batch;
	struct rds_ib_reg_queue *queue = batch->queue;

	if (!err) {
		rds_ib_reg_wake(rds_ib_reg_complete(batch));
		return;
	}
	spin_lock_bh(&queue->lock);
	batch->failed = true;
	rds_ib_reg_leave_to_worker(queue);
	spin_unlock_bh(&queue->lock);
}

/* Post all that is queued on the loopback QP. Return false if the worker has to take over. */
static bool rds_ib_reg_post_queued(struct rds_ib_reg_queue *queue)
{
	struct rds_ib_device *dev = queue->loop->dev;
	struct rds_ib_mr *mr;
	int ret = 0;

	while (!ret && (mr = rds_ib_reg_first(queue))) {
		ret = -EBUSY;
		if (rds_ib_loopback_is_missing(dev) || mr->needs_destroy)
			break;
		rds_ib_reg_fill_batch(queue, &mr->batch, rds_ib_loopback_depth(dev) / 2);
		mr->req.done = rds_ib_reg_loopback_done;
		mr->req.length = mr->batch.count;
		ret = rds_ib_loopback_post(queue->loop, mr->batch.head, &mr->req);
		if (ret == -EBUSY)
			rds_ib_reg_unfill_batch(&mr->batch);
		else if (ret)
			mr->batch.failed = true;
	}
	if (ret)
		rds_ib_reg_leave_to_worker(queue);
	return !ret;
}

/* Post the REG_MR of @mr if it is queued. Return false if that takes a worker. Context: Process. */
bool rds_ib_reg_post(struct rds_ib_mr *mr)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue_of(mr);
	bool posted;

	spin_lock_bh(&queue->lock);
	posted = mr->reg_state != RDS_IB_REG_QUEUED || rds_ib_reg_post_queued(queue);
	spin_unlock_bh(&queue->lock);
	return posted;
}

/**
 * rds_ib_reg_claim - take one shard's next registrations, to post them on an empty send queue
 * @dev: that queue's device
 * @batch: an unused batch, which receives them
 * @most: how many fit
 *
 * The caller must end the batch with rds_ib_reg_complete() or rds_ib_reg_replay().
 *
 * Context: Softirq, or BHs off. Takes the queues' locks.
 * Return: whether there are any.
 */
bool rds_ib_reg_claim(struct rds_ib_device *dev, struct rds_ib_reg_batch *batch, u32 most)
{
	struct rds_ib_reg_queue *queues = rds_ib_mr_device(dev)->regs;
	u32 nr_shards = rds_ib_nr_shards(), mine = rds_ib_my_shard();

	for (u32 i = 0; i < nr_shards && !batch->count; i++) {
		struct rds_ib_reg_queue *queue = &queues[(mine + i) % nr_shards];

		if (list_empty(&queue->queued))
			continue;
		spin_lock(&queue->lock);
		if (rds_ib_reg_first(queue))
			rds_ib_reg_fill_batch(queue, batch, most);
		spin_unlock(&queue->lock);
	}
	rds_ib_count_n(frmr_pipelined, batch->count);
	return batch->count;
}

static int rds_ib_reg_compare(void *unused, const struct list_head *a, const struct list_head *b)
{
	return list_entry(a, struct rds_ib_mr, reg_node)->reg_seq >
	       list_entry(b, struct rds_ib_mr, reg_node)->reg_seq;
}

/* Leave the MRs of a batch to a connection. The batch is unused afterwards. */
static void rds_ib_reg_requeue(struct rds_ib_reg_batch *batch)
{
	struct rds_ib_reg_queue *queue = batch->queue;

	spin_lock_bh(&queue->lock);
	rds_ib_reg_unfill_batch(batch);
	list_sort(NULL, &queue->queued, rds_ib_reg_compare);
	rds_ib_reg_publish(queue);
	rds_ib_reg_leave_to_worker(queue);
	spin_unlock_bh(&queue->lock);
	rds_ib_reg_wake(queue);
}

/**
 * rds_ib_reg_replay - have the keys of a failed batch brought to life
 * @batch: a batch whose send queue has been drained; it is unused afterwards
 *
 * Context: Process; sleeps.
 */
void rds_ib_reg_replay(struct rds_ib_reg_batch *batch)
{
	bool by_connection = rds_ib_loopback_is_missing(batch->queue->loop->dev);
	int pauses = REPLAY_PAUSES;
	struct rds_ib_mr *mr;

	/* The device refuses a replay if the key is valid already. */
	if (batch->refused && list_first_entry(&batch->mrs, typeof(*mr), reg_node)->needs_destroy) {
		rds_ib_reg_wake(rds_ib_reg_complete(batch));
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
		rds_ib_reg_requeue(batch);
	else
		rds_ib_reg_wake(rds_ib_reg_complete(batch));
}

/* Replay one batch that the loopback QP has failed. Return false if there is none. */
static bool rds_ib_reg_replay_failed(struct rds_ib_reg_queue *queue)
{
	struct rds_ib_reg_batch *batch, *failed = NULL;

	spin_lock_bh(&queue->lock);
	list_for_each_entry_reverse(batch, &queue->posted, node)
		if (batch->failed)
			failed = batch;
	spin_unlock_bh(&queue->lock);
	if (!failed)
		return false;
	rds_ib_loopback_settle(queue->loop);
	rds_ib_reg_replay(failed);
	return true;
}

/* Run the next batch on the loopback QP, which this builds if need be. Return false if none. */
static bool rds_ib_reg_run_queued(struct rds_ib_reg_queue *queue)
{
	struct rds_ib_device *dev = queue->loop->dev;
	struct rds_ib_reg_batch batch = {};
	int ret;

	spin_lock_bh(&queue->lock);
	if (rds_ib_reg_first(queue) && !rds_ib_loopback_is_missing(dev))
		rds_ib_reg_fill_batch(queue, &batch, rds_ib_loopback_depth(dev));
	spin_unlock_bh(&queue->lock);
	if (!batch.count)
		return false;
	ret = rds_ib_loopback_run(queue->loop, batch.head);
	if (ret == -EOPNOTSUPP)
		rds_ib_reg_requeue(&batch);
	else if (ret)
		rds_ib_reg_replay(&batch);
	else
		rds_ib_reg_wake(rds_ib_reg_complete(&batch));
	return true;
}

static void rds_ib_reg_worker(struct work_struct *work)
{
	struct rds_ib_reg_queue *queue = container_of(work, struct rds_ib_reg_queue, work.work);
	struct rds_ib_device *dev = queue->loop->dev;

	while (rds_ib_reg_replay_failed(queue) || rds_ib_reg_run_queued(queue))
		cond_resched();
	if (list_empty(&queue->queued))
		return;
	/*
	 * Ask the next sender to claim the queue. If it is not idle, another is asked a tick later.
	 * With no sender, look again in a while, as the loopback QP may be back.
	 */
	if (rds_ib_loopback_is_missing(dev) && !rds_ib_senders_wake_next(dev))
		queue_delayed_work(rds_ib_wq, &queue->work, HZ);
	else
		queue_delayed_work(rds_ib_wq, &queue->work, 1);
	/* They may have gone to sleep before the loopback QP was found missing. */
	wake_up_all(&queue->sleepers);
}

/* Have the workers look at all that is queued on a device. Context: Any. */
void rds_ib_reg_hurry(struct rds_ib_device *dev)
{
	struct rds_ib_reg_queue *queue;

	rds_ib_for_each_reg_queue(queue, dev)
		if (!list_empty(&queue->queued))
			rds_ib_reg_leave_to_worker(queue);
}

/* The waiters are kept in the order of their numbers. */
static void rds_ib_reg_add_waiter(struct rds_ib_reg_queue *queue, struct rds_ib_sender *sender,
				  u64 reg_seq)
{
	struct list_head *place = &queue->waiters;
	struct rds_ib_sender *earlier;

	list_for_each_entry_reverse(earlier, &queue->waiters, waiter.node) {
		if (earlier->reg_seq <= reg_seq)
			break;
		place = &earlier->waiter.node;
	}
	list_add_tail(&sender->waiter.node, place);
	sender->reg_seq = reg_seq;
	WRITE_ONCE(sender->queue, queue);
}

/* Have @queue's registrations up to @reg_seq done soon. Return the oldest that is not over. */
static u64 rds_ib_reg_await_queue(struct rds_ib_reg_queue *queue, struct rds_ib_sender *sender,
				  u64 reg_seq, const struct rds_ib_reg_batch *own)
{
	struct rds_ib_mr *first;
	u64 oldest;

	spin_lock(&queue->lock);
	first = rds_ib_reg_first(queue);
	/* Without a loopback QP the sender claims them itself, once its queue is empty. */
	if (first && first->reg_seq <= reg_seq && !rds_ib_loopback_is_missing(queue->loop->dev))
		rds_ib_reg_post_queued(queue);
	oldest = rds_ib_reg_find_oldest(queue, own);
	/* Pairs with rds_ib_reg_take_waiter(). */
	if (oldest <= reg_seq && !smp_load_acquire(&sender->queue))
		rds_ib_reg_add_waiter(queue, sender, reg_seq);
	spin_unlock(&queue->lock);
	return oldest;
}

/**
 * rds_ib_reg_await - have the registrations up to a number done soon
 * @dev: their device
 * @sender: is woken when more of them are over, unless they all are
 * @reg_seq: the number
 * @own: the batch on the sender's own send queue, which counts as over
 *
 * Context: The sender's send lock is held. Takes the queues' locks.
 * Return: the number up to which all registrations are over.
 */
u64 rds_ib_reg_await(struct rds_ib_device *dev, struct rds_ib_sender *sender, u64 reg_seq,
		     const struct rds_ib_reg_batch *own)
{
	u64 over = rds_ib_reg_issued(dev);
	struct rds_ib_reg_queue *queue;

	rds_ib_for_each_reg_queue(queue, dev) {
		/* Pairs with rds_ib_reg_publish(). */
		u64 oldest = atomic64_read_acquire(&queue->oldest);

		if (oldest <= reg_seq)
			oldest = rds_ib_reg_await_queue(queue, sender, reg_seq, own);
		over = min(over, oldest - 1);
	}
	return over;
}

/* Take a sender that pushes no more off the list of waiters that it is on. Context: Process. */
void rds_ib_reg_forget(struct rds_ib_sender *sender)
{
	struct rds_ib_reg_queue *queue = READ_ONCE(sender->queue);

	if (!queue)
		return;
	spin_lock_bh(&queue->lock);
	if (sender->queue)
		list_del(&sender->waiter.node);
	WRITE_ONCE(sender->queue, NULL);
	spin_unlock_bh(&queue->lock);
}

/* Give the REG_MR of a mapped MR the next number, and queue it. Context: Process. */
void rds_ib_reg_enqueue(struct rds_ib_mr *mr)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue_of(mr);
	struct rds_ib_device *dev = mr->pool->dev;
	bool was_empty;

	spin_lock_bh(&queue->lock);
	/* Whoever sees the new number must find the queue busy. The increment is a full barrier. */
	was_empty = atomic64_read(&queue->oldest) == NONE;
	if (was_empty)
		atomic64_set(&queue->oldest, 0);
	mr->reg_seq = atomic64_inc_return(&rds_ib_mr_device(dev)->issued);
	if (was_empty)
		atomic64_set(&queue->oldest, mr->reg_seq);
	rds_ib_reg_set_state(mr, RDS_IB_REG_QUEUED);
	list_add_tail(&mr->reg_node, &queue->queued);
	spin_unlock_bh(&queue->lock);
	/* The key's message may be held up while the program passes the key some other way. */
	if (rds_ib_device_has(dev, RDS_IB_QUIRK_COSTLY_POSTS))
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
		mr->needs_destroy = true;
		rds_ib_reg_set_state(mr, RDS_IB_REG_OVER);
		rds_ib_reg_publish(queue);
	}
	spin_unlock_bh(&queue->lock);
	rds_ib_reg_wake(queue);
	return state != RDS_IB_REG_IN_BATCH;
}

/* This is the @wait of struct rds_ib_mr_ops for a queued registration. Context: Process. */
void rds_ib_reg_wait(struct rds_ib_mr *mr, bool abandon)
{
	struct rds_ib_reg_queue *queue = rds_ib_reg_queue_of(mr);
	struct rds_ib_device *dev = mr->pool->dev;

	rds_ib_reg_post(mr);
	wait_event(queue->sleepers, mr->ops->is_done(mr) || rds_ib_loopback_is_missing(dev));
	if (abandon) {
		while (!mr->ops->is_done(mr) && !rds_ib_reg_withdraw(queue, mr))
			wait_event(queue->sleepers,
				   READ_ONCE(mr->reg_state) != RDS_IB_REG_IN_BATCH);
	} else if (rds_ib_senders_exist(dev)) {
		wait_event_timeout(queue->sleepers, mr->ops->is_done(mr), CLAIM_WAIT);
	}
}

/* Set up the queues of a new device. Context: Any. */
void rds_ib_reg_queue_init(struct rds_ib_device *dev)
{
	struct rds_ib_loopback *loop = dev->loopbacks;
	struct rds_ib_reg_queue *queue;

	rds_ib_for_each_reg_queue(queue, dev) {
		queue->loop = loop++;
		spin_lock_init(&queue->lock);
		INIT_LIST_HEAD(&queue->queued);
		INIT_LIST_HEAD(&queue->posted);
		INIT_LIST_HEAD(&queue->waiters);
		atomic64_set(&queue->oldest, NONE);
		init_waitqueue_head(&queue->sleepers);
		INIT_DELAYED_WORK(&queue->work, rds_ib_reg_worker);
	}
}

/* Stop the workers, once the device's pools are closed. Context: Process; sleeps. */
void rds_ib_reg_queue_exit(struct rds_ib_device *dev)
{
	struct rds_ib_reg_queue *queue;

	rds_ib_for_each_reg_queue(queue, dev)
		cancel_delayed_work_sync(&queue->work);
}
