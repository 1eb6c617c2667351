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

/* This guards all lists of retained keys. It is taken with BHs off. */
static DEFINE_SPINLOCK(retain_lock);
static LIST_HEAD(all_retained);

static void rds_ib_retain_unlink(struct rds_ib_mr *mr)
{
	list_del(&mr->retained_node);
	if (list_empty(&mr->retained->mrs))
		list_del(&mr->retained->node);
	mr->retained = NULL;
	list_del(&mr->retained_pool_node);
	mr->pool->retained.keys--;
	mr->pool->retained.pages -= mr->owned_pages;
}

static void rds_ib_retain_end(struct rds_ib_mr *mr)
{
	lockdep_assert_held(&retain_lock);
	rds_ib_retain_unlink(mr);
	/* Someone else may hold the MR too, so the put alone might not end the key. */
	if (mr->use_once || mr->freed)
		rds_ib_pool_revoke(mr, RDS_IB_MR_AFTER_GRACE);
	rds_ib_mr_unhold(mr);
}

static struct rds_ib_mr *rds_ib_retain_oldest(struct rds_ib_retained *retained)
{
	return list_first_entry_or_null(&retained->mrs, struct rds_ib_mr, retained_node);
}

static void rds_ib_retain_worker(struct work_struct *work)
{
	struct rds_ib_retained *retained = container_of(work, typeof(*retained), expiry.work);
	struct rds_ib_mr *mr;

	spin_lock_bh(&retain_lock);
	while ((mr = rds_ib_retain_oldest(retained)) &&
	       time_after_eq(jiffies, mr->retained_at + RETRY_TIME))
		rds_ib_retain_end(mr);
	if (mr)
		queue_delayed_work(rds_ib_wq, &retained->expiry, HZ);
	spin_unlock_bh(&retain_lock);
}

/* Set up an endpoint's list, empty. Context: Any. */
void rds_ib_retained_init(struct rds_ib_retained *retained)
{
	INIT_LIST_HEAD(&retained->mrs);
	INIT_DELAYED_WORK(&retained->expiry, rds_ib_retain_worker);
}

/* Let all its keys go. Context: Process, once the QP and its CQ are gone; sleeps. */
void rds_ib_retained_exit(struct rds_ib_retained *retained)
{
	struct rds_ib_mr *mr;

	spin_lock_bh(&retain_lock);
	while ((mr = rds_ib_retain_oldest(retained)))
		rds_ib_retain_end(mr);
	spin_unlock_bh(&retain_lock);
	cancel_delayed_work_sync(&retained->expiry);
}

static void rds_ib_retain_link(struct rds_ib_retained *retained, struct rds_ib_mr *mr, u32 frame)
{
	if (list_empty(&retained->mrs)) {
		list_add(&retained->node, &all_retained);
		queue_delayed_work(rds_ib_wq, &retained->expiry, RETRY_TIME);
	}
	list_add_tail(&mr->retained_node, &retained->mrs);
	mr->retained = retained;
	mr->retained_frame = frame;
	mr->retained_at = jiffies;
	list_add_tail(&mr->retained_pool_node, &mr->pool->retained.mrs);
	mr->pool->retained.keys++;
	mr->pool->retained.pages += mr->owned_pages;
}

static bool rds_ib_retain_is_over_limit(const struct rds_ib_pool *pool)
{
	return pool->retained.keys > pool->limit / POOL_FRACTION ||
	       pool->retained.pages > totalram_pages() / MEMORY_FRACTION;
}

/**
 * rds_ib_retain - put off the end of a key that a stock peer has just used
 * @retained: of the QP on which it did
 * @mr: the key's MR, which the caller holds
 * @frame: how many frames that QP has brought
 *
 * Context: Under rx->lock. Takes the retain lock, the owner lock and pools' locks.
 */
void rds_ib_retain(struct rds_ib_retained *retained, struct rds_ib_mr *mr, u32 frame)
{
	struct rds_ib_pool *pool = mr->pool;
	struct rds_ib_mr *old;

	spin_lock_bh(&retain_lock);
	if (mr->retained)
		rds_ib_retain_unlink(mr);
	else
		refcount_inc(&mr->holds);
	rds_ib_retain_link(retained, mr, frame);
	/* A close may have looked for it already. */
	if (sock_flag(mr->sk, SOCK_DEAD))
		rds_ib_retain_end(mr);
	while ((old = rds_ib_retain_oldest(retained)) && frame - old->retained_frame > PEER_QUEUE)
		rds_ib_retain_end(old);
	while (rds_ib_retain_is_over_limit(pool))
		rds_ib_retain_end(list_first_entry(&pool->retained.mrs, struct rds_ib_mr,
						   retained_pool_node));
	spin_unlock_bh(&retain_lock);
}

/**
 * rds_ib_retain_evict - stop retaining a user's oldest key, so that it can register another
 * @pool: a pool, of whose device the caller is a user
 * @sk: a socket of that user
 *
 * Context: Process. Takes the retain lock, the owner lock and the pool's.
 * Return: false if the pool retains none that the user has finished with.
 */
bool rds_ib_retain_evict(struct rds_ib_pool *pool, const struct sock *sk)
{
	struct rds_ib_mr *mr;
	bool found = false;

	spin_lock_bh(&retain_lock);
	list_for_each_entry(mr, &pool->retained.mrs, retained_pool_node) {
		found = mr->freed && uid_eq(READ_ONCE(mr->sk->sk_uid), READ_ONCE(sk->sk_uid));
		if (found) {
			rds_ib_retain_end(mr);
			break;
		}
	}
	spin_unlock_bh(&retain_lock);
	return found;
}

/**
 * rds_ib_retain_note_free - end the key of a region that has been freed, unless it is retained
 * @mr: the MR, which the caller holds
 * @deadline: for the key; only a key with a grace can stay retained
 *
 * Context: Process or softirq. Takes the retain lock, the owner lock and the pool's.
 */
void rds_ib_retain_note_free(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	spin_lock_bh(&retain_lock);
	mr->freed = true;
	if (deadline != RDS_IB_MR_AFTER_GRACE && mr->retained)
		rds_ib_retain_end(mr);
	if (!mr->retained)
		rds_ib_pool_revoke(mr, deadline);
	spin_unlock_bh(&retain_lock);
}

/**
 * rds_ib_retain_flush - stop retaining the keys that a close or a flush must kill
 *
 * Those are the keys of closed sockets, and the ones that a program has freed itself.
 *
 * Context: Process. Takes the retain lock, the owner lock and pools' locks.
 */
void rds_ib_retain_flush(void)
{
	struct rds_ib_retained *retained, *next_retained;
	struct rds_ib_mr *mr, *next;

	spin_lock_bh(&retain_lock);
	list_for_each_entry_safe(retained, next_retained, &all_retained, node)
		list_for_each_entry_safe(mr, next, &retained->mrs, retained_node)
			if (sock_flag(mr->sk, SOCK_DEAD) || (mr->freed && !mr->use_once))
				rds_ib_retain_end(mr);
	spin_unlock_bh(&retain_lock);
}
