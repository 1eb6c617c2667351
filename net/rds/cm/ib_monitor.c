// SPDX-License-Identifier: GPL-2.0
/*
 * The connection monitor: twice a second it looks after connections that carry no traffic.
 *
 * An idle peer is probed, so that its death is noticed. One connection does that for all
 * to the same address, and the others join in only if it gets no answer. Stock does not
 * watch its own send queues, so there each connection is probed.
 *
 * The socket layer would reconnect every connection for ever. Here one that has nothing to
 * send stops trying, and those that a peer keeps refusing take turns.
 */
#include <linux/hashtable.h>
#include <net/ipv6.h>

#include "ib_cm_priv.h"

#define INTERVAL	(HZ / 2)
/* After this much silence one connection probes the peer, and after more all of them do. */
#define PROBE_ONE	(3 * HZ)
#define PROBE_ALL	(5 * HZ)
/* Crossing connects, and a peer that still has the old QP, cause this many failures. */
#define USUAL_FAILURES	4
/* A connection with nothing to send tries for this long, unless it is refused. */
#define IDLE_RECONNECT	(20 * HZ)
/* The pause between tries at a peer is this fraction of the time for which it has refused. */
#define PAUSE_FRACTION	16
#define SHORTEST_PAUSE	(3UL * HZ / 4)
#define LONGEST_PAUSE	(4UL * HZ)
#define SWEEP_ROUNDS	4

/* What all connections to one address share */
struct rds_ib_peer {
	struct hlist_node node;
	struct in6_addr addr;
	u32 users;			/* its connections; under the table's lock */
	struct rcu_head rcu;
	unsigned long heard_at;		/* when any of them last found the peer alive */
	atomic_t connects;		/* grows whenever one of them comes up */
	bool is_stock;			/* the last to come up had stock's format */

	/* The worker's */
	unsigned long probed_at;
	unsigned long tried_at;		/* when a refused connection last had a turn */
	unsigned long pause;		/* from then until the next turn */
	u32 cycle;			/* grows once every refused connection has had a turn */
	bool offered;			/* a turn is due, but the last candidate has had one */
	u32 offered_in;			/* the worker's round in which that was found */
};

static DEFINE_SPINLOCK(rds_ib_peers_lock);
static DEFINE_HASHTABLE(rds_ib_peers, 10);

static void rds_ib_monitor_worker(struct work_struct *work);
static DECLARE_DELAYED_WORK(rds_ib_monitor, rds_ib_monitor_worker);

static struct rds_ib_peer *rds_ib_peer_find_or_add(const struct in6_addr *addr)
{
	struct rds_ib_peer *peer;

	lockdep_assert_held(&rds_ib_peers_lock);
	hash_for_each_possible(rds_ib_peers, peer, node, ipv6_addr_hash(addr))
		if (ipv6_addr_equal(&peer->addr, addr))
			return peer;
	peer = kzalloc(sizeof(*peer), GFP_ATOMIC);
	if (peer) {
		peer->addr = *addr;
		hash_add(rds_ib_peers, &peer->node, ipv6_addr_hash(addr));
	}
	return peer;
}

/* Start looking after a new connection to @peer. Context: Any. Return: 0 or -ENOMEM. */
int rds_ib_monitor_add(struct rds_ib_cm_conn *cc, const struct in6_addr *peer)
{
	unsigned long flags;

	spin_lock_irqsave(&rds_ib_peers_lock, flags);
	cc->peer = rds_ib_peer_find_or_add(peer);
	if (cc->peer)
		cc->peer->users++;
	spin_unlock_irqrestore(&rds_ib_peers_lock, flags);
	queue_delayed_work(rds_ib_wq, &rds_ib_monitor, INTERVAL);
	return cc->peer ? 0 : -ENOMEM;
}

/* Undo rds_ib_monitor_add(). Context: Any. */
void rds_ib_monitor_remove(struct rds_ib_cm_conn *cc)
{
	struct rds_ib_peer *peer = cc->peer;
	unsigned long flags;

	spin_lock_irqsave(&rds_ib_peers_lock, flags);
	if (!--peer->users) {
		hash_del(&peer->node);
		kfree_rcu(peer, rcu);
	}
	spin_unlock_irqrestore(&rds_ib_peers_lock, flags);
}

