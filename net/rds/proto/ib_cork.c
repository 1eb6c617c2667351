// SPDX-License-Identifier: GPL-2.0
/*
 * Corking: when a message waits so that later ones can share its frame.
 *
 * A message is posted at once while few frames are in flight. Behind more, it waits for a send
 * completion. On a software device it also waits while the program is in a burst of sends, but
 * only until the cork timer fires. That timer runs for as long as a completion takes, which is
 * measured here.
 */
#include "ib_proto.h"

/* A longer sample comes from a retransmission or a large transfer, and is cut to this. */
#define LONGEST_SAMPLE_NS	1000000
#define SMOOTHING		8
/* A send queue that has not moved for this many times its usual latency may be stuck. */
#define STUCK_LATENCIES		4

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
