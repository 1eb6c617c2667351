// SPDX-License-Identifier: GPL-2.0
/*
 * Messages to frames, in either format.
 *
 * An idle connection sends at once. While messages are in flight the next ones
 * gather, and go together at the next completion or with a frame's worth. So do
 * those of a program that is working through a batch, on an idle connection too.
 * A frame is put together only when it can be posted, so its ack and credits are
 * current.
 *
 * A frame follows the operations of all its messages, and is fenced after a
 * READ whether or not that was asked for: its arrival lets the peer release the
 * key, which a READ that is retried would still need.
 */
#include <linux/highmem.h>

#include "ib_pump.h"
#include "ib_resume.h"
#include "ib_retire.h"
#include "ib_stats.h"

/* Does the peer need a frame, messages or not? An ack can wait for a completion. */
static bool control_due(const struct rds_ib_tx *tx)
{
	return rds_ib_credits_due(&tx->credits) || tx->full != tx->full_sent ||
	       (rds_ib_pump_owes_ack(tx) && (tx->ack_overdue || rds_ib_sq_idle(&tx->sq)));
}

/* Add the header of a record. A frame's first one brings all our news. */
static void add_header(struct rds_ib_tx *tx, struct rds_header *hdr)
{
	if (!tx->frame.len) {
		bool is_message = hdr->h_sport || hdr->h_dport;

		if (rds_ib_pump_owes_ack(tx) && is_message)
			rds_ib_count(ack_send_piggybacked);
		if (tx->ack_expected > tx->ack_sent)
			tx->answers = is_message;
		tx->ack_sent = atomic64_read(&tx->ack);
		tx->ack_overdue = false;
		tx->probed = false;
		tx->full_sent = tx->full;
		hdr->h_ack = cpu_to_be64(tx->ack_sent);
		hdr->h_credit = rds_ib_credits_spend(&tx->credits);
		hdr->h_flags |= tx->full ? RDS_IB_FLAG_PAUSE : 0;
		hdr->h_flags |= tx->credits.wide ? RDS_IB_FLAG_WIDE : 0;
		rds_ib_wire_seal(hdr);
	}
	rds_ib_frame_copy(&tx->frame, hdr, sizeof(*hdr));
}

/* All entries before @next are with the device, or need nothing of it. */
static void mark_posted(struct rds_ib_tx *tx)
{
	if (tx->sq.mark.entries == tx->queue.next)
		return;
	tx->sq.mark.entries = tx->queue.next;
	if (rds_ib_ring_used(&tx->sq.ring)) {
		rds_ib_sq_last(&tx->sq)->mark.entries = tx->queue.next;
	} else {
		tx->queue.done = tx->queue.next;
		queue_work(rds_ib_wq, &tx->work);
	}
}

static void close_frame(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;

	if (tx->frame.len) {
		struct ib_send_wr *wr;

		tx->sq.mark.staged = tx->frame.stage.ring.tail;
		wr = &rds_ib_sq_add(&tx->sq, IB_WR_SEND)->wr;
		rds_ib_frame_finish(&tx->frame, wr);
		rds_ib_sq_fence(&tx->sq, wr);
		/* Also, siw lends an unsignalled SEND's pages to TCP, and the stage reuses them. */
		if (ep->fast)
			wr->send_flags |= IB_SEND_SIGNALED;
		rds_ib_count(tx_frames);
	}
	tx->frame_op_bytes = 0;
	mark_posted(tx);
}

static bool post_control(struct rds_ib_endpoint *ep, struct rds_header *hdr)
{
	struct rds_ib_tx *tx = &ep->tx;

	if (!rds_ib_credits_allow_control(&tx->credits) || !rds_ib_sq_room(&tx->sq) ||
	    !rds_ib_frame_reserve(&tx->frame, sizeof(*hdr)))
		return false;
	if (rds_ib_pump_owes_ack(tx))
		rds_ib_count(ack_sent);
	else if (rds_ib_credits_due(&tx->credits))
		rds_ib_count(tx_credit_updates);
	add_header(tx, hdr);
	close_frame(ep);
	return true;
}

static bool post_hello(struct rds_ib_endpoint *ep)
{
	const struct rds_ib_hello hello = {
		.incarnation = ep->conn->incarnation,
		.peer_incarnation = ep->conn->peer_incarnation,
		.received = ep->conn->received,
	};
	struct rds_header hdr = rds_ib_hello_write(&hello, ep->fast);

	ep->tx.hello_due = !post_control(ep, &hdr);
	return !ep->tx.hello_due;
}

