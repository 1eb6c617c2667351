// SPDX-License-Identifier: GPL-2.0
/*
 * Carrying a connection's messages from one QP to the next.
 *
 * When a QP has gone, its queue is suspended: what is known of each entry is
 * noted, and the connection keeps the queue. The next endpoint takes it over, learns
 * from the peer's hello what has arrived, and posts the rest.
 *
 * The socket layer has its own way, which drops every message that has an
 * operation. So it is not allowed to see the messages that the queue holds.
 *
 * A READ or WRITE that may have run is posted again if its message has not
 * arrived, since the peer's program cannot have acted on it then. That needs a peer
 * which says so, and no later atomic that may have run, which could have handed
 * the memory to someone else. Otherwise the operation is reported as dropped.
 */
#include "ib_notify.h"
#include "ib_resume.h"
#include "ib_retire.h"

/* For so long after a reset the messages of closed sockets wait for the peer. */
#define ORPHAN_TIME	(60 * HZ)

/* Settle an entry that an earlier QP has had. The sender passes over it, and it retires. */
static void settle(struct rds_ib_entry *entry, int status)
{
	if (entry->ops != RDS_IB_OPS_OVER)
		rds_ib_notify(entry, status);
	entry->skipped = true;
}

/* Apply what the peer has said. Nothing has been posted on this QP but the hello. */
static void resume(struct rds_ib_endpoint *ep)
{
	struct rds_ib_queue *queue = &ep->tx.queue;
	struct rds_ib_conn *ic = ep->conn;

	for (u32 count = queue->ring.head; count != queue->ring.tail; count++) {
		struct rds_ib_entry *entry = rds_ib_entry_at(queue, count);

		if (!entry->was_sent)
			continue;
		if (rds_ib_seq(entry->rm) <= ep->tx.peer_received)
			settle(entry, RDS_RDMA_SUCCESS);
		/* Its key named memory that is gone, and may now name other memory. */
		else if (ic->peer_restarted && rds_ib_has_ops(entry->rm))
			settle(entry, RDS_RDMA_DROPPED);
	}
	ic->peer_restarted = false;
}

/**
 * rds_ib_resume_take_queue - give the connection's queue to an endpoint that is coming up
 * @ep: the endpoint
 *
 * Context: A kernel thread. cp_cm_lock and the send lock are held.
 */
void rds_ib_resume_take_queue(struct rds_ib_endpoint *ep)
{
	struct rds_ib_queue *queue = &ep->tx.queue;
	struct rds_ib_conn *ic = ep->conn;
	struct rds_ib_tx *tx = &ep->tx;

	lockdep_assert_held(&ic->path->cp_cm_lock);
	spin_lock_irq(&ic->path->cp_lock);
	list_splice_init(&ic->hidden, &ic->path->cp_retrans);
	spin_unlock_irq(&ic->path->cp_lock);

	swap(*queue, ic->queue);
	tx->has_queue = true;
	tx->sq.mark.entries = queue->next;
	for (u32 count = queue->ring.head; count != queue->ring.tail; count++) {
		struct rds_ib_entry *entry = rds_ib_entry_at(queue, count);

		tx->backlog += rds_ib_weight(entry->rm);
		/* Its ticket may be one of another device. */
		entry->ticket = rds_ib_frmr_issued(ep->dev);
	}
	if (tx->has_met)
		resume(ep);
}

/**
 * rds_ib_resume_meet - learn who is at the other end of a new QP
 * @ep: the endpoint
 * @hello: what the peer has said; all zero for stock
 *
 * Context: A kernel thread, before the QP's first message is delivered. Takes the send lock.
 */
void rds_ib_resume_meet(struct rds_ib_endpoint *ep, const struct rds_ib_hello *hello)
{
	struct rds_ib_conn *ic = ep->conn;
	struct rds_ib_tx *tx = &ep->tx;

	mutex_lock(&tx->lock);
	/* It counts from 1 again, and marks as retransmitted whatever it tried to send before. */
	if (ic->peer_incarnation != hello->incarnation) {
		ic->peer_incarnation = hello->incarnation;
		ic->peer_restarted = true;
		ic->received = 0;
		ic->path->cp_next_rx_seq = 0;
	}
	if (hello->peer_incarnation == ic->incarnation)
		tx->peer_received = hello->received;
	tx->has_met = true;
	if (tx->has_queue)
		resume(ep);
	mutex_unlock(&tx->lock);
}

static bool precedes(u32 count, u32 other)
{
	return (s32)(count - other) < 0;
}

/* May the device have run a part of this entry's operations on the QP that has gone? */
static bool may_have_run(const struct rds_ib_tx *tx, u32 count)
{
	/* A peer that refuses a request has run no later one, unless that was a READ's retry. */
	return rds_ib_entry_at(&tx->queue, count)->posted &&
	       !(tx->refused && precedes(tx->ops_done, count));
}

/* Return the count of the first entry from which on operations may be posted again. */
static u32 first_repeatable(const struct rds_ib_endpoint *ep, u32 end)
{
	const struct rds_ib_queue *queue = &ep->tx.queue;

	if (!rds_ib_peer_resumes(ep))
		return end;
	while (end != queue->retired &&
	       !(rds_ib_entry_at(queue, end - 1)->atomic_posted && may_have_run(&ep->tx, end - 1)))
		end--;
	return end;
}

