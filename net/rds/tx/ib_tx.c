// SPDX-License-Identifier: GPL-2.0
/*
 * The sending half of an endpoint: its state, and the events that drive it.
 *
 * ib_xmit.c puts the socket layer's messages into the sender's queue. ib_start.c posts their
 * operations and ib_push.c their frames: at once while few are in flight, and otherwise at
 * the next completion or credit. ib_complete.c finishes them. None of that sleeps, and none
 * of it goes through rds_send_xmit(), which fails while another CPU is sending.
 *
 * When the QP fails, the sender stops posting and is drained. ib_suspend.c then gives the
 * queue back to the connection, from which the next endpoint's sender takes it.
 */
#include <linux/sched/clock.h>

#include "ib_tx_priv.h"

/* Move the sender on, unless it has reached that state or a later one already. */
static void rds_ib_tx_set_state(struct rds_ib_tx *tx, enum rds_ib_tx_state state)
{
	static const char *const names[] = {
		[RDS_IB_TX_LIVE] = "live",
		[RDS_IB_TX_DRAINING] = "draining",
		[RDS_IB_TX_ERROR] = "error",
		[RDS_IB_TX_DRAINED] = "drained",
	};

	lockdep_assert_held(&tx->lock);
	if (tx->state >= state)
		return;
	WRITE_ONCE(tx->state, state);
	trace_rds_ib_tx_state(tx->ep->conn->id, names[state]);
}

static void rds_ib_tx_fail(struct rds_ib_tx *tx, enum rds_ib_tx_state state,
			   enum rds_ib_reason reason)
{
	rds_ib_tx_set_state(tx, state);
	rds_ib_endpoint_fail(tx->ep, reason);
}

/* Both timers run for as long as a completion takes, plus up to @slack_ns. */
static void rds_ib_tx_start_timer(struct rds_ib_tx *tx, struct rds_ib_tx_timer *timer, u64 slack_ns)
{
	if (timer->armed)
		return;
	timer->armed = true;
	hrtimer_start_range_ns(&timer->timer, tx->cork.latency_ns, slack_ns, HRTIMER_MODE_REL_SOFT);
}

/* If the handler is already waiting for the send lock, it finds the timer disarmed. */
static void rds_ib_tx_stop_timer(struct rds_ib_tx_timer *timer)
{
	if (!timer->armed)
		return;
	timer->armed = false;
	hrtimer_try_to_cancel(&timer->timer);
}

/* Bound the wait for the rest of a burst. The sender is live. */
void rds_ib_tx_start_cork_timer(struct rds_ib_tx *tx)
{
	rds_ib_tx_start_timer(tx, &tx->cork_timer, 0);
}

/* Have the worker run. After the drain, rds_ib_tx_release() does its work instead. */
void rds_ib_tx_schedule(struct rds_ib_tx *tx)
{
	if (tx->state < RDS_IB_TX_DRAINED)
		queue_work(rds_ib_wq, &tx->work);
}

/* Note that the socket layer has a message for which there was no room. */
void rds_ib_tx_note_refused(struct rds_ib_tx *tx)
{
	tx->refused_xmit = true;
}

/* Post whatever is due and has room. The cork may let more messages go than @minimum. */
void rds_ib_tx_push(struct rds_ib_tx *tx, enum rds_ib_push minimum)
{
	bool was_idle = rds_ib_sq_is_idle(&tx->sq);

	lockdep_assert_held(&tx->lock);
	if (!rds_ib_tx_is_live(tx) || rds_ib_endpoint_failed(tx->ep))
		return;
	if (rds_ib_push_has_work(tx))
		rds_ib_push_frames(tx, minimum);
	if (tx->sq.broken) {
		rds_ib_tx_fail(tx, RDS_IB_TX_DRAINING, RDS_IB_POST_FAILED);
		return;
	}
	if (was_idle && !rds_ib_sq_is_idle(&tx->sq))
		rds_ib_cork_posted(&tx->cork, local_clock());

	/* The timers are dealt with after the post, which they would delay. */
	if (!rds_ib_queue_has_unposted(&tx->queue)) {
		rds_ib_cork_set_burst(&tx->cork, false);
		rds_ib_tx_stop_timer(&tx->cork_timer);
	}
	/* A timer that can wait for the next tick needs no interrupt of its own programmed. */
	if (tx->acks.state == RDS_IB_ACK_DELAYED)
		rds_ib_tx_start_timer(tx, &tx->ack_timer, tx->acks.replies_come ? TICK_NSEC : 0);
	else
		rds_ib_tx_stop_timer(&tx->ack_timer);
	rds_ib_keepalive_arm(tx);
}

