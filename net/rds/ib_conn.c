// SPDX-License-Identifier: GPL-2.0
/*
 * The list of connections. The socket layer creates one on first need, keeps
 * no list for us, and frees none until the module is unloaded.
 */
#include <linux/async.h>
#include <linux/module.h>
#include <linux/wait_bit.h>
#include <net/ipv6.h>

#include "ib_compat.h"
#include "ib_config.h"
#include "ib_conn.h"
#include "ib_port.h"
#include "ib_resume.h"
#include "ib_supervise.h"

#define STOPS_AT_ONCE	64

bool rds_ib_unloading;

/* Changes to the list take the lock; conn_free can come with interrupts off. */
LIST_HEAD(rds_ib_conns);
static DEFINE_SPINLOCK(conns_lock);
static u32 last_id;
/* The connections that peers have made this host create */
static atomic_t nr_accepted;

/* The transport's conn_alloc. Context: Atomic. */
int rds_ib_conn_alloc(struct rds_connection *conn, gfp_t gfp)
{
	struct rds_ib_conn *ic = kzalloc(sizeof(*ic), gfp);
	unsigned long flags;

	if (!ic)
		return -ENOMEM;
	ic->host = rds_ib_peer_get(&conn->c_faddr);
	if (!ic->host) {
		kfree(ic);
		return -ENOMEM;
	}
	ic->path = conn->c_path;
	ic->local = conn->c_laddr;
	ic->peer = conn->c_faddr;
	ic->tos = conn->c_tos;
	ic->incarnation = get_random_u64() | 1;
	INIT_LIST_HEAD(&ic->hidden);
	conn->c_path->cp_transport_data = ic;

	spin_lock_irqsave(&conns_lock, flags);
	ic->id = ++last_id;
	list_add_tail_rcu(&ic->node, &rds_ib_conns);
	spin_unlock_irqrestore(&conns_lock, flags);
	rds_ib_supervise_start();
	return 0;
}

/* The transport's conn_free, for a connection without an endpoint. Context: Any. */
void rds_ib_conn_free(void *data)
{
	struct rds_ib_conn *ic = data;
	unsigned long flags;

	spin_lock_irqsave(&conns_lock, flags);
	list_del_rcu(&ic->node);
	spin_unlock_irqrestore(&conns_lock, flags);
	rds_ib_peer_put(ic->host);
	kfree_rcu(ic, rcu);
}

/* May a peer connect? At the limit only if it needs no new connection. Context: Any. */
bool rds_ib_conn_allowed(const struct in6_addr *local, const struct in6_addr *peer, u8 tos)
{
	struct rds_ib_conn *ic;
	bool known = false;

	if (atomic_read(&nr_accepted) < READ_ONCE(rds_ib_config.max_connections))
		return true;
	rcu_read_lock();
	rds_ib_for_each_conn_rcu(ic)
		known |= ic->tos == tos && ipv6_addr_equal(&ic->peer, peer) &&
			 ipv6_addr_equal(&ic->local, local);
	rcu_read_unlock();
	return known;
}

/* Note which side has begun a connection's first attempt. Context: cp_cm_lock is held. */
void rds_ib_conn_count(struct rds_ib_conn *ic, bool by_peer)
{
	if (!ic->counted && by_peer)
		atomic_inc(&nr_accepted);
	ic->counted = true;
}

/* Enter the device that the connection runs on, if it has one. Context: Any. */
struct rds_ib_device *rds_ib_conn_enter_device(struct rds_ib_conn *ic)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_device *dev;

	rcu_read_lock();
	ep = rcu_dereference(ic->ep);
	dev = ep ? READ_ONCE(ep->dev) : NULL;
	if (dev && !rds_ib_device_enter(dev))
		dev = NULL;
	rcu_read_unlock();
	return dev;
}

