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
 * @ring: their slots; head <= @finished <= @next <= @started <= tail
 * @entries: NULL while @ring has no slots
 * @finished: entries before this one are unmapped and reported, and wait for an ack
 * @next: the first whose message is not wholly posted
 * @started: the first whose operations are not
 * @reported: the first whose operations are not reported; from @finished to @started
 * @frames_done: the device has finished with the messages of those before this one
 * @ops_done: and with the operations of those before this one
 * @plain_from: from here to @started all were merely copied, and leave nothing to finish
 * @bytes: the payload of all of them
 * @deferred: messages whose last put has to wait for process context
 *
 * ib_start.c advances @started, and ib_push.c @next; both advance @plain_from. ib_complete.c
 * advances the other counts. ib_queue.c appends, compacts and rewinds.
 */
struct rds_ib_queue {
	struct rds_ib_ring ring;
	struct rds_ib_entry *entries;
	u32 finished;
	u32 next;
	u32 started;
	u32 reported;
	u32 frames_done;
	u32 ops_done;
	u32 plain_from;
	u32 bytes;
	struct rds_message *deferred;
};

/* A closed socket has no send buffer that would limit its messages, so these limits do. */
#define RDS_IB_MOST_ENTRIES	SZ_64K
#define RDS_IB_MOST_BYTES	SZ_64M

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

/* Tell whether the queue is at one of its limits. */
static inline bool rds_ib_queue_is_full(const struct rds_ib_queue *queue)
{
	return queue->bytes >= RDS_IB_MOST_BYTES ||
	       queue->ring.tail - queue->finished >= RDS_IB_MOST_ENTRIES / 2;
}

/* Append a message, and take a reference on it. Return NULL if there is no room. */
static inline struct rds_ib_entry *rds_ib_queue_add(struct rds_ib_queue *queue,
						    struct rds_message *rm)
{
	struct rds_ib_entry *entry;

	if (rds_ib_queue_is_full(queue) || !rds_ib_ring_room(&queue->ring))
		return NULL;
	refcount_inc(&rm->m_refcount);
	queue->bytes += rds_ib_msg_len(rm);
	entry = rds_ib_queue_at(queue, queue->ring.tail++);
	*entry = (struct rds_ib_entry){
		.rm = rm,
		.progress.ops = rds_ib_msg_has_ops(rm) ? RDS_IB_OPS_NOT_RUN : RDS_IB_OPS_OVER,
	};
	return entry;
}

/* Put the message of an unmapped entry. Unless the entry is finished, a rewind must follow. */
static inline void rds_ib_queue_put(struct rds_ib_queue *queue, struct rds_ib_entry *entry)
{
	struct rds_message *rm = entry->rm;

	entry->rm = NULL;
	queue->bytes -= rds_ib_msg_len(rm);
	if (rds_ib_msg_has_ops(rm))
		rds_ib_msg_put_atomic(rm, &queue->deferred);
	else
		rds_message_put(rm);
}

/*
 * Tell whether nothing more of an entry should be posted. A cancel ends any message. A
 * close ends operations and keys, whose memory the program has given up. Plain messages
 * still go, and so do those whose operations are over.
 */
static inline bool rds_ib_entry_is_unwanted(const struct rds_ib_entry *entry)
{
	const struct rds_message *rm = entry->rm;

	switch (rds_ib_msg_owner(rm)) {
	case RDS_IB_MSG_CANCELED:
		return true;
	case RDS_IB_MSG_CLOSED:
		return entry->progress.ops != RDS_IB_OPS_OVER || rm->m_rdma_cookie;
	default:
		return false;
	}
}

bool rds_ib_queue_has_grown(const struct rds_ib_queue *queue);
u32 rds_ib_queue_prepare_grow(struct rds_ib_queue *queue);
u32 rds_ib_queue_prepare_shrink(struct rds_ib_queue *queue);
struct rds_ib_entry *rds_ib_queue_move(struct rds_ib_queue *queue, struct rds_ib_entry *entries,
				       u32 size);
struct rds_message *rds_ib_queue_take_deferred(struct rds_ib_queue *queue);
void rds_ib_queue_rewind(struct rds_ib_queue *queue);
void rds_ib_queue_reclaim(struct rds_ib_queue *queue);
void rds_ib_entry_skip(struct rds_ib_entry *entry, int status);
void rds_ib_entry_report(struct rds_ib_entry *entry, int status);

