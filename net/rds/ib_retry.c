// SPDX-License-Identifier: GPL-2.0
/*
 * Keeping a key alive for a READ that a stock peer may have to retry.
 *
 * Unless its program asks for a fence, stock sends a message right behind a READ.
 * That message ends a use-once key, or has our program free its key. If a response
 * was lost, the peer's device then asks again with a key that is dead.
 *
 * Nothing tells when such a READ has completed, or that the operation was a READ at
 * all. So each key that stock has used is kept until no retry can come: the peer's
 * send queue has turned over, its retries have run out, or the QP is gone.
 * RDS_RDMA_INVALIDATE and a close still end a key at once, and the oldest give way
 * when keys or memory are short.
 */
#include <net/sock.h>

#include "ib_device.h"
#include "ib_owner.h"
#include "ib_retry.h"

/* Stock's default send queue. It cannot post more behind a READ that has not completed. */
#define PEER_QUEUE	256
/* Twice what seven retries take with the CM's timeout on RoCE */
#define RETRY_TIME	(8 * HZ)
/* A pool keeps at most these fractions of its keys, and of the host's memory. */
#define POOL_FRACTION	4
#define MEMORY_FRACTION	32

/* Taken with BHs off, before the owner lock. */
static DEFINE_SPINLOCK(retry_lock);
static LIST_HEAD(all_retries);

static void unlink_locked(struct rds_ib_mr *mr)
{
	list_del(&mr->kept_node);
	if (list_empty(&mr->kept_for->mrs))
		list_del(&mr->kept_for->node);
	mr->kept_for = NULL;
	list_del(&mr->kept_pool_node);
	mr->pool->kept.keys--;
	mr->pool->kept.pages -= mr->owned_pages;
}

static void let_go_locked(struct rds_ib_mr *mr)
{
	lockdep_assert_held(&retry_lock);
	unlink_locked(mr);
	/* Someone else may hold the MR too, so the put alone might not end the key. */
	if (mr->use_once || mr->freed)
		rds_ib_mr_revoke(mr, false);
	rds_ib_owner_put(mr);
}

static struct rds_ib_mr *oldest_locked(struct rds_ib_retries *retries)
{
	return list_first_entry_or_null(&retries->mrs, struct rds_ib_mr, kept_node);
}

static void expire(struct work_struct *work)
{
	struct rds_ib_retries *retries = container_of(work, struct rds_ib_retries, expiry.work);
	struct rds_ib_mr *mr;

	spin_lock_bh(&retry_lock);
	while ((mr = oldest_locked(retries)) && time_after_eq(jiffies, mr->kept_at + RETRY_TIME))
		let_go_locked(mr);
	if (mr)
		queue_delayed_work(rds_ib_wq, &retries->expiry, HZ);
	spin_unlock_bh(&retry_lock);
}

/* Set up an endpoint's list, empty. Context: Any. */
void rds_ib_retries_init(struct rds_ib_retries *retries)
{
	INIT_LIST_HEAD(&retries->mrs);
	INIT_DELAYED_WORK(&retries->expiry, expire);
}

/* Let all its keys go. Context: Process, once the QP and its CQ are gone; sleeps. */
void rds_ib_retries_end(struct rds_ib_retries *retries)
{
	struct rds_ib_mr *mr;

	spin_lock_bh(&retry_lock);
	while ((mr = oldest_locked(retries)))
		let_go_locked(mr);
	spin_unlock_bh(&retry_lock);
	cancel_delayed_work_sync(&retries->expiry);
}

static void link_locked(struct rds_ib_retries *retries, struct rds_ib_mr *mr, u32 frame)
{
	if (list_empty(&retries->mrs)) {
		list_add(&retries->node, &all_retries);
		queue_delayed_work(rds_ib_wq, &retries->expiry, RETRY_TIME);
	}
	list_add_tail(&mr->kept_node, &retries->mrs);
	mr->kept_for = retries;
	mr->kept_frame = frame;
	mr->kept_at = jiffies;
	list_add_tail(&mr->kept_pool_node, &mr->pool->kept.mrs);
	mr->pool->kept.keys++;
	mr->pool->kept.pages += mr->owned_pages;
}

