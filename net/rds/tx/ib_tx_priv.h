/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the files of the tx layer share among themselves.
 *
 * Each structure names the one file that writes it. Unless its comment says otherwise,
 * a function declared here needs the send lock, tx->lock, and does not sleep.
 */
#ifndef _RDS_IB_TX_PRIV_H
#define _RDS_IB_TX_PRIV_H

#include "../mr/ib_mr.h"
#include "ib_tx.h"

/* ib_queue.c */

/* A message that the transport has taken. The file that is working on it may write it. */
struct rds_ib_entry {
	struct rds_message *rm;		/* referenced; NULL once it has been put */
	u64 reg_seq;			/* the registration that must come before it */
	struct rds_ib_progress progress;
	u8 notify;			/* RDS_IB_NOTIFY_*, while its operations run */
	bool ask_ack:1;
	bool skipped:1;			/* nothing more of it is sent */
	bool running:1;			/* its operations are mapped; a cancel waits for them */
};

/**
 * struct rds_ib_queue - a connection's messages, from the socket layer's call to the peer's ack
 * @ring: their slots; head <= @finished <= @done <= @next <= tail
 * @entries: NULL while @ring has no slots
 * @finished: entries before this one are unmapped and reported, and wait for an ack
 * @done: the device has finished with those before this one
 * @next: the first that is not wholly posted
 * @bytes: the payload of all of them
 * @deferred: messages whose last put has to wait for process context
 *
 * ib_push.c advances @next. ib_complete.c advances @done, @finished and the head.
 * ib_queue.c appends, compacts and rewinds.
 */
struct rds_ib_queue {
	struct rds_ib_ring ring;
	struct rds_ib_entry *entries;
	u32 finished;
	u32 done;
	u32 next;
	u32 bytes;
	struct rds_message *deferred;
};

static inline struct rds_ib_entry *rds_ib_queue_at(const struct rds_ib_queue *queue, u32 count)
{
	return &queue->entries[rds_ib_ring_index(&queue->ring, count)];
}

static inline bool rds_ib_queue_has_unposted(const struct rds_ib_queue *queue)
{
	return queue->next != queue->ring.tail;
}

/* Return the bytes that a message will move, which is its weight in the cork's backlog. */
static inline u32 rds_ib_msg_weight(const struct rds_message *rm)
{
	return RDS_IB_HDR_SIZE + rds_ib_msg_len(rm) + (rm->rdma.op_active ? rm->rdma.op_bytes : 0);
}

bool rds_ib_queue_is_full(const struct rds_ib_queue *queue);
bool rds_ib_queue_has_grown(const struct rds_ib_queue *queue);
u32 rds_ib_queue_prepare_grow(struct rds_ib_queue *queue);
u32 rds_ib_queue_prepare_shrink(struct rds_ib_queue *queue);
struct rds_ib_entry *rds_ib_queue_move(struct rds_ib_queue *queue, struct rds_ib_entry *entries,
				       u32 size);
struct rds_ib_entry *rds_ib_queue_add(struct rds_ib_queue *queue, struct rds_message *rm);
void rds_ib_queue_put(struct rds_ib_queue *queue, struct rds_ib_entry *entry);
struct rds_message *rds_ib_queue_take_deferred(struct rds_ib_queue *queue);
void rds_ib_queue_rewind(struct rds_ib_queue *queue);
void rds_ib_queue_reclaim(struct rds_ib_queue *queue);
bool rds_ib_entry_is_unwanted(const struct rds_ib_entry *entry);
void rds_ib_entry_skip(struct rds_ib_entry *entry, int status);
void rds_ib_entry_report(struct rds_ib_entry *entry, int status);

/* ib_sq.c */

/* How far the sender had got when it made a work request. Its completion frees that much. */
struct rds_ib_mark {
	u32 entries;			/* of the message queue, wholly posted */
	u32 bounced;			/* bytes of the bounce buffer */
	u32 read_mrs;
};

/* One posted work request */
struct rds_ib_slot {
	struct rds_ib_mark mark;
	bool is_op;
	u32 entry;			/* whose operation it is a part of */
};

union rds_ib_wr {
	struct ib_send_wr wr;
	struct ib_rdma_wr rdma;
	struct ib_atomic_wr atomic;
	struct ib_reg_wr reg;
};

