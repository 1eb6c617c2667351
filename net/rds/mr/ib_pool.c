// SPDX-License-Identifier: GPL-2.0
/*
 * A device's 8K and 1M pools: which MR is in which state, and the flush worker.
 *
 * Every change of state is made here, under the pool's lock. A released MR waits on the
 * free list for a short grace, so that one chain can invalidate many. The flush worker
 * posts that chain when the grace is over. So does anyone who needs a key dead now, or
 * who finds the pool at its limit. They take turns by the flush lock, which each drops
 * after every batch, so that nobody waits for all of another's work.
 *
 * Pools grow on demand, up to a hard limit, and give back what they have not needed
 * for a while. Nothing here knows of connections.
 */
#include "ib_mr_priv.h"

/* If the released MRs of a pool keep more than this pinned, a registration flushes them. */
#define MAX_STALE_PAGES		(SZ_32M / PAGE_SIZE)
#define TRIM_INTERVAL		(2 * HZ)
#define LIMIT_WAIT		msecs_to_jiffies(10)

static struct rds_ib_mr *rds_ib_pool_first(struct rds_ib_pool *pool, enum rds_ib_mr_state state)
{
	lockdep_assert_held(&pool->lock);
	return list_first_entry_or_null(&pool->lists[state], struct rds_ib_mr, node);
}

static void rds_ib_pool_move(struct rds_ib_mr *mr, enum rds_ib_mr_state state)
{
	struct rds_ib_pool *pool = mr->pool;

	lockdep_assert_held(&pool->lock);
	pool->counts[mr->state]--;
	pool->counts[state]++;
	mr->state = state;
	list_move_tail(&mr->node, &pool->lists[state]);
}

static void rds_ib_pool_unlink(struct rds_ib_mr *mr)
{
	lockdep_assert_held(&mr->pool->lock);
	list_del(&mr->node);
	mr->pool->counts[mr->state]--;
	mr->pool->total--;
}

static void rds_ib_pool_free_entry(struct rds_ib_mr *mr)
{
	rds_ib_device_put_memory(mr->pool->dev);
	kfree_rcu(mr, rcu);
}

static void rds_ib_pool_wake(struct rds_ib_pool *pool)
{
	if (wq_has_sleeper(&pool->wait))
		wake_up_all(&pool->wait);
}

/* Have the flush worker run at @when, unless it is to run sooner. */
static void rds_ib_pool_schedule_flush(struct rds_ib_pool *pool, unsigned long when)
{
	unsigned long now = jiffies;

	lockdep_assert_held(&pool->lock);
	if (pool->closed ||
	    (delayed_work_pending(&pool->flush_work) && !time_before(when, pool->flush_at)))
		return;
	pool->flush_at = when;
	mod_delayed_work(rds_ib_wq, &pool->flush_work, time_after(when, now) ? when - now : 0);
}

/* Find the list for an MR that has neither a live key nor pages. */
static void rds_ib_pool_recycle(struct rds_ib_mr *mr)
{
	unsigned int max_remaps = mr->ops ? mr->ops->max_remaps : 0;
	struct rds_ib_pool *pool = mr->pool;

	if (mr->handed_out) {
		rds_ib_pool_move(mr, RDS_IB_MR_REVOKED);
	} else if (mr->ib && (!max_remaps || mr->remaps < max_remaps)) {
		rds_ib_pool_move(mr, RDS_IB_MR_CLEAN);
	} else {
		rds_ib_pool_move(mr, RDS_IB_MR_DROP);
		rds_ib_pool_schedule_flush(pool, jiffies);
	}
	rds_ib_pool_wake(pool);
}

/* Account for a dying MR that has lost its key and its pages, and move its waiters to @woken. */
static void rds_ib_pool_note_dead(struct rds_ib_mr *mr, struct list_head *woken)
{
	mr->pool->stale -= mr->nr_pages;
	mr->pool->pinned -= mr->nr_pages;
	mr->nr_pages = 0;
	list_splice_tail_init(&mr->waiters, woken);
	rds_ib_pool_recycle(mr);
}

