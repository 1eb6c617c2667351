// SPDX-License-Identifier: GPL-2.0
/*
 * Every reach into the private state of the socket layer (rds.ko).
 *
 * The module runs with an unmodified rds.ko, whose transport interface lacks some
 * things that delivery and memory safety need. Each function here stands for a helper
 * that rds.ko could export, and says why it is needed. `make lint` checks that no
 * other file names these fields, but for the header, which has those for every message.
 */
#include <linux/hugetlb.h>
#include <linux/pagemap.h>

#include "ib_base.h"

/* The socket layer leaves m_ack_seq to the transport. This value means that no ack will come. */
#define ACK_WAIVED	1

/* Return the path's RDS_CONN_* state. The BTF of rds.ko has no inline helpers. Context: Any. */
int rds_ib_path_state(const struct rds_conn_path *path)
{
	return atomic_read(&path->cp_state);
}

/* Change the path's state if it is @from, and return what it was. Context: Any. */
int rds_ib_path_transition(struct rds_conn_path *path, int from, int to)
{
	return atomic_cmpxchg(&path->cp_state, from, to);
}

/*
 * Make the next reconnect come soon. The socket layer would add up to a second of
 * backoff even to an attempt that has itself waited for as long.
 * Context: cp_cm_lock is held, and the path is about to be dropped.
 */
void rds_ib_path_shorten_backoff(struct rds_conn_path *path)
{
	path->cp_reconnect_jiffies = HZ / 20;
}

/*
 * Wait for the shutdown of a dropped path. rds_conn_destroy() does so too, but module
 * exit must first wait for messages that are delivered until then. Context: Process; sleeps.
 */
void rds_ib_path_await_shutdown(struct rds_conn_path *path)
{
	flush_work(&path->cp_down_w);
}

/* The socket layer drops retransmissions below this number. Context: Under rx->lock. */
u64 rds_ib_path_next_rx_seq(const struct rds_conn_path *path)
{
	return path->cp_next_rx_seq;
}

/*
 * Set that number. The socket layer does not notice that a peer has restarted, and would drop
 * the peer's first messages as duplicates. And a late delivery would take the number back.
 * Context: Under rx->lock, or before the QP's first receive is posted.
 */
void rds_ib_path_set_next_rx_seq(struct rds_conn_path *path, u64 seq)
{
	path->cp_next_rx_seq = seq;
}

/*
 * Do now what the socket layer would do with a message's number, since that message is to be
 * delivered after later ones. Return false if it is a duplicate. Context: Under rx->lock.
 */
bool rds_ib_path_accept_early(struct rds_conn_path *path, struct rds_header *hdr)
{
	u64 seq = be64_to_cpu(hdr->h_sequence);

	if (seq < path->cp_next_rx_seq && (hdr->h_flags & RDS_FLAG_RETRANSMITTED))
		return false;
	hdr->h_flags &= ~RDS_FLAG_RETRANSMITTED;
	path->cp_next_rx_seq = seq + 1;
	return true;
}

/**
 * rds_ib_path_xmit - have the socket layer pass its queued messages to the transport
 * @path: the path
 *
 * rds_send_xmit() fails while another CPU is in it, and that CPU may just have found the
 * transport full. So the socket layer's worker is made to try again, as after a sendmsg().
 *
 * Context: Process; may sleep.
 */
void rds_ib_path_xmit(struct rds_conn_path *path)
{
	if (rds_send_xmit(path) == -ENOMEM)
		queue_delayed_work(rds_ib_path_wq(path), &path->cp_send_w, 1);
}

/*
 * Tell whether messages wait for the transport. The socket layer asks for a connect
 * whether or not there are any. Context: Any; without cp_lock the answer is a hint.
 */
bool rds_ib_path_has_unsent(const struct rds_conn_path *path)
{
	return !list_empty(&path->cp_send_queue);
}

