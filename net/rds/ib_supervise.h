/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_SUPERVISE_H
#define _RDS_IB_SUPERVISE_H

#include "ib_conn.h"

bool rds_ib_supervise_may_dial(struct rds_ib_conn *ic);
void rds_ib_supervise_connected(struct rds_ib_conn *ic);
void rds_ib_supervise_start(void);
void rds_ib_supervise_stop(void);

#endif
