// SPDX-License-Identifier: GPL-2.0
/* The bodies of the tracepoints. */
#include <rdma/ib_verbs.h>

static u32 __maybe_unused rds_ib_wr_len(const struct ib_send_wr *wr)
{
	u32 len = 0;

	for (int i = 0; i < wr->num_sge; i++)
		len += wr->sg_list[i].length;
	return len;
}

static u32 __maybe_unused rds_ib_wr_key(const struct ib_send_wr *wr)
{
	switch (wr->opcode) {
	case IB_WR_SEND:
		return 0;
	case IB_WR_REG_MR:
		return reg_wr(wr)->key;
	case IB_WR_LOCAL_INV:
		return wr->ex.invalidate_rkey;
	case IB_WR_RDMA_WRITE:
	case IB_WR_RDMA_READ:
	case IB_WR_RDMA_READ_WITH_INV:
		return rdma_wr(wr)->rkey;
	default:
		return atomic_wr(wr)->rkey;
	}
}

#define CREATE_TRACE_POINTS
#include <trace/events/rds_rdma.h>