/**
 * rds_ib_path_hide_sent - keep the messages that the transport has taken out of a reset
 * @path: a path that is shutting down
 * @hidden: receives them; cp_lock guards this list too
 *
 * rds_send_path_reset() would mark them as retransmitted, and rds_send_xmit() would then
 * discard each one that has an operation. A cancel still finds a hidden message, because
 * it unlinks the message from whichever list it is on.
 *
 * Context: conn_path_shutdown. Takes cp_lock.
 */
void rds_ib_path_hide_sent(struct rds_conn_path *path, struct list_head *hidden)
{
	struct rds_message *refused = path->cp_xmit_rm;

	spin_lock_irq(&path->cp_lock);
	if (refused && test_bit(RDS_MSG_ON_CONN, &refused->m_flags))
		list_move(&refused->m_conn_item, &path->cp_send_queue);
	list_splice_tail_init(&path->cp_retrans, hidden);
	spin_unlock_irq(&path->cp_lock);
}

/* Undo rds_ib_path_hide_sent(), so that acks find the messages. Context: Process. */
void rds_ib_path_restore_sent(struct rds_conn_path *path, struct list_head *hidden)
{
	spin_lock_irq(&path->cp_lock);
	list_splice_init(hidden, &path->cp_retrans);
	spin_unlock_irq(&path->cp_lock);
}

/* Put hidden messages where rds_conn_destroy() frees them. Context: Module exit. */
void rds_ib_path_requeue(struct rds_conn_path *path, struct list_head *hidden)
{
	list_splice_init(hidden, &path->cp_send_queue);
}

/**
 * rds_ib_path_waive_ack - let the next rds_ib_path_drop_acked() drop a message without an ack
 * @path: its path
 * @rm: a finished message that the peer will never ack, such as a silent one
 *
 * The socket layer drops messages only from the head of cp_retrans. Behind one unacked
 * message, silent operations would keep their pages pinned without bound.
 *
 * Context: Any. Takes cp_lock.
 */
void rds_ib_path_waive_ack(struct rds_conn_path *path, struct rds_message *rm)
{
	unsigned long flags;

	rm->m_ack_seq = ACK_WAIVED;
	spin_lock_irqsave(&path->cp_lock, flags);
	if (test_bit(RDS_MSG_ON_CONN, &rm->m_flags))
		list_move(&rm->m_conn_item, &path->cp_retrans);
	spin_unlock_irqrestore(&path->cp_lock, flags);
}

static int rds_ib_msg_is_acked(struct rds_message *rm, u64 seq)
{
	return rds_ib_msg_seq(rm) <= seq || rm->m_ack_seq == ACK_WAIVED;
}

/* Drop the messages up to @seq, and any whose ack has just been @waived. Context: Not hardirq. */
void rds_ib_path_drop_acked(struct rds_conn_path *path, u64 seq, bool waived)
{
	rds_send_path_drop_acked(path, seq, waived ? rds_ib_msg_is_acked : NULL);
}

/*
 * Have this host's congestion map sent. The socket layer does that only for the changes
 * that it makes itself. Context: Any, on a path that cannot be destroyed meanwhile.
 */
void rds_ib_path_queue_map(struct rds_conn_path *path)
{
	if (!test_and_set_bit(0, &path->cp_conn->c_map_queued))
		queue_delayed_work(rds_ib_path_wq(path), &path->cp_send_w, 0);
}

/*
 * Take over the sending of a queued congestion map, if there is one. The socket layer
 * would hold it back behind a message for which the transport has no room. Context: Any.
 */
bool rds_ib_path_take_map(struct rds_conn_path *path)
{
	return test_and_clear_bit(0, &path->cp_conn->c_map_queued);
}

/* Return a map's bytes from @offset to the end of their page, to be copied. Context: Any. */
void *rds_ib_cong_bytes(const struct rds_cong_map *map, u32 offset)
{
	return (void *)map->m_page_addrs[offset / PAGE_SIZE] + offset_in_page(offset);
}

