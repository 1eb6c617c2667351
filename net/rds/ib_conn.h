/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_CONN_H
#define _RDS_IB_CONN_H

#include <rds/core.h>

#include "ib_peer.h"
#include "ib_queue.h"
#include "ib_reason.h"
#include "ib_restart.h"

struct rds_ib_device;
struct rds_ib_endpoint;

/* What a connection does while it is down */
enum rds_ib_dialling {
	RDS_IB_DIALS,		/* whenever the socket layer says so */
	RDS_IB_AWAITS_TURN,	/* the peer keeps refusing it */
	RDS_IB_SLEEPS,		/* it has nothing to send */
};

/**
 * struct rds_ib_conn - what outlasts a connection's QPs
 * @path: the socket layer's side, which RCU does not keep alive
 * @node: in the list of all connections
 * @id: names it in traces and debugfs
 * @local: this host's address
 * @peer: the peer's
 * @tos: the lane
 * @host: what it shares with the other connections to @peer
 * @counted: it is known which side made it, which matters to max_connections; under cp_cm_lock
 * @ep: the current endpoint or NULL. Changed under cp_cm_lock; stable while the
 *	path is up and RDS_IN_XMIT is held; otherwise read under RCU
 * @incarnation: tells the peer when our sequence numbers start again
 * @peer_incarnation: the peer's, or 0 for stock; under the endpoint's send lock
 * @peer_restarted: it has changed, and @queue has not been told; likewise
 * @received: the last message of that incarnation that earlier QPs have brought; likewise
 * @firsts: what a stock peer has sent first
 * @undetached: the low bits of the first sequence number that ib_detach.c has not seen
 * @queue: the messages, while no endpoint is up
 * @hidden: the socket layer's list of them meanwhile; under cp_lock
 * @suspended_at: jiffies when the last endpoint that had been up ended
 * @unread: delivered messages that sockets still hold
 * @requested: the peer has asked to connect since an attempt last timed out; under cp_cm_lock
 * @doublings: of the time that an attempt gets; changed under cp_cm_lock
 * @last_drop: why the last endpoint that had been up ended
 * @last_failure: why the last attempt to connect failed
 * @failures: attempts that have failed in a row; under cp_cm_lock
 * @failing_since: jiffies at the first of them; likewise
 * @dialling: see its type; changed under cp_cm_lock
 * @connects_seen: @host's count of connects at its last attempt; likewise
 * @turn: @host's turn when the supervisor last gave it one
 * @has_turn: it has not used that yet
 * @rcu: the list is read under RCU
 */
struct rds_ib_conn {
	struct rds_conn_path *path;
	struct list_head node;
	u32 id;
	struct in6_addr local;
	struct in6_addr peer;
	u8 tos;
	struct rds_ib_peer *host;
	bool counted;
	struct rds_ib_endpoint __rcu *ep;
	u64 incarnation;
	u64 peer_incarnation;
	bool peer_restarted;
	u64 received;
	struct rds_ib_firsts firsts;
	unsigned long undetached;
	struct rds_ib_queue queue;
	struct list_head hidden;
	unsigned long suspended_at;
	atomic_t unread;
	bool requested;
	unsigned int doublings;
	enum rds_ib_reason last_drop;
	enum rds_ib_reason last_failure;
	u32 failures;
	unsigned long failing_since;
	enum rds_ib_dialling dialling;
	int connects_seen;
	u32 turn;
	int has_turn;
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

/* Set a grace period before rds_ib_conns_destroy(): nothing dials or delivers any more. */
extern bool rds_ib_unloading;

int rds_ib_conn_alloc(struct rds_connection *conn, gfp_t gfp);
void rds_ib_conn_free(void *data);
bool rds_ib_conn_allowed(const struct in6_addr *local, const struct in6_addr *peer, u8 tos);
void rds_ib_conn_count(struct rds_ib_conn *ic, bool by_peer);
struct rds_ib_device *rds_ib_conn_enter_device(struct rds_ib_conn *ic);
bool rds_ib_conn_is_prompt(struct rds_ib_conn *ic);
void rds_ib_conn_send(struct rds_ib_conn *ic);
void rds_ib_conn_hold_message(struct rds_ib_conn *ic);
void rds_ib_conn_release_message(struct rds_ib_conn *ic);
void rds_ib_conns_destroy(void);

#endif
