// SPDX-License-Identifier: GPL-2.0
/*
 * The end of a sent message.
 *
 * Once the device has finished with a message's operations, they are unmapped and reported.
 * So is its payload, unless that was copied. Only then does the socket layer see the peer's ack
 * for it. The other way round, the socket layer would report an operation that is still running.
 */
#include "ib_tx_priv.h"

/* Note that all work requests before the one counted @end have succeeded. */
void rds_ib_complete_wrs(struct rds_ib_tx *tx, u32 end)
{
	const struct rds_ib_mark *mark;

	if (end == tx->sq.ring.head)
		return;
	mark = rds_ib_sq_complete(&tx->sq, end);
	tx->queue.frames_done = mark->messages;
	tx->queue.ops_done = mark->ops;
	rds_ib_bounce_release(&tx->frame, mark->bounced);
	rds_ib_ops_release(&tx->ops, mark->read_mrs);
}

/* Return what a failed completion says of the operation itself, or 0 if only the QP has failed. */
static u8 rds_ib_op_status_of(enum ib_wc_status status)
{
	switch (status) {
	case IB_WC_REM_ACCESS_ERR:
		return RDS_RDMA_REMOTE_ERROR;
	case IB_WC_LOC_LEN_ERR:
	case IB_WC_LOC_QP_OP_ERR:
	case IB_WC_LOC_PROT_ERR:
	case IB_WC_LOC_ACCESS_ERR:
	case IB_WC_MW_BIND_ERR:
	case IB_WC_BAD_RESP_ERR:
	case IB_WC_REM_INV_REQ_ERR:
	case IB_WC_REM_OP_ERR:
		return RDS_RDMA_OTHER_ERROR;
	default:
		return 0;
	}
}

/* Learn what can be learnt from the QP's first failed completion, that of slot @index. */
void rds_ib_complete_note_failure(struct rds_ib_tx *tx, u32 index, enum ib_wc_status status)
{
	const struct rds_ib_slot *slot = &tx->sq.slots[index];
	const struct rds_ib_device *dev = tx->ep->dev;
	struct rds_ib_entry *entry;

	if (status == IB_WC_WR_FLUSH_ERR)
		return;
	entry = slot->is_op ? rds_ib_queue_at(&tx->queue, slot->entry) : NULL;
	if (entry)
		entry->progress.status = rds_ib_op_status_of(status);
	if (!rds_ib_device_has(dev, RDS_IB_CAP_END_TO_END))
		return;
	rds_ib_complete_wrs(tx, rds_ib_ring_count(&tx->sq.ring, index));
	tx->completer.failure = (struct rds_ib_failure){
		.known = true,
		.entry = entry ? slot->entry : slot->mark.ops,
		.write_refused = entry && status == IB_WC_REM_ACCESS_ERR &&
				 entry->rm->rdma.op_write,
	};
}

/* Unmap whatever is mapped of an entry that the device has finished with. */
void rds_ib_complete_unmap(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	struct rds_message *rm = entry->rm;

	if (rm->data.op_count)
		rds_ib_unmap_sg(tx->ep->dev->ib, rm->data.op_sg, rm->data.op_nents, DMA_TO_DEVICE,
				0);
	rm->data.op_count = 0;
	if (entry->running)
		rds_ib_ops_stop(tx, entry);
}

/*
 * Put an unmapped message that no ack will name. rds_ib_complete_drop_acked() must follow
 * before the send lock is dropped, or the socket layer's put could be the last.
 */
void rds_ib_complete_without_ack(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	rds_ib_path_waive_ack(tx->ep->conn->path, entry->rm);
	tx->completer.waived = true;
	rds_ib_queue_put(&tx->queue, entry);
}

static u64 rds_ib_complete_droppable_seq(const struct rds_ib_tx *tx)
{
	return min(tx->acks.acked_seq, tx->completer.finished_seq);
}

/* Have the socket layer drop the finished messages that are acked or need no ack. */
void rds_ib_complete_drop_acked(struct rds_ib_tx *tx)
{
	u64 seq = rds_ib_complete_droppable_seq(tx);
	struct rds_ib_queue *queue = &tx->queue;

	for (; queue->ring.head != queue->finished; queue->ring.head++) {
		struct rds_ib_entry *entry = rds_ib_queue_at(queue, queue->ring.head);

		if (entry->rm && rds_ib_msg_seq(entry->rm) > seq)
			break;
		if (entry->rm)
			rds_ib_queue_put(queue, entry);
	}
	rds_ib_path_drop_acked(tx->ep->conn->path, seq, tx->completer.waived);
	tx->completer.waived = false;
	tx->completer.dropped_seq = seq;
}

