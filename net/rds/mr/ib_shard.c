// SPDX-License-Identifier: GPL-2.0
/*
 * One shard of a pool: which of its MRs is in which state, and its flush worker.
 *
 * Every change of a lent MR's state is made here, under the shard's lock. A released MR waits
 * on the free list for a short grace, so that one chain can invalidate many. The flush worker
 * posts that chain when the grace is over. So does anyone who needs a key dead now, or who
 * finds the pool at its limit. They take turns by the flush lock, which each drops after every
 * batch, so that nobody waits for all of another's work.
 *
 * Shards share no lock and no QP, so they invalidate and unpin side by side.
 */
#include "ib_mr_priv.h"

/* A flush gives its spent MRs back to the pool when there are so many. */
#define MOST_SPENT	256

static struct rds_ib_mr *rds_ib_shard_first(struct rds_ib_shard *shard, enum rds_ib_mr_state state)
{
	lockdep_assert_held(&shard->lock);
	return list_first_entry_or_null(&shard->lists[state], struct rds_ib_mr, node);
}

static void rds_ib_shard_move(struct rds_ib_mr *mr, enum rds_ib_mr_state state)
{
	struct rds_ib_shard *shard = mr->shard;

	lockdep_assert_held(&shard->lock);
	shard->counts[mr->state]--;
	shard->counts[state]++;
	mr->state = state;
	list_move_tail(&mr->node, &shard->lists[state]);
}

/* Have the flush worker run at @when, unless it is to run sooner. */
static void rds_ib_shard_schedule_flush(struct rds_ib_shard *shard, unsigned long when)
{
	unsigned long now = jiffies;

	lockdep_assert_held(&shard->lock);
	if (shard->closed ||
	    (delayed_work_pending(&shard->flush_work) && !time_before(when, shard->flush_at)))
		return;
	shard->flush_at = when;
	mod_delayed_work(rds_ib_wq, &shard->flush_work, time_after(when, now) ? when - now : 0);
}

/* Find the list for an MR that has neither a live key nor pages. */
static void rds_ib_shard_recycle(struct rds_ib_mr *mr)
{
	rds_ib_shard_move(mr, mr->handed_out ? RDS_IB_MR_REVOKED : RDS_IB_MR_SPENT);
}

/* Account for a dying MR that has lost its key and its pages, and move its waiters to @woken. */
static void rds_ib_shard_note_dead(struct rds_ib_mr *mr, struct list_head *woken)
{
	mr->shard->stale -= mr->nr_pages;
	mr->shard->pinned -= mr->nr_pages;
	mr->nr_pages = 0;
	list_splice_tail_init(&mr->waiters, woken);
	rds_ib_shard_recycle(mr);
}

/* The waiters deliver messages, which takes the shard's lock again. */
static void rds_ib_shard_unlock_and_wake(struct rds_ib_shard *shard, struct list_head *woken)
	__releases(&shard->lock)
{
	struct rds_ib_waiter *waiter, *next;

	rcu_read_lock();
	spin_unlock_bh(&shard->lock);
	rds_ib_pool_wake(shard->pool);
	list_for_each_entry_safe(waiter, next, woken, node) {
		list_del(&waiter->node);
		waiter->wake(waiter);
	}
	rcu_read_unlock();
}

/* Return the time at which the grace of a free MR is over. */
static unsigned long rds_ib_shard_grace_end(const struct rds_ib_mr *mr)
{
	if (!mr->release || mr->shard->stale * rds_ib_nr_shards() > RDS_IB_MOST_STALE / 2)
		return mr->released_at;
	return mr->released_at + msecs_to_jiffies(READ_ONCE(rds_ib_config.mr_grace_ms));
}

/* Move a chain's worth of free MRs to the dying list. Return false if there were none. */
static bool rds_ib_shard_start_batch(struct rds_ib_shard *shard, u64 last, bool also_due)
{
	struct rds_ib_mr *mr;
	u32 taken = 0;

	spin_lock_bh(&shard->lock);
	while (taken < rds_ib_loopback_depth(shard->pool->dev) &&
	       (mr = rds_ib_shard_first(shard, RDS_IB_MR_FREE))) {
		unsigned long due = rds_ib_shard_grace_end(mr);

		if (mr->release > last && (!also_due || time_before(jiffies, due))) {
			rds_ib_shard_schedule_flush(shard, due);
			break;
		}
		rds_ib_shard_move(mr, RDS_IB_MR_DYING);
		taken++;
	}
	spin_unlock_bh(&shard->lock);
	return taken;
}

