// SPDX-License-Identifier: GPL-2.0
/*
 * The frame builder: it turns queued messages and control work into SENDs, in either format.
 *
 * A frame is built only when it can be posted, so the ack and the credits in it are
 * current. In the fast format it holds as many messages as fit.
 *
 * A frame is posted behind the operations of all its messages. A message after a READ also waits
 * for that READ's completion, whether or not the program asked for that: its arrival lets the
 * peer release the key, which a retry of the READ would still need. Meanwhile the operations of
 * later messages are started, so that many READs are in flight and nothing stalls the queue.
 */
#include <linux/highmem.h>

#include "ib_tx_priv.h"

/* Get ready to post the queue that the sender has just taken over. */
void rds_ib_push_open(struct rds_ib_tx *tx)
{
	tx->builder.messages = tx->queue.next;
	rds_ib_senders_add(tx->ep->dev, &tx->starter.sender);
	if (tx->ep->fast_version)
		rds_ib_push_request(tx, RDS_IB_PENDING_HELLO);
}

static struct rds_ib_entry *rds_ib_push_starting_entry(struct rds_ib_tx *tx)
{
	return rds_ib_queue_at(&tx->queue, tx->queue.started);
}

/* Take what an update says of pauses and queries. Return how the peer broke the protocol, if so. */
enum rds_ib_reason rds_ib_push_take_update(struct rds_ib_tx *tx,
					   const struct rds_ib_rx_update *update)
{
	struct rds_ib_builder *builder = &tx->builder;
	enum rds_ib_reason reason;

	if (update->has_flow_control)
		builder->peer_pauses = update->peer_pauses;
	if (update->pause != builder->pause)
		rds_ib_push_request(tx, RDS_IB_PENDING_PAUSE);
	builder->pause = update->pause;
	if (update->our_verdict) {
		builder->verdict = update->our_verdict;
		builder->verdict_reg_seq = rds_ib_reg_issued(tx->ep->dev);
	}
	if (!update->verdict)
		return RDS_IB_OK;
	reason = rds_ib_resume_take_verdict(&tx->starter.query);
	if (reason)
		return reason;
	if (update->verdict == RDS_IB_VERDICT_REFUSED)
		rds_ib_entry_skip(rds_ib_push_starting_entry(tx), RDS_RDMA_REMOTE_ERROR);
	return RDS_IB_OK;
}

/* Make a work request, as rds_ib_sq_add() does. With @is_op it belongs to the starting entry. */
union rds_ib_wr *rds_ib_push_add_wr(struct rds_ib_tx *tx, enum ib_wr_opcode opcode, bool is_op)
{
	const struct rds_ib_slot slot = {
		.mark = {
			.messages = tx->builder.messages,
			.ops = tx->queue.started,
			.bounced = tx->frame.sealed,
			.read_mrs = tx->ops.read_mr_ring.tail,
		},
		.is_op = is_op,
		.entry = tx->queue.started,
	};

	return rds_ib_sq_add(&tx->sq, opcode, &slot);
}

/* A frame's first header carries the ack, the credits and the flags. */
static void rds_ib_push_fill_first_header(struct rds_ib_tx *tx, struct rds_header *hdr)
{
	u64 ack = atomic64_read(&tx->ep->received_seq);
	bool is_message = hdr->h_sport || hdr->h_dport;

	if (rds_ib_ack_is_owed(&tx->acks) && is_message)
		rds_ib_count(ack_send_piggybacked);
	rds_ib_ack_sent(&tx->acks, ack, is_message);
	tx->builder.pending &= ~RDS_IB_PENDING_PAUSE;
	hdr->h_ack = cpu_to_be64(ack);
	hdr->h_credit = rds_ib_credits_spend(&tx->credits);
	hdr->h_flags |= tx->builder.pause ? RDS_IB_FLAG_PAUSE : 0;
	hdr->h_flags |= tx->credits.wide ? RDS_IB_FLAG_WIDE : 0;
	rds_ib_wire_seal(hdr);
}

static __always_inline void rds_ib_push_add_header(struct rds_ib_tx *tx, struct rds_header *hdr)
{
	if (!tx->frame.len)
		rds_ib_push_fill_first_header(tx, hdr);
	rds_ib_frame_copy(&tx->frame, hdr, sizeof(*hdr));
}

