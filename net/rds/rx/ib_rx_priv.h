/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the rx layer share among themselves. */
#ifndef _RDS_IB_RX_PRIV_H
#define _RDS_IB_RX_PRIV_H

#include <linux/bvec.h>

#include "../mr/ib_mr.h"
#include "ib_rx.h"

#define RDS_IB_PAGE_IS_CHUNK	(PAGE_SIZE / RDS_IB_CHUNK == 1)

/* ib_lent.c, whose callers hold the receive lock while the receiver is open */

struct rds_ib_lent_page {
	struct page *page;
	u64 addr;		/* valid if the cache is for mapped pages */
};

/* Pages that messages have been given, to use again when those messages are gone */
struct rds_ib_lent {
	struct ib_device *mapped_for;	/* NULL if the pages are not mapped */
	struct rds_ib_ring ring;
	struct rds_ib_lent_page *pages;
};

static inline struct rds_ib_lent_page *rds_ib_lent_at(const struct rds_ib_lent *lent, u32 count)
{
	return &lent->pages[rds_ib_ring_index(&lent->ring, count)];
}

/* Take the oldest page out of the cache, if no message has it any more. Otherwise return NULL. */
static inline const struct rds_ib_lent_page *rds_ib_lent_reuse(struct rds_ib_lent *lent)
{
	const struct rds_ib_lent_page *oldest = rds_ib_lent_at(lent, lent->ring.head);

	if (!rds_ib_ring_used(&lent->ring) || page_ref_count(oldest->page) != 1)
		return NULL;
	/* Pairs with the last message's put_page(), which comes after it has read the page. */
	smp_acquire__after_ctrl_dep();
	lent->ring.head++;
	return oldest;
}

int rds_ib_lent_init(struct rds_ib_lent *lent, u32 bytes, struct ib_device *mapped_for);
void rds_ib_lent_exit(struct rds_ib_lent *lent);
void rds_ib_lent_forget(struct rds_ib_lent *lent, u32 keep);

/* Take over a reference on a page that messages share, and its mapping. */
static inline void rds_ib_lent_add(struct rds_ib_lent *lent, struct page *page, u64 addr)
{
	if (!rds_ib_ring_room(&lent->ring))
		rds_ib_lent_forget(lent, lent->ring.limit - 1);
	*rds_ib_lent_at(lent, lent->ring.tail++) = (struct rds_ib_lent_page){ page, addr };
}

/* ib_inc.c */

/* What some unread messages to one port count for */
struct rds_ib_charge {
	u32 bytes;		/* against the host's cap; 0 unless a socket has them */
	u16 messages;
	bool in_share;		/* the bytes count against their port's share too */
};

/**
 * struct rds_ib_inc - a received message
 * @core: the socket layer's part
 * @in_block: it lies in a block, and has no allocation or charge of its own
 * @nr_parts: pieces of pages that hold a large payload so far
 * @charge: unless it is in a block
 * @parts: those pieces. A payload of up to RDS_IB_COPY_MAX is copied here instead.
 */
struct rds_ib_inc {
	struct rds_incoming core;
	bool in_block;
	u16 nr_parts;
	struct rds_ib_charge charge;
	struct bio_vec parts[];
};

/* This starts a page of small messages to one port. They are charged and freed together. */
struct rds_ib_block {
	refcount_t refs;
	struct rds_ib_charge charge;
} __aligned(__alignof__(struct rds_ib_inc));

/* What makes a receiver's messages; under the receive lock */
struct rds_ib_inc_maker {
	struct rds_conn_path *path;
	struct rds_ib_block *block;	/* is being filled, or NULL */
	u32 used;			/* its bytes so far */
	u32 payload;			/* of its messages */
	__be16 port;			/* of the last message */
	struct rds_ib_lent pages;	/* of earlier blocks */
};

static inline u32 rds_ib_inc_len(const struct rds_ib_inc *inc)
{
	return be32_to_cpu(inc->core.i_hdr.h_len);
}

static inline bool rds_ib_inc_is_copied(const struct rds_ib_inc *inc)
{
	return rds_ib_inc_len(inc) <= RDS_IB_COPY_MAX;
}