/* The QP's send queue */
struct rds_ib_sq {
	struct rds_ib_endpoint *ep;
	struct rds_ib_ring ring;
	struct rds_ib_slot *slots;
	bool broken;			/* a request could not be made or posted */

	/* The requests that have been made but not yet posted */
	union rds_ib_wr *chain;
	struct ib_sge *sges;
	u32 max_sge;
	u32 chained;
	u32 max_chained;
	struct ib_send_wr *last_send;

	/* Registrations at the head of the queue, outside the ring */
	struct rds_ib_reg_batch regs;
	bool regs_unposted;

	bool reads_unfenced;		/* a READ or an atomic has come since the last fence */
	bool fence_asked;		/* one of their messages has RDS_RDMA_FENCE */
	u32 up_to_fence;		/* requests from the head to the last fenced one */
};

static inline u32 rds_ib_sq_room(const struct rds_ib_sq *sq)
{
	return sq->broken ? 0 : rds_ib_ring_room(&sq->ring) - sq->regs.count;
}

static inline bool rds_ib_sq_is_idle(const struct rds_ib_sq *sq)
{
	return !rds_ib_ring_used(&sq->ring) && !sq->regs.count;
}

static inline struct rds_ib_slot *rds_ib_sq_last(struct rds_ib_sq *sq)
{
	return &sq->slots[rds_ib_ring_index(&sq->ring, sq->ring.tail - 1)];
}

int rds_ib_sq_init(struct rds_ib_sq *sq, struct rds_ib_endpoint *ep);
void rds_ib_sq_exit(struct rds_ib_sq *sq);
bool rds_ib_sq_claim_regs(struct rds_ib_sq *sq);
union rds_ib_wr *rds_ib_sq_add(struct rds_ib_sq *sq, enum ib_wr_opcode opcode,
			       const struct rds_ib_slot *slot);
void rds_ib_sq_note_read(struct rds_ib_sq *sq, bool fence_asked);
bool rds_ib_sq_may_read(const struct rds_ib_sq *sq);
bool rds_ib_sq_may_write(struct rds_ib_sq *sq);
bool rds_ib_sq_may_add_atomic(struct rds_ib_sq *sq);
void rds_ib_sq_fence(struct rds_ib_sq *sq, struct ib_send_wr *wr);
void rds_ib_sq_break(struct rds_ib_sq *sq);
void rds_ib_sq_post(struct rds_ib_sq *sq);
const struct rds_ib_mark *rds_ib_sq_complete(struct rds_ib_sq *sq, u32 count);

/* ib_frame.c */

/* The most that is reserved at once must fit wherever in a page it starts. */
#define RDS_IB_BOUNCE_MIN	(PAGE_ALIGN(RDS_IB_HDR_SIZE + RDS_IB_CHUNK) + PAGE_SIZE)
#define RDS_IB_BOUNCE_MAX	SZ_512K

struct rds_ib_bounce_page {
	struct page *page;
	u64 addr;
};

/**
 * struct rds_ib_frame - the frame that is being built, and the bounce buffer of all frames
 * @dev: what the pages are mapped for
 * @max_len: the largest frame that the peer takes
 * @len: bytes in the frame so far
 * @nr_sges: SGEs in it so far
 * @sges: those
 * @ring: the bounce buffer's bytes that are in use
 * @sealed: the bytes before this position are in finished frames, and are the device's
 * @start: the first position that has a page; at or before the head
 * @end: the first position after it that has none; at or after the tail
 * @pages: by position
 */
struct rds_ib_frame {
	struct rds_ib_device *dev;
	u32 max_len;
	u32 len;
	u32 nr_sges;
	struct ib_sge sges[RDS_IB_MAX_SGE];

	struct rds_ib_ring ring;
	u32 sealed;
	u32 start;
	u32 end;
	struct rds_ib_bounce_page pages[RDS_IB_BOUNCE_MAX / PAGE_SIZE];
};

static inline u32 rds_ib_bounce_size(const struct rds_ib_frame *frame)
{
	return frame->end - frame->start;
}

static inline bool rds_ib_bounce_has_grown(const struct rds_ib_frame *frame)
{
	return rds_ib_bounce_size(frame) > RDS_IB_BOUNCE_MIN;
}

