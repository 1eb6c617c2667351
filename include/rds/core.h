/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The RDS socket layer (rds.ko), as a transport sees it.
 *
 * Its structures come from its own header in a kernel source tree, and from
 * the BTF of the target's rds.ko otherwise (see scripts/core-types). This file
 * adds the constants, which BTF lacks, and the functions that the transport
 * calls. The compiler checks each prototype against the header or the BTF, and
 * in a source tree each constant too.
 */
#ifndef _RDS_CORE_H
#define _RDS_CORE_H

#include <linux/rds.h>
#include <linux/rhashtable.h>
#include <linux/scatterlist.h>
#include <net/sock.h>
#include <rdma/rdma_cm.h>

#ifdef RDS_TYPES_FROM_BTF
#include <rds/btf_types.h>
#define RDS_CORE_VALUE(name, value)	enum { name = (value) }
#else
#include <../net/rds/rds.h>
#define RDS_CORE_VALUE(name, value)	static_assert((value) == name)
#endif

/* Sizes */
RDS_CORE_VALUE(RDS_MAX_MSG_SIZE, 1048576);
RDS_CORE_VALUE(RDS_CONG_MAP_BYTES, 8192);

/* The port that no socket can bind */
RDS_CORE_VALUE(RDS_FLAG_PROBE_PORT, 1);

/* rds_conn_path.cp_state */
RDS_CORE_VALUE(RDS_CONN_DOWN, 0);
RDS_CORE_VALUE(RDS_CONN_CONNECTING, 1);
RDS_CORE_VALUE(RDS_CONN_DISCONNECTING, 2);
RDS_CORE_VALUE(RDS_CONN_UP, 3);

/* rds_header.h_flags */
RDS_CORE_VALUE(RDS_FLAG_CONG_BITMAP, 1);
RDS_CORE_VALUE(RDS_FLAG_ACK_REQUIRED, 2);
RDS_CORE_VALUE(RDS_FLAG_RETRANSMITTED, 4);

/* Header extensions: the key that an operation has used, and a key for the peer to use */
RDS_CORE_VALUE(RDS_EXTHDR_RDMA, 2);
RDS_CORE_VALUE(RDS_EXTHDR_RDMA_DEST, 3);

/* Bit numbers in rds_message.m_flags */
RDS_CORE_VALUE(RDS_MSG_ON_SOCK, 1);
RDS_CORE_VALUE(RDS_MSG_ON_CONN, 2);
RDS_CORE_VALUE(RDS_MSG_ACK_REQUIRED, 4);
RDS_CORE_VALUE(RDS_MSG_MAPPED, 6);

/* rm_atomic_op.op_type */
RDS_CORE_VALUE(RDS_ATOMIC_TYPE_CSWP, 0);

/* Indices of rds_incoming.i_rx_lat_trace */
RDS_CORE_VALUE(RDS_MSG_RX_HDR, 0);
RDS_CORE_VALUE(RDS_MSG_RX_START, 1);

/* Transports */
void rds_trans_register(struct rds_transport *ops);
void rds_trans_unregister(struct rds_transport *ops);

/* Connections */
struct rds_connection *rds_conn_create(struct net *ns, const struct in6_addr *local,
				       const struct in6_addr *peer, struct rds_transport *ops,
				       u8 lane, gfp_t flags, int ifindex);
void rds_connect_path_complete(struct rds_conn_path *path, int from_state);
void rds_conn_path_connect_if_down(struct rds_conn_path *path);
void rds_conn_path_drop(struct rds_conn_path *path, bool even_if_unloading);
void rds_conn_destroy(struct rds_connection *victim);
int rds_addr_cmp(const struct in6_addr *left, const struct in6_addr *right);

/* Sending */
extern struct workqueue_struct *rds_wq;
int rds_send_xmit(struct rds_conn_path *path);
void rds_send_path_drop_acked(struct rds_conn_path *path, u64 sequence,
			      int (*covers)(struct rds_message *msg, u64 sequence));
void rds_message_addref(struct rds_message *msg);
void rds_message_put(struct rds_message *msg);
void rds_message_unmapped(struct rds_message *msg);

/* Receiving */
void rds_inc_path_init(struct rds_incoming *msg, struct rds_conn_path *path,
		       struct in6_addr *from);
void rds_recv_incoming(struct rds_connection *via, struct in6_addr *from, struct in6_addr *to,
		       struct rds_incoming *msg, gfp_t flags);
void rds_inc_put(struct rds_incoming *msg);
void rds_cong_map_updated(struct rds_cong_map *ports, u64 cleared);

/* Counters and rds-info */
DECLARE_PER_CPU_SHARED_ALIGNED(struct rds_statistics, rds_stats);

typedef void rds_info_source(struct socket *asker, unsigned int room,
			     struct rds_info_iterator *out, struct rds_info_lengths *needed);
void rds_info_register_func(int option, rds_info_source *source);
void rds_info_deregister_func(int option, rds_info_source *source);
void rds_stats_info_copy(struct rds_info_iterator *out, u64 *counts,
			 const char *const *labels, size_t count);
void rds_for_each_conn_info(struct socket *asker, unsigned int room,
			    struct rds_info_iterator *out, struct rds_info_lengths *needed,
			    int (*describe)(struct rds_connection *, void *),
			    u64 *record, size_t record_size);

#endif
