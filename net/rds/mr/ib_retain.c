// SPDX-License-Identifier: GPL-2.0
/*
 * Retaining a key for a READ that a stock peer may have to retry.
 *
 * Unless its program asks for a fence, stock sends a message right behind a READ.
 * That message ends a use-once key, or has our program free its key. If a response
 * was lost, the peer's device then asks again with a key that is dead.
 *
 * Nothing tells when such a READ has completed, or that the operation was a READ at
 * all. So each key that stock has used is retained until no retry can come: the peer's
 * send queue has turned over, its retries have run out, or the QP is gone.
 * RDS_RDMA_INVALIDATE and a close still end a key at once, and the oldest give way
 * when keys or memory are short.
 */
#include <net/sock.h>

#include "ib_mr_priv.h"

/* This is the size of stock's send queue. It cannot post more behind an unfinished READ. */
#define PEER_QUEUE	256
/* This is twice what seven retries take with the CM's timeout on RoCE. */
#define RETRY_TIME	(8 * HZ)
/* A pool retains at most these fractions of its keys, and of the host's memory. */
#define POOL_FRACTION	4
#define MEMORY_FRACTION	32

/* Each guards the retained MRs of all shards with its index. The lock is taken with BHs off. */
static struct rds_ib_retainer {
	spinlock_t lock;	/* see above */
	struct list_head lists;	/* each struct rds_ib_retained_list that has keys */
} ____cacheline_aligned retainers[RDS_IB_MAX_SHARDS];

/* Context: Module init. */
void rds_ib_retain_init(void)
{
	for (u32 index = 0; index < RDS_IB_MAX_SHARDS; index++) {
		spin_lock_init(&retainers[index].lock);
		INIT_LIST_HEAD(&retainers[index].lists);
	}
}

static struct rds_ib_mr *rds_ib_retain_oldest(struct rds_ib_retained_list *list)
{
	return list_first_entry_or_null(&list->mrs, struct rds_ib_mr, retained_node);
}

static struct rds_ib_mr *rds_ib_retain_oldest_of_shard(struct rds_ib_shard *shard)
{
	return list_first_entry_or_null(&shard->retained.mrs, struct rds_ib_mr,
					retained_shard_node);
}

/* Add an MR that has just joined or left its two lists to the sums, or take it off. */
static void rds_ib_retain_account(struct rds_ib_mr *mr, long sign)
{
	struct rds_ib_shard *shard = mr->shard;
	struct rds_ib_mr *oldest;

	WRITE_ONCE(shard->retained.keys, shard->retained.keys + sign);
	WRITE_ONCE(shard->retained.pages, shard->retained.pages + sign * mr->owned_pages);
	oldest = rds_ib_retain_oldest_of_shard(shard);
	if (oldest)
		WRITE_ONCE(shard->retained.oldest_at, oldest->retained_at);
	oldest = rds_ib_retain_oldest(mr->retained);
	if (oldest)
		WRITE_ONCE(mr->retained->oldest_frame, oldest->retained_frame);
}

static void rds_ib_retain_unlink(struct rds_ib_mr *mr)
{
	list_del(&mr->retained_node);
	if (list_empty(&mr->retained->mrs))
		list_del(&mr->retained->node);
	list_del(&mr->retained_shard_node);
	rds_ib_retain_account(mr, -1);
	mr->retained = NULL;
}

static void rds_ib_retain_end(struct rds_ib_mr *mr)
{
	lockdep_assert_held(&retainers[mr->shard->index].lock);
	rds_ib_retain_unlink(mr);
	/* Someone else may hold the MR too, so the put alone might not end the key. */
	if (mr->use_once || mr->freed)
		rds_ib_shard_revoke(mr, RDS_IB_MR_AFTER_GRACE);
	rds_ib_mr_unhold(mr);
}

