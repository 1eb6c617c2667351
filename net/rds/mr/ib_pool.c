// SPDX-License-Identifier: GPL-2.0
/*
 * One of a device's pools: its clean MRs, its limit, and its size.
 *
 * A shard comes here when it has no MR ready. It returns those that it has spent, and borrows
 * a batch of clean ones. So the pool's lock is taken once for many keys, and all MRs take
 * turns. The limit bounds the lent MRs. Near it the batches shrink, and at it all shards are
 * flushed and made to return what they do not use, so a registration fails only if sockets
 * hold them all.
 *
 * Making an MR is a command to an adapter's firmware. So from its first use a pool keeps spare
 * MRs, which a worker makes. It gives back what it has not needed beyond those, and gives
 * back those too when the host is short of memory. Nothing here knows of connections.
 */
#include "ib_mr_priv.h"

#define BATCH		32U
#define TRIM_INTERVAL	(2 * HZ)
#define LIMIT_WAIT	msecs_to_jiffies(10)

/* Free an entry whose MR has been destroyed, and which is on no list. Context: Any. */
void rds_ib_pool_free_entry(struct rds_ib_mr *mr)
{
	rds_ib_device_put_memory(mr->pool->dev);
	kfree_rcu(mr, rcu);
}

static bool rds_ib_pool_may_grow(const struct rds_ib_pool *pool)
{
	return READ_ONCE(pool->total) < pool->limit + pool->spares;
}

static void rds_ib_pool_count_lent(struct rds_ib_pool *pool, long more)
{
	lockdep_assert_held(&pool->lock);
	if (!more)
		return;
	WRITE_ONCE(pool->lent, pool->lent + more);
	rds_ib_owners_note_lent(more * pool->max_pinned);
}

static void rds_ib_pool_add_clean(struct rds_ib_pool *pool, struct rds_ib_mr *mr)
{
	mr->state = RDS_IB_MR_CLEAN;
	list_add_tail(&mr->node, &pool->clean);
	pool->nr_clean++;
}

static void rds_ib_pool_add_dropped(struct rds_ib_pool *pool, struct rds_ib_mr *mr)
{
	mr->state = RDS_IB_MR_DROP;
	list_add_tail(&mr->node, &pool->drop);
	pool->nr_drop++;
	if (!pool->closed)
		queue_work(rds_ib_wq, &pool->drop_work);
}

/* Take back a shard's MRs of one @state. The caller counts them. Return how many. */
static u32 rds_ib_pool_take_back(struct rds_ib_shard *shard, enum rds_ib_mr_state state)
{
	struct rds_ib_mr *mr, *next;
	LIST_HEAD(mrs);
	u32 count = 0;

	rds_ib_shard_yield(shard, state, &mrs);
	list_for_each_entry_safe(mr, next, &mrs, node) {
		rds_ib_mr_drop_mm(mr);
		if (mr->ib)
			rds_ib_pool_add_clean(shard->pool, mr);
		else
			rds_ib_pool_add_dropped(shard->pool, mr);
		count++;
	}
	return count;
}

/* Take back a shard's spent MRs. Context: Process. Takes the pool's lock and the shard's. */
void rds_ib_pool_collect(struct rds_ib_shard *shard)
{
	spin_lock(&shard->pool->lock);
	rds_ib_pool_count_lent(shard->pool, -(long)rds_ib_pool_take_back(shard, RDS_IB_MR_SPENT));
	spin_unlock(&shard->pool->lock);
}

/* Take back all MRs that the shards do not use. */
static void rds_ib_pool_collect_all(struct rds_ib_pool *pool)
{
	struct rds_ib_shard *shard;
	long count = 0;

	lockdep_assert_held(&pool->lock);
	rds_ib_for_each_shard(shard, pool) {
		count += rds_ib_pool_take_back(shard, RDS_IB_MR_READY);
		count += rds_ib_pool_take_back(shard, RDS_IB_MR_SPENT);
	}
	rds_ib_pool_count_lent(pool, -count);
}

static u32 rds_ib_pool_drop_clean(struct rds_ib_pool *pool, u32 most)
{
	u32 count = min(most, pool->nr_clean);

	for (u32 i = 0; i < count; i++) {
		struct rds_ib_mr *mr = list_first_entry(&pool->clean, struct rds_ib_mr, node);

		list_del(&mr->node);
		rds_ib_pool_add_dropped(pool, mr);
	}
	pool->nr_clean -= count;
	pool->unneeded = min(pool->unneeded, pool->nr_clean);
	return count;
}

