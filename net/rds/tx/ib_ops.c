// SPDX-License-Identifier: GPL-2.0
/*
 * Operations, which are READs, WRITEs and atomics: their mappings and work requests.
 *
 * An operation may need more work requests than the send queue holds, so it is posted as
 * room appears. One slot is always left for the frame behind it. An operation that cannot
 * be done is reported once, and its message is not sent.
 *
 * On a slow link a long operation keeps frames out for so long that one side gives up on
 * the other. So an operation that is posted again goes in slices, with probes between them.
 */
#include "ib_tx_priv.h"

/* What is running cannot be cancelled, so it is limited to this, which fills any link. */
#define MOST_RUNNING_BYTES	SZ_4M
/* A mapping that fails for this long is too large for the host's DMA bounce buffers. */
#define MAP_TIMEOUT		(10 * HZ)
/* A sliced READ maps at most this many segments into an MR. SGEs bound other requests. */
#define SLICE_SEGMENTS		16

/* rds_ib_ops_exit() undoes this, failed or not. Context: Unlocked; may sleep. */
int rds_ib_ops_init(struct rds_ib_ops *ops, struct rds_ib_device *dev)
{
	rds_ib_ring_init(&ops->read_mr_ring, RDS_IB_READ_MRS);
	if (rds_ib_device_has(dev, RDS_IB_CAP_SCATTER_READ))
		return 0;
	for (int i = 0; i < RDS_IB_READ_MRS; i++) {
		struct ib_mr *mr = ib_alloc_mr(dev->pd, IB_MR_TYPE_MEM_REG, dev->caps.mr_pages);

		if (IS_ERR(mr))
			return PTR_ERR(mr);
		ops->read_mrs[i] = mr;
	}
	return 0;
}

/* Context: Unlocked, once the QP is gone; may sleep. */
void rds_ib_ops_exit(struct rds_ib_ops *ops)
{
	for (int i = 0; i < RDS_IB_READ_MRS && ops->read_mrs[i]; i++)
		ib_dereg_mr(ops->read_mrs[i]);
}

static enum dma_data_direction rds_ib_rdma_direction(const struct rm_rdma_op *op)
{
	return op->op_write ? DMA_TO_DEVICE : DMA_FROM_DEVICE;
}

/* An atomic whose masks change nothing is a plain one, which more devices can do. */
static enum ib_wr_opcode rds_ib_atomic_opcode(const struct rm_atomic_op *op)
{
	if (op->op_type != RDS_ATOMIC_TYPE_CSWP)
		return op->op_m_fadd.nocarry_mask ? IB_WR_MASKED_ATOMIC_FETCH_AND_ADD :
						    IB_WR_ATOMIC_FETCH_AND_ADD;
	if ((op->op_m_cswp.compare_mask & op->op_m_cswp.swap_mask) != U64_MAX)
		return IB_WR_MASKED_ATOMIC_CMP_AND_SWP;
	return IB_WR_ATOMIC_CMP_AND_SWP;
}

/* Return 0 if an atomic can be done, -EINPROGRESS if that is not known yet, or another errno. */
static int rds_ib_atomic_check(const struct rds_ib_endpoint *ep, const struct rm_atomic_op *op)
{
	const struct rds_connection *conn = ep->conn->path->cp_conn;
	const struct rds_ib_address local = { conn->c_laddr, conn->c_bound_if };

	if (!IS_ALIGNED(op->op_remote_addr, sizeof(u64)))
		return -EINVAL;
	return rds_ib_atomics_check(ep->dev, &local, rds_ib_atomic_opcode(op));
}

static void rds_ib_atomic_unmap(struct ib_device *device, struct rds_message *rm)
{
	if (rm->atomic.op_active)
		rds_ib_unmap_sg(device, rm->atomic.op_sg, 1, DMA_FROM_DEVICE, 0);
}

static bool rds_ib_ops_map(struct ib_device *device, struct rds_message *rm)
{
	struct rm_rdma_op *op = &rm->rdma;

	if (rm->atomic.op_active && !rds_ib_map_sg(device, rm->atomic.op_sg, 1, DMA_FROM_DEVICE, 0))
		return false;
	if (!op->op_active)
		return true;
	op->op_count = rds_ib_map_sg(device, op->op_sg, op->op_nents, rds_ib_rdma_direction(op), 0);
	if (!op->op_count)
		rds_ib_atomic_unmap(device, rm);
	return op->op_count;
}