/* Make the frame's SEND, if it is not empty. The entries before the next are then all posted. */
static void rds_ib_push_close_frame(struct rds_ib_tx *tx)
{
	struct rds_ib_builder *builder = &tx->builder;
	bool lends = rds_ib_device_has(tx->ep->dev, RDS_IB_QUIRK_LENDS_PAGES);
	struct ib_send_wr *wr;

	builder->frame_op_bytes = 0;
	if (!tx->frame.len)
		return;
	builder->messages = tx->queue.next;
	rds_ib_frame_seal(&tx->frame);
	wr = &rds_ib_push_add_wr(tx, IB_WR_SEND, false)->wr;
	rds_ib_frame_finish(&tx->frame, wr);
	rds_ib_count(tx_frames);
	if (lends || tx->sq.fence_due)
		rds_ib_sq_fence(&tx->sq, wr);
	if (lends)
		wr->send_flags |= IB_SEND_SIGNALED;
	if (builder->awaits_frame ||
	    tx->frame.sealed - builder->signalled_bytes >= RDS_IB_BOUNCE_UNSIGNALLED) {
		builder->signalled_bytes = tx->frame.sealed;
		builder->awaits_frame = false;
		rds_ib_sq_signal(&tx->sq);
	}
}

/* Make a frame of one bare header. Return false if there is no credit or no room. */
static bool rds_ib_push_control(struct rds_ib_tx *tx, struct rds_header hdr)
{
	if (!rds_ib_credits_allow_control(&tx->credits) || !rds_ib_sq_room(&tx->sq) ||
	    !rds_ib_frame_reserve(&tx->frame, sizeof(hdr)))
		return false;
	if (rds_ib_ack_is_owed(&tx->acks))
		rds_ib_count(ack_sent);
	else if (rds_ib_credits_due(&tx->credits))
		rds_ib_count(tx_credit_updates);
	/* A completion tells the keepalive that the peer's device has had a probe. */
	tx->builder.awaits_frame = hdr.h_flags;
	rds_ib_push_add_header(tx, &hdr);
	rds_ib_push_close_frame(tx);
	return true;
}

/* Return true once the hello has gone, which must be the first frame. */
static bool rds_ib_push_hello(struct rds_ib_tx *tx)
{
	struct rds_ib_hello hello;

	if (!(tx->builder.pending & RDS_IB_PENDING_HELLO))
		return true;
	hello = rds_ib_session_hello(&tx->ep->conn->session);
	hello.syncs = rds_ib_device_has(tx->ep->dev, RDS_IB_QUIRK_NEEDS_SYNCS);
	if (!rds_ib_push_control(tx, rds_ib_hello_write(&hello, tx->ep->fast_version)))
		return false;
	tx->builder.pending &= ~RDS_IB_PENDING_HELLO;
	return true;
}

/* To stock a probe is a message, which cannot stand between the pieces of another. */
static bool rds_ib_push_probe_is_next(const struct rds_ib_tx *tx)
{
	const struct rds_ib_builder *builder = &tx->builder;

	return (builder->pending & RDS_IB_PENDING_PROBE) &&
	       (tx->ep->fast_version ||
		(builder->step != RDS_IB_STEP_MID_MESSAGE && !builder->map_offset));
}

static void rds_ib_push_probe(struct rds_ib_tx *tx)
{
	if (rds_ib_push_control(tx, rds_ib_probe_write(tx->acks.sent_seq, tx->ep->fast_version)))
		tx->builder.pending &= ~RDS_IB_PENDING_PROBE;
	tx->builder.probe_end = tx->sq.ring.tail;
}

static void rds_ib_push_query(struct rds_ib_tx *tx)
{
	u8 op = rds_ib_start_unqueried_op(tx);
	struct rds_ib_query query = rds_ib_op_target(rds_ib_push_starting_entry(tx)->rm, op);

	if (!rds_ib_push_control(tx, rds_ib_query_write(&query)))
		return;
	tx->starter.query = RDS_IB_QUERY_SENT;
	tx->starter.queried |= op;
}