/*
 * Tell whether a program is waiting for the connection in the socket layer. A sender waits
 * for a congested port before it queues its message, and only a connect brings a new map.
 */
static bool rds_ib_monitor_is_awaited(const struct rds_ib_conn *ic)
{
	const struct rds_cong_map *map = ic->path->cp_conn->c_fcong;

	if (rds_ib_path_has_unsent(ic->path))
		return true;
	for (u32 offset = 0; offset < RDS_CONG_MAP_BYTES; offset += RDS_IB_CHUNK)
		if (memchr_inv(rds_ib_cong_bytes(map, offset), 0, RDS_IB_CHUNK))
			return true;
	return false;
}

/* Tell whether another connection to the peer has come up since this one last tried. */
static bool rds_ib_monitor_peer_has_accepted(const struct rds_ib_cm_conn *cc)
{
	return READ_ONCE(cc->connects_seen) != atomic_read(&cc->peer->connects);
}

static enum rds_ib_reconnect rds_ib_monitor_choose(struct rds_ib_cm_conn *cc)
{
	struct rds_ib_conn *ic = &cc->base;
	bool refused = ic->last_failure == RDS_IB_REJECTED;
	bool has_turn = xchg(&cc->has_turn, false);

	if (cc->failures < USUAL_FAILURES || rds_ib_monitor_peer_has_accepted(cc))
		return RDS_IB_RECONNECT_ALWAYS;
	if ((refused || !rds_ib_is_within(cc->failing_since, IDLE_RECONNECT)) &&
	    !rds_ib_txq_has_senders(ic) && !rds_ib_monitor_is_awaited(ic)) {
		/* The next sendmsg() asks for a connect before it queues, and must get one. */
		cc->failures = 0;
		return RDS_IB_RECONNECT_ON_DEMAND;
	}
	return !refused || has_turn ? RDS_IB_RECONNECT_ALWAYS : RDS_IB_RECONNECT_IN_TURN;
}

/**
 * rds_ib_monitor_may_connect - decide on a connect that the socket layer asks for
 * @cc: a connection that is connecting, and has no endpoint
 *
 * Context: The path's workqueue; may sleep. cp_cm_lock is held.
 * Return: false if the path is down again, until the monitor or a program wakes it.
 */
bool rds_ib_monitor_may_connect(struct rds_ib_cm_conn *cc)
{
	enum rds_ib_reconnect reconnect;

	rds_ib_txq_sweep(&cc->base);
	reconnect = rds_ib_monitor_choose(cc);
	WRITE_ONCE(cc->reconnect, reconnect);
	if (reconnect == RDS_IB_RECONNECT_ALWAYS) {
		WRITE_ONCE(cc->connects_seen, atomic_read(&cc->peer->connects));
		return true;
	}
	rds_ib_path_transition(cc->base.path, RDS_CONN_CONNECTING, RDS_CONN_DOWN);
	return false;
}

/* Tell whether the connection's peer was last seen to run stock, on any lane. Context: Any. */
bool rds_ib_monitor_peer_is_stock(const struct rds_ib_cm_conn *cc)
{
	return READ_ONCE(cc->peer->is_stock);
}

/* Note that an endpoint is coming up. Context: cp_cm_lock is held. */
void rds_ib_monitor_note_up(struct rds_ib_cm_ep *cep)
{
	struct rds_ib_cm_conn *cc = rds_ib_cm_conn(cep->base.conn);

	cep->heard_at = jiffies;
	cc->failures = 0;
	WRITE_ONCE(cc->reconnect, RDS_IB_RECONNECT_ALWAYS);
	WRITE_ONCE(cc->peer->heard_at, jiffies);
	WRITE_ONCE(cc->peer->is_stock, !cep->base.fast_version);
	atomic_inc(&cc->peer->connects);
}

/* Note that an attempt to connect has failed. Context: cp_cm_lock is held. */
void rds_ib_monitor_note_failure(struct rds_ib_cm_conn *cc)
{
	if (!cc->failures++)
		WRITE_ONCE(cc->failing_since, jiffies);
}