/* The waiters deliver messages, which takes the pool's lock again. */
static void rds_ib_pool_unlock_and_wake(struct rds_ib_pool *pool, struct list_head *woken)
	__releases(&pool->lock)
{
	struct rds_ib_waiter *waiter, *next;

	rcu_read_lock();
	spin_unlock_bh(&pool->lock);
	list_for_each_entry_safe(waiter, next, woken, node) {
		list_del(&waiter->node);
		waiter->wake(waiter);
	}
	rcu_read_unlock();
}

/* Return the time at which the grace of a free MR is over. */
static unsigned long rds_ib_pool_grace_end(const struct rds_ib_mr *mr)
{
	if (!mr->release || mr->pool->stale > MAX_STALE_PAGES / 2)
		return mr->released_at;
	return mr->released_at + msecs_to_jiffies(READ_ONCE(rds_ib_config.mr_grace_ms));
}

/* Move a chain's worth of free MRs to the dying list. Return false if there were none. */
static bool rds_ib_pool_start_batch(struct rds_ib_pool *pool, u64 last, bool also_due)
{
	struct rds_ib_mr *mr;
	u32 taken = 0;

	spin_lock_bh(&pool->lock);
	while (taken < rds_ib_loopback_depth(pool->dev) &&
	       (mr = rds_ib_pool_first(pool, RDS_IB_MR_FREE))) {
		unsigned long due = rds_ib_pool_grace_end(mr);

		if (mr->release > last && (!also_due || time_before(jiffies, due))) {
			rds_ib_pool_schedule_flush(pool, due);
			break;
		}
		rds_ib_pool_move(mr, RDS_IB_MR_DYING);
		taken++;
	}
	spin_unlock_bh(&pool->lock);
	return taken;
}

static void rds_ib_pool_end_batch(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;
	LIST_HEAD(woken);

	spin_lock_bh(&pool->lock);
	while ((mr = rds_ib_pool_first(pool, RDS_IB_MR_DYING)))
		rds_ib_pool_note_dead(mr, &woken);
	rds_ib_pool_unlock_and_wake(pool, &woken);
}

/*
 * Kill the keys of the releases up to the number @last, and with @also_due of those whose
 * grace is over. Even if there are none, this waits for a batch that another has begun.
 */
static void rds_ib_pool_kill_batches(struct rds_ib_pool *pool, u64 last, bool also_due)
{
	bool more;

	do {
		mutex_lock(&pool->flush_lock);
		more = rds_ib_pool_start_batch(pool, last, also_due);
		if (more) {
			rds_ib_pool_count(pool, pool_flush);
			rds_ib_mr_kill_batch(&pool->lists[RDS_IB_MR_DYING]);
			rds_ib_pool_end_batch(pool);
		}
		mutex_unlock(&pool->flush_lock);
		cond_resched();
	} while (more);
}

static bool rds_ib_pool_destroy_one(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;

	lockdep_assert_held(&pool->flush_lock);
	spin_lock_bh(&pool->lock);
	mr = rds_ib_pool_first(pool, RDS_IB_MR_DROP);
	spin_unlock_bh(&pool->lock);
	if (!mr)
		return false;
	/* The MR stays in pool->total, which bounds growth, until the device has it back. */
	rds_ib_mr_destroy(mr);
	spin_lock_bh(&pool->lock);
	rds_ib_pool_unlink(mr);
	rds_ib_pool_wake(pool);
	spin_unlock_bh(&pool->lock);
	rds_ib_pool_free_entry(mr);
	return true;
}

static void rds_ib_pool_destroy_dropped(struct rds_ib_pool *pool)
{
	bool more;

	do {
		mutex_lock(&pool->flush_lock);
		more = rds_ib_pool_destroy_one(pool);
		mutex_unlock(&pool->flush_lock);
		cond_resched();
	} while (more);
}

/* Tell whether a release up to the number @last is still in rds_ib_pool_kill_alone()'s hands. */
static bool rds_ib_pool_is_killing_alone(struct rds_ib_pool *pool, u64 last)
{
	struct rds_ib_mr *mr;
	bool killing;

	spin_lock_bh(&pool->lock);
	mr = rds_ib_pool_first(pool, RDS_IB_MR_DYING_ALONE);
	killing = mr && mr->release <= last;
	spin_unlock_bh(&pool->lock);
	return killing;
}

