/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_ENDPOINT_H
#define _RDS_IB_ENDPOINT_H

#include "ib_conn.h"
#include "ib_recv.h"
#include "ib_send.h"

/**
 * struct rds_ib_endpoint - all that lives and dies with one QP
 * @conn: the connection
 * @cm_id: NULL until an active endpoint has made one, and after the stop
 * @dev: entered; NULL until the CM has chosen one, and after the stop
 * @passive: the peer connected
 * @fast: version of the fast format, or 0 for stock's; fixed before any receive
 * @peer_chunks: the peer's frame size, likewise
 * @born: jiffies at creation
 * @built_at: jiffies when it got its QP, and its handshake began
 * @dialer: the thread that sends the connect request, held until the stop takes it
 * @answered: that request has had its answer, or was not sent
 * @deadline: ends an attempt that gets no answer
 * @reason: an enum rds_ib_reason; not RDS_IB_OK once the endpoint has failed
 * @key_misused: before any other fault, a software device has refused an operation of the peer's
 * @launched: its creator no longer touches it, so it may stop
 * @stop_work: queued by the first failure
 * @stopped: only the memory is left
 * @awaited: the socket layer is shutting it down; under cp_cm_lock
 * @rcu: see rds_ib_conn.ep
 * @facts: noted, under cp_cm_lock, when the path comes up
 * @tx: the sending half
 * @rx: the receiving half
 */
struct rds_ib_endpoint {
	struct rds_ib_conn *conn;
	struct rdma_cm_id *cm_id;
	struct rds_ib_device *dev;
	bool passive;
	u8 fast;
	u8 peer_chunks;

	unsigned long born;
	unsigned long built_at;
	struct task_struct *dialer;
	struct completion answered;
	struct delayed_work deadline;
	atomic_t reason;
	bool key_misused;
	struct completion launched;
	struct work_struct stop_work;
	struct completion stopped;
	bool awaited;
	struct rcu_head rcu;

	struct {
		union ib_gid local_gid;
		union ib_gid peer_gid;
		u32 qp_num;
		u8 service_level;
		bool established;
		unsigned long up_since;
	} facts;

	struct rds_ib_tx tx;
	struct rds_ib_rx rx;
};

/* For stops, of which thousands can sleep at once, so that traffic waits for none */
extern struct workqueue_struct *rds_ib_endpoint_wq;
/* Endpoints that have neither come up nor stopped */
extern atomic_t rds_ib_attempts;

static inline bool rds_ib_endpoint_failed(const struct rds_ib_endpoint *ep)
{
	return atomic_read(&ep->reason) != RDS_IB_OK;
}

static inline struct rds_ib_endpoint *rds_ib_endpoint_locked(struct rds_ib_conn *ic)
{
	return rcu_dereference_protected(ic->ep, lockdep_is_held(&ic->path->cp_cm_lock));
}

struct rds_ib_endpoint *rds_ib_endpoint_alloc(struct rds_ib_conn *ic);
bool rds_ib_endpoint_attach(struct rds_ib_endpoint *ep);
enum rds_ib_reason rds_ib_endpoint_build(struct rds_ib_endpoint *ep);
void rds_ib_endpoint_fail(struct rds_ib_endpoint *ep, enum rds_ib_reason reason);
void rds_ib_endpoints_fail_on(struct rds_ib_device *dev);
void rds_ib_endpoint_shutdown(struct rds_conn_path *path);

#endif
