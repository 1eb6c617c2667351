/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_POOL_H
#define _RDS_IB_POOL_H

#include "ib_mr.h"

/*
 * An MR has 256 keys. With this many taking turns, fresh ones do not run out. So a pool
 * may have as many spare MRs beyond its limit.
 */
#define RDS_IB_ROTATION		512U
/* What the spares of both pools take, and as much again for regions and other users */
#define RDS_IB_LEAST_MRS	(4 * RDS_IB_ROTATION)

enum rds_ib_pool_id {
	RDS_IB_POOL_8K,
	RDS_IB_POOL_1M,
	RDS_IB_POOLS
};

struct rds_ib_pool {
	struct rds_ib_device *dev;
	enum rds_ib_pool_id id;
	u32 limit;			/* of regions: MRs that are neither clean nor dropped */
	u32 max_pages;			/* of one MR */
	u32 spares;			/* clean MRs that take turns, besides those */

	struct {			/* what ib_retry.c holds; under its lock */
		struct list_head mrs;	/* in the order of their last use */
		u32 keys;
		unsigned long pages;
	} kept;

	spinlock_t lock;		/* guards this group; taken with BHs off */
	struct list_head lists[RDS_IB_MR_STATES];
	u32 counts[RDS_IB_MR_STATES];
	u32 total;
	unsigned long pinned;		/* pages of all MRs */
	unsigned long stale;		/* pages of the free and dying ones */
	u64 releases;			/* how many there have been */
	unsigned long flush_at;		/* when @flush_work is due, if it is pending */
	u32 unneeded;			/* fewest clean MRs since the last trim */
	bool active;			/* an MR was taken since the last trim */
	bool closed;			/* the device is gone */
	wait_queue_head_t room;		/* registrations that wait at the limit */

	struct mutex flush_lock;	/* held to invalidate, unpin or destroy */
	struct delayed_work flush_work;
	struct delayed_work trim_work;
};

void rds_ib_pools_init(struct rds_ib_device *dev);
struct rds_ib_pool *rds_ib_pool_for(struct rds_ib_device *dev, u32 len);
u32 rds_ib_pool_held(const struct rds_ib_pool *pool);

/* For the holder of an MR */
void rds_ib_mr_unget(struct rds_ib_mr *mr);
void rds_ib_mr_revoke(struct rds_ib_mr *mr, bool urgent);
void rds_ib_mr_put(struct rds_ib_mr *mr, bool urgent);

/* For ib_flush.c */
struct rds_ib_mr *rds_ib_pool_take(struct rds_ib_pool *pool, unsigned int nr_pages);
bool rds_ib_pool_may_have_room(const struct rds_ib_pool *pool);
bool rds_ib_pool_too_stale(const struct rds_ib_pool *pool);
u64 rds_ib_pool_last_release(struct rds_ib_pool *pool);
bool rds_ib_pool_start_batch(struct rds_ib_pool *pool, u64 last, bool also_due);
void rds_ib_pool_end_batch(struct rds_ib_pool *pool);
void rds_ib_pool_trim(struct rds_ib_pool *pool);
struct rds_ib_mr *rds_ib_pool_first_dropped(struct rds_ib_pool *pool);
void rds_ib_pool_forget(struct rds_ib_mr *mr);
bool rds_ib_pool_revoke_one(struct rds_ib_pool *pool);
void rds_ib_pool_start_close(struct rds_ib_pool *pool);
void rds_ib_pool_end_close(struct rds_ib_pool *pool);

#define rds_ib_pool_count(pool, what)				\
	do {							\
		if ((pool)->id == RDS_IB_POOL_8K)		\
			rds_ib_count(rdma_mr_8k_##what);	\
		else						\
			rds_ib_count(rdma_mr_1m_##what);	\
	} while (0)

#endif
