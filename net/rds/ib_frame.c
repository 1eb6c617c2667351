// SPDX-License-Identifier: GPL-2.0
/*
 * The SGEs of one outgoing frame.
 *
 * Headers and small payloads are copied to the stage, where many of them make
 * one SGE. Large payloads are sent from the pages that they are in.
 *
 * The caller of everything here holds the endpoint's send lock.
 */
#include "ib_frame.h"
#include "ib_wire.h"

/* Set up a zeroed frame. rds_ib_stage_free() undoes it, failed or not. May sleep. */
int rds_ib_frame_init(struct rds_ib_frame *frame, struct rds_ib_device *dev)
{
	frame->dev = dev;
	return rds_ib_stage_init(&frame->stage, dev->ib);
}

/* Would the next staged byte lengthen the last SGE? */
static bool extends_last_sge(const struct rds_ib_frame *frame)
{
	const struct ib_sge *last = &frame->sges[frame->nr_sges] - 1;

	return frame->nr_sges && offset_in_page(frame->stage.ring.tail) &&
	       last->addr + last->length == rds_ib_stage_next_addr(&frame->stage);
}

static u32 sges_after_copy(const struct rds_ib_frame *frame, u32 len)
{
	return frame->nr_sges - extends_last_sge(frame) +
	       DIV_ROUND_UP(offset_in_page(frame->stage.ring.tail) + len, PAGE_SIZE);
}

/* See that @len more bytes can be copied into this frame, if there is room. */
bool rds_ib_frame_reserve(struct rds_ib_frame *frame, u32 len)
{
	return frame->len + len <= frame->max_len &&
	       sges_after_copy(frame, len) <= frame->dev->limits.send_sge &&
	       rds_ib_stage_reserve(&frame->stage, len);
}

/* Append bytes for which rds_ib_frame_reserve() has found room. */
void rds_ib_frame_copy(struct rds_ib_frame *frame, const void *bytes, u32 len)
{
	frame->len += len;
	while (len) {
		u32 part;

		if (!extends_last_sge(frame))
			frame->sges[frame->nr_sges++] = (struct ib_sge){
				.addr = rds_ib_stage_next_addr(&frame->stage),
				.lkey = frame->dev->pd->local_dma_lkey,
			};
		part = rds_ib_stage_append(&frame->stage, bytes, len);
		frame->sges[frame->nr_sges - 1].length += part;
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
u32 rds_ib_frame_piece(struct rds_ib_frame *frame, const struct rds_ib_cursor *payload)
{
	u32 sges, len;

	if (!rds_ib_frame_reserve(frame, RDS_IB_HDR_SIZE))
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
	rds_ib_stage_sync(&frame->stage);
	memcpy(wr->sg_list, frame->sges, frame->nr_sges * sizeof(*frame->sges));
	wr->num_sge = frame->nr_sges;
	frame->nr_sges = 0;
	frame->len = 0;
}
