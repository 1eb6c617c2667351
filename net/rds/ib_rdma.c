// SPDX-License-Identifier: GPL-2.0
/*
 * READs, WRITEs and atomics: their mappings and their work requests.
 *
 * An operation may need more work requests than the send queue holds, so it is
 * posted as room appears. One place is always left for the frame behind it.
 * An operation that cannot be done is reported once, and its message dropped.
 *
 * On a slow link a long operation keeps frames out for so long that one side gives
 * up on the other. So one that is posted again goes in slices, with probes between.
 *
 * The caller of everything but the sinks' set-up holds the send lock.
 */
#include "ib_notify.h"
#include "ib_resume.h"
#include "ib_stats.h"

/* What is running cannot be cancelled, so no more than this is. It fills any link. */
#define MOST_RUNNING_BYTES	SZ_4M
/* A mapping that fails for so long is too large for the bounce buffers. */
#define MAP_PATIENCE		(10 * HZ)
/* A slice of a READ into a sink. Other work requests are that short anyway. */
#define SLICE_SEGMENTS		16

/* rds_ib_sinks_free() undoes this, failed or not. Context: Process; may sleep. */
int rds_ib_sinks_alloc(struct rds_ib_ops *ops, struct rds_ib_device *dev)
{
	rds_ib_ring_init(&ops->sink_ring, RDS_IB_SINKS);
	for (int i = 0; dev->iwarp && i < RDS_IB_SINKS; i++) {
		struct ib_mr *mr = ib_alloc_mr(dev->pd, IB_MR_TYPE_MEM_REG, dev->limits.mr_pages);

		if (IS_ERR(mr))
			return PTR_ERR(mr);
		ops->sinks[i] = mr;
	}
	return 0;
}

void rds_ib_sinks_free(struct rds_ib_ops *ops)
{
	for (int i = 0; i < RDS_IB_SINKS && ops->sinks[i]; i++)
		ib_dereg_mr(ops->sinks[i]);
}

static enum dma_data_direction direction_of(const struct rm_rdma_op *op)
{
	return op->op_write ? DMA_TO_DEVICE : DMA_FROM_DEVICE;
}

static bool is_masked(const struct rm_atomic_op *op)
{
	if (op->op_type == RDS_ATOMIC_TYPE_CSWP)
		return (op->op_m_cswp.compare_mask & op->op_m_cswp.swap_mask) != U64_MAX;
	return op->op_m_fadd.nocarry_mask;
}

static bool can_do_atomic(const struct rds_ib_device *dev, const struct rm_atomic_op *op)
{
	unsigned int needs = is_masked(op) ? RDS_IB_ATOMICS_MASKED : RDS_IB_ATOMICS_PLAIN;

	return (READ_ONCE(dev->loopback.atomics) & needs) &&
	       IS_ALIGNED(op->op_remote_addr, sizeof(u64));
}

static void unmap_atomic(struct ib_device *device, struct rds_message *rm)
{
	if (rm->atomic.op_active)
		rds_ib_unmap_sg(device, rm->atomic.op_sg, 1, DMA_FROM_DEVICE);
}

static bool map_ops(struct ib_device *device, struct rds_message *rm)
{
	struct rm_rdma_op *op = &rm->rdma;

	if (rm->atomic.op_active && !rds_ib_map_sg(device, rm->atomic.op_sg, 1, DMA_FROM_DEVICE))
		return false;
	if (!op->op_active)
		return true;
	op->op_count = rds_ib_map_sg(device, op->op_sg, op->op_nents, direction_of(op));
	if (!op->op_count)
		unmap_atomic(device, rm);
	return op->op_count;
}

static void unmap_ops(struct ib_device *device, struct rds_message *rm)
{
	struct rm_rdma_op *op = &rm->rdma;

	if (op->op_active)
		rds_ib_unmap_sg(device, op->op_sg, op->op_nents, direction_of(op));
	unmap_atomic(device, rm);
}

/* Add an entry to the counts of those that are running, or with a @sign of -1 take it off. */
static void count_running(struct rds_ib_ops *ops, const struct rds_ib_entry *entry, int sign)
{
	const struct rm_rdma_op *op = &entry->rm->rdma;

	ops->bytes += sign * op->op_bytes;
	ops->fenced += sign * (op->op_active && !op->op_write && op->op_fence);
	ops->awaited += sign * (entry->notify_rdma || entry->notify_atomic);
}

/* Must the operations of @rm wait until some that are running have been reported? */
bool rds_ib_ops_must_wait(const struct rds_ib_endpoint *ep, const struct rds_message *rm)
{
	const struct rds_ib_ops *ops = &ep->tx.ops;

	/* After a reset the READ could be posted again, and would see what the WRITE has left. */
	if (rm->rdma.op_write && ops->fenced && rds_ib_peer_resumes(ep))
		return true;
	return ops->bytes + rm->rdma.op_bytes > MOST_RUNNING_BYTES;
}

