/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_PROBE_H
#define _RDS_IB_PROBE_H

#include "ib_address.h"

/* What a device has been seen to do */
#define RDS_IB_ATOMICS_KNOWN	BIT(0)
#define RDS_IB_ATOMICS_PLAIN	BIT(1)
#define RDS_IB_ATOMICS_MASKED	BIT(2)

struct rds_ib_device;

unsigned int rds_ib_probe_atomics(struct rds_ib_device *dev, const struct rds_ib_address *addr);

#endif
