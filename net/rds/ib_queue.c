// SPDX-License-Identifier: GPL-2.0
/*
 * The storage of a connection's message queue.
 *
 * A close discards the messages that the socket layer still has, so the queue
 * grows to take them all. It outlives each QP, and keeps a message until the peer
 * has acked it.
 *
 * The caller of everything here has the queue to itself, and may sleep.
 */
#include <linux/sizes.h>

#include "ib_queue.h"

#define LEAST_ENTRIES	256U
/* Closed sockets have no send buffer that would limit their messages, so these do. */
#define MOST_ENTRIES	SZ_64K
#define MOST_BYTES	SZ_64M

/* Remove the places before @end whose messages were given back. The others keep their order. */
static void close_gaps(struct rds_ib_queue *queue, u32 end)
{
	u32 first = end;

	for (u32 count = end; count != queue->ring.head; count--)
		if (rds_ib_entry_at(queue, count - 1)->rm)
			*rds_ib_entry_at(queue, --first) = *rds_ib_entry_at(queue, count - 1);
	queue->ring.head = first;
}

static bool resize(struct rds_ib_queue *queue, u32 size)
{
	struct rds_ib_entry *entries;

	entries = kvmalloc_array(size, sizeof(*entries), GFP_KERNEL | __GFP_NOWARN);
	if (!entries)
		return false;
	for (u32 count = queue->ring.head; count != queue->ring.tail; count++)
		entries[count & (size - 1)] = *rds_ib_entry_at(queue, count);
	kvfree(queue->entries);
	queue->entries = entries;
	queue->ring.limit = size;
	queue->ring.mask = size - 1;
	return true;
}

static bool make_room(struct rds_ib_queue *queue)
{
	struct rds_ib_ring *ring = &queue->ring;

	if (rds_ib_ring_room(ring))
		return true;
	/* Silent operations leave gaps behind a message that waits for its ack. */
	close_gaps(queue, queue->retired);
	if (rds_ib_ring_room(ring) <= ring->limit / 2 && ring->limit < MOST_ENTRIES)
		resize(queue, max(2 * ring->limit, LEAST_ENTRIES));
	return rds_ib_ring_room(ring);
}

/* Is the queue at one of its limits? */
bool rds_ib_queue_is_full(const struct rds_ib_queue *queue)
{
	return queue->bytes >= MOST_BYTES || queue->ring.tail - queue->retired >= MOST_ENTRIES / 2;
}

/* Append a message, and take a reference on it. Return NULL if there is no room or no memory. */
struct rds_ib_entry *rds_ib_queue_add(struct rds_ib_queue *queue, struct rds_message *rm)
{
	struct rds_ib_entry *entry;

	if (rds_ib_queue_is_full(queue) || !make_room(queue))
		return NULL;
	rds_message_addref(rm);
	queue->bytes += rds_ib_payload_len(rm);
	entry = rds_ib_entry_at(queue, queue->ring.tail++);
	*entry = (struct rds_ib_entry){
		.rm = rm,
		.ops = rds_ib_has_ops(rm) ? RDS_IB_OPS_NOT_RUN : RDS_IB_OPS_OVER,
	};
	return entry;
}

/**
 * rds_ib_queue_put - give a message back
 * @queue: the queue
 * @entry: one that is unmapped. Unless it is retired, rds_ib_queue_rewind() must follow.
 *
 * Context: A kernel thread. The last put of a message can free its region, and in
 * a system call that could wait for a completion that needs the send lock.
 */
void rds_ib_queue_put(struct rds_ib_queue *queue, struct rds_ib_entry *entry)
{
	queue->bytes -= rds_ib_payload_len(entry->rm);
	rds_message_put(entry->rm);
	entry->rm = NULL;
}

/* Have all remaining entries wait to be posted. None may be mapped. */
void rds_ib_queue_rewind(struct rds_ib_queue *queue)
{
	close_gaps(queue, queue->ring.tail);
	queue->retired = queue->ring.head;
	queue->done = queue->ring.head;
	queue->next = queue->ring.head;
	if (rds_ib_ring_used(&queue->ring))
		return;
	kvfree(queue->entries);
	*queue = (struct rds_ib_queue){};
}

/* Would rds_ib_queue_trim() find something to do, once the queue has emptied? */
bool rds_ib_queue_has_grown(const struct rds_ib_queue *queue)
{
	return queue->ring.limit > LEAST_ENTRIES;
}

/* Give back the memory of a burst that is over. */
void rds_ib_queue_trim(struct rds_ib_queue *queue)
{
	if (!rds_ib_queue_has_grown(queue))
		return;
	close_gaps(queue, queue->retired);
	if (rds_ib_ring_used(&queue->ring) < LEAST_ENTRIES / 2)
		resize(queue, LEAST_ENTRIES);
}

/*
 * Should nothing more of this entry be posted? A cancel ends any message. A close
 * ends operations and keys, whose memory the program has given up, but plain
 * messages still go.
 */
bool rds_ib_entry_is_unwanted(const struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;

	if (!rds_ib_left_socket(rm))
		return false;
	/* A close marks the socket first, and its lock orders that before the message's flag. */
	smp_rmb();
	return rds_ib_has_ops(rm) || rm->m_rdma_cookie || !sock_flag(&rm->m_rs->rs_sk, SOCK_DEAD);
}

/* Have the sender pass over an entry that it has not begun, if that is unwanted. */
void rds_ib_entry_skip_if_unwanted(struct rds_ib_entry *entry)
{
	if (entry->skipped || !rds_ib_entry_is_unwanted(entry))
		return;
	entry->skipped = true;
	entry->status = RDS_RDMA_CANCELED;
}