/* Tell whether the connection that asks is one of those that should probe this peer now. */
static bool rds_ib_peer_takes_probe(struct rds_ib_peer *peer)
{
	unsigned long heard_at = READ_ONCE(peer->heard_at);

	if (rds_ib_is_within(heard_at, PROBE_ONE) ||
	    (rds_ib_is_within(heard_at, PROBE_ALL) && rds_ib_is_within(peer->probed_at, PROBE_ONE)))
		return false;
	peer->probed_at = jiffies;
	return true;
}

static void rds_ib_monitor_probe_if_quiet(struct rds_ib_endpoint *ep)
{
	struct rds_ib_peer *peer = rds_ib_cm_conn(ep->conn)->peer;
	struct rds_ib_cm_ep *cep = rds_ib_cm_ep(ep);
	u32 frames = READ_ONCE(ep->frames);

	if (frames != cep->frames_seen) {
		cep->frames_seen = frames;
		cep->heard_at = jiffies;
		WRITE_ONCE(peer->heard_at, jiffies);
	}
	if (ep->fast_version ? rds_ib_peer_takes_probe(peer) :
			       !rds_ib_is_within(cep->heard_at, PROBE_ONE))
		rds_ib_keepalive_request(ep->tx);
}

/* Tell whether a refused connection gets its peer's next try. */
static bool rds_ib_monitor_takes_turn(struct rds_ib_cm_conn *cc, u32 round)
{
	unsigned long pause = (jiffies - READ_ONCE(cc->failing_since)) / PAUSE_FRACTION;
	struct rds_ib_peer *peer = cc->peer;

	if (rds_ib_monitor_peer_has_accepted(cc))
		return true;
	if (rds_ib_is_within(peer->tried_at, peer->pause))
		return false;
	/* If a whole round has found no taker, all have had their turn, and they start again. */
	if (peer->offered && peer->offered_in != round)
		peer->cycle++;
	peer->offered = cc->cycle == peer->cycle;
	peer->offered_in = round;
	if (peer->offered)
		return false;
	cc->cycle = peer->cycle;
	peer->tried_at = jiffies;
	peer->pause = clamp(pause, SHORTEST_PAUSE, LONGEST_PAUSE);
	return true;
}

/* Only a connection that has tried to connect is looked into, and its path lasts until unload. */
static bool rds_ib_monitor_should_wake(struct rds_ib_cm_conn *cc, u32 round)
{
	struct rds_ib_conn *ic = &cc->base;

	switch (READ_ONCE(cc->reconnect)) {
	case RDS_IB_RECONNECT_ON_DEMAND:
		/* A sendmsg() asks for no connect if it has found the path still connecting. */
		return rds_ib_path_has_unsent(ic->path);
	case RDS_IB_RECONNECT_IN_TURN:
		/* One that has nothing to send any more is woken so that it stops trying. */
		if (rds_ib_txq_is_empty(ic) && !rds_ib_monitor_is_awaited(ic))
			return true;
		/* Without a turn, it is still woken now and then to put cancelled messages. */
		if (!rds_ib_monitor_takes_turn(cc, round))
			return !(round % SWEEP_ROUNDS) && !rds_ib_txq_is_empty(ic);
		WRITE_ONCE(cc->has_turn, true);
		return true;
	default:
		return false;
	}
}

static void rds_ib_monitor_worker(struct work_struct *work)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;
	static u32 round;
	unsigned long id;

	round++;
	rcu_read_lock();
	xa_for_each(&rds_ib_conns, id, ic) {
		ep = rcu_dereference(ic->ep);
		if (ep && READ_ONCE(ep->was_up) && !rds_ib_endpoint_failed(ep))
			rds_ib_monitor_probe_if_quiet(ep);
		else if (!ep && rds_ib_monitor_should_wake(rds_ib_cm_conn(ic), round))
			rds_conn_path_connect_if_down(ic->path);
	}
	rcu_read_unlock();
	queue_delayed_work(rds_ib_wq, &rds_ib_monitor, INTERVAL);
}

/* Context: Module exit, when no new connection can come; sleeps. */
void rds_ib_monitor_stop(void)
{
	cancel_delayed_work_sync(&rds_ib_monitor);
}
