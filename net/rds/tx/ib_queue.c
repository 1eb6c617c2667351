// SPDX-License-Identifier: GPL-2.0
/*
 * The storage of a connection's message queue.
 *
 * close() discards the messages that are still queued in the socket layer. So this queue
 * grows to take them all, and they are still sent. It outlives each QP, and keeps a
 * message until the peer has acked it.
 *
 * The send lock guards a sender's queue, and cp_cm_lock guards a connection's. The teardown
 * and module exit use the latter unlocked, since nobody else can then.
 */
#include "ib_tx_priv.h"

#define LEAST_ENTRIES	256U

/* Remove the slots before @end whose messages have been put. The others keep their order. */
static void rds_ib_queue_compact(struct rds_ib_queue *queue, u32 end)
{
	u32 first = end;

	for (u32 count = end; count != queue->ring.head; count--)
		if (rds_ib_queue_at(queue, count - 1)->rm)
			*rds_ib_queue_at(queue, --first) = *rds_ib_queue_at(queue, count - 1);
	queue->ring.head = first;
}

/* Tell whether the queue is larger than an idle connection needs. */
bool rds_ib_queue_has_grown(const struct rds_ib_queue *queue)
{
	return queue->ring.limit > LEAST_ENTRIES;
}

/* Make room for one more message. Return 0, or the larger size that the queue should have. */
u32 rds_ib_queue_prepare_grow(struct rds_ib_queue *queue)
{
	struct rds_ib_ring *ring = &queue->ring;

	if (rds_ib_ring_room(ring) || rds_ib_queue_is_full(queue))
		return 0;
	/* Silent operations leave gaps behind a message that waits for its ack. */
	rds_ib_queue_compact(queue, queue->finished);
	if (rds_ib_ring_room(ring) > ring->limit / 2 || ring->limit == RDS_IB_MOST_ENTRIES)
		return 0;
	return max(2 * ring->limit, LEAST_ENTRIES);
}

/* Compact a grown queue. Return the smaller size that is enough, or 0. */
u32 rds_ib_queue_prepare_shrink(struct rds_ib_queue *queue)
{
	if (!rds_ib_queue_has_grown(queue))
		return 0;
	rds_ib_queue_compact(queue, queue->finished);
	return rds_ib_ring_used(&queue->ring) < LEAST_ENTRIES / 2 ? LEAST_ENTRIES : 0;
}

/* Move to an array of @size @entries, if that leaves room. Return the array to free. */
struct rds_ib_entry *rds_ib_queue_move(struct rds_ib_queue *queue, struct rds_ib_entry *entries,
				       u32 size)
{
	if (rds_ib_ring_used(&queue->ring) >= size)
		return entries;
	for (u32 count = queue->ring.head; count != queue->ring.tail; count++)
		entries[count & (size - 1)] = *rds_ib_queue_at(queue, count);
	swap(queue->entries, entries);
	queue->ring.limit = size;
	queue->ring.mask = size - 1;
	return entries;
}

/* Return the messages for rds_ib_msg_put_deferred(), which the caller must call unlocked. */
struct rds_message *rds_ib_queue_take_deferred(struct rds_ib_queue *queue)
{
	struct rds_message *deferred = queue->deferred;

	queue->deferred = NULL;
	return deferred;
}

/* Have all remaining entries wait to be posted. None may be mapped. */
void rds_ib_queue_rewind(struct rds_ib_queue *queue)
{
	rds_ib_queue_compact(queue, queue->ring.tail);
	queue->finished = queue->ring.head;
	queue->next = queue->ring.head;
	queue->started = queue->ring.head;
	queue->reported = queue->ring.head;
	queue->frames_done = queue->ring.head;
	queue->ops_done = queue->ring.head;
	queue->plain_from = queue->ring.head;
}

/* Free what a rewound queue no longer needs, which is all if it is empty. Context: May sleep. */
void rds_ib_queue_reclaim(struct rds_ib_queue *queue)
{
	rds_ib_msg_put_deferred(rds_ib_queue_take_deferred(queue));
	if (rds_ib_ring_used(&queue->ring))
		return;
	kvfree(queue->entries);
	*queue = (struct rds_ib_queue){};
}

/* Have the sender pass over an entry, and later report its operations with @status. */
void rds_ib_entry_skip(struct rds_ib_entry *entry, int status)
{
	entry->skipped = true;
	entry->progress.status = status;
}

/* Report the operations of an unmapped entry, unless that has been done or it has none. */
void rds_ib_entry_report(struct rds_ib_entry *entry, int status)
{
	if (entry->progress.ops == RDS_IB_OPS_OVER)
		return;
	entry->progress.ops = RDS_IB_OPS_OVER;
	rds_ib_msg_report_ops(entry->rm, entry->notify, status);
}