static bool rds_ib_pool_destroy_one(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr;

	lockdep_assert_held(&pool->drop_lock);
	spin_lock(&pool->lock);
	mr = list_first_entry_or_null(&pool->drop, struct rds_ib_mr, node);
	spin_unlock(&pool->lock);
	if (!mr)
		return false;
	/* The MR stays in pool->total, which bounds growth, until the device has it back. */
	rds_ib_mr_destroy(mr);
	spin_lock(&pool->lock);
	list_del(&mr->node);
	pool->nr_drop--;
	pool->total--;
	spin_unlock(&pool->lock);
	rds_ib_pool_free_entry(mr);
	return true;
}

static void rds_ib_pool_destroy_dropped(struct rds_ib_pool *pool)
{
	bool more;

	do {
		mutex_lock(&pool->drop_lock);
		more = rds_ib_pool_destroy_one(pool);
		mutex_unlock(&pool->drop_lock);
		cond_resched();
	} while (more);
}

static void rds_ib_pool_drop_worker(struct work_struct *work)
{
	rds_ib_pool_destroy_dropped(container_of(work, struct rds_ib_pool, drop_work));
}

/* Add a clean MR. Return 0, -ENOSPC if the pool may not grow, or -ENOMEM. */
static int rds_ib_pool_grow(struct rds_ib_pool *pool)
{
	struct rds_ib_mr *mr = kzalloc_node(sizeof(*mr), GFP_KERNEL, ibdev_to_node(pool->dev->ib));
	int ret;

	if (!mr)
		return -ENOMEM;
	mr->pool = pool;
	INIT_LIST_HEAD(&mr->waiters);
	ret = rds_ib_mr_create(mr);
	spin_lock(&pool->lock);
	if (!ret && !rds_ib_pool_may_grow(pool))
		ret = -ENOSPC;
	if (!ret) {
		kref_get(&pool->dev->kref);
		pool->total++;
		rds_ib_pool_add_clean(pool, mr);
	}
	spin_unlock(&pool->lock);
	if (ret) {
		rds_ib_mr_destroy(mr);
		kfree(mr);
	}
	return ret;
}

static void rds_ib_pool_refill_worker(struct work_struct *work)
{
	struct rds_ib_pool *pool = container_of(work, struct rds_ib_pool, refill_work);

	if (!rds_ib_device_tryget(pool->dev))
		return;
	while (READ_ONCE(pool->nr_clean) < pool->spares && rds_ib_pool_may_grow(pool) &&
	       !rds_ib_device_is_dying(pool->dev) && !rds_ib_pool_grow(pool))
		cond_resched();
	rds_ib_device_put(pool->dev);
}

/* Destroy the clean MRs beyond the spares that have not been needed since the last run. */
static void rds_ib_pool_trim_worker(struct work_struct *work)
{
	struct rds_ib_pool *pool = container_of(work, struct rds_ib_pool, trim_work.work);

	spin_lock(&pool->lock);
	rds_ib_pool_drop_clean(pool, pool->unneeded - min(pool->unneeded, pool->spares));
	if (!pool->active)
		rds_ib_pool_collect_all(pool);
	pool->unneeded = pool->nr_clean;
	pool->active = false;
	if ((pool->lent || pool->nr_clean > pool->spares) && !pool->closed)
		queue_delayed_work(rds_ib_wq, &pool->trim_work, TRIM_INTERVAL);
	spin_unlock(&pool->lock);
}

/**
 * rds_ib_pool_shrink - have clean MRs destroyed, because memory is short
 * @pool: a pool, whose device's kref the caller holds
 * @most: how many; with 0 they are only counted
 *
 * A pool that is in use keeps its spares, which it would only make again.
 *
 * Context: Process; does not sleep.
 * Return: how many are to be destroyed, or with a @most of 0 how many could be.
 */
u32 rds_ib_pool_shrink(struct rds_ib_pool *pool, u32 most)
{
	u32 count;

	spin_lock(&pool->lock);
	count = pool->nr_clean - min(pool->nr_clean, pool->active ? pool->spares : 0);
	if (most)
		count = rds_ib_pool_drop_clean(pool, min(most, count));
	spin_unlock(&pool->lock);
	return count;
}

