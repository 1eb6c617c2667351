// SPDX-License-Identifier: GPL-2.0
/*
 * The receiving half of an endpoint: its completions, and keeping receives posted.
 *
 * A completed buffer joins a list, from which ib_deliver.c reads frames in order. That
 * normally happens at once, in the completion's softirq. After all frames of one poll the
 * buffers are posted again, and the sender is told of credits and of acks that are due.
 *
 * Frames that arrived whole are delivered even while the endpoint stops, because the peer
 * may have reported their operations as done. A partial message is dropped, and sent again.
 *
 * At the cap on receive memory a peer in the fast format is asked to pause, so that acks
 * and congestion maps still flow. Stock is held off by an empty receive queue.
 */
#include "ib_rx_priv.h"

/* The fast format keeps this many chunks posted: always, and under load at up to 100 Gb/s. */
#define NARROW_CHUNKS		96U
#define WIDE_CHUNKS		480U
/* Stock gets this many small receives at up to 25 Gb/s. They are posted some at a time. */
#define STOCK_RECEIVES		240U
#define STOCK_REFILL		16U
#define BLOCK_CACHE_BYTES	SZ_1M
#define MEMORY_RETRY		msecs_to_jiffies(10)
#define TRIM_INTERVAL		HZ

/* Return how many receives of the fast format have this many @chunks. */
static u32 rds_ib_rx_window(const struct rds_ib_device *dev, u32 chunks)
{
	/* A flat buffer comes on top of its chunks. */
	u32 cost = rds_ib_rx_chunks(dev) * (1 + rds_ib_rx_is_flat(dev));

	return min3(chunks / cost, RDS_IB_MAX_WINDOW, dev->caps.queue);
}

static bool rds_ib_rx_can_be_trimmed(const struct rds_ib_rx *rx)
{
	return rds_ib_ring_used(&rx->rq.lent.ring) || rds_ib_ring_used(&rx->maker.pages.ring) ||
	       (!rx->ep->fast_version && rx->rq.wanted > rx->narrow);
}

/* Post what is wanted and has memory. Return how many receives that were, or an errno. */
static int rds_ib_rx_refill(struct rds_ib_rx *rx)
{
	struct rds_ib_rq *rq = &rx->rq;
	u32 batch = rx->ep->fast_version ? 1 : min(STOCK_REFILL, rq->depth / 2);
	int posted = 0;

	if (rds_ib_pause_set(&rx->pause, rds_ib_incs_at_cap()))
		rds_ib_count(rx_alloc_limit);
	if ((rx->ep->fast_version || !rx->pause.on) && rq->posted + batch <= rq->wanted)
		posted = rds_ib_rq_refill(rq);
	if (rx->pause.on || rq->posted + batch <= rq->wanted)
		queue_delayed_work(rds_ib_wq, &rx->memory_work, MEMORY_RETRY);
	if (!delayed_work_pending(&rx->trim_work) && rds_ib_rx_can_be_trimmed(rx))
		queue_delayed_work(rds_ib_wq, &rx->trim_work, TRIM_INTERVAL);
	return posted;
}

/* Refill the queue, and tell the sender what it has to learn. */
static enum rds_ib_reason rds_ib_rx_refill_and_update(struct rds_ib_rx *rx)
{
	struct rds_ib_rx_update *update = &rx->reader.update;
	enum rds_ib_reason reason = RDS_IB_OK;
	int posted;

	lockdep_assert_held(&rx->lock);
	if (!rx->open)
		return RDS_IB_OK;
	posted = rds_ib_rx_refill(rx);
	if (posted < 0)
		return RDS_IB_POST_FAILED;
	update->starved = !rx->rq.posted;
	if (rx->ep->fast_version) {
		update->window = rx->rq.wanted;
		update->posted = posted;
		update->pause = rx->pause.on;
	}
	if (rx->ep->fast_version || update->ack_soon || update->pinged ||
	    update->starved != rx->starved)
		reason = rds_ib_tx_take_update(rx->ep->tx, update);
	rx->starved = update->starved;
	*update = (struct rds_ib_rx_update){};
	return reason;
}

