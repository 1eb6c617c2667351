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
/* A closed socket has no send buffer that would limit its messages, so these limits do. */
#define MOST_ENTRIES	SZ_64K
#define MOST_BYTES	SZ_64M

/* Remove the slots before @end whose messages have been put. The others keep their order. */
static void rds_ib_queue_compact(struct rds_ib_queue *queue, u32 end)
{
	u32 first = end;

	for (u32 count = end; count != queue->ring.head; count--)
		if (rds_ib_queue_at(queue, count - 1)->rm)
			*rds_ib_queue_at(queue, --first) = *rds_ib_queue_at(queue, count - 1);
	queue->ring.head = first;
}

/* Tell whether the queue is at one of its limits. */
bool rds_ib_queue_is_full(const struct rds_ib_queue *queue)
{
	return queue->bytes >= MOST_BYTES || queue->ring.tail - queue->finished >= MOST_ENTRIES / 2;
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
	if (rds_ib_ring_room(ring) > ring->limit / 2 || ring->limit == MOST_ENTRIES)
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

/* Append a message, and take a reference on it. Return NULL if there is no room. */
struct rds_ib_entry *rds_ib_queue_add(struct rds_ib_queue *queue, struct rds_message *rm)
{
	struct rds_ib_entry *entry;

	if (rds_ib_queue_is_full(queue) || !rds_ib_ring_room(&queue->ring))
		return NULL;
	rds_message_addref(rm);
	queue->bytes += rds_ib_msg_len(rm);
	entry = rds_ib_queue_at(queue, queue->ring.tail++);
	*entry = (struct rds_ib_entry){
		.rm = rm,
		.progress.ops = rds_ib_msg_has_ops(rm) ? RDS_IB_OPS_NOT_RUN : RDS_IB_OPS_OVER,
	};
	return entry;
}

/* Put the message of an unmapped entry. Unless the entry is finished, a rewind must follow. */
void rds_ib_queue_put(struct rds_ib_queue *queue, struct rds_ib_entry *entry)
{
	queue->bytes -= rds_ib_msg_len(entry->rm);
	rds_ib_msg_put_atomic(entry->rm, &queue->deferred);
	entry->rm = NULL;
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
	queue->done = queue->ring.head;
	queue->next = queue->ring.head;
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

/*
 * Tell whether nothing more of an entry should be posted. A cancel ends any message. A
 * close ends operations and keys, whose memory the program has given up, but plain
 * messages still go.
 */
bool rds_ib_entry_is_unwanted(const struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;

	switch (rds_ib_msg_owner(rm)) {
	case RDS_IB_MSG_CANCELED:
		return true;
	case RDS_IB_MSG_CLOSED:
		return rds_ib_msg_has_ops(rm) || rm->m_rdma_cookie;
	default:
		return false;
	}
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