/* Is a message that is queued now likely to be posted within a round trip? Context: Any. */
bool rds_ib_conn_is_prompt(struct rds_ib_conn *ic)
{
	struct rds_ib_endpoint *ep;
	bool prompt;

	rcu_read_lock();
	ep = rcu_dereference(ic->ep);
	prompt = ep && rds_ib_send_is_prompt(&ep->tx);
	rcu_read_unlock();
	return prompt;
}

/**
 * rds_ib_conn_send - have the socket layer hand over the messages that it holds
 * @ic: the connection
 *
 * That fails while another CPU is at it, which may just have found no room. So
 * the socket layer's worker tries again, as it does for sendmsg().
 *
 * Context: An endpoint's handler or worker, without the send lock; may sleep.
 */
void rds_ib_conn_send(struct rds_ib_conn *ic)
{
	if (rds_send_xmit(ic->path) == -ENOMEM)
		queue_delayed_work(rds_ib_path_wq(ic->path), &ic->path->cp_send_w, 1);
}

/*
 * A delivered message can sit on a socket of another transport, which does not
 * hold this module. Context: Any.
 */
void rds_ib_conn_hold_message(struct rds_ib_conn *ic)
{
	if (atomic_inc_return(&ic->unread) == 1)
		__module_get(THIS_MODULE);
}

void rds_ib_conn_release_message(struct rds_ib_conn *ic)
{
	rcu_read_lock();
	if (atomic_dec_and_test(&ic->unread)) {
		wake_up_var(&ic->unread);
		module_put(THIS_MODULE);
	}
	rcu_read_unlock();
}

static void destroy(void *data, async_cookie_t unused)
{
	struct rds_ib_conn *ic = data;

	rds_ib_suspend_end(ic);
	rds_conn_destroy(ic->path->cp_conn);
}

/*
 * A stop waits for a grace period, so many go side by side. But each has a thread
 * meanwhile, and making thousands of those would cost more than the waits.
 */
static void stop_endpoints(void)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;
	u32 stops = 0;

	list_for_each_entry(ic, &rds_ib_conns, node) {
		mutex_lock(&ic->path->cp_cm_lock);
		ep = rds_ib_endpoint_locked(ic);
		if (ep)
			rds_ib_endpoint_fail(ep, RDS_IB_SHUTDOWN);
		mutex_unlock(&ic->path->cp_cm_lock);
		if (ep && !(++stops % STOPS_AT_ONCE))
			flush_workqueue(rds_ib_endpoint_wq);
	}
	flush_workqueue(rds_ib_endpoint_wq);
}

/**
 * rds_ib_conns_destroy - end and free all connections
 *
 * Context: Module exit, when no new connection or connect request can come.
 */
void rds_ib_conns_destroy(void)
{
	static ASYNC_DOMAIN_EXCLUSIVE(destructions);
	struct rds_ib_conn *ic, *next;

	rds_ib_supervise_stop();
	rds_ib_ports_stop();
	stop_endpoints();
	list_for_each_entry(ic, &rds_ib_conns, node) {
		/* Not in the middle of a handler that is bringing the path up */
		mutex_lock(&ic->path->cp_cm_lock);
		rds_conn_path_drop(ic->path, true);
		mutex_unlock(&ic->path->cp_cm_lock);
	}
	list_for_each_entry(ic, &rds_ib_conns, node) {
		flush_work(&ic->path->cp_down_w);
		/* One that was delivered just as the unload began */
		wait_var_event(&ic->unread, !atomic_read(&ic->unread));
	}
	/* Endpoints that lost a race stop by themselves, and look at their connection. */
	flush_workqueue(rds_ib_endpoint_wq);
	/* Side by side, since each waits for a grace period. */
	list_for_each_entry_safe(ic, next, &rds_ib_conns, node)
		async_schedule_domain(destroy, ic, &destructions);
	async_synchronize_full_domain(&destructions);
	synchronize_rcu();
	/* A reader may have been preempted on its way out of rds_ib_conn_release_message(). */
	synchronize_rcu_tasks();
}
