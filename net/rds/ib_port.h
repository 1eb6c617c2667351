/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_PORT_H
#define _RDS_IB_PORT_H

#include <rds/core.h>

bool rds_ib_port_charge(const struct rds_incoming *msg, u32 bytes, bool tiny);
void rds_ib_port_uncharge(const struct rds_incoming *msg, u32 bytes);
void rds_ib_ports_stop(void);

#endif
