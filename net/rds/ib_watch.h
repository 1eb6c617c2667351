/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_WATCH_H
#define _RDS_IB_WATCH_H

#include <linux/workqueue.h>

struct rds_ib_endpoint;

/**
 * struct rds_ib_watch - what is known of a sender since the last look at it
 * @work: takes the next look
 * @asked: the supervisor wants a sign of life from the peer; set without the lock
 * @completed: the head of the send queue at the last look
 * @frames: how many had come by then
 * @heard_at: jiffies at the last look that found more
 * @probing: none has come since the last probe
 * @probe_end: the tail of the send queue once that was posted
 * @silent: looks in a row that waited for the peer, and found no sign of it
 * @stuck: looks in a row that found work requests outstanding, and none completed
 *
 * The endpoint's send lock guards it.
 */
struct rds_ib_watch {
	struct delayed_work work;
	bool asked;
	u32 completed;
	u32 frames;
	unsigned long heard_at;
	bool probing;
	u32 probe_end;
	u32 silent;
	u32 stuck;
};

void rds_ib_watch_init(struct rds_ib_watch *watch);
void rds_ib_watch_keep(struct rds_ib_endpoint *ep);
void rds_ib_watch_ask(struct rds_ib_endpoint *ep);
void rds_ib_watch_stop(struct rds_ib_watch *watch);

#endif
