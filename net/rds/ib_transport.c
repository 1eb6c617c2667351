// SPDX-License-Identifier: GPL-2.0
/*
 * The RDS transport over RDMA: what the socket layer and the RDMA core call,
 * and load and unload. docs/architecture.md is the map of the rest.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>

#include "ib_cm.h"
#include "ib_compat.h"
#include "ib_config.h"
#include "ib_debugfs.h"
#include "ib_detach.h"
#include "ib_inc.h"
#include "ib_info.h"
#include "ib_key.h"
#include "ib_listen.h"
#include "ib_region.h"
#include "ib_stats.h"
#include "ib_xmit.h"

static int check_local_address(struct net *net, const struct in6_addr *ip, u32 scope)
{
	struct rds_ib_device *dev = NULL;

	if (net_eq(net, &init_net))
		dev = rds_ib_device_enter_by_address(&(struct rds_ib_address){ *ip, scope });
	if (!dev)
		return -EADDRNOTAVAIL;
	rds_ib_device_leave(dev);
	return 0;
}

/* Endpoints keep their own receive queues full, off the socket layer's workqueue. */
static int nothing_to_receive(struct rds_conn_path *path)
{
	return 0;
}

/* This is also the one call that follows the queueing of a message, whatever the path's state. */
static bool is_unloading(struct rds_connection *conn)
{
	if (READ_ONCE(rds_ib_unloading))
		return true;
	rds_ib_detach_queued(conn->c_path);
	return false;
}

static u8 lane_of_tos(u8 tos)
{
	return tos;
}

struct rds_transport rds_ib_transport = {
	.t_name = "infiniband",
	.t_type = RDS_TRANS_IB,
	.t_owner = THIS_MODULE,
	.t_unloading = is_unloading,
	.laddr_check = check_local_address,
	.get_tos_map = lane_of_tos,
	.stats_info_copy = rds_ib_stats_copy,

	.conn_alloc = rds_ib_conn_alloc,
	.conn_path_connect = rds_ib_cm_connect,
	.conn_path_shutdown = rds_ib_endpoint_shutdown,
	.conn_free = rds_ib_conn_free,

	.xmit_rdma = rds_ib_xmit_rdma,
	.xmit_atomic = rds_ib_xmit_atomic,
	.xmit = rds_ib_xmit,
	.xmit_path_complete = rds_ib_xmit_complete,

	.recv_path = nothing_to_receive,
	.inc_copy_to_user = rds_ib_inc_copy_to_user,
	.inc_free = rds_ib_inc_free,

	.flush_mrs = rds_ib_flush_mrs,
	.free_mr = rds_ib_free_mr,
	.sync_mr = rds_ib_sync_mr,
	.get_mr = rds_ib_get_mr,
};

static struct ib_client client;

static int add_device(struct ib_device *ib)
{
	struct rds_ib_device *dev = rds_ib_device_add(ib);

	if (IS_ERR(dev)) {
		pr_warn("cannot use %s: %pe\n", dev_name(&ib->dev), dev);
		return PTR_ERR(dev);
	}
	ib_set_client_data(ib, &client, dev);
	return 0;
}

static void remove_device(struct ib_device *ib, void *dev)
{
	rds_ib_device_retire(dev);
	rds_ib_endpoints_fail_on(dev);
	rds_ib_device_remove(dev);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

/* CPU-intensive, so that a stream's handler takes turns with the other completions of its CPU */
#define FOR_COMPLETIONS	(WQ_PERCPU | WQ_HIGHPRI | WQ_CPU_INTENSIVE | WQ_MEM_RECLAIM)

static const struct {
	struct workqueue_struct **wq;
	const char *suffix;
	unsigned int flags;
	int max_active;
} workqueues[] = {
	{ &rds_ib_wq, "", WQ_UNBOUND },
	{ &rds_ib_endpoint_wq, "_ep", WQ_UNBOUND, WQ_MAX_ACTIVE },
	{ &rds_ib_send_wq, "_tx", FOR_COMPLETIONS },
	{ &rds_ib_recv_wq, "_rx", FOR_COMPLETIONS },
};

static void destroy_workqueues(int count)
{
	while (count--)
		destroy_workqueue(*workqueues[count].wq);
}

static int create_workqueues(void)
{
	for (int i = 0; i < ARRAY_SIZE(workqueues); i++) {
		*workqueues[i].wq = alloc_workqueue(KBUILD_MODNAME "%s", workqueues[i].flags,
						    workqueues[i].max_active, workqueues[i].suffix);
		if (!*workqueues[i].wq) {
			destroy_workqueues(i);
			return -ENOMEM;
		}
	}
	return 0;
}

static int start_services(void)
{
	int ret = create_workqueues();

	if (ret)
		return ret;
	ret = rds_ib_config_init();
	if (ret)
		goto exit_workqueues;
	ret = rds_ib_incs_init();
	if (ret)
		goto exit_config;
	ret = rds_ib_keys_init();
	if (ret)
		goto exit_incs;
	ret = ib_register_client(&client);
	if (ret)
		goto exit_keys;
	return 0;

exit_keys:
	rds_ib_keys_exit();
exit_incs:
	rds_ib_incs_exit();
exit_config:
	rds_ib_config_exit();
exit_workqueues:
	destroy_workqueues(ARRAY_SIZE(workqueues));
	return ret;
}

static void stop_services(void)
{
	/*
	 * Now, since a flush may have to connect the loopback QP. While the client is
	 * being unregistered, the CM could see a device go before we have let go of it.
	 */
	rds_ib_flush_mrs();
	ib_unregister_client(&client);
	rds_ib_keys_exit();
	rds_ib_incs_exit();
	rds_ib_config_exit();
	destroy_workqueues(ARRAY_SIZE(workqueues));
}

static void stop_traffic(void)
{
	rds_ib_listen_stop();
	WRITE_ONCE(rds_ib_unloading, true);
	/* The socket layer tests the flag, and then queues work, under RCU. */
	synchronize_rcu();
	rds_ib_conns_destroy();
}

static int __init rds_ib_init(void)
{
	int ret = rds_ib_listen_bind() ?: start_services();

	if (ret) {
		rds_ib_listen_stop();
		return ret;
	}
	ret = rds_ib_listen_start();
	if (ret) {
		stop_traffic();
		stop_services();
		return ret;
	}
	/* Last, since sockets can bind from here on, and nothing could take that back */
	rds_ib_debugfs_init();
	rds_ib_info_init();
	rds_trans_register(&rds_ib_transport);
	return 0;
}
module_init(rds_ib_init);

static void __exit rds_ib_exit(void)
{
	rds_trans_unregister(&rds_ib_transport);
	rds_ib_info_exit();
	rds_ib_debugfs_exit();
	stop_traffic();
	stop_services();
}
module_exit(rds_ib_exit);

MODULE_DESCRIPTION("RDS over RDMA (rds-fastreg)");
MODULE_VERSION("0.2.0");
MODULE_LICENSE("GPL");
