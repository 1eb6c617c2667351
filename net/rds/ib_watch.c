// SPDX-License-Identifier: GPL-2.0
/*
 * A look at a sender twice a second, for as long as it has something to do.
 *
 * It finds what no completion would: a peer that has died or hangs, messages that
 * it has not acked, a mapping to try again, a send queue that stands still, and
 * memory for a load that is over.
 *
 * Stock holds a sender off by an empty receive queue, for as long as it likes. So
 * its silence counts only once its device has taken our probe.
 */
#include "ib_pump.h"

#define INTERVAL		(HZ / 2)
/* Looks without a frame from the peer that end a connection. Only iWARP depends on it. */
#define MOST_SILENT_IWARP	14
#define MOST_SILENT		18
/* Likewise without a completion, or without the hello, which a storm of connects can delay */
#define MOST_STUCK		120

/* Soft-iWARP overlooks a greeting that comes during its accept, until more bytes follow. */
static bool awaits_greeting(const struct rds_ib_endpoint *ep)
{
	return ep->fast && !ep->passive && !ep->tx.credits.peer_window;
}

/* A receiver that restarts gets every message again that it has not acked. */
static bool awaits_ack(const struct rds_ib_endpoint *ep)
{
	return ep->tx.sent_seq > ep->tx.acked_seq;
}

static bool awaits_peer(const struct rds_ib_endpoint *ep)
{
	return rds_ib_pump_has_work(&ep->tx) || awaits_ack(ep) || ep->tx.watch.silent ||
	       ep->tx.watch.probing || (ep->fast && !ep->tx.credits.peer_window);
}

/*
 * One probe is enough, since the transport is reliable. An empty WRITE needs no
 * credit and no key, but only the peer's device answers it.
 */
static void probe(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;

	if (awaits_greeting(ep)) {
		if (rds_ib_sq_idle(&tx->sq))
			rds_ib_sq_add(&tx->sq, IB_WR_RDMA_WRITE);
	} else if (!tx->watch.probing) {
		tx->probe_due = true;
		tx->watch.probing = true;
	}
}

/* Once their socket has been closed as well, nothing would show that they were cancelled. */
static void skip_cancelled(struct rds_ib_tx *tx)
{
	struct rds_ib_queue *queue = &tx->queue;
	bool begun = tx->step != RDS_IB_STEP_WAITING || tx->query != RDS_IB_QUERY_NONE;

	for (u32 count = queue->next + begun; (s32)(queue->ring.tail - count) > 0; count++)
		rds_ib_entry_skip_if_unwanted(rds_ib_entry_at(queue, count));
}

/* Has a stock peer yet to get our probe, or do we hold its answer off ourselves? */
static bool is_excused(const struct rds_ib_endpoint *ep)
{
	const struct rds_ib_tx *tx = &ep->tx;

	return !ep->fast && (!tx->watch.probing || tx->probe_due ||
			     (s32)(tx->sq.ring.head - tx->watch.probe_end) < 0 ||
			     !READ_ONCE(ep->rx.rq.posted));
}

static bool gives_up(const struct rds_ib_endpoint *ep)
{
	const struct rds_ib_watch *watch = &ep->tx.watch;

	if (!ep->fast)
		return watch->silent >= MOST_SILENT;
	if (watch->stuck >= MOST_STUCK)
		return true;
	if (ep->dev->iwarp)
		return watch->silent >= MOST_SILENT_IWARP;
	return watch->silent >= (ep->tx.credits.peer_window ? MOST_SILENT : MOST_STUCK);
}

/* Note whether a frame has come since the last look, and return that. */
static bool has_heard(struct rds_ib_endpoint *ep)
{
	struct rds_ib_watch *watch = &ep->tx.watch;
	u32 frames = READ_ONCE(ep->rx.frames);

	if (frames == watch->frames)
		return false;
	watch->frames = frames;
	watch->probing = false;
	WRITE_ONCE(watch->heard_at, jiffies);
	WRITE_ONCE(ep->conn->host->heard_at, jiffies);
	return true;
}

static void look_locked(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_watch *watch = &tx->watch;
	u32 progress = tx->sq.ring.head - watch->completed;
	bool in_doubt = !has_heard(ep) && (READ_ONCE(watch->asked) || awaits_peer(ep));

	WRITE_ONCE(watch->asked, false);
	watch->silent = in_doubt && !is_excused(ep) ? watch->silent + 1 : 0;
	watch->stuck = !progress && !rds_ib_sq_idle(&tx->sq) ? watch->stuck + 1 : 0;
	watch->completed = tx->sq.ring.head;
	if (gives_up(ep)) {
		rds_ib_endpoint_fail(ep, RDS_IB_PEER_SILENT);
		return;
	}
	if (!progress) {
		skip_cancelled(tx);
		rds_ib_queue_trim(&tx->queue);
	}
	/* Post nothing: at each post soft-RoCE would put off the retransmission that is due. */
	if (watch->stuck) {
		rds_ib_watch_keep(ep);
		return;
	}
	if (in_doubt || awaits_ack(ep))
		probe(ep);
	if (progress < tx->credits.peer_window)
		tx->credits.wide = false;
	rds_ib_stage_trim(&tx->frame.stage);
	rds_ib_pump(ep, false);
}

static void look(struct work_struct *work)
{
	struct rds_ib_endpoint *ep = container_of(work, struct rds_ib_endpoint, tx.watch.work.work);

	mutex_lock(&ep->tx.lock);
	if (ep->tx.open)
		look_locked(ep);
	mutex_unlock(&ep->tx.lock);
}

/* Set up the zeroed watch of an endpoint's sending half. Context: Any. */
void rds_ib_watch_init(struct rds_ib_watch *watch)
{
	INIT_DELAYED_WORK(&watch->work, look);
	watch->heard_at = jiffies;
}

/* See that there is a next look, if one is needed. Context: The open sender's lock is held. */
void rds_ib_watch_keep(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;

	if (delayed_work_pending(&tx->watch.work))
		return;
	if (!rds_ib_sq_idle(&tx->sq) || awaits_peer(ep) || tx->credits.wide ||
	    rds_ib_stage_has_grown(&tx->frame.stage) || rds_ib_queue_has_grown(&tx->queue))
		queue_delayed_work(rds_ib_wq, &tx->watch.work, INTERVAL);
}

/* Have the peer probed. Context: The RCU section in which @ep was found not to have failed. */
void rds_ib_watch_ask(struct rds_ib_endpoint *ep)
{
	WRITE_ONCE(ep->tx.watch.asked, true);
	queue_delayed_work(rds_ib_wq, &ep->tx.watch.work, 0);
}

/* Context: A stop, after a grace period if the endpoint was established; sleeps. */
void rds_ib_watch_stop(struct rds_ib_watch *watch)
{
	cancel_delayed_work_sync(&watch->work);
}
