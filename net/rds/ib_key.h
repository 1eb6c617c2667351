/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_KEY_H
#define _RDS_IB_KEY_H

#include <linux/types.h>

struct rds_ib_mr;

/* Only tests reach it from outside. */
extern struct rds_ib_history *rds_ib_recent_keys;

int rds_ib_keys_init(void);
void rds_ib_keys_exit(void);
int rds_ib_key_issue(struct rds_ib_mr *mr);
struct rds_ib_mr *rds_ib_key_find(u32 key);
void rds_ib_key_return(struct rds_ib_mr *mr);

#endif
