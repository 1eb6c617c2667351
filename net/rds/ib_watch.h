/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_WATCH_H
#define _RDS_IB_WATCH_H

#include <linux/workqueue.h>

struct rds_ib_endpoint;

/**
 * struct rds_ib_watch - what is known of a sender since the last look at it
 * @work: takes the next look
 * @completed: the head of the send queue at that time
 * @heard: a frame has come
 * @silent: looks in a row that found work outstanding and no progress
 *
 * The endpoint's send lock guards it.
 */
struct rds_ib_watch {
	struct delayed_work work;
	u32 completed;
	bool heard;
	u32 silent;
};

void rds_ib_watch_init(struct rds_ib_watch *watch);
void rds_ib_watch_keep(struct rds_ib_endpoint *ep);

#endif
