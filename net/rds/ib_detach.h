/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_DETACH_H
#define _RDS_IB_DETACH_H

#include <rds/core.h>

void rds_ib_detach_begin(void);
void rds_ib_detach_queued(struct rds_conn_path *path);
void rds_ib_detach_taken(struct rds_conn_path *path, struct rds_message *rm);

#endif
