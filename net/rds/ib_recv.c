// SPDX-License-Identifier: GPL-2.0
/*
 * Frames to messages, in either format.
 *
 * A frame's ack is applied before its messages are delivered; afterwards its
 * buffer is posted again and the sender is told. Frames that arrived whole are
 * delivered even while the endpoint stops, since the peer may have reported
 * their operations as done. A partial message is dropped, and sent again.
 *
 * At the cap on receive memory a fast peer is asked to pause, so that acks and
 * congestion maps still flow. Stock is held off by an empty receive queue.
 */
#include <linux/sched/clock.h>

#include "ib_config.h"
#include "ib_endpoint.h"
#include "ib_inc.h"
#include "ib_region.h"
#include "ib_resume.h"
#include "ib_retire.h"
#include "ib_stats.h"

/* Memory that a fast connection keeps posted: always, and while its peer asks for more */
#define NARROW_CHUNKS		96U
#define WIDE_CHUNKS		480U
/* Stock's small receives are posted this many at a time. */
#define STOCK_REFILL		16U
#define RETRY_INTERVAL		msecs_to_jiffies(10)
#define SHRINK_INTERVAL		HZ

struct workqueue_struct *rds_ib_recv_wq;

/* One frame, while it is taken apart */
struct frame {
	struct rds_ib_buffer *buffer;
	u32 len;			/* of the body */
	u32 at;
	u64 arrival;
	bool starts_message;
	bool has_ping;
	bool asks_wide;
	struct rds_ib_news news;
};

/* Chunks in the largest frame that this host takes in the fast format */
u32 rds_ib_recv_chunks(const struct rds_ib_device *dev)
{
	return dev->limits.recv_sge - 1;
}

static u32 fast_window(const struct rds_ib_device *dev, bool wide)
{
	return min3((wide ? WIDE_CHUNKS : NARROW_CHUNKS) / rds_ib_recv_chunks(dev),
		    RDS_IB_MAX_WINDOW, dev->limits.queue);
}

/* Post what can be posted, and pass the news on. */
static enum rds_ib_reason refill_locked(struct rds_ib_endpoint *ep, struct rds_ib_news *news)
{
	struct rds_ib_rx *rx = &ep->rx;
	struct rds_ib_rq *rq = &rx->rq;
	u32 batch = ep->fast ? 1 : min(STOCK_REFILL, rq->depth / 2);
	bool full = rds_ib_incs_at_cap();
	int posted = 0;

	lockdep_assert_held(&rx->lock);
	if (!rx->open)
		return RDS_IB_OK;
	if (full && !rx->full) {
		rds_ib_count(rx_alloc_limit);
		rx->frames_when_full = 0;
	}
	rx->full = full;
	if ((ep->fast || !full) && rq->posted + batch <= rq->wanted)
		posted = rds_ib_rq_refill(rq);
	if (posted < 0)
		return RDS_IB_POST_FAILED;
	if (full || rq->posted + batch <= rq->wanted)
		queue_delayed_work(rds_ib_wq, &rx->retry, RETRY_INTERVAL);

	if (rds_ib_ring_used(&rq->lent_ring))
		queue_delayed_work(rds_ib_wq, &rx->shrink, SHRINK_INTERVAL);

	if (ep->fast) {
		news->window = rq->wanted;
		news->posted = posted;
		news->full = full;
	} else if (!news->ack_wanted) {
		return RDS_IB_OK;
	}
	return rds_ib_send_news(ep, news);
}

static void retry_worker(struct work_struct *work)
{
	struct rds_ib_endpoint *ep = container_of(work, struct rds_ib_endpoint, rx.retry.work);
	enum rds_ib_reason reason;

	mutex_lock(&ep->rx.lock);
	reason = refill_locked(ep, &(struct rds_ib_news){});
	mutex_unlock(&ep->rx.lock);
	if (reason)
		rds_ib_endpoint_fail(ep, reason);
}

static void shrink_worker(struct work_struct *work)
{
	struct rds_ib_rx *rx = container_of(work, struct rds_ib_rx, shrink.work);

	mutex_lock(&rx->lock);
	rds_ib_rq_forget_lent(&rx->rq);
	mutex_unlock(&rx->lock);
}

