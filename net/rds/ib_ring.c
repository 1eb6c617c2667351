// SPDX-License-Identifier: GPL-2.0
/*
 * Ring and credit arithmetic. No verbs, no locks, any context.
 *
 * Every SEND of the fast format costs a credit, so that none meets an empty
 * receive queue. A side spends its last credit only on a frame that grants
 * some, so the two can never both be left without. It grants on every frame,
 * and sends a frame just for that once it owes a third of its window: early
 * enough to reach a peer that waits.
 */
#include <linux/log2.h>
#include <linux/minmax.h>

#include "ib_ring.h"

/* With less, a request and a grant would earn a grant, and so on for ever. */
#define LEAST_GRANT	3U

void rds_ib_ring_init(struct rds_ib_ring *ring, u32 limit)
{
	*ring = (struct rds_ib_ring){ .limit = limit, .mask = roundup_pow_of_two(limit) - 1 };
}

/**
 * rds_ib_credits_init - open the account
 * @credits: the account
 * @window: receives that this side will post, or 0 for stock's format
 * @speaks_first: this side connected, and has one credit for its greeting
 *
 * The caller adds to @credits->owed as it posts receives. The passive side's
 * first receive is the one that pays for the greeting.
 */
void rds_ib_credits_init(struct rds_ib_credits *credits, u32 window, bool speaks_first)
{
	*credits = (struct rds_ib_credits){ .window = window, .have = speaks_first };
}

/**
 * rds_ib_credits_add - take the peer's grant
 * @credits: the account
 * @granted: h_credit of a frame
 *
 * Return: false if the peer cannot have posted that many receives, or greets
 * with too small a window.
 */
bool rds_ib_credits_add(struct rds_ib_credits *credits, u32 granted)
{
	if (!credits->window)
		return true;
	if (!credits->peer_window)
		credits->peer_window = granted;
	if (credits->peer_window < RDS_IB_MIN_WINDOW ||
	    credits->have + granted > credits->peer_window)
		return false;
	credits->have += granted;
	return true;
}

/* May a frame with messages or a congestion map be sent? */
bool rds_ib_credits_allow_data(const struct rds_ib_credits *credits)
{
	return !credits->window || credits->have > 1;
}

/* May a bare header be sent? */
bool rds_ib_credits_allow_control(const struct rds_ib_credits *credits)
{
	return rds_ib_credits_allow_data(credits) || (credits->have && credits->owed);
}

/* Is enough owed for a frame of its own? */
bool rds_ib_credits_due(const struct rds_ib_credits *credits)
{
	return credits->window && credits->owed >= max(credits->window / 3, LEAST_GRANT);
}

/* Pay for one frame, and return the grant that it must carry. */
u8 rds_ib_credits_spend(struct rds_ib_credits *credits)
{
	u8 grant = credits->owed;

	if (!credits->window)
		return 0;
	credits->have--;
	credits->owed = 0;
	return grant;
}
