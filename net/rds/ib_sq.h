/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_SQ_H
#define _RDS_IB_SQ_H

#include "ib_cq.h"
#include "ib_frmr.h"
#include "ib_ring.h"

struct rds_ib_device;

/* How far the sender had got when it made a work request. Its completion frees that much. */
struct rds_ib_mark {
	u32 entries;			/* of the message queue, wholly posted */
	u32 staged;			/* bytes of the stage */
	u32 sinks;			/* MRs for READs */
};

/* One posted work request */
struct rds_ib_slot {
	struct rds_ib_mark mark;
	bool is_op;
	u32 entry;			/* whose operation it is part of */
};

union rds_ib_wr {
	struct ib_send_wr wr;
	struct ib_rdma_wr rdma;
	struct ib_atomic_wr atomic;
	struct ib_reg_wr reg;
};

/* A connection's send queue. The endpoint's send lock guards it. */
struct rds_ib_sq {
	struct rds_ib_cq cq;
	struct ib_qp *qp;
	struct rds_ib_ring ring;
	struct rds_ib_slot *slots;
	struct rds_ib_mark mark;	/* the sender keeps it current */
	bool broken;			/* a post has failed */

	/* Made but not yet posted */
	union rds_ib_wr *chain;
	struct ib_sge *sges;
	u32 max_sge;
	u32 chained;
	u32 max_chained;
	struct ib_send_wr *last_send;

	/* Registrations at the head of the queue, outside the ring */
	struct rds_ib_frmr_batch regs;
	bool regs_unposted;
	u32 regs_posted;

	bool reads_unfenced;		/* a READ or atomic since the last fence */
	bool fence_asked;		/* and its message has RDS_RDMA_FENCE */
	u32 up_to_fence;		/* requests from the head to the last fenced one */
};

static inline u32 rds_ib_sq_room(const struct rds_ib_sq *sq)
{
	return sq->broken ? 0 : rds_ib_ring_room(&sq->ring) - sq->regs_posted;
}

static inline bool rds_ib_sq_idle(const struct rds_ib_sq *sq)
{
	return !rds_ib_ring_used(&sq->ring) && !sq->regs_posted;
}

/*
 * May a READ or an atomic be added? Not behind a fence that has yet to complete:
 * a device that retransmits the fenced request may wait for the later READ too,
 * which cannot run before it. Soft-RoCE does, for ever.
 */
static inline bool rds_ib_sq_may_read(const struct rds_ib_sq *sq)
{
	return !sq->up_to_fence;
}

/* The work request made last */
static inline struct rds_ib_slot *rds_ib_sq_last(struct rds_ib_sq *sq)
{
	return &sq->slots[rds_ib_ring_index(&sq->ring, sq->ring.tail - 1)];
}

int rds_ib_sq_init(struct rds_ib_sq *sq, const struct rds_ib_device *dev);
void rds_ib_sq_free(struct rds_ib_sq *sq);
bool rds_ib_sq_claim_regs(struct rds_ib_sq *sq, struct rds_ib_device *dev);
union rds_ib_wr *rds_ib_sq_add(struct rds_ib_sq *sq, enum ib_wr_opcode opcode);
void rds_ib_sq_fence(struct rds_ib_sq *sq, struct ib_send_wr *wr);
void rds_ib_sq_post(struct rds_ib_sq *sq);
const struct rds_ib_mark *rds_ib_sq_complete(struct rds_ib_sq *sq, u32 count);

#endif