/* A record that the peer acks as if it were the message @seq, and always answers */
static struct rds_header receipt_request(u64 seq)
{
	return (struct rds_header){
		.h_sequence = cpu_to_be64(seq),
		.h_flags = RDS_FLAG_ACK_REQUIRED,
	};
}

/* Stock acks only messages. So it gets an empty duplicate, for a port that nobody can bind. */
static struct rds_header stock_probe(u64 seq)
{
	struct rds_header hdr = receipt_request(seq);

	hdr.h_flags |= RDS_FLAG_RETRANSMITTED;
	hdr.h_sport = cpu_to_be16(RDS_FLAG_PROBE_PORT);
	hdr.h_dport = hdr.h_sport;
	return hdr;
}

static void post_probe(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_header hdr = (ep->fast ? receipt_request : stock_probe)(tx->sent_seq);

	tx->probe_due = !post_control(ep, &hdr);
	tx->watch.probe_end = tx->sq.ring.tail;
}

/* For stock a probe is a message, and cannot stand between the pieces of another. */
static bool probe_comes_next(const struct rds_ib_endpoint *ep)
{
	return ep->tx.probe_due && (ep->fast || (!ep->tx.mid_message && !ep->tx.map_offset));
}

static void post_query(struct rds_ib_endpoint *ep)
{
	const struct rds_message *rm = rds_ib_entry_at(&ep->tx.queue, ep->tx.queue.next)->rm;
	struct rds_ib_query query = { rm->atomic.op_rkey, sizeof(u64), rm->atomic.op_remote_addr };
	struct rds_header hdr;

	if (rm->rdma.op_active)
		query = (struct rds_ib_query){
			rm->rdma.op_rkey, rm->rdma.op_bytes, rm->rdma.op_remote_addr
		};
	hdr = rds_ib_query_write(&query);
	if (post_control(ep, &hdr))
		ep->tx.query = RDS_IB_QUERY_SENT;
}

static void post_verdict(struct rds_ib_endpoint *ep)
{
	struct rds_header hdr = rds_ib_verdict_write(ep->tx.verdict_due);

	if (post_control(ep, &hdr))
		ep->tx.verdict_due = RDS_IB_VERDICT_NONE;
}

static bool post_map_piece(struct rds_ib_endpoint *ep)
{
	const struct rds_cong_map *map = ep->conn->path->cp_conn->c_lcong;
	struct rds_header hdr = {
		.h_len = cpu_to_be32(RDS_CONG_MAP_BYTES),
		.h_flags = RDS_FLAG_CONG_BITMAP,
	};
	struct rds_ib_tx *tx = &ep->tx;

	if (!rds_ib_frame_reserve(&tx->frame, sizeof(hdr) + RDS_IB_CHUNK))
		return false;
	if (!tx->map_offset)
		tx->map_due = false;
	add_header(tx, &hdr);
	rds_ib_frame_copy(&tx->frame, rds_ib_map_bytes(map, tx->map_offset), RDS_IB_CHUNK);
	tx->map_offset = (tx->map_offset + RDS_IB_CHUNK) % RDS_CONG_MAP_BYTES;
	close_frame(ep);
	return true;
}

static void add_message_header(struct rds_ib_tx *tx, const struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;
	struct rds_header hdr = rm->m_inc.i_hdr;
	const struct rds_ib_extensions ext = {
		.follows_op = rm->rdma.op_active,
		.op_key = rm->rdma.op_rkey,
		.cookie = rm->m_rdma_cookie,
	};

	if (entry->ask_ack || entry->was_sent)
		hdr.h_flags |= RDS_FLAG_ACK_REQUIRED;
	if (entry->was_sent)
		hdr.h_flags |= RDS_FLAG_RETRANSMITTED;
	rds_ib_extensions_write(&ext, &hdr);
	add_header(tx, &hdr);
}

/* The add_*() of a message return true once all of it is in a frame. */
static bool add_copied(struct rds_ib_tx *tx, const struct rds_ib_entry *entry)
{
	struct scatterlist *sg = entry->rm->data.op_sg;
	u32 len = rds_ib_payload_len(entry->rm);
	void *bytes;

	if (!rds_ib_frame_reserve(&tx->frame, RDS_IB_HDR_SIZE + len))
		return false;
	add_message_header(tx, entry);
	if (len) {
		/* Less than a page is always in one piece. */
		bytes = kmap_local_page(sg_page(sg));
		rds_ib_frame_copy(&tx->frame, bytes + sg->offset, len);
		kunmap_local(bytes);
	}
	return true;
}

