/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_CONN_H
#define _RDS_IB_CONN_H

#include <rds/core.h>

#include "ib_reason.h"

struct rds_ib_device;
struct rds_ib_endpoint;

/**
 * struct rds_ib_conn - what outlasts a connection's QPs
 * @path: the socket layer's side, which RCU does not keep alive
 * @node: in the list of all connections
 * @id: names it in traces and debugfs
 * @local: this host's address
 * @peer: the peer's
 * @tos: the lane
 * @ep: the current endpoint or NULL. Changed under cp_cm_lock; stable while the
 *	path is up and RDS_IN_XMIT is held; otherwise read under RCU
 * @incarnation: tells the peer when our sequence numbers start again
 * @peer_incarnation: the peer's, or 0 for stock; the receive path's
 * @unread: delivered messages that sockets still hold
 * @requested: the peer has asked to connect since an attempt last timed out; under cp_cm_lock
 * @doublings: of the time that an attempt gets; changed under cp_cm_lock
 * @last_drop: why the last endpoint that had been up ended
 * @last_failure: why the last attempt to connect failed
 * @rcu: the list is read under RCU
 */
struct rds_ib_conn {
	struct rds_conn_path *path;
	struct list_head node;
	u32 id;
	struct in6_addr local;
	struct in6_addr peer;
	u8 tos;
	struct rds_ib_endpoint __rcu *ep;
	u64 incarnation;
	u64 peer_incarnation;
	atomic_t unread;
	bool requested;
	unsigned int doublings;
	enum rds_ib_reason last_drop;
	enum rds_ib_reason last_failure;
	struct rcu_head rcu;
};

extern struct rds_transport rds_ib_transport;

static inline struct rds_ib_conn *rds_ib_conn_of(const struct rds_connection *conn)
{
	return conn->c_path->cp_transport_data;
}

/* For a connection found under RCU, which is also needed to follow its endpoint */
#define rds_ib_for_each_conn_rcu(ic) list_for_each_entry_rcu(ic, &rds_ib_conns, node)
extern struct list_head rds_ib_conns;

int rds_ib_conn_alloc(struct rds_connection *conn, gfp_t gfp);
void rds_ib_conn_free(void *data);
bool rds_ib_conn_allowed(const struct in6_addr *local, const struct in6_addr *peer, u8 tos);
struct rds_ib_device *rds_ib_conn_enter_device(struct rds_ib_conn *ic);
void rds_ib_conn_meet(struct rds_ib_conn *ic, u64 peer_incarnation);
void rds_ib_conn_send(struct rds_ib_conn *ic);
void rds_ib_conn_hold_message(struct rds_ib_conn *ic);
void rds_ib_conn_release_message(struct rds_ib_conn *ic);
void rds_ib_conns_destroy(void);

#endif
