// SPDX-License-Identifier: GPL-2.0
/*
 * A look at a sender once a second, for as long as it has something to do.
 *
 * It finds what no completion would: a peer that has died while we wait for its
 * credits, a TCP connection that swallows our frames, a send queue that stands
 * still, and a wide window that is no longer needed.
 */
#include "ib_pump.h"

#define INTERVAL	HZ
#define MOST_SILENT	7

/* An iWARP device completes a SEND once TCP has it, so only a probe shows that the peer lives. */
static bool needs_probe(const struct rds_ib_endpoint *ep)
{
	const struct rds_ib_tx *tx = &ep->tx;

	if (!ep->dev->iwarp)
		return rds_ib_pump_has_work(tx);
	/* The passive side must not speak first. */
	return !tx->hello_due && (rds_ib_pump_has_work(tx) || tx->watch.probed != tx->sq.ring.tail);
}

/* An empty operation needs neither a credit nor a key. On iWARP only a READ is answered. */
static void add_probe(struct rds_ib_endpoint *ep)
{
	struct rds_ib_sq *sq = &ep->tx.sq;
	struct ib_send_wr *wr;

	if (ep->dev->iwarp) {
		wr = &rds_ib_sq_add(sq, IB_WR_RDMA_READ)->wr;
		wr->sg_list[wr->num_sge++] = (struct ib_sge){ .lkey = ep->dev->pd->local_dma_lkey };
		sq->reads_unfenced = true;
	} else {
		rds_ib_sq_add(sq, IB_WR_RDMA_WRITE);
	}
	ep->tx.watch.probed = sq->ring.tail;
}

static void look_locked(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_watch *watch = &tx->watch;
	u32 progress = tx->sq.ring.head - watch->completed;
	bool idle = rds_ib_sq_idle(&tx->sq);

	watch->completed = tx->sq.ring.head;
	watch->silent = progress || idle ? 0 : watch->silent + 1;
	/* Stock holds a sender off by an empty receive queue, for as long as it likes. */
	if (ep->fast && watch->silent >= MOST_SILENT) {
		rds_ib_endpoint_fail(ep, RDS_IB_PEER_SILENT);
		return;
	}
	if (progress < tx->credits.peer_window)
		tx->credits.wide = false;
	if (idle && needs_probe(ep))
		add_probe(ep);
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

/* See that there is a next look. Context: The send lock is held, and the sender is open. */
void rds_ib_watch_start(struct rds_ib_watch *watch)
{
	if (!delayed_work_pending(&watch->work))
		queue_delayed_work(rds_ib_wq, &watch->work, INTERVAL);
}
