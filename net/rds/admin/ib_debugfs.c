// SPDX-License-Identifier: GPL-2.0
/* The rds_rdma folder in debugfs: connections, pools, and a reset. */
#include <linux/debugfs.h>

#include "../mr/ib_mr.h"
#include "../rx/ib_rx.h"
#include "../tx/ib_tx.h"
#include "ib_admin.h"

static struct dentry *folder;

static const char *rds_ib_debugfs_state(const struct rds_ib_endpoint *ep)
{
	if (!ep)
		return "down";
	if (rds_ib_endpoint_failed(ep))
		return "stopping";
	return READ_ONCE(ep->was_up) ? "up" : "connecting";
}

static void rds_ib_debugfs_show_queues(struct seq_file *file, const struct rds_ib_endpoint *ep)
{
	struct rds_ib_tx_info tx;
	struct rds_ib_rx_info rx;

	rds_ib_tx_get_info(ep->tx, &tx);
	rds_ib_rx_get_info(ep->rx, &rx);
	seq_printf(file, " qp=%u vectors=%u/%u format=%s", ep->info.qp_num, ep->info.send_vector,
		   ep->info.recv_vector, ep->fast_version ? "fast" : "stock");
	if (ep->fast_version)
		seq_printf(file, " version=%u credits=%u/%u paused=%d pausing=%d", ep->fast_version,
			   tx.credits, tx.peer_window, tx.paused, tx.pausing);
	seq_printf(file, " messages=%u/%u send_queue=%u/%u recv_queue=%u/%u stage=%u", tx.messages,
		   tx.max_messages, tx.wrs, tx.max_wrs, rx.posted, rx.wanted, tx.bounce_bytes);
}

static int rds_ib_connections_show(struct seq_file *file, void *unused)
{
	const struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;
	unsigned long id;

	rcu_read_lock();
	xa_for_each(&rds_ib_conns, id, ic) {
		ep = rcu_dereference(ic->ep);
		seq_printf(file, "id=%u local=%pI6c peer=%pI6c tos=%u state=%s", ic->id, &ic->local,
			   &ic->peer, ic->tos, rds_ib_debugfs_state(ep));
		if (ep && READ_ONCE(ep->was_up))
			rds_ib_debugfs_show_queues(file, ep);
		seq_printf(file, " unread=%d last_drop=%s last_failure=%s\n",
			   atomic_read(&ic->unread), rds_ib_reason_name(READ_ONCE(ic->last_drop)),
			   rds_ib_reason_name(READ_ONCE(ic->last_failure)));
	}
	rcu_read_unlock();
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(rds_ib_connections);

static void rds_ib_debugfs_show_pool(struct seq_file *file, struct rds_ib_pool *pool)
{
	struct rds_ib_pool_info info;
	const u32 *counts = info.counts;

	rds_ib_pool_get_info(pool, &info);
	seq_printf(file, "device=%s pool=%s limit=%u", dev_name(&pool->dev->ib->dev),
		   pool->id == RDS_IB_POOL_8K ? "8k" : "1m", pool->limit);
	seq_printf(file, " total=%u clean=%u used=%u free=%u dying=%u revoked=%u drop=%u",
		   info.total,
		   counts[RDS_IB_MR_CLEAN] + counts[RDS_IB_MR_READY] + counts[RDS_IB_MR_SPENT],
		   counts[RDS_IB_MR_USED], counts[RDS_IB_MR_FREE],
		   counts[RDS_IB_MR_DYING] + counts[RDS_IB_MR_DYING_ALONE],
		   counts[RDS_IB_MR_REVOKED], counts[RDS_IB_MR_DROP]);
	seq_printf(file, " pinned_pages=%lu stale_pages=%lu\n", info.pinned, info.stale);
}

static int rds_ib_pools_show(struct seq_file *file, void *unused)
{
	struct rds_ib_device *dev;
	struct rds_ib_stats stats;

	rds_ib_for_each_device(dev) {
		if (!rds_ib_device_tryget(dev))
			continue;
		for (int id = 0; id < RDS_IB_POOLS; id++)
			rds_ib_debugfs_show_pool(file, rds_ib_pool(dev, id));
		rds_ib_device_put(dev);
	}
	rds_ib_stats_sum(&stats);
	seq_printf(file, "frmr_registrations=%llu fmr_registrations=%llu unread_bytes=%lld\n",
		   stats.frmr_registrations, stats.fmr_registrations, rds_ib_rx_unread_bytes());
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(rds_ib_pools);

static int rds_ib_reset_set(void *unused, u64 id)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;

	rcu_read_lock();
	ic = id <= U32_MAX ? xa_load(&rds_ib_conns, id) : NULL;
	ep = ic ? rcu_dereference(ic->ep) : NULL;
	if (ep)
		rds_ib_endpoint_fail(ep, RDS_IB_RESET);
	rcu_read_unlock();
	return ic ? 0 : -ENOENT;
}
DEFINE_DEBUGFS_ATTRIBUTE(rds_ib_reset_fops, NULL, rds_ib_reset_set, "%llu\n");

void rds_ib_debugfs_init(void)
{
	folder = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("connections", 0400, folder, NULL, &rds_ib_connections_fops);
	debugfs_create_file("pools", 0400, folder, NULL, &rds_ib_pools_fops);
	debugfs_create_file_unsafe("reset", 0200, folder, NULL, &rds_ib_reset_fops);
	rds_ib_fault_init(folder);
}

void rds_ib_debugfs_exit(void)
{
	debugfs_remove(folder);
}