static bool add_attached(struct rds_ib_tx *tx, const struct rds_ib_entry *entry)
{
	u32 len = rds_ib_frame_piece(&tx->frame, &tx->payload);

	if (!len)
		return false;
	add_message_header(tx, entry);
	rds_ib_frame_attach(&tx->frame, &tx->payload, len);
	tx->mid_message = tx->payload.left;
	return !tx->mid_message;
}

/* Have a silent operation acked, without a message. */
static bool add_receipt_request(struct rds_ib_tx *tx, const struct rds_message *rm)
{
	struct rds_header hdr = receipt_request(rds_ib_seq(rm));

	if (!rds_ib_frame_reserve(&tx->frame, sizeof(hdr)))
		return false;
	add_header(tx, &hdr);
	return true;
}

static bool add_message(struct rds_ib_endpoint *ep, const struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;

	if (entry->skipped)
		return true;
	if (rds_ib_is_silent(rm))
		return !rds_ib_retires_on_ack(ep, entry) || add_receipt_request(&ep->tx, rm);
	return rm->data.op_count ? add_attached(&ep->tx, entry) : add_copied(&ep->tx, entry);
}

/* See that the registrations up to @ticket come before what is posted next. */
static bool keys_ready(struct rds_ib_endpoint *ep, u64 ticket)
{
	struct rds_ib_tx *tx = &ep->tx;

	if (ticket <= tx->registered)
		return true;
	tx->registered = max(tx->registered, rds_ib_frmr_settled(ep->dev));
	if (ticket > tx->registered && rds_ib_sq_claim_regs(&tx->sq, ep->dev))
		tx->registered = tx->sq.regs.first + tx->sq.regs.count - 1;
	if (ticket <= tx->registered || rds_ib_frmr_await(ep->dev, &tx->waiter, ticket))
		return true;
	rds_ib_count(tx_key_waits);
	return false;
}

/* If this fails, the next completion or the watch tries again. */
static bool map_payload(struct rds_ib_endpoint *ep, struct rds_message *rm)
{
	if (rds_ib_payload_len(rm) <= RDS_IB_COPY_MAX || rm->data.op_count)
		return true;
	rm->data.op_count = rds_ib_map_sg(ep->dev->ib, rm->data.op_sg, rm->data.op_nents,
					  DMA_TO_DEVICE);
	if (!rm->data.op_count)
		rds_ib_count(tx_sg_mapping_failure);
	ep->tx.payload = (struct rds_ib_cursor){ rm->data.op_sg, 0, rds_ib_payload_len(rm) };
	return rm->data.op_count;
}

/* Only one frame's READs are in flight at a time, so more of them go together. */
static u32 frame_op_limit(const struct rds_message *rm)
{
	bool reads = rm->rdma.op_active && !rm->rdma.op_write;

	return reads ? 2 * RDS_IB_BATCH_BYTES : RDS_IB_BATCH_BYTES;
}

/* Return true if the entry is now running or skipped. */
static bool start_ops(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;
	struct rds_ib_tx *tx = &ep->tx;

	/* The frame's messages should not wait for much more than their own operations. */
	if (tx->frame.len && tx->frame_op_bytes + rm->rdma.op_bytes > frame_op_limit(rm))
		return false;
	if (entry->check_key && rds_ib_peer_resumes(ep)) {
		tx->query = RDS_IB_QUERY_DUE;
		return false;
	}
	tx->awaits_retire = rds_ib_ops_must_wait(ep, rm);
	if (tx->awaits_retire || !rds_ib_ops_start(ep, entry))
		return false;
	tx->frame_op_bytes += rm->rdma.op_bytes;
	entry->ask_ack |= rds_ib_retires_on_ack(ep, entry);
	return true;
}

static bool start_entry(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry)
{
	struct rds_ib_tx *tx = &ep->tx;

	if (tx->query != RDS_IB_QUERY_NONE)
		return false;
	rds_ib_entry_skip_if_unwanted(entry);
	if (!entry->skipped &&
	    (tx->peer_full || tx->map_due || !keys_ready(ep, entry->ticket) ||
	     !map_payload(ep, entry->rm) ||
	     (entry->ops != RDS_IB_OPS_OVER && !start_ops(ep, entry))))
		return false;
	tx->ops.unmappable = false;
	tx->step = entry->running ? RDS_IB_STEP_RDMA : RDS_IB_STEP_MESSAGE;
	return true;
}