static bool skip(struct rds_ib_entry *entry, int status)
{
	if (status == RDS_RDMA_OTHER_ERROR)
		rds_ib_count(ops_refused);
	entry->skipped = true;
	entry->status = status;
	return true;
}

static bool gives_up_mapping(struct rds_ib_ops *ops)
{
	rds_ib_count(tx_sg_mapping_failure);
	if (!ops->unmappable)
		ops->unmappable_since = jiffies;
	ops->unmappable = time_before(jiffies, ops->unmappable_since + MAP_PATIENCE);
	return !ops->unmappable;
}

/**
 * rds_ib_ops_start - map the operations of the next entry
 * @ep: the endpoint
 * @entry: the entry
 *
 * Return: true if the entry is now running or skipped; false to try again later.
 */
bool rds_ib_ops_start(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry)
{
	struct rds_ib_ops *ops = &ep->tx.ops;
	struct rds_message *rm = entry->rm;
	struct rm_rdma_op *op = &rm->rdma;

	if (rm->atomic.op_active && !can_do_atomic(ep->dev, &rm->atomic))
		return skip(entry, RDS_RDMA_OTHER_ERROR);
	if (!map_ops(ep->dev->ib, rm))
		return gives_up_mapping(ops) && skip(entry, RDS_RDMA_OTHER_ERROR);
	if (!rds_ib_notify_take_over(entry)) {
		unmap_ops(ep->dev->ib, rm);
		return skip(entry, RDS_RDMA_CANCELED);
	}
	entry->running = true;
	count_running(ops, entry, 1);
	ops->local = (struct rds_ib_cursor){ .sg = op->op_sg, .left = op->op_bytes };
	ops->remote_addr = op->op_remote_addr;
	ops->sliced = entry->ops == RDS_IB_OPS_MAY_HAVE_RUN;
	if (op->op_write)
		this_cpu_add(rds_stats.s_send_rdma_bytes, op->op_bytes);
	else
		this_cpu_add(rds_stats.s_recv_rdma_bytes, op->op_bytes);
	return true;
}

/* Unmap the operations of a running entry that the device has finished with. */
void rds_ib_ops_stop(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry)
{
	unmap_ops(ep->dev->ib, entry->rm);
	count_running(&ep->tx.ops, entry, -1);
	entry->running = false;
}

static union rds_ib_wr *add_request(struct rds_ib_tx *tx, enum ib_wr_opcode opcode)
{
	union rds_ib_wr *request = rds_ib_sq_add(&tx->sq, opcode);
	struct rds_ib_slot *slot = rds_ib_sq_last(&tx->sq);

	slot->is_op = true;
	slot->entry = tx->queue.next;
	rds_ib_entry_at(&tx->queue, slot->entry)->posted = true;
	return request;
}

/* Add a transfer of @len bytes at the remote position, still without its local side. */
static struct ib_send_wr *add_transfer(struct rds_ib_tx *tx, const struct rm_rdma_op *op,
				       enum ib_wr_opcode opcode, u32 len)
{
	struct ib_rdma_wr *rdma = &add_request(tx, opcode)->rdma;

	rdma->rkey = op->op_rkey;
	rdma->remote_addr = tx->ops.remote_addr;
	tx->ops.remote_addr += len;
	if (!op->op_write) {
		tx->sq.reads_unfenced = true;
		tx->sq.fence_asked |= op->op_fence;
	}
	return &rdma->wr;
}

static struct ib_send_wr *add_scattered(struct rds_ib_endpoint *ep, const struct rm_rdma_op *op,
					enum ib_wr_opcode opcode, u32 max_sge)
{
	struct rds_ib_cursor *local = &ep->tx.ops.local;
	u32 len = rds_ib_cursor_reach(local, max_sge);
	struct ib_send_wr *wr = add_transfer(&ep->tx, op, opcode, len);

	wr->num_sge = rds_ib_cursor_take(local, len, ep->dev->pd->local_dma_lkey, wr->sg_list);
	return wr;
}

static void add_write(struct rds_ib_endpoint *ep, const struct rm_rdma_op *op)
{
	struct ib_send_wr *wr = add_scattered(ep, op, IB_WR_RDMA_WRITE, ep->dev->limits.send_sge);

	/*
	 * An iWARP provider may lend an unsignalled buffer to TCP beyond the next
	 * completion, and may complete a signalled one before an earlier READ.
	 */
	if (ep->dev->iwarp)
		wr->send_flags |= IB_SEND_SIGNALED;
	if (ep->dev->iwarp || ep->tx.sq.fence_asked)
		rds_ib_sq_fence(&ep->tx.sq, wr);
}

/* Map as much as one MR takes, up to the next gap in the buffers. */
static bool map_sink(struct rds_ib_endpoint *ep, const struct rm_rdma_op *op, struct ib_mr *sink)
{
	const struct rds_ib_cursor *local = &ep->tx.ops.local;
	u32 most = min(ep->dev->limits.mr_pages, ep->tx.ops.sliced ? SLICE_SEGMENTS : U32_MAX);
	u32 segments = min_t(u32, op->op_count - (local->sg - op->op_sg), most);
	unsigned int offset = local->offset;

	ib_update_fast_reg_key(sink, (u8)ib_inc_rkey(sink->rkey));
	return ib_map_mr_sg(sink, local->sg, segments, &offset, PAGE_SIZE) >= 0 && sink->length;
}