/* End a QP's keys that were last used at least @age jiffies ago. Return whether any are left. */
static bool rds_ib_retain_expire(struct rds_ib_retained *retained, unsigned long age)
{
	struct rds_ib_mr *mr;
	bool left = false;

	for (u32 index = 0; index < rds_ib_nr_shards(); index++) {
		spin_lock_bh(&retainers[index].lock);
		while ((mr = rds_ib_retain_oldest(&retained->shards[index])) &&
		       time_after_eq(jiffies, mr->retained_at + age))
			rds_ib_retain_end(mr);
		left |= !!mr;
		spin_unlock_bh(&retainers[index].lock);
	}
	return left;
}

static void rds_ib_retain_worker(struct work_struct *work)
{
	struct rds_ib_retained *retained = container_of(work, typeof(*retained), expiry.work);

	if (rds_ib_retain_expire(retained, RETRY_TIME))
		queue_delayed_work(rds_ib_wq, &retained->expiry, HZ);
}

/* Set up an endpoint's lists, empty. Context: Any. */
void rds_ib_retained_init(struct rds_ib_retained *retained)
{
	for (u32 index = 0; index < rds_ib_nr_shards(); index++)
		INIT_LIST_HEAD(&retained->shards[index].mrs);
	INIT_DELAYED_WORK(&retained->expiry, rds_ib_retain_worker);
}

/* Let all its keys go. Context: Process, once the QP and its CQ are gone; sleeps. */
void rds_ib_retained_exit(struct rds_ib_retained *retained)
{
	cancel_delayed_work_sync(&retained->expiry);
	rds_ib_retain_expire(retained, 0);
}

static void rds_ib_retain_link(struct rds_ib_retained *retained, struct rds_ib_mr *mr, u32 frame)
{
	struct rds_ib_retained_list *list = &retained->shards[mr->shard->index];

	if (list_empty(&list->mrs)) {
		list_add(&list->node, &retainers[mr->shard->index].lists);
		queue_delayed_work(rds_ib_wq, &retained->expiry, HZ);
	}
	list_add_tail(&mr->retained_node, &list->mrs);
	mr->retained = list;
	mr->retained_frame = frame;
	mr->retained_at = jiffies;
	list_add_tail(&mr->retained_shard_node, &mr->shard->retained.mrs);
	rds_ib_retain_account(mr, 1);
}

/* End the keys that the peer's send queue has gone past by @frame. */
static void rds_ib_retain_turn_over(struct rds_ib_retained *retained, u32 frame)
{
	for (u32 index = 0; index < rds_ib_nr_shards(); index++) {
		struct rds_ib_retained_list *list = &retained->shards[index];
		struct rds_ib_mr *mr;

		if (list_empty(&list->mrs) || frame - READ_ONCE(list->oldest_frame) <= PEER_QUEUE)
			continue;
		spin_lock(&retainers[index].lock);
		while ((mr = rds_ib_retain_oldest(list)) && frame - mr->retained_frame > PEER_QUEUE)
			rds_ib_retain_end(mr);
		spin_unlock(&retainers[index].lock);
	}
}

/* If a pool retains too much, return the shard with the oldest key. Otherwise return NULL. */
static struct rds_ib_shard *rds_ib_retain_find_excess(struct rds_ib_pool *pool)
{
	unsigned long pages = 0, most_pages = totalram_pages() / MEMORY_FRACTION;
	u32 keys = 0, most_keys = pool->limit / POOL_FRACTION;
	struct rds_ib_shard *shard, *oldest = NULL;

	if (READ_ONCE(pool->lent) <= most_keys && rds_ib_pool_most_pinned(pool) <= most_pages)
		return NULL;
	rds_ib_for_each_shard(shard, pool) {
		if (!READ_ONCE(shard->retained.keys))
			continue;
		keys += READ_ONCE(shard->retained.keys);
		pages += READ_ONCE(shard->retained.pages);
		if (!oldest || time_before(READ_ONCE(shard->retained.oldest_at),
					   READ_ONCE(oldest->retained.oldest_at)))
			oldest = shard;
	}
	return keys > most_keys || pages > most_pages ? oldest : NULL;
}