static void rds_ib_shard_end_batch(struct rds_ib_shard *shard)
{
	struct rds_ib_mr *mr;
	LIST_HEAD(woken);

	spin_lock_bh(&shard->lock);
	while ((mr = rds_ib_shard_first(shard, RDS_IB_MR_DYING)))
		rds_ib_shard_note_dead(mr, &woken);
	rds_ib_shard_unlock_and_wake(shard, &woken);
}

/*
 * Kill the keys of the releases up to the number @last, and with @also_due of those whose
 * grace is over. Even if there are none, this waits for a batch that another has begun.
 */
static void rds_ib_shard_kill_batches(struct rds_ib_shard *shard, u64 last, bool also_due)
{
	bool more;

	do {
		mutex_lock(&shard->flush_lock);
		more = rds_ib_shard_start_batch(shard, last, also_due);
		if (more) {
			rds_ib_pool_count(shard->pool, pool_flush);
			rds_ib_mr_kill_batch(&shard->lists[RDS_IB_MR_DYING]);
			rds_ib_shard_end_batch(shard);
		}
		mutex_unlock(&shard->flush_lock);
		if (READ_ONCE(shard->counts[RDS_IB_MR_SPENT]) >= MOST_SPENT)
			rds_ib_pool_collect(shard);
		cond_resched();
	} while (more);
}

/* Tell whether a release up to the number @last is still in rds_ib_shard_kill_alone()'s hands. */
static bool rds_ib_shard_is_killing_alone(struct rds_ib_shard *shard, u64 last)
{
	struct rds_ib_mr *mr;
	bool killing;

	spin_lock_bh(&shard->lock);
	mr = rds_ib_shard_first(shard, RDS_IB_MR_DYING_ALONE);
	killing = mr && mr->release <= last;
	spin_unlock_bh(&shard->lock);
	return killing;
}

/* Return the number of the latest release, once none up to it is dying alone. */
static u64 rds_ib_shard_await_lone_kills(struct rds_ib_shard *shard)
{
	bool any;
	u64 last;

	spin_lock_bh(&shard->lock);
	last = shard->releases;
	any = shard->counts[RDS_IB_MR_DYING_ALONE];
	spin_unlock_bh(&shard->lock);
	if (any)
		wait_event(shard->pool->wait, !rds_ib_shard_is_killing_alone(shard, last));
	return last;
}

/**
 * rds_ib_shard_flush - kill the keys of all MRs released so far, and unpin their pages
 * @shard: the shard, whose device's kref the caller holds
 *
 * Context: Process; sleeps.
 */
void rds_ib_shard_flush(struct rds_ib_shard *shard)
{
	might_sleep();
	/* Every close of a socket comes here, and most find nothing. */
	if (READ_ONCE(shard->stale))
		rds_ib_shard_kill_batches(shard, rds_ib_shard_await_lone_kills(shard), false);
}

/* Do the same, but only for the MRs that were released without a grace. */
void rds_ib_shard_flush_urgent(struct rds_ib_shard *shard)
{
	rds_ib_count(mr_sleeps);
	rds_ib_shard_await_lone_kills(shard);
	rds_ib_shard_kill_batches(shard, 0, false);
}

static void rds_ib_shard_flush_worker(struct work_struct *work)
{
	struct rds_ib_shard *shard = container_of(work, struct rds_ib_shard, flush_work.work);

	rds_ib_shard_kill_batches(shard, 0, true);
}

/* Take over a list of clean MRs. Context: The pool's lock is held. */
void rds_ib_shard_stock(struct rds_ib_shard *shard, struct list_head *mrs)
{
	struct rds_ib_mr *mr;

	spin_lock_bh(&shard->lock);
	list_for_each_entry(mr, mrs, node) {
		mr->shard = shard;
		mr->state = RDS_IB_MR_READY;
		shard->counts[RDS_IB_MR_READY]++;
	}
	list_splice_tail(mrs, &shard->lists[RDS_IB_MR_READY]);
	spin_unlock_bh(&shard->lock);
}