/*
 * Add bytes of a page to a large payload, and take a reference on the page.
 * rds_ib_wire_parse() has checked that there are no more than rds_ib_max_parts(). Context: Any.
 */
static inline void rds_ib_inc_append(struct rds_ib_inc *inc, struct page *page, u32 offset, u32 len)
{
	page_ref_inc(page);
	inc->parts[inc->nr_parts++] = (struct bio_vec){ page, len, offset };
}

bool rds_ib_incs_at_cap(void);
struct rds_ib_inc *rds_ib_inc_alloc(struct rds_conn_path *path, const struct rds_header *hdr,
				    u64 arrival, gfp_t gfp);
struct rds_ib_inc *rds_ib_inc_make(struct rds_ib_inc_maker *maker, const struct rds_header *hdr,
				   u64 arrival, u32 coming);
void rds_ib_inc_close_block(struct rds_ib_inc_maker *maker);
void rds_ib_inc_deliver(struct rds_ib_inc *inc);

/* ib_hold.c, under the receive lock */

#define RDS_IB_MOST_HELD	64

struct rds_ib_held {
	struct rds_ib_waiter waiter;	/* for the death of a key that the message uses up */
	struct rds_ib_rx *rx;
	struct rds_ib_inc *inc;		/* NULL once it has been delivered, and for a duplicate */
	bool waits;			/* that key is still alive */
};

/* Messages that wait for an invalidation, or behind one that does; in the order of arrival */
struct rds_ib_holder {
	struct rds_ib_ring ring;
	struct rds_ib_held slots[RDS_IB_MOST_HELD];
};

static inline struct rds_ib_held *rds_ib_holder_at(struct rds_ib_holder *holder, u32 count)
{
	return &holder->slots[count % RDS_IB_MOST_HELD];
}

bool rds_ib_hold_if_need_be(struct rds_ib_rx *rx, struct rds_ib_inc *inc);
void rds_ib_hold_release(struct rds_ib_rx *rx, struct rds_ib_held *held);

/* ib_port.c */
void rds_ib_ports_init(void);
bool rds_ib_port_charge(const struct rds_incoming *msg, u32 bytes, bool tiny);
void rds_ib_port_uncharge(const struct rds_incoming *msg, u32 bytes);

/* ib_rq.c, whose callers hold the receive lock while the queue is open */

/* The memory of one receive: a frame's first header, and chunks for the rest, which is its body */
struct rds_ib_buffer {
	struct ib_recv_wr wr;
	struct ib_sge sges[1 + RDS_IB_MAX_CHUNKS];
	struct list_head node;			/* unless it is posted */
	struct rds_header *head;
	struct page *pages[RDS_IB_MAX_CHUNKS];	/* of the chunks that are not missing */
	void *chunks[RDS_IB_MAX_CHUNKS];	/* in those pages */
	unsigned long lent;			/* chunks that a message shares */
	unsigned long missing;			/* chunks that have no page */
	u32 body_len;				/* of the frame that it has received */
};

/* The QP's receive queue */
struct rds_ib_rq {
	struct rds_ib_endpoint *ep;
	struct rds_ib_buffer *buffers;
	u32 depth;
	u32 chunks;				/* in each buffer */
	u32 wanted;				/* how many to keep posted */
	u32 posted;				/* are with the device, or wait to be read */
	u32 backlog;				/* bytes of the completed frames */
	bool needs_syncs;
	bool flat;				/* frames land behind @head, and are copied */
	bool lacks_pages;			/* the last attempt to get a page has failed */
	struct list_head unposted;		/* the one recycled last comes first */
	struct list_head completed;		/* in the order of their frames */
	struct rds_ib_lent lent;
	struct list_head reclaimed;		/* new pages that a worker has got */
	struct page_frag spare;			/* the rest of a page larger than a chunk */
};

static inline struct rds_ib_buffer *rds_ib_rq_first_completed(struct rds_ib_rq *rq)
{
	return list_first_entry_or_null(&rq->completed, struct rds_ib_buffer, node);
}

static inline void rds_ib_rq_set_wanted(struct rds_ib_rq *rq, u32 wanted)
{
	rq->wanted = wanted;
}

