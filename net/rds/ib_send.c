// SPDX-License-Identifier: GPL-2.0
/*
 * The sending half of an endpoint, and the events that drive it.
 *
 * ib_xmit.c takes the socket layer's messages into the sender's queue. From
 * there ib_pump.c posts them, at once on an idle connection and otherwise when
 * a completion, a credit or enough company comes; ib_retire.c lets go of them.
 * None of that goes through rds_send_xmit(), which fails while another CPU is
 * sending. ib_resume.c carries the queue over to the next QP.
 */
#include "ib_endpoint.h"
#include "ib_pump.h"
#include "ib_resume.h"
#include "ib_retire.h"
#include "ib_stats.h"

#define REFUSAL_WAIT	msecs_to_jiffies(100)

struct workqueue_struct *rds_ib_send_wq;

/* Post what is due, let go of what is finished, and drop the lock. */
static void advance_and_unlock(struct rds_ib_endpoint *ep, bool release)
{
	struct rds_ib_tx *tx = &ep->tx;
	bool resume;

	rds_ib_pump(ep, release);
	rds_ib_retire(ep);
	if (tx->awaits_retire)
		rds_ib_pump(ep, release);
	resume = tx->stalled && tx->open && !rds_ib_queue_is_full(&tx->queue);
	if (resume)
		tx->stalled = false;
	mutex_unlock(&tx->lock);
	if (resume)
		rds_ib_conn_send(ep->conn);
}

static void send_worker(struct work_struct *work)
{
	struct rds_ib_endpoint *ep = container_of(work, struct rds_ib_endpoint, tx.work);

	mutex_lock(&ep->tx.lock);
	ep->tx.in_burst = false;
	ep->tx.ack_wanted = max(ep->tx.ack_wanted, ep->tx.ack_expected);
	advance_and_unlock(ep, false);
}

/* All work requests before the one counted @count have succeeded. */
static void complete_before(struct rds_ib_tx *tx, u32 count)
{
	const struct rds_ib_mark *mark;

	if (count == tx->sq.ring.head)
		return;
	mark = rds_ib_sq_complete(&tx->sq, count);
	tx->queue.done = mark->entries;
	tx->frame.stage.ring.head = mark->staged;
	tx->ops.sink_ring.head = mark->sinks;
}

/* What a failed completion says of the operation itself, or 0 if only the QP is at fault */
static u8 op_status_of(enum ib_wc_status status)
{
	switch (status) {
	case IB_WC_REM_ACCESS_ERR:
		return RDS_RDMA_REMOTE_ERROR;
	case IB_WC_LOC_LEN_ERR:
	case IB_WC_LOC_QP_OP_ERR:
	case IB_WC_LOC_PROT_ERR:
	case IB_WC_LOC_ACCESS_ERR:
	case IB_WC_MW_BIND_ERR:
	case IB_WC_BAD_RESP_ERR:
	case IB_WC_REM_INV_REQ_ERR:
	case IB_WC_REM_OP_ERR:
		return RDS_RDMA_OTHER_ERROR;
	default:
		return 0;
	}
}

/* Learn what can be learnt from the QP's first failed completion. */
static void blame(struct rds_ib_endpoint *ep, u32 index, enum ib_wc_status status)
{
	struct rds_ib_tx *tx = &ep->tx;
	const struct rds_ib_slot *slot = &tx->sq.slots[index];

	/* The second is what soft-iWARP says of a request whose TCP connection has broken. */
	if (status == IB_WC_WR_FLUSH_ERR || (status == IB_WC_LOC_QP_OP_ERR && ep->dev->iwarp))
		return;
	if (slot->is_op)
		rds_ib_entry_at(&tx->queue, slot->entry)->status = op_status_of(status);
	if (ep->dev->iwarp)
		return;
	complete_before(tx, rds_ib_ring_count(&tx->sq.ring, index));
	tx->ops_done = slot->is_op ? slot->entry : slot->mark.entries;
	tx->ops_known = true;
	tx->refused = slot->is_op && status == IB_WC_REM_ACCESS_ERR &&
		      rds_ib_entry_at(&tx->queue, slot->entry)->rm->rdma.op_write;
}

static void fail_locked(struct rds_ib_endpoint *ep, enum ib_wc_status status)
{
	WRITE_ONCE(ep->tx.failed, true);
	ep->tx.open = false;
	rds_ib_endpoint_fail(ep, rds_ib_reason_of(status));
	wake_up(&ep->tx.released);
}

