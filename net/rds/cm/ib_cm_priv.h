/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the cm layer share among themselves. */
#ifndef _RDS_IB_CM_PRIV_H
#define _RDS_IB_CM_PRIV_H

#include "../rx/ib_rx.h"
#include "../tx/ib_tx.h"
#include "ib_cm.h"

struct rds_ib_peer;

/* When a connection that is down tries to connect */
enum rds_ib_reconnect {
	RDS_IB_RECONNECT_ALWAYS,	/* whenever the socket layer says so */
	RDS_IB_RECONNECT_IN_TURN,	/* the peer keeps refusing it */
	RDS_IB_RECONNECT_ON_DEMAND,	/* it has nothing to send */
};

/* A connection with this layer's state. cp_cm_lock guards it, unless a comment says otherwise. */
struct rds_ib_cm_conn {
	struct rds_ib_conn base;
	struct rcu_head rcu;

	/* ib_connect.c */
	bool counted;			/* it is known which side made the connection */
	bool requested;			/* the peer has asked since an attempt last timed out */
	unsigned int doublings;		/* of the time that an attempt gets */

	/* ib_monitor.c. Its worker takes no lock, and writes @cycle and @has_turn. */
	struct rds_ib_peer *peer;
	u32 failures;			/* attempts that have failed in a row */
	unsigned long failing_since;
	enum rds_ib_reconnect reconnect;
	int connects_seen;		/* the peer's count of connects at the last attempt */
	u32 cycle;			/* the peer's cycle in which it last had a turn */
	int has_turn;			/* it has not used that turn yet */
};

/* An endpoint with this layer's state */
struct rds_ib_cm_ep {
	struct rds_ib_endpoint base;
	struct rcu_head rcu;

	/* ib_connect.c */
	struct rdma_cm_id *cm_id;	/* NULL until an active endpoint has made one */
	u8 peer_chunks;			/* the size of the peer's receives */
	unsigned long born;
	unsigned long built_at;		/* when it got its QP, and its handshake began */
	struct delayed_work deadline;	/* ends an attempt that gets no answer */
	struct task_struct *connector;	/* for RDS_IB_QUIRK_CONNECT_BLOCKS; the teardown takes it */
	struct completion answered;	/* its request has had an answer, or was not sent */
	struct completion launched;	/* its creator has finished with it */
	bool key_misused;		/* its first fault was a refused operation of the peer's */

	/* ib_listen.c, under cp_cm_lock */
	bool doubted;			/* a request has been refused while it was up */

	/* ib_teardown.c */
	struct completion stopped;
	bool awaited;			/* the socket layer is shutting it down; cp_cm_lock */

	/* ib_monitor.c. Once the endpoint is up, only its worker uses these. */
	u32 frames_seen;
	unsigned long heard_at;
};

static inline struct rds_ib_cm_conn *rds_ib_cm_conn(struct rds_ib_conn *ic)
{
	return container_of(ic, struct rds_ib_cm_conn, base);
}

static inline struct rds_ib_cm_ep *rds_ib_cm_ep(struct rds_ib_endpoint *ep)
{
	return container_of(ep, struct rds_ib_cm_ep, base);
}

/* ib_connect.c */
bool rds_ib_cm_may_accept(const struct rds_ib_offer *offer);
void rds_ib_cm_note_request(struct rds_ib_conn *ic);
void rds_ib_cm_note_activity(void);
void rds_ib_cm_note_attempt_over(void);
struct rds_ib_cm_ep *rds_ib_cm_new_attempt(struct rds_ib_conn *ic, bool passive);
int rds_ib_cm_event(struct rdma_cm_id *id, struct rdma_cm_event *event);
void rds_ib_cm_accept(struct rds_ib_cm_ep *cep, struct rdma_cm_id *id,
		      const struct rds_ib_offer *request, const struct rdma_conn_param *asked);
void rds_ib_cm_reject(struct rdma_cm_id *id);

/* ib_teardown.c */
struct rds_ib_cm_ep *rds_ib_cm_ep_alloc(struct rds_ib_conn *ic);

/* ib_monitor.c */
int rds_ib_monitor_add(struct rds_ib_cm_conn *cc, const struct in6_addr *peer);
void rds_ib_monitor_remove(struct rds_ib_cm_conn *cc);
bool rds_ib_monitor_may_connect(struct rds_ib_cm_conn *cc);
bool rds_ib_monitor_peer_is_stock(const struct rds_ib_cm_conn *cc);
void rds_ib_monitor_note_up(struct rds_ib_cm_ep *cep);
void rds_ib_monitor_note_failure(struct rds_ib_cm_conn *cc);
void rds_ib_monitor_stop(void);

#endif