/* Return the number of the latest release, once none up to it is dying alone. */
static u64 rds_ib_pool_await_lone_kills(struct rds_ib_pool *pool)
{
	bool any;
	u64 last;

	spin_lock_bh(&pool->lock);
	last = pool->releases;
	any = pool->counts[RDS_IB_MR_DYING_ALONE];
	spin_unlock_bh(&pool->lock);
	if (any)
		wait_event(pool->wait, !rds_ib_pool_is_killing_alone(pool, last));
	return last;
}

/**
 * rds_ib_pool_flush - kill the keys of all MRs released so far, and unpin their pages
 * @pool: the pool, whose device's kref the caller holds
 *
 * Context: Process; sleeps.
 */
void rds_ib_pool_flush(struct rds_ib_pool *pool)
{
	might_sleep();
	/* Every close of a socket comes here, and most find nothing. */
	if (READ_ONCE(pool->stale))
		rds_ib_pool_kill_batches(pool, rds_ib_pool_await_lone_kills(pool), false);
}

/* Do the same, but only for the MRs that were released without a grace. */
void rds_ib_pool_flush_urgent(struct rds_ib_pool *pool)
{
	rds_ib_count(mr_sleeps);
	rds_ib_pool_await_lone_kills(pool);
	rds_ib_pool_kill_batches(pool, 0, false);
}

static void rds_ib_pool_flush_worker(struct work_struct *work)
{
	struct rds_ib_pool *pool = container_of(work, struct rds_ib_pool, flush_work.work);

	rds_ib_pool_kill_batches(pool, 0, true);
	rds_ib_pool_destroy_dropped(pool);
}

static void rds_ib_pool_drop_clean(struct rds_ib_pool *pool, u32 count)
{
	while (count--)
		rds_ib_pool_move(rds_ib_pool_first(pool, RDS_IB_MR_CLEAN), RDS_IB_MR_DROP);
}

/* Destroy the clean MRs that have not been needed since the last run. */
static void rds_ib_pool_trim_worker(struct work_struct *work)
{
	struct rds_ib_pool *pool = container_of(work, struct rds_ib_pool, trim_work.work);

	spin_lock_bh(&pool->lock);
	if (pool->active)
		pool->unneeded -= min(pool->unneeded, pool->spares);
	rds_ib_pool_drop_clean(pool, pool->unneeded);
	pool->unneeded = pool->counts[RDS_IB_MR_CLEAN];
	pool->active = false;
	if (pool->total && !pool->closed)
		queue_delayed_work(rds_ib_wq, &pool->trim_work, TRIM_INTERVAL);
	spin_unlock_bh(&pool->lock);
	rds_ib_pool_destroy_dropped(pool);
}

static void rds_ib_pool_hand_out(struct rds_ib_mr *mr, unsigned int nr_pages)
{
	struct rds_ib_pool *pool = mr->pool;

	rds_ib_pool_move(mr, RDS_IB_MR_USED);
	mr->handed_out = true;
	mr->nr_pages = nr_pages;
	pool->pinned += nr_pages;
	pool->unneeded = min(pool->unneeded, pool->counts[RDS_IB_MR_CLEAN]);
	pool->active = true;
}

static bool rds_ib_pool_is_at_limit(const struct rds_ib_pool *pool)
{
	return pool->total - pool->counts[RDS_IB_MR_CLEAN] - pool->counts[RDS_IB_MR_DROP] >=
	       pool->limit;
}

static bool rds_ib_pool_may_grow(const struct rds_ib_pool *pool)
{
	return pool->total < pool->limit + pool->spares;
}

