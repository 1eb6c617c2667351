/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_OWNER_H
#define _RDS_IB_OWNER_H

#include <linux/types.h>

struct rds_ib_mr;
struct rds_ib_owner;
struct rds_ib_pool;
struct sock;

int rds_ib_owner_may_register(const struct sock *sk, const struct rds_ib_pool *pool,
			      unsigned int nr_pages);
struct rds_ib_owner *rds_ib_owner_alloc(void);
void rds_ib_owner_add(struct rds_ib_mr *mr, struct sock *sk, struct rds_ib_owner *spare);
void rds_ib_owner_release(struct rds_ib_mr *mr, bool urgent);
struct rds_ib_mr *rds_ib_owner_get(u32 key);
void rds_ib_owner_put(struct rds_ib_mr *mr);

#endif
