/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The protocol layer: wire formats, flow control, acks, corking and resuming.
 *
 * Every check on what a peer sends is made here. The functions are pure: they change
 * only the structures that they are given, use no verbs, locks or clocks, and run in
 * any context under the caller's lock. They also build in user space, for the fuzzer.
 */
#ifndef _RDS_IB_PROTO_H
#define _RDS_IB_PROTO_H

#include <linux/log2.h>

#include "ib_wire.h"

/**
 * struct rds_ib_ring - slots of an array that are taken and given back in order
 * @head: count of slots given back
 * @tail: count of slots taken
 * @limit: most that may be taken at once
 * @mask: size of the array, a power of two, less one
 *
 * The counts run freely and wrap.
 */
struct rds_ib_ring {
	u32 head;
	u32 tail;
	u32 limit;
	u32 mask;
};

static inline void rds_ib_ring_init(struct rds_ib_ring *ring, u32 limit)
{
	*ring = (struct rds_ib_ring){ .limit = limit, .mask = roundup_pow_of_two(limit) - 1 };
}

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

/* Return the count at which the slot @index, which is in use, was taken. */
static inline u32 rds_ib_ring_count(const struct rds_ib_ring *ring, u32 index)
{
	return ring->head + rds_ib_ring_index(ring, index - ring->head);
}

static inline bool rds_ib_ring_before(u32 count, u32 other)
{
	return (s32)(count - other) < 0;
}

/* Flow control: ib_flow.c */

#define RDS_IB_MIN_WINDOW	4U
#define RDS_IB_MAX_WINDOW	255U

/**
 * struct rds_ib_credits - one side's account of the fast format's flow control
 * @window: receives that this side keeps posted; 0 turns the account off
 * @peer_window: the peer's narrow window, known from its hello
 * @have: SENDs that this side may post
 * @owed: receives posted that the peer has not been told of
 * @wide: this side asks the peer for a wide window
 * @was_wide: it has done so at some time
 * @narrowed: @window has shrunk, and the peer has not been granted the rest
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

/* Tell whether a frame with messages or a congestion map may be sent. */
static inline bool rds_ib_credits_allow_data(const struct rds_ib_credits *credits)
{
	return !credits->window || credits->have > 1;
}

/* If fewer credits earned a frame, grants would answer grants for ever. */
#define RDS_IB_LEAST_GRANT	3U

/* Tell whether a frame is needed just to grant credits, or to spend a surplus. */
static inline bool rds_ib_credits_due(const struct rds_ib_credits *credits)
{
	if (!credits->window)
		return false;
	return credits->owed >= max(credits->window / 3, RDS_IB_LEAST_GRANT) || credits->narrowed ||
	       (!credits->wide && credits->peer_window && credits->have > credits->peer_window);
}

void rds_ib_credits_init(struct rds_ib_credits *credits, u32 window, bool speaks_first);
bool rds_ib_credits_add(struct rds_ib_credits *credits, u32 granted);
void rds_ib_credits_owe(struct rds_ib_credits *credits, u32 posted, u32 window);
void rds_ib_credits_widen(struct rds_ib_credits *credits);
void rds_ib_credits_narrow(struct rds_ib_credits *credits, u32 recent_frames);
bool rds_ib_credits_allow_control(const struct rds_ib_credits *credits);
u8 rds_ib_credits_spend(struct rds_ib_credits *credits);

/**
 * struct rds_ib_pause - a receiver's request that the peer start no more messages
 * @on: the request stands
 * @frames: frames that have started messages since it was made
 */
struct rds_ib_pause {
	bool on;
	u32 frames;
};

bool rds_ib_pause_set(struct rds_ib_pause *pause, bool on);
enum rds_ib_reason rds_ib_pause_count_frame(struct rds_ib_pause *pause, u32 window);

/* Acks: ib_ack.c */

/* How soon the peer needs a frame with our ack. Any frame carries it. */
enum rds_ib_ack_state {
	RDS_IB_ACK_NONE,
	RDS_IB_ACK_DELAYED,	/* a reply will probably carry it; if not, the ack timer */
	RDS_IB_ACK_SOON,	/* when the send queue is idle, or at its next completion */
	RDS_IB_ACK_NOW,
};