static void take_map_piece(struct rds_connection *conn, const struct frame *frame,
			   const struct rds_ib_record *record)
{
	u64 cleared = 0;

	/* On this host the "peer's" map is the live one. */
	if (conn->c_loopback)
		return;
	for (u32 done = 0; done < record->len; done += sizeof(u64)) {
		__le64 *word = rds_ib_map_bytes(conn->c_fcong, record->offset + done);
		__le64 new;

		rds_ib_buffer_read(frame->buffer, frame->at + done, &new, sizeof(new));
		if (*word != new) {
			cleared |= le64_to_cpu(*word & ~new);
			*word = new;
		}
	}
	if (cleared || record->last)
		rds_cong_map_updated(conn->c_fcong, cleared);
}

/* Before the message is delivered, so that a reply to it brings the ack. */
static void acknowledge(struct rds_ib_endpoint *ep, struct frame *frame,
			const struct rds_header *hdr)
{
	u64 seq = max_t(u64, be64_to_cpu(hdr->h_sequence), atomic64_read(&ep->tx.ack));

	atomic64_set(&ep->tx.ack, seq);
	if (hdr->h_flags & RDS_FLAG_ACK_REQUIRED) {
		this_cpu_inc(rds_stats.s_recv_ack_required);
		/* A key is usually answered. Stock's requests mean that it is short of room. */
		if (ep->fast && hdr->h_exthdr[0] == RDS_EXTHDR_RDMA_DEST)
			frame->news.ack_expected = seq;
		else
			frame->news.ack_wanted = seq;
	}
}

static void notice_restart(struct rds_ib_conn *ic, const struct frame *frame,
			   const struct rds_header *hdr, u32 piece)
{
	u32 len = min(piece, RDS_IB_FIRST_BYTES);
	u8 bytes[RDS_IB_FIRST_BYTES];

	rds_ib_buffer_read(frame->buffer, frame->at, bytes, len);
	if (rds_ib_shows_restart(&ic->firsts, hdr, bytes, len, ic->path->cp_next_rx_seq))
		ic->path->cp_next_rx_seq = 0;
}

static enum rds_ib_reason take_data_piece(struct rds_ib_endpoint *ep, struct frame *frame,
					  const struct rds_header *hdr,
					  const struct rds_ib_record *record)
{
	struct rds_ib_rx *rx = &ep->rx;
	struct rds_ib_inc *inc;

	if (!record->offset) {
		frame->starts_message = true;
		if (!ep->fast && rds_ib_is_first(hdr))
			notice_restart(ep->conn, frame, hdr, record->len);
		rx->inc = rds_ib_inc_alloc(ep->conn->path, hdr, frame->arrival);
	}
	inc = rx->inc;
	if (rds_ib_inc_bytes(inc))
		rds_ib_buffer_read(frame->buffer, frame->at, rds_ib_inc_bytes(inc), record->len);
	else if (!rds_ib_buffer_lend(&rx->rq, frame->buffer, frame->at, record->len, inc))
		return RDS_IB_BAD_FRAGMENT;

	if (record->last) {
		frame->has_ping |= !hdr->h_dport;
		acknowledge(ep, frame, &inc->core.i_hdr);
		rx->inc = NULL;
		WRITE_ONCE(rx->more_coming, frame->at + record->len < frame->len);
		rds_ib_region_take_use(ep, &inc->core.i_hdr);
		rds_ib_inc_deliver(inc);
	}
	return RDS_IB_OK;
}

static void take_hello(struct rds_ib_endpoint *ep, const struct rds_header *hdr)
{
	struct rds_ib_hello hello = rds_ib_hello_read(hdr, ep->fast);

	rds_ib_resume_meet(ep, &hello);
}

static enum rds_ib_verdict judge(struct rds_ib_endpoint *ep, const struct rds_header *hdr)
{
	struct rds_ib_query query = rds_ib_query_read(hdr);

	return rds_ib_mr_allows(ep->dev, query.key, query.addr, query.len) ?
		RDS_IB_VERDICT_ALLOWED : RDS_IB_VERDICT_REFUSED;
}

static enum rds_ib_reason take_record(struct rds_ib_endpoint *ep, struct frame *frame,
				      const struct rds_header *hdr,
				      const struct rds_ib_record *record)
{
	switch (record->kind) {
	case RDS_IB_RECORD_DATA:
		return take_data_piece(ep, frame, hdr, record);
	case RDS_IB_RECORD_MAP:
		take_map_piece(ep->conn->path->cp_conn, frame, record);
		break;
	case RDS_IB_RECORD_HELLO:
		take_hello(ep, hdr);
		break;
	case RDS_IB_RECORD_QUERY:
		frame->news.verdict_due = judge(ep, hdr);
		break;
	case RDS_IB_RECORD_VERDICT:
		frame->news.verdict = rds_ib_verdict_read(hdr);
		break;
	case RDS_IB_RECORD_CONTROL:
		if (ep->fast && hdr->h_sequence)
			acknowledge(ep, frame, hdr);
		frame->news.probed |= hdr->h_flags & RDS_FLAG_ACK_REQUIRED;
		break;
	}
	return RDS_IB_OK;
}