/* The device has finished with the bytes before @position. */
static inline void rds_ib_bounce_release(struct rds_ib_frame *frame, u32 position)
{
	frame->ring.head = position;
}

int rds_ib_frame_init(struct rds_ib_frame *frame, struct rds_ib_device *dev);
void rds_ib_frame_exit(struct rds_ib_frame *frame);
void rds_ib_frame_set_limit(struct rds_ib_frame *frame, u32 peer_chunks);
void rds_ib_bounce_trim(struct rds_ib_frame *frame);
bool rds_ib_frame_reserve(struct rds_ib_frame *frame, u32 len);
void rds_ib_frame_copy(struct rds_ib_frame *frame, const void *bytes, u32 len);
u32 rds_ib_frame_piece(struct rds_ib_frame *frame, const struct rds_ib_cursor *payload);
void rds_ib_frame_attach(struct rds_ib_frame *frame, struct rds_ib_cursor *payload, u32 len);
void rds_ib_frame_seal(struct rds_ib_frame *frame);
void rds_ib_frame_finish(struct rds_ib_frame *frame, struct ib_send_wr *wr);

/* ib_ops.c */

struct rds_ib_ops {
	/* Sums over the entries that are running */
	u32 bytes;
	u32 fenced;			/* READs with RDS_RDMA_FENCE */
	u32 awaited;			/* those that a program is to be notified of */

	bool unmappable;		/* the next entry could not be mapped */
	unsigned long unmappable_since;

	/* The operation that is being posted */
	struct rds_ib_cursor local;
	u64 remote_addr;
	bool sliced;			/* each of its work requests is followed by a probe */

	/* MRs for READs to land in, on a device without RDS_IB_CAP_SCATTER_READ */
	struct rds_ib_ring read_mr_ring;
	struct ib_mr *read_mrs[RDS_IB_READ_MRS];
};

/* The device has finished with the READ MRs before @count. */
static inline void rds_ib_ops_release(struct rds_ib_ops *ops, u32 count)
{
	ops->read_mr_ring.head = count;
}

int rds_ib_ops_init(struct rds_ib_ops *ops, struct rds_ib_device *dev);
void rds_ib_ops_exit(struct rds_ib_ops *ops);
bool rds_ib_ops_must_wait(const struct rds_ib_tx *tx, const struct rds_message *rm);
bool rds_ib_ops_vet(const struct rds_ib_tx *tx, struct rds_ib_entry *entry);
bool rds_ib_ops_start(struct rds_ib_tx *tx, struct rds_ib_entry *entry);
void rds_ib_ops_forget_unmappable(struct rds_ib_ops *ops);
bool rds_ib_ops_add_rdma(struct rds_ib_tx *tx, const struct rm_rdma_op *op);
bool rds_ib_ops_add_atomic(struct rds_ib_tx *tx, const struct rm_atomic_op *op);
void rds_ib_ops_stop(struct rds_ib_tx *tx, struct rds_ib_entry *entry);

/* ib_push.c */

/* A message can have both of these. */
#define RDS_IB_OP_RDMA		BIT(0)
#define RDS_IB_OP_ATOMIC	BIT(1)

/* How far the queue's next entry has got */
enum rds_ib_step {
	RDS_IB_STEP_WAITING,
	RDS_IB_STEP_RDMA,
	RDS_IB_STEP_ATOMIC,
	RDS_IB_STEP_NOTICES,
	RDS_IB_STEP_MESSAGE,
	RDS_IB_STEP_MID_MESSAGE,	/* a piece of its payload is in a frame */
};

/* Control work. Any file may ask for it, and only the frame builder clears it. */
enum rds_ib_pending {
	RDS_IB_PENDING_HELLO	= BIT(0),
	RDS_IB_PENDING_PROBE	= BIT(1),
	RDS_IB_PENDING_MAP	= BIT(2),
	RDS_IB_PENDING_PAUSE	= BIT(3),	/* @pause has changed */
};

struct rds_ib_builder {
	unsigned int pending;		/* enum rds_ib_pending */
	bool pause;			/* we ask the peer to start no messages */
	bool peer_pauses;		/* it asks that of us */

