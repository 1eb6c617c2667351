// SPDX-License-Identifier: GPL-2.0
/*
 * Corking: when a message waits so that later ones can share its frame.
 *
 * An idle connection sends at once. While messages are in flight, the next ones wait
 * for a send completion. They also wait while the program is in a burst of sends, but
 * only until the cork timer fires. That timer runs for as long as a completion takes,
 * which is measured, so the wait scales with the fabric.
 */
#include "ib_proto.h"

/* A longer sample comes from a retransmission or a large transfer, and is cut to this. */
#define LONGEST_SAMPLE_NS	1000000
#define SMOOTHING		8
/* A send queue that has not moved for this many times its usual latency may be stuck. */
#define STUCK_LATENCIES		4

/* Note that a message has been queued. */
void rds_ib_cork_add(struct rds_ib_cork *cork, u32 bytes)
{
	cork->backlog += bytes;
}

/* Note that a message has been posted. */
void rds_ib_cork_remove(struct rds_ib_cork *cork, u32 bytes)
{
	cork->backlog -= bytes;
}

/* Note whether more messages are about to come. The end of a burst pushes all that waits. */
enum rds_ib_push rds_ib_cork_set_burst(struct rds_ib_cork *cork, bool burst)
{
	bool ends = cork->burst && !burst;

	cork->burst = burst;
	return ends ? RDS_IB_PUSH_ALL : RDS_IB_PUSH_NONE;
}

/* Return how much to post now. If messages are @in_flight, a completion is sure to come. */
enum rds_ib_push rds_ib_cork_decide(const struct rds_ib_cork *cork, bool in_flight)
{
	if (!in_flight && !cork->burst)
		return RDS_IB_PUSH_ALL;
	return cork->backlog >= RDS_IB_CORK_BYTES ? RDS_IB_PUSH_FULL : RDS_IB_PUSH_NONE;
}

/* Note a post to an idle send queue. */
void rds_ib_cork_posted(struct rds_ib_cork *cork, u64 now_ns)
{
	cork->moved_ns = now_ns;
	cork->timing = true;
}

/* Note a send completion. The clock may be that of another CPU, and a little behind. */
void rds_ib_cork_completed(struct rds_ib_cork *cork, u64 now_ns)
{
	if (cork->timing) {
		u32 sample = min_t(u64, now_ns - min(now_ns, cork->moved_ns), LONGEST_SAMPLE_NS);

		cork->latency_ns = (cork->latency_ns * (SMOOTHING - 1) + sample) / SMOOTHING;
	}
	cork->timing = false;
	cork->moved_ns = now_ns;
}

/* Tell whether the send queue has moved so recently that its next completion is near. */
bool rds_ib_cork_is_moving(const struct rds_ib_cork *cork, u64 now_ns)
{
	return now_ns < cork->moved_ns + (u64)STUCK_LATENCIES * cork->latency_ns;
}
