// SPDX-License-Identifier: GPL-2.0
/*
 * The QP's send queue: work requests are gathered into chains, and each chain is posted
 * with one call.
 *
 * A completion frees all requests before it, so only the last of a chain is ever signalled. Even
 * that is left out if the chain has only copied frames, for which nobody waits: a request and
 * its reply then cost no send completion. The last SEND of a chain is solicited, since a stock
 * peer wakes for nothing else.
 */
#include "ib_tx_priv.h"

/* mlx5 advertises a depth that it has only for requests of one SGE. */
#define MOST_WRS	4095U
/* An adapter gets each message in a frame of its own, until this many requests are in flight. */
#define FEW_WRS		8U
/* After a message with a key, this many chains leave the queue empty for the next REG_MR. */
#define EAGER_CHAINS	32

/* Allocate the arrays. rds_ib_sq_exit() undoes it, failed or not. Context: Unlocked; may sleep. */
int rds_ib_sq_init(struct rds_ib_sq *sq, struct rds_ib_endpoint *ep)
{
	sq->ep = ep;
	rds_ib_ring_init(&sq->ring, clamp(READ_ONCE(rds_ib_config.max_send_wr), RDS_IB_MIN_QUEUE,
					  min(ep->dev->caps.queue, MOST_WRS)));
	sq->max_sge = ep->dev->caps.send_sge;
	sq->max_chained = max(READ_ONCE(rds_ib_config.max_unsignaled_wr), 2U);
	sq->most_unsignalled = min(sq->max_chained, sq->ring.limit / 4);
	sq->few = rds_ib_device_has(ep->dev, RDS_IB_QUIRK_COSTLY_POSTS) ? 1 : FEW_WRS;
	sq->slots = kvcalloc(rds_ib_ring_size(&sq->ring), sizeof(*sq->slots), GFP_KERNEL);
	sq->chain = kcalloc(sq->max_chained, sizeof(*sq->chain), GFP_KERNEL);
	sq->sges = kcalloc(sq->max_chained * sq->max_sge, sizeof(*sq->sges), GFP_KERNEL);
	return sq->slots && sq->chain && sq->sges ? 0 : -ENOMEM;
}

/* Context: Unlocked, once the QP is gone. */
void rds_ib_sq_exit(struct rds_ib_sq *sq)
{
	kfree(sq->sges);
	kfree(sq->chain);
	kvfree(sq->slots);
}

/* If the queue is empty, put the device's waiting registrations at its head. */
bool rds_ib_sq_claim_regs(struct rds_ib_sq *sq)
{
	struct rds_ib_device *dev = sq->ep->dev;

	if (rds_ib_device_has(dev, RDS_IB_QUIRK_REG_NEEDS_PEER) && !rds_ib_loopback_is_missing(dev))
		return false;
	if (rds_ib_ring_used(&sq->ring) || sq->regs.count ||
	    !rds_ib_reg_claim(dev, &sq->regs, sq->ring.limit / 2))
		return false;
	rds_ib_cq_label_chain(sq->ep->send_cq, sq->regs.head);
	sq->regs_unposted = true;
	return true;
}

/* Note that the connection's programs register memory. */
void rds_ib_sq_expect_regs(struct rds_ib_sq *sq)
{
	sq->eager = EAGER_CHAINS;
}

/* Note that the peer has acked all messages that have been posted. */
void rds_ib_sq_note_arrived(struct rds_ib_sq *sq)
{
	sq->arrived = sq->ring.tail;
}

/**
 * rds_ib_sq_add - make a work request
 * @sq: a queue with room
 * @opcode: of the request
 * @slot: what to remember of it until it completes
 *
 * Return: the request, zeroed but for its id, opcode, flags and array of SGEs. The caller
 * fills it in before the next call.
 */
union rds_ib_wr *rds_ib_sq_add(struct rds_ib_sq *sq, enum ib_wr_opcode opcode,
			       const struct rds_ib_slot *slot)
{
	union rds_ib_wr *new;
	u32 index;

	/* A READ MR's REG_MR must not end a chain, because it can complete before earlier READs. */
	if (sq->chained + (opcode == IB_WR_REG_MR ? 2 : 1) > sq->max_chained)
		rds_ib_sq_post(sq);
	index = rds_ib_ring_index(&sq->ring, sq->ring.tail++);
	new = &sq->chain[sq->chained];
	memset(new, 0, sizeof(*new));
	new->wr.wr_cqe = rds_ib_cq_id(sq->ep->send_cq, RDS_IB_WR_SEND, index);
	new->wr.opcode = opcode;
	if (rds_ib_device_has(sq->ep->dev, RDS_IB_QUIRK_BLAMES_OLDEST))
		new->wr.send_flags = IB_SEND_SIGNALED;
	new->wr.sg_list = &sq->sges[sq->chained * sq->max_sge];
	if (sq->chained++)
		new[-1].wr.next = &new->wr;
	if (opcode == IB_WR_SEND)
		sq->last_send = &new->wr;
	else
		sq->signal = true;
	sq->slots[index] = *slot;
	return new;
}

