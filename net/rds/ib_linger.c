// SPDX-License-Identifier: GPL-2.0
/*
 * The bound on waiting for what a program is about to send.
 *
 * A busy connection makes a message wait for a completion, which takes one
 * round trip. An idle one may wait as long, when more is very likely to come.
 * The round trip is measured, so the wait scales with the fabric.
 */
#include <linux/sched/clock.h>

#include "ib_compat.h"
#include "ib_device.h"
#include "ib_linger.h"

/* A retransmission, or a long transfer, says nothing about the round trip. */
#define LONGEST_SAMPLE_NS	NSEC_PER_MSEC
#define SMOOTHING		8
/* A queue that has not moved for so many round trips may be stuck. */
#define STILL_ROUND_TRIPS	4

enum wait { NOT_WAITING, LOOSE, EXACT };

static enum hrtimer_restart expire(struct hrtimer *timer)
{
	struct rds_ib_linger *linger = container_of(timer, struct rds_ib_linger, timer);

	if (atomic_xchg(&linger->waiting, NOT_WAITING) != NOT_WAITING)
		queue_work(rds_ib_wq, linger->work);
	return HRTIMER_NORESTART;
}

void rds_ib_linger_init(struct rds_ib_linger *linger, struct work_struct *work)
{
	hrtimer_setup(&linger->timer, expire, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	linger->work = work;
}

/*
 * Have the work queued within a round trip, or, if @loosely, up to a tick later.
 * A timer that can wait for the tick needs no interrupt of its own programmed.
 */
void rds_ib_linger_start(struct rds_ib_linger *linger, bool loosely)
{
	enum wait wait = loosely ? LOOSE : EXACT;

	if (atomic_read(&linger->waiting) >= wait)
		return;
	atomic_set(&linger->waiting, wait);
	hrtimer_start_range_ns(&linger->timer, linger->round_trip_ns, loosely ? TICK_NSEC : 0,
			       HRTIMER_MODE_REL);
}

/* The wait is over, and needs no interrupt. Call it after the post, which it would delay. */
void rds_ib_linger_stop(struct rds_ib_linger *linger)
{
	if (atomic_read(&linger->waiting) == NOT_WAITING)
		return;
	atomic_set(&linger->waiting, NOT_WAITING);
	hrtimer_try_to_cancel(&linger->timer);
}

/* On return the timer will not queue the work, though it may just have. */
void rds_ib_linger_close(struct rds_ib_linger *linger)
{
	hrtimer_cancel(&linger->timer);
}

/* Something was posted to an idle queue. */
void rds_ib_linger_posted(struct rds_ib_linger *linger)
{
	WRITE_ONCE(linger->moved_at, local_clock());
	linger->timing = true;
}

/* Something has completed. */
void rds_ib_linger_completed(struct rds_ib_linger *linger)
{
	u64 now = local_clock();

	if (linger->timing) {
		u32 sample = clamp_t(s64, now - linger->moved_at, 0, LONGEST_SAMPLE_NS);

		WRITE_ONCE(linger->round_trip_ns,
			   (linger->round_trip_ns * (SMOOTHING - 1) + sample) / SMOOTHING);
	}
	linger->timing = false;
	WRITE_ONCE(linger->moved_at, now);
}

/* Has either of those happened just now? This one needs no lock. */
bool rds_ib_linger_is_moving(const struct rds_ib_linger *linger)
{
	s64 still_ns = local_clock() - READ_ONCE(linger->moved_at);

	return still_ns < STILL_ROUND_TRIPS * READ_ONCE(linger->round_trip_ns);
}
