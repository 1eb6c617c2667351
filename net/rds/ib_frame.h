/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_FRAME_H
#define _RDS_IB_FRAME_H

#include "ib_device.h"
#include "ib_stage.h"
#include "ib_verbs.h"

/* The frame being put together, and the memory that all frames' copied bytes share */
struct rds_ib_frame {
	struct rds_ib_device *dev;
	u32 max_len;

	struct ib_sge sges[RDS_IB_MAX_SGE];
	u32 nr_sges;
	u32 len;

	struct rds_ib_stage stage;
};

int rds_ib_frame_init(struct rds_ib_frame *frame, struct rds_ib_device *dev);
bool rds_ib_frame_reserve(struct rds_ib_frame *frame, u32 len);
void rds_ib_frame_copy(struct rds_ib_frame *frame, const void *bytes, u32 len);
u32 rds_ib_frame_piece(struct rds_ib_frame *frame, const struct rds_ib_cursor *payload);
void rds_ib_frame_attach(struct rds_ib_frame *frame, struct rds_ib_cursor *payload, u32 len);
void rds_ib_frame_finish(struct rds_ib_frame *frame, struct ib_send_wr *wr);

#endif