/* Take the next entry as far as there is room. Return true if that was all the way. */
static bool add_entry(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_entry *entry = rds_ib_entry_at(&tx->queue, tx->queue.next);
	struct rds_message *rm = entry->rm;

	if (tx->step == RDS_IB_STEP_WAITING && !start_entry(ep, entry))
		return false;
	if (tx->step == RDS_IB_STEP_RDMA) {
		if (rm->rdma.op_active && !rds_ib_rdma_post(ep, &rm->rdma))
			return false;
		tx->step = RDS_IB_STEP_ATOMIC;
	}
	if (tx->step == RDS_IB_STEP_ATOMIC) {
		if (rm->atomic.op_active && !rds_ib_atomic_post(ep, &rm->atomic))
			return false;
		tx->step = RDS_IB_STEP_MESSAGE;
	}
	if (!add_message(ep, entry))
		return false;
	entry->was_sent = true;
	tx->step = RDS_IB_STEP_WAITING;
	tx->sent_seq = rds_ib_seq(rm);
	tx->backlog -= rds_ib_weight(rm);
	tx->queue.next++;
	return true;
}

/* Fill one frame with messages. Return false if nothing came of it. */
static bool post_messages(struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx *tx = &ep->tx;
	u32 requests = tx->sq.ring.tail;

	while (tx->queue.next != tx->queue.ring.tail && add_entry(ep) &&
	       (ep->fast || !tx->frame.len))
		;
	close_frame(ep);
	return tx->sq.ring.tail != requests;
}

static bool map_comes_next(const struct rds_ib_tx *tx)
{
	return (tx->map_due || tx->map_offset) && !tx->mid_message;
}

/* May a part of the next entry be with the device already? */
static bool next_has_begun(struct rds_ib_tx *tx)
{
	if (tx->step == RDS_IB_STEP_WAITING)
		return false;
	return tx->mid_message || rds_ib_entry_at(&tx->queue, tx->queue.next)->running;
}

static void post_data(struct rds_ib_endpoint *ep, bool release)
{
	struct rds_ib_tx *tx = &ep->tx;
	bool wanted = release || !rds_ib_pump_gathers(tx);

	release |= !rds_ib_pump_busy(tx);
	while (tx->open && rds_ib_pump_has_work(tx) && rds_ib_sq_room(&tx->sq)) {
		if (!rds_ib_credits_allow_data(&tx->credits)) {
			rds_ib_count(tx_throttle);
			rds_ib_credits_widen(&tx->credits);
			return;
		}
		if (map_comes_next(tx) ? !post_map_piece(ep) : !wanted || !post_messages(ep))
			return;
		/* Short of a release, what would not fill a frame goes on gathering. */
		if (!release && !next_has_begun(tx) && tx->backlog < tx->frame.max_len)
			wanted = false;
	}
}

static void post_all(struct rds_ib_endpoint *ep, bool release)
{
	struct rds_ib_tx *tx = &ep->tx;
	bool was_idle = rds_ib_sq_idle(&tx->sq);

	if (!tx->hello_due || post_hello(ep)) {
		/* First, or a long queue could keep it from the credits and the room. */
		if (tx->verdict_due && keys_ready(ep, tx->verdict_ticket))
			post_verdict(ep);
		post_data(ep, release || control_due(tx));
		if (tx->query == RDS_IB_QUERY_DUE)
			post_query(ep);
		if (probe_comes_next(ep))
			post_probe(ep);
		else if (control_due(tx))
			post_control(ep, &(struct rds_header){});
	}
	rds_ib_sq_post(&tx->sq);
	if (was_idle && !rds_ib_sq_idle(&tx->sq))
		rds_ib_linger_posted(&tx->linger);
}

/**
 * rds_ib_pump - post whatever is due and has room
 * @ep: the endpoint
 * @release: also messages that could go on gathering
 *
 * Context: Process; may sleep. The send lock is held.
 */
void rds_ib_pump(struct rds_ib_endpoint *ep, bool release)
{
	struct rds_ib_tx *tx = &ep->tx;

	lockdep_assert_held(&tx->lock);
	if (!tx->open || rds_ib_endpoint_failed(ep))
		return;
	post_all(ep, release);
	if (tx->queue.next == tx->queue.ring.tail && tx->ack_expected <= tx->ack_sent) {
		tx->in_burst = false;
		rds_ib_linger_stop(&tx->linger);
	}
	if (tx->sq.broken) {
		tx->open = false;
		rds_ib_endpoint_fail(ep, RDS_IB_POST_FAILED);
	} else {
		rds_ib_watch_keep(ep);
	}
}
