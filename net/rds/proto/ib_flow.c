// SPDX-License-Identifier: GPL-2.0
/*
 * Flow control in the fast format: credits, and the pause at the cap on receive memory.
 *
 * Every SEND costs a credit, so that none meets an empty receive queue. A side spends
 * its last credit only on a frame that grants some, so the two sides are never both
 * left without. Every frame grants what is owed. Once a third of the window is owed, a
 * frame is sent just for that, which is early enough to keep the peer busy.
 *
 * A window starts narrow, so that an idle connection holds little memory. A sender
 * that runs out of credits asks for a wide one. A posted receive cannot be withdrawn,
 * so to narrow the window again the sender spends its surplus on bare headers, whose
 * receives the peer does not replace.
 */
#include "ib_proto.h"

/**
 * rds_ib_credits_init - open the account
 * @credits: the account
 * @window: receives that this side has posted, or 0 for stock's format
 * @speaks_first: this side connected, and has one credit for its hello
 *
 * That credit stands for the passive side's first receive, which is so not owed.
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
 * Return: false if the peer cannot have posted that many receives, or if its hello
 * names too small a window.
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

/* Note that more receives have been @posted, and that this side now keeps up a @window. */
void rds_ib_credits_owe(struct rds_ib_credits *credits, u32 posted, u32 window)
{
	credits->owed += posted;
	credits->narrowed |= window < credits->window && credits->owed;
	credits->window = window;
}

/* Ask for a wide window, because data is waiting for credits. */
void rds_ib_credits_widen(struct rds_ib_credits *credits)
{
	/* Waiting for the peer's hello is no sign of load. */
	if (!credits->peer_window)
		return;
	credits->wide = true;
	credits->was_wide = true;
}

/* Stop asking for a wide window if the @recent_frames would have fitted into a narrow one. */
void rds_ib_credits_narrow(struct rds_ib_credits *credits, u32 recent_frames)
{
	if (recent_frames < credits->peer_window)
		credits->wide = false;
}

/* Tell whether a bare header may be sent. */
bool rds_ib_credits_allow_control(const struct rds_ib_credits *credits)
{
	return rds_ib_credits_allow_data(credits) || (credits->have && credits->owed);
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

/* Turn the pause on or off. Return true if it has just begun. */
bool rds_ib_pause_set(struct rds_ib_pause *pause, bool on)
{
	bool begins = on && !pause->on;

	if (begins)
		pause->frames = 0;
	pause->on = on;
	return begins;
}

/* Count a frame that starts a message. A peer learns of a pause within one @window of frames. */
enum rds_ib_reason rds_ib_pause_count_frame(struct rds_ib_pause *pause, u32 window)
{
	return pause->on && ++pause->frames > window ? RDS_IB_BAD_CREDIT : RDS_IB_OK;
}
