// SPDX-License-Identifier: GPL-2.0
/*
 * Which socket holds how many regions, so that no user takes all keys or pins all
 * memory. The holds on an MR are counted here too, and the last gives it back to its pool.
 */
#include <linux/hashtable.h>
#include <linux/sched/signal.h>
#include <net/sock.h>

#include "ib_mr_priv.h"

/* A user may hold this many keys of a pool for each one that it leaves to the others. */
#define KEY_SHARE	7

/**
 * struct rds_ib_owner - a socket that holds regions
 * @hash_node: in owner_table
 * @node: in the list of all owners
 * @sk: the socket, held: older socket layers do not keep it alive for its regions
 * @keys: how many MRs it has from each kind of pool; the owner goes with the last
 * @pages: what they pin
 */
struct rds_ib_owner {
	struct hlist_node hash_node;
	struct list_head node;
	struct sock *sk;
	u32 keys[RDS_IB_POOLS];
	unsigned long pages;
};

/* This guards the owners. It is taken with BHs off. */
static DEFINE_SPINLOCK(owner_lock);
static DEFINE_HASHTABLE(owner_table, 10);
static LIST_HEAD(owners);
static unsigned long all_pages;

static struct rds_ib_owner *rds_ib_owner_find(struct sock *sk)
{
	struct rds_ib_owner *owner;

	lockdep_assert_held(&owner_lock);
	hash_for_each_possible(owner_table, owner, hash_node, (unsigned long)sk)
		if (owner->sk == sk)
			return owner;
	return NULL;
}

/**
 * rds_ib_owner_may_register - see that a region is within its user's share
 * @sk: the socket, whose user it is
 * @pool: where the MR would come from
 * @nr_pages: the region's pages
 *
 * Owners are counted only while the pool or the memory is nearly used up.
 *
 * Context: The program's system call. May take the owner lock.
 * Return: 0, -EAGAIN if the user has too many keys, or -ENOMEM if it pins too much.
 */
int rds_ib_owner_may_register(const struct sock *sk, const struct rds_ib_pool *pool,
			      unsigned int nr_pages)
{
	unsigned long most_pages = max(totalram_pages() / 2, rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT);
	u32 held = rds_ib_pool_held(pool);
	u32 most_keys = KEY_SHARE * (pool->limit - min(held + 1, pool->limit));
	unsigned long pages = nr_pages;
	struct rds_ib_owner *owner;
	u32 keys = 0;

	if ((held <= most_keys && READ_ONCE(all_pages) + pages <= most_pages) ||
	    ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK))
		return 0;
	spin_lock_bh(&owner_lock);
	list_for_each_entry(owner, &owners, node) {
		if (!uid_eq(READ_ONCE(owner->sk->sk_uid), READ_ONCE(sk->sk_uid)))
			continue;
		keys += owner->keys[pool->id];
		pages += owner->pages;
	}
	spin_unlock_bh(&owner_lock);
	if (pages > most_pages)
		return -ENOMEM;
	return keys > most_keys ? -EAGAIN : 0;
}

static void rds_ib_owner_count(struct rds_ib_owner *owner, const struct rds_ib_mr *mr, long sign)
{
	owner->keys[mr->pool->id] += sign;
	owner->pages += sign * mr->owned_pages;
	WRITE_ONCE(all_pages, all_pages + sign * mr->owned_pages);
}

/* Return a spare for rds_ib_owner_add() or kfree(), or NULL. Context: Process; may sleep. */
struct rds_ib_owner *rds_ib_owner_alloc(void)
{
	return kzalloc(sizeof(struct rds_ib_owner), GFP_KERNEL);
}

/**
 * rds_ib_owner_add - record that a socket holds a region
 * @mr: a newly registered MR, on which the caller gets the first hold
 * @sk: the socket, which is open
 * @spare: from rds_ib_owner_alloc(), so that this cannot fail; used or freed
 *
 * Context: Process. Takes the owner lock.
 */
void rds_ib_owner_add(struct rds_ib_mr *mr, struct sock *sk, struct rds_ib_owner *spare)
{
	spin_lock_bh(&owner_lock);
	mr->owner = rds_ib_owner_find(sk);
	if (!mr->owner) {
		swap(mr->owner, spare);
		sock_hold(sk);
		mr->owner->sk = sk;
		hash_add(owner_table, &mr->owner->hash_node, (unsigned long)sk);
		list_add(&mr->owner->node, &owners);
	}
	mr->sk = sk;
	mr->owned_pages = READ_ONCE(mr->nr_pages);
	rds_ib_owner_count(mr->owner, mr, 1);
	spin_unlock_bh(&owner_lock);
	kfree(spare);
	/* Pairs with rds_ib_mr_hold_by_key(): the key is in the table before the MR is ready. */
	smp_wmb();
	refcount_set(&mr->holds, 1);
}

/**
 * rds_ib_owner_release - take a region from its socket, and put it
 * @mr: an MR whose last hold has just gone; it passes to its pool
 * @deadline: for its key
 *
 * Context: Process or softirq. Takes the owner lock and the pool's.
 */
void rds_ib_owner_release(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	struct rds_ib_owner *owner = mr->owner;
	bool last;

	spin_lock_bh(&owner_lock);
	rds_ib_owner_count(owner, mr, -1);
	last = !owner->keys[RDS_IB_POOL_8K] && !owner->keys[RDS_IB_POOL_1M];
	if (last) {
		hash_del(&owner->hash_node);
		list_del(&owner->node);
	}
	spin_unlock_bh(&owner_lock);
	rds_ib_pool_put(mr, deadline);
	if (last) {
		sock_put(owner->sk);
		kfree(owner);
	}
}

/* Drop a hold on an MR. Context: As for rds_ib_owner_release(). */
void rds_ib_mr_unhold(struct rds_ib_mr *mr)
{
	if (refcount_dec_and_test(&mr->holds))
		rds_ib_owner_release(mr, RDS_IB_MR_AFTER_GRACE);
}

/**
 * rds_ib_mr_hold_by_key - hold the MR of a key that a socket has
 * @key: any value
 *
 * Context: As for rds_ib_owner_release().
 * Return: the MR, for rds_ib_mr_unhold(); or NULL.
 */
struct rds_ib_mr *rds_ib_mr_hold_by_key(u32 key)
{
	struct rds_ib_mr *mr;

	rcu_read_lock();
	mr = rds_ib_key_find(key);
	if (mr && !refcount_inc_not_zero(&mr->holds))
		mr = NULL;
	rcu_read_unlock();
	/* Pairs with rds_ib_owner_add(). The MR may have come back under another key. */
	smp_rmb();
	if (!mr || mr->key == key)
		return mr;
	rds_ib_mr_unhold(mr);
	return NULL;
}
