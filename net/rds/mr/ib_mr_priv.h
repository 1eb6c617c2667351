/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the memory layer share among themselves. */
#ifndef _RDS_IB_MR_PRIV_H
#define _RDS_IB_MR_PRIV_H

#include "ib_mr.h"

/*
 * An MR has 256 keys. With this many MRs taking turns, fresh keys do not run out. A pool that
 * has been used keeps as many clean MRs, which may be beyond its limit.
 */
#define RDS_IB_ROTATION		512U

/* If the released MRs of a pool keep more pages than this pinned, a registration flushes them. */
#define RDS_IB_MOST_STALE	(SZ_32M / PAGE_SIZE)

static_assert(2 * RDS_IB_POOLS * RDS_IB_ROTATION <= RDS_IB_LEAST_MRS);

struct rds_ib_owner;

enum rds_ib_reg_state {
	RDS_IB_REG_OVER,
	RDS_IB_REG_QUEUED,
	RDS_IB_REG_IN_BATCH,
};

/* Each group of fields belongs to the file that it names. Other writers are noted. */
struct rds_ib_mr {
	/* ib_shard.c under the shard's lock; or, unless the MR is lent, ib_pool.c under its */
	struct rds_ib_pool *pool;
	struct rds_ib_shard *shard;	/* stays the same while anyone holds the MR */
	struct list_head node;
	enum rds_ib_mr_state state;
	bool handed_out;		/* from rds_ib_shard_get() to rds_ib_shard_put() */
	unsigned int nr_pages;
	u64 release;			/* place in the order of releases; 0 skips the grace */
	unsigned long released_at;
	struct list_head waiters;	/* messages that are held until the key is dead */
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
	struct scatterlist *sg;		/* NULL unless the pages are mapped */
	struct mm_struct *mm;		/* held; its pinned_vm counts the pages, if any */
	struct ib_reg_wr reg;
	struct ib_send_wr invalidate;
	struct rds_ib_loopback_req req;	/* for either of those on the loopback QP */
	bool invalidated;		/* the key is dead, but the pages are still pinned */
	bool needs_destroy;		/* a work request on it has failed or was flushed */
	bool stillborn;			/* the key could not be brought to life */

	/* ib_sync.c, under the shard's lock */
	u8 *snapshot;			/* the region's bytes as of their last sync, or NULL */

	/* ib_reg_queue.c, under the queue's lock */
	struct list_head reg_node;
	u64 reg_seq;
	enum rds_ib_reg_state reg_state;
	struct rds_ib_reg_batch batch;	/* if it is the first of one on the loopback QP */

	/* ib_key.c */
	u32 key;
	struct rhash_head key_node;

	/* ib_owner.c, before the socket layer has the MR. Any holder changes @holds. */
	refcount_t holds;		/* the socket layer's, a receive path's, ib_retain.c's */
	struct rds_ib_owner *owner;
	struct sock *sk;		/* held: older socket layers do not keep it for a region */
	unsigned int owned_pages;

	/* ib_region.c, before the socket layer has the MR */
	__be16 port;
	bool use_once;
	bool invalidate_on_use;

	/* ib_retain.c, under its lock. ib_region.c clears @freed for a new region. */
	bool freed;			/* the socket layer has let go, while others held it */
	u32 retained_frame;
	unsigned long retained_at;
	struct rds_ib_retained_list *retained;	/* NULL unless a peer may retry a READ */
	struct list_head retained_node;
	struct list_head retained_shard_node;
};

