// SPDX-License-Identifier: GPL-2.0
/*
 * The table of devices, their limits, and their coming and going.
 *
 * Whoever calls verbs on a device has entered it. Removal waits for those to
 * leave, which none needs an application for, and then kills every key. An MR
 * that a socket still holds keeps only this structure's memory.
 */
#include <rdma/ib_cache.h>

#include "ib_config.h"
#include "ib_device.h"
#include "ib_fault.h"
#include "ib_flush.h"
#include "ib_wire.h"

struct workqueue_struct *rds_ib_wq;

static DEFINE_XARRAY_ALLOC(devices);

static void read_limits(struct rds_ib_limits *limits, const struct ib_device_attr *attr)
{
	limits->send_sge = min_t(u32, attr->max_send_sge, RDS_IB_MAX_SGE);
	limits->read_sge = clamp_t(u32, attr->max_sge_rd, 1, limits->send_sge);
	limits->recv_sge = min_t(u32, attr->max_recv_sge, 1 + RDS_IB_MAX_CHUNKS);
	limits->queue = min(attr->max_qp_wr, attr->max_cqe) - 1;
	limits->mr_pages = min_t(u32, attr->max_fast_reg_page_list_len,
				 RDS_MAX_MSG_SIZE / PAGE_SIZE + 1);
	limits->reads_in = min_t(u32, attr->max_qp_rd_atom, U8_MAX);
	limits->reads_out = min_t(u32, attr->max_qp_init_rd_atom, U8_MAX);
}

/* For tests: limits so small that every split and every full queue comes about */
static void shrink_limits(struct rds_ib_limits *limits)
{
	limits->send_sge = 3;
	limits->read_sge = 1;
	limits->recv_sge = 3;
	limits->queue = RDS_IB_MIN_QUEUE;
	limits->mr_pages = min(limits->mr_pages, 128U);
	limits->reads_in = 1;
	limits->reads_out = 1;
}

static bool is_usable(const struct ib_device *ib)
{
	const struct ib_device_attr *attr = &ib->attrs;

	return (attr->device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS) &&
	       attr->max_send_sge >= 3 && attr->max_recv_sge >= 2 &&
	       attr->max_mr >= RDS_IB_LEAST_MRS &&
	       min(attr->max_qp_wr, attr->max_cqe) > RDS_IB_MIN_QUEUE;
}

static void init_device(struct rds_ib_device *dev, struct ib_device *ib)
{
	dev->ib = ib;
	dev->iwarp = rdma_protocol_iwarp(ib, rdma_start_port(ib));
	read_limits(&dev->limits, &ib->attrs);
	if (rds_ib_small_limits)
		shrink_limits(&dev->limits);
	refcount_set(&dev->users, 1);
	init_completion(&dev->unused);
	kref_init(&dev->kref);
	rds_ib_loopback_init(dev);
	rds_ib_frmr_init(dev);
	rds_ib_pools_init(dev);
	rds_ib_flush_init(dev);
}

/**
 * rds_ib_device_add - start using a device
 * @ib: the device
 *
 * Context: Process; may sleep.
 * Return: the new entry of the table, or an ERR_PTR.
 */
struct rds_ib_device *rds_ib_device_add(struct ib_device *ib)
{
	struct rds_ib_device *dev;
	int ret;

	if (!is_usable(ib))
		return ERR_PTR(-EOPNOTSUPP);
	dev = kzalloc_node(sizeof(*dev), GFP_KERNEL, ibdev_to_node(ib));
	if (!dev)
		return ERR_PTR(-ENOMEM);
	init_device(dev, ib);

	dev->pd = ib_alloc_pd(ib, 0);
	ret = PTR_ERR_OR_ZERO(dev->pd);
	if (ret)
		goto free_dev;
	ret = xa_alloc(&devices, &dev->id, dev, xa_limit_31b, GFP_KERNEL);
	if (ret)
		goto free_pd;
	return dev;

free_pd:
	ib_dealloc_pd(dev->pd);
free_dev:
	kfree(dev);
	return ERR_PTR(ret);
}