static void rds_ib_ops_unmap(struct ib_device *device, struct rds_message *rm)
{
	struct rm_rdma_op *op = &rm->rdma;

	if (op->op_active)
		rds_ib_unmap_sg(device, op->op_sg, op->op_nents, rds_ib_rdma_direction(op), 0);
	rds_ib_atomic_unmap(device, rm);
}

/* Add an entry to the sums over those that are running, or with a @sign of -1 take it off. */
static void rds_ib_ops_account(struct rds_ib_ops *ops, const struct rds_ib_entry *entry, int sign)
{
	const struct rm_rdma_op *op = &entry->rm->rdma;

	ops->entries += sign;
	ops->bytes += sign * op->op_bytes;
	ops->fenced += sign * (op->op_active && !op->op_write && op->op_fence);
	ops->awaited += sign * !!entry->notify;
}

/* Tell whether the operations of @rm must wait until some running ones have finished. */
bool rds_ib_ops_must_wait(const struct rds_ib_tx *tx, const struct rds_message *rm)
{
	/* After a reset a fenced READ could be posted again, and would see this WRITE's bytes. */
	if (rm->rdma.op_write && tx->ops.fenced && rds_ib_tx_peer_resumes(tx))
		return true;
	return tx->ops.bytes + rm->rdma.op_bytes > MOST_RUNNING_BYTES;
}

static void rds_ib_ops_refuse(struct rds_ib_entry *entry)
{
	rds_ib_count(ops_refused);
	rds_ib_entry_skip(entry, RDS_RDMA_OTHER_ERROR);
}

/* Skip an entry whose atomic cannot be done. Return false if that is not known yet. */
bool rds_ib_ops_vet(const struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	const struct rm_atomic_op *op = &entry->rm->atomic;
	int ret = op->op_active ? rds_ib_atomic_check(tx->ep, op) : 0;

	if (ret && ret != -EINPROGRESS)
		rds_ib_ops_refuse(entry);
	return ret != -EINPROGRESS;
}

/* Note a failed mapping. Return true if it should be tried again. */
static bool rds_ib_ops_retry_mapping(struct rds_ib_ops *ops)
{
	rds_ib_count(tx_sg_mapping_failure);
	if (!ops->unmappable)
		ops->unmappable_since = jiffies;
	ops->unmappable = time_before(jiffies, ops->unmappable_since + MAP_TIMEOUT);
	return ops->unmappable;
}

/* Note that the sender has got past the entry that could not be mapped, if there was one. */
void rds_ib_ops_forget_unmappable(struct rds_ib_ops *ops)
{
	ops->unmappable = false;
}

static void rds_ib_ops_begin(struct rds_ib_ops *ops, struct rds_ib_entry *entry)
{
	const struct rm_rdma_op *op = &entry->rm->rdma;

	entry->running = true;
	rds_ib_ops_account(ops, entry, 1);
	ops->local = (struct rds_ib_cursor){ .sg = op->op_sg, .left = op->op_bytes };
	ops->remote_addr = op->op_remote_addr;
	ops->sliced = entry->progress.ops == RDS_IB_OPS_MAY_HAVE_RUN;
	if (op->op_write)
		this_cpu_add(rds_stats.s_send_rdma_bytes, op->op_bytes);
	else
		this_cpu_add(rds_stats.s_recv_rdma_bytes, op->op_bytes);
}

/* Map the starting entry's operations. Return true if it is now running or skipped. */
bool rds_ib_ops_start(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	struct rds_ib_device *dev = tx->ep->dev;
	struct rds_message *rm = entry->rm;

	if (!rds_ib_ops_map(dev->ib, rm)) {
		if (rds_ib_ops_retry_mapping(&tx->ops))
			return false;
		rds_ib_ops_refuse(entry);
	} else if (rds_ib_msg_claim_ops(rm, &entry->notify)) {
		rds_ib_ops_begin(&tx->ops, entry);
	} else {
		rds_ib_ops_unmap(dev->ib, rm);
		rds_ib_entry_skip(entry, RDS_RDMA_CANCELED);
	}
	return true;
}