/* Trade a shard's spent MRs for clean ones. Return false if the pool is at its limit. */
static bool rds_ib_pool_lend(struct rds_ib_shard *shard)
{
	struct rds_ib_pool *pool = shard->pool;
	struct list_head *last = &pool->clean;
	u32 returned, room, count;
	LIST_HEAD(mrs);

	spin_lock(&pool->lock);
	returned = rds_ib_pool_take_back(shard, RDS_IB_MR_SPENT);
	room = pool->limit - min(pool->limit, pool->lent - returned);
	count = min3(pool->nr_clean, DIV_ROUND_UP(room, 2 * rds_ib_nr_shards()), BATCH);
	for (u32 i = 0; i < count; i++)
		last = last->next;
	list_cut_position(&mrs, &pool->clean, last);
	rds_ib_shard_stock(shard, &mrs);
	rds_ib_pool_count_lent(pool, (long)count - returned);
	pool->nr_clean -= count;
	pool->unneeded = min(pool->unneeded, pool->nr_clean);
	pool->active = true;
	if (pool->nr_clean < pool->spares * 3 / 4 && rds_ib_pool_may_grow(pool))
		queue_work(rds_ib_wq, &pool->refill_work);
	queue_delayed_work(rds_ib_wq, &pool->trim_work, TRIM_INTERVAL);
	spin_unlock(&pool->lock);
	return room;
}

/* Return an MR; -ENOSPC at the limit; or -ENOMEM if there is none and none can be made. */
static struct rds_ib_mr *rds_ib_pool_try_get(struct rds_ib_shard *shard, unsigned int nr_pages)
{
	struct rds_ib_mr *mr = rds_ib_shard_get(shard, nr_pages);
	int ret;

	while (!mr) {
		if (!rds_ib_pool_lend(shard))
			return ERR_PTR(-ENOSPC);
		mr = rds_ib_shard_get(shard, nr_pages);
		if (mr || READ_ONCE(shard->pool->nr_clean))
			continue;
		rds_ib_count(mr_inline_allocs);
		ret = rds_ib_pool_grow(shard->pool);
		if (ret)
			return ERR_PTR(ret);
	}
	return mr;
}

/* Return how many of the pool's MRs sockets hold. This is a hint. Context: Any. */
u32 rds_ib_pool_held(const struct rds_ib_pool *pool)
{
	const struct rds_ib_shard *shard;
	u32 held = 0;

	rds_ib_for_each_shard(shard, pool)
		held += READ_ONCE(shard->counts[RDS_IB_MR_USED]) +
			READ_ONCE(shard->counts[RDS_IB_MR_REVOKED]);
	return held;
}

static bool rds_ib_pool_has_too_much_stale(const struct rds_ib_pool *pool)
{
	const struct rds_ib_shard *shard;
	unsigned long stale = 0;

	if (rds_ib_pool_most_pinned(pool) <= RDS_IB_MOST_STALE)
		return false;
	rds_ib_for_each_shard(shard, pool)
		stale += READ_ONCE(shard->stale);
	return stale > RDS_IB_MOST_STALE;
}

/**
 * rds_ib_pool_flush - kill the keys of all MRs released so far, and unpin their pages
 * @pool: the pool, whose device's kref the caller holds
 *
 * Context: Process; sleeps.
 */
void rds_ib_pool_flush(struct rds_ib_pool *pool)
{
	struct rds_ib_shard *shard;

	rds_ib_for_each_shard(shard, pool)
		rds_ib_shard_flush(shard);
}

static void rds_ib_pool_make_room(struct rds_ib_pool *pool)
{
	rds_ib_pool_count(pool, pool_wait);
	rds_ib_count(mr_sleeps);
	rds_ib_pool_flush(pool);
	spin_lock(&pool->lock);
	rds_ib_pool_collect_all(pool);
	spin_unlock(&pool->lock);
	rds_ib_pool_destroy_dropped(pool);
}

/* The device makes no more MRs. The other pool's spares may be what has used them up. */
static void rds_ib_pool_take_from_other(struct rds_ib_pool *pool)
{
	struct rds_ib_pool *other = rds_ib_pool(pool->dev, RDS_IB_POOLS - 1 - pool->id);

	flush_work(&pool->refill_work);
	spin_lock(&other->lock);
	rds_ib_pool_collect_all(other);
	rds_ib_pool_drop_clean(other, BATCH);
	spin_unlock(&other->lock);
	rds_ib_pool_destroy_dropped(other);
}

static bool rds_ib_pool_await_room(struct rds_ib_pool *pool, unsigned long deadline)
{
	long left = deadline - jiffies;

	return left > 0 && wait_event_timeout(pool->wait, rds_ib_pool_may_have_room(pool), left);
}

