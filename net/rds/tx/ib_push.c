// SPDX-License-Identifier: GPL-2.0
/*
 * The frame builder: it turns queued messages and control work into SENDs, in either format.
 *
 * A frame is built only when it can be posted, so the ack and the credits in it are
 * current. In the fast format it holds as many messages as fit.
 *
 * A frame is posted behind the operations of all its messages. After a READ it is fenced,
 * whether or not the program asked for that: its arrival lets the peer release the key,
 * which a retry of the READ would still need.
 */
#include <linux/highmem.h>

#include "ib_tx_priv.h"

/* Set up the builder of a new sender. Context: Unlocked. */
void rds_ib_push_init(struct rds_ib_tx *tx)
{
	INIT_LIST_HEAD(&tx->builder.reg_waiter.node);
	INIT_LIST_HEAD(&tx->builder.reg_waiter.sender_node);
	tx->builder.reg_waiter.work = &tx->work;
}

/* Get ready to post the queue that the sender has just taken over. */
void rds_ib_push_open(struct rds_ib_tx *tx)
{
	tx->builder.entries = tx->queue.next;
	rds_ib_senders_add(tx->ep->dev, &tx->builder.reg_waiter);
	if (tx->ep->fast_version)
		rds_ib_push_request(tx, RDS_IB_PENDING_HELLO);
}

static struct rds_ib_entry *rds_ib_push_next_entry(struct rds_ib_tx *tx)
{
	return rds_ib_queue_at(&tx->queue, tx->queue.next);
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
	reason = rds_ib_resume_take_verdict(&builder->query);
	if (reason)
		return reason;
	if (update->verdict == RDS_IB_VERDICT_REFUSED)
		rds_ib_entry_skip(rds_ib_push_next_entry(tx), RDS_RDMA_REMOTE_ERROR);
	return RDS_IB_OK;
}

/* Make a work request, as rds_ib_sq_add() does. With @is_op it belongs to the next entry. */
union rds_ib_wr *rds_ib_push_add_wr(struct rds_ib_tx *tx, enum ib_wr_opcode opcode, bool is_op)
{
	const struct rds_ib_slot slot = {
		.mark = { tx->builder.entries, tx->frame.sealed, tx->ops.read_mr_ring.tail },
		.is_op = is_op,
		.entry = tx->queue.next,
	};

	return rds_ib_sq_add(&tx->sq, opcode, &slot);
}

/* Tell whether the peer needs a frame now, even one without messages. */
static bool rds_ib_push_control_is_due(const struct rds_ib_tx *tx)
{
	return rds_ib_credits_due(&tx->credits) || (tx->builder.pending & RDS_IB_PENDING_PAUSE) ||
	       rds_ib_ack_needs_frame(&tx->acks, rds_ib_sq_is_idle(&tx->sq));
}