/* After a failure no completion says that a message is done, but its ack still does. */
static void rds_ib_complete_by_ack(struct rds_ib_tx *tx)
{
	struct rds_ib_queue *queue = &tx->queue;
	u32 count = queue->finished;

	while (count != queue->next &&
	       rds_ib_msg_seq(rds_ib_queue_at(queue, count)->rm) <= tx->acks.acked_seq)
		count++;
	if (rds_ib_ring_before(queue->frames_done, count))
		queue->frames_done = count;
	if (rds_ib_ring_before(queue->ops_done, count))
		queue->ops_done = count;
}

static bool rds_ib_complete_ops_are_over(const struct rds_ib_tx *tx, u32 count)
{
	const struct rds_message *rm = rds_ib_queue_at(&tx->queue, count)->rm;

	if (!rds_ib_msg_ends_with_frame(tx, rm))
		return rds_ib_ring_before(count, tx->queue.ops_done);
	return rds_ib_ring_before(count, tx->queue.frames_done) &&
	       (!rds_ib_msg_ends_at_ack(tx, rm) || rds_ib_msg_seq(rm) <= tx->acks.acked_seq);
}

/* Unmap and report, in order, the operations that are over. Their messages may still wait. */
static void rds_ib_complete_ops(struct rds_ib_tx *tx)
{
	struct rds_ib_queue *queue = &tx->queue;

	for (; rds_ib_ring_before(queue->reported, queue->plain_from); queue->reported++) {
		struct rds_ib_entry *entry = rds_ib_queue_at(queue, queue->reported);

		if (entry->running) {
			if (!rds_ib_complete_ops_are_over(tx, queue->reported))
				return;
			rds_ib_ops_stop(tx, entry);
		}
		rds_ib_entry_report(entry, entry->progress.status);
	}
	queue->reported = queue->started;
}

/* Unmap the messages that the device has finished with, and put those that need no ack. */
static void rds_ib_complete_frames(struct rds_ib_tx *tx)
{
	struct rds_ib_queue *queue = &tx->queue;

	for (; rds_ib_ring_before(queue->finished, queue->plain_from); queue->finished++) {
		struct rds_ib_entry *entry = rds_ib_queue_at(queue, queue->finished);

		if (queue->finished == queue->next || queue->finished == queue->reported ||
		    (entry->rm->data.op_count && !entry->skipped &&
		     !rds_ib_ring_before(queue->finished, queue->frames_done)))
			return;
		tx->completer.finished_seq = rds_ib_msg_seq(entry->rm);
		rds_ib_complete_unmap(tx, entry);
		if (entry->skipped || rds_ib_msg_is_silent(entry->rm))
			rds_ib_complete_without_ack(tx, entry);
	}
	queue->finished = queue->next;
	queue->plain_from = queue->next;
	tx->completer.finished_seq = tx->acks.sent_seq;
}

/* Unmap and report the messages that are done, and drop those that are acked as well. */
void rds_ib_complete_messages(struct rds_ib_tx *tx)
{
	lockdep_assert_held(&tx->lock);
	if (tx->state == RDS_IB_TX_DRAINED)
		rds_ib_complete_by_ack(tx);
	rds_ib_complete_ops(tx);
	rds_ib_complete_frames(tx);
	if (tx->completer.waived || rds_ib_complete_droppable_seq(tx) > tx->completer.dropped_seq)
		rds_ib_complete_drop_acked(tx);
}

/* If the peer's ack has overtaken a notification, note @waiter and return true. */
bool rds_ib_complete_park(struct rds_ib_tx *tx, struct rds_ib_waiter *waiter)
{
	const struct rds_ib_queue *queue = &tx->queue;
	bool parked = false;

	if (!tx->ops.awaited)
		return false;
	for (u32 count = queue->finished; count != queue->next; count++) {
		u64 seq = rds_ib_msg_seq(rds_ib_queue_at(queue, count)->rm);

		if (seq > tx->acks.acked_seq)
			break;
		tx->completer.waiter = waiter;
		tx->completer.waiter_seq = seq;
		parked = true;
	}
	return parked;
}

/* Return the parked waiter if its wait is over, for the caller to wake; or NULL. */
struct rds_ib_waiter *rds_ib_complete_take_waiter(struct rds_ib_tx *tx)
{
	struct rds_ib_waiter *waiter = tx->completer.waiter;

	if (!waiter || tx->completer.dropped_seq < tx->completer.waiter_seq)
		return NULL;
	tx->completer.waiter = NULL;
	return waiter;
}
