// SPDX-License-Identifier: GPL-2.0
/*
 * The end of a sent message: it is unmapped, its operations are reported, and
 * only then does the socket layer see the peer's ack for it. The other way
 * round, the socket layer would report an operation that is still running.
 *
 * Context of everything here: A kernel thread, as for rds_ib_queue_put(). The
 * send lock is held, except where it is said to be taken.
 */
#include "ib_notify.h"
#include "ib_retire.h"
#include "ib_stats.h"

/* In m_ack_seq, which is the transport's: the peer will never ack this message. */
#define NEEDS_NO_ACK	1

/* Unmap whatever is mapped of an entry that the device has finished with. */
void rds_ib_entry_unmap(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry)
{
	struct rds_message *rm = entry->rm;

	if (rm->data.op_count)
		rds_ib_unmap_sg(ep->dev->ib, rm->data.op_sg, rm->data.op_nents, DMA_TO_DEVICE);
	rm->data.op_count = 0;
	if (entry->running)
		rds_ib_ops_stop(ep, entry);
}

/* Give back an unmapped message that no ack will name. rds_ib_retire_release() must follow. */
void rds_ib_retire_unacked(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry)
{
	struct rds_conn_path *path = ep->conn->path;
	struct rds_message *rm = entry->rm;
	unsigned long flags;

	rm->m_ack_seq = NEEDS_NO_ACK;
	/* The socket layer drops messages from the head of this list only. */
	spin_lock_irqsave(&path->cp_lock, flags);
	if (test_bit(RDS_MSG_ON_CONN, &rm->m_flags))
		list_move(&rm->m_conn_item, &path->cp_retrans);
	spin_unlock_irqrestore(&path->cp_lock, flags);
	rds_ib_queue_put(&ep->tx.queue, entry);
}

/* The socket layer drops each message for which this is true. */
static int is_released(struct rds_message *rm, u64 ack)
{
	return rds_ib_seq(rm) <= ack || rm->m_ack_seq == NEEDS_NO_ACK;
}

static u64 releasable_seq(const struct rds_ib_tx *tx)
{
	return min(tx->acked_seq, tx->retired_seq);
}

/* Have the socket layer drop the messages that are retired, and acked or in need of no ack. */
void rds_ib_retire_release(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_queue *queue = &tx->queue;
	u64 seq = releasable_seq(tx);

	for (; queue->ring.head != queue->retired; queue->ring.head++) {
		struct rds_ib_entry *entry = rds_ib_entry_at(queue, queue->ring.head);

		if (entry->rm && rds_ib_seq(entry->rm) > seq)
			break;
		if (entry->rm)
			rds_ib_queue_put(queue, entry);
	}
	rds_send_path_drop_acked(ep->conn->path, seq, is_released);
	atomic64_set_release(&tx->released_seq, seq);
	if (wq_has_sleeper(&tx->released))
		wake_up(&tx->released);
}

/* After a failure no completion says so any more, but the ack does. */
static void finish_acked(struct rds_ib_tx *tx)
{
	struct rds_ib_queue *queue = &tx->queue;

	while (queue->done != queue->next &&
	       rds_ib_seq(rds_ib_entry_at(queue, queue->done)->rm) <= tx->acked_seq)
		queue->done++;
}

/* Let go of the messages that the device has finished with. */
void rds_ib_retire(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_queue *queue = &tx->queue;
	bool unacked_ends = false;

	lockdep_assert_held(&tx->lock);
	if (tx->drained)
		finish_acked(tx);
	for (; queue->retired != queue->done; queue->retired++) {
		struct rds_ib_entry *entry = rds_ib_entry_at(queue, queue->retired);
		u64 seq = rds_ib_seq(entry->rm);

		if (rds_ib_retires_on_ack(ep, entry) && seq > tx->acked_seq)
			break;
		tx->retired_seq = seq;
		rds_ib_entry_unmap(ep, entry);
		if (entry->ops != RDS_IB_OPS_OVER)
			rds_ib_notify(entry, entry->status);
		if (entry->skipped || rds_ib_is_silent(entry->rm)) {
			rds_ib_retire_unacked(ep, entry);
			unacked_ends = true;
		}
	}
	if (unacked_ends || releasable_seq(tx) > atomic64_read(&tx->released_seq))
		rds_ib_retire_release(ep);
}

/* Return the last message that the ack names and that has not retired, or 0. */
static u64 last_overtaken(const struct rds_ib_tx *tx)
{
	const struct rds_ib_queue *queue = &tx->queue;
	u64 last = 0;

	for (u32 count = queue->retired; count != queue->next; count++) {
		u64 seq = rds_ib_seq(rds_ib_entry_at(queue, count)->rm);

		if (seq > tx->acked_seq)
			break;
		last = seq;
	}
	return last;
}

/**
 * rds_ib_retire_acked - apply the peer's ack
 * @ep: the endpoint
 * @ack: from a frame whose messages are delivered next
 *
 * A program expects an operation's notification before the peer's answer to it.
 * So if the ack has overtaken the operation's completion, wait for that, or for
 * the drain of a failed QP.
 *
 * Context: A receive completion; may sleep. Takes the send lock.
 * Return: RDS_IB_OK, or how the peer broke the protocol.
 */
enum rds_ib_reason rds_ib_retire_acked(struct rds_ib_endpoint *ep, u64 ack)
{
	struct rds_ib_tx *tx = &ep->tx;
	u64 overtaken = 0;
	bool valid;

	rds_ib_count(ack_received);
	mutex_lock(&tx->lock);
	valid = ack <= tx->sent_seq;
	if (valid) {
		tx->acked_seq = ack;
		rds_ib_retire(ep);
	}
	if (tx->ops.awaited)
		overtaken = last_overtaken(tx);
	if (tx->stalled)
		queue_work(rds_ib_wq, &tx->work);
	mutex_unlock(&tx->lock);
	if (!valid)
		return RDS_IB_BAD_ACK;
	if (overtaken)
		wait_event_idle(tx->released,
				atomic64_read_acquire(&tx->released_seq) >= overtaken);
	return RDS_IB_OK;
}