/* Post the registrations that the send queue has just claimed. */
void rds_ib_tx_post_regs(struct rds_ib_tx *tx)
{
	rds_ib_sq_post(&tx->sq);
	if (tx->sq.broken)
		rds_ib_tx_fail(tx, RDS_IB_TX_DRAINING, RDS_IB_POST_FAILED);
}

/* Finish the messages that are done, and leave to the worker what follows from it and may sleep. */
static void rds_ib_tx_finish_messages(struct rds_ib_tx *tx)
{
	rds_ib_complete_messages(tx);
	if (tx->refused_xmit && rds_ib_tx_is_live(tx) && !rds_ib_queue_is_full(&tx->queue)) {
		tx->refused_xmit = false;
		tx->xmit_due = true;
	}
	if (tx->xmit_due || tx->queue.deferred)
		rds_ib_tx_schedule(tx);
}

static void rds_ib_tx_advance(struct rds_ib_tx *tx, enum rds_ib_push mode)
{
	rds_ib_tx_push(tx, mode);
	rds_ib_tx_finish_messages(tx);
	if (tx->starter.awaits_ops)
		rds_ib_tx_push(tx, mode);
}

/* The receive lock comes before the send lock, so a parked receiver is woken outside the latter. */
static void rds_ib_tx_unlock_and_wake(struct rds_ib_tx *tx)
	__releases(&tx->lock)
{
	struct rds_ib_waiter *waiter = rds_ib_complete_take_waiter(tx);

	rcu_read_lock();
	spin_unlock_bh(&tx->lock);
	if (waiter)
		waiter->wake(waiter);
	rcu_read_unlock();
}

static void rds_ib_tx_worker(struct work_struct *work)
{
	struct rds_ib_tx *tx = container_of(work, struct rds_ib_tx, work);
	struct rds_message *deferred;
	bool xmit;

	spin_lock_bh(&tx->lock);
	/* These are taken first, or rds_ib_tx_advance() would queue this work again for them. */
	deferred = rds_ib_queue_take_deferred(&tx->queue);
	xmit = tx->xmit_due;
	tx->xmit_due = false;
	rds_ib_tx_advance(tx, RDS_IB_PUSH_NONE);
	rds_ib_tx_unlock_and_wake(tx);
	if (xmit)
		rds_ib_path_xmit(tx->ep->conn->path);
	rds_ib_msg_put_deferred(deferred);
}

static enum hrtimer_restart rds_ib_tx_cork_timeout(struct hrtimer *timer)
{
	struct rds_ib_tx *tx = container_of(timer, struct rds_ib_tx, cork_timer.timer);

	spin_lock(&tx->lock);
	if (tx->cork_timer.armed) {
		tx->cork_timer.armed = false;
		rds_ib_cork_set_burst(&tx->cork, false);
		rds_ib_tx_push(tx, RDS_IB_PUSH_NONE);
	}
	spin_unlock(&tx->lock);
	return HRTIMER_NORESTART;
}

static enum hrtimer_restart rds_ib_tx_ack_timeout(struct hrtimer *timer)
{
	struct rds_ib_tx *tx = container_of(timer, struct rds_ib_tx, ack_timer.timer);

	spin_lock(&tx->lock);
	if (tx->ack_timer.armed) {
		tx->ack_timer.armed = false;
		rds_ib_ack_timer_expired(&tx->acks);
		rds_ib_tx_push(tx, RDS_IB_PUSH_NONE);
	}
	spin_unlock(&tx->lock);
	return HRTIMER_NORESTART;
}

static enum ib_wc_status rds_ib_tx_status_of(const struct rds_ib_tx *tx, const struct ib_wc *wc)
{
	if (wc->status == IB_WC_LOC_QP_OP_ERR &&
	    rds_ib_device_has(tx->ep->dev, RDS_IB_QUIRK_FLUSH_AS_OP_ERROR))
		return IB_WC_WR_FLUSH_ERR;
	return wc->status;
}

