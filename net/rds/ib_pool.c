// SPDX-License-Identifier: GPL-2.0
/*
 * The books of a device's 8K and 1M pools: which MR is in which state.
 *
 * Every change of state is made here, under the pool's lock, and none calls a
 * verb. ib_flush.c does the slow work between the changes.
 *
 * A released MR waits on the free list for a short grace, so that one chain
 * invalidates many. Pools grow on demand, up to a hard limit, and give back
 * what they did not need for a while. Nothing here knows of connections.
 */
#include <linux/sizes.h>

#include "ib_config.h"
#include "ib_device.h"
#include "ib_stats.h"
#include "ib_trace.h"

/* Most that released MRs of one pool keep pinned before registration has to flush */
#define MAX_STALE_PAGES		(SZ_32M / PAGE_SIZE)
#define TRIM_INTERVAL		(2 * HZ)

static struct rds_ib_mr *first_locked(struct rds_ib_pool *pool, enum rds_ib_mr_state state)
{
	lockdep_assert_held(&pool->lock);
	return list_first_entry_or_null(&pool->lists[state], struct rds_ib_mr, node);
}

static void move_locked(struct rds_ib_mr *mr, enum rds_ib_mr_state state)
{
	struct rds_ib_pool *pool = mr->pool;

	lockdep_assert_held(&pool->lock);
	pool->counts[mr->state]--;
	pool->counts[state]++;
	mr->state = state;
	list_move_tail(&mr->node, &pool->lists[state]);
}

static void unlink_locked(struct rds_ib_mr *mr)
{
	list_del(&mr->node);
	mr->pool->counts[mr->state]--;
	mr->pool->total--;
}

static void free_entry(struct rds_ib_mr *mr)
{
	rds_ib_device_put(mr->pool->dev);
	kfree_rcu(mr, rcu);
}

static void wake_waiters_locked(struct rds_ib_pool *pool)
{
	if (wq_has_sleeper(&pool->room))
		wake_up_all(&pool->room);
}

/* Have the flush worker run at @when, unless it is to run sooner. */
static void schedule_flush_locked(struct rds_ib_pool *pool, unsigned long when)
{
	unsigned long now = jiffies;

	if (pool->closed ||
	    (delayed_work_pending(&pool->flush_work) && !time_before(when, pool->flush_at)))
		return;
	pool->flush_at = when;
	mod_delayed_work(rds_ib_wq, &pool->flush_work, time_after(when, now) ? when - now : 0);
}

/* Find the place for an MR that has neither a live key nor pages. */
static void shelve_locked(struct rds_ib_mr *mr)
{
	struct rds_ib_pool *pool = mr->pool;
	unsigned int max_remaps = mr->backend ? mr->backend->max_remaps : 0;

	if (mr->held) {
		move_locked(mr, RDS_IB_MR_REVOKED);
	} else if (mr->ib && (!max_remaps || mr->remaps < max_remaps)) {
		move_locked(mr, RDS_IB_MR_CLEAN);
	} else {
		move_locked(mr, RDS_IB_MR_DROP);
		schedule_flush_locked(pool, jiffies);
	}
	wake_waiters_locked(pool);
}

/* When the grace of a free MR is over */
static unsigned long due_locked(const struct rds_ib_mr *mr)
{
	if (!mr->release || mr->pool->stale > MAX_STALE_PAGES / 2)
		return mr->released_at;
	return mr->released_at + msecs_to_jiffies(READ_ONCE(rds_ib_config.mr_grace_ms));
}

/* The number of the latest release, or 0 if none awaits a flush. Context: Process or softirq. */
u64 rds_ib_pool_last_release(struct rds_ib_pool *pool)
{
	u64 last;

	/* Every close comes here, and most find nothing. */
	if (!READ_ONCE(pool->stale))
		return 0;
	spin_lock_bh(&pool->lock);
	last = pool->releases;
	spin_unlock_bh(&pool->lock);
	return last;
}

/**
 * rds_ib_pool_start_batch - move a chain's worth of free MRs to the dying list
 * @pool: the pool
 * @last: take the releases up to this one; the urgent ones count as 0
 * @also_due: and later ones whose grace is over
 *
 * Context: Process. The flush lock is held, until rds_ib_pool_end_batch().
 * Return: whether there is a batch. The caller has the dying list to itself.
 */
