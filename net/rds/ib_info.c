// SPDX-License-Identifier: GPL-2.0
/* RDS_INFO_IB_CONNECTIONS and its IPv6 twin, which rds-info -I reads. */
#include "ib_endpoint.h"
#include "ib_info.h"

/* Runs under RCU, for the connections of all transports. */
static int describe_v6(struct rds_connection *conn, void *record)
{
	struct rds6_info_rdma_connection *info = record;
	const struct rds_ib_endpoint *ep;
	const struct rds_ib_device *dev;

	if (conn->c_trans != &rds_ib_transport)
		return 0;
	memset(info, 0, sizeof(*info));
	info->src_addr = conn->c_laddr;
	info->dst_addr = conn->c_faddr;
	info->tos = conn->c_tos;

	ep = rcu_dereference(rds_ib_conn_of(conn)->ep);
	dev = ep ? READ_ONCE(ep->dev) : NULL;
	if (!dev || !READ_ONCE(ep->facts.established))
		return 1;
	memcpy(info->src_gid, &ep->facts.local_gid, sizeof(info->src_gid));
	memcpy(info->dst_gid, &ep->facts.peer_gid, sizeof(info->dst_gid));
	info->sl = ep->facts.service_level;
	info->max_send_wr = ep->tx.sq.ring.limit;
	info->max_recv_wr = ep->rx.rq.depth;
	info->max_send_sge = dev->limits.send_sge;
	info->rdma_mr_max = dev->pools[RDS_IB_POOL_1M].limit;
	info->rdma_mr_size = dev->pools[RDS_IB_POOL_1M].max_pages;
	return 1;
}

static int describe_v4(struct rds_connection *conn, void *record)
{
	struct rds_info_rdma_connection *info = record;
	struct rds6_info_rdma_connection wide;

	if (conn->c_isv6 || !describe_v6(conn, &wide))
		return 0;
	/* Only the addresses differ. */
	info->src_addr = wide.src_addr.s6_addr32[3];
	info->dst_addr = wide.dst_addr.s6_addr32[3];
	memcpy(record + offsetof(typeof(*info), src_gid),
	       (void *)&wide + offsetof(typeof(wide), src_gid),
	       sizeof(*info) - offsetof(typeof(*info), src_gid));
	return 1;
}

static void list_v4(struct socket *sock, unsigned int room, struct rds_info_iterator *out,
		    struct rds_info_lengths *needed)
{
	struct rds_info_rdma_connection record __aligned(8);

	rds_for_each_conn_info(sock, room, out, needed, describe_v4, (u64 *)&record,
			       sizeof(record));
}

static void list_v6(struct socket *sock, unsigned int room, struct rds_info_iterator *out,
		    struct rds_info_lengths *needed)
{
	struct rds6_info_rdma_connection record __aligned(8);

	rds_for_each_conn_info(sock, room, out, needed, describe_v6, (u64 *)&record,
			       sizeof(record));
}

/* Context: Module init. */
void rds_ib_info_init(void)
{
	rds_info_register_func(RDS_INFO_IB_CONNECTIONS, list_v4);
	if (IS_ENABLED(CONFIG_IPV6))
		rds_info_register_func(RDS6_INFO_IB_CONNECTIONS, list_v6);
}

/* Context: Module exit. */
void rds_ib_info_exit(void)
{
	if (IS_ENABLED(CONFIG_IPV6))
		rds_info_deregister_func(RDS6_INFO_IB_CONNECTIONS, list_v6);
	rds_info_deregister_func(RDS_INFO_IB_CONNECTIONS, list_v4);
}
