/* SPDX-License-Identifier: GPL-2.0 */
/* Accessors for the socket layer's structures. ib_socket_layer.c says why they are needed. */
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

static inline bool rds_ib_msg_reads(const struct rds_message *rm)
{
	return rm->rdma.op_active && !rm->rdma.op_write;
}

static inline bool rds_ib_msg_writes(const struct rds_message *rm)
{
	return rm->rdma.op_active && rm->rdma.op_write;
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

/* A transport is not told of a cancel or a close, so it has to look. Context: Any. */
static inline enum rds_ib_msg_owner rds_ib_msg_owner(const struct rds_message *rm)
{
	if (!rm->m_rs)
		return RDS_IB_MSG_NO_SOCKET;
	if (test_bit(RDS_MSG_ON_SOCK, &rm->m_flags))
		return RDS_IB_MSG_WANTED;
	/* Pairs with the locks that rds_release() takes after it has set SOCK_DEAD. */
	smp_rmb();
	return sock_flag(&rm->m_rs->rs_sk, SOCK_DEAD) ? RDS_IB_MSG_CLOSED : RDS_IB_MSG_CANCELED;
}

/* The socket layer asks for an ack by a flag, which it leaves out of the header. Context: Any. */
static inline bool rds_ib_msg_asks_for_ack(const struct rds_message *rm)
{
	return test_bit(RDS_MSG_ACK_REQUIRED, &rm->m_flags);
}

/*
 * RDS has no MSG_MORE. A program that sends while it has unread messages is likely to
 * send again at once, so this takes its place. Context: Any; the answer is a hint.
 */
static inline bool rds_ib_msg_socket_has_unread(const struct rds_message *rm)
{
	const struct rds_sock *rs = READ_ONCE(rm->m_rs);

	return rs && !list_empty(&rs->rs_recv_queue);
}

/* rds_recv_incoming() does not say whether a socket has kept the message. Context: Any. */
static inline bool rds_ib_inc_was_queued(const struct rds_incoming *inc)
{
	return refcount_read(&inc->i_refcount) > 1;
}

/* Tell whether a message still holds the region of its key. Context: Any. */
static inline bool rds_ib_msg_has_region(const struct rds_message *rm)
{
	return READ_ONCE(rm->rdma.op_rdma_mr);
}

/* Tell whether messages have been queued from the number @seq on. Context: Any. */
static inline bool rds_ib_path_has_newer(const struct rds_conn_path *path, const unsigned long *seq)
{
	/* Pairs with rds_ib_path_detach_regions(), on a CPU that has seen the caller's message. */
	return smp_load_acquire(seq) != (unsigned long)READ_ONCE(path->cp_next_tx_seq);
}

int rds_ib_path_state(const struct rds_conn_path *path);
int rds_ib_path_transition(struct rds_conn_path *path, int from, int to);
void rds_ib_path_shorten_backoff(struct rds_conn_path *path);
void rds_ib_path_await_shutdown(struct rds_conn_path *path);
u64 rds_ib_path_next_rx_seq(const struct rds_conn_path *path);
void rds_ib_path_set_next_rx_seq(struct rds_conn_path *path, u64 seq);
bool rds_ib_path_accept_early(struct rds_conn_path *path, struct rds_header *hdr);

void rds_ib_path_xmit(struct rds_conn_path *path);
bool rds_ib_path_has_unsent(const struct rds_conn_path *path);
void rds_ib_path_hide_sent(struct rds_conn_path *path, struct list_head *hidden);
void rds_ib_path_restore_sent(struct rds_conn_path *path, struct list_head *hidden);
void rds_ib_path_requeue(struct rds_conn_path *path, struct list_head *hidden);
void rds_ib_path_waive_ack(struct rds_conn_path *path, struct rds_message *rm);
void rds_ib_path_drop_acked(struct rds_conn_path *path, u64 seq, bool waived);

void rds_ib_path_queue_map(struct rds_conn_path *path);
bool rds_ib_path_take_map(struct rds_conn_path *path);
void *rds_ib_cong_bytes(const struct rds_cong_map *map, u32 offset);
bool rds_ib_cong_assign(struct rds_cong_map *map, u16 port, bool congested);

bool rds_ib_msg_sndbuf_is_half_full(const struct rds_message *rm);
bool rds_ib_try_dirty(struct scatterlist *sg, unsigned int nr_pages);
void rds_ib_msg_put_atomic(struct rds_message *rm, struct rds_message **deferred);
void rds_ib_msg_put_deferred(struct rds_message *deferred);
bool rds_ib_msg_claim_ops(struct rds_message *rm, u8 *notify);
bool rds_ib_msg_return_ops(struct rds_message *rm, u8 notify);
void rds_ib_msg_report_ops(struct rds_message *rm, u8 notify, int status);

u32 rds_ib_region_flags(const u32 *key);
void rds_ib_path_detach_regions(struct rds_conn_path *path, unsigned long *next_seq);
void *rds_ib_msg_detach_region(struct rds_conn_path *path, struct rds_message *rm,
			       bool *invalidate);

#endif
