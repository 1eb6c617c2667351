// SPDX-License-Identifier: GPL-2.0
/*
 * The SGEs of one outgoing frame.
 *
 * Headers and small payloads are copied to the stage, a ring of bytes that
 * stays mapped, where many of them make one SGE. Large payloads are sent from
 * the pages that they are in.
 *
 * The caller of everything here holds the endpoint's send lock.
 */
#include "ib_frame.h"
#include "ib_wire.h"

/* Set up a zeroed frame. rds_ib_frame_free() undoes it, failed or not. May sleep. */
int rds_ib_frame_init(struct rds_ib_frame *frame, struct rds_ib_device *dev)
{
	frame->dev = dev;
	rds_ib_ring_init(&frame->stage, RDS_IB_STAGE_PAGES * PAGE_SIZE);
	for (int i = 0; i < RDS_IB_STAGE_PAGES; i++) {
		struct page *page = alloc_pages_node(ibdev_to_node(dev->ib), GFP_KERNEL, 0);

		if (!page)
			return -ENOMEM;
		if (rds_ib_map_page(dev->ib, page, 0, PAGE_SIZE, DMA_TO_DEVICE, &frame->addrs[i])) {
			__free_page(page);
			return -ENOMEM;
		}
		frame->pages[i] = page;
	}
	return 0;
}

void rds_ib_frame_free(struct rds_ib_frame *frame)
{
	for (int i = 0; i < RDS_IB_STAGE_PAGES && frame->pages[i]; i++) {
		rds_ib_unmap_page(frame->dev->ib, frame->addrs[i], PAGE_SIZE, DMA_TO_DEVICE);
		__free_page(frame->pages[i]);
	}
}

static u32 stage_page(const struct rds_ib_frame *frame, u32 position)
{
	return rds_ib_ring_index(&frame->stage, position) / PAGE_SIZE;
}

static u64 stage_addr(const struct rds_ib_frame *frame, u32 position)
{
	return frame->addrs[stage_page(frame, position)] + offset_in_page(position);
}

static u32 page_rest(u32 position, u32 len)
{
	return min_t(u32, len, PAGE_SIZE - offset_in_page(position));
}

/* Would the next staged byte lengthen the last SGE? */
static bool extends_last_sge(const struct rds_ib_frame *frame)
{
	const struct ib_sge *last = &frame->sges[frame->nr_sges] - 1;

	return frame->nr_sges && offset_in_page(frame->stage.tail) &&
	       last->addr + last->length == stage_addr(frame, frame->stage.tail);
}

static u32 sges_after_copy(const struct rds_ib_frame *frame, u32 len)
{
	return frame->nr_sges - extends_last_sge(frame) +
	       DIV_ROUND_UP(offset_in_page(frame->stage.tail) + len, PAGE_SIZE);
}

bool rds_ib_frame_can_copy(const struct rds_ib_frame *frame, u32 len)
{
	return frame->len + len <= frame->max_len && len <= rds_ib_ring_room(&frame->stage) &&
	       sges_after_copy(frame, len) <= frame->dev->limits.send_sge;
}

/* Append bytes for which rds_ib_frame_can_copy() has found room. */
void rds_ib_frame_copy(struct rds_ib_frame *frame, const void *bytes, u32 len)
{
	frame->len += len;
	while (len) {
		u32 position = frame->stage.tail;
		u32 part = page_rest(position, len);

		if (!extends_last_sge(frame))
			frame->sges[frame->nr_sges++] = (struct ib_sge){
				.addr = stage_addr(frame, position),
				.lkey = frame->dev->pd->local_dma_lkey,
			};
		frame->sges[frame->nr_sges - 1].length += part;
		memcpy(page_address(frame->pages[stage_page(frame, position)]) +
		       offset_in_page(position), bytes, part);
		frame->stage.tail += part;
		bytes += part;
		len -= part;
	}
}

/**
 * rds_ib_frame_piece - how much of a large payload should go into this frame
 * @frame: the frame, still without the piece's header
 * @payload: what is left of the payload
 *
 * Return: all that is left, or whole chunks, which then end the frame, or 0.
 */
u32 rds_ib_frame_piece(const struct rds_ib_frame *frame, const struct rds_ib_cursor *payload)
{
	u32 sges, len;

	if (!rds_ib_frame_can_copy(frame, RDS_IB_HDR_SIZE))
		return 0;
	sges = frame->dev->limits.send_sge - sges_after_copy(frame, RDS_IB_HDR_SIZE);
	len = min(rds_ib_cursor_reach(payload, sges),
		  frame->max_len - frame->len - RDS_IB_HDR_SIZE);
	if (len == payload->left)
		return len;
	/* Rather than cut in two what the next frame can take whole */
	if (frame->len && RDS_IB_HDR_SIZE + payload->left <= frame->max_len)
		return 0;
	return round_down(len, RDS_IB_CHUNK);
}

/* Append the piece that rds_ib_frame_piece() measured, behind its header. */
void rds_ib_frame_attach(struct rds_ib_frame *frame, struct rds_ib_cursor *payload, u32 len)
{
	frame->nr_sges += rds_ib_cursor_take(payload, len, frame->dev->pd->local_dma_lkey,
					     &frame->sges[frame->nr_sges]);
	frame->len += len;
}

/* Hand the frame to the device as the SGEs of @wr, and start an empty one. */
void rds_ib_frame_finish(struct rds_ib_frame *frame, struct ib_send_wr *wr)
{
	while (frame->stage_start != frame->stage.tail) {
		u32 part = page_rest(frame->stage_start, frame->stage.tail - frame->stage_start);

		ib_dma_sync_single_for_device(frame->dev->ib, stage_addr(frame, frame->stage_start),
					      part, DMA_TO_DEVICE);
		frame->stage_start += part;
	}
	memcpy(wr->sg_list, frame->sges, frame->nr_sges * sizeof(*frame->sges));
	wr->num_sge = frame->nr_sges;
	frame->nr_sges = 0;
	frame->len = 0;
}
