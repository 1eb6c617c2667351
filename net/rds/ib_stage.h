/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_STAGE_H
#define _RDS_IB_STAGE_H

#include <linux/sizes.h>
#include <rdma/ib_verbs.h>

#include "ib_ring.h"
#include "ib_wire.h"

/* The most that is reserved at once must fit wherever in a page it starts. */
#define RDS_IB_STAGE_MIN	(PAGE_ALIGN(RDS_IB_HDR_SIZE + RDS_IB_CHUNK) + PAGE_SIZE)
#define RDS_IB_STAGE_MAX	SZ_512K

struct rds_ib_stage_page {
	struct page *page;
	u64 addr;
};

/**
 * struct rds_ib_stage - mapped memory for the bytes that a sender copies
 * @device: what it is mapped for
 * @ring: the bytes in use; the owner moves the head as they are sent
 * @synced: the bytes before this position are the device's
 * @start: the first position that has a page; at or before the head
 * @end: the first position after it that has none; at or after the tail
 * @pages: by position
 */
struct rds_ib_stage {
	struct ib_device *device;
	struct rds_ib_ring ring;
	u32 synced;
	u32 start;
	u32 end;
	struct rds_ib_stage_page pages[RDS_IB_STAGE_MAX / PAGE_SIZE];
};

/* The bytes that it has pages for */
static inline u32 rds_ib_stage_size(const struct rds_ib_stage *stage)
{
	return stage->end - stage->start;
}

/* Does it hold pages that rds_ib_stage_trim() would give back? */
static inline bool rds_ib_stage_has_grown(const struct rds_ib_stage *stage)
{
	return rds_ib_stage_size(stage) > RDS_IB_STAGE_MIN;
}

int rds_ib_stage_init(struct rds_ib_stage *stage, struct ib_device *device);
void rds_ib_stage_free(struct rds_ib_stage *stage);
void rds_ib_stage_trim(struct rds_ib_stage *stage);
bool rds_ib_stage_reserve(struct rds_ib_stage *stage, u32 len);
u64 rds_ib_stage_next_addr(const struct rds_ib_stage *stage);
u32 rds_ib_stage_append(struct rds_ib_stage *stage, const void *bytes, u32 len);
void rds_ib_stage_sync(struct rds_ib_stage *stage);

#endif
