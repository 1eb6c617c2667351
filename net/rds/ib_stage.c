// SPDX-License-Identifier: GPL-2.0
/*
 * The stage: a ring of bytes, of which only the part in use has pages.
 *
 * A page that the head has left moves to the tail, and stays mapped. Only if
 * there is none does the stage grow. So a quiet connection goes round a few
 * pages, and a stream has as many as it keeps in flight. Growing may fail: the
 * sender then waits for a completion, as it does at the limit.
 *
 * Between init and free, the caller holds the endpoint's send lock.
 */
#include "ib_stage.h"
#include "ib_verbs.h"

static u32 slot_of(const struct rds_ib_stage *stage, u32 position)
{
	return rds_ib_ring_index(&stage->ring, position) / PAGE_SIZE;
}

static u64 address(const struct rds_ib_stage *stage, u32 position)
{
	return stage->pages[slot_of(stage, position)].addr + offset_in_page(position);
}

static u32 page_rest(u32 position, u32 len)
{
	return min_t(u32, len, PAGE_SIZE - offset_in_page(position));
}

static void push_page(struct rds_ib_stage *stage, struct rds_ib_stage_page page)
{
	stage->pages[slot_of(stage, stage->end)] = page;
	stage->end += PAGE_SIZE;
}

static struct rds_ib_stage_page pop_page(struct rds_ib_stage *stage)
{
	u32 index = slot_of(stage, stage->start);

	stage->start += PAGE_SIZE;
	return stage->pages[index];
}

static bool first_page_is_spent(const struct rds_ib_stage *stage)
{
	return stage->ring.head - stage->start >= PAGE_SIZE;
}

static bool grow(struct rds_ib_stage *stage, gfp_t gfp)
{
	struct rds_ib_stage_page new;

	if (rds_ib_stage_size(stage) == RDS_IB_STAGE_MAX)
		return false;
	new.page = alloc_pages_node(ibdev_to_node(stage->device), gfp | __GFP_ZERO, 0);
	if (!new.page)
		return false;
	if (rds_ib_map_page(stage->device, new.page, 0, PAGE_SIZE, DMA_TO_DEVICE, &new.addr)) {
		__free_page(new.page);
		return false;
	}
	push_page(stage, new);
	return true;
}

static void shrink(struct rds_ib_stage *stage)
{
	struct rds_ib_stage_page old = pop_page(stage);

	rds_ib_unmap_page(stage->device, old.addr, PAGE_SIZE, DMA_TO_DEVICE);
	__free_page(old.page);
}

/* Set up a zeroed stage. rds_ib_stage_free() undoes it, failed or not. May sleep. */
int rds_ib_stage_init(struct rds_ib_stage *stage, struct ib_device *device)
{
	stage->device = device;
	rds_ib_ring_init(&stage->ring, RDS_IB_STAGE_MAX);
	while (stage->end < RDS_IB_STAGE_MIN)
		if (!grow(stage, GFP_KERNEL))
			return -ENOMEM;
	return 0;
}

/* Free the pages, once the QP is gone. */
void rds_ib_stage_free(struct rds_ib_stage *stage)
{
	while (stage->start != stage->end)
		shrink(stage);
}

/* Give back the spent pages that it has grown by. */
void rds_ib_stage_trim(struct rds_ib_stage *stage)
{
	while (rds_ib_stage_has_grown(stage) && first_page_is_spent(stage))
		shrink(stage);
}

/* Find pages for @len more bytes. An empty stage always has them for a header and a chunk. */
bool rds_ib_stage_reserve(struct rds_ib_stage *stage, u32 len)
{
	while (stage->end - stage->ring.tail < len) {
		if (first_page_is_spent(stage))
			push_page(stage, pop_page(stage));
		else if (!grow(stage, GFP_NOWAIT | __GFP_NOWARN))
			return false;
	}
	return true;
}

/* The DMA address of the next byte, which is reserved */
u64 rds_ib_stage_next_addr(const struct rds_ib_stage *stage)
{
	return address(stage, stage->ring.tail);
}

/* Append reserved bytes, as far as the end of a page. Return how many that were. */
u32 rds_ib_stage_append(struct rds_ib_stage *stage, const void *bytes, u32 len)
{
	u32 position = stage->ring.tail;
	u32 part = page_rest(position, len);

	memcpy(page_address(stage->pages[slot_of(stage, position)].page) +
	       offset_in_page(position), bytes, part);
	stage->ring.tail += part;
	return part;
}

/* Hand all that has been appended to the device. */
void rds_ib_stage_sync(struct rds_ib_stage *stage)
{
	while (stage->synced != stage->ring.tail) {
		u32 part = page_rest(stage->synced, stage->ring.tail - stage->synced);

		ib_dma_sync_single_for_device(stage->device, address(stage, stage->synced), part,
					      DMA_TO_DEVICE);
		stage->synced += part;
	}
}