static void rds_ib_tx_take_completion(struct rds_ib_tx *tx, const struct ib_wc *wc)
{
	u32 index = rds_ib_wc_index(wc);

	if (wc->status != IB_WC_SUCCESS) {
		enum ib_wc_status status = rds_ib_tx_status_of(tx, wc);

		if (tx->state < RDS_IB_TX_ERROR)
			rds_ib_complete_note_failure(tx, index, status);
		rds_ib_tx_fail(tx, RDS_IB_TX_ERROR, rds_ib_reason_of(status));
	} else if (tx->state < RDS_IB_TX_ERROR) {
		rds_ib_complete_wrs(tx, rds_ib_ring_count(&tx->sq.ring, index) + 1);
	}
}

static void rds_ib_tx_send_done(void *context, struct ib_wc *wcs, u32 count)
{
	struct rds_ib_tx *tx = context;

	rds_ib_count_n(tx_cq_event, count);
	spin_lock_bh(&tx->lock);
	if (tx->state == RDS_IB_TX_DRAINED) {
		spin_unlock_bh(&tx->lock);
		return;
	}
	for (u32 i = 0; i < count; i++)
		rds_ib_tx_take_completion(tx, &wcs[i]);
	rds_ib_cork_completed(&tx->cork, local_clock());
	rds_ib_ack_send_completed(&tx->acks);
	/*
	 * Every completion pushes the corked messages. Waiting for an empty send queue
	 * would delay the end of a stream until all that is in flight has completed.
	 */
	rds_ib_tx_advance(tx, RDS_IB_PUSH_ALL);
	rds_ib_tx_unlock_and_wake(tx);
}

static void rds_ib_tx_regs_done(void *context, struct ib_wc *wcs, u32 count)
{
	struct rds_ib_reg_queue *advanced = NULL;
	struct rds_ib_tx *tx = context;

	spin_lock(&tx->lock);
	for (const struct ib_wc *wc = wcs; wc < wcs + count; wc++) {
		if (wc->status != IB_WC_SUCCESS) {
			if (wc->status != IB_WC_WR_FLUSH_ERR && tx->state < RDS_IB_TX_DRAINED)
				tx->sq.regs.refused = true;
			rds_ib_tx_fail(tx, RDS_IB_TX_ERROR, rds_ib_reason_of(wc->status));
		} else if (rds_ib_wc_index(wc) == RDS_IB_MR_LAST && tx->state < RDS_IB_TX_ERROR) {
			advanced = rds_ib_reg_complete(&tx->sq.regs);
		}
	}
	/* If other requests follow the REG_MRs, their completion makes the next push. */
	if (rds_ib_sq_is_idle(&tx->sq))
		rds_ib_tx_push(tx, RDS_IB_PUSH_NONE);
	spin_unlock(&tx->lock);
	if (advanced)
		rds_ib_reg_wake(advanced);
}

/* The registrations that a message was waiting for are over. */
static void rds_ib_tx_pass_barrier(struct rds_ib_waiter *waiter)
{
	struct rds_ib_tx *tx = container_of(waiter, struct rds_ib_tx, starter.sender.waiter);

	spin_lock_bh(&tx->lock);
	rds_ib_tx_push(tx, RDS_IB_PUSH_ALL);
	spin_unlock_bh(&tx->lock);
}

/**
 * rds_ib_tx_take_ack - apply the peer's ack
 * @tx: the sender
 * @ack: from a frame whose messages are delivered next
 * @waiter: is woken when they may be, if they have to wait
 * @parked: receives whether they have to
 *
 * A program expects an operation's notification before the peer's answer to it. So if the
 * ack has overtaken the operation's completion, the frame waits for that completion, or
 * for the drain of a failed QP.
 *
 * Context: Under rx->lock. Takes the send lock.
 * Return: RDS_IB_OK, or how the peer broke the protocol.
 */
enum rds_ib_reason rds_ib_tx_take_ack(struct rds_ib_tx *tx, u64 ack, struct rds_ib_waiter *waiter,
				      bool *parked)
{
	enum rds_ib_reason reason;

	rds_ib_count(ack_received);
	spin_lock(&tx->lock);
	reason = rds_ib_ack_receive(&tx->acks, ack);
	if (!reason) {
		if (ack == tx->acks.sent_seq && tx->queue.next == tx->queue.started)
			rds_ib_sq_note_arrived(&tx->sq);
		rds_ib_tx_finish_messages(tx);
		*parked = rds_ib_complete_park(tx, waiter);
	}
	spin_unlock(&tx->lock);
	return reason;
}