static enum rds_ib_reason rds_ib_rx_end_frame(struct rds_ib_rx *rx, struct rds_ib_buffer *buffer)
{
	struct rds_ib_reader *reader = &rx->reader;
	bool wide = reader->asks_wide && !rx->pause.on;
	struct rds_ib_rq *rq = &rx->rq;

	if (rx->ep->fast_version)
		rds_ib_rq_set_wanted(rq, wide ? rx->wide : rx->narrow);
	else if (reader->frames - rx->frames_at_trim > rx->narrow)
		rds_ib_rq_set_wanted(rq, rq->depth);
	rds_ib_rq_recycle(rq, buffer);
	if (!rq->posted)
		rds_ib_count(rx_ring_empty);
	/* The sender takes the first credits for the peer's window, and checks each verdict. */
	if (reader->frames == 1 || reader->update.verdict)
		return rds_ib_rx_refill_and_update(rx);
	return reader->starts_message ? rds_ib_pause_count_frame(&rx->pause, rq->depth) : RDS_IB_OK;
}

/* Ignore the completed frames and all later ones. */
static void rds_ib_rx_go_deaf(struct rds_ib_rx *rx)
{
	struct rds_ib_buffer *buffer;

	rx->deaf = true;
	while ((buffer = rds_ib_rq_first_completed(&rx->rq)))
		rds_ib_rq_recycle(&rx->rq, buffer);
}

static void rds_ib_rx_fail(struct rds_ib_rx *rx, enum rds_ib_reason reason)
{
	if (reason == RDS_IB_BAD_CHECKSUM)
		this_cpu_inc(rds_stats.s_recv_drop_bad_checksum);
	if (reason != RDS_IB_POST_FAILED)
		rds_ib_rx_go_deaf(rx);
	rds_ib_endpoint_fail(rx->ep, reason);
}

/* Read the completed frames, until none is left or one is parked. */
static void rds_ib_rx_run(struct rds_ib_rx *rx)
{
	struct rds_ib_buffer *buffer;
	enum rds_ib_reason reason;

	lockdep_assert_held(&rx->lock);
	/* An unload would have to wait for a socket of another transport to read the message. */
	if (READ_ONCE(rds_ib_unloading) && !rx->reader.wait)
		rds_ib_rx_go_deaf(rx);
	while (!rx->reader.wait && (buffer = rds_ib_rq_first_completed(&rx->rq))) {
		reason = rds_ib_reader_run(rx, buffer);
		if (!reason && !rx->reader.wait)
			reason = rds_ib_rx_end_frame(rx, buffer);
		if (reason)
			rds_ib_rx_fail(rx, reason);
	}
	if (rx->maker.block)
		rds_ib_inc_close_block(&rx->maker);
	reason = rx->deaf ? RDS_IB_OK : rds_ib_rx_refill_and_update(rx);
	/* A parked frame keeps its buffer, and later ones are ignored. */
	if (reason && rx->reader.wait) {
		rx->deaf = true;
		rds_ib_endpoint_fail(rx->ep, reason);
	} else if (reason) {
		rds_ib_rx_fail(rx, reason);
	}
}

static void rds_ib_rx_resume_locked(struct rds_ib_rx *rx, struct rds_ib_inc *inc)
{
	rds_ib_reader_unpark(rx, inc);
	rds_ib_rx_run(rx);
}

static void rds_ib_rx_unlock_and_wake(struct rds_ib_rx *rx)
	__releases(&rx->lock)
{
	if (!rx->open)
		wake_up(&rx->unparked);
	spin_unlock_bh(&rx->lock);
}

static void rds_ib_rx_resume(struct rds_ib_rx *rx, struct rds_ib_inc *inc)
{
	spin_lock_bh(&rx->lock);
	rds_ib_rx_resume_locked(rx, inc);
	rds_ib_rx_unlock_and_wake(rx);
}

static void rds_ib_rx_wake(struct rds_ib_waiter *waiter)
{
	rds_ib_rx_resume(container_of(waiter, struct rds_ib_rx, waiter), NULL);
}

