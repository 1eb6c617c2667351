// SPDX-License-Identifier: GPL-2.0
/*
 * Each port's share of receive memory.
 *
 * The socket layer congests a port when its unread payload exceeds SO_RCVBUF. That
 * bounds the real memory of most messages, but not of tiny or empty ones. Their
 * bytes are counted here, and above a share the port is congested in the same way:
 * by its bit in the map that all senders obey.
 *
 * From then on all messages to the port are counted, and the bit is cleared only
 * when the last has been read. The socket layer then has no reason to have it set.
 */
#include <linux/hashtable.h>

#include "ib_rx_priv.h"

#define SHARE	SZ_8M

/* A port of a local address, for as long as it has counted messages */
struct rds_ib_port {
	struct hlist_node node;
	struct rds_cong_map *map;
	u16 number;
	bool congested;			/* its bit was set here */
	size_t bytes;
};

/* This guards the table and its ports. A message can be freed with interrupts off. */
static DEFINE_SPINLOCK(ports_lock);
static DEFINE_HASHTABLE(ports, 8);
static unsigned int nr_congested;

/* All connections get their map, since one that has not changed does no harm. */
static void rds_ib_port_map_worker(struct work_struct *work)
{
	struct rds_ib_conn *ic;
	unsigned long id;

	rcu_read_lock();
	xa_for_each(&rds_ib_conns, id, ic) {
		/* Only a connection that has had an endpoint is sure to keep its path. */
		if (rcu_access_pointer(ic->ep))
			rds_ib_path_queue_map(ic->path);
	}
	rcu_read_unlock();
}

static DECLARE_WORK(map_sender, rds_ib_port_map_worker);
static bool stopped;

static void rds_ib_port_announce(void)
{
	if (!stopped)
		queue_work(rds_ib_wq, &map_sender);
}

static struct rds_ib_port *rds_ib_port_find(const struct rds_incoming *msg)
{
	u16 number = be16_to_cpu(msg->i_hdr.h_dport);
	struct rds_ib_port *port;

	hash_for_each_possible(ports, port, node, number)
		if (port->number == number && port->map == msg->i_conn->c_lcong)
			return port;
	return NULL;
}

static struct rds_ib_port *rds_ib_port_add(const struct rds_incoming *msg)
{
	struct rds_ib_port *port = kzalloc(sizeof(*port), GFP_NOWAIT | __GFP_NOWARN);

	if (port) {
		port->map = msg->i_conn->c_lcong;
		port->number = be16_to_cpu(msg->i_hdr.h_dport);
		hash_add(ports, &port->node, port->number);
	}
	return port;
}

/**
 * rds_ib_port_charge - count an unread message against its port's share
 * @msg: the message, which the caller holds
 * @bytes: its memory
 * @tiny: it counts even if its port is not congested
 *
 * Context: Any.
 * Return: whether it was counted, and rds_ib_port_uncharge() must follow.
 */
bool rds_ib_port_charge(const struct rds_incoming *msg, u32 bytes, bool tiny)
{
	unsigned long flags;
	struct rds_ib_port *port;

	if (!tiny && !READ_ONCE(nr_congested))
		return false;
	spin_lock_irqsave(&ports_lock, flags);
	port = rds_ib_port_find(msg);
	if (tiny)
		port = port ?: rds_ib_port_add(msg);
	else if (port && !port->congested)
		port = NULL;
	if (port) {
		port->bytes += bytes;
		if (port->bytes > SHARE && rds_ib_cong_assign(port->map, port->number, true)) {
			WRITE_ONCE(nr_congested, nr_congested + !port->congested);
			port->congested = true;
			rds_ib_port_announce();
		}
	}
	spin_unlock_irqrestore(&ports_lock, flags);
	return port;
}

/* Undo rds_ib_port_charge(). Context: Any. */
void rds_ib_port_uncharge(const struct rds_incoming *msg, u32 bytes)
{
	unsigned long flags;
	struct rds_ib_port *port;

	spin_lock_irqsave(&ports_lock, flags);
	port = rds_ib_port_find(msg);
	port->bytes -= bytes;
	if (!port->bytes) {
		if (port->congested && rds_ib_cong_assign(port->map, port->number, false))
			rds_ib_port_announce();
		WRITE_ONCE(nr_congested, nr_congested - port->congested);
		hash_del(&port->node);
		kfree(port);
	}
	spin_unlock_irqrestore(&ports_lock, flags);
}

/* Send no more congestion maps, since connections are about to go. Context: Module exit. */
void rds_ib_rx_stop_cong_maps(void)
{
	spin_lock_irq(&ports_lock);
	stopped = true;
	spin_unlock_irq(&ports_lock);
	cancel_work_sync(&map_sender);
}