/* iWARP delivers a READ's data like a peer's WRITE: into one region, by its key. */
static void add_read_into_sink(struct rds_ib_endpoint *ep, const struct rm_rdma_op *op)
{
	struct rds_ib_tx *tx = &ep->tx;
	struct rds_ib_ring *ring = &tx->ops.sink_ring;
	struct ib_mr *sink = tx->ops.sinks[rds_ib_ring_index(ring, ring->tail)];
	struct ib_send_wr *read;
	struct ib_reg_wr *reg;

	if (!map_sink(ep, op, sink)) {
		tx->sq.broken = true;
		return;
	}
	reg = &add_request(tx, IB_WR_REG_MR)->reg;
	reg->mr = sink;
	reg->key = sink->rkey;
	reg->access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE;

	tx->sq.mark.sinks = ++ring->tail;
	read = add_transfer(tx, op, IB_WR_RDMA_READ_WITH_INV, sink->length);
	read->ex.invalidate_rkey = sink->lkey;
	read->sg_list[0] = (struct ib_sge){ sink->iova, sink->length, sink->lkey };
	read->num_sge = 1;
	rds_ib_cursor_skip(&tx->ops.local, sink->length);
}

/* Add work requests for the next entry's READ or WRITE. Return true when that was all. */
bool rds_ib_rdma_post(struct rds_ib_endpoint *ep, const struct rm_rdma_op *op)
{
	bool needs_sink = ep->dev->iwarp && !op->op_write;
	struct rds_ib_tx *tx = &ep->tx;

	while (tx->ops.local.left) {
		if (rds_ib_sq_room(&tx->sq) < 2 + needs_sink ||
		    (tx->ops.sliced && tx->probe_due) ||
		    (!op->op_write && !rds_ib_sq_may_read(&tx->sq)) ||
		    (needs_sink && !rds_ib_ring_room(&tx->ops.sink_ring)))
			return false;
		if (op->op_write)
			add_write(ep, op);
		else if (needs_sink)
			add_read_into_sink(ep, op);
		else
			add_scattered(ep, op, IB_WR_RDMA_READ, ep->dev->limits.read_sge);
		tx->probe_due |= tx->ops.sliced && tx->ops.local.left;
	}
	return true;
}

static struct ib_atomic_wr *add_swap(struct rds_ib_tx *tx, const struct rm_atomic_op *op)
{
	struct ib_atomic_wr *atomic = &add_request(tx, is_masked(op) ?
		IB_WR_MASKED_ATOMIC_CMP_AND_SWP : IB_WR_ATOMIC_CMP_AND_SWP)->atomic;

	atomic->compare_add = op->op_m_cswp.compare;
	atomic->compare_add_mask = op->op_m_cswp.compare_mask;
	atomic->swap = op->op_m_cswp.swap;
	atomic->swap_mask = op->op_m_cswp.swap_mask;
	rds_ib_count(atomic_cswp);
	return atomic;
}

static struct ib_atomic_wr *add_sum(struct rds_ib_tx *tx, const struct rm_atomic_op *op)
{
	struct ib_atomic_wr *atomic = &add_request(tx, is_masked(op) ?
		IB_WR_MASKED_ATOMIC_FETCH_AND_ADD : IB_WR_ATOMIC_FETCH_AND_ADD)->atomic;

	atomic->compare_add = op->op_m_fadd.add;
	atomic->compare_add_mask = op->op_m_fadd.nocarry_mask;
	rds_ib_count(atomic_fadd);
	return atomic;
}

/* Add the next entry's atomic. Return false if there is no room. */
bool rds_ib_atomic_post(struct rds_ib_endpoint *ep, const struct rm_atomic_op *op)
{
	struct rds_ib_cursor result = { .sg = op->op_sg, .left = sizeof(u64) };
	struct rds_ib_tx *tx = &ep->tx;
	struct ib_atomic_wr *atomic;

	/* An atomic must not stand behind its own fence either, so it waits here instead. */
	if (tx->sq.fence_asked && rds_ib_sq_idle(&tx->sq))
		tx->sq.fence_asked = false;
	if (rds_ib_sq_room(&tx->sq) < 2 || !rds_ib_sq_may_read(&tx->sq) || tx->sq.fence_asked)
		return false;
	atomic = op->op_type == RDS_ATOMIC_TYPE_CSWP ? add_swap(tx, op) : add_sum(tx, op);
	atomic->rkey = op->op_rkey;
	atomic->remote_addr = op->op_remote_addr;
	atomic->wr.num_sge = rds_ib_cursor_take(&result, result.left, ep->dev->pd->local_dma_lkey,
						atomic->wr.sg_list);
	tx->sq.reads_unfenced = true;
	rds_ib_entry_at(&tx->queue, tx->queue.next)->atomic_posted = true;
	return true;
}