/*
 * Set or clear a port's bit, and return whether that changed it. The socket layer counts
 * only payload, so it never congests a port that is flooded with empty messages. Context: Any.
 */
bool rds_ib_cong_assign(struct rds_cong_map *map, u16 port, bool congested)
{
	void *page = rds_ib_cong_bytes(map, round_down(port / BITS_PER_BYTE, PAGE_SIZE));
	unsigned int bit = port % (PAGE_SIZE * BITS_PER_BYTE);

	return congested ? !test_and_set_bit_le(bit, page) : test_and_clear_bit_le(bit, page);
}

/*
 * The socket layer's request for an ack may be routine, or from a socket which will soon block.
 * Context: Any; the answer is a hint.
 */
bool rds_ib_msg_sndbuf_is_half_full(const struct rds_message *rm)
{
	const struct rds_sock *rs = READ_ONCE(rm->m_rs);

	/* A socket may have half of sk_sndbuf unacked. */
	return rs && READ_ONCE(rs->rs_snd_bytes) >= READ_ONCE(rs->rs_sk.sk_sndbuf) / 4;
}

/*
 * Dirty pages that the socket layer has pinned, unless that would take a lock which softirq must
 * not. That is so for the clean pages of a file. Return true if all are dirty. Context: Any.
 */
bool rds_ib_try_dirty(struct scatterlist *sg, unsigned int nr_pages)
{
	for (unsigned int i = 0; i < nr_pages; i++) {
		struct folio *folio = page_folio(sg_page(&sg[i]));

		if (folio_test_dirty(folio))
			continue;
		if (!(folio_test_swapbacked(folio) || folio_test_hugetlb(folio)) ||
		    !folio_trylock(folio))
			return false;
		folio_mark_dirty(folio);
		folio_unlock(folio);
	}
	return true;
}

/**
 * rds_ib_msg_put_atomic - drop the transport's reference on a message without sleeping
 * @rm: the message
 * @deferred: a list, for rds_ib_msg_put_deferred(), that takes the reference if need be
 *
 * The last put of a READ or an atomic dirties user pages, which can sleep. If a READ's pages
 * can be dirtied here, it is passed off as a WRITE. Other such messages are linked through
 * m_final_op, which the socket layer sets and never reads.
 *
 * Context: Process or softirq. The caller has @deferred to itself.
 */
void rds_ib_msg_put_atomic(struct rds_message *rm, struct rds_message **deferred)
{
	struct rm_rdma_op *op = &rm->rdma;

	if (op->op_active && !op->op_write && rds_ib_try_dirty(op->op_sg, op->op_nents))
		op->op_write = 1;
	if (rm->atomic.op_active || (op->op_active && !op->op_write)) {
		rm->m_final_op = *deferred;
		*deferred = rm;
	} else {
		rds_message_put(rm);
	}
}

/* Drop the references that rds_ib_msg_put_atomic() has deferred. Context: Process; may sleep. */
void rds_ib_msg_put_deferred(struct rds_message *deferred)
{
	while (deferred) {
		struct rds_message *rm = deferred;

		deferred = rm->m_final_op;
		rds_message_put(rm);
		cond_resched();
	}
}

/**
 * rds_ib_msg_claim_ops - make a cancel wait for a message's operations, and not report them
 * @rm: a message whose operations are about to be posted
 * @notify: receives its RDS_IB_NOTIFY_* bits
 *
 * rds_send_drop_to() reports RDS_RDMA_CANCELED at once, and only then waits for the device.
 * A READ could so write to a buffer that the program is using again. Therefore the request
 * for a notification is hidden from the socket layer while the operations run.
 *
 * Context: Any. Takes m_rs_lock.
 * Return: false if the message has been cancelled, and must not be posted.
 */
