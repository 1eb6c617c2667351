/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_FRAME_H
#define _RDS_IB_FRAME_H

#include <linux/sizes.h>

#include "ib_device.h"
#include "ib_ring.h"
#include "ib_verbs.h"

#define RDS_IB_STAGE_PAGES	DIV_ROUND_UP(SZ_128K, PAGE_SIZE)

/* The frame being put together, and the memory that all frames' copied bytes share */
struct rds_ib_frame {
	struct rds_ib_device *dev;
	u32 max_len;

	struct ib_sge sges[RDS_IB_MAX_SGE];
	u32 nr_sges;
	u32 len;
	u32 stage_start;

	struct rds_ib_ring stage;
	struct page *pages[RDS_IB_STAGE_PAGES];
	u64 addrs[RDS_IB_STAGE_PAGES];
};

int rds_ib_frame_init(struct rds_ib_frame *frame, struct rds_ib_device *dev);
void rds_ib_frame_free(struct rds_ib_frame *frame);
bool rds_ib_frame_can_copy(const struct rds_ib_frame *frame, u32 len);
void rds_ib_frame_copy(struct rds_ib_frame *frame, const void *bytes, u32 len);
u32 rds_ib_frame_piece(const struct rds_ib_frame *frame, const struct rds_ib_cursor *payload);
void rds_ib_frame_attach(struct rds_ib_frame *frame, struct rds_ib_cursor *payload, u32 len);
void rds_ib_frame_finish(struct rds_ib_frame *frame, struct ib_send_wr *wr);

#endif
