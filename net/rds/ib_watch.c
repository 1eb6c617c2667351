// SPDX-License-Identifier: GPL-2.0
/*
 * A look at a sender once a second, for as long as it has something to do.
 *
 * It finds what no completion would: a peer that has died while we wait for it,
 * a TCP connection that swallows our frames, a send queue that stands still,
 * and memory for a load that is over.
 *
 * Only the fast format is watched. Stock holds a sender off by an empty receive
 * queue, for as long as it likes.
 */
#include "ib_pump.h"

#define INTERVAL	HZ
/* Looks without progress that end a connection. Other fabrics notice a dead peer themselves. */
#define PATIENCE_IWARP	6
#define PATIENCE	60

/* Soft-iWARP overlooks a greeting that comes during its accept, until more bytes follow. */
static bool awaits_greeting(const struct rds_ib_endpoint *ep)
{
	return !ep->passive && !ep->tx.credits.peer_window;
}

/* An iWARP device completes a SEND once TCP has it, so there an ack is still to come. */
static bool awaits_peer(const struct rds_ib_endpoint *ep)
{
	const struct rds_ib_tx *tx = &ep->tx;

	return rds_ib_pump_has_work(tx) || awaits_greeting(ep) ||
	       (ep->dev->iwarp && tx->sent_seq > tx->acked_seq);
}

/* Where a completion proves arrival, an empty WRITE will do, which needs no credit and no key. */
static void probe(struct rds_ib_endpoint *ep)
{
	if (ep->dev->iwarp && !awaits_greeting(ep))
		ep->tx.probe_due = true;
	else if (rds_ib_sq_idle(&ep->tx.sq))
		rds_ib_sq_add(&ep->tx.sq, IB_WR_RDMA_WRITE);
}

static void look_locked(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_watch *watch = &tx->watch;
	u32 progress = tx->sq.ring.head - watch->completed;
	bool stuck = !progress && !rds_ib_sq_idle(&tx->sq);
	bool lives = watch->heard || (progress && !ep->dev->iwarp);
	bool in_doubt = awaits_peer(ep) && !lives;

	watch->silent = in_doubt || stuck ? watch->silent + 1 : 0;
	watch->completed = tx->sq.ring.head;
	watch->heard = false;
	if (watch->silent >= (ep->dev->iwarp ? PATIENCE_IWARP : PATIENCE)) {
		rds_ib_endpoint_fail(ep, RDS_IB_PEER_SILENT);
		return;
	}
	if (in_doubt)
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
}

/* See that there is a next look, if one is needed. Context: The open sender's lock is held. */
void rds_ib_watch_keep(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;

	if (!ep->fast || delayed_work_pending(&tx->watch.work))
		return;
	if (!rds_ib_sq_idle(&tx->sq) || awaits_peer(ep) || tx->credits.wide ||
	    rds_ib_stage_has_grown(&tx->frame.stage))
		queue_delayed_work(rds_ib_wq, &tx->watch.work, INTERVAL);
}
