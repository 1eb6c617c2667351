// SPDX-License-Identifier: GPL-2.0
/*
 * Carrying a connection's messages from one QP to the next.
 *
 * When a QP has gone, its sender is suspended: what is known of each entry is noted, and
 * the connection keeps the queue. The next sender takes the queue over, learns from the
 * peer's hello what has arrived, and posts the rest. proto/ib_resume.c makes the decisions.
 *
 * The socket layer has its own retransmission, which drops every message that has an
 * operation. So the messages in the queue are hidden from it during a reset.
 */
#include "ib_tx_priv.h"

/* The messages of closed sockets wait this long after a reset for the peer to come back. */
#define ORPHAN_TIME	(60 * HZ)

/* Apply the peer's hello to the queue. Nothing but our hello has been posted on this QP. */
static void rds_ib_resume_judge_queue(struct rds_ib_tx *tx)
{
	struct rds_ib_session *session = &tx->ep->conn->session;
	struct rds_ib_queue *queue = &tx->queue;

	for (u32 count = queue->ring.head; count != queue->ring.tail; count++) {
		struct rds_ib_entry *entry = rds_ib_queue_at(queue, count);
		int status = rds_ib_resume_judge(session, &entry->progress,
						 rds_ib_msg_seq(entry->rm),
						 rds_ib_msg_has_ops(entry->rm));

		if (status != RDS_IB_POST_AGAIN) {
			rds_ib_entry_report(entry, status);
			rds_ib_entry_skip(entry, status);
		}
	}
	session->peer_restarted = false;
}

/* Give the connection's queue to a sender that is opening. cp_cm_lock is held too. */
void rds_ib_resume_take_queue(struct rds_ib_tx *tx)
{
	struct rds_ib_conn *ic = tx->ep->conn;
	struct rds_ib_queue *queue = &tx->queue;

	lockdep_assert_held(&ic->path->cp_cm_lock);
	swap(*queue, ic->txq->queue);
	tx->resumer.has_queue = true;
	for (u32 count = queue->ring.head; count != queue->ring.tail; count++) {
		struct rds_ib_entry *entry = rds_ib_queue_at(queue, count);

		rds_ib_cork_add(&tx->cork, rds_ib_msg_weight(entry->rm));
		/* The entry's number may be one from another device. */
		entry->reg_seq = rds_ib_reg_issued(tx->ep->dev);
	}
	if (tx->resumer.has_hello)
		rds_ib_resume_judge_queue(tx);
}

/**
 * rds_ib_tx_take_hello - learn who is at the other end of a new QP
 * @tx: the sender, which may not be open yet
 * @hello: what the peer has said; all zero for stock
 *
 * Context: Process or softirq, before the QP's first message is delivered. Takes the send lock.
 */
void rds_ib_tx_take_hello(struct rds_ib_tx *tx, const struct rds_ib_hello *hello)
{
	struct rds_ib_conn *ic = tx->ep->conn;

	spin_lock_bh(&tx->lock);
	/* A restarted peer counts from 1, and marks as retransmitted what it has tried before. */
	if (rds_ib_session_meet(&ic->session, hello))
		rds_ib_path_set_next_rx_seq(ic->path, 0);
	tx->resumer.has_hello = true;
	if (tx->resumer.has_queue)
		rds_ib_resume_judge_queue(tx);
	spin_unlock_bh(&tx->lock);
}

/* Return the count of the first entry from which on operations may be posted again. */
static u32 rds_ib_suspend_first_repeatable(const struct rds_ib_tx *tx, u32 end)
{
	const struct rds_ib_queue *queue = &tx->queue;

	if (!rds_ib_tx_peer_resumes(tx))
		return end;
	while (end != queue->finished &&
	       !rds_ib_atomic_may_have_run(&rds_ib_queue_at(queue, end - 1)->progress,
					   &tx->completer.failure, end - 1))
		end--;
	return end;
}

/* Report the unmapped operations of an entry, or keep them for the next QP. */
static void rds_ib_suspend_ops(struct rds_ib_tx *tx, u32 count, bool repeatable)
{
	struct rds_ib_entry *entry = rds_ib_queue_at(&tx->queue, count);
	struct rds_ib_progress *progress = &entry->progress;
	struct rds_ib_failure failure = tx->completer.failure;
	int status;

	/* For a peer that syncs, a silent operation succeeds only when its notice arrives. */
	if (rds_ib_tx_peer_syncs(tx) && rds_ib_msg_is_silent(entry->rm))
		failure.known = false;
	status = rds_ib_resume_suspend(progress, &failure, count, repeatable);
	if (status == RDS_IB_POST_AGAIN) {
		if (rds_ib_msg_return_ops(entry->rm, entry->notify))
			return;
		status = progress->ops == RDS_IB_OPS_NOT_RUN ? RDS_RDMA_CANCELED : RDS_RDMA_DROPPED;
	}
	rds_ib_entry_report(entry, status);
	if (status != RDS_RDMA_SUCCESS)
		rds_ib_entry_skip(entry, status);
}