static void send_done(struct rds_ib_cq *cq, u32 index, struct ib_wc *wc)
{
	struct rds_ib_endpoint *ep = container_of(cq, struct rds_ib_endpoint, tx.sq.cq);
	struct rds_ib_tx *tx = &ep->tx;

	rds_ib_count(tx_cq_event);
	mutex_lock(&tx->lock);
	if (wc->status != IB_WC_SUCCESS) {
		if (!tx->failed)
			blame(ep, index, wc->status);
		fail_locked(ep, wc->status);
	} else if (!tx->failed) {
		complete_before(tx, rds_ib_ring_count(&tx->sq.ring, index) + 1);
		rds_ib_linger_completed(&tx->linger);
		tx->ack_overdue = rds_ib_pump_owes_ack(tx);
		if (!tx->open)
			wake_up(&tx->released);
	}
	/* Not only after the last one: the end of a stream would lag by all that is in flight. */
	advance_and_unlock(ep, true);
	cond_resched();
}

static void regs_done(struct rds_ib_cq *cq, u32 index, struct ib_wc *wc)
{
	struct rds_ib_endpoint *ep = container_of(cq, struct rds_ib_endpoint, tx.sq.cq);
	struct rds_ib_tx *tx = &ep->tx;

	mutex_lock(&tx->lock);
	if (wc->status != IB_WC_SUCCESS) {
		fail_locked(ep, wc->status);
	} else if (index == RDS_IB_MR_LAST && !tx->failed) {
		rds_ib_frmr_complete(ep->dev, &tx->sq.regs);
		tx->sq.regs_posted = 0;
		/* Otherwise the completion of what is behind them will. */
		if (rds_ib_sq_idle(&tx->sq))
			rds_ib_pump(ep, true);
	}
	mutex_unlock(&tx->lock);
}

static enum rds_ib_reason take_verdict(struct rds_ib_tx *tx, enum rds_ib_verdict verdict)
{
	struct rds_ib_entry *entry;

	if (tx->query != RDS_IB_QUERY_SENT)
		return RDS_IB_BAD_ACK;
	tx->query = RDS_IB_QUERY_NONE;
	entry = rds_ib_entry_at(&tx->queue, tx->queue.next);
	entry->check_key = false;
	if (verdict == RDS_IB_VERDICT_REFUSED) {
		entry->skipped = true;
		entry->status = RDS_RDMA_REMOTE_ERROR;
	}
	return RDS_IB_OK;
}

static enum rds_ib_reason hear(struct rds_ib_endpoint *ep, const struct rds_ib_news *news)
{
	struct rds_ib_tx *tx = &ep->tx;

	tx->peer_full = news->peer_full;
	tx->probed |= news->probed;
	if (news->verdict_due) {
		tx->verdict_due = news->verdict_due;
		tx->verdict_ticket = rds_ib_frmr_issued(ep->dev);
	}
	if (!rds_ib_credits_add(&tx->credits, news->credits))
		return RDS_IB_BAD_CREDIT;
	return news->verdict ? take_verdict(tx, news->verdict) : RDS_IB_OK;
}

/**
 * rds_ib_send_news - tell the sender what the receive path has learnt
 * @ep: the endpoint
 * @news: what
 *
 * Context: Process; may sleep. Takes the send lock.
 * Return: RDS_IB_OK, or how the peer broke the protocol.
 */
enum rds_ib_reason rds_ib_send_news(struct rds_ib_endpoint *ep, const struct rds_ib_news *news)
{
	struct rds_ib_tx *tx = &ep->tx;
	enum rds_ib_reason reason;

	mutex_lock(&tx->lock);
	reason = news->from_peer ? hear(ep, news) : RDS_IB_OK;
	rds_ib_credits_owe(&tx->credits, news->posted, news->window);
	tx->full = news->full;
	tx->ack_wanted = max(tx->ack_wanted, news->ack_wanted);
	tx->ack_expected = max(tx->ack_expected, news->ack_expected);
	if (!reason)
		rds_ib_pump(ep, false);
	if (tx->open && tx->ack_expected > max(tx->ack_sent, tx->ack_wanted))
		rds_ib_linger_start(&tx->linger, tx->answers);
	mutex_unlock(&tx->lock);
	return reason;
}

/* Would a new message be posted within a round trip? A hint, read without the lock. */
bool rds_ib_send_is_prompt(const struct rds_ib_tx *tx)
{
	if (!READ_ONCE(tx->open) || READ_ONCE(tx->peer_full))
		return false;
	/* A wrong answer only decides who posts a registration. */
	if (data_race(rds_ib_sq_idle(&tx->sq) && (tx->in_burst || !rds_ib_pump_has_work(tx))))
		return true;
	return rds_ib_linger_is_moving(&tx->linger);
}

