// SPDX-License-Identifier: GPL-2.0
/*
 * Ring and credit arithmetic. No verbs, no locks, any context.
 *
 * Every SEND of the fast format costs a credit, so that none meets an empty
 * receive queue. A side spends its last credit only on a frame that grants
 * some, so the two can never both be left without. It grants on every frame,
 * and sends a frame just for that once it owes a third of its window: early
 * enough to reach a peer that waits.
 *
 * A window starts narrow, so that an idle connection holds little memory. A
 * sender that runs out of credits asks for a wide one. A posted receive cannot
 * be withdrawn, so to narrow it again the sender spends its surplus on bare
 * headers, whose receives are not replaced.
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
 * The whole window is posted. The passive side's first receive is the one that
 * pays for the greeting.
 */
void rds_ib_credits_init(struct rds_ib_credits *credits, u32 window, bool speaks_first)
{
	*credits = (struct rds_ib_credits){
		.window = window,
		.have = speaks_first,
		.owed = window && !speaks_first ? window - 1 : window,
	};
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
	u32 most;

	if (!credits->window)
		return true;
	if (!credits->peer_window)
		credits->peer_window = granted;
	most = credits->was_wide ? RDS_IB_MAX_WINDOW : credits->peer_window;
	if (credits->peer_window < RDS_IB_MIN_WINDOW || credits->have + granted > most)
		return false;
	credits->have += granted;
	return true;
}

/* Count receives that have been @posted, to keep up what is now a @window. */
void rds_ib_credits_owe(struct rds_ib_credits *credits, u32 posted, u32 window)
{
	credits->owed += posted;
	credits->narrowed |= window < credits->window && credits->owed;
	credits->window = window;
}

/* Ask for a wide window, until the owner clears @credits->wide. */
void rds_ib_credits_widen(struct rds_ib_credits *credits)
{
	/* Waiting for the greeting is no sign of load. */
	if (!credits->peer_window)
		return;
	credits->wide = true;
	credits->was_wide = true;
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

/* Is enough owed for a frame of its own, or is there a surplus to spend? */
bool rds_ib_credits_due(const struct rds_ib_credits *credits)
{
	if (!credits->window)
		return false;
	return credits->owed >= max(credits->window / 3, LEAST_GRANT) || credits->narrowed ||
	       (!credits->wide && credits->peer_window && credits->have > credits->peer_window);
}

/* Pay for one frame, and return the grant that it must carry. */
u8 rds_ib_credits_spend(struct rds_ib_credits *credits)
{
	u8 grant = credits->owed;

	if (!credits->window)
		return 0;
	credits->have--;
	credits->owed = 0;
	credits->narrowed = false;
	return grant;
}