/* ib_sq.c */

/* How far the sender had got when it made a work request. Its completion frees that much. */
struct rds_ib_mark {
	u32 messages;			/* entries whose messages are wholly posted */
	u32 ops;			/* entries whose operations are */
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

	/* Counts of the ring, from its head to its tail */
	u32 signalled;			/* behind the last request that will have a completion */
	u32 arrived;			/* the peer has acked all that came before this one */
	u32 reads_end;			/* behind the last READ or atomic, if it is unfenced */

	u32 few;			/* so many requests in flight are back-pressure */
	u32 most_unsignalled;
	u32 eager;			/* this many more chains are signalled in any case */

	/* The requests that have been made but not yet posted */
	union rds_ib_wr *chain;
	struct ib_sge *sges;
	u32 max_sge;
	u32 chained;
	u32 max_chained;
	struct ib_send_wr *last_send;
	bool signal;			/* somebody needs their completion */

	/* Registrations at the head of the queue, outside the ring */
	struct rds_ib_reg_batch regs;
	bool regs_unposted;

	bool reads_unfenced;		/* a READ or an atomic since the last fence is unfinished */
	bool fence_due;			/* the next frame must not overtake one of those */
	bool fence_asked;		/* one of their messages has RDS_RDMA_FENCE */
	u32 up_to_fence;		/* requests from the head to the last fenced one */
};

static inline u32 rds_ib_sq_room(const struct rds_ib_sq *sq)
{
	return sq->broken ? 0 : rds_ib_ring_room(&sq->ring) - sq->regs.count;
}

/* Tell whether no completion is to come. Unsignalled frames may still hold slots. */
static inline bool rds_ib_sq_is_idle(const struct rds_ib_sq *sq)
{
	return sq->signalled == sq->ring.head && !sq->regs.count;
}

/* Tell whether more than a few requests are in flight, and a completion is to come. */
static inline bool rds_ib_sq_is_crowded(const struct rds_ib_sq *sq)
{
	return sq->signalled != sq->ring.head && sq->ring.tail - sq->arrived >= sq->few;
}

/* Have the chain that is being made end in a completion. */
static inline void rds_ib_sq_signal(struct rds_ib_sq *sq)
{
	sq->signal = true;
}

static inline struct rds_ib_slot *rds_ib_sq_last(struct rds_ib_sq *sq)
{
	return &sq->slots[rds_ib_ring_index(&sq->ring, sq->ring.tail - 1)];
}

int rds_ib_sq_init(struct rds_ib_sq *sq, struct rds_ib_endpoint *ep);
void rds_ib_sq_exit(struct rds_ib_sq *sq);
bool rds_ib_sq_claim_regs(struct rds_ib_sq *sq);
void rds_ib_sq_expect_regs(struct rds_ib_sq *sq);
void rds_ib_sq_note_arrived(struct rds_ib_sq *sq);
union rds_ib_wr *rds_ib_sq_add(struct rds_ib_sq *sq, enum ib_wr_opcode opcode,
			       const struct rds_ib_slot *slot);
void rds_ib_sq_note_read(struct rds_ib_sq *sq, bool fence_asked);
bool rds_ib_sq_may_read(const struct rds_ib_sq *sq);
void rds_ib_sq_fence_next_frame(struct rds_ib_sq *sq);
bool rds_ib_sq_may_write(const struct rds_ib_sq *sq);
bool rds_ib_sq_may_add_atomic(const struct rds_ib_sq *sq);
void rds_ib_sq_fence(struct rds_ib_sq *sq, struct ib_send_wr *wr);
void rds_ib_sq_break(struct rds_ib_sq *sq);
void rds_ib_sq_post(struct rds_ib_sq *sq);
const struct rds_ib_mark *rds_ib_sq_complete(struct rds_ib_sq *sq, u32 count);

/* ib_frame.c */