/* Start flow control with @window receives posted. Context: Process. Takes the send lock. */
void rds_ib_tx_init_credits(struct rds_ib_tx *tx, u32 window)
{
	spin_lock_bh(&tx->lock);
	rds_ib_credits_init(&tx->credits, window, !tx->ep->passive);
	spin_unlock_bh(&tx->lock);
}

/**
 * rds_ib_tx_take_update - act on what the receiving half has learnt
 * @tx: the sender
 * @update: what it has learnt
 *
 * Context: Under rx->lock. Takes the send lock.
 * Return: RDS_IB_OK, or how the peer broke the protocol.
 */
enum rds_ib_reason rds_ib_tx_take_update(struct rds_ib_tx *tx,
					 const struct rds_ib_rx_update *update)
{
	enum rds_ib_reason reason;

	spin_lock(&tx->lock);
	reason = rds_ib_push_take_update(tx, update);
	if (update->has_flow_control && !rds_ib_credits_add(&tx->credits, update->credits))
		reason = RDS_IB_BAD_CREDIT;
	rds_ib_credits_owe(&tx->credits, update->posted, update->window);
	rds_ib_ack_request(&tx->acks, update->ack_delayed, RDS_IB_ACK_DELAYED);
	rds_ib_ack_request(&tx->acks, update->ack_soon, RDS_IB_ACK_SOON);
	if (update->probed)
		rds_ib_ack_probed(&tx->acks);
	tx->rx_starved = update->starved;
	/* The socket layer would send the pong only at the next tick. */
	if (update->pinged) {
		tx->xmit_due = true;
		rds_ib_tx_schedule(tx);
	}
	if (!reason)
		rds_ib_tx_push(tx, RDS_IB_PUSH_NONE);
	spin_unlock(&tx->lock);
	return reason;
}

/**
 * rds_ib_tx_resize_queue - move a live sender's messages to an array of another size
 * @tx: the sender
 * @size: the new size, a power of two; nothing happens if the messages no longer fit
 *
 * Context: Process; may sleep. Takes the send lock.
 * Return: false if there is no memory.
 */
bool rds_ib_tx_resize_queue(struct rds_ib_tx *tx, u32 size)
{
	struct rds_ib_entry *entries;

	entries = kvmalloc_array(size, sizeof(*entries), GFP_KERNEL | __GFP_NOWARN);
	if (!entries)
		return false;
	spin_lock_bh(&tx->lock);
	if (rds_ib_tx_is_live(tx))
		entries = rds_ib_queue_move(&tx->queue, entries, size);
	spin_unlock_bh(&tx->lock);
	kvfree(entries);
	return true;
}

/* Context: Process, under RCU. Takes the send lock. */
void rds_ib_tx_get_info(struct rds_ib_tx *tx, struct rds_ib_tx_info *info)
{
	spin_lock_bh(&tx->lock);
	*info = (struct rds_ib_tx_info){
		.credits = tx->credits.have,
		.peer_window = tx->credits.peer_window,
		.paused = tx->builder.peer_pauses,
		.pausing = tx->builder.pause,
		.messages = rds_ib_ring_used(&tx->queue.ring),
		.max_messages = tx->queue.ring.limit,
		.wrs = tx->sq.signalled - tx->sq.ring.head,
		.max_wrs = tx->sq.ring.limit,
		.bounce_bytes = rds_ib_bounce_size(&tx->frame),
	};
	spin_unlock_bh(&tx->lock);
}

/* Return a sender that has no queues yet, or NULL. Context: Process; may sleep. */
struct rds_ib_tx *rds_ib_tx_alloc(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = kzalloc(sizeof(*tx), GFP_KERNEL);

	if (!tx)
		return NULL;
	spin_lock_init(&tx->lock);
	tx->ep = ep;
	INIT_WORK(&tx->work, rds_ib_tx_worker);
	hrtimer_setup(&tx->cork_timer.timer, rds_ib_tx_cork_timeout, CLOCK_MONOTONIC,
		      HRTIMER_MODE_REL_SOFT);
	hrtimer_setup(&tx->ack_timer.timer, rds_ib_tx_ack_timeout, CLOCK_MONOTONIC,
		      HRTIMER_MODE_REL_SOFT);
	INIT_LIST_HEAD(&tx->starter.sender.node);
	tx->starter.sender.waiter.wake = rds_ib_tx_pass_barrier;
	tx->starter.sender.work = &tx->work;
	rds_ib_keepalive_init(tx);
	return tx;
}

