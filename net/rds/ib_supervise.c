// SPDX-License-Identifier: GPL-2.0
/*
 * What is done about connections that carry no traffic, twice a second.
 *
 * An idle peer is probed, so that its death is noticed. One connection does that
 * for all to the same address, and the others join in only if it gets no answer.
 * Stock does not watch its own send queues, so there each connection is probed.
 *
 * The socket layer would redial every connection for ever. Here one that has
 * nothing to send goes to sleep, and those that a peer refuses take turns.
 */
#include "ib_device.h"
#include "ib_resume.h"
#include "ib_supervise.h"

#define INTERVAL	(HZ / 2)
/* After this much silence one connection probes the peer, and then all do. */
#define PROBE_ONE	(3 * HZ)
#define PROBE_ALL	(5 * HZ)
/* Crossing connects and a peer's teardown cause a few failures. */
#define USUAL_FAILURES	3
/* A connection with nothing to send tries for so long, unless it is refused. */
#define IDLE_DIALLING	(20 * HZ)
/* The pause between tries at a peer is this fraction of the time for which it has refused. */
#define PAUSE_FRACTION	16
#define SHORTEST_PAUSE	(3UL * HZ / 4)
#define LONGEST_PAUSE	(4UL * HZ)
#define SWEEP_ROUNDS	4

static void supervise(struct work_struct *work);
static DECLARE_DELAYED_WORK(supervisor, supervise);

static bool peer_is_congested(const struct rds_connection *conn)
{
	for (u32 offset = 0; offset < RDS_CONG_MAP_BYTES; offset += RDS_IB_CHUNK)
		if (memchr_inv(rds_ib_map_bytes(conn->c_fcong, offset), 0, RDS_IB_CHUNK))
			return true;
	return false;
}

/* Pongs have no socket, and nobody would ever cancel them. */
static bool holds_messages(const struct rds_ib_queue *queue)
{
	for (u32 count = queue->ring.head; count != queue->ring.tail; count++)
		if (rds_ib_entry_at(queue, count)->rm->m_rs)
			return true;
	return false;
}

/* A sender waits for a congested port before it queues, and only a connect brings a new map. */
static bool has_work(struct rds_ib_conn *ic)
{
	return holds_messages(&ic->queue) || !list_empty(&ic->path->cp_send_queue) ||
	       peer_is_congested(ic->path->cp_conn);
}

/* Has another connection to the peer come up since this one last tried? */
static bool peer_has_accepted(const struct rds_ib_conn *ic)
{
	return READ_ONCE(ic->connects_seen) != atomic_read(&ic->host->connects);
}

static enum rds_ib_dialling choose_dialling(struct rds_ib_conn *ic)
{
	bool refused = ic->last_failure == RDS_IB_REJECTED;
	bool has_turn = xchg(&ic->has_turn, false);

	if (ic->failures < USUAL_FAILURES || peer_has_accepted(ic))
		return RDS_IB_DIALS;
	if ((refused || !rds_ib_is_within(ic->failing_since, IDLE_DIALLING)) && !has_work(ic)) {
		/* The next sendmsg() asks for a connect before its message can be seen. */
		ic->failures = 0;
		return RDS_IB_SLEEPS;
	}
	return !refused || has_turn ? RDS_IB_DIALS : RDS_IB_AWAITS_TURN;
}

/**
 * rds_ib_supervise_may_dial - decide on a connect that the socket layer asks for
 * @ic: a connection that is connecting, and has no endpoint
 *
 * Context: The path's workqueue; may sleep. cp_cm_lock is held.
 * Return: false if the path is down again, until the supervisor or a program wakes it.
 */
bool rds_ib_supervise_may_dial(struct rds_ib_conn *ic)
{
	enum rds_ib_dialling dialling;

	rds_ib_suspend_sweep(ic);
	dialling = choose_dialling(ic);
	WRITE_ONCE(ic->dialling, dialling);
	if (dialling == RDS_IB_DIALS) {
		WRITE_ONCE(ic->connects_seen, atomic_read(&ic->host->connects));
		return true;
	}
	atomic_cmpxchg(&ic->path->cp_state, RDS_CONN_CONNECTING, RDS_CONN_DOWN);
	return false;
}

