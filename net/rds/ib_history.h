/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_HISTORY_H
#define _RDS_IB_HISTORY_H

#include <linux/types.h>

/* A key is remembered for at least this many later ones. */
#define RDS_IB_HISTORY_SPAN	65536
#define RDS_IB_HISTORY_ERAS	3
#define RDS_IB_HISTORY_ORDER	20

/* The owner zeroes it and provides the locking. */
struct rds_ib_history {
	unsigned int era;
	unsigned int added;
	DECLARE_BITMAP(seen[RDS_IB_HISTORY_ERAS], 1 << RDS_IB_HISTORY_ORDER);
};

bool rds_ib_history_has(const struct rds_ib_history *history, u32 key);
void rds_ib_history_add(struct rds_ib_history *history, u32 key);

#endif