bool rds_ib_pool_start_batch(struct rds_ib_pool *pool, u64 last, bool also_due)
{
	struct rds_ib_mr *mr;
	u32 taken = 0;

	lockdep_assert_held(&pool->flush_lock);
	spin_lock_bh(&pool->lock);
	while (taken < rds_ib_selfqp_depth(pool->dev) &&
	       (mr = first_locked(pool, RDS_IB_MR_FREE))) {
		if (mr->release > last && (!also_due || time_before(jiffies, due_locked(mr)))) {
			schedule_flush_locked(pool, due_locked(mr));
			break;
		}
		move_locked(mr, RDS_IB_MR_DYING);
		taken++;
	}
	spin_unlock_bh(&pool->lock);
	return taken;
}

static void end_batch_locked(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;

	while ((mr = first_locked(pool, RDS_IB_MR_DYING))) {
		pool->stale -= mr->nr_pages;
		pool->pinned -= mr->nr_pages;
		mr->nr_pages = 0;
		shelve_locked(mr);
	}
}

/* The dying MRs have lost their keys and pages. Context: Process; the flush lock is held. */
void rds_ib_pool_end_batch(struct rds_ib_pool *pool)
{
	lockdep_assert_held(&pool->flush_lock);
	spin_lock_bh(&pool->lock);
	end_batch_locked(pool);
	spin_unlock_bh(&pool->lock);
}

/* The next MR to destroy, or NULL. Context: Process; the flush lock is held, and keeps it. */
struct rds_ib_mr *rds_ib_pool_first_dropped(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;

	lockdep_assert_held(&pool->flush_lock);
	spin_lock_bh(&pool->lock);
	mr = first_locked(pool, RDS_IB_MR_DROP);
	spin_unlock_bh(&pool->lock);
	return mr;
}

/* Free a dropped MR that has been destroyed. Context: Process; the flush lock is held. */
void rds_ib_pool_forget(struct rds_ib_mr *mr)
{
	struct rds_ib_pool *pool = mr->pool;

	lockdep_assert_held(&pool->flush_lock);
	spin_lock_bh(&pool->lock);
	unlink_locked(mr);
	wake_waiters_locked(pool);
	spin_unlock_bh(&pool->lock);
	free_entry(mr);
}

static void drop_clean_locked(struct rds_ib_pool *pool, u32 count)
{
	while (count--)
		move_locked(first_locked(pool, RDS_IB_MR_CLEAN), RDS_IB_MR_DROP);
}

/* Drop the clean MRs that were not needed since the last time. Context: The trim worker. */
void rds_ib_pool_trim(struct rds_ib_pool *pool)
{
	spin_lock_bh(&pool->lock);
	if (pool->active)
		pool->unneeded -= min(pool->unneeded, pool->spares);
	drop_clean_locked(pool, pool->unneeded);
	pool->unneeded = pool->counts[RDS_IB_MR_CLEAN];
	pool->active = false;
	if (pool->total && !pool->closed)
		queue_delayed_work(rds_ib_wq, &pool->trim_work, TRIM_INTERVAL);
	spin_unlock_bh(&pool->lock);
}

static void hand_out_locked(struct rds_ib_mr *mr, unsigned int nr_pages)
{
	struct rds_ib_pool *pool = mr->pool;

	move_locked(mr, RDS_IB_MR_USED);
	mr->held = true;
	mr->nr_pages = nr_pages;
	pool->pinned += nr_pages;
	pool->unneeded = min(pool->unneeded, pool->counts[RDS_IB_MR_CLEAN]);
	pool->active = true;
}

static bool at_limit_locked(const struct rds_ib_pool *pool)
{
	return pool->total - pool->counts[RDS_IB_MR_CLEAN] - pool->counts[RDS_IB_MR_DROP] >=
	       pool->limit;
}

static bool may_grow_locked(const struct rds_ib_pool *pool)
{
	return pool->total < pool->limit + pool->spares;
}

static struct rds_ib_mr *reuse(struct rds_ib_pool *pool, unsigned int nr_pages)
{
	struct rds_ib_mr *mr = NULL;

