// SPDX-License-Identifier: GPL-2.0
/*
 * The table of connections. The socket layer creates a connection when it is first
 * needed, keeps no list for the transport, and frees none until the module is unloaded.
 */
#include <linux/module.h>
#include <linux/wait_bit.h>

#include "ib_conn.h"

/* The socket layer can allocate and free a connection with interrupts off. */
DEFINE_XARRAY_FLAGS(rds_ib_conns, XA_FLAGS_ALLOC1 | XA_FLAGS_LOCK_IRQ);

/**
 * rds_ib_conn_add - set up a connection, and enter it into the table
 * @ic: zeroed but for its @txq
 * @conn: the socket layer's side
 * @gfp: how to allocate; must not sleep
 *
 * Context: Any.
 * Return: 0 or -ENOMEM.
 */
int rds_ib_conn_add(struct rds_ib_conn *ic, struct rds_connection *conn, gfp_t gfp)
{
	static u32 next_id;
	unsigned long flags;
	int ret;

	ic->path = conn->c_path;
	ic->local = conn->c_laddr;
	ic->peer = conn->c_faddr;
	ic->tos = conn->c_tos;
	ic->session.incarnation = get_random_u64() | 1;

	xa_lock_irqsave(&rds_ib_conns, flags);
	ret = __xa_alloc_cyclic(&rds_ib_conns, &ic->id, ic, xa_limit_31b, &next_id, gfp);
	xa_unlock_irqrestore(&rds_ib_conns, flags);
	if (ret < 0)
		return -ENOMEM;
	conn->c_path->cp_transport_data = ic;
	return 0;
}

/* Take a connection out of the table. It may be freed after a grace period. Context: Any. */
void rds_ib_conn_remove(struct rds_ib_conn *ic)
{
	unsigned long flags;

	xa_lock_irqsave(&rds_ib_conns, flags);
	__xa_erase(&rds_ib_conns, ic->id);
	xa_unlock_irqrestore(&rds_ib_conns, flags);
}

/* Become a user of the device that the connection runs on, if it has one. Context: Any. */
struct rds_ib_device *rds_ib_conn_get_device(struct rds_ib_conn *ic)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_device *dev;

	rcu_read_lock();
	ep = rcu_dereference(ic->ep);
	dev = ep ? READ_ONCE(ep->dev) : NULL;
	if (dev && !rds_ib_device_tryget(dev))
		dev = NULL;
	rcu_read_unlock();
	return dev;
}

/*
 * Count messages that a socket holds. That socket may be bound to another transport and
 * so not hold this module, whose code has to free them. Context: Any.
 */
void rds_ib_conn_add_unread(struct rds_ib_conn *ic, u32 messages)
{
	if (!atomic_fetch_add(messages, &ic->unread))
		__module_get(THIS_MODULE);
}

/* Undo rds_ib_conn_add_unread(). Context: Any. */
void rds_ib_conn_remove_unread(struct rds_ib_conn *ic, u32 messages)
{
	rcu_read_lock();
	if (atomic_sub_and_test(messages, &ic->unread)) {
		/* Pairs with the grace period that follows the start of an unload. */
		if (READ_ONCE(rds_ib_unloading))
			wake_up_var(&ic->unread);
		module_put(THIS_MODULE);
	}
	rcu_read_unlock();
}
