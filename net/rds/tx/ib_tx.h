/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The tx layer: it takes the socket layer's messages, posts them with their operations,
 * completes them, and carries them from one QP to the next.
 */
#ifndef _RDS_IB_TX_H
#define _RDS_IB_TX_H

#include "../conn/ib_conn.h"

struct rds_ib_mr;

/* The transport's operations */
int rds_ib_xmit(struct rds_connection *conn, struct rds_message *rm, unsigned int hdr_off,
		unsigned int sg, unsigned int off);
int rds_ib_xmit_rdma(struct rds_connection *conn, struct rm_rdma_op *op);
int rds_ib_xmit_atomic(struct rds_connection *conn, struct rm_atomic_op *op);
void rds_ib_xmit_complete(struct rds_conn_path *path);
bool rds_ib_xmit_take_reg(struct rds_ib_conn *ic, const struct rds_ib_mr *mr);

/* A connection's messages while it has no QP */
struct rds_ib_txq *rds_ib_txq_alloc(gfp_t gfp);
bool rds_ib_txq_is_empty(const struct rds_ib_conn *ic);
bool rds_ib_txq_has_senders(const struct rds_ib_conn *ic);
void rds_ib_txq_hide(struct rds_ib_conn *ic);
void rds_ib_txq_sweep(struct rds_ib_conn *ic);
void rds_ib_txq_purge(struct rds_ib_conn *ic);

/* The life of an endpoint's sending half, in order */
struct rds_ib_tx *rds_ib_tx_alloc(struct rds_ib_endpoint *ep);
int rds_ib_tx_build(struct rds_ib_tx *tx, struct rds_ib_wr_range *ranges, struct ib_qp_cap *cap);
void rds_ib_tx_open(struct rds_ib_tx *tx, u32 peer_chunks);
void rds_ib_tx_close(struct rds_ib_tx *tx);
void rds_ib_tx_drained(struct rds_ib_tx *tx);
void rds_ib_tx_release(struct rds_ib_tx *tx);
void rds_ib_tx_free(struct rds_ib_tx *tx);

void rds_ib_keepalive_request(struct rds_ib_tx *tx);

/* What the receiving half has learnt from some frames, or has done since the last update */
struct rds_ib_rx_update {
	/* From the peer */
	bool has_flow_control;		/* the next two are valid */
	u32 credits;
	bool peer_pauses;
	bool probed;			/* it wants a sign of life */
	bool pinged;			/* the socket layer has queued a pong */
	enum rds_ib_verdict verdict;	/* on our query */
	u64 ack_delayed;		/* the last message that needs a delayed ack, or 0 */
	u64 ack_soon;			/* the last that needs one soon, or 0 */

	/* For the peer */
	enum rds_ib_verdict our_verdict;
	u32 window;			/* receives that are kept posted from now on */
	u32 posted;			/* new ones */
	bool pause;			/* this host is at its cap on receive memory */
	bool starved;			/* no receive is posted */
};

void rds_ib_tx_init_credits(struct rds_ib_tx *tx, u32 window);
void rds_ib_tx_take_hello(struct rds_ib_tx *tx, const struct rds_ib_hello *hello);
enum rds_ib_reason rds_ib_tx_take_ack(struct rds_ib_tx *tx, u64 ack, struct rds_ib_waiter *waiter,
				      bool *parked);
enum rds_ib_reason rds_ib_tx_take_update(struct rds_ib_tx *tx,
					 const struct rds_ib_rx_update *update);

/* What debugfs and rds-info show of a sender */
struct rds_ib_tx_info {
	u32 credits;
	u32 peer_window;
	bool paused;
	bool pausing;
	u32 messages;
	u32 max_messages;
	u32 wrs;
	u32 max_wrs;
	u32 bounce_bytes;
};

void rds_ib_tx_get_info(struct rds_ib_tx *tx, struct rds_ib_tx_info *info);

#endif