	spin_lock_bh(&pool->lock);
	if (!at_limit_locked(pool) &&
	    (pool->counts[RDS_IB_MR_CLEAN] >= pool->spares || !may_grow_locked(pool)))
		mr = first_locked(pool, RDS_IB_MR_CLEAN);
	if (mr) {
		hand_out_locked(mr, nr_pages);
		rds_ib_pool_count(pool, reused);
	}
	spin_unlock_bh(&pool->lock);
	return mr;
}

/* Return a new entry, which has no struct ib_mr yet; NULL at the limit; or an ERR_PTR. */
static struct rds_ib_mr *grow(struct rds_ib_pool *pool, unsigned int nr_pages)
{
	struct rds_ib_mr *mr = kzalloc_node(sizeof(*mr), GFP_KERNEL, ibdev_to_node(pool->dev->ib));
	bool room;

	if (!mr)
		return ERR_PTR(-ENOMEM);
	mr->pool = pool;
	INIT_LIST_HEAD(&mr->node);

	spin_lock_bh(&pool->lock);
	room = !at_limit_locked(pool) && may_grow_locked(pool);
	if (room) {
		kref_get(&pool->dev->kref);
		pool->total++;
		pool->counts[mr->state]++;
		hand_out_locked(mr, nr_pages);
		queue_delayed_work(rds_ib_wq, &pool->trim_work, TRIM_INTERVAL);
	}
	spin_unlock_bh(&pool->lock);
	if (room)
		return mr;
	kfree(mr);
	return NULL;
}

/**
 * rds_ib_pool_take - take a clean MR or make a new one, without waiting for room
 * @pool: a pool of an entered device
 * @nr_pages: how many pinned pages the MR is to hold
 *
 * Context: Process; may sleep for memory.
 * Return: a used and held MR, whose @ib may be NULL; NULL at the limit; or an ERR_PTR.
 */
struct rds_ib_mr *rds_ib_pool_take(struct rds_ib_pool *pool, unsigned int nr_pages)
{
	return reuse(pool, nr_pages) ?: grow(pool, nr_pages);
}

/* The pool for a region of @len bytes. Context: Any. */
struct rds_ib_pool *rds_ib_pool_for(struct rds_ib_device *dev, u32 len)
{
	return &dev->pools[len <= SZ_8K ? RDS_IB_POOL_8K : RDS_IB_POOL_1M];
}

/* How many MRs sockets hold. Only a hint. Context: Any. */
u32 rds_ib_pool_held(const struct rds_ib_pool *pool)
{
	return READ_ONCE(pool->counts[RDS_IB_MR_USED]) + READ_ONCE(pool->counts[RDS_IB_MR_REVOKED]);
}

/* Could a flush make room? Only a hint. Context: Any. */
bool rds_ib_pool_may_have_room(const struct rds_ib_pool *pool)
{
	return rds_ib_pool_held(pool) < pool->limit;
}

/* Do released MRs pin too much? Only a hint. Context: Any. */
bool rds_ib_pool_too_stale(const struct rds_ib_pool *pool)
{
	return READ_ONCE(pool->stale) > MAX_STALE_PAGES;
}

/* Give back an MR from rds_ib_mr_get() that has no live key and no pages. Context: Process. */
void rds_ib_mr_unget(struct rds_ib_mr *mr)
{
	struct rds_ib_pool *pool = mr->pool;

	spin_lock_bh(&pool->lock);
	pool->pinned -= mr->nr_pages;
	mr->nr_pages = 0;
	mr->held = false;
	shelve_locked(mr);
	spin_unlock_bh(&pool->lock);
}

static void revoke_locked(struct rds_ib_mr *mr, bool urgent)
{
	struct rds_ib_pool *pool = mr->pool;

	if (mr->state == RDS_IB_MR_USED) {
		trace_rds_ib_mr_release(mr);
		move_locked(mr, RDS_IB_MR_FREE);
		mr->release = ++pool->releases;
		mr->released_at = jiffies;
		pool->stale += mr->nr_pages;
		wake_waiters_locked(pool);
	}
	if (mr->state != RDS_IB_MR_FREE)
		return;
	if (urgent) {
		mr->release = 0;
		list_move(&mr->node, &pool->lists[RDS_IB_MR_FREE]);
	}
	/* The caller nearly always flushes an urgent MR itself, so it gets a tick to do so. */
	schedule_flush_locked(pool, due_locked(mr) + (urgent ? 1 : 0));
}

