// SPDX-License-Identifier: GPL-2.0
/*
 * A cache of pages that have been given to messages. Programs read their messages in order, so
 * the oldest page is the first to come free. Using it again saves allocating and zeroing a page,
 * and mapping one, which is costly behind an IOMMU.
 */
#include "ib_rx_priv.h"

/* Set up a zeroed cache of so many @bytes. Context: Unlocked; may sleep. Return: 0 or -ENOMEM. */
int rds_ib_lent_init(struct rds_ib_lent *lent, u32 bytes, struct ib_device *mapped_for)
{
	lent->mapped_for = mapped_for;
	rds_ib_ring_init(&lent->ring, bytes / PAGE_SIZE);
	lent->pages = kvmalloc_array(rds_ib_ring_size(&lent->ring), sizeof(*lent->pages),
				     GFP_KERNEL);
	return lent->pages ? 0 : -ENOMEM;
}

/* Give up all but the newest @keep pages. */
void rds_ib_lent_forget(struct rds_ib_lent *lent, u32 keep)
{
	while (rds_ib_ring_used(&lent->ring) > keep) {
		const struct rds_ib_lent_page *oldest = rds_ib_lent_at(lent, lent->ring.head++);

		if (lent->mapped_for)
			rds_ib_unmap_page(lent->mapped_for, oldest->addr, PAGE_SIZE,
					  DMA_FROM_DEVICE);
		put_page(oldest->page);
	}
}

/* Undo rds_ib_lent_init(), failed or not. Context: Unlocked, while the device is still there. */
void rds_ib_lent_exit(struct rds_ib_lent *lent)
{
	rds_ib_lent_forget(lent, 0);
	kvfree(lent->pages);
}
