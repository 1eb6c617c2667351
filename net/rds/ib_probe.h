/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_PROBE_H
#define _RDS_IB_PROBE_H

#include "ib_address.h"

struct rds_ib_device;

unsigned int rds_ib_probe_atomics(struct rds_ib_device *dev, const struct rds_ib_address *addr);

#endif
