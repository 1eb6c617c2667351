// SPDX-License-Identifier: GPL-2.0
/*
 * Telling a program how its operations have ended.
 *
 * When a program cancels, the socket layer reports RDS_RDMA_CANCELED at once, and
 * only then waits for the device. A READ could so write to a buffer that is in use
 * again. While an operation runs, its request for a notification is therefore
 * hidden from the socket layer, and the transport reports what really happened.
 *
 * Context of everything here: Process; the caller has the entry to itself.
 */
#include "ib_notify.h"

/**
 * rds_ib_notify_take_over - have a cancel wait for an entry's operations, and not report them
 * @entry: one whose operations are about to be posted
 *
 * Return: false if they have been cancelled, and must not be posted.
 */
bool rds_ib_notify_take_over(struct rds_ib_entry *entry)
{
	struct rds_message *rm = entry->rm;
	unsigned long flags;
	bool wanted;

	/* A cancel takes the message off its socket first, and this lock before it reports. */
	spin_lock_irqsave(&rm->m_rs_lock, flags);
	wanted = !rds_ib_left_socket(rm);
	if (wanted) {
		set_bit(RDS_MSG_MAPPED, &rm->m_flags);
		entry->notify_rdma = rm->rdma.op_notify;
		entry->notify_atomic = rm->atomic.op_notify;
		rm->rdma.op_notify = 0;
		rm->atomic.op_notify = 0;
	}
	spin_unlock_irqrestore(&rm->m_rs_lock, flags);
	return wanted;
}

/**
 * rds_ib_notify_hand_back - undo rds_ib_notify_take_over()
 * @entry: one whose operations are unmapped, and will be posted again
 *
 * Return: false if they were cancelled meanwhile. The caller must then report them.
 */
bool rds_ib_notify_hand_back(struct rds_ib_entry *entry)
{
	struct rds_message *rm = entry->rm;
	unsigned long flags;
	bool wanted;

	spin_lock_irqsave(&rm->m_rs_lock, flags);
	wanted = !rds_ib_left_socket(rm);
	if (wanted) {
		rm->rdma.op_notify = entry->notify_rdma;
		rm->atomic.op_notify = entry->notify_atomic;
		rds_message_unmapped(rm);
	}
	spin_unlock_irqrestore(&rm->m_rs_lock, flags);
	return wanted;
}

static bool queue_notifier(struct rds_sock *rs, struct rds_notifier **notifier, int status)
{
	/* A close empties the queue under this lock, after it has marked the socket. */
	lockdep_assert_held(&rs->rs_lock);
	if (!*notifier || sock_flag(&rs->rs_sk, SOCK_DEAD))
		return false;
	(*notifier)->n_status = status;
	list_add_tail(&(*notifier)->n_list, &rs->rs_notify_queue);
	*notifier = NULL;
	return true;
}

static void wake_reader(struct rds_sock *rs)
{
	unsigned long flags;

	/* A close takes this lock between marking the socket and freeing its wait queue. */
	read_lock_irqsave(&rs->rs_recv_lock, flags);
	if (!sock_flag(&rs->rs_sk, SOCK_DEAD)) {
		wait_queue_head_t *readers = sk_sleep(&rs->rs_sk);

		if (readers)
			wake_up(readers);
	}
	read_unlock_irqrestore(&rs->rs_recv_lock, flags);
}

/* Report the operations of an entry, which are unmapped, if the program has asked for that. */
void rds_ib_notify(struct rds_ib_entry *entry, int status)
{
	bool failed = status != RDS_RDMA_SUCCESS && status != RDS_RDMA_CANCELED;
	struct rds_message *rm = entry->rm;
	struct rds_sock *rs = rm->m_rs;
	bool queued = false;
	unsigned long flags;

	spin_lock_irqsave(&rm->m_rs_lock, flags);
	spin_lock(&rs->rs_lock);
	if (entry->notify_rdma || rm->rdma.op_notify || (failed && rm->rdma.op_recverr))
		queued |= queue_notifier(rs, &rm->rdma.op_notifier, status);
	if (entry->notify_atomic || rm->atomic.op_notify || (failed && rm->atomic.op_recverr))
		queued |= queue_notifier(rs, &rm->atomic.op_notifier, status);
	spin_unlock(&rs->rs_lock);
	spin_unlock_irqrestore(&rm->m_rs_lock, flags);
	if (queued)
		wake_reader(rs);
	entry->ops = RDS_IB_OPS_OVER;
	rds_message_unmapped(rm);
}