bool rds_ib_msg_claim_ops(struct rds_message *rm, u8 *notify)
{
	unsigned long flags;
	bool wanted;

	/* A cancel clears RDS_MSG_ON_SOCK first, and takes this lock before it reports. */
	spin_lock_irqsave(&rm->m_rs_lock, flags);
	wanted = test_bit(RDS_MSG_ON_SOCK, &rm->m_flags);
	if (wanted) {
		set_bit(RDS_MSG_MAPPED, &rm->m_flags);
		*notify = (rm->rdma.op_notify ? RDS_IB_NOTIFY_RDMA : 0) |
			  (rm->atomic.op_notify ? RDS_IB_NOTIFY_ATOMIC : 0);
		rm->rdma.op_notify = 0;
		rm->atomic.op_notify = 0;
	}
	spin_unlock_irqrestore(&rm->m_rs_lock, flags);
	return wanted;
}

/**
 * rds_ib_msg_return_ops - undo rds_ib_msg_claim_ops()
 * @rm: a message whose operations are unmapped, and will be posted again on the next QP
 * @notify: what the claim returned
 *
 * Context: Any. Takes m_rs_lock.
 * Return: false if the message was cancelled meanwhile. The caller must then report it.
 */
bool rds_ib_msg_return_ops(struct rds_message *rm, u8 notify)
{
	unsigned long flags;
	bool wanted;

	spin_lock_irqsave(&rm->m_rs_lock, flags);
	wanted = test_bit(RDS_MSG_ON_SOCK, &rm->m_flags);
	if (wanted) {
		rm->rdma.op_notify = !!(notify & RDS_IB_NOTIFY_RDMA);
		rm->atomic.op_notify = !!(notify & RDS_IB_NOTIFY_ATOMIC);
		rds_message_unmapped(rm);
	}
	spin_unlock_irqrestore(&rm->m_rs_lock, flags);
	return wanted;
}

static bool rds_ib_sock_queue_notifier(struct rds_sock *rs, struct rds_notifier **notifier,
				       int status)
{
	/* rds_release() sets SOCK_DEAD, and then empties the queue under this lock. */
	lockdep_assert_held(&rs->rs_lock);
	if (!*notifier || sock_flag(&rs->rs_sk, SOCK_DEAD))
		return false;
	(*notifier)->n_status = status;
	list_add_tail(&(*notifier)->n_list, &rs->rs_notify_queue);
	*notifier = NULL;
	return true;
}

static void rds_ib_sock_wake(struct rds_sock *rs)
{
	unsigned long flags;

	/* rds_release() takes this lock between setting SOCK_DEAD and freeing the wait queue. */
	read_lock_irqsave(&rs->rs_recv_lock, flags);
	if (!sock_flag(&rs->rs_sk, SOCK_DEAD)) {
		wait_queue_head_t *readers = sk_sleep(&rs->rs_sk);

		if (readers)
			wake_up(readers);
	}
	read_unlock_irqrestore(&rs->rs_recv_lock, flags);
}

/**
 * rds_ib_msg_report_ops - tell the program how a message's operations ended, if it has asked
 * @rm: a message whose operations are unmapped
 * @notify: what rds_ib_msg_claim_ops() returned, or 0
 * @status: an RDS_RDMA_* status
 *
 * rds_rdma_send_complete() would ignore RDS_RECVERR, and any message that was cancelled.
 *
 * Context: Any. Takes m_rs_lock and the socket's locks.
 */
void rds_ib_msg_report_ops(struct rds_message *rm, u8 notify, int status)
{
	bool failed = status != RDS_RDMA_SUCCESS && status != RDS_RDMA_CANCELED;
	struct rds_sock *rs = rm->m_rs;
	bool queued = false;
	unsigned long flags;

	spin_lock_irqsave(&rm->m_rs_lock, flags);
	spin_lock(&rs->rs_lock);
	if ((notify & RDS_IB_NOTIFY_RDMA) || rm->rdma.op_notify || (failed && rm->rdma.op_recverr))
		queued |= rds_ib_sock_queue_notifier(rs, &rm->rdma.op_notifier, status);
	if ((notify & RDS_IB_NOTIFY_ATOMIC) || rm->atomic.op_notify ||
	    (failed && rm->atomic.op_recverr))
		queued |= rds_ib_sock_queue_notifier(rs, &rm->atomic.op_notifier, status);
	spin_unlock(&rs->rs_lock);
	spin_unlock_irqrestore(&rm->m_rs_lock, flags);
	if (queued)
		rds_ib_sock_wake(rs);
	rds_message_unmapped(rm);
}

