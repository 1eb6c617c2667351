// SPDX-License-Identifier: GPL-2.0
/*
 * A device's own QPs, one for each shard. Each is built at its first use, and again after a
 * failure.
 *
 * Registrations and invalidations run here without waiting for any peer. Completions
 * come in softirq, so anyone who may sleep may wait for them.
 *
 * Some devices cannot connect to themselves. After one such failure the QP counts as
 * missing. Callers then do without it, and only a worker tries again, ever more rarely.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "ib_dev_priv.h"

#define FIRST_RETRY	HZ
#define LONGEST_RETRY	(3600UL * HZ)

static void rds_ib_loopback_destroy_locked(struct rds_ib_loopback *loop)
{
	struct rds_ib_loopback_qp *lqp;

	lqp = rcu_replace_pointer(loop->qp, NULL, lockdep_is_held(&loop->lock));
	if (lqp)
		rds_ib_loopback_qp_destroy(lqp);
}

static void rds_ib_loopback_set_missing(struct rds_ib_loopback *loop, bool missing)
{
	lockdep_assert_held(&loop->lock);
	atomic_add(missing - loop->missing, &loop->dev->missing_loopbacks);
	loop->missing = missing;
}

/* Destroying the QP fails its requests, whose owners then take a path that may sleep. */
static void rds_ib_loopback_watchdog(struct work_struct *work)
{
	struct rds_ib_loopback *loop = container_of(work, struct rds_ib_loopback, watchdog.work);
	struct rds_ib_loopback_qp *lqp;
	bool overdue = false;

	mutex_lock(&loop->lock);
	lqp = rcu_dereference_protected(loop->qp, lockdep_is_held(&loop->lock));
	if (lqp && rds_ib_loopback_qp_is_busy(lqp, &overdue))
		queue_delayed_work(rds_ib_wq, &loop->watchdog, HZ);
	if (overdue)
		rds_ib_loopback_destroy_locked(loop);
	mutex_unlock(&loop->lock);
}

/* Return a working QP or an ERR_PTR, which is -EOPNOTSUPP if the QP is now missing. */
static struct rds_ib_loopback_qp *rds_ib_loopback_get_locked(struct rds_ib_loopback *loop)
{
	struct rds_ib_device *dev = loop->dev;
	struct rds_ib_loopback_qp *lqp;

	lqp = rcu_dereference_protected(loop->qp, lockdep_is_held(&loop->lock));
	if (lqp && !rds_ib_loopback_qp_has_failed(lqp))
		return lqp;
	rds_ib_loopback_destroy_locked(loop);
	if (rds_ib_loopback_is_missing(dev))
		return ERR_PTR(-EOPNOTSUPP);
	lqp = rds_ib_loopback_qp_create(dev, &loop->addr);
	if (!IS_ERR(lqp)) {
		rds_ib_count(loopback_builds);
		rcu_assign_pointer(loop->qp, lqp);
	}
	if (!IS_ERR(lqp) || lqp == ERR_PTR(-ENOMEM) || lqp == ERR_PTR(-EADDRNOTAVAIL) ||
	    rds_ib_device_is_dying(dev))
		return lqp;
	pr_warn_ratelimited("%s cannot connect to itself (%pe): registering memory is slower\n",
			    dev_name(&dev->ib->dev), lqp);
	rds_ib_loopback_set_missing(loop, true);
	loop->retry_delay = FIRST_RETRY;
	queue_delayed_work(rds_ib_wq, &loop->retry, loop->retry_delay);
	return ERR_PTR(-EOPNOTSUPP);
}

/* An attempt can take seconds, so it is made without the lock. */
static void rds_ib_loopback_retry_worker(struct work_struct *work)
{
	struct rds_ib_loopback *loop = container_of(work, struct rds_ib_loopback, retry.work);
	struct rds_ib_device *dev = loop->dev;
	struct rds_ib_loopback_qp *lqp;
	struct rds_ib_address addr;

	if (!rds_ib_device_tryget(dev))
		return;
	mutex_lock(&loop->lock);
	addr = loop->addr;
	mutex_unlock(&loop->lock);
	lqp = rds_ib_loopback_qp_create(dev, &addr);
	mutex_lock(&loop->lock);
	if (IS_ERR(lqp)) {
		loop->retry_delay = min(4 * loop->retry_delay, LONGEST_RETRY);
		queue_delayed_work(rds_ib_wq, &loop->retry, loop->retry_delay);
	} else {
		rcu_assign_pointer(loop->qp, lqp);
		rds_ib_loopback_set_missing(loop, false);
	}
	mutex_unlock(&loop->lock);
	rds_ib_device_put(dev);
}

/* Set up the loopbacks of a new device, without QPs. Context: Any. */
void rds_ib_loopback_init(struct rds_ib_device *dev)
{
	for (u32 shard = 0; shard < rds_ib_nr_shards(); shard++) {
		struct rds_ib_loopback *loop = &dev->loopbacks[shard];

		loop->dev = dev;
		mutex_init(&loop->lock);
		INIT_DELAYED_WORK(&loop->watchdog, rds_ib_loopback_watchdog);
		INIT_DELAYED_WORK(&loop->retry, rds_ib_loopback_retry_worker);
	}
}