/* Frames without a completion hold fewer bytes of the bounce buffer than this. */
#define RDS_IB_BOUNCE_UNSIGNALLED	SZ_2K
/* Behind those, the most that is reserved at once must fit wherever in a page they start. */
#define RDS_IB_BOUNCE_MIN \
	(PAGE_ALIGN(RDS_IB_BOUNCE_UNSIGNALLED + RDS_IB_HDR_SIZE + RDS_IB_CHUNK) + PAGE_SIZE)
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
 * @room: how many bytes could be copied right behind the last of those, to @to
 * @to: see @room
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
	u32 room;
	void *to;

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
bool rds_ib_frame_reserve_sges(struct rds_ib_frame *frame, u32 len);
void rds_ib_frame_copy_to_sges(struct rds_ib_frame *frame, const void *bytes, u32 len);
u32 rds_ib_frame_piece(struct rds_ib_frame *frame, const struct rds_ib_cursor *payload);
void rds_ib_frame_attach(struct rds_ib_frame *frame, struct rds_ib_cursor *payload, u32 len);
void rds_ib_frame_seal(struct rds_ib_frame *frame);
void rds_ib_frame_finish(struct rds_ib_frame *frame, struct ib_send_wr *wr);

/* See that @len more bytes can be copied into this frame. Return false if there is no room. */
static inline bool rds_ib_frame_reserve(struct rds_ib_frame *frame, u32 len)
{
	return len <= frame->room || rds_ib_frame_reserve_sges(frame, len);
}

/* Append at least one byte, and at most @frame->room. */
static inline void rds_ib_frame_extend(struct rds_ib_frame *frame, const void *bytes, u32 len)
{
	void *to = frame->to;

	frame->to += len;
	frame->room -= len;
	frame->len += len;
	frame->ring.tail += len;
	frame->sges[frame->nr_sges - 1].length += len;
	memcpy(to, bytes, len);
}

/* Append at least one byte, for which rds_ib_frame_reserve() has found room. */
static inline void rds_ib_frame_copy(struct rds_ib_frame *frame, const void *bytes, u32 len)
{
	if (len <= frame->room)
		rds_ib_frame_extend(frame, bytes, len);
	else
		rds_ib_frame_copy_to_sges(frame, bytes, len);
}

/* ib_ops.c */

struct rds_ib_ops {
	/* Sums over the entries that are running */
	u32 entries;
	u32 bytes;
	u32 fenced;			/* READs with RDS_RDMA_FENCE */
	u32 awaited;			/* those that a program is to be notified of */

	bool unmappable;		/* the entry to start could not be mapped */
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

/* ib_start.c */

/* A message can have both of these. */
#define RDS_IB_OP_RDMA		BIT(0)
#define RDS_IB_OP_ATOMIC	BIT(1)

/* What is known of the entry that starts next */
struct rds_ib_starter {
	u8 unposted;			/* once it is running, its RDS_IB_OP_* that are left */
	bool awaits_ops;		/* it waits until earlier operations finish */
	enum rds_ib_query_state query;
	u8 queried;			/* its RDS_IB_OP_* that had a query */

	u64 reg_seq;			/* registrations known to precede what is posted now */
	struct rds_ib_sender sender;
};

struct rds_ib_query rds_ib_op_target(const struct rds_message *rm, u8 op);
bool rds_ib_start_pass_barrier(struct rds_ib_tx *tx, u64 reg_seq);
u8 rds_ib_start_unqueried_op(struct rds_ib_tx *tx);
bool rds_ib_start_entry(struct rds_ib_tx *tx, struct rds_ib_entry *entry);
void rds_ib_start_ahead(struct rds_ib_tx *tx);
void rds_ib_start_skip_if_unwanted(struct rds_ib_entry *entry);
void rds_ib_start_skip_unwanted(struct rds_ib_tx *tx);

/* ib_push.c */

/* How far the message of the queue's next entry has got */
enum rds_ib_step {
	RDS_IB_STEP_WAITING,
	RDS_IB_STEP_MESSAGE,		/* its notices are in a frame */
	RDS_IB_STEP_MID_MESSAGE,	/* so is a piece of its payload */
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
	bool awaits_frame;		/* somebody needs the frame's completion */
	u32 frame_op_bytes;		/* of the operations that the frame follows */
	u32 messages;			/* entries before this one are in finished frames */
	u32 signalled_bytes;		/* the bounce buffer's tail at the last signalled frame */
	u32 map_offset;
	u32 probe_end;			/* the send queue's tail behind the last probe */

