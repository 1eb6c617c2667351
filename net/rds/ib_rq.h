/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_RQ_H
#define _RDS_IB_RQ_H

#include "ib_cq.h"
#include "ib_ring.h"
#include "ib_wire.h"

struct rds_ib_device;
struct rds_ib_inc;

/* The memory of one receive: a frame's first header, and chunks for the rest, its body */
struct rds_ib_buffer {
	struct ib_recv_wr wr;
	struct ib_sge sges[1 + RDS_IB_MAX_CHUNKS];
	struct list_head node;			/* while it is unposted */
	struct rds_header *head;
	struct page *pages[RDS_IB_MAX_CHUNKS];	/* NULL until filled */
	u32 offsets[RDS_IB_MAX_CHUNKS];
	unsigned long lent;			/* chunks that a message shares, unmapped */
	u32 touched;				/* chunks that the CPU has been given */
};

/* A connection's receive queue. */
struct rds_ib_rq {
	struct rds_ib_cq cq;
	struct rds_ib_device *dev;
	struct ib_qp *qp;
	struct rds_ib_buffer *buffers;
	u32 depth;
	u32 chunks;

	/* Under the endpoint's receive lock */
	u32 wanted;				/* how many to keep posted; at first, all */
	u32 posted;				/* or completed, but not yet recycled */
	struct list_head unposted;		/* the one recycled last comes first */
	struct rds_ib_ring lent_ring;
	struct page **lent_pages;		/* to use again when their messages are gone */
	struct page_frag spare;			/* the rest of a page larger than a chunk */
};

int rds_ib_rq_init(struct rds_ib_rq *rq, struct ib_qp *qp, u32 depth, u32 chunks);
int rds_ib_rq_refill(struct rds_ib_rq *rq);
void rds_ib_rq_forget_lent(struct rds_ib_rq *rq);
void rds_ib_rq_free(struct rds_ib_rq *rq);

void rds_ib_buffer_claim(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 body_len);
void rds_ib_buffer_read(const struct rds_ib_buffer *buffer, u32 at, void *to, u32 len);
bool rds_ib_buffer_lend(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 at, u32 len,
			struct rds_ib_inc *inc);
void rds_ib_buffer_recycle(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer);

#endif