/* Free the QPs of a device that has no MR in use any more. Context: Process; sleeps. */
void rds_ib_loopback_close(struct rds_ib_device *dev)
{
	for (u32 shard = 0; shard < rds_ib_nr_shards(); shard++) {
		struct rds_ib_loopback *loop = &dev->loopbacks[shard];

		cancel_delayed_work_sync(&loop->retry);
		mutex_lock(&loop->lock);
		rds_ib_loopback_destroy_locked(loop);
		rds_ib_loopback_set_missing(loop, false);
		mutex_unlock(&loop->lock);
		cancel_delayed_work_sync(&loop->watchdog);
	}
}

/**
 * rds_ib_loopback_prepare - see that a QP exists, or is known to be missing
 * @loop: a loopback of a device of which the caller is a user
 * @addr: one of the device's addresses
 *
 * Context: Process; may sleep unless the QP exists. Not in a CM handler.
 * Return: 0 or an errno.
 */
int rds_ib_loopback_prepare(struct rds_ib_loopback *loop, const struct rds_ib_address *addr)
{
	int ret;

	might_sleep();
	if (rcu_access_pointer(loop->qp))
		return 0;
	mutex_lock(&loop->lock);
	loop->addr = *addr;
	ret = PTR_ERR_OR_ZERO(rds_ib_loopback_get_locked(loop));
	mutex_unlock(&loop->lock);
	return ret == -EOPNOTSUPP ? 0 : ret;
}

/**
 * rds_ib_loopback_run - run a chain on a loopback QP, and wait for it
 * @loop: a loopback that was prepared once, of a device that has a user or an MR in use
 * @first: the chain, of at most rds_ib_loopback_depth() requests
 *
 * Context: Process; sleeps. Takes the loopback's lock.
 * Return: 0; -EOPNOTSUPP if the QP is missing, and nothing has run; or another errno if it
 * is unknown which requests ran. None runs any more.
 */
int rds_ib_loopback_run(struct rds_ib_loopback *loop, struct ib_send_wr *first)
{
	struct rds_ib_loopback_qp *lqp;
	int ret;

	mutex_lock(&loop->lock);
	lqp = rds_ib_loopback_get_locked(loop);
	ret = PTR_ERR_OR_ZERO(lqp) ?: rds_ib_loopback_qp_run(lqp, first);
	if (ret)
		rds_ib_loopback_destroy_locked(loop);
	mutex_unlock(&loop->lock);
	return ret;
}

/**
 * rds_ib_loopback_post - post a chain on a loopback QP, without waiting
 * @loop: a loopback of a device that has an MR in use
 * @first: the chain; its wr_ids and flags are filled in
 * @req: has its @length set, and its @done, which is called only if this returns 0
 *
 * Context: Softirq, or BHs off.
 * Return: 0; -EBUSY if there is no working QP or no room, either of which
 * rds_ib_loopback_run() gets round; or another errno, and then some of the chain may run
 * until rds_ib_loopback_settle().
 */
int rds_ib_loopback_post(struct rds_ib_loopback *loop, struct ib_send_wr *first,
			 struct rds_ib_loopback_req *req)
{
	struct rds_ib_loopback_qp *lqp;
	int ret;

	rcu_read_lock();
	lqp = rcu_dereference(loop->qp);
	ret = lqp ? rds_ib_loopback_qp_post(lqp, first, req) : -EBUSY;
	rcu_read_unlock();
	if (!ret && !delayed_work_pending(&loop->watchdog))
		queue_delayed_work(rds_ib_wq, &loop->watchdog, RDS_IB_LOOPBACK_TIMEOUT);
	return ret;
}

/* See that no chain runs any more that has failed. Context: As for rds_ib_loopback_run(). */
void rds_ib_loopback_settle(struct rds_ib_loopback *loop)
{
	struct rds_ib_loopback_qp *lqp;

	mutex_lock(&loop->lock);
	lqp = rcu_dereference_protected(loop->qp, lockdep_is_held(&loop->lock));
	if (lqp && rds_ib_loopback_qp_has_failed(lqp))
		rds_ib_loopback_destroy_locked(loop);
	mutex_unlock(&loop->lock);
}

/**
 * rds_ib_loopback_run_once - run a chain that may well fail, on a QP of its own
 * @dev: the device
 * @addr: one of its addresses; or NULL for its first GID, which need not carry packets
 * @first: the chain; none of it runs any more on return
 *
 * Context: Process; sleeps. Not in a CM handler.
 * Return: 0; -EINVAL if the driver refused a request; -EIO if the device failed one; -EAGAIN
 * if no QP could be made, or if the QP broke or fell silent for some other reason.
 */
int rds_ib_loopback_run_once(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			     struct ib_send_wr *first)
{
	struct rds_ib_loopback_qp *lqp = rds_ib_loopback_qp_create(dev, addr);
	int ret;

	if (IS_ERR(lqp))
		return -EAGAIN;
	ret = rds_ib_loopback_qp_run(lqp, first);
	rds_ib_loopback_qp_destroy(lqp);
	return ret;
}
