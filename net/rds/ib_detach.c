// SPDX-License-Identifier: GPL-2.0
/*
 * Taking a region away from the message that carries its key.
 *
 * The socket layer calls free_mr only when no message holds the region, so
 * RDS_FREE_MR or a close would return with the key alive for as long as the peer is
 * away. A message needs only the key's value. It therefore loses its hold before its
 * sendmsg() returns, and the socket's own hold is the only one left.
 */
#include "ib_conn.h"
#include "ib_detach.h"
#include "ib_pool.h"

/* Until the first registration, senders are spared the lock. */
static bool keys_in_use __read_mostly;

/* Note that messages may have regions from now on. Context: Any. */
void rds_ib_detach_begin(void)
{
	if (!READ_ONCE(keys_in_use))
		WRITE_ONCE(keys_in_use, true);
}

/* The hold stays if it is the last: another thread has freed the key during the sendmsg(). */
static void detach_locked(struct rds_message *rm)
{
	struct rds_mr *region = rm->rdma.op_rdma_mr;

	if (region && refcount_dec_not_one(&region->r_kref.refcount))
		WRITE_ONCE(rm->rdma.op_rdma_mr, NULL);
}

static void detach_from_locked(struct list_head *messages, unsigned long first)
{
	struct rds_message *rm;

	list_for_each_entry_reverse(rm, messages, m_conn_item) {
		if ((long)(rds_ib_seq(rm) - first) < 0)
			break;
		detach_locked(rm);
	}
}

/**
 * rds_ib_detach_queued - detach the messages that were queued since the last call
 * @path: their path, in any state
 *
 * Context: Any. Takes cp_lock.
 */
void rds_ib_detach_queued(struct rds_conn_path *path)
{
	struct rds_ib_conn *ic = path->cp_transport_data;
	unsigned long flags;

	if (!READ_ONCE(keys_in_use) || !ic)
		return;
	/* Pairs with the release below, on a CPU that has detached our message. */
	if (smp_load_acquire(&ic->undetached) == (unsigned long)READ_ONCE(path->cp_next_tx_seq))
		return;
	spin_lock_irqsave(&path->cp_lock, flags);
	detach_from_locked(&path->cp_send_queue, ic->undetached);
	/* Another CPU may be about to hand the newest to the transport. */
	detach_from_locked(&path->cp_retrans, ic->undetached);
	/* See above. */
	smp_store_release(&ic->undetached, path->cp_next_tx_seq);
	spin_unlock_irqrestore(&path->cp_lock, flags);
}

/**
 * rds_ib_detach_taken - see that a message which the transport takes keeps no key alive
 * @path: its path
 * @rm: the message, which can get here before its own sendmsg() has detached it
 *
 * Context: Process. Takes cp_lock and a pool's lock.
 */
void rds_ib_detach_taken(struct rds_conn_path *path, struct rds_message *rm)
{
	struct rds_mr *region;

	if (!READ_ONCE(rm->rdma.op_rdma_mr))
		return;
	spin_lock_irq(&path->cp_lock);
	detach_locked(rm);
	region = rm->rdma.op_rdma_mr;
	spin_unlock_irq(&path->cp_lock);
	if (region)
		rds_ib_mr_revoke(region->r_trans_private, region->r_invalidate);
}
