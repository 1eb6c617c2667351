/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_RETRY_H
#define _RDS_IB_RETRY_H

#include <linux/workqueue.h>

struct rds_ib_mr;
struct rds_ib_pool;
struct sock;

/**
 * struct rds_ib_retries - the keys that one QP's stock peer may still need for a READ
 * @node: in the list of those that have keys
 * @mrs: their MRs, each held, in the order of their last use
 * @expiry: lets them go as their time runs out
 *
 * A lock in ib_retry.c guards the lists.
 */
struct rds_ib_retries {
	struct list_head node;
	struct list_head mrs;
	struct delayed_work expiry;
};

void rds_ib_retries_init(struct rds_ib_retries *retries);
void rds_ib_retries_end(struct rds_ib_retries *retries);
void rds_ib_retry_keep(struct rds_ib_retries *retries, struct rds_ib_mr *mr, u32 frame);
bool rds_ib_retry_give_way(struct rds_ib_pool *pool, const struct sock *sk);
void rds_ib_retry_free(struct rds_ib_mr *mr, bool urgent);
void rds_ib_retry_revoke_unwanted(void);

#endif
