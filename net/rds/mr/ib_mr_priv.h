/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the memory layer share among themselves. */
#ifndef _RDS_IB_MR_PRIV_H
#define _RDS_IB_MR_PRIV_H

#include "ib_mr.h"

/*
 * An MR has 256 keys. With this many MRs taking turns, fresh keys do not run out, so a
 * pool may have as many spare MRs beyond its limit.
 */
#define RDS_IB_ROTATION		512U

static_assert(2 * RDS_IB_POOLS * RDS_IB_ROTATION <= RDS_IB_LEAST_MRS);

struct rds_ib_owner;

enum rds_ib_reg_state {
	RDS_IB_REG_OVER,
	RDS_IB_REG_QUEUED,
	RDS_IB_REG_IN_BATCH,
};

/* Each group of fields belongs to the file that it names. Other writers are noted. */
struct rds_ib_mr {
	/* ib_pool.c, under the pool's lock */
	struct rds_ib_pool *pool;
	struct list_head node;
	enum rds_ib_mr_state state;
	bool handed_out;		/* from rds_ib_pool_get() to rds_ib_pool_put() */
	unsigned int nr_pages;
	u64 release;			/* place in the order of releases; 0 skips the grace */
	unsigned long released_at;
	struct list_head waiters;	/* messages that are parked until the key is dead */
	struct rcu_head rcu;

	/*
	 * ib_mr.c. The backends and ib_reg_queue.c set @needs_destroy. Whoever posts @reg or
	 * @invalidate sets its link, wr_id and flags.
	 */
	struct ib_mr *ib;		/* NULL once destroyed */
	const struct rds_ib_mr_ops *ops;
	struct rds_ib_address addr;	/* to build a QP on, should one be needed */
	u32 start;			/* the addresses that the key covers */
	u32 end;
	unsigned int remaps;		/* registrations so far, on either backend */
	struct scatterlist *sg;		/* NULL unless the pages are mapped */
	struct mm_struct *mm;		/* held; its pinned_vm counts the pages, if any */
	struct ib_reg_wr reg;
	struct ib_send_wr invalidate;
	struct rds_ib_loopback_req invalidation;
	bool invalidated;		/* the key is dead, but the pages are still pinned */
	bool needs_destroy;		/* a work request on it has failed or was flushed */
	bool stillborn;			/* the key could not be brought to life */

	/* ib_sync.c, under the pool's lock */
	u8 *snapshot;			/* the region's bytes as of their last sync, or NULL */

	/* ib_reg_queue.c, under the queue's lock */
	struct list_head reg_node;
	u64 reg_seq;
	enum rds_ib_reg_state reg_state;

	/* ib_key.c */
	u32 key;
	struct rhash_head key_node;

	/* ib_owner.c, before the socket layer has the MR. Any holder changes @holds. */
	refcount_t holds;		/* the socket layer's, a receive path's, ib_retain.c's */
	struct rds_ib_owner *owner;
	struct sock *sk;		/* the owner's */
	unsigned int owned_pages;

	/* ib_region.c, before the socket layer has the MR */
	__be16 port;
	bool use_once;
	bool invalidate_on_use;

	/* ib_retain.c, under its lock. ib_region.c clears @freed for a new region. */
	bool freed;			/* the socket layer has let go, while others held it */
	u32 retained_frame;
	unsigned long retained_at;
	struct rds_ib_retained *retained;	/* NULL unless a peer may retry a READ */
	struct list_head retained_node;
	struct list_head retained_pool_node;
};

/* When a released key is to die */
enum rds_ib_mr_deadline {
	RDS_IB_MR_AFTER_GRACE,
	RDS_IB_MR_AT_ONCE,
	RDS_IB_MR_BY_CALLER,	/* at once, by the caller's rds_ib_pool_flush_urgent() */
};

extern const struct rds_ib_mr_ops rds_ib_frmr_ops;
extern const struct rds_ib_mr_ops rds_ib_fmr_ops;

#define rds_ib_mr_trace(event, mr)							\
	trace_rds_ib_mr_##event((mr)->key, (mr)->nr_pages, (mr)->pool->id == RDS_IB_POOL_8K,	\
				(mr)->ops == &rds_ib_frmr_ops)

