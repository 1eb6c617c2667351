// SPDX-License-Identifier: GPL-2.0
/*
 * The SGEs of one outgoing frame, and the bounce buffer behind them.
 *
 * Headers and small payloads are copied to the bounce buffer, where many of them make one
 * SGE. Large payloads are sent from the pages that they are in.
 *
 * The bounce buffer is a ring of bytes, of which only the part in use has pages. A page
 * that the head has left moves to the tail, and stays mapped. Only if there is no such
 * page does the buffer grow. So a quiet connection goes round a few pages, and a stream
 * has as many as it keeps in flight. If growing fails, the sender waits for a completion.
 */
#include "ib_tx_priv.h"

static struct rds_ib_bounce_page *rds_ib_bounce_page(struct rds_ib_frame *frame, u32 position)
{
	return &frame->pages[rds_ib_ring_index(&frame->ring, position) / PAGE_SIZE];
}

static u64 rds_ib_bounce_addr(struct rds_ib_frame *frame, u32 position)
{
	return rds_ib_bounce_page(frame, position)->addr + offset_in_page(position);
}

/* Return how many of @len bytes from @position lie in one page. */
static u32 rds_ib_bounce_span(u32 position, u32 len)
{
	return min_t(u32, len, PAGE_SIZE - offset_in_page(position));
}

static void rds_ib_bounce_push_page(struct rds_ib_frame *frame, struct rds_ib_bounce_page page)
{
	*rds_ib_bounce_page(frame, frame->end) = page;
	frame->end += PAGE_SIZE;
}

static struct rds_ib_bounce_page rds_ib_bounce_pop_page(struct rds_ib_frame *frame)
{
	struct rds_ib_bounce_page page = *rds_ib_bounce_page(frame, frame->start);

	frame->start += PAGE_SIZE;
	return page;
}

static bool rds_ib_bounce_has_spent_page(const struct rds_ib_frame *frame)
{
	return frame->ring.head - frame->start >= PAGE_SIZE;
}

static bool rds_ib_bounce_grow(struct rds_ib_frame *frame, gfp_t gfp)
{
	struct ib_device *ib = frame->dev->ib;
	struct rds_ib_bounce_page new;

	if (rds_ib_bounce_size(frame) == RDS_IB_BOUNCE_MAX)
		return false;
	new.page = alloc_pages_node(ibdev_to_node(ib), gfp | __GFP_ZERO, 0);
	if (!new.page)
		return false;
	if (rds_ib_map_page(ib, new.page, 0, PAGE_SIZE, DMA_TO_DEVICE, &new.addr)) {
		__free_page(new.page);
		return false;
	}
	rds_ib_bounce_push_page(frame, new);
	return true;
}

static void rds_ib_bounce_shrink(struct rds_ib_frame *frame)
{
	struct rds_ib_bounce_page old = rds_ib_bounce_pop_page(frame);

	rds_ib_unmap_page(frame->dev->ib, old.addr, PAGE_SIZE, DMA_TO_DEVICE);
	__free_page(old.page);
}

/* Find pages for @len more bytes. With no completion to come, a header and a chunk always fit. */
static bool rds_ib_bounce_reserve(struct rds_ib_frame *frame, u32 len)
{
	while (frame->end - frame->ring.tail < len) {
		if (rds_ib_bounce_has_spent_page(frame))
			rds_ib_bounce_push_page(frame, rds_ib_bounce_pop_page(frame));
		else if (!rds_ib_bounce_grow(frame, GFP_NOWAIT | __GFP_NOWARN))
			return false;
	}
	return true;
}

/* Give back the spent pages that the bounce buffer has grown by. */
void rds_ib_bounce_trim(struct rds_ib_frame *frame)
{
	while (rds_ib_bounce_has_grown(frame) && rds_ib_bounce_has_spent_page(frame))
		rds_ib_bounce_shrink(frame);
}

/* rds_ib_frame_exit() undoes this, failed or not. Context: Unlocked; may sleep. */
int rds_ib_frame_init(struct rds_ib_frame *frame, struct rds_ib_device *dev)
{
	frame->dev = dev;
	rds_ib_ring_init(&frame->ring, RDS_IB_BOUNCE_MAX);
	while (frame->end < RDS_IB_BOUNCE_MIN)
		if (!rds_ib_bounce_grow(frame, GFP_KERNEL))
			return -ENOMEM;
	return 0;
}

