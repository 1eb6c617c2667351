// SPDX-License-Identifier: GPL-2.0
/*
 * Which user holds how many regions, so that no user takes all keys or pins all
 * memory. The holds on an MR are counted here too, and the last gives it back to its shard.
 */
#include <linux/sched/signal.h>
#include <net/sock.h>

#include "ib_mr_priv.h"

/* A user may hold this many keys of a pool for each one that it leaves to the others. */
#define KEY_SHARE	7

/* One CPU's part of what a user holds. Only the sums over all CPUs mean anything. */
struct rds_ib_holdings {
	long keys[RDS_IB_POOLS];
	long pages;
};

/* A user who has registered memory. It lasts until unload. */
struct rds_ib_owner {
	struct rds_ib_holdings __percpu *holdings;
};

/* This has the owners, by their uids. */
static DEFINE_XARRAY(owners);
/* The MRs that all pools have lent cannot pin more pages than this. */
static atomic_long_t most_pinned;

/* Note that the pools' lent MRs can pin this many @pages more, or fewer. Context: Any. */
void rds_ib_owners_note_lent(long pages)
{
	atomic_long_add(pages, &most_pinned);
}

static void rds_ib_owner_free(struct rds_ib_owner *owner)
{
	free_percpu(owner->holdings);
	kfree(owner);
}

/* Return the owner of a socket, or NULL if there is no memory. Context: Process; may sleep. */
struct rds_ib_owner *rds_ib_owner_of(const struct sock *sk)
{
	uid_t uid = __kuid_val(READ_ONCE(sk->sk_uid));
	struct rds_ib_owner *owner = xa_load(&owners, uid);

	if (owner)
		return owner;
	owner = kmalloc(sizeof(*owner), GFP_KERNEL);
	if (!owner)
		return NULL;
	owner->holdings = alloc_percpu(struct rds_ib_holdings);
	if (!owner->holdings || xa_insert(&owners, uid, owner, GFP_KERNEL))
		rds_ib_owner_free(owner);
	return xa_load(&owners, uid);
}

/* Context: Module exit, when no region is left. */
void rds_ib_owners_exit(void)
{
	struct rds_ib_owner *owner;
	unsigned long uid;

	xa_for_each(&owners, uid, owner)
		rds_ib_owner_free(owner);
	xa_destroy(&owners);
}

/* Return how many keys a user may hold of a pool of which sockets have @held. */
static u32 rds_ib_owner_most_keys(const struct rds_ib_pool *pool, u32 held)
{
	return KEY_SHARE * (pool->limit - min(held + 1, pool->limit));
}

/**
 * rds_ib_owner_may_register - see that a region is within its user's share
 * @owner: the user
 * @pool: where the MR would come from
 * @nr_pages: the region's pages
 *
 * The user's holdings are summed only while the pool or the memory may be nearly used up.
 *
 * Context: The program's system call.
 * Return: 0, -EAGAIN if the user has too many keys, or -ENOMEM if it pins too much.
 */
int rds_ib_owner_may_register(const struct rds_ib_owner *owner, const struct rds_ib_pool *pool,
			      unsigned int nr_pages)
{
	long most_pages = max(totalram_pages() / 2, rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT);
	u32 lent = READ_ONCE(pool->lent);
	long keys = 0, pages = nr_pages;
	int cpu;

	if ((lent <= rds_ib_owner_most_keys(pool, lent) &&
	     atomic_long_read(&most_pinned) + pages <= most_pages) ||
	    ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK))
		return 0;
	for_each_possible_cpu(cpu) {
		const struct rds_ib_holdings *holdings = per_cpu_ptr(owner->holdings, cpu);

		keys += READ_ONCE(holdings->keys[pool->id]);
		pages += READ_ONCE(holdings->pages);
	}
	if (pages > most_pages)
		return -ENOMEM;
	return keys > (long)rds_ib_owner_most_keys(pool, rds_ib_pool_held(pool)) ? -EAGAIN : 0;
}

static void rds_ib_owner_count(const struct rds_ib_mr *mr, long sign)
{
	this_cpu_add(mr->owner->holdings->keys[mr->pool->id], sign);
	this_cpu_add(mr->owner->holdings->pages, sign * mr->owned_pages);
}

/**
 * rds_ib_owner_add - record that a socket holds a region
 * @owner: the socket's user
 * @mr: a newly registered MR, on which the caller gets the first hold
 * @sk: the socket, which is open
 *
 * Context: Any.
 */
void rds_ib_owner_add(struct rds_ib_owner *owner, struct rds_ib_mr *mr, struct sock *sk)
{
	sock_hold(sk);
	mr->sk = sk;
	mr->owner = owner;
	mr->owned_pages = READ_ONCE(mr->nr_pages);
	rds_ib_owner_count(mr, 1);
	/* Pairs with rds_ib_mr_hold_by_key(): the key is in the table before the MR is ready. */
	smp_wmb();
	refcount_set(&mr->holds, 1);
}

/**
 * rds_ib_owner_release - take a region from its socket, and put it
 * @mr: an MR whose last hold has just gone; it passes to its shard
 * @deadline: for its key
 *
 * Context: Process or softirq. Takes the shard's lock.
 */
void rds_ib_owner_release(struct rds_ib_mr *mr, enum rds_ib_mr_deadline deadline)
{
	struct sock *sk = mr->sk;

	rds_ib_owner_count(mr, -1);
	rds_ib_shard_put(mr, deadline);
	sock_put(sk);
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