/* What only a frame's first header says */
static enum rds_ib_reason take_news(struct rds_ib_endpoint *ep, struct frame *frame,
				    const struct rds_header *hdr)
{
	u64 ack = be64_to_cpu(hdr->h_ack);

	if (ep->fast) {
		frame->news.from_peer = true;
		frame->news.credits = hdr->h_credit;
		frame->news.peer_full = hdr->h_flags & RDS_IB_FLAG_PAUSE;
		frame->asks_wide = hdr->h_flags & RDS_IB_FLAG_WIDE;
		if (hdr->h_credit)
			rds_ib_count(rx_credit_updates);
	}
	if (ack <= ep->rx.peer_ack)
		return RDS_IB_OK;
	ep->rx.peer_ack = ack;
	return rds_ib_retire_acked(ep, ack);
}

static enum rds_ib_reason take_frame(struct rds_ib_endpoint *ep, struct frame *frame)
{
	struct rds_header hdr = *frame->buffer->head;
	struct rds_ib_record record;
	enum rds_ib_reason reason;

	for (;;) {
		reason = rds_ib_wire_parse(&ep->rx.parser, &hdr, frame->len - frame->at, &record);
		if (!reason && !frame->at)
			reason = take_news(ep, frame, &hdr);
		if (!reason)
			reason = take_record(ep, frame, &hdr, &record);
		if (reason)
			return reason;
		frame->at += record.len;
		if (frame->at == frame->len)
			return RDS_IB_OK;
		rds_ib_buffer_read(frame->buffer, frame->at, &hdr, sizeof(hdr));
		frame->at += sizeof(hdr);
	}
}

static enum rds_ib_reason receive(struct rds_ib_endpoint *ep, struct frame *frame)
{
	struct rds_ib_rx *rx = &ep->rx;
	enum rds_ib_reason reason;

	rds_ib_buffer_claim(&rx->rq, frame->buffer, frame->len);
	reason = take_frame(ep, frame);
	WRITE_ONCE(rx->more_coming, false);

	mutex_lock(&rx->lock);
	if (ep->fast)
		rx->rq.wanted = fast_window(ep->dev, frame->asks_wide && !rx->full);
	rds_ib_buffer_recycle(&rx->rq, frame->buffer);
	if (!rx->rq.posted)
		rds_ib_count(rx_ring_empty);
	if (!reason && rx->full && frame->starts_message && ++rx->frames_when_full > rx->rq.depth)
		reason = RDS_IB_BAD_CREDIT;
	if (!reason)
		reason = refill_locked(ep, &frame->news);
	mutex_unlock(&rx->lock);

	/* The pong would otherwise wait a tick. */
	if (frame->has_ping)
		rds_ib_conn_send(ep->conn);
	return reason;
}

static enum rds_ib_reason check_completion(const struct ib_wc *wc)
{
	/* Devices differ in what they call a SEND that does not fit. */
	if (wc->status == IB_WC_LOC_LEN_ERR || wc->status == IB_WC_LOC_QP_OP_ERR ||
	    wc->status == IB_WC_REM_INV_REQ_ERR)
		return RDS_IB_LONG_FRAME;
	if (wc->status != IB_WC_SUCCESS)
		return rds_ib_reason_of(wc->status);
	/* A SEND with invalidate has killed one of our keys behind our back. */
	if (wc->opcode != IB_WC_RECV || (wc->wc_flags & IB_WC_WITH_INVALIDATE))
		return RDS_IB_BAD_OPCODE;
	return wc->byte_len < RDS_IB_HDR_SIZE ? RDS_IB_SHORT_FRAME : RDS_IB_OK;
}

static void recv_done(struct rds_ib_cq *cq, u32 index, struct ib_wc *wc)
{
	struct rds_ib_endpoint *ep = container_of(cq, struct rds_ib_endpoint, rx.rq.cq);
	enum rds_ib_reason reason = check_completion(wc);

	rds_ib_count(rx_cq_event);
	/* An unload would have to wait for a socket of another transport to read the message. */
	if (ep->rx.deaf || READ_ONCE(rds_ib_unloading))
		return;
	if (!reason) {
		struct frame frame = {
			.buffer = &ep->rx.rq.buffers[index],
			.len = wc->byte_len - RDS_IB_HDR_SIZE,
			.arrival = local_clock(),
		};

		WRITE_ONCE(ep->rx.frames, ep->rx.frames + 1);
		reason = receive(ep, &frame);
	}
	if (reason) {
		if (reason == RDS_IB_BAD_CHECKSUM)
			this_cpu_inc(rds_stats.s_recv_drop_bad_checksum);
		ep->rx.deaf = reason != RDS_IB_POST_FAILED;
		rds_ib_endpoint_fail(ep, reason);
	}
	cond_resched();
}