/**
 * struct rds_ib_acks - the acks of one QP, in both directions
 * @state: how soon the peer needs ours
 * @told: the sequence number in our last one
 * @expects_reply: a delayed ack has been asked for since then
 * @replies_come: the last delayed ack went with a message, so the ack timer may fire late
 * @sent_seq: the last of our messages that has been posted
 * @acked_seq: the last that the peer has acked
 */
struct rds_ib_acks {
	enum rds_ib_ack_state state;
	u64 told;
	bool expects_reply;
	bool replies_come;
	u64 sent_seq;
	u64 acked_seq;
};

/* Tell whether the peer is waiting for our ack. */
static inline bool rds_ib_ack_is_owed(const struct rds_ib_acks *acks)
{
	return acks->state >= RDS_IB_ACK_SOON;
}

/* Tell whether a frame must go now, with or without messages. */
static inline bool rds_ib_ack_needs_frame(const struct rds_ib_acks *acks, bool sq_idle)
{
	return acks->state == RDS_IB_ACK_NOW || (acks->state == RDS_IB_ACK_SOON && sq_idle);
}

/* Note that our message @seq has been posted, so that the peer may ack it. */
static inline void rds_ib_ack_expect(struct rds_ib_acks *acks, u64 seq)
{
	acks->sent_seq = seq;
}

enum rds_ib_ack_state rds_ib_ack_urgency(const struct rds_header *hdr, bool fast);
void rds_ib_ack_request(struct rds_ib_acks *acks, u64 seq, enum rds_ib_ack_state urgency);
void rds_ib_ack_probed(struct rds_ib_acks *acks);
void rds_ib_ack_timer_expired(struct rds_ib_acks *acks);
void rds_ib_ack_send_completed(struct rds_ib_acks *acks);
void rds_ib_ack_sent(struct rds_ib_acks *acks, u64 seq, bool with_message);
enum rds_ib_reason rds_ib_ack_receive(struct rds_ib_acks *acks, u64 ack);

/* Corking: ib_cork.c */

/* A backlog of this size is posted without waiting for anything. */
#define RDS_IB_CORK_BYTES	65536U

/* How many of the waiting messages to post */
enum rds_ib_push {
	RDS_IB_PUSH_NONE,
	RDS_IB_PUSH_FULL,	/* as many as fill whole frames */
	RDS_IB_PUSH_ALL,
};

/**
 * struct rds_ib_cork - what decides whether messages wait for others to join them
 * @backlog: bytes that the waiting messages will move
 * @burst: the program is about to send more
 * @timing: @moved_ns is the time of a post to an idle send queue
 * @moved_ns: the time of the last completion, or of such a post since then
 * @latency_ns: the recent time from such a post to its completion
 */
struct rds_ib_cork {
	u64 backlog;
	bool burst;
	bool timing;
	u64 moved_ns;
	u32 latency_ns;
};

/* Note that a message has been queued. */
static inline void rds_ib_cork_add(struct rds_ib_cork *cork, u32 bytes)
{
	cork->backlog += bytes;
}

/* Note that a message is on its way. */
static inline void rds_ib_cork_remove(struct rds_ib_cork *cork, u32 bytes)
{
	cork->backlog -= bytes;
}

/* Note whether more messages are about to come. The end of a burst pushes all that waits. */
static inline enum rds_ib_push rds_ib_cork_set_burst(struct rds_ib_cork *cork, bool burst)
{
	bool ends = cork->burst && !burst;

	cork->burst = burst;
	return ends ? RDS_IB_PUSH_ALL : RDS_IB_PUSH_NONE;
}

/* Return how much to post now. If the send queue is @crowded, a completion is sure to come. */
static inline enum rds_ib_push rds_ib_cork_decide(const struct rds_ib_cork *cork, bool crowded)
{
	if (!crowded && !cork->burst)
		return RDS_IB_PUSH_ALL;
	return cork->backlog >= RDS_IB_CORK_BYTES ? RDS_IB_PUSH_FULL : RDS_IB_PUSH_NONE;
}