/* Move all MRs of a @state, ready or spent, to the end of @mrs. Context: As above. */
void rds_ib_shard_yield(struct rds_ib_shard *shard, enum rds_ib_mr_state state,
			struct list_head *mrs)
{
	spin_lock_bh(&shard->lock);
	list_splice_tail_init(&shard->lists[state], mrs);
	shard->counts[state] = 0;
	spin_unlock_bh(&shard->lock);
}

/* Return a ready MR, now used and held, for @nr_pages pinned pages; or NULL. Context: Process. */
struct rds_ib_mr *rds_ib_shard_get(struct rds_ib_shard *shard, unsigned int nr_pages)
{
	struct rds_ib_mr *mr;

	spin_lock_bh(&shard->lock);
	mr = rds_ib_shard_first(shard, RDS_IB_MR_READY);
	if (mr) {
		rds_ib_shard_move(mr, RDS_IB_MR_USED);
		mr->handed_out = true;
		mr->nr_pages = nr_pages;
		shard->pinned += nr_pages;
		if (mr->ops)
			rds_ib_pool_count(shard->pool, reused);
	}
	spin_unlock_bh(&shard->lock);
	return mr;
}

/* Give back an MR from rds_ib_shard_get() that has no live key and no pages. Context: Process. */
void rds_ib_shard_unget(struct rds_ib_mr *mr)
{
	struct rds_ib_shard *shard = mr->shard;

	spin_lock_bh(&shard->lock);
	shard->pinned -= mr->nr_pages;
	mr->nr_pages = 0;
	mr->handed_out = false;
	rds_ib_shard_recycle(mr);
	rds_ib_pool_wake(shard->pool);
	spin_unlock_bh(&shard->lock);
}

/* Move a used MR to the free list. */
static void rds_ib_shard_release(struct rds_ib_mr *mr)
{
	struct rds_ib_shard *shard = mr->shard;

	rds_ib_mr_trace(release, mr);
	rds_ib_shard_move(mr, RDS_IB_MR_FREE);
	mr->release = ++shard->releases;
	mr->released_at = jiffies;
	shard->stale += mr->nr_pages;
	rds_ib_pool_wake(shard->pool);
}

static void rds_ib_shard_revoke_locked(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	struct rds_ib_shard *shard = mr->shard;

	if (mr->state == RDS_IB_MR_USED)
		rds_ib_shard_release(mr);
	if (mr->state != RDS_IB_MR_FREE)
		return;
	if (deadline != RDS_IB_MR_AFTER_GRACE) {
		mr->release = 0;
		list_move(&mr->node, &shard->lists[RDS_IB_MR_FREE]);
	}
	if (deadline != RDS_IB_MR_BY_CALLER)
		rds_ib_shard_schedule_flush(shard, rds_ib_shard_grace_end(mr));
}

/* Have the key of a held MR killed. Context: Process or softirq. Takes the shard's lock. */
void rds_ib_shard_revoke(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	spin_lock_bh(&mr->shard->lock);
	rds_ib_shard_revoke_locked(mr, deadline);
	spin_unlock_bh(&mr->shard->lock);
}

/**
 * rds_ib_shard_put - take back an MR that its holder has finished with
 * @mr: a held MR, in any state; it passes to the pool
 * @deadline: for its key, if that is alive. The pages stay pinned until the key is dead.
 *
 * Context: Process or softirq. Takes the shard's lock.
 */
void rds_ib_shard_put(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	struct rds_ib_shard *shard = mr->shard;
	bool orphan;

	spin_lock_bh(&shard->lock);
	mr->handed_out = false;
	orphan = shard->closed;
	if (orphan)
		list_del(&mr->node);
	else if (mr->state == RDS_IB_MR_REVOKED)
		rds_ib_shard_recycle(mr);
	else
		rds_ib_shard_revoke_locked(mr, deadline);
	rds_ib_pool_wake(shard->pool);
	spin_unlock_bh(&shard->lock);
	if (orphan)
		rds_ib_pool_free_entry(mr);
}

