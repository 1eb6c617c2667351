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

/* The ports by their numbers' low bits. A message can be freed with interrupts off. */
static struct rds_ib_port_bucket {
	spinlock_t lock;		/* guards the list and its ports */
	struct hlist_head ports;
} buckets[256];

static atomic_t nr_congested;

/* Context: Module init. */
void rds_ib_ports_init(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(buckets); i++)
		spin_lock_init(&buckets[i].lock);
}

static struct rds_ib_port_bucket *rds_ib_port_bucket(const struct rds_incoming *msg)
{
	return &buckets[be16_to_cpu(msg->i_hdr.h_dport) % ARRAY_SIZE(buckets)];
}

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

static void rds_ib_port_announce(void)
{
	rcu_read_lock();
	if (!READ_ONCE(rds_ib_unloading))
		queue_work(rds_ib_wq, &map_sender);
	rcu_read_unlock();
}

static struct rds_ib_port *rds_ib_port_find(const struct rds_incoming *msg)
{
	u16 number = be16_to_cpu(msg->i_hdr.h_dport);
	struct rds_ib_port *port;

	hlist_for_each_entry(port, &rds_ib_port_bucket(msg)->ports, node)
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
		hlist_add_head(&port->node, &rds_ib_port_bucket(msg)->ports);
	}
	return port;
}

/**
 * rds_ib_port_charge - count unread messages against their port's share
 * @msg: one of them, which the caller holds
 * @bytes: their memory
 * @tiny: they count even if their port is not congested
 *
 * Context: Any.
 * Return: whether they were counted, and rds_ib_port_uncharge() must follow.
 */
bool rds_ib_port_charge(const struct rds_incoming *msg, u32 bytes, bool tiny)
{
	unsigned long flags;
	struct rds_ib_port *port;

	if (!tiny && !atomic_read(&nr_congested))
		return false;
	spin_lock_irqsave(&rds_ib_port_bucket(msg)->lock, flags);
	port = rds_ib_port_find(msg);
	if (tiny)
		port = port ?: rds_ib_port_add(msg);
	else if (port && !port->congested)
		port = NULL;
	if (port) {
		port->bytes += bytes;
		if (port->bytes > SHARE && rds_ib_cong_assign(port->map, port->number, true)) {
			atomic_add(!port->congested, &nr_congested);
			port->congested = true;
			rds_ib_port_announce();
		}
	}
	spin_unlock_irqrestore(&rds_ib_port_bucket(msg)->lock, flags);
	return port;
}

/* Undo rds_ib_port_charge(). Context: Any. */
void rds_ib_port_uncharge(const struct rds_incoming *msg, u32 bytes)
{
	unsigned long flags;
	struct rds_ib_port *port;

	spin_lock_irqsave(&rds_ib_port_bucket(msg)->lock, flags);
	port = rds_ib_port_find(msg);
	port->bytes -= bytes;
	if (!port->bytes) {
		if (port->congested && rds_ib_cong_assign(port->map, port->number, false))
			rds_ib_port_announce();
		if (port->congested)
			atomic_dec(&nr_congested);
		hlist_del(&port->node);
		kfree(port);
	}
	spin_unlock_irqrestore(&rds_ib_port_bucket(msg)->lock, flags);
}

/* Wait for the last congestion maps. Context: Module exit, once rds_ib_unloading has been seen. */
void rds_ib_rx_stop_cong_maps(void)
{
	cancel_work_sync(&map_sender);
}