/* Note that the request made last is a READ or an atomic. */
void rds_ib_sq_note_read(struct rds_ib_sq *sq, bool fence_asked)
{
	sq->reads_unfenced = true;
	sq->reads_end = sq->ring.tail;
	sq->fence_asked |= fence_asked;
}

/* Note that no frame from now on may overtake the READs and atomics made so far. */
void rds_ib_sq_fence_next_frame(struct rds_ib_sq *sq)
{
	sq->fence_due = sq->reads_unfenced;
}

/* Tell whether a READ may be added now. */
bool rds_ib_sq_may_read(const struct rds_ib_sq *sq)
{
	return !sq->up_to_fence || !rds_ib_device_has(sq->ep->dev, RDS_IB_QUIRK_FENCE_BLOCKS_RETRY);
}

/* Tell whether a WRITE may be added now. If @sq->fence_asked is set, it must be fenced. */
bool rds_ib_sq_may_write(const struct rds_ib_sq *sq)
{
	return !sq->fence_asked || !rds_ib_device_has(sq->ep->dev, RDS_IB_QUIRK_NO_WRITE_FENCE);
}

/* The same for an atomic, whose retry would wait behind its own fence on some devices. */
bool rds_ib_sq_may_add_atomic(const struct rds_ib_sq *sq)
{
	return !(sq->fence_asked || sq->up_to_fence) ||
	       !rds_ib_device_has(sq->ep->dev, RDS_IB_QUIRK_FENCE_BLOCKS_RETRY);
}

static void rds_ib_sq_forget_reads(struct rds_ib_sq *sq)
{
	sq->reads_unfenced = false;
	sq->fence_due = false;
	sq->fence_asked = false;
}

/* Make @wr, the request made last, wait for all READs and atomics before it. */
void rds_ib_sq_fence(struct rds_ib_sq *sq, struct ib_send_wr *wr)
{
	if (!sq->reads_unfenced)
		return;
	wr->send_flags |= IB_SEND_FENCE;
	sq->up_to_fence = rds_ib_ring_used(&sq->ring);
	sq->signal = true;
	rds_ib_sq_forget_reads(sq);
}

/* Take and post nothing more. rds_ib_tx_push() then fails the endpoint. */
void rds_ib_sq_break(struct rds_ib_sq *sq)
{
	sq->broken = true;
}

/* The cork needs a completion in time, and the queue needs its slots back. */
static bool rds_ib_sq_needs_signal(const struct rds_ib_sq *sq)
{
	u32 unsignalled = sq->ring.tail - sq->signalled;

	return sq->signal || sq->eager || unsignalled >= sq->most_unsignalled ||
	       min(unsignalled, sq->ring.tail - sq->arrived) >= max(sq->few / 2, 2U) ||
	       rds_ib_loopback_is_missing(sq->ep->dev);
}

/* Post the requests that have been made. A failure breaks the queue. */
void rds_ib_sq_post(struct rds_ib_sq *sq)
{
	struct ib_send_wr *first = sq->chained ? &sq->chain->wr : NULL;

	if (!first && !sq->regs_unposted)
		return;
	if (first) {
		struct ib_send_wr *last = &sq->chain[sq->chained - 1].wr;

		if (rds_ib_sq_needs_signal(sq))
			last->send_flags |= IB_SEND_SIGNALED;
		if (last->send_flags & IB_SEND_SIGNALED)
			sq->signalled = sq->ring.tail;
		sq->eager -= !!sq->eager;
	}
	if (sq->last_send)
		sq->last_send->send_flags |= IB_SEND_SOLICITED;

	if (sq->regs_unposted) {
		sq->regs.tail->next = first;
		sq->broken = sq->broken || rds_ib_post_mr_work(sq->ep->qp, sq->regs.head);
	} else {
		sq->broken = sq->broken || rds_ib_post_send(sq->ep->qp, first);
	}
	sq->regs_unposted = false;
	sq->last_send = NULL;
	sq->signal = false;
	sq->chained = 0;
}

/* Free the slots before the one counted @count, at least one. Return the last one's mark. */
const struct rds_ib_mark *rds_ib_sq_complete(struct rds_ib_sq *sq, u32 count)
{
	sq->up_to_fence -= min(sq->up_to_fence, count - sq->ring.head);
	sq->ring.head = count;
	if (rds_ib_ring_before(sq->signalled, count))
		sq->signalled = count;
	if (rds_ib_ring_before(sq->arrived, count))
		sq->arrived = count;
	if (!rds_ib_ring_before(count, sq->reads_end))
		rds_ib_sq_forget_reads(sq);
	return &sq->slots[rds_ib_ring_index(&sq->ring, count - 1)].mark;
}