static bool keeps_too_much_locked(const struct rds_ib_pool *pool)
{
	return pool->kept.keys > pool->limit / POOL_FRACTION ||
	       pool->kept.pages > totalram_pages() / MEMORY_FRACTION;
}

/**
 * rds_ib_retry_keep - put off the end of a key that a stock peer has just used
 * @retries: of the QP on which it did
 * @mr: the key's MR, which the caller holds
 * @frame: how many frames that QP has brought
 *
 * Context: A receive completion. Takes the retry lock, the owner lock and pools' locks.
 */
void rds_ib_retry_keep(struct rds_ib_retries *retries, struct rds_ib_mr *mr, u32 frame)
{
	struct rds_ib_pool *pool = mr->pool;
	struct rds_ib_mr *old;

	spin_lock_bh(&retry_lock);
	if (mr->kept_for)
		unlink_locked(mr);
	else
		refcount_inc(&mr->holds);
	link_locked(retries, mr, frame);
	/* A close may have looked for it already. */
	if (sock_flag(mr->sk, SOCK_DEAD))
		let_go_locked(mr);
	while ((old = oldest_locked(retries)) && frame - old->kept_frame > PEER_QUEUE)
		let_go_locked(old);
	while (keeps_too_much_locked(pool))
		let_go_locked(list_first_entry(&pool->kept.mrs, struct rds_ib_mr, kept_pool_node));
	spin_unlock_bh(&retry_lock);
}

/**
 * rds_ib_retry_give_way - stop keeping a user's oldest key, so that it can register another
 * @pool: a pool of an entered device
 * @sk: a socket of that user
 *
 * Context: Process. Takes the retry lock, the owner lock and the pool's.
 * Return: false if the pool keeps none that the user has finished with.
 */
bool rds_ib_retry_give_way(struct rds_ib_pool *pool, const struct sock *sk)
{
	struct rds_ib_mr *mr;
	bool found = false;

	spin_lock_bh(&retry_lock);
	list_for_each_entry(mr, &pool->kept.mrs, kept_pool_node) {
		found = mr->freed && uid_eq(READ_ONCE(mr->sk->sk_uid), READ_ONCE(sk->sk_uid));
		if (found) {
			let_go_locked(mr);
			break;
		}
	}
	spin_unlock_bh(&retry_lock);
	return found;
}

/**
 * rds_ib_retry_free - end the key of a region that has been freed, unless it is kept
 * @mr: the MR, which the caller holds
 * @urgent: end it in any case, and skip the grace
 *
 * Context: Process or softirq. Takes the retry lock, the owner lock and the pool's.
 */
void rds_ib_retry_free(struct rds_ib_mr *mr, bool urgent)
{
	spin_lock_bh(&retry_lock);
	mr->freed = true;
	if (urgent && mr->kept_for)
		let_go_locked(mr);
	if (!mr->kept_for)
		rds_ib_mr_revoke(mr, urgent);
	spin_unlock_bh(&retry_lock);
}

/**
 * rds_ib_retry_revoke_unwanted - stop keeping the keys that a close or a flush must kill
 *
 * Those are the keys of closed sockets, and the ones that a program has freed itself.
 *
 * Context: Process. Takes the retry lock, the owner lock and pools' locks.
 */
void rds_ib_retry_revoke_unwanted(void)
{
	struct rds_ib_retries *retries, *next_retries;
	struct rds_ib_mr *mr, *next;

	spin_lock_bh(&retry_lock);
	list_for_each_entry_safe(retries, next_retries, &all_retries, node)
		list_for_each_entry_safe(mr, next, &retries->mrs, kept_node)
			if (sock_flag(mr->sk, SOCK_DEAD) || (mr->freed && !mr->use_once))
				let_go_locked(mr);
	spin_unlock_bh(&retry_lock);
}
