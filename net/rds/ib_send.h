/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_SEND_H
#define _RDS_IB_SEND_H

#include <rds/core.h>

#include "ib_frame.h"
#include "ib_linger.h"
#include "ib_queue.h"
#include "ib_rdma.h"
#include "ib_reason.h"
#include "ib_sq.h"
#include "ib_watch.h"
#include "ib_wire.h"

struct rds_ib_endpoint;

/* A payload of up to this size is copied, on both sides. */
#define RDS_IB_COPY_MAX		2048U

/* How far the next entry has got */
enum rds_ib_step {
	RDS_IB_STEP_WAITING,
	RDS_IB_STEP_RDMA,
	RDS_IB_STEP_ATOMIC,
	RDS_IB_STEP_MESSAGE,
};

/* The question to the peer about the next entry's key */
enum rds_ib_query_state {
	RDS_IB_QUERY_NONE,
	RDS_IB_QUERY_DUE,
	RDS_IB_QUERY_SENT,
};

/* The sending half of an endpoint */
struct rds_ib_tx {
	struct mutex lock;		/* guards all but the two atomics */
	bool open;			/* work requests may be posted */
	bool failed;			/* one has failed; later completions say nothing */
	bool drained;			/* the send queue is empty for good */

	/* What a failed completion has told about the entries */
	bool ops_known;			/* the next two are valid */
	u32 ops_done;			/* the operations of those before this one succeeded */
	bool refused;			/* the peer has refused this one's WRITE */

	/* Taking over from the last QP */
	bool has_queue;
	bool has_met;			/* the peer's hello has come, or none will */
	u64 peer_received;		/* the last message that it names */
	enum rds_ib_query_state query;
	enum rds_ib_verdict verdict_due;	/* for a question of the peer's */
	u64 verdict_ticket;		/* the registrations that must come before it */

	struct rds_ib_queue queue;
	u64 backlog;			/* bytes that the waiting entries will move */
	bool awaits_retire;		/* the next one waits for earlier operations to end */
	bool stalled;			/* the socket layer was turned away */
	bool kick;			/* this pass should post; under RDS_IN_XMIT */
	bool release;			/* and not wait for a completion; likewise */
	bool in_burst;			/* the program is about to send more */
	struct rds_ib_linger linger;

	/* The entry being posted */
	enum rds_ib_step step;
	struct rds_ib_cursor payload;
	bool mid_message;
	struct rds_ib_ops ops;

	struct rds_ib_frame frame;
	u32 frame_op_bytes;		/* of the operations that it follows */
	struct rds_ib_sq sq;

	u64 registered;			/* tickets known to precede whatever is posted now */
	struct rds_ib_frmr_waiter waiter;

	/* The peer's acks */
	u64 sent_seq;
	u64 acked_seq;
	u64 retired_seq;
	atomic64_t released_seq;	/* the socket layer has let go of all up to here */
	wait_queue_head_t released;

	/* Our acks */
	atomic64_t ack;			/* the receive path's latest sequence number */
	u64 ack_expected;		/* wanted, unless a reply takes it soon */
	u64 ack_wanted;
	u64 ack_sent;
	bool answers;			/* a reply did take the last one expected */
	bool probed;			/* the peer wants a frame, even if the ack is not new */
	bool ack_overdue;		/* a completion has come, and no frame has gone */

	struct rds_ib_credits credits;
	bool hello_due;
	bool peer_full;			/* it has asked for a pause */
	bool full;			/* we ask for one */
	bool full_sent;

	bool map_due;
	u32 map_offset;

	struct work_struct work;	/* posts and retires, when no completion will */
	struct rds_ib_watch watch;
	bool probe_due;			/* it wants a sign of life from the peer */
};

/* What the receive path has learnt from a frame, or since the last one */
struct rds_ib_news {
	bool from_peer;			/* the next five are valid */
	u8 credits;
	bool peer_full;
	bool probed;
	enum rds_ib_verdict verdict;	/* the peer's, on our question */
	enum rds_ib_verdict verdict_due;	/* ours, on the peer's */
	u32 window;			/* receives that are kept posted from now on */
	u32 posted;			/* new ones */
	bool full;
	u64 ack_expected;
	u64 ack_wanted;
};

/* For send completions */
extern struct workqueue_struct *rds_ib_send_wq;

/* What a message adds to the backlog */
static inline u32 rds_ib_weight(const struct rds_message *rm)
{
	return sizeof(struct rds_header) + rds_ib_payload_len(rm) +
	       (rm->rdma.op_active ? rm->rdma.op_bytes : 0);
}

bool rds_ib_send_is_prompt(const struct rds_ib_tx *tx);
void rds_ib_send_init(struct rds_ib_endpoint *ep);
int rds_ib_send_alloc(struct rds_ib_endpoint *ep);
void rds_ib_send_open(struct rds_ib_endpoint *ep, u32 peer_chunks);
void rds_ib_send_close(struct rds_ib_endpoint *ep);
void rds_ib_send_await_refusal(struct rds_ib_endpoint *ep);
void rds_ib_send_drain(struct rds_ib_endpoint *ep);
void rds_ib_send_free(struct rds_ib_endpoint *ep);
enum rds_ib_reason rds_ib_send_news(struct rds_ib_endpoint *ep, const struct rds_ib_news *news);

#endif