/* Make the zeroed receiving half of a new endpoint safe to close. Context: Any. */
void rds_ib_recv_init(struct rds_ib_endpoint *ep)
{
	mutex_init(&ep->rx.lock);
	INIT_DELAYED_WORK(&ep->rx.retry, retry_worker);
	INIT_DELAYED_WORK(&ep->rx.shrink, shrink_worker);
	rds_ib_retries_init(&ep->rx.retries);
}

/**
 * rds_ib_recv_alloc - create the CQ, and size the receive queue
 * @ep: the endpoint; an active one must be ready for either format
 * @cap: receives the sizes
 *
 * Context: Process; may sleep.
 * Return: 0 or an errno. rds_ib_recv_free() undoes it either way.
 */
int rds_ib_recv_alloc(struct rds_ib_endpoint *ep, struct ib_qp_cap *cap)
{
	struct rds_ib_rq *rq = &ep->rx.rq;
	struct rds_ib_device *dev = ep->dev;
	u32 depth = 0, chunks = 1;

	if (!dev->iwarp && !(ep->passive && ep->fast))
		depth = clamp(READ_ONCE(rds_ib_config.max_recv_wr), RDS_IB_MIN_QUEUE,
			      dev->limits.queue);
	ep->rx.stock_depth = depth;
	if (!ep->passive || ep->fast) {
		depth = max(depth, fast_window(dev, true));
		chunks = rds_ib_recv_chunks(dev);
	}
	cap->max_recv_wr = depth + 1;
	cap->max_recv_sge = 1 + chunks;
	rq->dev = dev;
	rq->cq.ranges[RDS_IB_WR_RECV] = (struct rds_ib_wr_range){ depth, recv_done };
	return rds_ib_cq_open(&rq->cq, dev->ib, cap->max_recv_wr, ep->conn->id, rds_ib_recv_wq);
}

static int open_locked(struct rds_ib_endpoint *ep)
{
	struct rds_ib_rx *rx = &ep->rx;
	u32 window = fast_window(ep->dev, false);
	int ret;

	rx->parser.fast = ep->fast;
	if (!ep->fast) {
		rds_ib_resume_meet(ep, &(struct rds_ib_hello){});
		return rds_ib_rq_init(&rx->rq, ep->cm_id->qp, rx->stock_depth, 1);
	}

	ret = rds_ib_rq_init(&rx->rq, ep->cm_id->qp, fast_window(ep->dev, true),
			     rds_ib_recv_chunks(ep->dev));
	/* The greeting announces the window, so all of it is posted now. */
	rx->rq.wanted = window;
	if (ret || rds_ib_rq_refill(&rx->rq) != window)
		return -ENOMEM;
	mutex_lock(&ep->tx.lock);
	rds_ib_credits_init(&ep->tx.credits, window, !ep->passive);
	mutex_unlock(&ep->tx.lock);
	return 0;
}

/* Post the first receives, once the format is known. Context: Process; may sleep. */
int rds_ib_recv_open(struct rds_ib_endpoint *ep)
{
	int ret;

	mutex_lock(&ep->rx.lock);
	ret = open_locked(ep);
	ep->rx.open = !ret;
	if (refill_locked(ep, &(struct rds_ib_news){}))
		ret = -ENOMEM;
	mutex_unlock(&ep->rx.lock);
	return ret;
}

/* Post no more receives. Context: Process; sleeps. */
void rds_ib_recv_close(struct rds_ib_endpoint *ep)
{
	mutex_lock(&ep->rx.lock);
	ep->rx.open = false;
	mutex_unlock(&ep->rx.lock);
	cancel_delayed_work_sync(&ep->rx.retry);
	cancel_delayed_work_sync(&ep->rx.shrink);
}

/* Free the receiving half, once the QP is gone. Context: Process; sleeps. */
void rds_ib_recv_free(struct rds_ib_endpoint *ep)
{
	rds_ib_cq_close(&ep->rx.rq.cq);
	rds_ib_retries_end(&ep->rx.retries);
	if (ep->rx.inc)
		rds_inc_put(&ep->rx.inc->core);
	rds_ib_rq_free(&ep->rx.rq);
}
