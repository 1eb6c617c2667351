// SPDX-License-Identifier: GPL-2.0
/* RDS_INFO_IB_CONNECTIONS and its IPv6 twin, which rds-info -I reads. */
#include "../mr/ib_mr.h"
#include "../rx/ib_rx.h"
#include "../tx/ib_tx.h"
#include "ib_admin.h"

/* This runs under RCU, for the connections of all transports. */
static int rds_ib_info_describe_v6(struct rds_connection *conn, void *record)
{
	struct rds6_info_rdma_connection *info = record;
	const struct rds_ib_endpoint *ep;
	struct rds_ib_device *dev;
	struct rds_ib_tx_info tx;
	struct rds_ib_rx_info rx;

	if (conn->c_trans->t_type != RDS_TRANS_IB)
		return 0;
	memset(info, 0, sizeof(*info));
	info->src_addr = conn->c_laddr;
	info->dst_addr = conn->c_faddr;
	info->tos = conn->c_tos;

	ep = rcu_dereference(rds_ib_conn_of(conn)->ep);
	dev = ep ? READ_ONCE(ep->dev) : NULL;
	if (!dev || !READ_ONCE(ep->was_up))
		return 1;
	rds_ib_tx_get_info(ep->tx, &tx);
	rds_ib_rx_get_info(ep->rx, &rx);
	memcpy(info->src_gid, &ep->info.local_gid, sizeof(info->src_gid));
	memcpy(info->dst_gid, &ep->info.peer_gid, sizeof(info->dst_gid));
	info->sl = ep->info.service_level;
	info->max_send_wr = tx.max_wrs;
	info->max_recv_wr = rx.depth;
	info->max_send_sge = dev->caps.send_sge;
	info->rdma_mr_max = rds_ib_pool(dev, RDS_IB_POOL_1M)->limit;
	info->rdma_mr_size = rds_ib_pool(dev, RDS_IB_POOL_1M)->max_pages;
	return 1;
}

static int rds_ib_info_describe_v4(struct rds_connection *conn, void *record)
{
	struct rds_info_rdma_connection *info = record;
	struct rds6_info_rdma_connection wide;

	if (conn->c_isv6 || !rds_ib_info_describe_v6(conn, &wide))
		return 0;
	/* Only the addresses differ. */
	info->src_addr = wide.src_addr.s6_addr32[3];
	info->dst_addr = wide.dst_addr.s6_addr32[3];
	memcpy(record + offsetof(typeof(*info), src_gid),
	       (void *)&wide + offsetof(typeof(wide), src_gid),
	       sizeof(*info) - offsetof(typeof(*info), src_gid));
	return 1;
}

static void rds_ib_info_list_v4(struct socket *sock, unsigned int room,
				struct rds_info_iterator *out, struct rds_info_lengths *needed)
{
	struct rds_info_rdma_connection record __aligned(8);

	rds_for_each_conn_info(sock, room, out, needed, rds_ib_info_describe_v4, (u64 *)&record,
			       sizeof(record));
}

static void rds_ib_info_list_v6(struct socket *sock, unsigned int room,
				struct rds_info_iterator *out, struct rds_info_lengths *needed)
{
	struct rds6_info_rdma_connection record __aligned(8);

	rds_for_each_conn_info(sock, room, out, needed, rds_ib_info_describe_v6, (u64 *)&record,
			       sizeof(record));
}

/* Context: Module init. */
void rds_ib_info_init(void)
{
	rds_info_register_func(RDS_INFO_IB_CONNECTIONS, rds_ib_info_list_v4);
	if (IS_ENABLED(CONFIG_IPV6))
		rds_info_register_func(RDS6_INFO_IB_CONNECTIONS, rds_ib_info_list_v6);
}

/* Context: Module exit. */
void rds_ib_info_exit(void)
{
	if (IS_ENABLED(CONFIG_IPV6))
		rds_info_deregister_func(RDS6_INFO_IB_CONNECTIONS, rds_ib_info_list_v6);
	rds_info_deregister_func(RDS_INFO_IB_CONNECTIONS, rds_ib_info_list_v4);
}