	enum rds_ib_step step;
	struct rds_ib_cursor payload;
	bool awaits_ops;		/* the next entry waits until earlier operations finish */
	u32 frame_op_bytes;		/* of the operations that the frame follows */
	u32 entries;			/* those before this one are in finished frames */
	u32 map_offset;
	u32 probe_end;			/* the send queue's tail behind the last probe */

	u64 reg_seq;			/* registrations known to precede what is posted now */
	struct rds_ib_reg_waiter reg_waiter;

	enum rds_ib_query_state query;
	u8 queried;			/* the next entry's RDS_IB_OP_* that had a query */
	enum rds_ib_verdict verdict;	/* due, on a query of the peer's */
	u64 verdict_reg_seq;		/* the registration that must come before it */
};

void rds_ib_push_init(struct rds_ib_tx *tx);
void rds_ib_push_open(struct rds_ib_tx *tx);
enum rds_ib_reason rds_ib_push_take_update(struct rds_ib_tx *tx,
					   const struct rds_ib_rx_update *update);
union rds_ib_wr *rds_ib_push_add_wr(struct rds_ib_tx *tx, enum ib_wr_opcode opcode, bool is_op);
void rds_ib_push_skip_unwanted(struct rds_ib_tx *tx);
void rds_ib_push_frames(struct rds_ib_tx *tx, enum rds_ib_push mode);

/* ib_complete.c */

struct rds_ib_completer {
	struct rds_ib_failure failure;
	u64 finished_seq;		/* of the last message that is unmapped and reported */
	u64 dropped_seq;		/* the socket layer has dropped all up to this one */
	struct rds_ib_waiter *waiter;	/* the receiving half, if it is parked */
	u64 waiter_seq;			/* it waits until @dropped_seq has reached this */
};

void rds_ib_complete_wrs(struct rds_ib_tx *tx, u32 end);
void rds_ib_complete_posted_nothing(struct rds_ib_tx *tx);
void rds_ib_complete_note_failure(struct rds_ib_tx *tx, u32 index, enum ib_wc_status status);
void rds_ib_complete_unmap(struct rds_ib_tx *tx, struct rds_ib_entry *entry);
void rds_ib_complete_without_ack(struct rds_ib_tx *tx, struct rds_ib_entry *entry);
void rds_ib_complete_drop_acked(struct rds_ib_tx *tx);
void rds_ib_complete_messages(struct rds_ib_tx *tx);
bool rds_ib_complete_park(struct rds_ib_tx *tx, struct rds_ib_waiter *waiter);
struct rds_ib_waiter *rds_ib_complete_take_waiter(struct rds_ib_tx *tx);

/* ib_suspend.c */

/**
 * struct rds_ib_txq - what the tx layer keeps of a connection between its QPs
 * @queue: the messages while no sender has them; under cp_cm_lock
 * @hidden: the socket layer's list of them, kept out of its reset; under cp_lock
 * @suspended_at: jiffies when the last sender gave them back
 * @undetached_seq: the first message that may still hold a region
 */
struct rds_ib_txq {
	struct rds_ib_queue queue;
	struct list_head hidden;
	unsigned long suspended_at;
	unsigned long undetached_seq;
};

struct rds_ib_resumer {
	bool has_queue;			/* the sender has taken the connection's messages */
	bool has_hello;			/* the peer's hello has come, or none will */
};

void rds_ib_resume_take_queue(struct rds_ib_tx *tx);
void rds_ib_suspend(struct rds_ib_tx *tx);

/* ib_keepalive.c */

/**
 * struct rds_ib_keepalive - what is known of a sender since the last check
 * @work: makes the next check
 * @requested: the connection monitor wants a sign of life from the peer
 * @probing: no frame has come since the last probe
 * @completed: the head of the send queue at the last check
 * @frames: how many frames had come by then
 * @silent: checks in a row that waited for the peer, and found no sign of it
 * @stuck: checks in a row that found work requests outstanding, and none completed
 */
struct rds_ib_keepalive {
	struct delayed_work work;
	bool requested;
	bool probing;
	u32 completed;
	u32 frames;
	u32 silent;
	u32 stuck;
};

void rds_ib_keepalive_init(struct rds_ib_tx *tx);
void rds_ib_keepalive_arm(struct rds_ib_tx *tx);

