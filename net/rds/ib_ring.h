/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_RING_H
#define _RDS_IB_RING_H

#include <linux/types.h>

/**
 * struct rds_ib_ring - places in an array that are taken and given back in order
 * @head: count of places given back
 * @tail: count of places taken
 * @limit: most that may be taken at once
 * @mask: size of the array, a power of two, less one
 *
 * The counts run freely and wrap. The owner provides the locking.
 */
struct rds_ib_ring {
	u32 head;
	u32 tail;
	u32 limit;
	u32 mask;
};

void rds_ib_ring_init(struct rds_ib_ring *ring, u32 limit);

static inline u32 rds_ib_ring_size(const struct rds_ib_ring *ring)
{
	return ring->mask + 1;
}

static inline u32 rds_ib_ring_used(const struct rds_ib_ring *ring)
{
	return ring->tail - ring->head;
}

static inline u32 rds_ib_ring_room(const struct rds_ib_ring *ring)
{
	return ring->limit - rds_ib_ring_used(ring);
}

static inline u32 rds_ib_ring_index(const struct rds_ib_ring *ring, u32 count)
{
	return count & ring->mask;
}

/* The count at which the place @index, which is in use, was taken */
static inline u32 rds_ib_ring_count(const struct rds_ib_ring *ring, u32 index)
{
	return ring->head + rds_ib_ring_index(ring, index - ring->head);
}

#define RDS_IB_MIN_WINDOW	4U
#define RDS_IB_MAX_WINDOW	255U

/**
 * struct rds_ib_credits - one side's account of the fast format's flow control
 * @window: receives that this side keeps posted; 0 turns the account off
 * @peer_window: the peer's narrow window, known from its first grant
 * @have: SENDs that this side may post
 * @owed: receives posted that the peer has not been told of
 * @wide: this side asks the peer for a wide window
 * @was_wide: it has done so at some time
 * @narrowed: @window has shrunk, and the peer has not been granted the rest
 *
 * The owner provides the locking.
 */
struct rds_ib_credits {
	u32 window;
	u32 peer_window;
	u32 have;
	u32 owed;
	bool wide;
	bool was_wide;
	bool narrowed;
};

void rds_ib_credits_init(struct rds_ib_credits *credits, u32 window, bool speaks_first);
bool rds_ib_credits_add(struct rds_ib_credits *credits, u32 granted);
void rds_ib_credits_owe(struct rds_ib_credits *credits, u32 posted, u32 window);
void rds_ib_credits_widen(struct rds_ib_credits *credits);
bool rds_ib_credits_allow_data(const struct rds_ib_credits *credits);
bool rds_ib_credits_allow_control(const struct rds_ib_credits *credits);
bool rds_ib_credits_due(const struct rds_ib_credits *credits);
u8 rds_ib_credits_spend(struct rds_ib_credits *credits);

#endif