static void rds_ib_shard_kill_alone_done(struct rds_ib_loopback_req *req, int err)
{
	struct rds_ib_mr *mr = container_of(req, struct rds_ib_mr, req);
	bool finished = rds_ib_mr_finish_kill(mr, err);
	struct rds_ib_shard *shard = mr->shard;
	LIST_HEAD(woken);

	spin_lock_bh(&shard->lock);
	if (finished) {
		rds_ib_shard_note_dead(mr, &woken);
	} else {
		rds_ib_shard_move(mr, RDS_IB_MR_FREE);
		rds_ib_shard_revoke_locked(mr, RDS_IB_MR_AT_ONCE);
	}
	rds_ib_shard_unlock_and_wake(shard, &woken);
}

/**
 * rds_ib_shard_kill_alone - kill one key now, without sleeping
 * @mr: a held MR, in any state
 * @waiter: is woken when the key is dead and the pages are unpinned, unless they are already
 *
 * The LOCAL_INV is posted here and finished by its completion. If any step of that would
 * have to sleep, the flush worker takes over.
 *
 * Context: Softirq, or BHs off. Takes the shard's lock.
 * Return: true if the key is dead already.
 */
bool rds_ib_shard_kill_alone(struct rds_ib_mr *mr, struct rds_ib_waiter *waiter)
{
	struct rds_ib_shard *shard = mr->shard;
	bool dead;

	spin_lock(&shard->lock);
	dead = mr->state == RDS_IB_MR_REVOKED;
	if (!dead)
		list_add_tail(&waiter->node, &mr->waiters);
	if (mr->state == RDS_IB_MR_USED) {
		rds_ib_shard_release(mr);
		if (rds_ib_mr_start_kill(mr, rds_ib_shard_kill_alone_done))
			rds_ib_shard_move(mr, RDS_IB_MR_DYING_ALONE);
	}
	rds_ib_shard_revoke_locked(mr, RDS_IB_MR_AT_ONCE);
	spin_unlock(&shard->lock);
	return dead;
}

/* Set up a zeroed shard of @pool. Context: Any. */
void rds_ib_shard_init(struct rds_ib_shard *shard, struct rds_ib_pool *pool)
{
	shard->pool = pool;
	shard->index = shard - pool->shards;
	spin_lock_init(&shard->lock);
	for (int state = 0; state < RDS_IB_SHARD_STATES; state++)
		INIT_LIST_HEAD(&shard->lists[state]);
	mutex_init(&shard->flush_lock);
	INIT_DELAYED_WORK(&shard->flush_work, rds_ib_shard_flush_worker);
	INIT_LIST_HEAD(&shard->retained.mrs);
}

static bool rds_ib_shard_release_one(struct rds_ib_shard *shard)
{
	struct rds_ib_mr *mr;

	spin_lock_bh(&shard->lock);
	mr = rds_ib_shard_first(shard, RDS_IB_MR_USED);
	if (mr)
		rds_ib_shard_release(mr);
	spin_unlock_bh(&shard->lock);
	return mr;
}

/* Those that sockets hold keep only their entries, which rds_ib_shard_put() frees. */
static void rds_ib_shard_destroy_revoked(struct rds_ib_shard *shard)
{
	struct rds_ib_mr *mr;
	LIST_HEAD(woken);

	mutex_lock(&shard->flush_lock);
	/* On the dying list rds_ib_shard_put() leaves an MR where it is. */
	spin_lock_bh(&shard->lock);
	while ((mr = rds_ib_shard_first(shard, RDS_IB_MR_REVOKED)))
		rds_ib_shard_move(mr, RDS_IB_MR_DYING);
	spin_unlock_bh(&shard->lock);
	list_for_each_entry(mr, &shard->lists[RDS_IB_MR_DYING], node) {
		rds_ib_mr_destroy(mr);
		cond_resched();
	}

	spin_lock_bh(&shard->lock);
	shard->closed = true;
	while ((mr = rds_ib_shard_first(shard, RDS_IB_MR_DYING)))
		rds_ib_shard_note_dead(mr, &woken);
	rds_ib_shard_unlock_and_wake(shard, &woken);
	mutex_unlock(&shard->flush_lock);
}

/*
 * Kill every key, held or not, once the device has no users left. The ready and spent MRs
 * remain for the pool to collect. Context: Process; sleeps.
 */
void rds_ib_shard_close(struct rds_ib_shard *shard)
{
	while (rds_ib_shard_release_one(shard))
		cond_resched();
	rds_ib_shard_flush(shard);
	rds_ib_shard_destroy_revoked(shard);
	cancel_delayed_work_sync(&shard->flush_work);
}
