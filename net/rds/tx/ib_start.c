// SPDX-License-Identifier: GPL-2.0
/*
 * Starting a queued message: all that comes before its frame.
 *
 * A message waits for the registrations made before it, is mapped, has its key queried if need
 * be, and has its operations posted. Usually its frame follows at once. But while an earlier
 * message waits for its READ, later ones are started ahead of their frames.
 */
#include "ib_tx_priv.h"

/* Return the peer's bytes that one of a message's operations touches. */
struct rds_ib_query rds_ib_op_target(const struct rds_message *rm, u8 op)
{
	if (op == RDS_IB_OP_ATOMIC)
		return (struct rds_ib_query){
			rm->atomic.op_rkey, sizeof(u64), rm->atomic.op_remote_addr
		};
	return (struct rds_ib_query){
		rm->rdma.op_rkey, rm->rdma.op_bytes, rm->rdma.op_remote_addr
	};
}

/* Return the starting entry's operation that the peer must be asked about first, or 0. */
u8 rds_ib_start_unqueried_op(struct rds_ib_tx *tx)
{
	const struct rds_ib_entry *entry = rds_ib_queue_at(&tx->queue, tx->queue.started);
	bool doubted = entry->progress.check_key && rds_ib_tx_peer_resumes(tx);
	const struct rds_message *rm = entry->rm;
	bool syncs = rds_ib_tx_peer_syncs(tx);

	if (rm->rdma.op_active && (doubted || (syncs && !rm->rdma.op_write)) &&
	    !(tx->starter.queried & RDS_IB_OP_RDMA))
		return RDS_IB_OP_RDMA;
	if (rm->atomic.op_active && (doubted || syncs))
		return RDS_IB_OP_ATOMIC & ~tx->starter.queried;
	return 0;
}

/*
 * See that the registrations up to @reg_seq come before what is posted next. If they cannot
 * yet, return false. The sender then pushes again when more of them have completed.
 */
bool rds_ib_start_pass_barrier(struct rds_ib_tx *tx, u64 reg_seq)
{
	struct rds_ib_starter *starter = &tx->starter;
	u64 over;

	if (reg_seq <= starter->reg_seq)
		return true;
	rds_ib_sq_claim_regs(&tx->sq);
	over = rds_ib_reg_await(tx->ep->dev, &starter->sender, reg_seq, &tx->sq.regs);
	starter->reg_seq = max(starter->reg_seq, over);
	if (reg_seq <= starter->reg_seq)
		return true;
	rds_ib_count(tx_key_waits);
	return false;
}

/*
 * Map a payload that is too large to copy. data.op_count is not 0 while it is mapped. If
 * this fails, the next completion or the keepalive tries again.
 */
static bool rds_ib_start_map_payload(struct rds_ib_tx *tx, struct rds_message *rm)
{
	if (rds_ib_msg_len(rm) <= RDS_IB_COPY_MAX || rm->data.op_count)
		return true;
	rm->data.op_count = rds_ib_map_sg(tx->ep->dev->ib, rm->data.op_sg, rm->data.op_nents,
					  DMA_TO_DEVICE, 0);
	if (!rm->data.op_count)
		rds_ib_count(tx_sg_mapping_failure);
	return rm->data.op_count;
}

/* Return true if the entry's operations are now running, or if the entry is skipped. */
static bool rds_ib_start_ops(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	struct rds_ib_starter *starter = &tx->starter;
	const struct rds_message *rm = entry->rm;

	/* The frame's messages should not wait for much more than their own operations. */
	if (tx->frame.len && tx->builder.frame_op_bytes + rm->rdma.op_bytes > RDS_IB_CORK_BYTES)
		return false;
	if (!rds_ib_ops_vet(tx, entry))
		return false;
	if (entry->skipped)
		return true;
	if (rds_ib_start_unqueried_op(tx)) {
		starter->query = RDS_IB_QUERY_DUE;
		return false;
	}
	starter->awaits_ops = rds_ib_ops_must_wait(tx, rm);
	if (starter->awaits_ops || !rds_ib_ops_start(tx, entry))
		return false;
	if (entry->running) {
		tx->builder.frame_op_bytes += rm->rdma.op_bytes;
		entry->ask_ack |= rds_ib_msg_ends_at_ack(tx, rm);
		starter->unposted = (rm->rdma.op_active ? RDS_IB_OP_RDMA : 0) |
				    (rm->atomic.op_active ? RDS_IB_OP_ATOMIC : 0);
	}
	return true;
}