static void rds_ib_rx_key_is_dead(struct rds_ib_waiter *waiter)
{
	struct rds_ib_held *held = container_of(waiter, struct rds_ib_held, waiter);
	struct rds_ib_rx *rx = held->rx;

	spin_lock_bh(&rx->lock);
	rds_ib_hold_release(rx, held);
	if (rx->reader.wait == RDS_IB_RX_WAIT_INVALIDATION && rds_ib_ring_room(&rx->holder.ring))
		rds_ib_rx_resume_locked(rx, NULL);
	rds_ib_rx_unlock_and_wake(rx);
}

static enum rds_ib_reason rds_ib_rx_check_completion(const struct ib_wc *wc)
{
	/* Devices differ in what they call a SEND that does not fit. */
	if (wc->status == IB_WC_LOC_LEN_ERR || wc->status == IB_WC_LOC_QP_OP_ERR ||
	    wc->status == IB_WC_REM_INV_REQ_ERR)
		return RDS_IB_LONG_FRAME;
	if (wc->status != IB_WC_SUCCESS)
		return rds_ib_reason_of(wc->status);
	return rds_ib_wire_check_frame(wc->byte_len, wc->opcode == IB_WC_RECV &&
					!(wc->wc_flags & IB_WC_WITH_INVALIDATE));
}

static void rds_ib_rx_recv_done(void *context, struct ib_wc *wcs, u32 count)
{
	enum rds_ib_reason reason = RDS_IB_OK;
	struct rds_ib_rx *rx = context;
	u32 good = 0;

	rds_ib_count_n(rx_cq_event, count);
	spin_lock(&rx->lock);
	while (!rx->deaf && good < count && !(reason = rds_ib_rx_check_completion(&wcs[good]))) {
		rds_ib_rq_complete(&rx->rq, rds_ib_wc_index(&wcs[good]),
				   wcs[good].byte_len - RDS_IB_HDR_SIZE);
		good++;
	}
	if (good) {
		WRITE_ONCE(rx->ep->frames, rx->ep->frames + good);
		rds_ib_rx_run(rx);
	}
	if (reason && !rx->deaf) {
		/* Frames that came before this one and are parked are still delivered. */
		rx->deaf = true;
		rds_ib_endpoint_fail(rx->ep, reason);
	}
	spin_unlock(&rx->lock);
}

/* A refill cannot reclaim memory, so this gets it the pages for one more receive. */
static void rds_ib_rx_reclaim_pages(struct rds_ib_rx *rx)
{
	for (u32 i = 0; i < rx->rq.chunks; i++) {
		struct page *page = alloc_pages_node(ibdev_to_node(rx->ep->dev->ib),
						     GFP_KERNEL | __GFP_NOWARN, 0);

		if (!page)
			return;
		spin_lock_bh(&rx->lock);
		rds_ib_rq_add_page(&rx->rq, page);
		spin_unlock_bh(&rx->lock);
	}
}

/* Try again what has failed for lack of memory: posting receives, and starting a message. */
static void rds_ib_rx_memory_worker(struct work_struct *work)
{
	struct rds_ib_rx *rx = container_of(work, struct rds_ib_rx, memory_work.work);
	const struct rds_ib_reader *reader = &rx->reader;
	enum rds_ib_reason reason;
	struct rds_ib_inc *inc;
	bool needs_inc, needs_pages;

	spin_lock_bh(&rx->lock);
	reason = rds_ib_rx_refill_and_update(rx);
	needs_inc = reader->wait == RDS_IB_RX_WAIT_MEMORY;
	needs_pages = rx->open && rx->rq.lacks_pages;
	spin_unlock_bh(&rx->lock);
	if (reason)
		rds_ib_endpoint_fail(rx->ep, reason);
	if (needs_pages)
		rds_ib_rx_reclaim_pages(rx);
	if (!needs_inc)
		return;
	/* Only this worker ends that wait, so the reader stands still meanwhile. */
	inc = rds_ib_inc_alloc(rx->ep->conn->path, &reader->hdr, reader->arrival, GFP_KERNEL);
	if (inc)
		rds_ib_rx_resume(rx, inc);
	else
		queue_delayed_work(rds_ib_wq, &rx->memory_work, MEMORY_RETRY);
}