static bool rds_ib_push_map_piece(struct rds_ib_tx *tx)
{
	const struct rds_cong_map *map = tx->ep->conn->path->cp_conn->c_lcong;
	struct rds_ib_builder *builder = &tx->builder;
	struct rds_header hdr = {
		.h_len = cpu_to_be32(RDS_CONG_MAP_BYTES),
		.h_flags = RDS_FLAG_CONG_BITMAP,
	};

	if (!rds_ib_frame_reserve(&tx->frame, sizeof(hdr) + RDS_IB_CHUNK))
		return false;
	if (!builder->map_offset)
		builder->pending &= ~RDS_IB_PENDING_MAP;
	rds_ib_push_add_header(tx, &hdr);
	rds_ib_frame_copy(&tx->frame, rds_ib_cong_bytes(map, builder->map_offset), RDS_IB_CHUNK);
	builder->map_offset = (builder->map_offset + RDS_IB_CHUNK) % RDS_CONG_MAP_BYTES;
	rds_ib_push_close_frame(tx);
	return true;
}

static __always_inline void rds_ib_push_add_msg_header(struct rds_ib_tx *tx,
						       const struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;
	struct rds_header hdr = rm->m_inc.i_hdr;

	if (entry->ask_ack)
		hdr.h_flags |= RDS_FLAG_ACK_REQUIRED;
	if (entry->progress.was_sent)
		hdr.h_flags |= RDS_FLAG_ACK_REQUIRED | RDS_FLAG_RETRANSMITTED;
	if (rm->rdma.op_active || rm->m_rdma_cookie || hdr.h_exthdr[0]) {
		const struct rds_ib_extensions ext = {
			.follows_op = rm->rdma.op_active,
			.op_key = rm->rdma.op_rkey,
			.cookie = rm->m_rdma_cookie,
		};

		rds_ib_extensions_write(&ext, &hdr);
	}
	rds_ib_push_add_header(tx, &hdr);
}

static __always_inline bool rds_ib_push_add_copied(struct rds_ib_tx *tx,
						   const struct rds_ib_entry *entry)
{
	struct scatterlist *sg = entry->rm->data.op_sg;
	/* With a known bound the compiler makes the copy inline. */
	u32 len = min(rds_ib_msg_len(entry->rm), RDS_IB_COPY_MAX);
	void *bytes;

	if (!rds_ib_frame_reserve(&tx->frame, RDS_IB_HDR_SIZE + len))
		return false;
	rds_ib_push_add_msg_header(tx, entry);
	if (len) {
		/* The socket layer keeps a payload of less than a page in one piece. */
		bytes = kmap_local_page(sg_page(sg));
		rds_ib_frame_copy(&tx->frame, bytes + sg->offset, len);
		kunmap_local(bytes);
	}
	return true;
}

static bool rds_ib_push_add_attached(struct rds_ib_tx *tx, const struct rds_ib_entry *entry)
{
	struct rds_ib_builder *builder = &tx->builder;
	struct rds_message *rm = entry->rm;
	u32 len;

	if (builder->step != RDS_IB_STEP_MID_MESSAGE)
		builder->payload = (struct rds_ib_cursor){ rm->data.op_sg, 0, rds_ib_msg_len(rm) };
	len = rds_ib_frame_piece(&tx->frame, &builder->payload);
	if (!len)
		return false;
	rds_ib_push_add_msg_header(tx, entry);
	rds_ib_frame_attach(&tx->frame, &builder->payload, len);
	builder->step = RDS_IB_STEP_MID_MESSAGE;
	builder->awaits_frame = true;
	return !builder->payload.left;
}

/* A probe with a silent operation's number gets that operation acked, without a message. */
static bool rds_ib_push_add_ack_request(struct rds_ib_tx *tx, const struct rds_message *rm)
{
	struct rds_header hdr = rds_ib_probe_write(rds_ib_msg_seq(rm), true);

	if (!rds_ib_frame_reserve(&tx->frame, sizeof(hdr)))
		return false;
	rds_ib_push_add_header(tx, &hdr);
	return true;
}

static void rds_ib_push_add_notice(struct rds_ib_tx *tx, const struct rds_message *rm, u8 op)
{
	struct rds_ib_query written = rds_ib_op_target(rm, op);
	struct rds_header hdr = rds_ib_notice_write(&written);

	rds_ib_push_add_header(tx, &hdr);
}