/**
 * rds_ib_retain - put off the end of a key that a stock peer has just used
 * @retained: of the QP on which it did
 * @mr: the key's MR, which the caller holds
 * @frame: how many frames that QP has brought
 *
 * Context: Under rx->lock. Takes retain locks and shards' locks.
 */
void rds_ib_retain(struct rds_ib_retained *retained, struct rds_ib_mr *mr, u32 frame)
{
	struct rds_ib_shard *shard = mr->shard;
	struct rds_ib_mr *old;

	spin_lock(&retainers[shard->index].lock);
	if (mr->retained)
		rds_ib_retain_unlink(mr);
	else
		refcount_inc(&mr->holds);
	rds_ib_retain_link(retained, mr, frame);
	/* A close may have looked for it already. */
	if (sock_flag(mr->sk, SOCK_DEAD))
		rds_ib_retain_end(mr);
	spin_unlock(&retainers[shard->index].lock);

	rds_ib_retain_turn_over(retained, frame);
	while ((shard = rds_ib_retain_find_excess(mr->pool))) {
		spin_lock(&retainers[shard->index].lock);
		old = rds_ib_retain_oldest_of_shard(shard);
		if (old)
			rds_ib_retain_end(old);
		spin_unlock(&retainers[shard->index].lock);
	}
}

static bool rds_ib_retain_evict_from(struct rds_ib_shard *shard, const struct rds_ib_owner *owner)
{
	struct rds_ib_mr *mr;
	bool found = false;

	spin_lock_bh(&retainers[shard->index].lock);
	list_for_each_entry(mr, &shard->retained.mrs, retained_shard_node) {
		found = mr->freed && mr->owner == owner;
		if (found) {
			rds_ib_retain_end(mr);
			break;
		}
	}
	spin_unlock_bh(&retainers[shard->index].lock);
	return found;
}

/**
 * rds_ib_retain_evict - stop retaining an old key of a user's, so that it can register another
 * @pool: a pool, of whose device the caller is a user
 * @owner: that user
 *
 * Context: Process. Takes retain locks and a shard's lock.
 * Return: false if the pool retains none that the user has finished with.
 */
bool rds_ib_retain_evict(struct rds_ib_pool *pool, const struct rds_ib_owner *owner)
{
	struct rds_ib_shard *shard;

	rds_ib_for_each_shard(shard, pool)
		if (rds_ib_retain_evict_from(shard, owner))
			return true;
	return false;
}

/**
 * rds_ib_retain_note_free - end the key of a region that has been freed, unless it is retained
 * @mr: the MR, which the caller holds
 * @deadline: for the key; only a key with a grace can stay retained
 *
 * Context: Process or softirq. Takes a retain lock and the shard's lock.
 */
void rds_ib_retain_note_free(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	struct rds_ib_retainer *retainer = &retainers[mr->shard->index];

	spin_lock_bh(&retainer->lock);
	mr->freed = true;
	if (deadline != RDS_IB_MR_AFTER_GRACE && mr->retained)
		rds_ib_retain_end(mr);
	if (!mr->retained)
		rds_ib_shard_revoke(mr, deadline);
	spin_unlock_bh(&retainer->lock);
}

/**
 * rds_ib_retain_flush - stop retaining the keys that a close or a flush must kill
 *
 * Those are the keys of closed sockets, and the ones that a program has freed itself.
 *
 * Context: Process. Takes retain locks and shards' locks.
 */
void rds_ib_retain_flush(void)
{
	struct rds_ib_retained_list *list, *next_list;
	struct rds_ib_mr *mr, *next;

	for (u32 index = 0; index < rds_ib_nr_shards(); index++) {
		spin_lock_bh(&retainers[index].lock);
		list_for_each_entry_safe(list, next_list, &retainers[index].lists, node)
			list_for_each_entry_safe(mr, next, &list->mrs, retained_node)
				if (sock_flag(mr->sk, SOCK_DEAD) || (mr->freed && !mr->use_once))
					rds_ib_retain_end(mr);
		spin_unlock_bh(&retainers[index].lock);
	}
}