/* Make the zeroed sending half of a new endpoint safe to close. Context: Any. */
void rds_ib_send_init(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;

	mutex_init(&tx->lock);
	init_waitqueue_head(&tx->released);
	INIT_WORK(&tx->work, send_worker);
	rds_ib_linger_init(&tx->linger, &tx->work);
	rds_ib_watch_init(&tx->watch);
	INIT_LIST_HEAD(&tx->waiter.node);
	tx->waiter.work = &tx->work;
}

/* Allocate all that precedes the QP. rds_ib_send_free() undoes it, failed or not. May sleep. */
int rds_ib_send_alloc(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_sq *sq = &tx->sq;
	int ret;

	ret = rds_ib_sq_init(sq, ep->dev) ?: rds_ib_frame_init(&tx->frame, ep->dev) ?:
	      rds_ib_sinks_alloc(&tx->ops, ep->dev);
	if (ret)
		return ret;
	sq->cq.ranges[RDS_IB_WR_SEND] =
		(struct rds_ib_wr_range){ rds_ib_ring_size(&sq->ring), send_done };
	sq->cq.ranges[RDS_IB_WR_MR] = (struct rds_ib_wr_range){ RDS_IB_MR_IDS, regs_done };
	return rds_ib_cq_open(&sq->cq, ep->dev->ib, sq->ring.limit + 1, ep->conn->id,
			      rds_ib_send_wq);
}

/* Start sending on an established QP. Context: Under cp_cm_lock; takes the send lock. */
void rds_ib_send_open(struct rds_ib_endpoint *ep, u32 peer_chunks)
{
	struct rds_ib_tx *tx = &ep->tx;

	mutex_lock(&tx->lock);
	tx->sq.qp = ep->cm_id->qp;
	tx->frame.max_len = rds_ib_frame_size(peer_chunks);
	tx->hello_due = ep->fast;
	rds_ib_resume_take_queue(ep);
	tx->open = true;
	rds_ib_pump(ep, false);
	mutex_unlock(&tx->lock);
}

/* Post nothing more, and take no more messages. Context: Process; takes the send lock. */
void rds_ib_send_close(struct rds_ib_endpoint *ep)
{
	mutex_lock(&ep->tx.lock);
	ep->tx.open = false;
	rds_ib_linger_close(&ep->tx.linger);
	mutex_unlock(&ep->tx.lock);
	if (ep->dev)
		rds_ib_frmr_forget(ep->dev, &ep->tx.waiter);
}

/* Without the lock: the queue is closed, so its slots and its tail stand still. */
static bool op_in_flight(const struct rds_ib_tx *tx)
{
	const struct rds_ib_sq *sq = &tx->sq;

	for (u32 count = READ_ONCE(sq->ring.head); count != sq->ring.tail; count++)
		if (sq->slots[rds_ib_ring_index(&sq->ring, count)].is_op)
			return !READ_ONCE(tx->failed);
	return false;
}

/*
 * A peer hangs up as soon as it has refused a key, and that can overtake the
 * refusal. Give it a moment, so that the cause is reported and not a mere flush.
 * Context: Process; sleeps.
 */
void rds_ib_send_await_refusal(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;

	wait_event_timeout(tx->released, !op_in_flight(tx), REFUSAL_WAIT);
}

/* Wait for the send queue of a closed sender, and save its keys. Context: Process; sleeps. */
void rds_ib_send_drain(struct rds_ib_endpoint *ep)
{
	ib_drain_sq(ep->cm_id->qp);
	/* A delivery may be waiting for the report of an acked operation. */
	mutex_lock(&ep->tx.lock);
	ep->tx.drained = true;
	rds_ib_retire(ep);
	mutex_unlock(&ep->tx.lock);
	if (ep->tx.sq.regs.count)
		rds_ib_frmr_replay(ep->dev, &ep->tx.sq.regs);
}

/* Give the queue back to the connection, once the QP and the receiving half are gone. May sleep. */
void rds_ib_send_free(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;

	rds_ib_cq_close(&tx->sq.cq);
	rds_ib_watch_stop(&tx->watch);
	cancel_work_sync(&tx->work);
	/* Their keys let the peer write into the messages' buffers. */
	rds_ib_sinks_free(&tx->ops);
	rds_ib_suspend(ep);
	rds_ib_stage_free(&tx->frame.stage);
	rds_ib_sq_free(&tx->sq);
}
