/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_PEER_H
#define _RDS_IB_PEER_H

#include <linux/in6.h>
#include <linux/jiffies.h>
#include <linux/list.h>

/**
 * struct rds_ib_peer - what all connections to one address share
 * @node: in the table of peers
 * @addr: the address
 * @users: its connections; under the table's lock
 * @heard_at: jiffies when any of them last found the peer alive
 * @connects: grows whenever one of them comes up
 * @probed_at: jiffies when the supervisor last had one of them probe the peer
 * @dialled_at: jiffies when it last let one that the peer refuses try again
 * @pause: jiffies from then until the next try
 * @turn: each of those gets one try before this grows
 * @offered: a try is to be had, and the last one that was asked has had its turn
 * @offered_in: the supervisor's round in which it was asked
 * @rcu: connections are read under RCU, and lead here
 */
struct rds_ib_peer {
	struct hlist_node node;
	struct in6_addr addr;
	u32 users;
	unsigned long heard_at;
	atomic_t connects;

	unsigned long probed_at;
	unsigned long dialled_at;
	unsigned long pause;
	u32 turn;
	bool offered;
	u32 offered_in;
	struct rcu_head rcu;
};

/* Is @then, in jiffies, at most @span ago? */
static inline bool rds_ib_is_within(unsigned long then, unsigned long span)
{
	return time_in_range(jiffies, then, then + span);
}

struct rds_ib_peer *rds_ib_peer_get(const struct in6_addr *addr);
void rds_ib_peer_put(struct rds_ib_peer *peer);

#endif
