/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_FLUSH_H
#define _RDS_IB_FLUSH_H

#include "ib_pool.h"

void rds_ib_flush_init(struct rds_ib_device *dev);
void rds_ib_pools_close(struct rds_ib_device *dev);
void rds_ib_pool_flush(struct rds_ib_pool *pool);
void rds_ib_pool_flush_urgent(struct rds_ib_pool *pool);
struct rds_ib_mr *rds_ib_mr_get(struct rds_ib_pool *pool, unsigned int nr_pages);

#endif