/* Tell a peer that syncs which bytes a message has written. Return false if there is no room. */
static bool rds_ib_push_add_notices(struct rds_ib_tx *tx, const struct rds_message *rm)
{
	bool wrote = rds_ib_msg_writes(rm);

	if (!rds_ib_frame_reserve(&tx->frame, (wrote + rm->atomic.op_active) * RDS_IB_HDR_SIZE))
		return false;
	if (wrote)
		rds_ib_push_add_notice(tx, rm, RDS_IB_OP_RDMA);
	if (rm->atomic.op_active)
		rds_ib_push_add_notice(tx, rm, RDS_IB_OP_ATOMIC);
	return true;
}

/* Add as much of an entry's message to the frame as fits. Return true once all of it is in. */
static bool rds_ib_push_add_message(struct rds_ib_tx *tx, const struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;

	if (rds_ib_msg_is_silent(rm))
		return !(entry->running && rds_ib_msg_ends_at_ack(tx, rm)) ||
		       rds_ib_push_add_ack_request(tx, rm);
	if (rm->data.op_count)
		return rds_ib_push_add_attached(tx, entry);
	return rds_ib_push_add_copied(tx, entry);
}

/*
 * Tell whether the next entry's message may follow its operations now. Behind a READ it takes a
 * fence only if the program has asked for one, and no other operation could be stalled by it.
 */
static bool rds_ib_push_may_follow_ops(struct rds_ib_tx *tx, const struct rds_message *rm)
{
	const struct rds_ib_queue *queue = &tx->queue;

	if (!(rds_ib_msg_reads(rm) || rm->atomic.op_active) ||
	    rds_ib_ring_before(queue->next, queue->ops_done))
		return true;
	if (!rm->atomic.op_active &&
	    !(rm->rdma.op_fence && tx->ops.entries == 1 && queue->next + 1 == queue->ring.tail))
		return false;
	rds_ib_sq_fence_next_frame(&tx->sq);
	return true;
}

/* Decide on the next entry, which has started. Return false if its message has to wait. */
static bool rds_ib_push_admit(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;

	rds_ib_start_skip_if_unwanted(entry);
	if (entry->skipped)
		return true;
	/* A pause can last for ever, so it holds no message that its operations wait for. */
	if (rds_ib_tx_holds_messages(tx) && !(entry->running && rds_ib_msg_ends_with_frame(tx, rm)))
		return false;
	if (entry->running && !rds_ib_push_may_follow_ops(tx, rm))
		return false;
	if (rds_ib_msg_needs_notices(tx, rm) && !rds_ib_push_add_notices(tx, rm))
		return false;
	tx->builder.step = RDS_IB_STEP_MESSAGE;
	return true;
}

static void rds_ib_push_note_sent(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	entry->progress.was_sent = true;
	rds_ib_ack_expect(&tx->acks, rds_ib_msg_seq(entry->rm));
	tx->queue.next++;
}

/* Take the next entry through as many steps as there is room for. Return true if that was all. */
static noinline bool rds_ib_push_add_in_steps(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	struct rds_ib_builder *builder = &tx->builder;

	if (tx->queue.next == tx->queue.started && !rds_ib_start_entry(tx, entry))
		return false;
	if (builder->step == RDS_IB_STEP_WAITING && !rds_ib_push_admit(tx, entry))
		return false;
	if (entry->skipped) {
		/* No completion may come to finish it. */
		tx->queue.plain_from = tx->queue.started;
		rds_ib_tx_schedule(tx);
	} else if (!rds_ib_push_add_message(tx, entry)) {
		return false;
	}
	builder->awaits_frame |= entry->running && rds_ib_msg_ends_with_frame(tx, entry->rm);
	builder->step = RDS_IB_STEP_WAITING;
	rds_ib_push_note_sent(tx, entry);
	return true;
}

/* Add the next entry. Most are plain, and then none of the steps applies but the copy. */
static bool rds_ib_push_add_entry(struct rds_ib_tx *tx)
{
	struct rds_ib_queue *queue = &tx->queue;
	struct rds_ib_entry *entry = rds_ib_queue_at(queue, queue->next);

	if (queue->next != queue->started || !rds_ib_entry_is_plain(tx, entry))
		return rds_ib_push_add_in_steps(tx, entry);
	if (!rds_ib_push_add_copied(tx, entry))
		return false;
	rds_ib_cork_remove(&tx->cork, rds_ib_msg_weight(entry->rm));
	queue->started++;
	rds_ib_push_note_sent(tx, entry);
	return true;
}