/* When a released key is to die */
enum rds_ib_mr_deadline {
	RDS_IB_MR_AFTER_GRACE,
	RDS_IB_MR_AT_ONCE,
	RDS_IB_MR_BY_CALLER,	/* at once, by the caller's rds_ib_shard_flush_urgent() */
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

#define rds_ib_for_each_shard(shard, pool) \
	for (shard = (pool)->shards; shard < (pool)->shards + rds_ib_nr_shards(); shard++)

/* Return a bound on the pages that a pool's MRs pin, without looking at its shards. */
static inline unsigned long rds_ib_pool_most_pinned(const struct rds_ib_pool *pool)
{
	return (unsigned long)READ_ONCE(pool->lent) * pool->max_pinned;
}

static inline void rds_ib_pool_wake(struct rds_ib_pool *pool)
{
	if (wq_has_sleeper(&pool->wait))
		wake_up_all(&pool->wait);
}

struct rds_ib_mr *rds_ib_pool_get(struct rds_ib_shard *shard, unsigned int nr_pages,
				  bool wants_new);
void rds_ib_pool_collect(struct rds_ib_shard *shard);
void rds_ib_pool_flush(struct rds_ib_pool *pool);
u32 rds_ib_pool_held(const struct rds_ib_pool *pool);
u32 rds_ib_pool_shrink(struct rds_ib_pool *pool, u32 most);
void rds_ib_pool_free_entry(struct rds_ib_mr *mr);
void rds_ib_pool_init(struct rds_ib_device *dev, enum rds_ib_pool_id id, u32 limit, u32 bytes);
void rds_ib_pool_close(struct rds_ib_pool *pool);

/* Tell whether a flush could make room. Without the shards' locks this is a hint. */
static inline bool rds_ib_pool_may_have_room(const struct rds_ib_pool *pool)
{
	return READ_ONCE(pool->lent) < pool->limit || rds_ib_pool_held(pool) < pool->limit;
}

/* ib_shard.c */

static inline struct rds_ib_loopback *rds_ib_shard_loopback(const struct rds_ib_shard *shard)
{
	return &shard->pool->dev->loopbacks[shard->index];
}

void rds_ib_shard_init(struct rds_ib_shard *shard, struct rds_ib_pool *pool);
void rds_ib_shard_close(struct rds_ib_shard *shard);
void rds_ib_shard_stock(struct rds_ib_shard *shard, struct list_head *mrs);
void rds_ib_shard_yield(struct rds_ib_shard *shard, enum rds_ib_mr_state state,
			struct list_head *mrs);
struct rds_ib_mr *rds_ib_shard_get(struct rds_ib_shard *shard, unsigned int nr_pages);
void rds_ib_shard_unget(struct rds_ib_mr *mr);
void rds_ib_shard_revoke(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline);
void rds_ib_shard_put(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline);
bool rds_ib_shard_kill_alone(struct rds_ib_mr *mr, struct rds_ib_waiter *waiter);
void rds_ib_shard_flush_urgent(struct rds_ib_shard *shard);
void rds_ib_shard_flush(struct rds_ib_shard *shard);

/* ib_mr.c */
int rds_ib_mr_create(struct rds_ib_mr *mr);
void rds_ib_mr_drop_mm(struct rds_ib_mr *mr);
struct rds_ib_mr *rds_ib_mr_register(struct rds_ib_shard *shard, const struct rds_ib_address *addr,
				     const struct rds_ib_mr_ops *ops,
				     const struct rds_ib_region_req *req, int access);
bool rds_ib_mr_prepare_replay(struct rds_ib_mr *mr);
void rds_ib_mr_give_up(struct rds_ib_mr *mr);
void rds_ib_mr_kill_batch(struct list_head *mrs);
bool rds_ib_mr_start_kill(struct rds_ib_mr *mr, void (*done)(struct rds_ib_loopback_req *, int));
bool rds_ib_mr_finish_kill(struct rds_ib_mr *mr, int err);
void rds_ib_mr_destroy(struct rds_ib_mr *mr);

/* ib_reg_queue.c */

#define rds_ib_for_each_reg_queue(queue, dev)		\
	for (queue = rds_ib_mr_device(dev)->regs;	\
	     queue < rds_ib_mr_device(dev)->regs + rds_ib_nr_shards(); queue++)

void rds_ib_reg_queue_init(struct rds_ib_device *dev);
void rds_ib_reg_queue_exit(struct rds_ib_device *dev);
void rds_ib_reg_hurry(struct rds_ib_device *dev);
void rds_ib_reg_forget(struct rds_ib_sender *sender);
void rds_ib_reg_enqueue(struct rds_ib_mr *mr);
bool rds_ib_reg_post(struct rds_ib_mr *mr);
void rds_ib_reg_wait(struct rds_ib_mr *mr, bool abandon);

/* ib_senders.c */
void rds_ib_senders_init(struct rds_ib_device *dev);
bool rds_ib_senders_exist(struct rds_ib_device *dev);
bool rds_ib_senders_wake_next(struct rds_ib_device *dev);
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
#define RDS_IB_HISTORY_ORDER	20

/* The keys that were issued lately. It starts out zeroed. */
struct rds_ib_history {
	atomic_t added;
	u8 era ____cacheline_aligned;
	u8 eras[1 << RDS_IB_HISTORY_ORDER] ____cacheline_aligned;
};

extern struct rds_ib_history *rds_ib_recent_keys;

bool rds_ib_history_has(const struct rds_ib_history *history, u32 key);
void rds_ib_history_add(struct rds_ib_history *history, u32 key);
int rds_ib_keys_init(void);
void rds_ib_keys_exit(void);
int rds_ib_key_issue(struct rds_ib_mr *mr);
struct rds_ib_mr *rds_ib_key_find(u32 key);
void rds_ib_key_return(struct rds_ib_mr *mr);

/* ib_owner.c */
void rds_ib_owners_exit(void);
void rds_ib_owners_note_lent(long pages);
struct rds_ib_owner *rds_ib_owner_of(const struct sock *sk);
int rds_ib_owner_may_register(const struct rds_ib_owner *owner, const struct rds_ib_pool *pool,
			      unsigned int nr_pages);
void rds_ib_owner_add(struct rds_ib_owner *owner, struct rds_ib_mr *mr, struct sock *sk);
void rds_ib_owner_release(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline);
struct rds_ib_mr *rds_ib_mr_hold_by_key(u32 key);
void rds_ib_mr_unhold(struct rds_ib_mr *mr);

/* ib_retain.c */
void rds_ib_retain_init(void);
void rds_ib_retain(struct rds_ib_retained *retained, struct rds_ib_mr *mr, u32 frame);
bool rds_ib_retain_evict(struct rds_ib_pool *pool, const struct rds_ib_owner *owner);
void rds_ib_retain_note_free(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline);
void rds_ib_retain_flush(void);

#endif