/* Unless @early, a clean MR is taken only once all spares take turns. */
static struct rds_ib_mr *rds_ib_pool_reuse(struct rds_ib_pool *pool, unsigned int nr_pages,
					   bool early)
{
	struct rds_ib_mr *mr = NULL;

	spin_lock_bh(&pool->lock);
	if (!rds_ib_pool_is_at_limit(pool) &&
	    (early || pool->counts[RDS_IB_MR_CLEAN] >= pool->spares || !rds_ib_pool_may_grow(pool)))
		mr = rds_ib_pool_first(pool, RDS_IB_MR_CLEAN);
	if (mr) {
		rds_ib_pool_hand_out(mr, nr_pages);
		rds_ib_pool_count(pool, reused);
	}
	spin_unlock_bh(&pool->lock);
	return mr;
}

/* Return a new entry, which has no struct ib_mr yet; NULL at the limit; or an ERR_PTR. */
static struct rds_ib_mr *rds_ib_pool_grow(struct rds_ib_pool *pool, unsigned int nr_pages)
{
	struct rds_ib_mr *mr = kzalloc_node(sizeof(*mr), GFP_KERNEL, ibdev_to_node(pool->dev->ib));
	bool room;

	if (!mr)
		return ERR_PTR(-ENOMEM);
	mr->pool = pool;
	INIT_LIST_HEAD(&mr->node);
	INIT_LIST_HEAD(&mr->waiters);

	spin_lock_bh(&pool->lock);
	room = !rds_ib_pool_is_at_limit(pool) && rds_ib_pool_may_grow(pool);
	if (room) {
		kref_get(&pool->dev->kref);
		pool->total++;
		pool->counts[mr->state]++;
		rds_ib_pool_hand_out(mr, nr_pages);
		queue_delayed_work(rds_ib_wq, &pool->trim_work, TRIM_INTERVAL);
	}
	spin_unlock_bh(&pool->lock);
	if (room)
		return mr;
	kfree(mr);
	return NULL;
}

static void rds_ib_pool_make_room(struct rds_ib_pool *pool)
{
	rds_ib_pool_count(pool, pool_wait);
	rds_ib_count(mr_sleeps);
	rds_ib_pool_flush(pool);
	rds_ib_pool_destroy_dropped(pool);
}

/**
 * rds_ib_pool_get - take an MR from a pool, making room if need be
 * @pool: a pool, of whose device the caller is a user
 * @nr_pages: how many pinned pages the MR is to hold
 *
 * Context: Process; may sleep for memory, and briefly at one of the pool's limits.
 * Return: a used and held MR, whose @ib may be NULL; or an ERR_PTR, -EAGAIN at the limit.
 */
struct rds_ib_mr *rds_ib_pool_get(struct rds_ib_pool *pool, unsigned int nr_pages)
{
	bool crowded = READ_ONCE(pool->stale) > MAX_STALE_PAGES;
	unsigned long deadline = jiffies + LIMIT_WAIT;
	struct rds_ib_mr *mr;

	for (;;) {
		long left = deadline - jiffies;

		if (crowded)
			rds_ib_pool_make_room(pool);
		mr = rds_ib_pool_reuse(pool, nr_pages, false) ?: rds_ib_pool_grow(pool, nr_pages);
		if (mr)
			return mr;
		if (crowded && (left <= 0 || !wait_event_timeout(pool->wait,
								 rds_ib_pool_may_have_room(pool),
								 left)))
			break;
		crowded = true;
	}
	rds_ib_pool_count(pool, pool_depleted);
	return ERR_PTR(-EAGAIN);
}

/* Take a clean MR even if its turn has not come, or return NULL. Context: Process. */
struct rds_ib_mr *rds_ib_pool_get_clean(struct rds_ib_pool *pool, unsigned int nr_pages)
{
	return rds_ib_pool_reuse(pool, nr_pages, true);
}

/* Give back an MR from rds_ib_pool_get() that has no live key and no pages. Context: Process. */
void rds_ib_pool_unget(struct rds_ib_mr *mr)
{
	struct rds_ib_pool *pool = mr->pool;

	spin_lock_bh(&pool->lock);
	pool->pinned -= mr->nr_pages;
	mr->nr_pages = 0;
	mr->handed_out = false;
	rds_ib_pool_recycle(mr);
	spin_unlock_bh(&pool->lock);
}