/* Unmap the operations of a running entry that the device has finished with. */
void rds_ib_ops_stop(struct rds_ib_tx *tx, struct rds_ib_entry *entry)
{
	rds_ib_ops_unmap(tx->ep->dev->ib, entry->rm);
	rds_ib_ops_account(&tx->ops, entry, -1);
	entry->running = false;
}

static union rds_ib_wr *rds_ib_ops_add_wr(struct rds_ib_tx *tx, enum ib_wr_opcode opcode)
{
	rds_ib_queue_at(&tx->queue, tx->queue.started)->progress.posted = true;
	return rds_ib_push_add_wr(tx, opcode, true);
}

/* Add a transfer of @len bytes at the remote position, still without its local side. */
static struct ib_send_wr *rds_ib_ops_add_transfer(struct rds_ib_tx *tx, const struct rm_rdma_op *op,
						  enum ib_wr_opcode opcode, u32 len)
{
	struct ib_rdma_wr *rdma = &rds_ib_ops_add_wr(tx, opcode)->rdma;

	rdma->rkey = op->op_rkey;
	rdma->remote_addr = tx->ops.remote_addr;
	tx->ops.remote_addr += len;
	if (!op->op_write)
		rds_ib_sq_note_read(&tx->sq, op->op_fence);
	return &rdma->wr;
}

static struct ib_send_wr *rds_ib_ops_add_scattered(struct rds_ib_tx *tx,
						   const struct rm_rdma_op *op,
						   enum ib_wr_opcode opcode, u32 max_sge)
{
	struct rds_ib_cursor *local = &tx->ops.local;
	u32 len = rds_ib_cursor_reach(local, max_sge);
	struct ib_send_wr *wr = rds_ib_ops_add_transfer(tx, op, opcode, len);

	wr->num_sge = rds_ib_cursor_take(local, len, tx->ep->dev->pd->local_dma_lkey, wr->sg_list);
	return wr;
}

static void rds_ib_ops_add_write(struct rds_ib_tx *tx, const struct rm_rdma_op *op)
{
	const struct rds_ib_device *dev = tx->ep->dev;
	bool lends = rds_ib_device_has(dev, RDS_IB_QUIRK_LENDS_PAGES);
	struct ib_send_wr *wr;

	wr = rds_ib_ops_add_scattered(tx, op, IB_WR_RDMA_WRITE, dev->caps.send_sge);
	if (lends)
		wr->send_flags |= IB_SEND_SIGNALED;
	if (lends || tx->sq.fence_asked)
		rds_ib_sq_fence(&tx->sq, wr);
}

/* Map as much as one MR takes, up to the next gap in the buffers. */
static bool rds_ib_ops_map_read_mr(struct rds_ib_tx *tx, struct ib_mr *mr)
{
	const struct rds_ib_device *dev = tx->ep->dev;
	const struct rds_ib_cursor *local = &tx->ops.local;
	u32 offset = (sg_dma_address(local->sg) + local->offset) & (dev->caps.page_size - 1);
	u32 segments = min(dev->caps.mr_pages, tx->ops.sliced ? SLICE_SEGMENTS : U32_MAX);

	ib_update_fast_reg_key(mr, (u8)ib_inc_rkey(mr->rkey));
	return rds_ib_map_mr(dev, mr, local,
			     min(rds_ib_cursor_reach(local, segments),
				 dev->caps.mr_pages * dev->caps.page_size - offset));
}

/* iWARP delivers a READ's data as it does a peer's WRITE: into one region, by its key. */
static void rds_ib_ops_add_read_into_mr(struct rds_ib_tx *tx, const struct rm_rdma_op *op)
{
	struct rds_ib_ring *ring = &tx->ops.read_mr_ring;
	struct ib_mr *mr = tx->ops.read_mrs[rds_ib_ring_index(ring, ring->tail)];
	struct ib_send_wr *read;
	struct ib_reg_wr *reg;

	if (!rds_ib_ops_map_read_mr(tx, mr)) {
		rds_ib_sq_break(&tx->sq);
		return;
	}
	reg = &rds_ib_ops_add_wr(tx, IB_WR_REG_MR)->reg;
	reg->mr = mr;
	reg->key = mr->rkey;
	reg->access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE;

	/* The MR is taken only now, so that the READ's completion frees it and not the REG_MR's. */
	ring->tail++;
	read = rds_ib_ops_add_transfer(tx, op, IB_WR_RDMA_READ_WITH_INV, mr->length);
	read->ex.invalidate_rkey = mr->lkey;
	read->sg_list[0] = (struct ib_sge){ mr->iova, mr->length, mr->lkey };
	read->num_sge = 1;
	rds_ib_cursor_skip(&tx->ops.local, mr->length);
}

