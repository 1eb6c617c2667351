/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_RDMA_H
#define _RDS_IB_RDMA_H

#include <rds/core.h>

#include "ib_queue.h"
#include "ib_verbs.h"

#define RDS_IB_SINKS	16

struct rds_ib_device;
struct rds_ib_endpoint;

/* An endpoint's state for READs and WRITEs, under its send lock */
struct rds_ib_ops {
	/* Of the entries that are running */
	u32 bytes;
	u32 fenced;			/* READs with RDS_RDMA_FENCE */
	u32 awaited;			/* those that a program is to be notified of */

	bool unmappable;		/* the next entry could not be mapped */
	unsigned long unmappable_since;

	/* The operation being posted */
	struct rds_ib_cursor local;
	u64 remote_addr;
	bool sliced;			/* each of its work requests is followed by a probe */

	/* iWARP only: MRs for READs to land in */
	struct rds_ib_ring sink_ring;
	struct ib_mr *sinks[RDS_IB_SINKS];
};

/* Is this nothing but operations, of which the peer's program is not told? */
static inline bool rds_ib_is_silent(const struct rds_message *rm)
{
	if (rm->data.op_nents || rm->m_rdma_cookie)
		return false;
	if (rm->rdma.op_active)
		return rm->rdma.op_silent && (!rm->atomic.op_active || rm->atomic.op_silent);
	return rm->atomic.op_active && rm->atomic.op_silent;
}

int rds_ib_sinks_alloc(struct rds_ib_ops *ops, struct rds_ib_device *dev);
void rds_ib_sinks_free(struct rds_ib_ops *ops);
bool rds_ib_ops_must_wait(const struct rds_ib_endpoint *ep, const struct rds_message *rm);
bool rds_ib_ops_start(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry);
bool rds_ib_rdma_post(struct rds_ib_endpoint *ep, const struct rm_rdma_op *op);
bool rds_ib_atomic_post(struct rds_ib_endpoint *ep, const struct rm_atomic_op *op);
void rds_ib_ops_stop(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry);

#endif
