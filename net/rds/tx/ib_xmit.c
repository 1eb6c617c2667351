// SPDX-License-Identifier: GPL-2.0
/*
 * The transport's transmit operations. Each of the socket layer's messages is taken
 * whole, by reference, into the queue of the connection's sender.
 *
 * These calls come from sendmsg() or from a worker, never from a completion, so this is
 * where the queue may sleep to grow.
 */
#include <linux/sched/clock.h>

#include "ib_tx_priv.h"

static struct rds_ib_tx *rds_ib_xmit_sender(struct rds_conn_path *path)
{
	struct rds_ib_conn *ic = path->cp_transport_data;

	/* The path is up, and its shutdown waits for RDS_IN_XMIT. */
	return rcu_dereference_protected(ic->ep, true)->tx;
}

static bool rds_ib_xmit_needs_prompt_ack(const struct rds_ib_tx *tx, const struct rds_message *rm)
{
	/* An operation's pages stay pinned until its ack, and stock sends no grants to bring it. */
	if (!tx->ep->fast_version)
		return rds_ib_msg_has_ops(rm) || rds_ib_msg_asks_for_ack(rm);
	/* Grants of credits bring acks anyway, so the routine request is not worth a frame. */
	return rds_ib_msg_asks_for_ack(rm) && rds_ib_msg_sndbuf_is_half_full(rm);
}

/* Have rds_ib_xmit_complete() push at least this much. */
static void rds_ib_xmit_want_push(struct rds_ib_tx *tx, enum rds_ib_push mode)
{
	tx->xmit_push = max(tx->xmit_push, mode);
}

/* A program that has more messages to read is likely to answer those too. */
static void rds_ib_xmit_note_burst(struct rds_ib_tx *tx, const struct rds_message *rm)
{
	bool burst = rds_ib_msg_socket_has_unread(rm) || READ_ONCE(tx->ep->more_coming);

	rds_ib_xmit_want_push(tx, rds_ib_cork_set_burst(&tx->cork, burst));
	if (burst)
		rds_ib_tx_start_cork_timer(tx);
}

/* Tell whether an earlier message waits for an event that will make the sender push. */
static bool rds_ib_xmit_is_blocked(const struct rds_ib_tx *tx)
{
	return READ_ONCE(tx->starter.sender.queue) ||
	       (tx->credits.wide && !rds_ib_credits_allow_data(&tx->credits));
}

static bool rds_ib_xmit_enqueue(struct rds_ib_tx *tx, struct rds_message *rm)
{
	struct rds_ib_entry *entry;
	enum rds_ib_push mode;

	entry = rds_ib_tx_is_live(tx) ? rds_ib_queue_add(&tx->queue, rm) : NULL;
	if (!entry)
		return false;
	entry->reg_seq = rds_ib_reg_issued(tx->ep->dev);
	entry->ask_ack = rds_ib_xmit_needs_prompt_ack(tx, rm);
	rds_ib_cork_add(&tx->cork, rds_ib_msg_weight(rm));
	if (tx->corks_bursts)
		rds_ib_xmit_note_burst(tx, rm);
	mode = rds_ib_tx_cork_allows(tx);
	if (mode && !rds_ib_xmit_is_blocked(tx))
		rds_ib_xmit_want_push(tx, mode);
	return true;
}

/* The map is read when its turn comes, ahead of the queued messages. */
static void rds_ib_xmit_want_map(struct rds_ib_tx *tx)
{
	rds_ib_push_request(tx, RDS_IB_PENDING_MAP);
	rds_ib_xmit_want_push(tx, RDS_IB_PUSH_ALL);
}

/* The socket layer keeps the message, and offers it again when the sender's worker asks. */
static void rds_ib_xmit_refuse(struct rds_ib_tx *tx, struct rds_connection *conn)
{
	rds_ib_count(tx_ring_full);
	rds_ib_tx_note_refused(tx);
	if (!conn->c_loopback && rds_ib_path_take_map(conn->c_path))
		rds_ib_xmit_want_map(tx);
}

/* Make the queue longer, if it is not at its limits. This drops the send lock for a while. */
static void rds_ib_xmit_grow(struct rds_ib_tx *tx)
{
	u32 size = rds_ib_tx_is_live(tx) ? rds_ib_queue_prepare_grow(&tx->queue) : 0;

	if (!size)
		return;
	spin_unlock_bh(&tx->lock);
	rds_ib_tx_resize_queue(tx, size);
	spin_lock_bh(&tx->lock);
}

static void rds_ib_xmit_detach_region(struct rds_conn_path *path, struct rds_message *rm)
{
	bool invalidate;
	void *region = rds_ib_msg_detach_region(path, rm, &invalidate);

	if (region)
		rds_ib_region_revoke(region, invalidate);
}

