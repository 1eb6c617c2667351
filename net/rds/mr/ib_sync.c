// SPDX-License-Identifier: GPL-2.0
/*
 * Keeping a region's bytes the same for the CPU and for a device that needs DMA syncs.
 *
 * Under bounce buffers there are two copies of a region, and a sync overwrites one with the
 * other. So only named bytes are ever synced, and never by the unmap. For the CPU those are
 * the bytes that a peer says it has written. For the device they are the bytes that the program
 * has changed, which a snapshot tells: any others may hold a peer's WRITE that has not been
 * announced yet.
 */
#include <linux/highmem.h>

#include "ib_mr_priv.h"

/* Some bytes of a region that lie in one page */
struct rds_ib_span {
	struct page *page;
	u64 dma_addr;
	u32 at;		/* by the key's addresses, which count from the first page */
	u32 len;
};

static void rds_ib_sync_changed(struct ib_device *ib, const struct rds_ib_span *span,
				const u8 *now, u8 *snapshot)
{
	if (!memcmp(now, snapshot, span->len))
		return;
	for (u32 first = 0, end; first < span->len; first = end + 1) {
		for (end = first; end < span->len && now[end] != snapshot[end]; end++)
			snapshot[end] = now[end];
		if (end > first)
			ib_dma_sync_single_for_device(ib, span->dma_addr + first, end - first,
						      DMA_BIDIRECTIONAL);
	}
}

static void rds_ib_sync_span(struct rds_ib_mr *mr, const struct rds_ib_span *span,
			     enum dma_data_direction dir)
{
	struct ib_device *ib = mr->pool->dev->ib;
	u8 *snapshot, *now;

	if (dir == DMA_FROM_DEVICE)
		ib_dma_sync_single_for_cpu(ib, span->dma_addr, span->len, DMA_BIDIRECTIONAL);
	else if (!mr->snapshot)
		ib_dma_sync_single_for_device(ib, span->dma_addr, span->len, DMA_BIDIRECTIONAL);
	if (!mr->snapshot)
		return;
	snapshot = mr->snapshot + span->at - mr->start;
	now = kmap_local_page(span->page) + offset_in_page(span->at);
	if (dir == DMA_FROM_DEVICE)
		memcpy(snapshot, now, span->len);
	else
		rds_ib_sync_changed(ib, span, now, snapshot);
	kunmap_local(now);
}

/* An IOMMU joins pages that are apart in memory, so each is synced by itself. */
static void rds_ib_sync_range(struct rds_ib_mr *mr, u32 at, u32 end, enum dma_data_direction dir)
{
	struct rds_ib_cursor cursor = { .sg = mr->sg, .left = end };

	rds_ib_cursor_skip(&cursor, at);
	while (at < end) {
		const struct rds_ib_span span = {
			.page = sg_page(&mr->sg[at / PAGE_SIZE]),
			.dma_addr = sg_dma_address(cursor.sg) + cursor.offset,
			.at = at,
			.len = min_t(u32, end - at, PAGE_SIZE - offset_in_page(at)),
		};

		rds_ib_sync_span(mr, &span, dir);
		rds_ib_cursor_skip(&cursor, span.len);
		at += span.len;
	}
}

/**
 * rds_ib_sync_init - hand a newly mapped region to the device
 * @mr: its MR, which the caller has to itself, and whose @snapshot it frees in the end
 *
 * Context: Process; may sleep.
 * Return: 0 or -ENOMEM.
 */
int rds_ib_sync_init(struct rds_ib_mr *mr)
{
	const struct rds_ib_device *dev = mr->pool->dev;
	u8 *snapshot = NULL;

	if (!rds_ib_device_has(dev, RDS_IB_QUIRK_NEEDS_SYNCS))
		return 0;
	if (rds_ib_device_has(dev, RDS_IB_QUIRK_BOUNCES)) {
		snapshot = kvmalloc(mr->end - mr->start, GFP_KERNEL_ACCOUNT);
		if (!snapshot)
			return -ENOMEM;
		sg_pcopy_to_buffer(mr->sg, mr->nr_pages, snapshot, mr->end - mr->start, mr->start);
	}
	rds_ib_sync_range(mr, mr->start, mr->end, DMA_TO_DEVICE);
	mr->snapshot = snapshot;
	return 0;
}

/**
 * rds_ib_sync - hand bytes of a region to the CPU or to the device
 * @mr: a held MR; nothing happens if it has been revoked
 * @part: those bytes, which are ignored unless the key covers them; or NULL for all
 * @dir: DMA_FROM_DEVICE for the CPU
 *
 * Context: Process or softirq. Takes the shard's lock, which keeps the pages mapped.
 */
void rds_ib_sync(struct rds_ib_mr *mr, const struct rds_ib_query *part,
		 enum dma_data_direction dir)
{
	if (!rds_ib_device_has(mr->pool->dev, RDS_IB_QUIRK_NEEDS_SYNCS))
		return;
	spin_lock_bh(&mr->shard->lock);
	if (mr->state == RDS_IB_MR_USED &&
	    (!part || rds_ib_query_is_within(part, mr->start, mr->end))) {
		rds_ib_count(dma_region_syncs);
		rds_ib_sync_range(mr, part ? part->addr : mr->start,
				  part ? part->addr + part->len : mr->end, dir);
	}
	spin_unlock_bh(&mr->shard->lock);
}