/**
 * rds_ib_device_retire - let no more users in
 * @dev: the device. The caller next makes its endpoints stop.
 *
 * Context: Any.
 */
void rds_ib_device_retire(struct rds_ib_device *dev)
{
	WRITE_ONCE(dev->removing, true);
	/* rds_ib_endpoint_attach() sees the flag, or the caller sees its endpoint. */
	smp_mb();
}

/**
 * rds_ib_device_remove - wait for a retired device's users, and free all on it
 * @dev: the device; the table's reference is dropped
 *
 * Context: Process; sleeps.
 */
void rds_ib_device_remove(struct rds_ib_device *dev)
{
	rds_ib_device_leave(dev);
	wait_for_completion(&dev->unused);
	rds_ib_pools_close(dev);
	/* Only now: until its keys were dead, a close had to find the device. */
	xa_erase(&devices, dev->id);
	rds_ib_frmr_exit(dev);
	rds_ib_loopback_close(dev);
	ib_dealloc_pd(dev->pd);
	rds_ib_device_put(dev);
}

/**
 * rds_ib_device_enter - become a user of a device, unless it is being removed
 * @dev: the device, held by a reference or by RCU
 *
 * Context: Any.
 * Return: true if the caller must call rds_ib_device_leave().
 */
bool rds_ib_device_enter(struct rds_ib_device *dev)
{
	return !READ_ONCE(dev->removing) && refcount_inc_not_zero(&dev->users);
}

/* Stop being a user. Without a reference, @dev may be gone on return. Context: Any. */
void rds_ib_device_leave(struct rds_ib_device *dev)
{
	if (refcount_dec_and_test(&dev->users))
		complete(&dev->unused);
}

static void free_device(struct kref *kref)
{
	struct rds_ib_device *dev = container_of(kref, struct rds_ib_device, kref);

	kfree_rcu(dev, rcu);
}

/* Drop a reference to the structure's memory. Context: Any. */
void rds_ib_device_put(struct rds_ib_device *dev)
{
	kref_put(&dev->kref, free_device);
}

/* Trade the reference on @prev for one on the device after it. Context: Any. */
struct rds_ib_device *rds_ib_device_next(struct rds_ib_device *prev)
{
	unsigned long id = prev ? prev->id + 1UL : 0;
	struct rds_ib_device *dev;

	rcu_read_lock();
	while ((dev = xa_find(&devices, &id, ULONG_MAX, XA_PRESENT)) &&
	       !kref_get_unless_zero(&dev->kref))
		id++;
	rcu_read_unlock();
	if (prev)
		rds_ib_device_put(prev);
	return dev;
}

static struct rds_ib_device *enter_matching(bool (*matches)(struct ib_device *, const void *),
					    const void *wanted)
{
	struct rds_ib_device *dev;

	rds_ib_for_each_device(dev) {
		if (!rds_ib_device_enter(dev))
			continue;
		if (matches(dev->ib, wanted)) {
			rds_ib_device_put(dev);
			return dev;
		}
		rds_ib_device_leave(dev);
	}
	return NULL;
}

static bool has_address(struct ib_device *ib, const void *addr)
{
	const struct ib_gid_attr *gid = rds_ib_address_gid(addr, ib);

	if (gid)
		rdma_put_gid_attr(gid);
	return gid;
}

static bool is_device(struct ib_device *ib, const void *other)
{
	return ib == other;
}

/* Enter the device that has the local address @addr, if any. Context: Process. */
struct rds_ib_device *rds_ib_device_enter_by_address(const struct rds_ib_address *addr)
{
	return enter_matching(has_address, addr);
}

/* Enter our side of @ib, if the transport uses it. Context: Any. */
struct rds_ib_device *rds_ib_device_enter_by_ib(struct ib_device *ib)
{
	return enter_matching(is_device, ib);
}