/**
 * rds_ib_tx_build - allocate all that comes before the QP
 * @tx: the sender of an endpoint that has its device
 * @ranges: receives the CQ's ranges for sends and for MRs
 * @cap: receives the sizes of the send queue
 *
 * Context: Process; may sleep.
 * Return: 0 or an errno. rds_ib_tx_release() undoes it either way.
 */
int rds_ib_tx_build(struct rds_ib_tx *tx, struct rds_ib_wr_range *ranges, struct ib_qp_cap *cap)
{
	struct rds_ib_device *dev = tx->ep->dev;
	int ret;

	tx->corks_bursts = rds_ib_device_has(dev, RDS_IB_QUIRK_COSTLY_POSTS);
	ret = rds_ib_sq_init(&tx->sq, tx->ep) ?: rds_ib_frame_init(&tx->frame, dev) ?:
	      rds_ib_ops_init(&tx->ops, dev);
	ranges[RDS_IB_WR_SEND] =
		(struct rds_ib_wr_range){ rds_ib_ring_size(&tx->sq.ring), rds_ib_tx_send_done, tx };
	ranges[RDS_IB_WR_MR] = (struct rds_ib_wr_range){ RDS_IB_MR_IDS, rds_ib_tx_regs_done, tx };
	/* The drain marker needs one more. */
	cap->max_send_wr = tx->sq.ring.limit + 1;
	cap->max_send_sge = tx->sq.max_sge;
	return ret;
}

/* Start sending on an established QP. Context: Under cp_cm_lock. Takes the send lock. */
void rds_ib_tx_open(struct rds_ib_tx *tx, u32 peer_chunks)
{
	struct rds_ib_conn *ic = tx->ep->conn;

	rds_ib_path_restore_sent(ic->path, &ic->txq->hidden);
	spin_lock_bh(&tx->lock);
	rds_ib_frame_set_limit(&tx->frame, peer_chunks);
	rds_ib_resume_take_queue(tx);
	rds_ib_push_open(tx);
	rds_ib_tx_set_state(tx, RDS_IB_TX_LIVE);
	rds_ib_tx_push(tx, RDS_IB_PUSH_NONE);
	spin_unlock_bh(&tx->lock);
}

/* Post nothing more, and take no more messages. Context: Process; sleeps. */
void rds_ib_tx_close(struct rds_ib_tx *tx)
{
	spin_lock_bh(&tx->lock);
	rds_ib_tx_set_state(tx, RDS_IB_TX_DRAINING);
	spin_unlock_bh(&tx->lock);
	hrtimer_cancel(&tx->cork_timer.timer);
	hrtimer_cancel(&tx->ack_timer.timer);
	cancel_delayed_work_sync(&tx->keepalive.work);
	if (tx->ep->dev)
		rds_ib_senders_remove(tx->ep->dev, &tx->starter.sender);
}

/* Note that a closed sender's QP has stopped, and save its keys. Context: Process; sleeps. */
void rds_ib_tx_drained(struct rds_ib_tx *tx)
{
	spin_lock_bh(&tx->lock);
	rds_ib_tx_set_state(tx, RDS_IB_TX_DRAINED);
	/* A frame may be parked until an acked operation has been reported. */
	rds_ib_complete_messages(tx);
	rds_ib_tx_unlock_and_wake(tx);
	if (tx->sq.regs.count)
		rds_ib_reg_replay(&tx->sq.regs);
}

/**
 * rds_ib_tx_release - give the messages back to the connection, and free the queues
 * @tx: a closed sender, whose QP and receiving half are gone
 *
 * Context: Process; sleeps.
 */
void rds_ib_tx_release(struct rds_ib_tx *tx)
{
	cancel_work_sync(&tx->work);
	/* The keys of the READ MRs let the peer write into the messages' buffers. */
	rds_ib_ops_exit(&tx->ops);
	rds_ib_suspend(tx);
	rds_ib_frame_exit(&tx->frame);
	rds_ib_sq_exit(&tx->sq);
}

/* Free a released sender, whose endpoint can no longer be found. Context: Any. */
void rds_ib_tx_free(struct rds_ib_tx *tx)
{
	kfree_rcu(tx, rcu);
}