/* Move a used MR to the free list. */
static void rds_ib_pool_release(struct rds_ib_mr *mr)
{
	struct rds_ib_pool *pool = mr->pool;

	rds_ib_mr_trace(release, mr);
	rds_ib_pool_move(mr, RDS_IB_MR_FREE);
	mr->release = ++pool->releases;
	mr->released_at = jiffies;
	pool->stale += mr->nr_pages;
	rds_ib_pool_wake(pool);
}

static void rds_ib_pool_revoke_locked(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	struct rds_ib_pool *pool = mr->pool;

	if (mr->state == RDS_IB_MR_USED)
		rds_ib_pool_release(mr);
	if (mr->state != RDS_IB_MR_FREE)
		return;
	if (deadline != RDS_IB_MR_AFTER_GRACE) {
		mr->release = 0;
		list_move(&mr->node, &pool->lists[RDS_IB_MR_FREE]);
	}
	if (deadline != RDS_IB_MR_BY_CALLER)
		rds_ib_pool_schedule_flush(pool, rds_ib_pool_grace_end(mr));
}

/* Have the key of a held MR killed. Context: Process or softirq. Takes the pool's lock. */
void rds_ib_pool_revoke(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	spin_lock_bh(&mr->pool->lock);
	rds_ib_pool_revoke_locked(mr, deadline);
	spin_unlock_bh(&mr->pool->lock);
}

/**
 * rds_ib_pool_put - take back an MR that its holder has finished with
 * @mr: a held MR, in any state; it passes to the pool
 * @deadline: for its key, if that is alive. The pages stay pinned until the key is dead.
 *
 * Context: Process or softirq. Takes the pool's lock.
 */
void rds_ib_pool_put(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	struct rds_ib_pool *pool = mr->pool;
	bool orphan;

	spin_lock_bh(&pool->lock);
	mr->handed_out = false;
	orphan = pool->closed;
	if (orphan)
		rds_ib_pool_unlink(mr);
	else if (mr->state == RDS_IB_MR_REVOKED)
		rds_ib_pool_recycle(mr);
	else
		rds_ib_pool_revoke_locked(mr, deadline);
	spin_unlock_bh(&pool->lock);
	if (orphan)
		rds_ib_pool_free_entry(mr);
}

static void rds_ib_pool_kill_alone_done(struct rds_ib_loopback_req *req, int err)
{
	struct rds_ib_mr *mr = container_of(req, struct rds_ib_mr, invalidation);
	bool finished = rds_ib_mr_finish_kill(mr, err);
	struct rds_ib_pool *pool = mr->pool;
	LIST_HEAD(woken);

	spin_lock_bh(&pool->lock);
	if (finished) {
		rds_ib_pool_note_dead(mr, &woken);
	} else {
		rds_ib_pool_move(mr, RDS_IB_MR_FREE);
		rds_ib_pool_revoke_locked(mr, RDS_IB_MR_AT_ONCE);
		rds_ib_pool_wake(pool);
	}
	rds_ib_pool_unlock_and_wake(pool, &woken);
}

/**
 * rds_ib_pool_kill_alone - kill one key now, without sleeping
 * @mr: a held MR, in any state
 * @waiter: is woken when the key is dead and the pages are unpinned, unless they are already
 *
 * The LOCAL_INV is posted here and finished by its completion. If any step of that would
 * have to sleep, the flush worker takes over.
 *
 * Context: Softirq, or BHs off. Takes the pool's lock.
 * Return: true if the key is dead already.
 */
bool rds_ib_pool_kill_alone(struct rds_ib_mr *mr, struct rds_ib_waiter *waiter)
{
	struct rds_ib_pool *pool = mr->pool;
	bool dead;

	spin_lock(&pool->lock);
	dead = mr->state == RDS_IB_MR_REVOKED;
	if (!dead)
		list_add_tail(&waiter->node, &mr->waiters);
	if (mr->state == RDS_IB_MR_USED) {
		rds_ib_pool_release(mr);
		if (rds_ib_mr_start_kill(mr, rds_ib_pool_kill_alone_done))
			rds_ib_pool_move(mr, RDS_IB_MR_DYING_ALONE);
	}
	rds_ib_pool_revoke_locked(mr, RDS_IB_MR_AT_ONCE);
	spin_unlock(&pool->lock);
	return dead;
}