void rds_ib_rq_init(struct rds_ib_rq *rq, struct rds_ib_endpoint *ep);
int rds_ib_rq_alloc(struct rds_ib_rq *rq, u32 depth, u32 chunks, u32 wanted);
void rds_ib_rq_exit(struct rds_ib_rq *rq);
int rds_ib_rq_refill(struct rds_ib_rq *rq);
void rds_ib_rq_complete(struct rds_ib_rq *rq, u32 index, u32 body_len);
void rds_ib_rq_recycle(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer);
void rds_ib_rq_add_page(struct rds_ib_rq *rq, struct page *page);
void rds_ib_buffer_gather(const struct rds_ib_buffer *buffer, u32 at, void *to, u32 len);
void rds_ib_buffer_lend(struct rds_ib_buffer *buffer, u32 at, u32 len, struct rds_ib_inc *inc);

/* Copy @len bytes, at least one, from position @at of a completed buffer's body. */
static __always_inline void rds_ib_buffer_read(const struct rds_ib_buffer *buffer, u32 at, void *to,
					       u32 len)
{
	if (at % RDS_IB_CHUNK + len <= RDS_IB_CHUNK)
		memcpy(to, buffer->chunks[at / RDS_IB_CHUNK] + at % RDS_IB_CHUNK, len);
	else
		rds_ib_buffer_gather(buffer, at, to, len);
}

/* ib_deliver.c, under the receive lock */

/* This is the next step for the current record. A parked reader resumes at TAKE or DELIVER. */
enum rds_ib_rx_step {
	RDS_IB_RX_PARSE,	/* check it, and apply a frame's ack */
	RDS_IB_RX_TAKE,		/* act on it; for a message, allocate and take its bytes */
	RDS_IB_RX_DELIVER,	/* give the whole message to the socket layer */
};

/* What the oldest frame is parked for. All later frames wait behind it. */
enum rds_ib_rx_wait {
	RDS_IB_RX_RUNNING,
	RDS_IB_RX_WAIT_COMPLETION,	/* of an operation that the frame acks */
	RDS_IB_RX_WAIT_INVALIDATION,	/* of any key: too many messages are held */
	RDS_IB_RX_WAIT_MEMORY,		/* for the message */
};

/* How far the receiver has got with the oldest completed frame */
struct rds_ib_reader {
	struct rds_ib_parser parser;
	struct rds_ib_inc *inc;		/* the message that is being reassembled */
	u64 peer_ack;
	u32 frames;			/* how many it has begun */
	enum rds_ib_rx_wait wait;

	/* The record */
	enum rds_ib_rx_step step;
	struct rds_header hdr;
	struct rds_ib_record record;

	/* The frame */
	bool in_frame;
	u64 arrival;
	bool starts_message;
	bool asks_wide;

	struct rds_ib_rx_update update;	/* from all frames since the sender was last told */
};

/* ib_rx.c */

/* The receiving half of an endpoint. @lock guards all of it. */
struct rds_ib_rx {
	spinlock_t lock;		/* the receive lock; BHs off, before the send lock */
	struct rds_ib_endpoint *ep;
	bool open;			/* receives may be posted */
	bool deaf;			/* a frame was lost or bad, so later ones mean nothing */
	bool starved;			/* the sender was last told that no receive is posted */
	u32 stock_depth;		/* of the queue, should the peer turn out to be stock */
	u32 narrow;			/* receives to keep posted while there is no load */
	u32 wide;			/* and under load, in the fast format */
	u32 frames_at_trim;
	struct rds_ib_pause pause;
	struct rds_ib_waiter waiter;
	wait_queue_head_t unparked;
	struct delayed_work memory_work;
	struct delayed_work trim_work;
	struct rcu_head rcu;

	struct rds_ib_rq rq;
	struct rds_ib_reader reader;
	struct rds_ib_inc_maker maker;
	struct rds_ib_holder holder;
	struct rds_ib_retained retained;	/* under a lock of its own */
};

void rds_ib_reader_open(struct rds_ib_rx *rx);
enum rds_ib_reason rds_ib_reader_run(struct rds_ib_rx *rx, struct rds_ib_buffer *buffer);
void rds_ib_reader_unpark(struct rds_ib_rx *rx, struct rds_ib_inc *inc);

#endif
