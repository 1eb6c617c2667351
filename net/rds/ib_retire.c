// SPDX-License-Identifier: GPL-2.0
/*
 * The end of a sent message: it is unmapped, its operations are reported, and
 * only then does the socket layer see the peer's ack for it. The other way
 * round, the socket layer would report an operation that is still running.
 *
 * This runs in kernel threads only. The last put of a message frees its region,
 * and in a system call that could wait for a completion that needs the send lock.
 */
#include "ib_retire.h"
#include "ib_stats.h"

/* In m_ack_seq, which is the transport's: the peer will never ack this message. */
#define NEEDS_NO_ACK	1

static void let_go(struct rds_ib_endpoint *ep, u8 status)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_entry *entry = rds_ib_entry_at(tx, tx->queue.head++);
	struct rds_message *rm = entry->rm;

	if (rm->data.op_count)
		rds_ib_unmap_sg(ep->dev->ib, rm->data.op_sg, rm->data.op_nents, DMA_TO_DEVICE);
	rm->data.op_count = 0;
	if (rds_ib_has_ops(rm))
		rds_ib_ops_finish(ep, entry, entry->status ?: status);
	tx->held_bytes -= rds_ib_payload_len(rm);
	tx->held_keys -= !!rm->m_rdma_cookie;
	rds_message_put(rm);
}

/*
 * A sender on another CPU may hold an acked message a little longer. It must not
 * hold the region with it, or a free would return with the key alive.
 */
static void detach_region(struct rds_message *rm)
{
	struct rds_mr *region = rm->rdma.op_rdma_mr;

	if (region && refcount_dec_not_one(&region->r_kref.refcount))
		rm->rdma.op_rdma_mr = NULL;
}

/* The socket layer drops each message for which this is true. */
static int take_ack(struct rds_message *rm, u64 ack)
{
	if (rds_ib_seq(rm) > ack && rm->m_ack_seq != NEEDS_NO_ACK)
		return false;
	detach_region(rm);
	return true;
}

static void release(struct rds_ib_endpoint *ep, u64 seq)
{
	rds_send_path_drop_acked(ep->conn->path, seq, take_ack);
	atomic64_set_release(&ep->tx.released_seq, seq);
	if (wq_has_sleeper(&ep->tx.released))
		wake_up(&ep->tx.released);
}

/**
 * rds_ib_retire - let go of the messages that the device has finished with
 * @ep: the endpoint
 *
 * Context: A kernel thread; may sleep. The send lock is held.
 */
void rds_ib_retire(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	bool unacked_ends = false;
	u64 seq;

	lockdep_assert_held(&tx->lock);
	while (tx->queue.head != tx->done) {
		struct rds_ib_entry *entry = rds_ib_entry_at(tx, tx->queue.head);
		struct rds_message *rm = entry->rm;

		if (!entry->refused && rds_ib_retires_on_ack(ep, rm) &&
		    rds_ib_seq(rm) > tx->acked_seq)
			break;
		if (entry->refused || rds_ib_is_silent(rm)) {
			rm->m_ack_seq = NEEDS_NO_ACK;
			unacked_ends = true;
		}
		tx->retired_seq = rds_ib_seq(rm);
		let_go(ep, RDS_RDMA_SUCCESS);
	}
	seq = min(tx->acked_seq, tx->retired_seq);
	if (unacked_ends || seq > atomic64_read(&tx->released_seq))
		release(ep, seq);
}

/**
 * rds_ib_retire_all - give back all messages of an endpoint whose QP is gone
 * @ep: the endpoint
 *
 * Operations are reported here and now: the socket layer would do so only after
 * a reconnect, and would leave their buffers marked as mapped.
 *
 * Context: A kernel thread; may sleep. Takes the send lock.
 */
void rds_ib_retire_all(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;

	mutex_lock(&tx->lock);
	rds_ib_retire(ep);
	while (rds_ib_ring_used(&tx->queue)) {
		const struct rds_message *rm = rds_ib_entry_at(tx, tx->queue.head)->rm;

		let_go(ep, rds_ib_seq(rm) <= tx->acked_seq ? RDS_RDMA_SUCCESS : RDS_RDMA_DROPPED);
	}
	if (tx->acked_seq)
		release(ep, tx->acked_seq);
	mutex_unlock(&tx->lock);
}

/**
 * rds_ib_retire_acked - apply the peer's ack
 * @ep: the endpoint
 * @ack: from a frame whose messages are delivered next
 *
 * A program that sees a reply may free the key of its request, and expect it to
 * die at once. So if the ack has overtaken that request's completion, wait.
 *
 * Context: A receive completion; may sleep. Takes the send lock.
 * Return: RDS_IB_OK, or how the peer broke the protocol.
 */
enum rds_ib_reason rds_ib_retire_acked(struct rds_ib_endpoint *ep, u64 ack)
{
	struct rds_ib_tx *tx = &ep->tx;
	bool valid, keys_held;

	rds_ib_count(ack_received);
	mutex_lock(&tx->lock);
	valid = ack <= tx->sent_seq;
	if (valid) {
		tx->acked_seq = ack;
		rds_ib_retire(ep);
	}
	keys_held = tx->held_keys;
	if (tx->stalled && ep->dev->iwarp)
		queue_work(rds_ib_wq, &tx->work);
	mutex_unlock(&tx->lock);
	if (!valid)
		return RDS_IB_BAD_ACK;
	if (keys_held)
		wait_event_idle(tx->released, atomic64_read_acquire(&tx->released_seq) >= ack ||
				rds_ib_endpoint_failed(ep));
	return RDS_IB_OK;
}
