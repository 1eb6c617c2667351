/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the rx layer share among themselves. */
#ifndef _RDS_IB_RX_PRIV_H
#define _RDS_IB_RX_PRIV_H

#include <linux/bvec.h>

#include "../mr/ib_mr.h"
#include "ib_rx.h"

/* ib_inc.c */

/**
 * struct rds_ib_inc - a received message
 * @core: the socket layer's part
 * @charge: bytes counted against the host's cap, once a socket has the message
 * @in_share: they count against its port's share too
 * @nr_parts: pieces of pages that hold a large payload so far
 * @parts: those pieces. A payload of up to RDS_IB_COPY_MAX is copied here instead.
 */
struct rds_ib_inc {
	struct rds_incoming core;
	u32 charge;
	bool in_share;
	u16 nr_parts;
	struct bio_vec parts[];
};

static inline u32 rds_ib_inc_len(const struct rds_ib_inc *inc)
{
	return be32_to_cpu(inc->core.i_hdr.h_len);
}

static inline bool rds_ib_inc_is_copied(const struct rds_ib_inc *inc)
{
	return rds_ib_inc_len(inc) <= RDS_IB_COPY_MAX;
}

bool rds_ib_incs_at_cap(void);
struct rds_ib_inc *rds_ib_inc_alloc(struct rds_conn_path *path, const struct rds_header *hdr,
				    u64 arrival, gfp_t gfp);
void rds_ib_inc_append(struct rds_ib_inc *inc, struct page *page, u32 offset, u32 len);
void rds_ib_inc_deliver(struct rds_ib_inc *inc);

/* ib_port.c */
bool rds_ib_port_charge(const struct rds_incoming *msg, u32 bytes, bool tiny);
void rds_ib_port_uncharge(const struct rds_incoming *msg, u32 bytes);

/* ib_rq.c, whose callers hold the receive lock while the queue is open */

/* The memory of one receive: a frame's first header, and chunks for the rest, which is its body */
struct rds_ib_buffer {
	struct ib_recv_wr wr;
	struct ib_sge sges[1 + RDS_IB_MAX_CHUNKS];
	struct list_head node;			/* unless it is posted */
	struct rds_header *head;
	struct page *pages[RDS_IB_MAX_CHUNKS];	/* NULL until filled */
	u32 offsets[RDS_IB_MAX_CHUNKS];
	unsigned long lent;			/* chunks that a message shares, unmapped */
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
	bool flat;				/* frames land behind @head, and are copied */
	bool lacks_pages;			/* the last attempt to get a page has failed */
	struct list_head unposted;		/* the one recycled last comes first */
	struct list_head completed;		/* in the order of their frames */
	struct rds_ib_ring lent_ring;
	struct page **lent_pages;		/* to use again when their messages are gone */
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
void rds_ib_rq_forget_lent(struct rds_ib_rq *rq);
void rds_ib_buffer_read(const struct rds_ib_buffer *buffer, u32 at, void *to, u32 len);
void rds_ib_buffer_lend(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 at, u32 len,
			struct rds_ib_inc *inc);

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
	RDS_IB_RX_WAIT_INVALIDATION,	/* of a key that the message uses up */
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
	struct rds_ib_rx_update update;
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
	struct rds_ib_pause pause;
	struct rds_ib_waiter waiter;
	wait_queue_head_t unparked;
	struct delayed_work memory_work;
	struct delayed_work trim_work;
	struct rcu_head rcu;

	struct rds_ib_rq rq;
	struct rds_ib_reader reader;
	struct rds_ib_retained retained;	/* under a lock of its own */
};

void rds_ib_reader_open(struct rds_ib_rx *rx);
enum rds_ib_reason rds_ib_reader_run(struct rds_ib_rx *rx, struct rds_ib_buffer *buffer);
void rds_ib_reader_unpark(struct rds_ib_rx *rx, struct rds_ib_inc *inc);

#endif
