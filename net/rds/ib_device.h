/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_DEVICE_H
#define _RDS_IB_DEVICE_H

#include <linux/kref.h>
#include <rdma/ib_verbs.h>

#include "ib_frmr.h"
#include "ib_loopback.h"
#include "ib_pool.h"

/* A frame's header, which may straddle two pages, and its chunks */
#define RDS_IB_MAX_SGE		18U

/* What the device can do, cut down to what this transport can use */
struct rds_ib_limits {
	u32 send_sge;
	u32 read_sge;
	u32 recv_sge;
	u32 queue;		/* work requests, the drain marker apart */
	u32 mr_pages;
	u8 reads_in;		/* READs and atomics at once, from a peer */
	u8 reads_out;		/* and to it */
};

/**
 * struct rds_ib_device - what the transport keeps for one RDMA device
 * @ib: the device
 * @pd: the one protection domain, so that every key works on every QP
 * @limits: what the transport may ask of it
 * @iwarp: the device speaks iWARP
 * @id: index in the table of devices
 * @removing: no new users are let in
 * @users: holders of @ib and @pd, whom the removal waits for
 * @unused: completed when the last of them has left
 * @kref: holders of this structure's memory, who may outlast the removal
 * @rcu: the table is read under RCU
 * @loopback: the device's own QP
 * @frmrs: its pipelined registrations
 * @pools: its MRs
 */
struct rds_ib_device {
	struct ib_device *ib;
	struct ib_pd *pd;
	struct rds_ib_limits limits;
	bool iwarp;
	u32 id;

	bool removing;
	refcount_t users;
	struct completion unused;
	struct kref kref;
	struct rcu_head rcu;

	struct rds_ib_loopback loopback;
	struct rds_ib_frmr_queue frmrs;
	struct rds_ib_pool pools[RDS_IB_POOLS];
};

/* For timers, flushes, registrations and deferred sends. None waits for a path's workqueue. */
extern struct workqueue_struct *rds_ib_wq;

struct rds_ib_device *rds_ib_device_add(struct ib_device *ib);
void rds_ib_device_retire(struct rds_ib_device *dev);
void rds_ib_device_remove(struct rds_ib_device *dev);

bool rds_ib_device_enter(struct rds_ib_device *dev);
void rds_ib_device_leave(struct rds_ib_device *dev);
struct rds_ib_device *rds_ib_device_enter_by_address(const struct rds_ib_address *addr);
struct rds_ib_device *rds_ib_device_enter_by_ib(struct ib_device *ib);

void rds_ib_device_put(struct rds_ib_device *dev);
struct rds_ib_device *rds_ib_device_next(struct rds_ib_device *prev);

/* Holds a reference on each device in turn: put it if the loop is left early. */
#define rds_ib_for_each_device(dev) \
	for (dev = rds_ib_device_next(NULL); dev; dev = rds_ib_device_next(dev))

#endif
