/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_LOOPBACK_H
#define _RDS_IB_LOOPBACK_H

#include <linux/mutex.h>
#include <linux/ratelimit.h>

#include "ib_probe.h"
#include "ib_selfqp.h"

/**
 * struct rds_ib_loopback - a device's own QP, for work that belongs to no connection
 * @lock: guards the rest, and is held while a chain runs
 * @qp: NULL before the first use and after a failure; also tested without the lock
 * @addr: an address of the device, to build QPs on
 * @atomics: RDS_IB_ATOMICS_*; also read without the lock
 * @probes: rations the attempts to find that out, each of which may take long
 * @spent: QPs of this kind that are gone but for their CQs
 */
struct rds_ib_loopback {
	struct mutex lock;	/* see above */
	struct rds_ib_selfqp *qp;
	struct rds_ib_address addr;
	unsigned int atomics;
	struct ratelimit_state probes;
	atomic_t spent;
};

void rds_ib_loopback_init(struct rds_ib_device *dev);
void rds_ib_loopback_close(struct rds_ib_device *dev);
int rds_ib_loopback_prepare(struct rds_ib_device *dev, const struct rds_ib_address *addr);
int rds_ib_loopback_run(struct rds_ib_device *dev, struct ib_send_wr *first);

#endif
