// SPDX-License-Identifier: GPL-2.0
/*
 * The keepalive: a check on a sender twice a second, for as long as it has something to do.
 *
 * It finds what no completion would: a peer that has died or hangs, messages that the peer
 * has not acked, a mapping to try again, a send queue that stands still, and memory that
 * was taken for a load which is over.
 *
 * Stock holds a sender off with an empty receive queue, for as long as it likes. So stock's
 * silence counts only once its device has taken our probe.
 */
#include "ib_tx_priv.h"

#define INTERVAL		(HZ / 2)
/* A peer is given up after this many checks without a frame. That outlasts a device's retries. */
#define MOST_SILENT		18
/* Over TCP nothing else would notice, so there it is given up sooner. */
#define MOST_SILENT_TCP		14
/* This many may pass without a completion, or without the hello, which a storm can delay. */
#define MOST_STUCK		120

static bool rds_ib_keepalive_awaits_hello(const struct rds_ib_tx *tx)
{
	return tx->ep->fast_version && !tx->credits.peer_window;
}

/* A receiver that restarts would get every message again that it has not acked. */
static bool rds_ib_keepalive_awaits_ack(const struct rds_ib_tx *tx)
{
	return tx->acks.sent_seq > tx->acks.acked_seq;
}

static bool rds_ib_keepalive_awaits_peer(const struct rds_ib_tx *tx)
{
	return rds_ib_tx_has_data(tx) || rds_ib_keepalive_awaits_ack(tx) || tx->keepalive.silent ||
	       tx->keepalive.probing || rds_ib_keepalive_awaits_hello(tx);
}

/* One probe is enough, since the QP is reliable. */
static void rds_ib_keepalive_probe(struct rds_ib_tx *tx)
{
	if (rds_ib_keepalive_awaits_hello(tx) && !tx->ep->passive) {
		/*
		 * There is no credit for a probe yet, but an empty WRITE needs none. It also
		 * makes soft-iWARP notice our hello, if that came during its accept.
		 */
		if (rds_ib_sq_is_idle(&tx->sq))
			rds_ib_push_add_wr(tx, IB_WR_RDMA_WRITE, false);
	} else if (!tx->keepalive.probing) {
		rds_ib_push_request(tx, RDS_IB_PENDING_PROBE);
		tx->keepalive.probing = true;
	}
}

/* Tell whether a stock peer has yet to get our probe, or we are holding its answer off. */
static bool rds_ib_keepalive_excuses_silence(const struct rds_ib_tx *tx)
{
	return !tx->ep->fast_version &&
	       (!tx->keepalive.probing || (tx->builder.pending & RDS_IB_PENDING_PROBE) ||
		rds_ib_ring_before(tx->sq.ring.head, tx->builder.probe_end) || tx->rx_starved);
}

static bool rds_ib_keepalive_has_timed_out(const struct rds_ib_tx *tx)
{
	const struct rds_ib_keepalive *keepalive = &tx->keepalive;

	if (!tx->ep->fast_version)
		return keepalive->silent >= MOST_SILENT;
	if (keepalive->stuck >= MOST_STUCK)
		return true;
	if (!rds_ib_device_has(tx->ep->dev, RDS_IB_CAP_RETRY_LIMIT))
		return keepalive->silent >= MOST_SILENT_TCP;
	return keepalive->silent >= (rds_ib_keepalive_awaits_hello(tx) ? MOST_STUCK : MOST_SILENT);
}

/* Count the checks without a sign of life. Return true if the peer should have given one. */
static bool rds_ib_keepalive_note_silence(struct rds_ib_tx *tx)
{
	struct rds_ib_keepalive *keepalive = &tx->keepalive;
	u32 frames = READ_ONCE(tx->ep->frames);
	bool overdue = frames == keepalive->frames &&
		       (keepalive->requested || rds_ib_keepalive_awaits_peer(tx));

	if (frames != keepalive->frames)
		keepalive->probing = false;
	keepalive->frames = frames;
	keepalive->requested = false;
	keepalive->silent =
		overdue && !rds_ib_keepalive_excuses_silence(tx) ? keepalive->silent + 1 : 0;
	return overdue;
}

/* Return the size that the message queue should shrink to, or 0. */
static u32 rds_ib_keepalive_check(struct rds_ib_tx *tx)
{
	struct rds_ib_keepalive *keepalive = &tx->keepalive;
	u32 progress = tx->sq.ring.head - keepalive->completed;
	bool overdue = rds_ib_keepalive_note_silence(tx);

	keepalive->stuck = !progress && !rds_ib_sq_is_idle(&tx->sq) ? keepalive->stuck + 1 : 0;
	keepalive->completed = tx->sq.ring.head;
	if (rds_ib_keepalive_has_timed_out(tx)) {
		rds_ib_endpoint_fail(tx->ep, RDS_IB_PEER_SILENT);
		return 0;
	}
	if (!progress)
		rds_ib_start_skip_unwanted(tx);
	if (keepalive->stuck && rds_ib_device_has(tx->ep->dev, RDS_IB_QUIRK_POST_DELAYS_RETRY)) {
		rds_ib_keepalive_arm(tx);
	} else {
		if (overdue || rds_ib_keepalive_awaits_ack(tx))
			rds_ib_keepalive_probe(tx);
		rds_ib_credits_narrow(&tx->credits, progress);
		rds_ib_bounce_trim(&tx->frame);
		rds_ib_tx_push(tx, RDS_IB_PUSH_NONE);
	}
	return progress ? 0 : rds_ib_queue_prepare_shrink(&tx->queue);
}

static void rds_ib_keepalive_worker(struct work_struct *work)
{
	struct rds_ib_tx *tx = container_of(work, struct rds_ib_tx, keepalive.work.work);
	u32 size = 0;

	spin_lock_bh(&tx->lock);
	if (rds_ib_tx_is_live(tx))
		size = rds_ib_keepalive_check(tx);
	spin_unlock_bh(&tx->lock);
	if (size)
		rds_ib_tx_resize_queue(tx, size);
}

/* Set up the keepalive of a new sender. Context: Unlocked. */
void rds_ib_keepalive_init(struct rds_ib_tx *tx)
{
	INIT_DELAYED_WORK(&tx->keepalive.work, rds_ib_keepalive_worker);
}

/* See that a live sender has a next check, if it needs one. */
void rds_ib_keepalive_arm(struct rds_ib_tx *tx)
{
	if (delayed_work_pending(&tx->keepalive.work))
		return;
	if (!rds_ib_sq_is_idle(&tx->sq) || rds_ib_keepalive_awaits_peer(tx) || tx->credits.wide ||
	    rds_ib_bounce_has_grown(&tx->frame) || rds_ib_queue_has_grown(&tx->queue))
		queue_delayed_work(rds_ib_wq, &tx->keepalive.work, INTERVAL);
}

/* Have the peer probed, if the sender is live. Context: Process, under RCU. Takes the send lock. */
void rds_ib_keepalive_request(struct rds_ib_tx *tx)
{
	spin_lock_bh(&tx->lock);
	if (rds_ib_tx_is_live(tx)) {
		tx->keepalive.requested = true;
		queue_delayed_work(rds_ib_wq, &tx->keepalive.work, 0);
	}
	spin_unlock_bh(&tx->lock);
}