static void rds_ib_pool_init(struct rds_ib_device *dev, enum rds_ib_pool_id id, u32 limit,
			     u32 bytes)
{
	struct rds_ib_pool *pool = rds_ib_pool(dev, id);

	pool->dev = dev;
	pool->id = id;
	pool->limit = limit;
	pool->spares = RDS_IB_ROTATION;
	/* A region that does not start with a page needs one more. */
	pool->max_pages = min(DIV_ROUND_UP(bytes, dev->caps.page_size) + 1, dev->caps.mr_pages);
	spin_lock_init(&pool->lock);
	for (int state = 0; state < RDS_IB_MR_STATES; state++)
		INIT_LIST_HEAD(&pool->lists[state]);
	init_waitqueue_head(&pool->wait);
	mutex_init(&pool->flush_lock);
	INIT_DELAYED_WORK(&pool->flush_work, rds_ib_pool_flush_worker);
	INIT_DELAYED_WORK(&pool->trim_work, rds_ib_pool_trim_worker);
	INIT_LIST_HEAD(&pool->retained.mrs);
}

/* Set up a new device's pools, empty. An eighth of its MRs is left to others. Context: Any. */
void rds_ib_mr_add_device(struct rds_ib_device *dev)
{
	u32 eighth = (dev->ib->attrs.max_mr - RDS_IB_POOLS * RDS_IB_ROTATION) / 8;

	rds_ib_reg_queue_init(dev);
	rds_ib_atomics_init(dev);
	rds_ib_pool_init(dev, RDS_IB_POOL_8K, min(rds_ib_config.mr_8k_pool_size, 6 * eighth),
			 SZ_8K);
	rds_ib_pool_init(dev, RDS_IB_POOL_1M, min(rds_ib_config.mr_1m_pool_size, eighth), SZ_1M);
}

static bool rds_ib_pool_release_one(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;

	spin_lock_bh(&pool->lock);
	mr = rds_ib_pool_first(pool, RDS_IB_MR_USED);
	if (mr)
		rds_ib_pool_release(mr);
	spin_unlock_bh(&pool->lock);
	return mr;
}

/* Those that sockets hold keep only their entries, which rds_ib_pool_put() frees. */
static void rds_ib_pool_destroy_revoked(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;
	LIST_HEAD(woken);

	mutex_lock(&pool->flush_lock);
	/* On the dying list rds_ib_pool_put() leaves an MR where it is. */
	spin_lock_bh(&pool->lock);
	while ((mr = rds_ib_pool_first(pool, RDS_IB_MR_REVOKED)))
		rds_ib_pool_move(mr, RDS_IB_MR_DYING);
	spin_unlock_bh(&pool->lock);
	list_for_each_entry(mr, &pool->lists[RDS_IB_MR_DYING], node) {
		rds_ib_mr_destroy(mr);
		cond_resched();
	}

	spin_lock_bh(&pool->lock);
	pool->closed = true;
	while ((mr = rds_ib_pool_first(pool, RDS_IB_MR_DYING)))
		rds_ib_pool_note_dead(mr, &woken);
	rds_ib_pool_drop_clean(pool, pool->counts[RDS_IB_MR_CLEAN]);
	pool->unneeded = 0;
	rds_ib_pool_unlock_and_wake(pool, &woken);
	mutex_unlock(&pool->flush_lock);
}

/* Kill every key, held or not, of a device that has no users left. Context: Process; sleeps. */
void rds_ib_mr_remove_device(struct rds_ib_device *dev)
{
	for (int id = 0; id < RDS_IB_POOLS; id++) {
		struct rds_ib_pool *pool = rds_ib_pool(dev, id);

		while (rds_ib_pool_release_one(pool))
			cond_resched();
		rds_ib_pool_flush(pool);
		rds_ib_pool_destroy_revoked(pool);
		cancel_delayed_work_sync(&pool->trim_work);
		cancel_delayed_work_sync(&pool->flush_work);
		rds_ib_pool_destroy_dropped(pool);
	}
	rds_ib_atomics_exit(dev);
	rds_ib_reg_queue_exit(dev);
}
