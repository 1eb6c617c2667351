/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_SELFQP_H
#define _RDS_IB_SELFQP_H

#include "ib_address.h"

/* Longest chain that rds_ib_selfqp_run() takes, unless the device's queues are shorter */
#define RDS_IB_SELFQP_DEPTH	64U

struct rds_ib_device;
struct rds_ib_selfqp;

struct rds_ib_selfqp *rds_ib_selfqp_create(struct rds_ib_device *dev,
					   const struct rds_ib_address *addr);
int rds_ib_selfqp_run(struct rds_ib_selfqp *self, struct ib_send_wr *first);
void rds_ib_selfqp_destroy(struct rds_ib_selfqp *self);
int rds_ib_selfqp_run_once(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			   struct ib_send_wr *first);
u32 rds_ib_selfqp_depth(const struct rds_ib_device *dev);

#endif
