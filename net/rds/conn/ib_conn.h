/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The connection layer: connections, their endpoints, and the one way to fail.
 *
 * A connection is one (local address, peer address, TOS), and lasts until unload. An
 * endpoint is all that lives and dies with one of its QPs. The cm layer makes and frees
 * both, and the tx and rx layers hang their own state on them.
 */
#ifndef _RDS_IB_CONN_H
#define _RDS_IB_CONN_H

#include "../dev/ib_dev.h"

struct rds_ib_endpoint;
struct rds_ib_rx;
struct rds_ib_tx;
struct rds_ib_txq;

/**
 * struct rds_ib_conn - what outlasts a connection's QPs
 * @path: the socket layer's side, which RCU does not keep alive
 * @id: names it in traces and debugfs
 * @local: this host's address
 * @peer: the peer's
 * @tos: the lane
 * @ep: the current endpoint or NULL. It changes under cp_cm_lock, and is stable while the
 *	path is up and RDS_IN_XMIT is held. Otherwise it is read under RCU.
 * @session: belongs to the sender of @ep, under its lock
 * @txq: belongs to the tx layer
 * @undetached_seq: the first message that may still hold a region; under cp_lock
 * @firsts: belongs to the receiver of @ep, under its lock
 * @unread: delivered messages that sockets still hold
 * @last_drop: why the last endpoint that had been up ended; set by the cm layer
 * @last_failure: why the last attempt to connect failed; likewise
 */
struct rds_ib_conn {
	struct rds_conn_path *path;
	u32 id;
	struct in6_addr local;
	struct in6_addr peer;
	u8 tos;
	struct rds_ib_endpoint __rcu *ep;
	struct rds_ib_session session;
	struct rds_ib_txq *txq;
	unsigned long undetached_seq;
	struct rds_ib_first_msgs firsts;
	atomic_t unread;
	enum rds_ib_reason last_drop;
	enum rds_ib_reason last_failure;
};

/* An endpoint only moves down this list, and may skip states. */
enum rds_ib_endpoint_state {
	RDS_IB_EP_RESOLVING,	/* it has no QP yet */
	RDS_IB_EP_CONNECTING,	/* the CM's handshake is under way */
	RDS_IB_EP_ESTABLISHED,	/* the socket layer sends on it */
	RDS_IB_EP_STOPPING,	/* it has failed, and @stop_work is tearing it down */
	RDS_IB_EP_DEAD,		/* only its memory is left */
};

/**
 * struct rds_ib_endpoint - all that lives and dies with one QP
 * @conn: the connection
 * @state: an enum rds_ib_endpoint_state; only rds_ib_endpoint_set_state() changes it
 * @reason: an enum rds_ib_reason; only rds_ib_endpoint_fail() changes it
 * @stop_work: the cm layer's teardown, which the first failure queues
 * @tx: the sending half
 * @rx: the receiving half
 * @frames: how many frames have been received; written by @rx, read without a lock
 * @received_seq: the last message that has been; likewise
 * @more_coming: @rx is delivering a frame that has more messages; likewise
 * @dev: of which it is a user; NULL until the CM has chosen one, and after the teardown
 * @send_cq: of @qp
 * @recv_cq: the same as @send_cq if the device has only one completion vector
 * @qp: NULL until it has been built
 * @passive: the peer connected
 * @expects_stock: the peer has last spoken stock's format, or has asked for that
 * @fast_version: of the fast format, or 0 for stock's; fixed before any receive is posted
 * @was_up: it has been established, and @info is valid
 * @info: what rds-info and debugfs show
 *
 * rds_ib_endpoint_attach() sets @dev. The cm layer clears it, and writes the fields after it.
 */
struct rds_ib_endpoint {
	struct rds_ib_conn *conn;
	atomic_t state;
	atomic_t reason;
	struct work_struct stop_work;
	struct rds_ib_tx *tx;
	struct rds_ib_rx *rx;
	u32 frames;
	atomic64_t received_seq;
	bool more_coming;

	struct rds_ib_device *dev;
	struct rds_ib_cq *send_cq;
	struct rds_ib_cq *recv_cq;
	struct ib_qp *qp;
	bool passive;
	bool expects_stock;
	u8 fast_version;
	bool was_up;
	struct {
		union ib_gid local_gid;
		union ib_gid peer_gid;
		u32 qp_num;
		u8 service_level;
		u32 send_vector;
		u32 recv_vector;
	} info;
};

/*
 * This has all connections, by their ids. The socket layer frees one at once if it loses a
 * race to be created, so they are looked up under RCU. All others last until unload.
 */
extern struct xarray rds_ib_conns;

/* Teardowns run here. Thousands of them can sleep at once, and no other work waits for them. */
extern struct workqueue_struct *rds_ib_endpoint_wq;

static inline struct rds_ib_conn *rds_ib_conn_of(const struct rds_connection *conn)
{
	return conn->c_path->cp_transport_data;
}

static inline struct rds_ib_endpoint *rds_ib_conn_endpoint_locked(struct rds_ib_conn *ic)
{
	return rcu_dereference_protected(ic->ep, lockdep_is_held(&ic->path->cp_cm_lock));
}

static inline enum rds_ib_endpoint_state rds_ib_endpoint_state(const struct rds_ib_endpoint *ep)
{
	return atomic_read(&ep->state);
}

static inline bool rds_ib_endpoint_failed(const struct rds_ib_endpoint *ep)
{
	return rds_ib_endpoint_state(ep) >= RDS_IB_EP_STOPPING;
}

int rds_ib_conn_add(struct rds_ib_conn *ic, struct rds_connection *conn, gfp_t gfp);
void rds_ib_conn_remove(struct rds_ib_conn *ic);
struct rds_ib_device *rds_ib_conn_get_device(struct rds_ib_conn *ic);
void rds_ib_conn_add_unread(struct rds_ib_conn *ic, u32 messages);
void rds_ib_conn_remove_unread(struct rds_ib_conn *ic, u32 messages);

int rds_ib_endpoints_init(void);
void rds_ib_endpoints_exit(void);
bool rds_ib_endpoint_set_state(struct rds_ib_endpoint *ep, enum rds_ib_endpoint_state state);
bool rds_ib_endpoint_attach(struct rds_ib_endpoint *ep, struct ib_device *ib);
void rds_ib_endpoint_fail(struct rds_ib_endpoint *ep, enum rds_ib_reason reason);
void rds_ib_endpoints_fail_on(struct rds_ib_device *dev);

const char *rds_ib_reason_name(enum rds_ib_reason reason);
enum rds_ib_reason rds_ib_reason_of(enum ib_wc_status status);
void rds_ib_reason_report(enum rds_ib_reason reason, const struct in6_addr *local,
			  const struct in6_addr *peer, unsigned int tos);

#endif