#define rds_ib_pool_count(pool, what)				\
	do {							\
		if ((pool)->id == RDS_IB_POOL_8K)		\
			rds_ib_count(rdma_mr_8k_##what);	\
		else						\
			rds_ib_count(rdma_mr_1m_##what);	\
	} while (0)

/* ib_pool.c */

static inline struct rds_ib_pool *rds_ib_pool_for(struct rds_ib_device *dev, u32 len)
{
	return rds_ib_pool(dev, len <= SZ_8K ? RDS_IB_POOL_8K : RDS_IB_POOL_1M);
}

/* Return how many of the pool's MRs sockets hold. Without the lock this is a hint. */
static inline u32 rds_ib_pool_held(const struct rds_ib_pool *pool)
{
	return READ_ONCE(pool->counts[RDS_IB_MR_USED]) + READ_ONCE(pool->counts[RDS_IB_MR_REVOKED]);
}

/* Tell whether a flush could make room. This is a hint too. */
static inline bool rds_ib_pool_may_have_room(const struct rds_ib_pool *pool)
{
	return rds_ib_pool_held(pool) < pool->limit;
}

struct rds_ib_mr *rds_ib_pool_get(struct rds_ib_pool *pool, unsigned int nr_pages);
struct rds_ib_mr *rds_ib_pool_get_clean(struct rds_ib_pool *pool, unsigned int nr_pages);
void rds_ib_pool_unget(struct rds_ib_mr *mr);
void rds_ib_pool_revoke(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline);
void rds_ib_pool_put(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline);
bool rds_ib_pool_kill_alone(struct rds_ib_mr *mr, struct rds_ib_waiter *waiter);
void rds_ib_pool_flush(struct rds_ib_pool *pool);
void rds_ib_pool_flush_urgent(struct rds_ib_pool *pool);

/* ib_mr.c */
struct rds_ib_mr *rds_ib_mr_register(struct rds_ib_device *dev, const struct rds_ib_address *addr,
				     const struct rds_ib_mr_ops *ops,
				     const struct rds_ib_region_req *req, int access);
bool rds_ib_mr_prepare_replay(struct rds_ib_mr *mr);
void rds_ib_mr_give_up(struct rds_ib_mr *mr);
void rds_ib_mr_kill_batch(struct list_head *mrs);
bool rds_ib_mr_start_kill(struct rds_ib_mr *mr, void (*done)(struct rds_ib_loopback_req *, int));
bool rds_ib_mr_finish_kill(struct rds_ib_mr *mr, int err);
void rds_ib_mr_destroy(struct rds_ib_mr *mr);

/* ib_reg_queue.c */
void rds_ib_reg_queue_init(struct rds_ib_device *dev);
void rds_ib_reg_queue_exit(struct rds_ib_device *dev);
void rds_ib_reg_enqueue(struct rds_ib_mr *mr);
void rds_ib_reg_wait(struct rds_ib_mr *mr, bool abandon);
void rds_ib_senders_wake(struct rds_ib_device *dev);

/* ib_sync.c */
int rds_ib_sync_init(struct rds_ib_mr *mr);
void rds_ib_sync(struct rds_ib_mr *mr, const struct rds_ib_query *part,
		 enum dma_data_direction dir);

/* ib_atomics.c */
void rds_ib_atomics_init(struct rds_ib_device *dev);
void rds_ib_atomics_exit(struct rds_ib_device *dev);
int rds_ib_atomics_access(struct rds_ib_device *dev, const struct rds_ib_address *addr);

/* ib_key.c */

/* A key is remembered for at least this many later ones. */
#define RDS_IB_HISTORY_SPAN	65536
#define RDS_IB_HISTORY_ERAS	3
#define RDS_IB_HISTORY_ORDER	20

/* The keys that were issued lately. It starts out zeroed. */
struct rds_ib_history {
	unsigned int era;
	unsigned int added;
	DECLARE_BITMAP(seen[RDS_IB_HISTORY_ERAS], 1 << RDS_IB_HISTORY_ORDER);
};

extern struct rds_ib_history *rds_ib_recent_keys;

bool rds_ib_history_has(const struct rds_ib_history *history, u32 key);
void rds_ib_history_add(struct rds_ib_history *history, u32 key);
int rds_ib_key_issue(struct rds_ib_mr *mr);
struct rds_ib_mr *rds_ib_key_find(u32 key);
void rds_ib_key_return(struct rds_ib_mr *mr);

/* ib_owner.c */
int rds_ib_owner_may_register(const struct sock *sk, const struct rds_ib_pool *pool,
			      unsigned int nr_pages);
struct rds_ib_owner *rds_ib_owner_alloc(void);
void rds_ib_owner_add(struct rds_ib_mr *mr, struct sock *sk, struct rds_ib_owner *spare);
void rds_ib_owner_release(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline);
struct rds_ib_mr *rds_ib_mr_hold_by_key(u32 key);
void rds_ib_mr_unhold(struct rds_ib_mr *mr);

/* ib_retain.c */
void rds_ib_retain(struct rds_ib_retained *retained, struct rds_ib_mr *mr, u32 frame);
bool rds_ib_retain_evict(struct rds_ib_pool *pool, const struct sock *sk);
void rds_ib_retain_note_free(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline);
void rds_ib_retain_flush(void);

#endif
