// SPDX-License-Identifier: GPL-2.0
/*
 * The rds_rdma folder in debugfs: connections, pools, and a reset.
 * The figures of a busy connection are read without its locks.
 */
#include <linux/debugfs.h>

#include "ib_debugfs.h"
#include "ib_endpoint.h"
#include "ib_fault.h"
#include "ib_inc.h"
#include "ib_stats.h"

static struct dentry *folder;

static const char *state_of(const struct rds_ib_endpoint *ep)
{
	if (!ep)
		return "down";
	if (rds_ib_endpoint_failed(ep))
		return "stopping";
	return READ_ONCE(ep->facts.established) ? "up" : "connecting";
}

static void show_traffic(struct seq_file *file, const struct rds_ib_endpoint *ep)
{
	const struct rds_ib_tx *tx = &ep->tx;

	seq_printf(file, " qp=%u format=%s", ep->facts.qp_num, ep->fast ? "fast" : "stock");
	if (ep->fast)
		seq_printf(file, " version=%u credits=%u/%u paused=%d pausing=%d", ep->fast,
			   tx->credits.have, tx->credits.peer_window, tx->peer_full, tx->full);
	seq_printf(file, " messages=%u/%u send_queue=%u/%u recv_queue=%u/%u stage=%u",
		   rds_ib_ring_used(&tx->queue.ring), tx->queue.ring.limit,
		   rds_ib_ring_used(&tx->sq.ring), tx->sq.ring.limit,
		   ep->rx.rq.posted, ep->rx.rq.wanted, rds_ib_stage_size(&tx->frame.stage));
}

static int connections_show(struct seq_file *file, void *unused)
{
	const struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;

	rcu_read_lock();
	rds_ib_for_each_conn_rcu(ic) {
		ep = rcu_dereference(ic->ep);
		seq_printf(file, "id=%u local=%pI6c peer=%pI6c tos=%u state=%s", ic->id, &ic->local,
			   &ic->peer, ic->tos, state_of(ep));
		if (ep && READ_ONCE(ep->facts.established))
			show_traffic(file, ep);
		seq_printf(file, " unread=%d last_drop=%s last_failure=%s\n",
			   atomic_read(&ic->unread), rds_ib_reason_name(READ_ONCE(ic->last_drop)),
			   rds_ib_reason_name(READ_ONCE(ic->last_failure)));
	}
	rcu_read_unlock();
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(connections);

static void show_pool(struct seq_file *file, struct rds_ib_pool *pool)
{
	static const char *const states[RDS_IB_MR_STATES] = {
		"clean", "used", "free", "dying", "revoked", "drop"
	};

	seq_printf(file, "device=%s pool=%s limit=%u", dev_name(&pool->dev->ib->dev),
		   pool->id == RDS_IB_POOL_8K ? "8k" : "1m", pool->limit);
	spin_lock_bh(&pool->lock);
	seq_printf(file, " total=%u", pool->total);
	for (int state = 0; state < RDS_IB_MR_STATES; state++)
		seq_printf(file, " %s=%u", states[state], pool->counts[state]);
	seq_printf(file, " pinned_pages=%lu stale_pages=%lu", pool->pinned, pool->stale);
	spin_unlock_bh(&pool->lock);
	seq_putc(file, '\n');
}

static int pools_show(struct seq_file *file, void *unused)
{
	struct rds_ib_device *dev;
	struct rds_ib_stats stats;

	rds_ib_for_each_device(dev) {
		if (!rds_ib_device_enter(dev))
			continue;
		for (int id = 0; id < RDS_IB_POOLS; id++)
			show_pool(file, &dev->pools[id]);
		rds_ib_device_leave(dev);
	}
	rds_ib_stats_sum(&stats);
	seq_printf(file, "frmr_registrations=%llu fmr_registrations=%llu unread_bytes=%lld\n",
		   stats.frmr_registrations, stats.fmr_registrations, rds_ib_incs_bytes());
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(pools);

static int reset_set(void *unused, u64 id)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;
	int ret = -ENOENT;

	rcu_read_lock();
	rds_ib_for_each_conn_rcu(ic) {
		if (ic->id != id)
			continue;
		ep = rcu_dereference(ic->ep);
		if (ep)
			rds_ib_endpoint_fail(ep, RDS_IB_RESET);
		ret = 0;
	}
	rcu_read_unlock();
	return ret;
}
DEFINE_DEBUGFS_ATTRIBUTE(reset_fops, NULL, reset_set, "%llu\n");

void rds_ib_debugfs_init(void)
{
	folder = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("connections", 0400, folder, NULL, &connections_fops);
	debugfs_create_file("pools", 0400, folder, NULL, &pools_fops);
	debugfs_create_file_unsafe("reset", 0200, folder, NULL, &reset_fops);
	rds_ib_fault_init(folder);
}

void rds_ib_debugfs_exit(void)
{
	debugfs_remove(folder);
}