/* Add work requests for the starting entry's READ or WRITE. Return true once all are made. */
bool rds_ib_ops_add_rdma(struct rds_ib_tx *tx, const struct rm_rdma_op *op)
{
	const struct rds_ib_device *dev = tx->ep->dev;
	bool needs_mr = !op->op_write && !rds_ib_device_has(dev, RDS_IB_CAP_SCATTER_READ);

	while (tx->ops.local.left) {
		if (rds_ib_sq_room(&tx->sq) < 2 + needs_mr ||
		    (tx->ops.sliced && (tx->builder.pending & RDS_IB_PENDING_PROBE)) ||
		    !(op->op_write ? rds_ib_sq_may_write(&tx->sq) : rds_ib_sq_may_read(&tx->sq)) ||
		    (needs_mr && !rds_ib_ring_room(&tx->ops.read_mr_ring)))
			return false;
		if (op->op_write)
			rds_ib_ops_add_write(tx, op);
		else if (needs_mr)
			rds_ib_ops_add_read_into_mr(tx, op);
		else
			rds_ib_ops_add_scattered(tx, op, IB_WR_RDMA_READ, dev->caps.read_sge);
		if (tx->ops.sliced && tx->ops.local.left)
			rds_ib_push_request(tx, RDS_IB_PENDING_PROBE);
	}
	return true;
}

static struct ib_atomic_wr *rds_ib_ops_add_cswp(struct rds_ib_tx *tx, const struct rm_atomic_op *op)
{
	struct ib_atomic_wr *atomic = &rds_ib_ops_add_wr(tx, rds_ib_atomic_opcode(op))->atomic;

	atomic->compare_add = op->op_m_cswp.compare;
	atomic->compare_add_mask = op->op_m_cswp.compare_mask;
	atomic->swap = op->op_m_cswp.swap;
	atomic->swap_mask = op->op_m_cswp.swap_mask;
	rds_ib_count(atomic_cswp);
	return atomic;
}

static struct ib_atomic_wr *rds_ib_ops_add_fadd(struct rds_ib_tx *tx, const struct rm_atomic_op *op)
{
	struct ib_atomic_wr *atomic = &rds_ib_ops_add_wr(tx, rds_ib_atomic_opcode(op))->atomic;

	atomic->compare_add = op->op_m_fadd.add;
	atomic->compare_add_mask = op->op_m_fadd.nocarry_mask;
	rds_ib_count(atomic_fadd);
	return atomic;
}

/* Add the starting entry's atomic. Return false if it has to wait. */
bool rds_ib_ops_add_atomic(struct rds_ib_tx *tx, const struct rm_atomic_op *op)
{
	struct rds_ib_cursor result = { .sg = op->op_sg, .left = sizeof(u64) };
	struct ib_atomic_wr *atomic;

	if (!rds_ib_sq_may_add_atomic(&tx->sq) || rds_ib_sq_room(&tx->sq) < 2)
		return false;
	atomic = op->op_type == RDS_ATOMIC_TYPE_CSWP ? rds_ib_ops_add_cswp(tx, op) :
						       rds_ib_ops_add_fadd(tx, op);
	atomic->rkey = op->op_rkey;
	atomic->remote_addr = op->op_remote_addr;
	atomic->wr.num_sge = rds_ib_cursor_take(&result, result.left,
						tx->ep->dev->pd->local_dma_lkey,
						atomic->wr.sg_list);
	if (tx->sq.fence_asked)
		rds_ib_sq_fence(&tx->sq, &atomic->wr);
	rds_ib_sq_note_read(&tx->sq, false);
	rds_ib_queue_at(&tx->queue, tx->queue.started)->progress.atomic_posted = true;
	return true;
}
