/* SPDX-License-Identifier: GPL-2.0 */
/* Accessors for the socket layer's structures. ib_socket_layer.c gives the reason for each. */
#ifndef _RDS_IB_SOCKET_LAYER_H
#define _RDS_IB_SOCKET_LAYER_H

#include <rds/core.h>

static inline u64 rds_ib_msg_seq(const struct rds_message *rm)
{
	return be64_to_cpu(rm->m_inc.i_hdr.h_sequence);
}

static inline u32 rds_ib_msg_len(const struct rds_message *rm)
{
	return be32_to_cpu(rm->m_inc.i_hdr.h_len);
}

/* An operation is an RDMA READ, an RDMA WRITE or an atomic. */
static inline bool rds_ib_msg_has_ops(const struct rds_message *rm)
{
	return rm->rdma.op_active || rm->atomic.op_active;
}

/* A silent message has only operations, and the peer's program is not told of them. */
static inline bool rds_ib_msg_is_silent(const struct rds_message *rm)
{
	if (rm->data.op_nents || rm->m_rdma_cookie)
		return false;
	if (rm->rdma.op_active)
		return rm->rdma.op_silent && (!rm->atomic.op_active || rm->atomic.op_silent);
	return rm->atomic.op_active && rm->atomic.op_silent;
}

/* These bits say which of a message's operations have RDS_RDMA_NOTIFY_ME. */
#define RDS_IB_NOTIFY_RDMA	BIT(0)
#define RDS_IB_NOTIFY_ATOMIC	BIT(1)

/* What a message's socket wants done with it */
enum rds_ib_msg_owner {
	RDS_IB_MSG_NO_SOCKET,	/* it is a pong */
	RDS_IB_MSG_WANTED,
	RDS_IB_MSG_CANCELED,
	RDS_IB_MSG_CLOSED,
};

int rds_ib_path_state(const struct rds_conn_path *path);
int rds_ib_path_transition(struct rds_conn_path *path, int from, int to);
void rds_ib_path_shorten_backoff(struct rds_conn_path *path);
void rds_ib_path_await_shutdown(struct rds_conn_path *path);
u64 rds_ib_path_next_rx_seq(const struct rds_conn_path *path);
void rds_ib_path_restart_rx_seq(struct rds_conn_path *path);

void rds_ib_path_xmit(struct rds_conn_path *path);
bool rds_ib_path_has_unsent(const struct rds_conn_path *path);
void rds_ib_path_hide_sent(struct rds_conn_path *path, struct list_head *hidden);
void rds_ib_path_restore_sent(struct rds_conn_path *path, struct list_head *hidden);
void rds_ib_path_requeue(struct rds_conn_path *path, struct list_head *hidden);
void rds_ib_path_waive_ack(struct rds_conn_path *path, struct rds_message *rm);
void rds_ib_path_drop_acked(struct rds_conn_path *path, u64 seq);

void rds_ib_path_queue_map(struct rds_conn_path *path);
bool rds_ib_path_take_map(struct rds_conn_path *path);
void *rds_ib_cong_bytes(const struct rds_cong_map *map, u32 offset);
bool rds_ib_cong_assign(struct rds_cong_map *map, u16 port, bool congested);

enum rds_ib_msg_owner rds_ib_msg_owner(const struct rds_message *rm);
bool rds_ib_msg_asks_for_ack(const struct rds_message *rm);
bool rds_ib_msg_sndbuf_is_half_full(const struct rds_message *rm);
bool rds_ib_msg_socket_has_unread(const struct rds_message *rm);
void rds_ib_msg_put_atomic(struct rds_message *rm, struct rds_message **deferred);
void rds_ib_msg_put_deferred(struct rds_message *deferred);
bool rds_ib_msg_claim_ops(struct rds_message *rm, u8 *notify);
bool rds_ib_msg_return_ops(struct rds_message *rm, u8 notify);
void rds_ib_msg_report_ops(struct rds_message *rm, u8 notify, int status);
bool rds_ib_inc_was_queued(const struct rds_incoming *inc);

u32 rds_ib_region_flags(const u32 *key);
void rds_ib_regions_in_use(void);
void rds_ib_path_detach_regions(struct rds_conn_path *path, unsigned long *next_seq);
void *rds_ib_msg_detach_region(struct rds_conn_path *path, struct rds_message *rm,
			       bool *invalidate);

#endif