/* Skip an entry if it is unwanted. No part of its message may be in a frame. */
void rds_ib_start_skip_if_unwanted(struct rds_ib_entry *entry)
{
	if (!entry->skipped && !entry->running && rds_ib_entry_is_unwanted(entry))
		rds_ib_entry_skip(entry, RDS_RDMA_CANCELED);
}

/* Mark the cancelled entries now. Once their socket is closed too, they look merely closed. */
void rds_ib_start_skip_unwanted(struct rds_ib_tx *tx)
{
	struct rds_ib_queue *queue = &tx->queue;
	u32 count = queue->next + (tx->builder.step != RDS_IB_STEP_WAITING);

	for (; count != queue->ring.tail; count++)
		if (count != queue->started || tx->starter.query == RDS_IB_QUERY_NONE)
			rds_ib_start_skip_if_unwanted(rds_ib_queue_at(queue, count));
}

static bool rds_ib_start_prepare(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	if (tx->starter.query != RDS_IB_QUERY_NONE)
		return false;
	rds_ib_start_skip_if_unwanted(entry);
	if (!entry->skipped &&
	    (rds_ib_tx_holds_messages(tx) || !rds_ib_start_pass_barrier(tx, entry->reg_seq) ||
	     !rds_ib_start_map_payload(tx, entry->rm) ||
	     (entry->progress.ops != RDS_IB_OPS_OVER && !rds_ib_start_ops(tx, entry))))
		return false;
	rds_ib_ops_forget_unmappable(&tx->ops);
	tx->starter.queried = 0;
	entry->progress.check_key = false;
	return true;
}

static bool rds_ib_start_post_ops(struct rds_ib_tx *tx, const struct rds_message *rm)
{
	struct rds_ib_starter *starter = &tx->starter;

	if ((starter->unposted & RDS_IB_OP_RDMA) && !rds_ib_ops_add_rdma(tx, &rm->rdma))
		return false;
	starter->unposted &= ~RDS_IB_OP_RDMA;
	if (starter->unposted && !rds_ib_ops_add_atomic(tx, &rm->atomic))
		return false;
	starter->unposted = 0;
	rds_ib_sq_last(&tx->sq)->mark.ops = tx->queue.started + 1;
	return true;
}

/* Start the entry whose turn it is, as far as there is room. Return true if that was all. */
bool rds_ib_start_entry(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	if (!tx->starter.unposted && !rds_ib_start_prepare(tx, entry))
		return false;
	if (entry->running && !rds_ib_start_post_ops(tx, entry->rm))
		return false;
	rds_ib_cork_remove(&tx->cork, rds_ib_msg_weight(entry->rm));
	tx->queue.plain_from = ++tx->queue.started;
	return true;
}

/*
 * Start entries behind one whose message waits. An operation may go ahead only if it can end
 * without its message, for which a pause could leave it waiting for ever.
 */
void rds_ib_start_ahead(struct rds_ib_tx *tx)
{
	struct rds_ib_queue *queue = &tx->queue;
	u32 bytes = rds_ib_queue_at(queue, queue->started - 1)->rm->rdma.op_bytes;

	while (queue->started != queue->ring.tail) {
		struct rds_ib_entry *entry = rds_ib_queue_at(queue, queue->started);
		const struct rds_message *rm = entry->rm;

		/* The end of a chain is a completion, at which the messages so far can go. */
		if (bytes >= 2 * RDS_IB_CORK_BYTES) {
			rds_ib_sq_post(&tx->sq);
			bytes = 0;
		}
		if (rm->atomic.op_active || rds_ib_msg_ends_with_frame(tx, rm) ||
		    queue->started - queue->next >= tx->sq.ring.limit ||
		    !rds_ib_start_entry(tx, entry))
			return;
		bytes += rm->rdma.op_bytes;
	}
}
