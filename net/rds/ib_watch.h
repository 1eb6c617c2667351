/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_WATCH_H
#define _RDS_IB_WATCH_H

#include <linux/workqueue.h>

/**
 * struct rds_ib_watch - what the last look at a sender saw
 * @work: takes the next look
 * @completed: the head of the send queue
 * @probed: its tail after the last probe
 * @silent: looks in a row at which work was outstanding and none had completed
 *
 * The endpoint's send lock guards it.
 */
struct rds_ib_watch {
	struct delayed_work work;
	u32 completed;
	u32 probed;
	u32 silent;
};

void rds_ib_watch_init(struct rds_ib_watch *watch);
void rds_ib_watch_start(struct rds_ib_watch *watch);

#endif