/* Note how far an entry's running operations have got. Return false if they have failed. */
static bool suspend_ops(struct rds_ib_tx *tx, u32 count, bool repeatable)
{
	struct rds_ib_entry *entry = rds_ib_entry_at(&tx->queue, count);

	/* A key that was passed outside RDS can overtake its registration. The verdict tells. */
	if (entry->status == RDS_RDMA_REMOTE_ERROR && repeatable && !entry->was_refused) {
		entry->was_refused = true;
		entry->status = RDS_RDMA_SUCCESS;
	}
	if (entry->status || (tx->ops_known && precedes(count, tx->ops_done))) {
		rds_ib_notify(entry, entry->status);
		return !entry->status;
	}
	if (may_have_run(tx, count))
		entry->ops = RDS_IB_OPS_MAY_HAVE_RUN;
	if (entry->ops == RDS_IB_OPS_MAY_HAVE_RUN && !repeatable) {
		rds_ib_notify(entry, RDS_RDMA_DROPPED);
		return false;
	}
	/* It may be what has ended the QP, or share a dead key with that. */
	entry->check_key |= entry->posted;
	entry->posted = false;
	entry->atomic_posted = false;
	if (rds_ib_notify_hand_back(entry))
		return true;
	rds_ib_notify(entry, entry->ops == RDS_IB_OPS_NOT_RUN ? RDS_RDMA_CANCELED :
								 RDS_RDMA_DROPPED);
	return false;
}

static void suspend_entry(struct rds_ib_endpoint *ep, u32 count, bool repeatable)
{
	struct rds_ib_entry *entry = rds_ib_entry_at(&ep->tx.queue, count);
	bool was_running = entry->running;

	entry->was_sent |= entry->posted;
	rds_ib_entry_unmap(ep, entry);
	if (was_running && !suspend_ops(&ep->tx, count, repeatable))
		entry->skipped = true;
	if (entry->skipped)
		settle(entry, entry->status);
	if (entry->skipped || (entry->ops == RDS_IB_OPS_OVER && rds_ib_is_silent(entry->rm)))
		rds_ib_retire_unacked(ep, entry);
}

static void suspend_locked(struct rds_ib_endpoint *ep)
{
	struct rds_ib_queue *queue = &ep->tx.queue;
	struct rds_ib_conn *ic = ep->conn;
	/* The next entry may be mapped, and a part of it posted. */
	u32 end = queue->next + (queue->next != queue->ring.tail);
	u32 repeatable;

	rds_ib_retire(ep);
	repeatable = first_repeatable(ep, end);
	for (u32 count = queue->retired; count != end; count++)
		suspend_entry(ep, count, !precedes(count, repeatable));
	rds_ib_retire_release(ep);
	rds_ib_queue_rewind(queue);
	swap(*queue, ic->queue);
	ic->suspended_at = jiffies;
}

/**
 * rds_ib_suspend - give an endpoint's queue back to its connection
 * @ep: an endpoint whose QP and receiving half are gone
 *
 * Context: The endpoint's stop; may sleep. Takes the send lock.
 */
void rds_ib_suspend(struct rds_ib_endpoint *ep)
{
	u64 received = atomic64_read(&ep->tx.ack);

	mutex_lock(&ep->tx.lock);
	if (received > READ_ONCE(ep->conn->received))
		WRITE_ONCE(ep->conn->received, received);
	if (ep->tx.has_queue)
		suspend_locked(ep);
	mutex_unlock(&ep->tx.lock);
}

/**
 * rds_ib_suspend_hide - keep the queue's messages from the socket layer's reset
 * @ic: a connection whose endpoint has stopped
 *
 * A cancel still finds them, since it does not care which list they are on.
 *
 * Context: conn_path_shutdown.
 */
void rds_ib_suspend_hide(struct rds_ib_conn *ic)
{
	struct rds_conn_path *path = ic->path;
	struct rds_message *untaken = path->cp_xmit_rm;

	spin_lock_irq(&path->cp_lock);
	if (untaken && test_bit(RDS_MSG_ON_CONN, &untaken->m_flags))
		list_move(&untaken->m_conn_item, &path->cp_send_queue);
	list_splice_tail_init(&path->cp_retrans, &ic->hidden);
	spin_unlock_irq(&path->cp_lock);
}

/**
 * rds_ib_suspend_sweep - let go of the messages that nobody wants sent any more
 * @ic: a connection that has no endpoint
 *
 * Context: A kernel thread; may sleep. cp_cm_lock is held.
 */
void rds_ib_suspend_sweep(struct rds_ib_conn *ic)
{
	bool too_late = !rds_ib_is_within(ic->suspended_at, ORPHAN_TIME);
	struct rds_ib_queue *queue = &ic->queue;

	lockdep_assert_held(&ic->path->cp_cm_lock);
	for (u32 count = queue->ring.head; count != queue->ring.tail; count++) {
		struct rds_ib_entry *entry = rds_ib_entry_at(queue, count);

		if (too_late ? rds_ib_left_socket(entry->rm) : rds_ib_entry_is_unwanted(entry))
			rds_ib_queue_put(queue, entry);
	}
	rds_ib_queue_rewind(queue);
}

/* Leave all messages to the socket layer, which destroys the connection next. Context: Unload. */
void rds_ib_suspend_end(struct rds_ib_conn *ic)
{
	struct rds_ib_queue *queue = &ic->queue;

	list_splice_init(&ic->hidden, &ic->path->cp_send_queue);
	for (u32 count = queue->ring.head; count != queue->ring.tail; count++)
		rds_ib_queue_put(queue, rds_ib_entry_at(queue, count));
	rds_ib_queue_rewind(queue);
}