/* Fill one frame with messages. Return false if no work request came of it. */
static bool rds_ib_push_messages(struct rds_ib_tx *tx)
{
	bool packs = tx->ep->fast_version;
	u32 tail = tx->sq.ring.tail;

	while (rds_ib_queue_has_unposted(&tx->queue) && rds_ib_push_add_entry(tx) &&
	       (packs || !tx->frame.len))
		;
	rds_ib_push_close_frame(tx);
	if (tx->sq.ring.tail == tail && tx->queue.next != tx->queue.started &&
	    tx->builder.step == RDS_IB_STEP_WAITING)
		rds_ib_start_ahead(tx);
	return tx->sq.ring.tail != tail;
}

static bool rds_ib_push_map_is_next(const struct rds_ib_builder *builder)
{
	return ((builder->pending & RDS_IB_PENDING_MAP) || builder->map_offset) &&
	       builder->step != RDS_IB_STEP_MID_MESSAGE;
}

/* Tell whether a part of the next entry may be with the device already. */
static bool rds_ib_push_entry_has_begun(const struct rds_ib_tx *tx)
{
	return tx->starter.unposted || tx->builder.step == RDS_IB_STEP_MID_MESSAGE ||
	       (tx->queue.next != tx->queue.started &&
		rds_ib_queue_at(&tx->queue, tx->queue.next)->running);
}

/* Make frames of messages and of the congestion map. The cork does not hold the map back. */
static void rds_ib_push_data(struct rds_ib_tx *tx, enum rds_ib_push mode)
{
	while (rds_ib_tx_has_data(tx) && rds_ib_sq_room(&tx->sq)) {
		if (!rds_ib_credits_allow_data(&tx->credits)) {
			rds_ib_count(tx_throttle);
			rds_ib_credits_widen(&tx->credits);
			return;
		}
		if (rds_ib_push_map_is_next(&tx->builder)) {
			if (!rds_ib_push_map_piece(tx))
				return;
		} else if (mode == RDS_IB_PUSH_NONE || !rds_ib_push_messages(tx)) {
			return;
		}
		if (mode == RDS_IB_PUSH_FULL && !rds_ib_push_entry_has_begun(tx) &&
		    tx->cork.backlog < tx->frame.max_len)
			mode = RDS_IB_PUSH_NONE;
	}
}

static void rds_ib_push_after_hello(struct rds_ib_tx *tx, enum rds_ib_push mode)
{
	struct rds_ib_builder *builder = &tx->builder;

	/* The verdict goes first, or a long queue could keep the credits and the room from it. */
	if (builder->verdict && rds_ib_start_pass_barrier(tx, builder->verdict_reg_seq) &&
	    rds_ib_push_control(tx, rds_ib_verdict_write(builder->verdict)))
		builder->verdict = RDS_IB_VERDICT_NONE;
	/* If a frame has to go anyway, the corked messages go in it. */
	if (mode != RDS_IB_PUSH_ALL)
		mode = rds_ib_push_control_is_due(tx) ? RDS_IB_PUSH_ALL :
							max(mode, rds_ib_tx_cork_allows(tx));
	rds_ib_push_data(tx, mode);
	if (tx->starter.query == RDS_IB_QUERY_DUE)
		rds_ib_push_query(tx);
	if (rds_ib_push_probe_is_next(tx))
		rds_ib_push_probe(tx);
	/* A surplus of credits takes a frame for each. */
	while (rds_ib_push_control_is_due(tx) && rds_ib_push_control(tx, (struct rds_header){}))
		;
}

/* Frames from before the loopback QP went missing may hold slots until a probe completes. */
static void rds_ib_push_claim_for_device(struct rds_ib_tx *tx)
{
	if (rds_ib_sq_is_idle(&tx->sq) && rds_ib_ring_used(&tx->sq.ring))
		rds_ib_push_request(tx, RDS_IB_PENDING_PROBE);
	rds_ib_sq_claim_regs(&tx->sq);
}

/* Make and post the frames that are due, for rds_ib_tx_push(). */
void rds_ib_push_frames(struct rds_ib_tx *tx, enum rds_ib_push mode)
{
	if (rds_ib_loopback_is_missing(tx->ep->dev))
		rds_ib_push_claim_for_device(tx);
	if (rds_ib_push_hello(tx))
		rds_ib_push_after_hello(tx, mode);
	rds_ib_sq_post(&tx->sq);
}