/* Add the header of a record. A frame's first header carries the ack, the credits and the flags. */
static void rds_ib_push_add_header(struct rds_ib_tx *tx, struct rds_header *hdr)
{
	if (!tx->frame.len) {
		bool is_message = hdr->h_sport || hdr->h_dport;
		u64 ack = atomic64_read(&tx->received_seq);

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
	rds_ib_frame_copy(&tx->frame, hdr, sizeof(*hdr));
}

/* Make the frame's SEND, if it is not empty. The entries before the next are then all posted. */
static void rds_ib_push_close_frame(struct rds_ib_tx *tx)
{
	if (tx->frame.len) {
		struct ib_send_wr *wr;

		rds_ib_frame_seal(&tx->frame);
		wr = &rds_ib_push_add_wr(tx, IB_WR_SEND, false)->wr;
		rds_ib_frame_finish(&tx->frame, wr);
		rds_ib_sq_fence(&tx->sq, wr);
		/* The completion of each frame uncorks the next, and frees the bounce buffer. */
		if (tx->ep->fast_version)
			wr->send_flags |= IB_SEND_SIGNALED;
		rds_ib_count(tx_frames);
	}
	tx->builder.frame_op_bytes = 0;
	if (tx->builder.entries == tx->queue.next)
		return;
	tx->builder.entries = tx->queue.next;
	if (rds_ib_ring_used(&tx->sq.ring))
		rds_ib_sq_last(&tx->sq)->mark.entries = tx->queue.next;
	else
		rds_ib_complete_posted_nothing(tx);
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

/* Return the peer's bytes that one of a message's operations touches. */
static struct rds_ib_query rds_ib_op_target(const struct rds_message *rm, u8 op)
{
	if (op == RDS_IB_OP_ATOMIC)
		return (struct rds_ib_query){
			rm->atomic.op_rkey, sizeof(u64), rm->atomic.op_remote_addr
		};
	return (struct rds_ib_query){
		rm->rdma.op_rkey, rm->rdma.op_bytes, rm->rdma.op_remote_addr
	};
}

/* Return the next entry's operation that the peer must be asked about before it runs, or 0. */
static u8 rds_ib_push_unqueried_op(struct rds_ib_tx *tx)
{
	const struct rds_ib_entry *entry = rds_ib_push_next_entry(tx);
	bool doubted = entry->progress.check_key && rds_ib_tx_peer_resumes(tx);
	const struct rds_message *rm = entry->rm;
	bool syncs = rds_ib_tx_peer_syncs(tx);

	if (rm->rdma.op_active && (doubted || (syncs && !rm->rdma.op_write)) &&
	    !(tx->builder.queried & RDS_IB_OP_RDMA))
		return RDS_IB_OP_RDMA;
	if (rm->atomic.op_active && (doubted || syncs))
		return RDS_IB_OP_ATOMIC & ~tx->builder.queried;
	return 0;
}

static void rds_ib_push_query(struct rds_ib_tx *tx)
{
	u8 op = rds_ib_push_unqueried_op(tx);
	struct rds_ib_query query = rds_ib_op_target(rds_ib_push_next_entry(tx)->rm, op);

	if (!rds_ib_push_control(tx, rds_ib_query_write(&query)))
		return;
	tx->builder.query = RDS_IB_QUERY_SENT;
	tx->builder.queried |= op;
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

static void rds_ib_push_add_msg_header(struct rds_ib_tx *tx, const struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;
	struct rds_header hdr = rm->m_inc.i_hdr;
	const struct rds_ib_extensions ext = {
		.follows_op = rm->rdma.op_active,
		.op_key = rm->rdma.op_rkey,
		.cookie = rm->m_rdma_cookie,
	};

	if (entry->ask_ack || entry->progress.was_sent)
		hdr.h_flags |= RDS_FLAG_ACK_REQUIRED;
	if (entry->progress.was_sent)
		hdr.h_flags |= RDS_FLAG_RETRANSMITTED;
	rds_ib_extensions_write(&ext, &hdr);
	rds_ib_push_add_header(tx, &hdr);
}

static bool rds_ib_push_add_copied(struct rds_ib_tx *tx, const struct rds_ib_entry *entry)
{
	struct scatterlist *sg = entry->rm->data.op_sg;
	u32 len = rds_ib_msg_len(entry->rm);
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
	u32 len = rds_ib_frame_piece(&tx->frame, &builder->payload);

	if (!len)
		return false;
	rds_ib_push_add_msg_header(tx, entry);
	rds_ib_frame_attach(&tx->frame, &builder->payload, len);
	builder->step = RDS_IB_STEP_MID_MESSAGE;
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

/* Tell a peer that syncs which bytes an entry has written. Return false if there is no room. */
static bool rds_ib_push_add_notices(struct rds_ib_tx *tx, const struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;
	bool wrote = rm->rdma.op_active && rm->rdma.op_write;

	if (!rds_ib_tx_peer_syncs(tx) || entry->skipped || !(wrote || rm->atomic.op_active))
		return true;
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

	if (entry->skipped)
		return true;
	if (rds_ib_msg_is_silent(rm))
		return !rds_ib_entry_ends_at_ack(tx, entry) || rds_ib_push_add_ack_request(tx, rm);
	if (rm->data.op_count)
		return rds_ib_push_add_attached(tx, entry);
	return rds_ib_push_add_copied(tx, entry);
}

static void rds_ib_push_claim_regs(struct rds_ib_tx *tx)
{
	if (rds_ib_sq_claim_regs(&tx->sq))
		tx->builder.reg_seq = tx->sq.regs.last;
}

/*
 * See that the registrations up to @reg_seq come before what is posted next. If they cannot
 * yet, return false; the sender's worker then runs when more of them have completed.
 */
static bool rds_ib_push_pass_barrier(struct rds_ib_tx *tx, u64 reg_seq)
{
	struct rds_ib_builder *builder = &tx->builder;
	struct rds_ib_device *dev = tx->ep->dev;

	if (reg_seq <= builder->reg_seq)
		return true;
	builder->reg_seq = max(builder->reg_seq, rds_ib_reg_completed(dev));
	if (reg_seq > builder->reg_seq)
		rds_ib_push_claim_regs(tx);
	if (reg_seq <= builder->reg_seq || rds_ib_reg_await(dev, &builder->reg_waiter, reg_seq))
		return true;
	rds_ib_count(tx_key_waits);
	return false;
}

/*
 * Map a payload that is too large to copy. data.op_count is not 0 while it is mapped. If
 * this fails, the next completion or the keepalive tries again.
 */
static bool rds_ib_push_map_payload(struct rds_ib_tx *tx, struct rds_message *rm)
{
	if (rds_ib_msg_len(rm) <= RDS_IB_COPY_MAX || rm->data.op_count)
		return true;
	rm->data.op_count = rds_ib_map_sg(tx->ep->dev->ib, rm->data.op_sg, rm->data.op_nents,
					  DMA_TO_DEVICE, 0);
	if (!rm->data.op_count)
		rds_ib_count(tx_sg_mapping_failure);
	tx->builder.payload = (struct rds_ib_cursor){ rm->data.op_sg, 0, rds_ib_msg_len(rm) };
	return rm->data.op_count;
}

/* Return true if the entry's operations are now running, or if the entry is skipped. */
static bool rds_ib_push_start_ops(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	struct rds_ib_builder *builder = &tx->builder;
	const struct rds_message *rm = entry->rm;
	bool reads = rm->rdma.op_active && !rm->rdma.op_write;

	/*
	 * The frame's messages should not wait for much more than their own operations. A
	 * fence follows READs and stalls the queue, so more of those share one frame.
	 */
	if (tx->frame.len &&
	    builder->frame_op_bytes + rm->rdma.op_bytes > (reads ? 2 : 1) * RDS_IB_CORK_BYTES)
		return false;
	if (!rds_ib_ops_vet(tx, entry))
		return false;
	if (entry->skipped)
		return true;
	if (rds_ib_push_unqueried_op(tx)) {
		builder->query = RDS_IB_QUERY_DUE;
		return false;
	}
	builder->awaits_ops = rds_ib_ops_must_wait(tx, rm);
	if (builder->awaits_ops || !rds_ib_ops_start(tx, entry))
		return false;
	builder->frame_op_bytes += rm->rdma.op_bytes;
	entry->ask_ack |= rds_ib_entry_ends_at_ack(tx, entry);
	return true;
}

static void rds_ib_push_skip_if_unwanted(struct rds_ib_entry *entry)
{
	if (!entry->skipped && rds_ib_entry_is_unwanted(entry))
		rds_ib_entry_skip(entry, RDS_RDMA_CANCELED);
}

/* Mark the cancelled entries now. Once their socket is closed too, they look merely closed. */
void rds_ib_push_skip_unwanted(struct rds_ib_tx *tx)
{
	bool begun = tx->builder.step != RDS_IB_STEP_WAITING ||
		     tx->builder.query != RDS_IB_QUERY_NONE;
	struct rds_ib_queue *queue = &tx->queue;

	for (u32 count = queue->next + begun; rds_ib_ring_before(count, queue->ring.tail); count++)
		rds_ib_push_skip_if_unwanted(rds_ib_queue_at(queue, count));
}

static bool rds_ib_push_start_entry(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	struct rds_ib_builder *builder = &tx->builder;

	if (builder->query != RDS_IB_QUERY_NONE)
		return false;
	rds_ib_push_skip_if_unwanted(entry);
	if (!entry->skipped &&
	    (builder->peer_pauses || (builder->pending & RDS_IB_PENDING_MAP) ||
	     !rds_ib_push_pass_barrier(tx, entry->reg_seq) ||
	     !rds_ib_push_map_payload(tx, entry->rm) ||
	     (entry->progress.ops != RDS_IB_OPS_OVER && !rds_ib_push_start_ops(tx, entry))))
		return false;
	rds_ib_ops_forget_unmappable(&tx->ops);
	builder->queried = 0;
	entry->progress.check_key = false;
	builder->step = entry->running ? RDS_IB_STEP_RDMA : RDS_IB_STEP_NOTICES;
	return true;
}

/* Take the next entry through as many steps as there is room for. Return true if that was all. */
static bool rds_ib_push_add_entry(struct rds_ib_tx *tx)
{
	struct rds_ib_entry *entry = rds_ib_push_next_entry(tx);
	struct rds_ib_builder *builder = &tx->builder;
	struct rds_message *rm = entry->rm;

	if (builder->step == RDS_IB_STEP_WAITING && !rds_ib_push_start_entry(tx, entry))
		return false;
	if (builder->step == RDS_IB_STEP_RDMA) {
		if (rm->rdma.op_active && !rds_ib_ops_add_rdma(tx, &rm->rdma))
			return false;
		builder->step = RDS_IB_STEP_ATOMIC;
	}
	if (builder->step == RDS_IB_STEP_ATOMIC) {
		if (rm->atomic.op_active && !rds_ib_ops_add_atomic(tx, &rm->atomic))
			return false;
		builder->step = RDS_IB_STEP_NOTICES;
	}
	if (builder->step == RDS_IB_STEP_NOTICES) {
		if (!rds_ib_push_add_notices(tx, entry))
			return false;
		builder->step = RDS_IB_STEP_MESSAGE;
	}
	if (!rds_ib_push_add_message(tx, entry))
		return false;
	entry->progress.was_sent = true;
	builder->step = RDS_IB_STEP_WAITING;
	rds_ib_ack_expect(&tx->acks, rds_ib_msg_seq(rm));
	rds_ib_cork_remove(&tx->cork, rds_ib_msg_weight(rm));
	tx->queue.next++;
	return true;
}

/* Fill one frame with messages. Return false if no work request came of it. */
static bool rds_ib_push_messages(struct rds_ib_tx *tx)
{
	u32 tail = tx->sq.ring.tail;

	while (rds_ib_queue_has_unposted(&tx->queue) && rds_ib_push_add_entry(tx) &&
	       (tx->ep->fast_version || !tx->frame.len))
		;
	rds_ib_push_close_frame(tx);
	return tx->sq.ring.tail != tail;
}

static bool rds_ib_push_map_is_next(const struct rds_ib_builder *builder)
{
	return ((builder->pending & RDS_IB_PENDING_MAP) || builder->map_offset) &&
	       builder->step != RDS_IB_STEP_MID_MESSAGE;
}

/* Tell whether a part of the next entry may be with the device already. */
static bool rds_ib_push_entry_has_begun(struct rds_ib_tx *tx)
{
	if (tx->builder.step == RDS_IB_STEP_WAITING)
		return false;
	return tx->builder.step == RDS_IB_STEP_MID_MESSAGE || rds_ib_push_next_entry(tx)->running;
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
	if (builder->verdict && rds_ib_push_pass_barrier(tx, builder->verdict_reg_seq) &&
	    rds_ib_push_control(tx, rds_ib_verdict_write(builder->verdict)))
		builder->verdict = RDS_IB_VERDICT_NONE;
	/* If a frame has to go anyway, the corked messages go in it. */
	if (rds_ib_push_control_is_due(tx))
		mode = RDS_IB_PUSH_ALL;
	rds_ib_push_data(tx, max(mode, rds_ib_tx_cork_allows(tx)));
	if (builder->query == RDS_IB_QUERY_DUE)
		rds_ib_push_query(tx);
	if (rds_ib_push_probe_is_next(tx))
		rds_ib_push_probe(tx);
	else if (rds_ib_push_control_is_due(tx))
		rds_ib_push_control(tx, (struct rds_header){});
}

/* Make and post the frames that are due, for rds_ib_tx_push(). */
void rds_ib_push_frames(struct rds_ib_tx *tx, enum rds_ib_push mode)
{
	if (rds_ib_loopback_is_missing(tx->ep->dev))
		rds_ib_push_claim_regs(tx);
	if (rds_ib_push_hello(tx))
		rds_ib_push_after_hello(tx, mode);
	rds_ib_sq_post(&tx->sq);
}