static void rds_ib_suspend_entry(struct rds_ib_tx *tx, u32 count, bool repeatable)
{
	struct rds_ib_entry *entry = rds_ib_queue_at(&tx->queue, count);
	bool was_running = entry->running;

	/* Its operations may be over, and a peer that restarts must then not get its message. */
	entry->progress.was_sent |= entry->progress.posted;
	rds_ib_complete_unmap(tx, entry);
	if (was_running)
		rds_ib_suspend_ops(tx, count, repeatable);
	if (entry->skipped)
		rds_ib_entry_report(entry, entry->progress.status);
	if (entry->skipped ||
	    (entry->progress.ops == RDS_IB_OPS_OVER && rds_ib_msg_is_silent(entry->rm)))
		rds_ib_complete_without_ack(tx, entry);
}

static void rds_ib_suspend_queue(struct rds_ib_tx *tx)
{
	struct rds_ib_txq *txq = tx->ep->conn->txq;
	struct rds_ib_queue *queue = &tx->queue;
	/* The entry that starts next may be mapped, and a part of it posted. */
	u32 end = queue->started + (queue->started != queue->ring.tail);
	u32 repeatable;

	rds_ib_complete_messages(tx);
	repeatable = rds_ib_suspend_first_repeatable(tx, end);
	for (u32 count = queue->finished; count != end; count++)
		rds_ib_suspend_entry(tx, count, !rds_ib_ring_before(count, repeatable));
	rds_ib_complete_drop_acked(tx);
	rds_ib_queue_rewind(queue);
	swap(*queue, txq->queue);
	txq->suspended_at = jiffies;
}

/**
 * rds_ib_suspend - give a sender's queue back to its connection
 * @tx: a sender whose QP and receiving half are gone
 *
 * An endpoint that has taken the queue stays the connection's until its teardown is over,
 * so nobody else uses the connection's queue meanwhile.
 *
 * Context: The endpoint's teardown; may sleep. Takes the send lock.
 */
void rds_ib_suspend(struct rds_ib_tx *tx)
{
	u64 received = atomic64_read(&tx->ep->received_seq);
	struct rds_ib_conn *ic = tx->ep->conn;

	spin_lock_bh(&tx->lock);
	/* A replaced endpoint has received nothing, and must not touch the session. */
	if (received)
		ic->session.received = max(ic->session.received, received);
	if (tx->resumer.has_queue)
		rds_ib_suspend_queue(tx);
	spin_unlock_bh(&tx->lock);
	if (tx->resumer.has_queue)
		rds_ib_queue_reclaim(&ic->txq->queue);
}

/* Return an empty queue for a new connection, which kfree() frees; or NULL. Context: Any. */
struct rds_ib_txq *rds_ib_txq_alloc(gfp_t gfp)
{
	struct rds_ib_txq *txq = kzalloc(sizeof(*txq), gfp);

	if (txq)
		INIT_LIST_HEAD(&txq->hidden);
	return txq;
}

/* Tell whether the connection holds no message. Context: Any; without cp_cm_lock it is a hint. */
bool rds_ib_txq_is_empty(const struct rds_ib_conn *ic)
{
	return !READ_ONCE(ic->txq->queue.entries);
}

/* Tell whether it holds any but pongs, which nobody would ever cancel. Context: cp_cm_lock. */
bool rds_ib_txq_has_senders(const struct rds_ib_conn *ic)
{
	const struct rds_ib_queue *queue = &ic->txq->queue;

	for (u32 count = queue->ring.head; count != queue->ring.tail; count++)
		if (rds_ib_msg_owner(rds_ib_queue_at(queue, count)->rm) != RDS_IB_MSG_NO_SOCKET)
			return true;
	return false;
}

/* Hide the messages from the socket layer's reset. Context: conn_path_shutdown. */
void rds_ib_txq_hide(struct rds_ib_conn *ic)
{
	rds_ib_path_hide_sent(ic->path, &ic->txq->hidden);
}

/**
 * rds_ib_txq_sweep - put the messages that nobody wants sent any more
 * @ic: a connection that has no endpoint
 *
 * Context: A worker; may sleep. cp_cm_lock is held.
 */
void rds_ib_txq_sweep(struct rds_ib_conn *ic)
{
	bool too_late = !rds_ib_is_within(ic->txq->suspended_at, ORPHAN_TIME);
	struct rds_ib_queue *queue = &ic->txq->queue;

	lockdep_assert_held(&ic->path->cp_cm_lock);
	for (u32 count = queue->ring.head; count != queue->ring.tail; count++) {
		struct rds_ib_entry *entry = rds_ib_queue_at(queue, count);
		bool closed = rds_ib_msg_owner(entry->rm) == RDS_IB_MSG_CLOSED;

		/* Even an operation that is over keeps its pages pinned. */
		if (rds_ib_entry_is_unwanted(entry) ||
		    (closed && (too_late || rds_ib_msg_has_ops(entry->rm))))
			rds_ib_queue_put(queue, entry);
	}
	rds_ib_queue_rewind(queue);
	rds_ib_queue_reclaim(queue);
}

/* Leave all messages to rds_conn_destroy(), which must follow. Context: Module exit. */
void rds_ib_txq_purge(struct rds_ib_conn *ic)
{
	struct rds_ib_queue *queue = &ic->txq->queue;

	rds_ib_path_requeue(ic->path, &ic->txq->hidden);
	for (u32 count = queue->ring.head; count != queue->ring.tail; count++)
		rds_ib_queue_put(queue, rds_ib_queue_at(queue, count));
	rds_ib_queue_rewind(queue);
	rds_ib_queue_reclaim(queue);
}