/* Take a message with its operations, at the socket layer's last call for it. */
static int rds_ib_xmit_take(struct rds_connection *conn, struct rds_message *rm)
{
	struct rds_ib_tx *tx = rds_ib_xmit_sender(conn->c_path);
	bool taken;

	/* The socket layer has marked the message as mapped, and a cancel would wait for that. */
	if (rds_ib_msg_has_ops(rm))
		rds_message_unmapped(rm);
	if (rds_ib_msg_has_region(rm))
		rds_ib_xmit_detach_region(conn->c_path, rm);

	spin_lock_bh(&tx->lock);
	if (!rds_ib_ring_room(&tx->queue.ring))
		rds_ib_xmit_grow(tx);
	taken = rds_ib_xmit_enqueue(tx, rm);
	if (!taken)
		rds_ib_xmit_refuse(tx, conn);
	spin_unlock_bh(&tx->lock);
	return taken ? 0 : -ENOMEM;
}

static int rds_ib_xmit_map(struct rds_connection *conn, struct rds_message *rm)
{
	struct rds_ib_tx *tx = rds_ib_xmit_sender(conn->c_path);
	int len = RDS_IB_HDR_SIZE;

	if (conn->c_loopback) {
		/* Local senders read the live map, so they only have to be woken. */
		rds_cong_map_updated(conn->c_lcong, U64_MAX);
	} else {
		spin_lock_bh(&tx->lock);
		rds_ib_xmit_want_map(tx);
		spin_unlock_bh(&tx->lock);
	}
	for (unsigned int i = 0; i < rm->data.op_nents; i++)
		len += rm->data.op_sg[i].length;
	return len;
}

/*
 * These are the transport's xmit, xmit_rdma and xmit_atomic. A message is taken whole or
 * not at all, so the offsets are always 0. Only the last call for a message takes it, and
 * the earlier ones return 0. A silent message gets no xmit call.
 * Context: Process, under RDS_IN_XMIT; may sleep. Each takes the send lock.
 */
int rds_ib_xmit(struct rds_connection *conn, struct rds_message *rm, unsigned int hdr_off,
		unsigned int sg, unsigned int off)
{
	if (rm->m_inc.i_hdr.h_flags & RDS_FLAG_CONG_BITMAP)
		return rds_ib_xmit_map(conn, rm);
	return rds_ib_xmit_take(conn, rm) ?: RDS_IB_HDR_SIZE + rds_ib_msg_len(rm);
}

int rds_ib_xmit_rdma(struct rds_connection *conn, struct rm_rdma_op *op)
{
	struct rds_message *rm = container_of(op, struct rds_message, rdma);

	return rds_ib_msg_is_silent(rm) && !rm->atomic.op_active ? rds_ib_xmit_take(conn, rm) : 0;
}

int rds_ib_xmit_atomic(struct rds_connection *conn, struct rm_atomic_op *op)
{
	struct rds_message *rm = container_of(op, struct rds_message, atomic);

	return rds_ib_msg_is_silent(rm) ? rds_ib_xmit_take(conn, rm) : 0;
}

/*
 * This is xmit_path_complete. It posts what the cork lets through of this pass's messages.
 * Context: Process, under RDS_IN_XMIT. Takes the send lock.
 */
void rds_ib_xmit_complete(struct rds_conn_path *path)
{
	struct rds_ib_tx *tx = rds_ib_xmit_sender(path);

	if (tx->xmit_push == RDS_IB_PUSH_NONE)
		return;
	spin_lock_bh(&tx->lock);
	rds_ib_tx_push(tx, tx->xmit_push);
	spin_unlock_bh(&tx->lock);
	tx->xmit_push = RDS_IB_PUSH_NONE;
}

/* Tell whether a new message would be posted within a round trip. */
static bool rds_ib_xmit_is_prompt(const struct rds_ib_tx *tx)
{
	if (tx->builder.peer_pauses)
		return false;
	if (rds_ib_sq_is_idle(&tx->sq) && (tx->cork.burst || !rds_ib_tx_has_data(tx)))
		return true;
	return rds_ib_cork_is_moving(&tx->cork, local_clock());
}

static bool rds_ib_xmit_take_reg_locked(struct rds_ib_tx *tx, const struct rds_ib_mr *mr)
{
	if (!rds_ib_tx_is_live(tx) || rds_ib_endpoint_failed(tx->ep))
		return false;
	rds_ib_sq_expect_regs(&tx->sq);
	if (tx->corks_bursts)
		return rds_ib_xmit_is_prompt(tx);
	if (rds_ib_sq_claim_regs(&tx->sq))
		rds_ib_tx_post_regs(tx);
	return !rds_ib_region_is_queued(mr);
}

/**
 * rds_ib_xmit_take_reg - have a connection post a new region's REG_MR
 * @ic: the connection on which the region's key is about to be sent
 * @mr: the region, which is queued
 *
 * An adapter gets it now, if the send queue is empty. A software device gets it in one chain
 * with the message, if that will be posted soon.
 *
 * Context: Process. Takes the send lock.
 * Return: false if the caller must post it.
 */
bool rds_ib_xmit_take_reg(struct rds_ib_conn *ic, const struct rds_ib_mr *mr)
{
	struct rds_ib_endpoint *ep;
	bool taken = false;

	rcu_read_lock();
	ep = rcu_dereference(ic->ep);
	if (ep) {
		spin_lock_bh(&ep->tx->lock);
		taken = rds_ib_xmit_take_reg_locked(ep->tx, mr);
		spin_unlock_bh(&ep->tx->lock);
	}
	rcu_read_unlock();
	return taken;
}
