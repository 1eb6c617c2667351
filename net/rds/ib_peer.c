// SPDX-License-Identifier: GPL-2.0
/* The table of peers' addresses. Context of everything here: Any. */
#include <linux/hashtable.h>
#include <net/ipv6.h>

#include "ib_peer.h"

static DEFINE_SPINLOCK(peers_lock);
static DEFINE_HASHTABLE(peers, 10);

static struct rds_ib_peer *find_or_add_locked(const struct in6_addr *addr)
{
	struct rds_ib_peer *peer;

	hash_for_each_possible(peers, peer, node, ipv6_addr_hash(addr))
		if (ipv6_addr_equal(&peer->addr, addr))
			return peer;
	peer = kzalloc(sizeof(*peer), GFP_ATOMIC);
	if (peer) {
		peer->addr = *addr;
		hash_add(peers, &peer->node, ipv6_addr_hash(addr));
	}
	return peer;
}

/* Return the peer of that address, held for a connection; or NULL if memory is short. */
struct rds_ib_peer *rds_ib_peer_get(const struct in6_addr *addr)
{
	struct rds_ib_peer *peer;
	unsigned long flags;

	spin_lock_irqsave(&peers_lock, flags);
	peer = find_or_add_locked(addr);
	if (peer)
		peer->users++;
	spin_unlock_irqrestore(&peers_lock, flags);
	return peer;
}

void rds_ib_peer_put(struct rds_ib_peer *peer)
{
	unsigned long flags;

	spin_lock_irqsave(&peers_lock, flags);
	if (!--peer->users) {
		hash_del(&peer->node);
		kfree_rcu(peer, rcu);
	}
	spin_unlock_irqrestore(&peers_lock, flags);
}