/* Give back what a load has needed. A stock peer's further receives go as they are used. */
static void rds_ib_rx_trim_worker(struct work_struct *work)
{
	struct rds_ib_rx *rx = container_of(work, struct rds_ib_rx, trim_work.work);

	spin_lock_bh(&rx->lock);
	rds_ib_lent_forget(&rx->rq.lent, 0);
	rds_ib_lent_forget(&rx->maker.pages, 0);
	if (!rx->ep->fast_version && rx->reader.frames - rx->frames_at_trim <= rx->narrow)
		rds_ib_rq_set_wanted(&rx->rq, rx->narrow);
	rx->frames_at_trim = rx->reader.frames;
	if (rx->open && rds_ib_rx_can_be_trimmed(rx))
		queue_delayed_work(rds_ib_wq, &rx->trim_work, TRIM_INTERVAL);
	spin_unlock_bh(&rx->lock);
}

/* Return a receiver that has no queue yet, or NULL. Context: Process; may sleep. */
struct rds_ib_rx *rds_ib_rx_alloc(struct rds_ib_endpoint *ep)
{
	struct rds_ib_rx *rx = kzalloc(sizeof(*rx), GFP_KERNEL);

	if (!rx)
		return NULL;
	spin_lock_init(&rx->lock);
	rx->ep = ep;
	rx->waiter.wake = rds_ib_rx_wake;
	init_waitqueue_head(&rx->unparked);
	INIT_DELAYED_WORK(&rx->memory_work, rds_ib_rx_memory_worker);
	INIT_DELAYED_WORK(&rx->trim_work, rds_ib_rx_trim_worker);
	rds_ib_rq_init(&rx->rq, ep);
	rds_ib_retained_init(&rx->retained);
	rds_ib_ring_init(&rx->holder.ring, RDS_IB_MOST_HELD);
	for (u32 i = 0; i < RDS_IB_MOST_HELD; i++) {
		rx->holder.slots[i].waiter.wake = rds_ib_rx_key_is_dead;
		rx->holder.slots[i].rx = rx;
	}
	return rx;
}

/*
 * Return how many receives stock may get. An adapter gives each slot of a queue room for the
 * fast format's SGEs, so the queue is long only if the peer is expected to be stock.
 */
static u32 rds_ib_rx_stock_depth(const struct rds_ib_endpoint *ep)
{
	u32 factor = ep->expects_stock ? rds_ib_device_speed_factor(ep->dev) : 1;
	/* Devices round queues up to a power of two, and this stays below one. */
	u32 by_speed = (STOCK_RECEIVES + STOCK_REFILL) * factor - STOCK_REFILL;

	return clamp(READ_ONCE(rds_ib_config.max_recv_wr) ?: by_speed, RDS_IB_MIN_QUEUE,
		     ep->dev->caps.queue);
}

/**
 * rds_ib_rx_build - size the receive queue
 * @rx: the receiver of an endpoint that has its device
 * @ranges: receives the CQ's range for receives
 * @cap: receives the sizes of the receive queue
 *
 * An active endpoint does not know the format yet, and has to be ready for either.
 *
 * Context: Process.
 */
void rds_ib_rx_build(struct rds_ib_rx *rx, struct rds_ib_wr_range *ranges, struct ib_qp_cap *cap)
{
	const struct rds_ib_endpoint *ep = rx->ep;
	const struct rds_ib_device *dev = ep->dev;
	u32 depth = 0, chunks = 1;

	if (rds_ib_device_has(dev, RDS_IB_CAP_RNR_RETRY) && !(ep->passive && ep->fast_version))
		depth = rds_ib_rx_stock_depth(ep);
	rx->stock_depth = depth;
	rx->wide = rds_ib_rx_window(dev, WIDE_CHUNKS * DIV_ROUND_UP(rds_ib_device_speed_factor(dev),
								    4));
	if (!ep->passive || ep->fast_version) {
		depth = max(depth, rx->wide);
		chunks = rds_ib_rx_chunks(dev);
	}
	ranges[RDS_IB_WR_RECV] = (struct rds_ib_wr_range){ depth, rds_ib_rx_recv_done, rx };
	/* The drain marker needs one more. */
	cap->max_recv_wr = depth + 1;
	cap->max_recv_sge = rds_ib_rx_is_flat(dev) ? 1 : 1 + chunks;
}

