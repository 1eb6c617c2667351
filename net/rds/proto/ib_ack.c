// SPDX-License-Identifier: GPL-2.0
/*
 * When to ack.
 *
 * Every frame carries the number of the last message received, so most acks cost
 * nothing. An ack needs a frame of its own only if the peer has asked for it and no
 * other frame goes in time. Its state moves only forwards, until a frame resets it.
 */
#include "ib_proto.h"

static void rds_ib_ack_raise(struct rds_ib_acks *acks, enum rds_ib_ack_state state)
{
	if (acks->state < state)
		acks->state = state;
}

/* Return how soon the sender of a message with this header needs its ack. */
enum rds_ib_ack_state rds_ib_ack_urgency(const struct rds_header *hdr, bool fast)
{
	if (!(hdr->h_flags & RDS_FLAG_ACK_REQUIRED))
		return RDS_IB_ACK_NONE;
	/* A message with a key is usually answered. Stock asks only when it is short of room. */
	if (fast && hdr->h_exthdr[0] == RDS_EXTHDR_RDMA_DEST)
		return RDS_IB_ACK_DELAYED;
	return RDS_IB_ACK_SOON;
}

/* Note that the peer needs an ack for message @seq. A reply may have carried it already. */
void rds_ib_ack_request(struct rds_ib_acks *acks, u64 seq, enum rds_ib_ack_state urgency)
{
	if (seq <= acks->told)
		return;
	acks->expects_reply |= urgency == RDS_IB_ACK_DELAYED;
	rds_ib_ack_raise(acks, urgency);
}

/* Note that the peer wants a frame as a sign of life, even if the ack in it is not new. */
void rds_ib_ack_probed(struct rds_ib_acks *acks)
{
	rds_ib_ack_raise(acks, RDS_IB_ACK_SOON);
}

/* Stop waiting for a reply to carry a delayed ack. */
void rds_ib_ack_timer_expired(struct rds_ib_acks *acks)
{
	if (acks->state == RDS_IB_ACK_DELAYED)
		acks->state = RDS_IB_ACK_SOON;
}

/* Note a send completion. An ack that is owed waits for no more than one. */
void rds_ib_ack_send_completed(struct rds_ib_acks *acks)
{
	if (acks->state == RDS_IB_ACK_SOON)
		acks->state = RDS_IB_ACK_NOW;
}

/* Note that a frame acks all messages up to @seq, the last one received. */
void rds_ib_ack_sent(struct rds_ib_acks *acks, u64 seq, bool with_message)
{
	if (acks->expects_reply)
		acks->replies_come = with_message;
	acks->expects_reply = false;
	acks->state = RDS_IB_ACK_NONE;
	acks->told = seq;
}

/* Take the peer's ack, or return how it breaks the protocol. */
enum rds_ib_reason rds_ib_ack_receive(struct rds_ib_acks *acks, u64 ack)
{
	if (ack > acks->sent_seq)
		return RDS_IB_BAD_ACK;
	acks->acked_seq = max(acks->acked_seq, ack);
	return RDS_IB_OK;
}