/* Free the pages. Context: Unlocked, once the QP is gone. */
void rds_ib_frame_exit(struct rds_ib_frame *frame)
{
	while (frame->start != frame->end)
		rds_ib_bounce_shrink(frame);
}

/* Limit frames to what the peer's receives hold. */
void rds_ib_frame_set_limit(struct rds_ib_frame *frame, u32 peer_chunks)
{
	frame->max_len = rds_ib_frame_size(peer_chunks);
}

static u32 rds_ib_frame_sges_after_copy(struct rds_ib_frame *frame, u32 len)
{
	return frame->nr_sges - !!frame->room +
	       DIV_ROUND_UP(offset_in_page(frame->ring.tail) + len, PAGE_SIZE);
}

/* This is rds_ib_frame_reserve() for bytes that need a new SGE. */
bool rds_ib_frame_reserve_sges(struct rds_ib_frame *frame, u32 len)
{
	return frame->len + len <= frame->max_len &&
	       rds_ib_frame_sges_after_copy(frame, len) <= frame->dev->caps.send_sge &&
	       rds_ib_bounce_reserve(frame, len);
}

/* Begin an SGE at the tail of the bounce buffer, where a page has been reserved. */
static void rds_ib_frame_open_sge(struct rds_ib_frame *frame)
{
	u32 position = frame->ring.tail;

	frame->sges[frame->nr_sges++] = (struct ib_sge){
		.addr = rds_ib_bounce_addr(frame, position),
		.lkey = frame->dev->pd->local_dma_lkey,
	};
	frame->to = page_address(rds_ib_bounce_page(frame, position)->page) +
		    offset_in_page(position);
	frame->room = rds_ib_bounce_span(position, frame->max_len - frame->len);
}

/* This is rds_ib_frame_copy() for bytes that need a new SGE. */
void rds_ib_frame_copy_to_sges(struct rds_ib_frame *frame, const void *bytes, u32 len)
{
	for (u32 part; len; len -= part, bytes += part) {
		if (!frame->room)
			rds_ib_frame_open_sge(frame);
		part = min(len, frame->room);
		rds_ib_frame_extend(frame, bytes, part);
	}
}

/**
 * rds_ib_frame_piece - decide how much of a large payload goes into this frame
 * @frame: the frame, still without the piece's header
 * @payload: what is left of the payload
 *
 * Return: all that is left; or whole chunks, which then end the frame; or 0.
 */
u32 rds_ib_frame_piece(struct rds_ib_frame *frame, const struct rds_ib_cursor *payload)
{
	u32 sges, len;

	if (!rds_ib_frame_reserve(frame, RDS_IB_HDR_SIZE))
		return 0;
	sges = frame->dev->caps.send_sge - rds_ib_frame_sges_after_copy(frame, RDS_IB_HDR_SIZE);
	len = min(rds_ib_cursor_reach(payload, sges),
		  frame->max_len - frame->len - RDS_IB_HDR_SIZE);
	if (len == payload->left)
		return len;
	/* A payload that the next frame can take whole is not cut in two. */
	if (frame->len && RDS_IB_HDR_SIZE + payload->left <= frame->max_len)
		return 0;
	return round_down(len, RDS_IB_CHUNK);
}

/* Append the piece that rds_ib_frame_piece() has measured, behind its header. */
void rds_ib_frame_attach(struct rds_ib_frame *frame, struct rds_ib_cursor *payload, u32 len)
{
	frame->nr_sges += rds_ib_cursor_take(payload, len, frame->dev->pd->local_dma_lkey,
					     &frame->sges[frame->nr_sges]);
	frame->len += len;
	frame->room = 0;
}

/* Hand the frame's copied bytes to the device. rds_ib_frame_finish() must follow. */
void rds_ib_frame_seal(struct rds_ib_frame *frame)
{
	while (frame->sealed != frame->ring.tail) {
		u32 part = rds_ib_bounce_span(frame->sealed, frame->ring.tail - frame->sealed);

		ib_dma_sync_single_for_device(frame->dev->ib,
					      rds_ib_bounce_addr(frame, frame->sealed), part,
					      DMA_TO_DEVICE);
		frame->sealed += part;
	}
}

/* Make the frame the SGEs of @wr, and start an empty one. */
void rds_ib_frame_finish(struct rds_ib_frame *frame, struct ib_send_wr *wr)
{
	memcpy(wr->sg_list, frame->sges, frame->nr_sges * sizeof(*frame->sges));
	wr->num_sge = frame->nr_sges;
	frame->nr_sges = 0;
	frame->len = 0;
	frame->room = 0;
}
