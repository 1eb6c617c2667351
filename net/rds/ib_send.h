/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_SEND_H
#define _RDS_IB_SEND_H

#include <rds/core.h>

#include "ib_frame.h"
#include "ib_linger.h"
#include "ib_rdma.h"
#include "ib_reason.h"
#include "ib_sq.h"
#include "ib_watch.h"

struct rds_ib_endpoint;

/* A payload of up to this size is copied, on both sides. */
#define RDS_IB_COPY_MAX		2048U

/* A message that the transport has taken, and holds a reference on */
struct rds_ib_entry {
	struct rds_message *rm;
	u64 ticket;			/* the registrations that must come first */
	u8 status;			/* RDS_RDMA_*, if an operation has failed */
	bool ask_ack:1;
	bool refused:1;			/* nothing of it is sent */
	bool atomic_mapped:1;
};

/* How far the entry at @next has got */
enum rds_ib_step {
	RDS_IB_STEP_WAITING,
	RDS_IB_STEP_RDMA,
	RDS_IB_STEP_ATOMIC,
	RDS_IB_STEP_MESSAGE,
};

/* The sending half of an endpoint */
struct rds_ib_tx {
	struct mutex lock;		/* guards all but the two atomics */
	bool open;			/* work requests may be posted */
	bool failed;			/* one has failed; later completions say nothing */

	/* Entries from the head: finished, up to @done; posted, up to @next; waiting */
	struct rds_ib_ring queue;
	struct rds_ib_entry *entries;
	u32 done;
	u32 next;
	u32 held_bytes;			/* payload of all of them */
	u32 held_keys;			/* how many of them carry a key */
	u64 backlog;			/* bytes that the waiting ones will move */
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
	bool from_peer;			/* the next three are valid */
	u8 credits;
	bool peer_full;
	bool probed;
	u32 window;			/* receives that are kept posted from now on */
	u32 posted;			/* new ones */
	bool full;
	u64 ack_expected;
	u64 ack_wanted;
};

/* For send completions */
extern struct workqueue_struct *rds_ib_send_wq;

static inline struct rds_ib_entry *rds_ib_entry_at(struct rds_ib_tx *tx, u32 count)
{
	return &tx->entries[rds_ib_ring_index(&tx->queue, count)];
}

static inline u64 rds_ib_seq(const struct rds_message *rm)
{
	return be64_to_cpu(rm->m_inc.i_hdr.h_sequence);
}

static inline u32 rds_ib_payload_len(const struct rds_message *rm)
{
	return be32_to_cpu(rm->m_inc.i_hdr.h_len);
}

/* What a message adds to the backlog */
static inline u32 rds_ib_weight(const struct rds_message *rm)
{
	return sizeof(struct rds_header) + rds_ib_payload_len(rm) +
	       (rm->rdma.op_active ? rm->rdma.op_bytes : 0);
}

bool rds_ib_send_has_room(const struct rds_ib_tx *tx);
void rds_ib_send_init(struct rds_ib_endpoint *ep);
int rds_ib_send_alloc(struct rds_ib_endpoint *ep);
void rds_ib_send_open(struct rds_ib_endpoint *ep, u32 peer_chunks);
void rds_ib_send_close(struct rds_ib_endpoint *ep);
void rds_ib_send_await_refusal(struct rds_ib_endpoint *ep);
void rds_ib_send_drain(struct rds_ib_endpoint *ep);
void rds_ib_send_free(struct rds_ib_endpoint *ep);
enum rds_ib_reason rds_ib_send_news(struct rds_ib_endpoint *ep, const struct rds_ib_news *news);

#endif
