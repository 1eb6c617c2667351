// SPDX-License-Identifier: GPL-2.0
/*
 * The RDS transport over RDMA: the table that the socket layer calls, and load and unload.
 * docs/architecture.md is the map of the layers below.
 */
#include <linux/module.h>

#include "admin/ib_admin.h"
#include "cm/ib_cm.h"
#include "mr/ib_mr.h"
#include "rx/ib_rx.h"
#include "tx/ib_tx.h"

static int rds_ib_laddr_check(struct net *net, const struct in6_addr *ip, u32 scope)
{
	struct rds_ib_device *dev = NULL;

	if (net_eq(net, &init_net))
		dev = rds_ib_device_get_by_address(&(struct rds_ib_address){ *ip, scope });
	if (!dev)
		return -EADDRNOTAVAIL;
	rds_ib_device_put(dev);
	return 0;
}

/* Endpoints keep their own receive queues full, so the socket layer's worker has nothing to do. */
static int rds_ib_recv_path(struct rds_conn_path *path)
{
	return 0;
}

/*
 * This is t_unloading. It also detaches newly queued messages from their regions, because
 * no other callback follows every sendmsg() while the path is down.
 */
static bool rds_ib_is_unloading(struct rds_connection *conn)
{
	struct rds_ib_conn *ic = rds_ib_conn_of(conn);

	if (READ_ONCE(rds_ib_unloading))
		return true;
	if (READ_ONCE(rds_ib_regions_in_use) && ic &&
	    rds_ib_path_has_newer(conn->c_path, &ic->undetached_seq))
		rds_ib_path_detach_regions(conn->c_path, &ic->undetached_seq);
	return false;
}

static u8 rds_ib_get_tos_map(u8 tos)
{
	return tos;
}

/* For RDS_CMSG_RDMA_MAP, @conn is the message's connection, in any state. Otherwise it is NULL. */
static void *rds_ib_get_mr(struct scatterlist *sg, unsigned long nr_pages, struct rds_sock *rs,
			   u32 *key, struct rds_connection *conn, u64 start, u64 len,
			   int needs_paging)
{
	struct rds_ib_region_req req = {
		.rs = rs,
		.sg = sg,
		.nr_pages = nr_pages,
		.offset = offset_in_page(start),
		.len = len,
		.flags = rds_ib_region_flags(key),
		.needs_paging = needs_paging,
		.with_message = conn,
	};
	struct rds_ib_mr *mr;

	if (conn)
		req.dev = rds_ib_conn_get_device(rds_ib_conn_of(conn));
	mr = rds_ib_region_register(&req, key);
	if (conn && !IS_ERR(mr) && rds_ib_region_is_queued(mr) &&
	    !rds_ib_xmit_take_reg(rds_ib_conn_of(conn), mr))
		rds_ib_region_post(mr);
	if (req.dev)
		rds_ib_device_put(req.dev);
	return mr;
}

static struct rds_transport rds_ib_transport = {
	.t_name = "infiniband",
	.t_type = RDS_TRANS_IB,
	.t_owner = THIS_MODULE,
	.t_unloading = rds_ib_is_unloading,
	.laddr_check = rds_ib_laddr_check,
	.get_tos_map = rds_ib_get_tos_map,
	.stats_info_copy = rds_ib_stats_copy,

	.conn_alloc = rds_ib_conn_alloc,
	.conn_path_connect = rds_ib_conn_connect,
	.conn_path_shutdown = rds_ib_conn_shutdown,
	.conn_free = rds_ib_conn_free,

	.xmit_rdma = rds_ib_xmit_rdma,
	.xmit_atomic = rds_ib_xmit_atomic,
	.xmit = rds_ib_xmit,
	.xmit_path_complete = rds_ib_xmit_complete,

	.recv_path = rds_ib_recv_path,
	.inc_copy_to_user = rds_ib_inc_copy_to_user,
	.inc_free = rds_ib_inc_free,

	.flush_mrs = rds_ib_flush_mrs,
	.free_mr = rds_ib_free_mr,
	.sync_mr = rds_ib_sync_mr,
	.get_mr = rds_ib_get_mr,
};

static const struct rds_ib_device_ops rds_ib_device_ops = {
	.priv_size = sizeof(struct rds_ib_mr_device),
	.add = rds_ib_mr_add_device,
	.stop = rds_ib_endpoints_fail_on,
	.remove = rds_ib_mr_remove_device,
};

static int rds_ib_start_layers(void)
{
	int ret = rds_ib_base_init();

	if (ret)
		return ret;
	ret = rds_ib_mr_init();
	if (ret)
		goto exit_base;
	ret = rds_ib_endpoints_init();
	if (ret)
		goto exit_mr;
	ret = rds_ib_rx_init();
	if (ret)
		goto exit_endpoints;
	ret = rds_ib_devices_init(&rds_ib_device_ops);
	if (ret)
		goto exit_rx;
	return 0;

exit_rx:
	rds_ib_rx_exit();
exit_endpoints:
	rds_ib_endpoints_exit();
exit_mr:
	rds_ib_mr_exit();
exit_base:
	rds_ib_base_exit();
	return ret;
}

static void rds_ib_stop_layers(void)
{
	rds_ib_listen_stop();
	WRITE_ONCE(rds_ib_unloading, true);
	/* The socket layer tests the flag, and then queues work, under RCU. */
	synchronize_rcu();
	rds_ib_conns_destroy();
	/*
	 * A flush may have to connect the loopback QP, so it is done now. While the client is
	 * being unregistered, the CM could see a device go before this module has let go of it.
	 */
	rds_ib_flush_mrs();
	rds_ib_devices_exit();
	rds_ib_rx_exit();
	rds_ib_endpoints_exit();
	rds_ib_mr_exit();
	rds_ib_base_exit();
}

static int __init rds_ib_init(void)
{
	int ret = rds_ib_listen_bind() ?: rds_ib_start_layers();

	if (ret) {
		rds_ib_listen_stop();
		return ret;
	}
	ret = rds_ib_listen_start(&rds_ib_transport);
	if (ret) {
		rds_ib_stop_layers();
		return ret;
	}
	rds_ib_debugfs_init();
	rds_ib_info_init();
	/* This comes last, because sockets can bind from here on and nothing could undo that. */
	rds_trans_register(&rds_ib_transport);
	return 0;
}
module_init(rds_ib_init);

static void __exit rds_ib_exit(void)
{
	rds_trans_unregister(&rds_ib_transport);
	rds_ib_info_exit();
	rds_ib_debugfs_exit();
	rds_ib_stop_layers();
}
module_exit(rds_ib_exit);

MODULE_DESCRIPTION("RDS over RDMA (rds-fastreg)");
MODULE_VERSION("0.2.0");
MODULE_LICENSE("GPL");