void rds_ib_cork_posted(struct rds_ib_cork *cork, u64 now_ns);
void rds_ib_cork_completed(struct rds_ib_cork *cork, u64 now_ns);
bool rds_ib_cork_is_moving(const struct rds_ib_cork *cork, u64 now_ns);

/* Resuming: ib_resume.c */

/**
 * struct rds_ib_session - what two hosts know of each other from one QP to the next
 * @incarnation: ours, which tells the peer when our sequence numbers start again
 * @peer_incarnation: the peer's, or 0 for stock
 * @received: the last message of that incarnation that earlier QPs have brought
 * @peer_received: the last of our messages that the peer's latest hello names
 * @peer_restarted: @peer_incarnation has changed since our messages were last judged
 * @peer_syncs: what its latest hello says of that
 */
struct rds_ib_session {
	u64 incarnation;
	u64 peer_incarnation;
	u64 received;
	u64 peer_received;
	bool peer_restarted;
	bool peer_syncs;
};

enum rds_ib_ops_state {
	RDS_IB_OPS_OVER,		/* there are none, or they have been reported */
	RDS_IB_OPS_NOT_RUN,
	RDS_IB_OPS_MAY_HAVE_RUN,	/* on an earlier QP */
};

/* How far one outgoing message and its operations have got */
struct rds_ib_progress {
	u8 ops;				/* an enum rds_ib_ops_state */
	u8 status;			/* RDS_RDMA_*, if an operation has failed */
	bool was_sent:1;		/* the peer may have the message */
	bool check_key:1;		/* query the peer before posting the operation again */
	bool was_refused:1;		/* a second refusal is final */
	bool posted:1;			/* the present QP has had a part of the operations */
	bool atomic_posted:1;
};

/**
 * struct rds_ib_failure - what a QP's first failed completion has told
 * @known: the rest is valid
 * @entry: the operations of all messages before this one have succeeded
 * @write_refused: the peer has refused this one's WRITE, and so has run no later request
 */
struct rds_ib_failure {
	bool known;
	u32 entry;
	bool write_refused;
};

/* In place of an RDS_RDMA_* status: the message has no outcome yet, and is posted again. */
#define RDS_IB_POST_AGAIN	(-1)

/* Our query about the key of the next message's operation */
enum rds_ib_query_state {
	RDS_IB_QUERY_NONE,
	RDS_IB_QUERY_DUE,
	RDS_IB_QUERY_SENT,
};

struct rds_ib_hello rds_ib_session_hello(const struct rds_ib_session *session);
bool rds_ib_session_meet(struct rds_ib_session *session, const struct rds_ib_hello *hello);
int rds_ib_resume_judge(const struct rds_ib_session *session,
			const struct rds_ib_progress *progress, u64 seq, bool has_ops);
bool rds_ib_atomic_may_have_run(const struct rds_ib_progress *progress,
				const struct rds_ib_failure *failure, u32 entry);
int rds_ib_resume_suspend(struct rds_ib_progress *progress, const struct rds_ib_failure *failure,
			  u32 entry, bool repeatable);
enum rds_ib_reason rds_ib_resume_take_verdict(enum rds_ib_query_state *query);

/* Noticing that a stock peer has restarted: ib_restart.c */

/* This many of a peer's first messages are remembered, each by this many of its first bytes. */
#define RDS_IB_FIRST_MESSAGES	64
#define RDS_IB_FIRST_BYTES	64U

struct rds_ib_first_msgs {
	u32 fingerprints[RDS_IB_FIRST_MESSAGES];
};

/* Tell whether rds_ib_shows_restart() must see this message. */
static inline bool rds_ib_is_first_msg(const struct rds_header *hdr)
{
	return be64_to_cpu(hdr->h_sequence) - 1 < RDS_IB_FIRST_MESSAGES;
}

bool rds_ib_shows_restart(struct rds_ib_first_msgs *firsts, const struct rds_header *hdr,
			  const void *bytes, u32 len, u64 expected);

#endif
