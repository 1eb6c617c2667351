/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_LINGER_H
#define _RDS_IB_LINGER_H

#include <linux/hrtimer.h>
#include <linux/workqueue.h>

/**
 * struct rds_ib_linger - a wait of one round trip
 * @timer: queues @work, if still @waiting
 * @waiting: whether, and how exactly; the timer clears it too, without the lock
 * @work: what ends the wait
 * @moved_at: local_clock() at the last completion, or at a post to an idle queue since
 * @timing: it is that of such a post
 * @round_trip_ns: the recent time from such a post to its completion
 *
 * The endpoint's send lock guards it.
 */
struct rds_ib_linger {
	struct hrtimer timer;
	atomic_t waiting;
	struct work_struct *work;
	u64 moved_at;
	bool timing;
	u32 round_trip_ns;
};

void rds_ib_linger_init(struct rds_ib_linger *linger, struct work_struct *work);
void rds_ib_linger_start(struct rds_ib_linger *linger, bool loosely);
void rds_ib_linger_stop(struct rds_ib_linger *linger);
void rds_ib_linger_close(struct rds_ib_linger *linger);
void rds_ib_linger_posted(struct rds_ib_linger *linger);
void rds_ib_linger_completed(struct rds_ib_linger *linger);
bool rds_ib_linger_is_moving(const struct rds_ib_linger *linger);

#endif