static int rds_ib_rx_open_stock(struct rds_ib_rx *rx)
{
	rds_ib_tx_take_hello(rx->ep->tx, &(struct rds_ib_hello){});
	rx->narrow = READ_ONCE(rds_ib_config.max_recv_wr) ? rx->stock_depth :
							    min(rx->stock_depth, STOCK_RECEIVES);
	return rds_ib_rq_alloc(&rx->rq, rx->stock_depth, 1, rx->narrow);
}

/* Our hello announces the narrow window, so all of that is posted now. */
static int rds_ib_rx_open_fast(struct rds_ib_rx *rx)
{
	const struct rds_ib_device *dev = rx->ep->dev;
	int ret;

	rx->narrow = rds_ib_rx_window(dev, NARROW_CHUNKS);
	ret = rds_ib_rq_alloc(&rx->rq, rx->wide, rds_ib_rx_chunks(dev), rx->narrow);
	if (ret)
		return ret;
	rds_ib_tx_init_credits(rx->ep->tx, rx->narrow);
	spin_lock_bh(&rx->lock);
	ret = rds_ib_rq_refill(&rx->rq);
	spin_unlock_bh(&rx->lock);
	return min(ret, 0);
}

/* Post the first receives, once the format is known. Context: Process; may sleep. */
int rds_ib_rx_open(struct rds_ib_rx *rx)
{
	int ret;

	rds_ib_reader_open(rx);
	ret = rds_ib_lent_init(&rx->maker.pages, BLOCK_CACHE_BYTES, NULL) ?:
	      (rx->ep->fast_version ? rds_ib_rx_open_fast(rx) : rds_ib_rx_open_stock(rx));
	if (ret)
		return ret;
	spin_lock_bh(&rx->lock);
	rx->open = true;
	if (rds_ib_rx_refill_and_update(rx))
		ret = -ENOMEM;
	spin_unlock_bh(&rx->lock);
	return ret;
}

/* Tell whether receives may ever have been posted. Context: Under cp_cm_lock. */
bool rds_ib_rx_has_opened(const struct rds_ib_rx *rx)
{
	return rx->rq.buffers;
}

/* Post no more receives. Context: Process. Takes the receive lock. */
void rds_ib_rx_close(struct rds_ib_rx *rx)
{
	spin_lock_bh(&rx->lock);
	rx->open = false;
	spin_unlock_bh(&rx->lock);
}

/* Wait until all frames that have arrived are delivered. Context: After rds_ib_tx_drained(). */
void rds_ib_rx_drained(struct rds_ib_rx *rx)
{
	spin_lock_bh(&rx->lock);
	/* If the device has refused the drain, completions may still be on their way. */
	rx->deaf = true;
	wait_event_cmd(rx->unparked, !rx->reader.wait && !rds_ib_ring_used(&rx->holder.ring),
		       spin_unlock_bh(&rx->lock), spin_lock_bh(&rx->lock));
	spin_unlock_bh(&rx->lock);
}

/* Free the buffers of a closed receiver whose QP is gone. Context: Process; sleeps. */
void rds_ib_rx_release(struct rds_ib_rx *rx)
{
	cancel_delayed_work_sync(&rx->memory_work);
	cancel_delayed_work_sync(&rx->trim_work);
	rds_ib_retained_exit(&rx->retained);
	if (rx->reader.inc)
		rds_inc_put(&rx->reader.inc->core);
	rds_ib_lent_exit(&rx->maker.pages);
	rds_ib_rq_exit(&rx->rq);
}

/* Free a released receiver, whose endpoint can no longer be found. Context: Any. */
void rds_ib_rx_free(struct rds_ib_rx *rx)
{
	kfree_rcu(rx, rcu);
}

/* Context: Process, under RCU. Takes the receive lock. */
void rds_ib_rx_get_info(struct rds_ib_rx *rx, struct rds_ib_rx_info *info)
{
	spin_lock_bh(&rx->lock);
	*info = (struct rds_ib_rx_info){ rx->rq.posted, rx->rq.wanted, rx->rq.depth };
	spin_unlock_bh(&rx->lock);
}