/* ib_tx.c */

/* A sender only moves down this list, and may skip states. */
enum rds_ib_tx_state {
	RDS_IB_TX_INIT,		/* the endpoint is not up yet */
	RDS_IB_TX_LIVE,		/* it takes messages and posts them */
	RDS_IB_TX_DRAINING,	/* it posts nothing more, but completions are still believed */
	RDS_IB_TX_ERROR,	/* a request has failed, so later completions say nothing */
	RDS_IB_TX_DRAINED,	/* the send queue is empty for good */
};

struct rds_ib_tx_timer {
	struct hrtimer timer;
	bool armed;
};

/* The sending half of an endpoint. @lock guards all of it, unless a comment says otherwise. */
struct rds_ib_tx {
	spinlock_t lock;		/* the send lock; taken with BHs off */
	struct rds_ib_endpoint *ep;

	/* ib_tx.c */
	enum rds_ib_tx_state state;
	struct work_struct work;	/* does what a completion must not, or none will */
	bool xmit_due;			/* @work is to fetch the socket layer's messages */
	bool refused_xmit;		/* the socket layer was turned away, and awaits that */
	bool rx_starved;		/* the receiving half has no receive posted */
	bool more_coming;		/* it is delivering a frame; no lock */
	atomic64_t received_seq;	/* the last message that it has had; no lock */
	struct rds_ib_tx_timer cork_timer;
	struct rds_ib_tx_timer ack_timer;
	struct rcu_head rcu;

	/* ib_xmit.c, under RDS_IN_XMIT */
	enum rds_ib_push xmit_push;

	/* Only the protocol layer's functions change these. */
	struct rds_ib_credits credits;
	struct rds_ib_acks acks;
	struct rds_ib_cork cork;

	struct rds_ib_queue queue;
	struct rds_ib_builder builder;
	struct rds_ib_ops ops;
	struct rds_ib_sq sq;
	struct rds_ib_completer completer;
	struct rds_ib_resumer resumer;
	struct rds_ib_keepalive keepalive;
	struct rds_ib_frame frame;
};

static inline bool rds_ib_tx_is_live(const struct rds_ib_tx *tx)
{
	return tx->state == RDS_IB_TX_LIVE;
}

static inline void rds_ib_push_request(struct rds_ib_tx *tx, enum rds_ib_pending what)
{
	tx->builder.pending |= what;
}

/* Tell whether a message or a congestion map is waiting to be posted. */
static inline bool rds_ib_tx_has_data(const struct rds_ib_tx *tx)
{
	return rds_ib_queue_has_unposted(&tx->queue) ||
	       (tx->builder.pending & RDS_IB_PENDING_MAP) || tx->builder.map_offset;
}

/* Return how many of the waiting messages the cork lets through now. */
static inline enum rds_ib_push rds_ib_tx_cork_allows(const struct rds_ib_tx *tx)
{
	return rds_ib_cork_decide(&tx->cork, tx->queue.done != tx->queue.next);
}

/* Tell whether the peer says what it has received, and answers a query about a key. */
static inline bool rds_ib_tx_peer_resumes(const struct rds_ib_tx *tx)
{
	return tx->ep->fast_version >= RDS_IB_FAST_RESUMES;
}

/* Tell whether the peer must be told which bytes of its regions an operation reads and writes. */
static inline bool rds_ib_tx_peer_syncs(const struct rds_ib_tx *tx)
{
	return tx->ep->conn->session.peer_syncs;
}

/* Over TCP a completion proves only that TCP has the bytes, so an operation ends at its ack. */
static inline bool rds_ib_entry_ends_at_ack(const struct rds_ib_tx *tx,
					    const struct rds_ib_entry *entry)
{
	return entry->running && !rds_ib_device_has(tx->ep->dev, RDS_IB_CAP_END_TO_END);
}

void rds_ib_tx_push(struct rds_ib_tx *tx, enum rds_ib_push minimum);
void rds_ib_tx_schedule(struct rds_ib_tx *tx);
void rds_ib_tx_start_cork_timer(struct rds_ib_tx *tx);
void rds_ib_tx_note_refused(struct rds_ib_tx *tx);
bool rds_ib_tx_resize_queue(struct rds_ib_tx *tx, u32 size);

#endif
