// SPDX-License-Identifier: GPL-2.0
/*
 * The slow work on a pool: killing keys in batches, and destroying MRs.
 *
 * The flush worker does it when a grace is over. So does anyone who needs a key
 * dead now or finds the pool at its limit, and the removal of the device. They
 * take turns by the pool's flush lock, which each drops after every step, so
 * that nobody waits for all of another's work.
 */
#include "ib_device.h"
#include "ib_flush.h"
#include "ib_stats.h"

#define LIMIT_WAIT	msecs_to_jiffies(10)

/* Destroy the dropped MRs. */
static void reap(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;
	bool more;

	do {
		mutex_lock(&pool->flush_lock);
		mr = rds_ib_pool_first_dropped(pool);
		more = mr;
		if (more) {
			rds_ib_mr_destroy(mr);
			rds_ib_pool_forget(mr);
		}
		mutex_unlock(&pool->flush_lock);
		cond_resched();
	} while (more);
}

/* Even if it finds nothing to take, this waits for a batch that another has begun. */
static void flush(struct rds_ib_pool *pool, u64 last, bool also_due)
{
	bool more;

	do {
		mutex_lock(&pool->flush_lock);
		more = rds_ib_pool_start_batch(pool, last, also_due);
		if (more) {
			rds_ib_pool_count(pool, pool_flush);
			rds_ib_mr_kill(&pool->lists[RDS_IB_MR_DYING]);
			rds_ib_pool_end_batch(pool);
		}
		mutex_unlock(&pool->flush_lock);
		cond_resched();
	} while (more);
}

/**
 * rds_ib_pool_flush - kill the keys of all MRs released so far, and unpin their pages
 * @pool: the pool, whose device the caller holds a reference on
 *
 * Context: Process; sleeps. Not where a registration settles: a send
 * completion, or under an endpoint's send lock.
 */
void rds_ib_pool_flush(struct rds_ib_pool *pool)
{
	u64 last = rds_ib_pool_last_release(pool);

	might_sleep();
	if (last)
		flush(pool, last, false);
}

/* As rds_ib_pool_flush(), and in its contexts, but only for the MRs released as urgent. */
void rds_ib_pool_flush_urgent(struct rds_ib_pool *pool)
{
	rds_ib_count(mr_sleeps);
	flush(pool, 0, false);
}

static void make_room(struct rds_ib_pool *pool)
{
	rds_ib_pool_count(pool, pool_wait);
	rds_ib_count(mr_sleeps);
	rds_ib_pool_flush(pool);
	reap(pool);
}

static bool await_room(struct rds_ib_pool *pool, long patience)
{
	return patience > 0 &&
	       wait_event_timeout(pool->room, rds_ib_pool_may_have_room(pool), patience);
}

/**
 * rds_ib_mr_get - take an MR from a pool, making room if need be
 * @pool: a pool of an entered device
 * @nr_pages: how many pinned pages the MR is to hold
 *
 * Context: Process; sleeps briefly when the pool is at one of its limits.
 * Return: a used and held MR, whose @ib may be NULL; or an ERR_PTR, -EAGAIN at
 * the pool's limit.
 */
struct rds_ib_mr *rds_ib_mr_get(struct rds_ib_pool *pool, unsigned int nr_pages)
{
	unsigned long deadline = jiffies + LIMIT_WAIT;
	bool crowded = rds_ib_pool_too_stale(pool);
	struct rds_ib_mr *mr;

	for (;;) {
		long patience = deadline - jiffies;

		if (crowded)
			make_room(pool);
		mr = rds_ib_pool_take(pool, nr_pages);
		if (mr)
			return mr;
		if (crowded && !await_room(pool, patience))
			break;
		crowded = true;
	}
	rds_ib_pool_count(pool, pool_depleted);
	return ERR_PTR(-EAGAIN);
}

static void flush_worker(struct work_struct *work)
{
	struct rds_ib_pool *pool = container_of(work, struct rds_ib_pool, flush_work.work);

	flush(pool, 0, true);
	reap(pool);
}

static void trim_worker(struct work_struct *work)
{
	struct rds_ib_pool *pool = container_of(work, struct rds_ib_pool, trim_work.work);

	rds_ib_pool_trim(pool);
	reap(pool);
}

/* Give the pools of a new device their flush locks and workers. Context: Any. */
void rds_ib_flush_init(struct rds_ib_device *dev)
{
	for (int id = 0; id < RDS_IB_POOLS; id++) {
		struct rds_ib_pool *pool = &dev->pools[id];

		mutex_init(&pool->flush_lock);
		INIT_DELAYED_WORK(&pool->flush_work, flush_worker);
		INIT_DELAYED_WORK(&pool->trim_work, trim_worker);
	}
}

static void close_pool(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;

	while (rds_ib_pool_revoke_one(pool))
		cond_resched();
	rds_ib_pool_flush(pool);

	mutex_lock(&pool->flush_lock);
	rds_ib_pool_start_close(pool);
	list_for_each_entry(mr, &pool->lists[RDS_IB_MR_DYING], node) {
		rds_ib_mr_destroy(mr);
		cond_resched();
	}
	rds_ib_pool_end_close(pool);
	mutex_unlock(&pool->flush_lock);

	cancel_delayed_work_sync(&pool->trim_work);
	cancel_delayed_work_sync(&pool->flush_work);
	reap(pool);
}

/**
 * rds_ib_pools_close - kill every key of a device, held or not, and free its MRs
 * @dev: a device that has no users left
 *
 * Context: Process; sleeps.
 */
void rds_ib_pools_close(struct rds_ib_device *dev)
{
	for (int id = 0; id < RDS_IB_POOLS; id++)
		close_pool(&dev->pools[id]);
}