/**
 * rds_ib_mr_revoke - have a key killed, although the socket layer still holds it
 * @mr: a held MR, in any state
 * @urgent: skip the grace
 *
 * Context: Process or softirq. Takes the pool's lock.
 */
void rds_ib_mr_revoke(struct rds_ib_mr *mr, bool urgent)
{
	spin_lock_bh(&mr->pool->lock);
	revoke_locked(mr, urgent);
	spin_unlock_bh(&mr->pool->lock);
}

/**
 * rds_ib_mr_put - take back an MR that its user has finished with
 * @mr: a held MR, in any state; it passes to the pool
 * @urgent: skip the grace
 *
 * The pages stay pinned until the key is known to be dead.
 *
 * Context: Process or softirq. Takes the pool's lock.
 */
void rds_ib_mr_put(struct rds_ib_mr *mr, bool urgent)
{
	struct rds_ib_pool *pool = mr->pool;
	bool orphan;

	spin_lock_bh(&pool->lock);
	mr->held = false;
	orphan = pool->closed;
	if (orphan)
		unlink_locked(mr);
	else if (mr->state == RDS_IB_MR_REVOKED)
		shelve_locked(mr);
	else
		revoke_locked(mr, urgent);
	spin_unlock_bh(&pool->lock);
	if (orphan)
		free_entry(mr);
}

static void init_pool(struct rds_ib_device *dev, enum rds_ib_pool_id id, u32 limit, u32 bytes)
{
	struct rds_ib_pool *pool = &dev->pools[id];

	pool->dev = dev;
	pool->id = id;
	pool->limit = limit;
	pool->spares = RDS_IB_ROTATION;
	/* One more, for a region that does not start with a page */
	pool->max_pages = min_t(u32, DIV_ROUND_UP(bytes, PAGE_SIZE) + 1, dev->limits.mr_pages);
	INIT_LIST_HEAD(&pool->kept.mrs);
	spin_lock_init(&pool->lock);
	for (int state = 0; state < RDS_IB_MR_STATES; state++)
		INIT_LIST_HEAD(&pool->lists[state]);
	init_waitqueue_head(&pool->room);
}

/* Set up a new device's pools, empty. An eighth of its MRs is left to others. Context: Any. */
void rds_ib_pools_init(struct rds_ib_device *dev)
{
	u32 eighth = (dev->ib->attrs.max_mr - RDS_IB_POOLS * RDS_IB_ROTATION) / 8;

	init_pool(dev, RDS_IB_POOL_8K, min(rds_ib_config.mr_8k_pool_size, 6 * eighth), SZ_8K);
	init_pool(dev, RDS_IB_POOL_1M, min(rds_ib_config.mr_1m_pool_size, eighth), SZ_1M);
}

/* Revoke one MR that is in use. Return false if none is. Context: Process or softirq. */
bool rds_ib_pool_revoke_one(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;

	spin_lock_bh(&pool->lock);
	mr = first_locked(pool, RDS_IB_MR_USED);
	if (mr)
		revoke_locked(mr, false);
	spin_unlock_bh(&pool->lock);
	return mr;
}

/**
 * rds_ib_pool_start_close - move the revoked MRs to the dying list
 * @pool: a pool with no live key, whose device has no users
 *
 * There a put leaves them alone, while the caller destroys them.
 *
 * Context: Process. The flush lock is held, until rds_ib_pool_end_close().
 */
void rds_ib_pool_start_close(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;

	lockdep_assert_held(&pool->flush_lock);
	spin_lock_bh(&pool->lock);
	while ((mr = first_locked(pool, RDS_IB_MR_REVOKED)))
		move_locked(mr, RDS_IB_MR_DYING);
	spin_unlock_bh(&pool->lock);
}

/**
 * rds_ib_pool_end_close - drop every MR that no socket holds, and queue no more work
 * @pool: the pool, whose dying MRs have been destroyed
 *
 * The held ones stay with their sockets, empty, and are freed when they are put.
 *
 * Context: Process. The flush lock is held.
 */
void rds_ib_pool_end_close(struct rds_ib_pool *pool)
{
	lockdep_assert_held(&pool->flush_lock);
	spin_lock_bh(&pool->lock);
	pool->closed = true;
	end_batch_locked(pool);
	drop_clean_locked(pool, pool->counts[RDS_IB_MR_CLEAN]);
	pool->unneeded = 0;
	spin_unlock_bh(&pool->lock);
}