/*
 * Return a new region's RDS_RDMA_USE_ONCE and RDS_RDMA_INVALIDATE. They are not passed to
 * get_mr, but its @key points into the struct rds_mr that has them. Context: get_mr.
 */
u32 rds_ib_region_flags(const u32 *key)
{
	const struct rds_mr *region = container_of(key, struct rds_mr, r_key);

	return (region->r_use_once ? RDS_RDMA_USE_ONCE : 0) |
	       (region->r_invalidate ? RDS_RDMA_INVALIDATE : 0);
}

/* The reference stays if it is the last, because its put would call free_mr under cp_lock. */
static void rds_ib_msg_detach_locked(struct rds_message *rm)
{
	struct rds_mr *region = rm->rdma.op_rdma_mr;

	if (region && refcount_dec_not_one(&region->r_kref.refcount))
		WRITE_ONCE(rm->rdma.op_rdma_mr, NULL);
}

/* Return false if the list is empty, or its first message is newer than @first_seq. */
static __always_inline bool rds_ib_list_detach_locked(struct list_head *messages,
						      unsigned long first_seq)
{
	struct rds_message *rm;

	list_for_each_entry_reverse(rm, messages, m_conn_item) {
		long ahead = rds_ib_msg_seq(rm) - first_seq;

		if (ahead >= 0)
			rds_ib_msg_detach_locked(rm);
		if (ahead <= 0)
			return true;
	}
	return false;
}

/**
 * rds_ib_path_detach_regions - drop the references that new messages hold on their regions
 * @path: their path, in any state
 * @next_seq: the low bits of the first sequence number that no call has seen; updated
 *
 * The socket layer calls free_mr only when no message holds the region. RDS_FREE_MR or a
 * close would so return with the key alive, for as long as the peer is away. A message
 * needs only the key's value, so it loses its reference before its sendmsg() returns.
 *
 * Context: Any. Takes cp_lock.
 */
void rds_ib_path_detach_regions(struct rds_conn_path *path, unsigned long *next_seq)
{
	unsigned long flags;

	spin_lock_irqsave(&path->cp_lock, flags);
	/* Another CPU may have moved some to cp_retrans, to pass them to the transport. */
	if (!rds_ib_list_detach_locked(&path->cp_send_queue, *next_seq))
		rds_ib_list_detach_locked(&path->cp_retrans, *next_seq);
	/* Pairs with rds_ib_path_has_newer(). */
	smp_store_release(next_seq, path->cp_next_tx_seq);
	spin_unlock_irqrestore(&path->cp_lock, flags);
}

/**
 * rds_ib_msg_detach_region - do the same for one message that the transport is taking
 * @path: its path
 * @rm: a message with a region. It can get here before its own sendmsg() has detached it
 * @invalidate: receives whether the program wants the returned region's key dead at once
 *
 * Context: Process. Takes cp_lock.
 * Return: NULL; or the handle of a region that another thread has freed during the
 * sendmsg(). The message keeps that region, so the caller must revoke its key.
 */
void *rds_ib_msg_detach_region(struct rds_conn_path *path, struct rds_message *rm,
			       bool *invalidate)
{
	struct rds_mr *region;

	spin_lock_irq(&path->cp_lock);
	rds_ib_msg_detach_locked(rm);
	region = rm->rdma.op_rdma_mr;
	spin_unlock_irq(&path->cp_lock);
	if (!region)
		return NULL;
	*invalidate = region->r_invalidate;
	return region->r_trans_private;
}
