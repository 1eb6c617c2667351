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
#include <linux/sizes.h>

#include "ib_compat.h"
#include "ib_conn.h"
#include "ib_device.h"
#include "ib_port.h"
#include "ib_recv.h"

#define SHARE	SZ_8M

/* A port of a local address, for as long as it has counted messages */
struct port {
	struct hlist_node node;
	struct rds_cong_map *map;
	u16 number;
	bool congested;			/* its bit was set here */
	size_t bytes;
};

/* Guards the table and its ports. A message can be freed with interrupts off. */
static DEFINE_SPINLOCK(ports_lock);
static DEFINE_HASHTABLE(ports, 8);
static unsigned int nr_congested;

/* As the socket layer does for a change of its own. A map that has not changed does no harm. */
static void send_maps(struct work_struct *work)
{
	struct rds_ib_conn *ic;

	rcu_read_lock();
	rds_ib_for_each_conn_rcu(ic) {
		/* Only a connection that has had an endpoint is sure to have its path. */
		if (rcu_access_pointer(ic->ep) &&
		    !test_and_set_bit(0, &ic->path->cp_conn->c_map_queued))
			queue_delayed_work(rds_ib_path_wq(ic->path), &ic->path->cp_send_w, 0);
	}
	rcu_read_unlock();
}

static DECLARE_WORK(map_sender, send_maps);
static bool stopped;

static void announce_locked(void)
{
	if (!stopped)
		queue_work(rds_ib_wq, &map_sender);
}

static void *map_page(const struct port *port)
{
	return rds_ib_map_bytes(port->map, round_down(port->number / BITS_PER_BYTE, PAGE_SIZE));
}

static unsigned int map_bit(const struct port *port)
{
	return port->number % (PAGE_SIZE * BITS_PER_BYTE);
}

static struct port *find_locked(const struct rds_incoming *msg)
{
	u16 number = be16_to_cpu(msg->i_hdr.h_dport);
	struct port *port;

	hash_for_each_possible(ports, port, node, number)
		if (port->number == number && port->map == msg->i_conn->c_lcong)
			return port;
	return NULL;
}

static struct port *add_locked(const struct rds_incoming *msg)
{
	struct port *port = kzalloc(sizeof(*port), GFP_NOWAIT | __GFP_NOWARN);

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
	struct port *port;

	if (!tiny && !READ_ONCE(nr_congested))
		return false;
	spin_lock_irqsave(&ports_lock, flags);
	port = find_locked(msg);
	if (tiny)
		port = port ?: add_locked(msg);
	else if (port && !port->congested)
		port = NULL;
	if (port) {
		port->bytes += bytes;
		if (port->bytes > SHARE && !test_and_set_bit_le(map_bit(port), map_page(port))) {
			WRITE_ONCE(nr_congested, nr_congested + !port->congested);
			port->congested = true;
			announce_locked();
		}
	}
	spin_unlock_irqrestore(&ports_lock, flags);
	return port;
}

/* Undo rds_ib_port_charge(). Context: Any. */
void rds_ib_port_uncharge(const struct rds_incoming *msg, u32 bytes)
{
	unsigned long flags;
	struct port *port;

	spin_lock_irqsave(&ports_lock, flags);
	port = find_locked(msg);
	port->bytes -= bytes;
	if (!port->bytes) {
		if (port->congested && test_and_clear_bit_le(map_bit(port), map_page(port)))
			announce_locked();
		WRITE_ONCE(nr_congested, nr_congested - port->congested);
		hash_del(&port->node);
		kfree(port);
	}
	spin_unlock_irqrestore(&ports_lock, flags);
}

/* Touch no connection any more. Context: Unload; sleeps. */
void rds_ib_ports_stop(void)
{
	spin_lock_irq(&ports_lock);
	stopped = true;
	spin_unlock_irq(&ports_lock);
	cancel_work_sync(&map_sender);
}