/**
 * rds_ib_pool_get - take an MR from a shard, making room if need be
 * @shard: a shard of a pool, of whose device the caller is a user
 * @nr_pages: how many pinned pages the MR is to hold
 * @wants_new: the last MR had no fresh key, so more should take turns
 *
 * Context: Process; may sleep for memory, and briefly at one of the pool's limits.
 * Return: a used and held MR; or an ERR_PTR, which is -EAGAIN at the limit.
 */
struct rds_ib_mr *rds_ib_pool_get(struct rds_ib_shard *shard, unsigned int nr_pages,
				  bool wants_new)
{
	struct rds_ib_pool *pool = shard->pool;
	bool crowded = rds_ib_pool_has_too_much_stale(pool);
	unsigned long deadline = jiffies + LIMIT_WAIT;
	struct rds_ib_mr *mr;

	if (wants_new && READ_ONCE(pool->nr_clean) < pool->spares)
		rds_ib_pool_grow(pool);
	for (;; crowded = true) {
		if (crowded)
			rds_ib_pool_make_room(pool);
		mr = rds_ib_pool_try_get(shard, nr_pages);
		if (!IS_ERR(mr) || (crowded && mr == ERR_PTR(-ENOMEM)))
			return mr;
		if (mr == ERR_PTR(-ENOMEM))
			rds_ib_pool_take_from_other(pool);
		else if (crowded && !rds_ib_pool_await_room(pool, deadline))
			break;
	}
	rds_ib_pool_count(pool, pool_depleted);
	return ERR_PTR(-EAGAIN);
}

/* Context: Process. Takes the pool's lock and its shards'. */
void rds_ib_pool_get_info(struct rds_ib_pool *pool, struct rds_ib_pool_info *info)
{
	struct rds_ib_shard *shard;

	spin_lock(&pool->lock);
	*info = (struct rds_ib_pool_info){
		.total = pool->total,
		.counts[RDS_IB_MR_CLEAN] = pool->nr_clean,
		.counts[RDS_IB_MR_DROP] = pool->nr_drop,
	};
	rds_ib_for_each_shard(shard, pool) {
		spin_lock_bh(&shard->lock);
		for (int state = 0; state < RDS_IB_SHARD_STATES; state++)
			info->counts[state] += shard->counts[state];
		info->pinned += shard->pinned;
		info->stale += shard->stale;
		spin_unlock_bh(&shard->lock);
	}
	spin_unlock(&pool->lock);
}

/* Set up an empty pool for at most @limit regions of up to @bytes. Context: Any. */
void rds_ib_pool_init(struct rds_ib_device *dev, enum rds_ib_pool_id id, u32 limit, u32 bytes)
{
	struct rds_ib_pool *pool = rds_ib_pool(dev, id);
	struct rds_ib_shard *shard;

	pool->dev = dev;
	pool->id = id;
	pool->limit = limit;
	pool->spares = RDS_IB_ROTATION;
	/* A region that does not start with a page needs one more. */
	pool->max_pages = min(DIV_ROUND_UP(bytes, dev->caps.page_size) + 1, dev->caps.mr_pages);
	pool->max_pinned = DIV_ROUND_UP(bytes, PAGE_SIZE) + 1;
	init_waitqueue_head(&pool->wait);
	spin_lock_init(&pool->lock);
	INIT_LIST_HEAD(&pool->clean);
	INIT_LIST_HEAD(&pool->drop);
	mutex_init(&pool->drop_lock);
	INIT_WORK(&pool->drop_work, rds_ib_pool_drop_worker);
	INIT_WORK(&pool->refill_work, rds_ib_pool_refill_worker);
	INIT_DELAYED_WORK(&pool->trim_work, rds_ib_pool_trim_worker);
	rds_ib_for_each_shard(shard, pool)
		rds_ib_shard_init(shard, pool);
}

/* Destroy every MR, held or not, once the device has no users left. Context: Process; sleeps. */
void rds_ib_pool_close(struct rds_ib_pool *pool)
{
	struct rds_ib_shard *shard;

	rds_ib_for_each_shard(shard, pool)
		rds_ib_shard_close(shard);
	spin_lock(&pool->lock);
	pool->closed = true;
	rds_ib_pool_collect_all(pool);
	/* The rest are mere entries, which their sockets free. */
	rds_ib_pool_count_lent(pool, -(long)pool->lent);
	rds_ib_pool_drop_clean(pool, U32_MAX);
	spin_unlock(&pool->lock);
	cancel_work_sync(&pool->refill_work);
	cancel_delayed_work_sync(&pool->trim_work);
	cancel_work_sync(&pool->drop_work);
	rds_ib_pool_destroy_dropped(pool);
}