/* Note that a connection has come up. Context: cp_cm_lock is held. */
void rds_ib_supervise_connected(struct rds_ib_conn *ic)
{
	ic->failures = 0;
	WRITE_ONCE(ic->dialling, RDS_IB_DIALS);
	WRITE_ONCE(ic->host->heard_at, jiffies);
	atomic_inc(&ic->host->connects);
}

static bool takes_probe(struct rds_ib_peer *peer)
{
	unsigned long heard_at = READ_ONCE(peer->heard_at);

	if (rds_ib_is_within(heard_at, PROBE_ONE) ||
	    (rds_ib_is_within(heard_at, PROBE_ALL) && rds_ib_is_within(peer->probed_at, PROBE_ONE)))
		return false;
	peer->probed_at = jiffies;
	return true;
}

static void probe_if_quiet(struct rds_ib_endpoint *ep)
{
	if (ep->fast ? takes_probe(ep->conn->host) :
		       !rds_ib_is_within(READ_ONCE(ep->tx.watch.heard_at), PROBE_ONE))
		rds_ib_watch_ask(ep);
}

static bool takes_turn(struct rds_ib_conn *ic, u32 round)
{
	unsigned long pause = (jiffies - READ_ONCE(ic->failing_since)) / PAUSE_FRACTION;
	struct rds_ib_peer *peer = ic->host;

	if (peer_has_accepted(ic))
		return true;
	if (rds_ib_is_within(peer->dialled_at, peer->pause))
		return false;
	/* A whole round has found no taker, so all have had their turn. */
	if (peer->offered && peer->offered_in != round)
		peer->turn++;
	peer->offered = ic->turn == peer->turn;
	peer->offered_in = round;
	if (peer->offered)
		return false;
	ic->turn = peer->turn;
	peer->dialled_at = jiffies;
	peer->pause = clamp(pause, SHORTEST_PAUSE, LONGEST_PAUSE);
	return true;
}

/* As has_work(), for a caller without the lock. It may take a pong for work. */
static bool may_have_work(const struct rds_ib_conn *ic)
{
	return READ_ONCE(ic->queue.entries) || !list_empty(&ic->path->cp_send_queue) ||
	       peer_is_congested(ic->path->cp_conn);
}

/* Only a connection that has dialled gets past the switch, and its path lasts until unload. */
static bool should_wake(struct rds_ib_conn *ic, u32 round)
{
	switch (READ_ONCE(ic->dialling)) {
	case RDS_IB_SLEEPS:
		/* A sendmsg() asks for no connect if it found the path still connecting. */
		return !list_empty(&ic->path->cp_send_queue);
	case RDS_IB_AWAITS_TURN:
		/* So that it goes to sleep, and uses up no turn. */
		if (!may_have_work(ic))
			return true;
		if (!takes_turn(ic, round))
			return !(round % SWEEP_ROUNDS) && READ_ONCE(ic->queue.entries);
		WRITE_ONCE(ic->has_turn, true);
		return true;
	default:
		return false;
	}
}

static void supervise(struct work_struct *work)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;
	static u32 round;

	round++;
	rcu_read_lock();
	rds_ib_for_each_conn_rcu(ic) {
		ep = rcu_dereference(ic->ep);
		if (ep && READ_ONCE(ep->facts.established) && !rds_ib_endpoint_failed(ep))
			probe_if_quiet(ep);
		else if (!ep && should_wake(ic, round))
			rds_conn_path_connect_if_down(ic->path);
	}
	rcu_read_unlock();
	rds_ib_supervise_start();
}

/* See that there is a next round. Context: Any. */
void rds_ib_supervise_start(void)
{
	queue_delayed_work(rds_ib_wq, &supervisor, INTERVAL);
}

/* Context: Unload, when no new connection can come; sleeps. */
void rds_ib_supervise_stop(void)
{
	cancel_delayed_work_sync(&supervisor);
}
