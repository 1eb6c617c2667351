/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_FAULT_H
#define _RDS_IB_FAULT_H

#include <linux/types.h>

struct dentry;

enum rds_ib_fault {
	RDS_IB_FAULT_POST,	/* the device refuses a chain of work requests */
	RDS_IB_FAULT_MAP,	/* a DMA mapping fails */
	RDS_IB_FAULT_FLUSH,	/* a QP fails just before or after work on MRs is posted */
	RDS_IB_FAULTS
};

#ifdef CONFIG_RDS_RDMA_FAULT_INJECTION

#include <linux/fault-inject.h>

extern struct fault_attr rds_ib_faults[RDS_IB_FAULTS];
/* Give each device that is added the worst limits of any known adapter. */
extern bool rds_ib_small_limits;

static inline bool rds_ib_should_fail(enum rds_ib_fault fault)
{
	return should_fail(&rds_ib_faults[fault], 1);
}

void rds_ib_fault_init(struct dentry *parent);

#else

#define rds_ib_small_limits false

static inline bool rds_ib_should_fail(enum rds_ib_fault fault)
{
	return false;
}

static inline void rds_ib_fault_init(struct dentry *parent)
{
}

#endif

#endif
