// SPDX-License-Identifier: GPL-2.0
/*
 * The table of devices, and their coming and going.
 *
 * Whoever calls verbs on a device is one of its users. A removal has the users stopped,
 * which needs no help from any program, and waits for them. An MR that a socket still
 * holds afterwards keeps only the memory of struct rds_ib_device, by its kref.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/wait_bit.h>
#include <rdma/ib_cache.h>

#include "ib_dev_priv.h"

static DEFINE_XARRAY_ALLOC(rds_ib_devices);
static const struct rds_ib_device_ops *rds_ib_device_ops;
static struct ib_client rds_ib_client;

static void rds_ib_device_unused(struct percpu_ref *users)
{
	complete(&container_of(users, struct rds_ib_device, users)->unused);
}

static struct rds_ib_device *rds_ib_device_alloc(struct ib_device *ib)
{
	struct rds_ib_device *dev;
	int ret;

	dev = kvzalloc_node(struct_size(dev, priv, rds_ib_device_ops->priv_size), GFP_KERNEL,
			    ibdev_to_node(ib));
	if (!dev)
		return ERR_PTR(-ENOMEM);
	ret = rds_ib_caps_read(&dev->caps, ib) ?:
	      percpu_ref_init(&dev->users, rds_ib_device_unused, 0, GFP_KERNEL);
	if (ret)
		goto free_dev;
	dev->pd = ib_alloc_pd(ib, 0);
	ret = PTR_ERR_OR_ZERO(dev->pd);
	if (ret)
		goto exit_users;
	dev->ib = ib;
	init_completion(&dev->unused);
	kref_init(&dev->kref);
	rds_ib_loopback_init(dev);
	rds_ib_device_ops->add(dev);
	ret = xa_alloc(&rds_ib_devices, &dev->id, dev, xa_limit_31b, GFP_KERNEL);
	if (!ret)
		return dev;

	ib_dealloc_pd(dev->pd);
exit_users:
	percpu_ref_exit(&dev->users);
free_dev:
	kvfree(dev);
	return ERR_PTR(ret);
}

/* The RDMA core calls this from a worker, and has just queried the port itself. */
static void rds_ib_device_event(struct ib_event_handler *handler, struct ib_event *event)
{
	struct rds_ib_device *dev = container_of(handler, struct rds_ib_device, port_events);

	if (event->event == IB_EVENT_PORT_ACTIVE)
		WRITE_ONCE(dev->gbps, rds_ib_caps_read_gbps(dev->ib));
}

static int rds_ib_device_add(struct ib_device *ib)
{
	struct rds_ib_device *dev = rds_ib_device_alloc(ib);

	if (IS_ERR(dev)) {
		pr_warn("cannot use %s: %pe\n", dev_name(&ib->dev), dev);
		return PTR_ERR(dev);
	}
	INIT_IB_EVENT_HANDLER(&dev->port_events, ib, rds_ib_device_event);
	ib_register_event_handler(&dev->port_events);
	WRITE_ONCE(dev->gbps, rds_ib_caps_read_gbps(ib));
	ib_set_client_data(ib, &rds_ib_client, dev);
	return 0;
}

static void rds_ib_device_remove(struct ib_device *ib, void *data)
{
	struct rds_ib_device *dev = data;

	ib_set_client_data(ib, &rds_ib_client, NULL);
	ib_unregister_event_handler(&dev->port_events);
	percpu_ref_kill(&dev->users);
	/* Pairs with rds_ib_endpoint_attach(): it sees the kill, or the stop sees its endpoint. */
	smp_mb();
	rds_ib_device_ops->stop(dev);
	wait_for_completion(&dev->unused);
	rds_ib_device_ops->remove(dev);
	/* Until its keys were dead, a close of a socket had to find the device. */
	xa_erase(&rds_ib_devices, dev->id);
	rds_ib_loopback_close(dev);
	wait_var_event(&dev->closing_cqs, !atomic_read(&dev->closing_cqs));
	ib_dealloc_pd(dev->pd);
	percpu_ref_exit(&dev->users);
	rds_ib_device_put_memory(dev);
}

static struct ib_client rds_ib_client = {
	.name = KBUILD_MODNAME,
	.add = rds_ib_device_add,
	.remove = rds_ib_device_remove,
};

/* Start using all present and future devices. Context: Module init. Return: 0 or an errno. */
int rds_ib_devices_init(const struct rds_ib_device_ops *ops)
{
	rds_ib_device_ops = ops;
	return ib_register_client(&rds_ib_client);
}

/* Remove all devices. Context: Module exit. */
void rds_ib_devices_exit(void)
{
	ib_unregister_client(&rds_ib_client);
}

static void rds_ib_device_free(struct kref *kref)
{
	struct rds_ib_device *dev = container_of(kref, struct rds_ib_device, kref);

	kvfree_rcu(dev, rcu);
}

/* Drop the kref, which keeps only the structure and allows no verbs. Context: Any. */
void rds_ib_device_put_memory(struct rds_ib_device *dev)
{
	kref_put(&dev->kref, rds_ib_device_free);
}

/* Trade the kref of @prev, if any, for that of the device after it. Context: Any. */
struct rds_ib_device *rds_ib_device_next(struct rds_ib_device *prev)
{
	unsigned long id = prev ? prev->id + 1UL : 0;
	struct rds_ib_device *dev;

	rcu_read_lock();
	while ((dev = xa_find(&rds_ib_devices, &id, ULONG_MAX, XA_PRESENT)) &&
	       !kref_get_unless_zero(&dev->kref))
		id++;
	rcu_read_unlock();
	if (prev)
		rds_ib_device_put_memory(prev);
	return dev;
}

/* Become a user of the device that has the local address @addr, if any. Context: Process. */
struct rds_ib_device *rds_ib_device_get_by_address(const struct rds_ib_address *addr)
{
	struct rds_ib_device *dev;

	rds_ib_for_each_device(dev) {
		const struct ib_gid_attr *gid;

		if (!rds_ib_device_tryget(dev))
			continue;
		gid = rds_ib_address_gid(addr, dev->ib);
		if (gid) {
			rdma_put_gid_attr(gid);
			rds_ib_device_put_memory(dev);
			return dev;
		}
		rds_ib_device_put(dev);
	}
	return NULL;
}

/* Become a user of @ib, or return NULL if the transport does not use it. Context: Any. */
struct rds_ib_device *rds_ib_device_get_by_ib(struct ib_device *ib)
{
	struct rds_ib_device *dev;

	rcu_read_lock();
	dev = ib_get_client_data(ib, &rds_ib_client);
	if (dev && !rds_ib_device_tryget(dev))
		dev = NULL;
	rcu_read_unlock();
	return dev;
}
