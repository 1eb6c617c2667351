// SPDX-License-Identifier: GPL-2.0
/*
 * The transport's transmit operations: the socket layer's messages are taken
 * whole, by reference, into the queue of the connection's endpoint.
 */
#include "ib_detach.h"
#include "ib_pump.h"
#include "ib_stats.h"
#include "ib_xmit.h"

static struct rds_ib_endpoint *sending_endpoint(struct rds_conn_path *path)
{
	struct rds_ib_conn *ic = path->cp_transport_data;

	/* The path is up, and shutdown waits for RDS_IN_XMIT. */
	return rcu_dereference_protected(ic->ep, true);
}

static bool sndbuf_half_full(const struct rds_message *rm)
{
	const struct rds_sock *rs = READ_ONCE(rm->m_rs);

	/* sk_sndbuf is twice what the socket may have unacked. */
	return rs && READ_ONCE(rs->rs_snd_bytes) >= READ_ONCE(rs->rs_sk.sk_sndbuf) / 4;
}

static bool needs_prompt_ack(const struct rds_ib_endpoint *ep, const struct rds_message *rm)
{
	/* Its pages stay pinned until then, and stock has no grants that would bring an ack. */
	if (!ep->fast && rds_ib_has_ops(rm))
		return true;
	/* The routine request is not worth a frame where grants bring acks anyway. */
	return test_bit(RDS_MSG_ACK_REQUIRED, &rm->m_flags) && (!ep->fast || sndbuf_half_full(rm));
}

static bool enqueue(struct rds_ib_endpoint *ep, struct rds_message *rm)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_entry *entry = tx->open ? rds_ib_queue_add(&tx->queue, rm) : NULL;

	if (!entry)
		return false;
	entry->ticket = rds_ib_frmr_issued(ep->dev);
	entry->ask_ack = needs_prompt_ack(ep, rm);
	tx->backlog += rds_ib_weight(rm);
	return true;
}

/*
 * A program that sends while its socket has unread messages, or while the rest
 * of a frame is being delivered, is working through a batch.
 */
static void follow_burst(struct rds_ib_endpoint *ep, const struct rds_message *rm)
{
	const struct rds_sock *rs = READ_ONCE(rm->m_rs);
	bool more = rs && (!list_empty(&rs->rs_recv_queue) || READ_ONCE(ep->rx.more_coming));
	struct rds_ib_tx *tx = &ep->tx;

	tx->release |= tx->in_burst && !more;
	tx->in_burst = more;
	if (more)
		rds_ib_linger_start(&tx->linger, false);
}

/* Take a message with its operations, at the socket layer's last call for it. */
static int take(struct rds_connection *conn, struct rds_message *rm)
{
	struct rds_ib_endpoint *ep = sending_endpoint(conn->c_path);
	struct rds_ib_tx *tx = &ep->tx;
	int ret = 0;

	/* The socket layer has marked it as mapped too early: a cancel would wait for it. */
	if (rds_ib_has_ops(rm))
		rds_message_unmapped(rm);
	rds_ib_detach_taken(conn->c_path, rm);
	mutex_lock(&tx->lock);
	if (enqueue(ep, rm)) {
		follow_burst(ep, rm);
		tx->kick |= tx->release || !rds_ib_pump_gathers(tx);
	} else {
		rds_ib_count(tx_ring_full);
		tx->stalled = true;
		/* The socket layer would hold a new map back behind this message. */
		if (!conn->c_loopback && test_and_clear_bit(0, &conn->c_map_queued)) {
			tx->map_due = true;
			tx->kick = true;
		}
		ret = -ENOMEM;
	}
	mutex_unlock(&tx->lock);
	return ret;
}

/* The map is read when its turn comes, ahead of the queue, so the message is not needed. */
static int take_map(struct rds_connection *conn, struct rds_message *rm)
{
	struct rds_ib_tx *tx = &sending_endpoint(conn->c_path)->tx;
	int len = RDS_IB_HDR_SIZE;

	if (conn->c_loopback) {
		/* The senders to this address wait on its live map, which has changed. */
		rds_cong_map_updated(conn->c_lcong, U64_MAX);
	} else {
		mutex_lock(&tx->lock);
		tx->map_due = true;
		tx->kick = true;
		mutex_unlock(&tx->lock);
	}
	for (unsigned int i = 0; i < rm->data.op_nents; i++)
		len += rm->data.op_sg[i].length;
	return len;
}

/*
 * The transport's xmit, xmit_rdma and xmit_atomic. A message is taken whole or
 * not at all, so the offsets are always 0.
 * Context: Process, under RDS_IN_XMIT; may sleep. Take the send lock.
 */
int rds_ib_xmit(struct rds_connection *conn, struct rds_message *rm, unsigned int hdr_off,
		unsigned int sg, unsigned int off)
{
	if (rm->m_inc.i_hdr.h_flags & RDS_FLAG_CONG_BITMAP)
		return take_map(conn, rm);
	return take(conn, rm) ?: RDS_IB_HDR_SIZE + rds_ib_payload_len(rm);
}

int rds_ib_xmit_rdma(struct rds_connection *conn, struct rm_rdma_op *op)
{
	struct rds_message *rm = container_of(op, struct rds_message, rdma);

	return rds_ib_is_silent(rm) && !rm->atomic.op_active ? take(conn, rm) : 0;
}

int rds_ib_xmit_atomic(struct rds_connection *conn, struct rm_atomic_op *op)
{
	struct rds_message *rm = container_of(op, struct rds_message, atomic);
	struct rds_ib_address local = { conn->c_laddr, conn->c_bound_if };
	struct rds_ib_device *dev = rds_ib_conn_enter_device(rds_ib_conn_of(conn));

	if (dev) {
		if (!READ_ONCE(dev->loopback.atomics))
			rds_ib_loopback_prepare(dev, &local);
		rds_ib_device_leave(dev);
	}
	return rds_ib_is_silent(rm) ? take(conn, rm) : 0;
}

/* The transport's xmit_path_complete: all that a pass has taken is posted together. */
void rds_ib_xmit_complete(struct rds_conn_path *path)
{
	struct rds_ib_endpoint *ep = sending_endpoint(path);

	if (!ep->tx.kick)
		return;
	mutex_lock(&ep->tx.lock);
	rds_ib_pump(ep, ep->tx.release);
	mutex_unlock(&ep->tx.lock);
	ep->tx.kick = false;
	ep->tx.release = false;
}