	enum rds_ib_verdict verdict;	/* due, on a query of the peer's */
	u64 verdict_reg_seq;		/* the registration that must come before it */
};

void rds_ib_push_open(struct rds_ib_tx *tx);
enum rds_ib_reason rds_ib_push_take_update(struct rds_ib_tx *tx,
					   const struct rds_ib_rx_update *update);
union rds_ib_wr *rds_ib_push_add_wr(struct rds_ib_tx *tx, enum ib_wr_opcode opcode, bool is_op);
void rds_ib_push_frames(struct rds_ib_tx *tx, enum rds_ib_push mode);

/* ib_complete.c */

struct rds_ib_completer {
	struct rds_ib_failure failure;
	bool waived;			/* a message's ack was, since the last drop */
	u64 finished_seq;		/* of the last message that is unmapped and reported */
	u64 dropped_seq;		/* the socket layer has dropped all up to this one */
	struct rds_ib_waiter *waiter;	/* the receiving half, if it is parked */
	u64 waiter_seq;			/* it waits until @dropped_seq has reached this */
};

void rds_ib_complete_wrs(struct rds_ib_tx *tx, u32 end);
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
 */
struct rds_ib_txq {
	struct rds_ib_queue queue;
	struct list_head hidden;
	unsigned long suspended_at;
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
	bool corks_bursts;		/* the device has RDS_IB_QUIRK_COSTLY_POSTS */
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
	struct rds_ib_starter starter;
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

/* Tell whether the peer needs a frame now, even one without messages. */
static inline bool rds_ib_push_control_is_due(const struct rds_ib_tx *tx)
{
	return rds_ib_credits_due(&tx->credits) || (tx->builder.pending & RDS_IB_PENDING_PAUSE) ||
	       rds_ib_ack_needs_frame(&tx->acks, rds_ib_sq_is_idle(&tx->sq));
}

/* Tell whether rds_ib_push_frames() could find anything to post. */
static inline bool rds_ib_push_has_work(const struct rds_ib_tx *tx)
{
	return rds_ib_tx_has_data(tx) || tx->builder.pending || tx->builder.verdict ||
	       rds_ib_push_control_is_due(tx) || rds_ib_loopback_is_missing(tx->ep->dev);
}

/* Return how many of the waiting messages the cork lets through now. */
static inline enum rds_ib_push rds_ib_tx_cork_allows(const struct rds_ib_tx *tx)
{
	return rds_ib_cork_decide(&tx->cork, rds_ib_sq_is_crowded(&tx->sq));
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

/* Over TCP a WRITE's completion proves only that TCP has the bytes, so it ends at its ack. */
static inline bool rds_ib_msg_ends_at_ack(const struct rds_ib_tx *tx, const struct rds_message *rm)
{
	return rds_ib_msg_writes(rm) && !rds_ib_device_has(tx->ep->dev, RDS_IB_CAP_END_TO_END);
}

static inline bool rds_ib_msg_needs_notices(const struct rds_ib_tx *tx,
					    const struct rds_message *rm)
{
	return (rds_ib_msg_writes(rm) || rm->atomic.op_active) && rds_ib_tx_peer_syncs(tx);
}

/* Tell whether a message's operations are over only once the frame behind them is. */
static inline bool rds_ib_msg_ends_with_frame(const struct rds_ib_tx *tx,
					      const struct rds_message *rm)
{
	return rds_ib_msg_ends_at_ack(tx, rm) || rds_ib_msg_needs_notices(tx, rm);
}

/* Tell whether a message must not begin now, because the peer or a congestion map comes first. */
static inline bool rds_ib_tx_holds_messages(const struct rds_ib_tx *tx)
{
	return tx->builder.peer_pauses || (tx->builder.pending & RDS_IB_PENDING_MAP);
}

/* Tell whether all that an entry needs is to be copied into a frame, and may be now. */
static inline bool rds_ib_entry_is_plain(const struct rds_ib_tx *tx,
					 const struct rds_ib_entry *entry)
{
	return !entry->skipped && !rds_ib_msg_has_ops(entry->rm) &&
	       rds_ib_msg_len(entry->rm) <= RDS_IB_COPY_MAX &&
	       entry->reg_seq <= tx->starter.reg_seq && !rds_ib_entry_is_unwanted(entry) &&
	       !rds_ib_tx_holds_messages(tx);
}

void rds_ib_tx_push(struct rds_ib_tx *tx, enum rds_ib_push minimum);
void rds_ib_tx_post_regs(struct rds_ib_tx *tx);
void rds_ib_tx_schedule(struct rds_ib_tx *tx);
void rds_ib_tx_start_cork_timer(struct rds_ib_tx *tx);
void rds_ib_tx_note_refused(struct rds_ib_tx *tx);
bool rds_ib_tx_resize_queue(struct rds_ib_tx *tx, u32 size);

#endif
