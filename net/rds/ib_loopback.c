// SPDX-License-Identifier: GPL-2.0
/*
 * The device's own QP: built at first use, and again after each failure.
 *
 * Registrations and invalidations run here without waiting for any peer. Its
 * completions need no workqueue, so anyone who may sleep may wait for them.
 */
#include <linux/wait_bit.h>

#include "ib_device.h"
#include "ib_probe.h"
#include "ib_stats.h"

#define PROBE_INTERVAL	(30 * HZ)
#define PROBE_BURST	4

/* Set up the loopback of a new device, without a QP. Context: Any. */
void rds_ib_loopback_init(struct rds_ib_device *dev)
{
	mutex_init(&dev->loopback.lock);
	if (dev->ib->attrs.atomic_cap == IB_ATOMIC_NONE)
		dev->loopback.atomics = RDS_IB_ATOMICS_KNOWN;
	ratelimit_state_init(&dev->loopback.probes, PROBE_INTERVAL, PROBE_BURST);
	ratelimit_set_flags(&dev->loopback.probes, RATELIMIT_MSG_ON_RELEASE);
}

static int build_locked(struct rds_ib_device *dev)
{
	struct rds_ib_loopback *loop = &dev->loopback;
	struct rds_ib_selfqp *qp;

	lockdep_assert_held(&loop->lock);
	if (loop->qp)
		return 0;
	qp = rds_ib_selfqp_create(dev, &loop->addr);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	rds_ib_count(loopback_builds);
	WRITE_ONCE(loop->qp, qp);
	return 0;
}

static void destroy_locked(struct rds_ib_loopback *loop)
{
	lockdep_assert_held(&loop->lock);
	if (loop->qp)
		rds_ib_selfqp_destroy(loop->qp);
	WRITE_ONCE(loop->qp, NULL);
}

/* Free the QP of a device that has no MR in use any more. Context: Process; sleeps. */
void rds_ib_loopback_close(struct rds_ib_device *dev)
{
	mutex_lock(&dev->loopback.lock);
	destroy_locked(&dev->loopback);
	mutex_unlock(&dev->loopback.lock);
	wait_var_event(&dev->loopback.spent, !atomic_read(&dev->loopback.spent));
}

/**
 * rds_ib_loopback_prepare - see that the QP exists and the device's atomics are known
 * @dev: the device, entered
 * @addr: one of its addresses
 *
 * Context: Process; sleeps until both are so. Not in a CM handler.
 * Return: 0 or an errno.
 */
int rds_ib_loopback_prepare(struct rds_ib_device *dev, const struct rds_ib_address *addr)
{
	struct rds_ib_loopback *loop = &dev->loopback;
	int ret;

	might_sleep();
	if (READ_ONCE(loop->qp) && READ_ONCE(loop->atomics))
		return 0;
	mutex_lock(&loop->lock);
	loop->addr = *addr;
	/* Under the lock, so that nobody overtakes a probe and finds no atomics */
	if (!loop->atomics && __ratelimit(&loop->probes))
		WRITE_ONCE(loop->atomics, rds_ib_probe_atomics(dev, addr));
	ret = build_locked(dev);
	mutex_unlock(&loop->lock);
	return ret;
}

/**
 * rds_ib_loopback_run - run a chain on the device's QP
 * @dev: a device that was prepared once, and has a user or an MR in use
 * @first: the chain, of at most rds_ib_selfqp_depth() requests
 *
 * Context: Process; sleeps. Takes the loopback lock.
 * Return: 0, or an errno if it is unknown which requests ran. None runs any more.
 */
int rds_ib_loopback_run(struct rds_ib_device *dev, struct ib_send_wr *first)
{
	struct rds_ib_loopback *loop = &dev->loopback;
	int ret;

	mutex_lock(&loop->lock);
	ret = build_locked(dev) ?: rds_ib_selfqp_run(loop->qp, first);
	if (ret)
		destroy_locked(loop);
	mutex_unlock(&loop->lock);
	return ret;
}
