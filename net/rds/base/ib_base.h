/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The base layer: settings, counters, tracepoints, fault injection, and all that the
 * transport needs from inside the socket layer.
 */
#ifndef _RDS_IB_BASE_H
#define _RDS_IB_BASE_H

#include <linux/sizes.h>
#include <rds/core.h>
#include <trace/events/rds_rdma.h>

#include "ib_compat.h"
#include "ib_socket_layer.h"
#include "ib_stats.h"

/* This is the smallest queue that holds a READ with its MR, a frame and registrations. */
#define RDS_IB_MIN_QUEUE	8U

/* docs/configuration.md explains each. Sysctls change at any time, so use READ_ONCE(). */
struct rds_ib_config {
	/* Module parameters */
	unsigned int mr_8k_pool_size;
	unsigned int mr_1m_pool_size;
	unsigned int retry_count;
	bool prefer_frmr;

	/* net.rds.ib */
	unsigned int max_send_wr;
	unsigned int max_recv_wr;
	unsigned int max_unsignaled_wr;
	unsigned long max_recv_allocation;
	unsigned int flow_control;	/* has no effect, and is there for stock's settings */
	unsigned int max_connections;
	unsigned int mr_grace_ms;
	unsigned int ack_timeout;
};

extern struct rds_ib_config rds_ib_config;

/* All slow work but teardown runs here. None of it waits for the socket layer's workqueue. */
extern struct workqueue_struct *rds_ib_wq;

/* Module exit sets this and waits for a grace period. Then nothing connects or delivers. */
extern bool rds_ib_unloading;

int rds_ib_base_init(void);
void rds_ib_base_exit(void);

/**
 * struct rds_ib_waiter - work that is parked until an event in a lower layer
 * @node: belongs to that layer while the work is parked
 * @wake: is called once for each parking, under RCU and with none of that layer's
 *	spinlocks held. It is never called from within the call that parks.
 */
struct rds_ib_waiter {
	struct list_head node;
	void (*wake)(struct rds_ib_waiter *waiter);
};

/* Tell whether the time @then is at most @span jiffies ago. */
static inline bool rds_ib_is_within(unsigned long then, unsigned long span)
{
	return time_in_range(jiffies, then, then + span);
}

enum rds_ib_fault {
	RDS_IB_FAULT_POST,	/* the device refuses a chain of work requests */
	RDS_IB_FAULT_MAP,	/* a DMA mapping fails */
	RDS_IB_FAULT_FLUSH,	/* a QP fails just before or after work on MRs is posted */
	RDS_IB_FAULTS
};

#ifdef CONFIG_RDS_RDMA_FAULT_INJECTION

#include <linux/fault-inject.h>

extern struct fault_attr rds_ib_faults[RDS_IB_FAULTS];
/* If set, each device that is added gets the worst limits of any known adapter. */
extern bool rds_ib_small_limits;

static inline bool rds_ib_fault_is_armed(enum rds_ib_fault fault)
{
	return READ_ONCE(rds_ib_faults[fault].probability);
}

static inline bool rds_ib_should_fail(enum rds_ib_fault fault)
{
	return should_fail(&rds_ib_faults[fault], 1);
}

void rds_ib_fault_init(struct dentry *parent);

#else

#define rds_ib_small_limits false

static inline bool rds_ib_fault_is_armed(enum rds_ib_fault fault)
{
	return false;
}

static inline bool rds_ib_should_fail(enum rds_ib_fault fault)
{
	return false;
}

static inline void rds_ib_fault_init(struct dentry *parent)
{
}

#endif

#endif
